//! Access lists, and the views that they give a task's body.
//!
//! V1. A list's views are made once per run of its task, after the task's dependencies are met.
//!     A list that names one datum twice with a write has been refused by then.

use std::fmt;
use std::iter::FusedIterator;

use neardag_topology::WorkerId;

use super::handle::Data;
use super::slot::{Mode, Use};
use crate::error::BoxError;
use crate::numa::site::Site;
use crate::task::block::Job;

/// Gives the type that a task's body receives for an access list, while the task runs for `'t`.
///
/// The second parameter only tells the compiler that the list outlives `'t`; leave it out.
pub trait Lend<'t, Implied = &'t Self>: sealed::Uses {
    /// `&'t T` for a read, `&'t mut T` for any other access, and the same shape for a list.
    type View;

    /// # Safety
    /// V1, with `worker` the one that runs the task.
    #[doc(hidden)]
    unsafe fn view(&'t self, worker: WorkerId) -> Self::View;
}

/// What a task of the scope `'s` touches: `()`, one access, or a tuple (of up to twelve), array,
/// `Option` or `Vec` of access lists. This trait is sealed.
pub trait Access<'s>: for<'t> Lend<'t> + Send + Sync + 's {}

pub(crate) mod sealed {
    pub trait Uses {
        fn each_use(&self, visit: &mut impl FnMut(super::Use));
    }
}
use sealed::Uses;

macro_rules! access {
    ($(#[$doc:meta])* $name:ident, $($mutability:ident)?) => {
        $(#[$doc])*
        pub struct $name<'s, T: ?Sized>(pub(crate) Data<'s, T>);

        impl<T: ?Sized> Uses for $name<'_, T> {
            #[inline]
            fn each_use(&self, visit: &mut impl FnMut(Use)) {
                visit(self.0.used(Mode::$name));
            }
        }

        impl<'t, T: ?Sized> Lend<'t> for $name<'_, T> {
            type View = &'t $($mutability)? T;

            #[inline]
            unsafe fn view(&'t self, _: WorkerId) -> Self::View {
                // SAFETY: V1 and D3. `Data` asked for `Sync` or `Send` before it made this access.
                unsafe { &$($mutability)? *self.0.slot().pointer::<T>() }
            }
        }

        impl<'s, T: ?Sized + 's> Access<'s> for $name<'s, T> {}

        impl<T: ?Sized> Clone for $name<'_, T> {
            fn clone(&self) -> Self {
                *self
            }
        }

        impl<T: ?Sized> Copy for $name<'_, T> {}

        impl<T: ?Sized> fmt::Debug for $name<'_, T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_tuple(stringify!($name)).field(&self.0).finish()
            }
        }
    };
}
access!(
    /// Shared access, from [`Data::read`].
    Read,
);
access!(
    /// Exclusive access, from [`Data::write`].
    Write,
    mut
);
access!(
    /// Exclusive access in any order, from [`Data::commute`].
    Commute,
    mut
);

impl<T: ?Sized> Read<'_, T> {
    /// Itself, so that what [`Scope::lend_const`](crate::Scope::lend_const) gives reads like
    /// any other datum.
    #[must_use]
    pub fn read(self) -> Self {
        self
    }
}

macro_rules! tuple {
    ($($A:ident $i:tt)*) => {
        #[allow(unused_variables, unused_unsafe, clippy::unused_unit, reason = "the empty tuple")]
        const _: () = {
            impl<$($A: Uses),*> Uses for ($($A,)*) {
                #[inline]
                fn each_use(&self, visit: &mut impl FnMut(Use)) {
                    $(self.$i.each_use(visit);)*
                }
            }

            impl<'t, $($A: Lend<'t>),*> Lend<'t> for ($($A,)*) {
                type View = ($($A::View,)*);

                #[inline]
                unsafe fn view(&'t self, worker: WorkerId) -> Self::View {
                    // SAFETY: V1 holds for each member as for the whole.
                    unsafe { ($(self.$i.view(worker),)*) }
                }
            }

            impl<'s, $($A: Access<'s>),*> Access<'s> for ($($A,)*) {}
        };
    };
}

/// Calls a macro for each size of tuple, with the names and indices of its members.
macro_rules! for_each_tuple {
    ($tuple:ident) => {
        $tuple!();
        $tuple!(A 0);
        $tuple!(A 0 B 1);
        $tuple!(A 0 B 1 C 2);
        $tuple!(A 0 B 1 C 2 D 3);
        $tuple!(A 0 B 1 C 2 D 3 E 4);
        $tuple!(A 0 B 1 C 2 D 3 E 4 F 5);
        $tuple!(A 0 B 1 C 2 D 3 E 4 F 5 G 6);
        $tuple!(A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7);
        $tuple!(A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8);
        $tuple!(A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9);
        $tuple!(A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9 K 10);
        $tuple!(A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9 K 10 L 11);
    };
}
pub(crate) use for_each_tuple;
for_each_tuple!(tuple);

macro_rules! collection {
    ($list:ty, [$($generics:tt)*], $view:ty, |$this:ident, $worker:ident| $make:expr) => {
        impl<A: Uses, $($generics)*> Uses for $list {
            #[inline]
            fn each_use(&self, visit: &mut impl FnMut(Use)) {
                self.iter().for_each(|access| access.each_use(visit));
            }
        }

        impl<'t, A: Lend<'t>, $($generics)*> Lend<'t> for $list {
            type View = $view;

            #[inline]
            unsafe fn view(&'t self, $worker: WorkerId) -> Self::View {
                let $this = self;
                $make
            }
        }

        impl<'s, A: Access<'s>, $($generics)*> Access<'s> for $list {}
    };
}
collection!([A; N], [const N: usize], [A::View; N], |list, worker| {
    // SAFETY: V1 holds for each member as for the whole.
    std::array::from_fn(|i| unsafe { list[i].view(worker) })
});
collection!(Option<A>, [], Option<A::View>, |list, worker| {
    // SAFETY: V1 holds for the member as for the whole.
    list.as_ref().map(|access| unsafe { access.view(worker) })
});
collection!(Vec<A>, [], Views<'t, A>, |list, worker| Views { accesses: list.iter(), worker });

/// The views of a `Vec` of access lists: an iterator that allocates nothing.
///
/// ```
/// let rt = neardag::Runtime::new()?;
/// let (mut parts, mut sum) = ([1, 2, 3], 0);
/// rt.scope(|s| {
///     let parts: Vec<_> = parts.iter_mut().map(|part| s.lend(part).read()).collect();
///     s.submit((parts, s.lend(&mut sum).write()), |(parts, sum)| *sum = parts.sum());
/// })?;
/// assert_eq!(sum, 6);
/// # Ok::<(), neardag::Error>(())
/// ```
#[derive(Debug)]
pub struct Views<'t, A> {
    accesses: std::slice::Iter<'t, A>,
    worker: WorkerId,
}

impl<'t, A: Lend<'t>> Iterator for Views<'t, A> {
    type Item = A::View;

    #[inline]
    fn next(&mut self) -> Option<A::View> {
        // SAFETY: V1 held when `self` was made, and each member is passed once.
        self.accesses.next().map(|access| unsafe { access.view(self.worker) })
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.accesses.size_hint()
    }
}

impl<'t, A: Lend<'t>> DoubleEndedIterator for Views<'t, A> {
    fn next_back(&mut self) -> Option<A::View> {
        // SAFETY: as in `next`.
        self.accesses.next_back().map(|access| unsafe { access.view(self.worker) })
    }
}

impl<'t, A: Lend<'t>> ExactSizeIterator for Views<'t, A> {}

impl<'t, A: Lend<'t>> FusedIterator for Views<'t, A> {}

impl<'t, T: ?Sized> Views<'t, Read<'_, T>> {
    /// Goes over the remaining reads without using them up.
    pub fn iter(&self) -> Self {
        Self { accesses: self.accesses.clone(), worker: self.worker }
    }

    /// One of the remaining reads.
    pub fn get(&self, index: usize) -> Option<&'t T> {
        // SAFETY: V1 held when `self` was made, and a shared view can be made many times.
        self.accesses.as_slice().get(index).map(|access| unsafe { access.view(self.worker) })
    }
}

/// An access list with a body that runs once.
pub(crate) struct Once<A, F> {
    pub(crate) access: A,
    pub(crate) body: F,
}

impl<A, F, R: Outcome> Job for Once<A, F>
where
    A: for<'t> Lend<'t> + Send,
    F: for<'t> FnOnce(<A as Lend<'t>>::View) -> R + Send,
{
    #[inline]
    unsafe fn run(self, site: &Site) -> Result<(), BoxError> {
        site.visit(&self.access);
        // SAFETY: V1 is the caller's promise, and `self` is used up.
        (self.body)(unsafe { self.access.view(site.worker) }).into_result()
    }

    #[inline]
    fn each_use(&self, visit: &mut impl FnMut(Use)) {
        self.access.each_use(visit);
    }
}

/// What a body may return.
pub(crate) trait Outcome {
    fn into_result(self) -> Result<(), BoxError>;
}

impl Outcome for () {
    fn into_result(self) -> Result<(), BoxError> {
        Ok(())
    }
}

impl<E: Into<BoxError>> Outcome for Result<(), E> {
    fn into_result(self) -> Result<(), BoxError> {
        self.map_err(Into::into)
    }
}
