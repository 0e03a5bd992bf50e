//! An access to a shared datum without its type, and the slots that such accesses are resolved to.
#![forbid(unsafe_code)]

use std::any::Any;

use neardag_comm::Rank;
use neardag_comm::protocol::{Datum, Need, Request};
use smallvec::SmallVec;

use crate::kernel::access::{AccessList, Use, Visitor};
use crate::kernel::slot::SlotPtr;

/// A shared datum without its type: all that any rank can know of it from its collection.
#[derive(Clone, Copy)]
pub(crate) struct SharedDatum {
    pub(crate) datum: Datum,
    /// The datum's owner, unless it has been moved.
    pub(crate) home: Rank,
    /// For a slice, its number of values.
    pub(crate) len: usize,
}

/// One access to a shared datum. An access list gives it to `Visitor::visit_unresolved`.
#[derive(Clone, Copy)]
pub(crate) struct SharedUse {
    pub(crate) target: SharedDatum,
    pub(crate) need: Need,
}

impl SharedUse {
    /// Gets back what an access list gave a visitor. When this is inlined, the test costs nothing.
    #[inline(always)]
    pub(super) fn downcast(access: &dyn Any) -> &Self {
        access.downcast_ref().expect("a `SharedAccess` has no other unresolved accesses")
    }

    pub(super) fn request(self) -> Request {
        Request { datum: self.target.datum, home: self.target.home, need: self.need }
    }

    /// Whether the access writes the datum, or contributes to it.
    pub(super) fn changes(self) -> bool {
        !matches!(self.need, Need::Read(_))
    }
}

/// All the accesses of a task, without their types. Each list is in the program's order.
#[derive(Default)]
pub(super) struct ListedAccesses {
    pub(super) shared: SmallVec<[SharedUse; 4]>,
    pub(super) local: SmallVec<[Use; 4]>,
}

impl ListedAccesses {
    #[inline(never)]
    pub(super) fn of(access: &impl AccessList) -> Self {
        let mut listed = Self::default();
        access.each_access(&mut listed);
        listed
    }
}

impl Visitor for ListedAccesses {
    fn visit(&mut self, used: Use) {
        self.local.push(used);
    }

    fn visit_unresolved(&mut self, access: &dyn Any) {
        self.shared.push(*SharedUse::downcast(access));
    }
}

/// For each of a task's reads and writes of shared data, in order, the slot that it uses on this rank.
/// A contribution has none, since it goes through its reduction. The longest tuple fits inline.
pub(crate) type SlotList = SmallVec<[SlotPtr; 12]>;

/// Hands out the slots of a [`SlotList`]. It is public only to be named by a sealed trait.
#[expect(missing_debug_implementations, reason = "no program can name it")]
pub struct ResolvedSlots<'a>(std::slice::Iter<'a, SlotPtr>);

impl<'a> ResolvedSlots<'a> {
    #[inline(always)]
    pub(crate) fn new(slots: &'a SlotList) -> Self {
        Self(slots.iter())
    }

    /// The slot for the next read or write.
    #[inline(always)]
    pub(crate) fn take_next(&mut self) -> SlotPtr {
        *self.0.next().expect("each shared read and write has been given a slot")
    }
}
