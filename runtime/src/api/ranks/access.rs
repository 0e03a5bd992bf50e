//! Access lists over shared data, and how they become local ones where their task runs.
#![forbid(unsafe_code)]

use super::handle::{SharedCommute, SharedRead, SharedWrite};
use crate::engines::ranks::codec::Shareable;
use crate::engines::ranks::shared_use::ResolvedSlots;
use crate::graph::access::{Access, Commute, Read, Write};
use crate::graph::any_access::AnyAccess;
use crate::graph::handle::Data;
use crate::graph::reduction::Reduce;
use crate::kernel::access::{AccessList, for_each_tuple};

/// What a task touches, shared or not: `()`, one access, or a tuple (of up to twelve), array, `Option`
/// or `Vec` of such lists. An access to local data counts only where the task runs. This trait is sealed.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an access list",
    note = "give `x.read()`, `x.write()`, `x.commute()` or `x.reduce(Sum)`, or a tuple, array, `Option` or `Vec` of those"
)]
pub trait SharedAccess<'s>: AccessList + Clone + 's {
    /// The list that gives the body its views.
    type Local: Access<'s> + Clone;

    /// Takes a slot for each shared access. That must be in the order of `each_access`, or a
    /// slot would be given another datum's type.
    #[doc(hidden)]
    fn localise(self, slots: &mut ResolvedSlots<'_>) -> Self::Local;
}

impl<'s, T: ?Sized + Shareable> SharedAccess<'s> for SharedRead<'s, T> {
    type Local = Read<'s, T>;

    #[inline(always)]
    fn localise(self, slots: &mut ResolvedSlots<'_>) -> Self::Local {
        Data::new(slots.take_next()).read()
    }
}

impl<'s, T: ?Sized + Shareable> SharedAccess<'s> for SharedWrite<'s, T> {
    type Local = Write<'s, T>;

    #[inline(always)]
    fn localise(self, slots: &mut ResolvedSlots<'_>) -> Self::Local {
        Data::new(slots.take_next()).write()
    }
}

impl<'s, T: ?Sized + Shareable> SharedAccess<'s> for SharedCommute<'s, T> {
    type Local = Commute<'s, T>;

    #[inline(always)]
    fn localise(self, slots: &mut ResolvedSlots<'_>) -> Self::Local {
        Data::new(slots.take_next()).commute()
    }
}

macro_rules! local {
    ($($name:ident)*) => {$(
        impl<'s, T: ?Sized + 's> SharedAccess<'s> for $name<'s, T> {
            type Local = Self;

            #[inline(always)]
            fn localise(self, _: &mut ResolvedSlots<'_>) -> Self {
                self
            }
        }
    )*};
}
local!(Read Write Commute Reduce AnyAccess);

macro_rules! tuple {
    ($($A:ident $i:tt)*) => {
        #[allow(unused_variables, clippy::unused_unit, reason = "the empty tuple")]
        impl<'s, $($A: SharedAccess<'s>),*> SharedAccess<'s> for ($($A,)*) {
            type Local = ($($A::Local,)*);

            #[inline(always)]
            fn localise(self, slots: &mut ResolvedSlots<'_>) -> Self::Local {
                ($(self.$i.localise(slots),)*)
            }
        }
    };
}
for_each_tuple!(tuple);

impl<'s, A: SharedAccess<'s>, const N: usize> SharedAccess<'s> for [A; N] {
    type Local = [A::Local; N];

    #[inline(always)]
    fn localise(self, slots: &mut ResolvedSlots<'_>) -> Self::Local {
        self.map(|access| access.localise(slots))
    }
}

impl<'s, A: SharedAccess<'s>> SharedAccess<'s> for Option<A> {
    type Local = Option<A::Local>;

    #[inline(always)]
    fn localise(self, slots: &mut ResolvedSlots<'_>) -> Self::Local {
        Some(self?.localise(slots))
    }
}

impl<'s, A: SharedAccess<'s>> SharedAccess<'s> for Vec<A> {
    type Local = Vec<A::Local>;

    #[inline]
    fn localise(self, slots: &mut ResolvedSlots<'_>) -> Self::Local {
        self.into_iter().map(|access| access.localise(slots)).collect()
    }
}
