//! The handles that an expanding task's body gets for its access list.
#![forbid(unsafe_code)]

use crate::graph::access::{Access, Commute, Read, Write};
use crate::graph::any_access::AnyAccess;
use crate::graph::handle::Data;
use crate::kernel::access::for_each_tuple;
use crate::kernel::slot::SlotPtr;

/// An access list that an expanding task can have: reads, writes and commuting accesses. This trait is sealed.
#[diagnostic::on_unimplemented(
    message = "an expanding task cannot have the access list `{Self}`",
    note = "it cannot contribute to a reduction; name the target with `write()`, and reduce into that inside"
)]
pub trait Expandable<'s>: Access<'s> {
    /// A [`Data`] of the expansion `'e` for each access, in the same shape.
    type Handles<'e>;

    /// Takes an alias for each access. That must be in the order of `each_access`, or a slot would be
    /// given another datum's type.
    #[doc(hidden)]
    fn handles<'e>(&self, aliases: &mut Aliases<'_>) -> Self::Handles<'e>;
}

/// Hands out an expansion's aliases. It is public only to be named by a sealed trait.
#[expect(missing_debug_implementations, reason = "no program can name it")]
pub struct Aliases<'a>(pub(crate) std::slice::Iter<'a, SlotPtr>);

macro_rules! single {
    ($($name:ident)*) => {$(
        impl<'s, T: ?Sized + 's> Expandable<'s> for $name<'s, T> {
            type Handles<'e> = Data<'e, T>;

            fn handles<'e>(&self, aliases: &mut Aliases<'_>) -> Data<'e, T> {
                Data::new(*aliases.0.next().expect("each access has an alias"))
            }
        }
    )*};
}
single!(Read Write Commute AnyAccess);

macro_rules! tuple {
    ($($A:ident $i:tt)*) => {
        #[allow(unused_variables, clippy::unused_unit, reason = "the empty tuple")]
        impl<'s, $($A: Expandable<'s>),*> Expandable<'s> for ($($A,)*) {
            type Handles<'e> = ($($A::Handles<'e>,)*);

            fn handles<'e>(&self, aliases: &mut Aliases<'_>) -> Self::Handles<'e> {
                ($(self.$i.handles(aliases),)*)
            }
        }
    };
}
for_each_tuple!(tuple);

impl<'s, A: Expandable<'s>, const N: usize> Expandable<'s> for [A; N] {
    type Handles<'e> = [A::Handles<'e>; N];

    fn handles<'e>(&self, aliases: &mut Aliases<'_>) -> Self::Handles<'e> {
        self.each_ref().map(|access| access.handles(aliases))
    }
}

impl<'s, A: Expandable<'s>> Expandable<'s> for Option<A> {
    type Handles<'e> = Option<A::Handles<'e>>;

    fn handles<'e>(&self, aliases: &mut Aliases<'_>) -> Self::Handles<'e> {
        Some(self.as_ref()?.handles(aliases))
    }
}

impl<'s, A: Expandable<'s>> Expandable<'s> for Vec<A> {
    type Handles<'e> = Vec<A::Handles<'e>>;

    fn handles<'e>(&self, aliases: &mut Aliases<'_>) -> Self::Handles<'e> {
        self.iter().map(|access| access.handles(aliases)).collect()
    }
}
