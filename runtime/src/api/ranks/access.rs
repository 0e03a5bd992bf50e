//! Access lists over shared data, and how they become local ones where their task runs.
#![forbid(unsafe_code)]

use super::handle::{SharedRead, SharedWrite};
use crate::engines::ranks::codec::Shareable;
use crate::engines::ranks::shared_use::ResolvedSlots;
use crate::graph::access::{Access, Commute, Read, Write};
use crate::graph::any_access::AnyAccess;
use crate::graph::handle::Data;
use crate::kernel::access::{AccessList, for_each_tuple};

/// What a task of a shared scope touches: `()`, one access, or a tuple (of up to twelve), array,
/// `Option` or `Vec` of such lists. A read, write or commute of local data counts only where the task runs. This
/// trait is sealed.
pub trait SharedAccess<'s>: AccessList + 's {
    /// The list that gives the body its views.
    type Local: Access<'s>;

    /// Takes a slot for each shared read and write. That must be in the order of `each_access`, or a
    /// slot would be given another datum's type.
    #[doc(hidden)]
    fn localise(&self, slots: &mut ResolvedSlots<'_>) -> Self::Local;
}

impl<'s, T: ?Sized + Shareable> SharedAccess<'s> for SharedRead<'s, T> {
    type Local = Read<'s, T>;

    #[inline(always)]
    fn localise(&self, slots: &mut ResolvedSlots<'_>) -> Self::Local {
        Data::new(slots.take_next()).read()
    }
}

impl<'s, T: ?Sized + Shareable> SharedAccess<'s> for SharedWrite<'s, T> {
    type Local = Write<'s, T>;

    #[inline(always)]
    fn localise(&self, slots: &mut ResolvedSlots<'_>) -> Self::Local {
        Data::new(slots.take_next()).write()
    }
}

macro_rules! local {
    ($($name:ident)*) => {$(
        impl<'s, T: ?Sized + 's> SharedAccess<'s> for $name<'s, T> {
            type Local = Self;

            #[inline(always)]
            fn localise(&self, _: &mut ResolvedSlots<'_>) -> Self {
                *self
            }
        }
    )*};
}
local!(Read Write Commute AnyAccess);

macro_rules! tuple {
    ($($A:ident $i:tt)*) => {
        #[allow(unused_variables, clippy::unused_unit, reason = "the empty tuple")]
        impl<'s, $($A: SharedAccess<'s>),*> SharedAccess<'s> for ($($A,)*) {
            type Local = ($($A::Local,)*);

            #[inline]
            fn localise(&self, slots: &mut ResolvedSlots<'_>) -> Self::Local {
                ($(self.$i.localise(slots),)*)
            }
        }
    };
}
for_each_tuple!(tuple);

impl<'s, A: SharedAccess<'s>, const N: usize> SharedAccess<'s> for [A; N] {
    type Local = [A::Local; N];

    #[inline]
    fn localise(&self, slots: &mut ResolvedSlots<'_>) -> Self::Local {
        std::array::from_fn(|index| self[index].localise(slots))
    }
}

impl<'s, A: SharedAccess<'s>> SharedAccess<'s> for Option<A> {
    type Local = Option<A::Local>;

    #[inline]
    fn localise(&self, slots: &mut ResolvedSlots<'_>) -> Self::Local {
        Some(self.as_ref()?.localise(slots))
    }
}

impl<'s, A: SharedAccess<'s>> SharedAccess<'s> for Vec<A> {
    type Local = Vec<A::Local>;

    fn localise(&self, slots: &mut ResolvedSlots<'_>) -> Self::Local {
        self.iter().map(|access| access.localise(slots)).collect()
    }
}
