//! A shared datum without its type, and the slots that accesses to such data are resolved to.
#![forbid(unsafe_code)]

use std::num::NonZeroU64;

use neardag_comm::Rank;
use neardag_comm::protocol::{Datum, Need, Region, Request};

use crate::kernel::slot::SlotPtr;

/// Names a part of a shared slice among those of its scope; see `parts`.
pub(crate) type PartId = NonZeroU64;

/// A shared datum, or a part of one, without its type: all that any rank can know of it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct SharedDatum {
    pub(crate) datum: Datum,
    /// The datum's owner, unless it has been moved.
    pub(crate) home: Rank,
    /// For a slice or a part, its number of values.
    pub(crate) len: usize,
    pub(crate) part: Option<PartId>,
    /// The `SharedGraph::id` of the scope.
    pub(crate) scope: u64,
}

/// Which of a datum's copies on this rank.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum LocalCopy {
    /// The owner's one true copy.
    Master,
    /// A copy of the master, or of a region of the master, that is only read.
    Replica(Option<Region>),
    /// What the task that is being submitted writes for another owner.
    Private,
}

/// What the replica protocol is told of an access.
#[derive(Clone, Copy)]
pub(super) struct SharedUse {
    /// A whole datum.
    pub(super) target: SharedDatum,
    pub(super) need: Need,
    /// For a read of a region, a part that has all of the region.
    pub(super) within: Option<PartId>,
}

impl SharedUse {
    pub(super) fn new(target: SharedDatum, need: Need) -> Self {
        Self { target, need, within: None }
    }

    pub(super) fn request(self) -> Request {
        Request { datum: self.target.datum, home: self.target.home, need: self.need }
    }

    /// Whether the access writes the datum, or contributes to it.
    pub(super) fn changes(self) -> bool {
        !matches!(self.need, Need::Read(_))
    }
}

/// For each of a task's accesses to shared data, in order, the slot that it uses on this rank. For a
/// declared reduction that is the first copy slot. The longest tuple fits inline.
///
/// It is not a `SmallVec`, whose `push` is a call of 18 instructions.
pub(crate) struct SlotList {
    first: [Option<SlotPtr>; 12],
    len: usize,
    others: Vec<SlotPtr>,
}

impl SlotList {
    #[inline(always)]
    pub(crate) fn new() -> Self {
        Self { first: [None; 12], len: 0, others: Vec::new() }
    }

    #[inline(always)]
    pub(super) fn push(&mut self, slot: SlotPtr) {
        match self.first.get_mut(self.len) {
            Some(place) => *place = Some(slot),
            None => self.others.push(slot),
        }
        self.len += 1;
    }

    pub(super) fn clear(&mut self) {
        *self = Self::new();
    }
}

/// Hands out the slots of a [`SlotList`]. It is public only to be named by a sealed trait.
#[expect(missing_debug_implementations, reason = "no program can name it")]
pub struct ResolvedSlots<'a> {
    list: &'a SlotList,
    next: usize,
}

impl<'a> ResolvedSlots<'a> {
    #[inline(always)]
    pub(crate) fn new(slots: &'a SlotList) -> Self {
        Self { list: slots, next: 0 }
    }

    /// The slot for the next access.
    #[inline(always)]
    pub(crate) fn take_next(&mut self) -> SlotPtr {
        let SlotList { first, others, .. } = self.list;
        let slot = match first.get(self.next) {
            Some(&slot) => slot,
            None => others.get(self.next - first.len()).copied(),
        };
        self.next += 1;
        slot.expect("each shared access has been given a slot")
    }
}
