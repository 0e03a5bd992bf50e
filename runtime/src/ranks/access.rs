//! Access lists over shared data, and how they become local ones where their task runs.
#![forbid(unsafe_code)]

use neardag_comm::protocol::{Need, Region, Request};

use super::{Shareable, Shared};
use crate::data::access::for_each_tuple;
use crate::data::access::sealed::Uses;
use crate::data::slot::{SlotPtr, Use};
use crate::{Access, AnyAccess, Commute, Data, Read, Write};

/// One access to a shared datum, without its type. It is public only to be named by a sealed trait.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    pub(super) request: Request,
    /// A slice's number of values.
    pub(super) len: usize,
}

/// Where the datum of each claim is on this rank.
pub(super) type Whereabouts<'a> = dyn Fn(Claim) -> SlotPtr + 'a;

/// It is public only to be named by a sealed trait.
#[expect(missing_debug_implementations, reason = "no program can name it")]
pub struct Finder<'a>(pub(super) &'a Whereabouts<'a>);

/// What a task of a shared scope touches: `()`, one access, or a tuple (of up to twelve), array,
/// `Option` or `Vec` of such lists. A read, write or commute of local data counts only where the task runs. This
/// trait is sealed.
pub trait SharedAccess<'s>: sealed::Claims + 's {
    /// The list that gives the body its views.
    type Local: Access<'s>;

    #[doc(hidden)]
    fn localise(&self, finder: &Finder<'_>) -> Self::Local;
}

pub(super) mod sealed {
    pub trait Claims {
        fn each_claim(
            &self,
            shared: &mut dyn FnMut(super::Claim),
            local: &mut dyn FnMut(super::Use),
        );
    }
}
use sealed::Claims;

/// From [`Shared::read`], or of a region.
pub struct SharedRead<'s, T: ?Sized>(pub(super) Shared<'s, T>, pub(super) Option<Region>);

/// From [`Shared::write`].
pub struct SharedWrite<'s, T: ?Sized>(pub(super) Shared<'s, T>);

impl<T: ?Sized> Claims for SharedRead<'_, T> {
    fn each_claim(&self, shared: &mut dyn FnMut(Claim), _: &mut dyn FnMut(Use)) {
        shared(self.0.claim(Need::Read(self.1)));
    }
}

impl<'s, T: ?Sized + Shareable> SharedAccess<'s> for SharedRead<'s, T> {
    type Local = Read<'s, T>;

    fn localise(&self, finder: &Finder<'_>) -> Self::Local {
        Data::new(finder.0(self.0.claim(Need::Read(self.1)))).read()
    }
}

impl<T: ?Sized> Claims for SharedWrite<'_, T> {
    fn each_claim(&self, shared: &mut dyn FnMut(Claim), _: &mut dyn FnMut(Use)) {
        shared(self.0.claim(Need::Write));
    }
}

impl<'s, T: ?Sized + Shareable> SharedAccess<'s> for SharedWrite<'s, T> {
    type Local = Write<'s, T>;

    fn localise(&self, finder: &Finder<'_>) -> Self::Local {
        Data::new(finder.0(self.0.claim(Need::Write))).write()
    }
}

macro_rules! local {
    ($($name:ident)*) => {$(
        impl<T: ?Sized> Claims for $name<'_, T> {
            fn each_claim(&self, _: &mut dyn FnMut(Claim), mut local: &mut dyn FnMut(Use)) {
                self.each_use(&mut local);
            }
        }

        impl<'s, T: ?Sized + 's> SharedAccess<'s> for $name<'s, T> {
            type Local = Self;

            fn localise(&self, _: &Finder<'_>) -> Self {
                *self
            }
        }
    )*};
}
local!(Read Write Commute AnyAccess);

macro_rules! tuple {
    ($($A:ident $i:tt)*) => {
        #[allow(unused_variables, clippy::unused_unit, reason = "the empty tuple")]
        const _: () = {
            impl<$($A: Claims),*> Claims for ($($A,)*) {
                fn each_claim(&self, shared: &mut dyn FnMut(Claim), local: &mut dyn FnMut(Use)) {
                    $(self.$i.each_claim(shared, local);)*
                }
            }

            impl<'s, $($A: SharedAccess<'s>),*> SharedAccess<'s> for ($($A,)*) {
                type Local = ($($A::Local,)*);

                fn localise(&self, finder: &Finder<'_>) -> Self::Local {
                    ($(self.$i.localise(finder),)*)
                }
            }
        };
    };
}
for_each_tuple!(tuple);

macro_rules! collection {
    ($list:ty, [$($generics:tt)*], $local:ty, |$this:ident, $one:ident| $make:expr) => {
        impl<A: Claims, $($generics)*> Claims for $list {
            fn each_claim(&self, shared: &mut dyn FnMut(Claim), local: &mut dyn FnMut(Use)) {
                self.iter().for_each(|access| access.each_claim(shared, local));
            }
        }

        impl<'s, A: SharedAccess<'s>, $($generics)*> SharedAccess<'s> for $list {
            type Local = $local;

            fn localise(&self, finder: &Finder<'_>) -> Self::Local {
                let ($this, $one) = (self, |access: &A| access.localise(finder));
                $make
            }
        }
    };
}
collection!([A; N], [const N: usize], [A::Local; N], |list, one| list.each_ref().map(one));
collection!(Option<A>, [], Option<A::Local>, |list, one| list.as_ref().map(one));
collection!(Vec<A>, [], Vec<A::Local>, |list, one| list.iter().map(one).collect());
