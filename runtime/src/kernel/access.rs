//! An access to a datum without its type, and the one trait through which a list gives its accesses.
#![forbid(unsafe_code)]

use std::any::Any;

use super::protocol::page::Room;
use super::slot::SlotPtr;

/// How a task uses a datum. A stronger mode comes later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u8)]
pub(crate) enum Mode {
    Read,
    /// Adds to a copy that belongs to the running worker. It is ordered as a read.
    Reduce,
    /// Adds to a copy that belongs to the slot. It is ordered as a write.
    ReduceInOrder,
    Commute,
    Write,
}

impl Mode {
    #[inline(always)]
    pub(crate) fn writes(self) -> bool {
        self != Self::Read
    }

    #[inline(always)]
    pub(crate) fn reduces(self) -> bool {
        matches!(self, Self::Reduce | Self::ReduceInOrder)
    }

    /// Whether the task has the datum itself to itself while it runs.
    #[inline(always)]
    pub(crate) fn is_exclusive(self) -> bool {
        matches!(self, Self::Commute | Self::Write)
    }
}

/// One access, without its type. It is public only to be named by a sealed trait.
#[derive(Clone, Copy)]
#[expect(missing_debug_implementations, reason = "no program can name it")]
pub struct Use {
    pub(crate) slot: SlotPtr,
    pub(crate) generation: u32,
    pub(crate) mode: Mode,
}

impl Use {
    /// How many words [`put_snapshot`](Self::put_snapshot) writes.
    pub(crate) const SNAPSHOT_WORDS: usize = 3;

    /// A use of the datum that is now in `slot`. Only the submitter may ask (D1).
    #[inline]
    pub(crate) fn of(slot: SlotPtr, mode: Mode) -> Self {
        Self { slot, generation: slot.dependencies.generation(), mode }
    }

    /// Whether the datum has been discarded since its handle was made.
    #[inline]
    pub(crate) fn is_stale(self) -> bool {
        self.generation != self.slot.dependencies.generation()
    }

    /// Whether the handle is current, and the access needs only an entry in its slot's history.
    #[inline(always)]
    pub(crate) fn is_direct(self) -> bool {
        self.slot.dependencies.is_direct(self.generation, self.mode.writes())
    }

    /// Writes the access down at `offset`, and moves that on. The words are the slot's address with
    /// the mode in its low bits; the datum's bytes; and the generation with the place above it.
    #[inline(always)]
    pub(crate) fn put_snapshot(self, room: Room<'_>, offset: &mut usize) {
        let Self { slot, generation, mode } = self;
        let version = u64::from(generation) | u64::from(slot.place().0) << 32;
        room.put(*offset, [slot.address() as u64 | mode as u64, slot.bytes(), version]);
        *offset += Self::SNAPSHOT_WORDS;
    }
}

/// An access, or a tuple, array, `Option` or `Vec` of lists. It is public only to seal other traits.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an access list",
    note = "give `x.read()`, `x.write()`, `x.commute()` or `x.reduce(Sum)`, or a tuple, array, `Option` or `Vec` of those"
)]
pub trait AccessList {
    /// Gives `visitor` each access, in the order that the program wrote them.
    fn each_access(&self, visitor: &mut impl Visitor);

    /// As `each_access`, for just the accesses that have a slot.
    #[inline(always)]
    fn each_use(&self, visit: &mut impl FnMut(Use)) {
        self.each_access(visit);
    }
}

/// Takes the accesses of a list. It is public only to be named by a sealed trait.
pub trait Visitor {
    fn visit(&mut self, used: Use);

    /// Takes an engine's own kind of access, which that engine has yet to find a slot for.
    #[inline(always)]
    fn visit_unresolved(&mut self, _access: &dyn Any) {}
}

impl<F: FnMut(Use)> Visitor for F {
    #[inline(always)]
    fn visit(&mut self, used: Use) {
        self(used);
    }
}

impl AccessList for Use {
    #[inline(always)]
    fn each_access(&self, visitor: &mut impl Visitor) {
        visitor.visit(*self);
    }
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

macro_rules! tuple {
    ($($A:ident $i:tt)*) => {
        #[allow(unused_variables, reason = "the empty tuple")]
        impl<$($A: AccessList),*> AccessList for ($($A,)*) {
            #[inline(always)]
            fn each_access(&self, visitor: &mut impl Visitor) {
                $(self.$i.each_access(visitor);)*
            }
        }
    };
}
for_each_tuple!(tuple);

macro_rules! collection {
    ($list:ty, [$($generics:tt)*]) => {
        impl<A: AccessList, $($generics)*> AccessList for $list {
            #[inline(always)]
            fn each_access(&self, visitor: &mut impl Visitor) {
                for access in self.iter() {
                    access.each_access(visitor);
                }
            }
        }
    };
}
collection!([A; N], [const N: usize]);
collection!(Option<A>, []);
collection!(Vec<A>, []);
