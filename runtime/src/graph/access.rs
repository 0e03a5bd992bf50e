//! Access lists, and the views that they give a task's body.
//!
//! V1. A list's views are made once per run of its task, after the task's dependencies are met.
//!     A list that names one datum twice with a write has been refused by then.

use std::fmt;
use std::iter::FusedIterator;
use std::mem::ManuallyDrop;

use neardag_topology::WorkerId;

use super::handle::Data;
use super::state::Graph;
use crate::kernel::access::{AccessList, Mode, Use, Visitor, for_each_tuple};
use crate::kernel::context::ExecutionContext;
use crate::kernel::job::Job;
use crate::support::error::BoxError;

/// Gives the type that a task's body receives for an access list, while the task runs for `'t`.
///
/// The second parameter only tells the compiler that the list outlives `'t`; leave it out.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an access list of this scope",
    note = "give `x.read()`, `x.write()`, `x.commute()` or `x.reduce(Sum)`, or a tuple, array, `Option` or `Vec` of those",
    note = "a task on shared data goes to the shared scope, and not to its `local()` side"
)]
pub trait Lend<'t, Implied = &'t Self>: AccessList {
    /// `&'t T` for a read, `&'t mut T` for any other access, and the same shape for a list.
    type View;

    /// # Safety
    /// V1, with `worker` the one that runs the task.
    #[doc(hidden)]
    unsafe fn view(&'t self, worker: WorkerId) -> Self::View;
}

/// What a task of the scope `'s` touches: `()`, one access, or a tuple (of up to twelve), array,
/// `Option` or `Vec` of access lists. This trait is sealed.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an access list of this scope",
    note = "give `x.read()`, `x.write()`, `x.commute()` or `x.reduce(Sum)`, or a tuple, array, `Option` or `Vec` of those",
    note = "a task on shared data goes to the shared scope, and not to its `local()` side"
)]
pub trait Access<'s>: for<'t> Lend<'t> + Send + Sync + 's {
    /// Gives each contribution its private copy. This comes before a list is put in a job.
    #[doc(hidden)]
    #[inline(always)]
    fn bind(&mut self, _scope: Binder<'_>) {}
}

/// The scope that a task is being submitted to. It is public only to be named by a sealed trait.
#[derive(Clone, Copy)]
#[expect(missing_debug_implementations, reason = "no program can name it")]
pub struct Binder<'a>(pub(crate) &'a Graph);

impl<'s, T: ?Sized> Data<'s, T> {
    /// An access that gives the body `&T`. The task runs after the last writer, and beside other
    /// readers.
    #[inline]
    pub fn read(self) -> Read<'s, T>
    where
        T: Sync,
    {
        Read(self)
    }

    /// An access that gives the body `&mut T`. The task runs after all earlier accesses.
    #[inline]
    pub fn write(self) -> Write<'s, T>
    where
        T: Send,
    {
        Write(self)
    }

    /// An access that gives the body `&mut T`, like [`write`](Self::write), except that
    /// consecutive commuting tasks may run in any order, one at a time.
    ///
    /// ```
    /// let rt = neardag::Runtime::new()?;
    /// let mut seen = Vec::new();
    /// rt.scope(|s| {
    ///     let seen = s.lend(&mut seen);
    ///     for i in 0..4 {
    ///         s.submit(seen.commute(), move |seen| seen.push(i));
    ///     }
    ///     s.submit(seen.write(), |seen| seen.sort());
    /// })?;
    /// assert_eq!(seen, [0, 1, 2, 3]);
    /// # Ok::<(), neardag::Error>(())
    /// ```
    #[inline]
    pub fn commute(self) -> Commute<'s, T>
    where
        T: Send,
    {
        Commute(self)
    }
}

macro_rules! access {
    ($(#[$doc:meta])* $name:ident, $($mutability:ident)?) => {
        $(#[$doc])*
        pub struct $name<'s, T: ?Sized>(pub(crate) Data<'s, T>);

        impl<T: ?Sized> AccessList for $name<'_, T> {
            #[inline(always)]
            fn each_access(&self, visitor: &mut impl Visitor) {
                visitor.visit(self.0.used(Mode::$name));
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
            impl<'t, $($A: Lend<'t>),*> Lend<'t> for ($($A,)*) {
                type View = ($($A::View,)*);

                #[inline]
                unsafe fn view(&'t self, worker: WorkerId) -> Self::View {
                    // SAFETY: V1 holds for each member as for the whole.
                    unsafe { ($(self.$i.view(worker),)*) }
                }
            }

            impl<'s, $($A: Access<'s>),*> Access<'s> for ($($A,)*) {
                #[inline(always)]
                fn bind(&mut self, scope: Binder<'_>) {
                    $(self.$i.bind(scope);)*
                }
            }
        };
    };
}

for_each_tuple!(tuple);

macro_rules! collection {
    ($list:ty, [$($generics:tt)*], $view:ty, |$this:ident, $worker:ident| $make:expr) => {
        impl<'t, A: Lend<'t>, $($generics)*> Lend<'t> for $list {
            type View = $view;

            #[inline]
            unsafe fn view(&'t self, $worker: WorkerId) -> Self::View {
                let $this = self;
                $make
            }
        }

        impl<'s, A: Access<'s>, $($generics)*> Access<'s> for $list {
            #[inline(always)]
            fn bind(&mut self, scope: Binder<'_>) {
                for access in self.iter_mut() {
                    access.bind(scope);
                }
            }
        }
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
/// let mut parts = [1, 2, 3];
/// let mut sum = 0;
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
        // SAFETY: V1 held when `self` was made, and each member is passed once.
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
    access: A,
    body: ManuallyDrop<F>,
}

impl<A, F> Once<A, F> {
    /// The body is leaked unless the job runs or drops it.
    #[inline(always)]
    pub(crate) fn new(access: A, body: F) -> Self {
        Self { access, body: ManuallyDrop::new(body) }
    }
}

impl<A, F, R: Outcome> Job for Once<A, F>
where
    A: for<'t> Lend<'t> + Send,
    F: for<'t> FnOnce(<A as Lend<'t>>::View) -> R + Send,
{
    #[inline]
    unsafe fn run(&mut self, context: &ExecutionContext) -> Result<(), BoxError> {
        context.visit(&self.access);
        // SAFETY: the caller promises V1, and that the body is still there.
        unsafe { ManuallyDrop::take(&mut self.body)(self.access.view(context.worker)) }
            .into_result()
    }

    #[inline]
    unsafe fn drop_body(&mut self) {
        // SAFETY: T2; the caller promises that the body is still there.
        unsafe { ManuallyDrop::drop(&mut self.body) }
    }

    #[inline(always)]
    fn each_use(&self, visit: &mut impl FnMut(Use)) {
        self.access.each_use(visit);
    }
}

/// What a body may return: `()`, or a `Result<(), E>` whose error fails the task. This trait is sealed.
#[diagnostic::on_unimplemented(
    message = "a task's body returns `()` or `Result<(), E>`, and not `{Self}`",
    note = "to keep a value, write it to one of the task's data"
)]
pub trait Outcome: IntoResult {}

impl Outcome for () {}
impl<E: Into<BoxError>> Outcome for Result<(), E> {}

/// Turns what a body returns into a result. This trait is public only to seal [`Outcome`].
pub trait IntoResult {
    fn into_result(self) -> Result<(), BoxError>;
}

impl IntoResult for () {
    fn into_result(self) -> Result<(), BoxError> {
        Ok(())
    }
}

impl<E: Into<BoxError>> IntoResult for Result<(), E> {
    fn into_result(self) -> Result<(), BoxError> {
        self.map_err(Into::into)
    }
}
