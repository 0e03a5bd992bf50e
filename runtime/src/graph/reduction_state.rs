//! A reduction without its types.
//!
//! A reduction has slots of its own, its *copy slots*, which stand for its private copies. A
//! contributing task uses one of those and not the target, so it does not wait for the target's writer.
//! The merging task writes every copy slot and the target.
//!
//! R1. An unordered reduction has one copy slot, which contributors share, and a copy per worker. A
//!     worker runs one of a scope's tasks at a time, so its copy is that task's alone.
//! R2. A deterministic reduction has a copy per slot, and contributors write their slot.

use std::any::TypeId;
use std::cell::{Cell, RefCell};
use std::sync::Arc;

use neardag_topology::Crew;

use crate::kernel::access::{Mode, Use};
use crate::kernel::slot::SlotPtr;
use crate::support::arena::Stable;
use crate::support::source_line::SourceLine;

pub(crate) type ReductionPtr = Arc<ReductionState>;

/// What two reductions into one target have in common if either can serve for the other.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Identity {
    pub(super) functions: TypeId,
    pub(super) lanes: u32,
}

/// The cells are the submitter's alone (D1).
pub(crate) struct ReductionState {
    /// A write of the datum that the copies are merged into.
    pub(super) target: Use,
    pub(super) copy_slots: Vec<SlotPtr>,
    pub(super) deterministic: bool,
    /// `None` if the functions capture something.
    pub(super) identity: Option<Identity>,
    /// Where the reduction was declared.
    pub(super) location: SourceLine,
    pub(super) copy_count: usize,
    pub(super) copies: Stable<dyn Merge>,
    /// The copy slot of the next access.
    pub(super) next_slot: Cell<usize>,
    /// What is reserved in the budget since the last merge.
    pub(super) reserved: Cell<Reserved>,
    /// Whether contributions await a merge.
    pub(super) is_open: Cell<bool>,
    /// The section that made those contributions, or zero.
    pub(super) section: Cell<u64>,
    /// The serial number of the newest contribution that was not direct. The first after any
    /// `Section::wait` is not, which is all that this has to tell.
    pub(super) newest_contributor: Cell<u64>,
    /// Whether a recording has reserved all the copies for good.
    pub(super) is_recorded: Cell<bool>,
    /// Whether the reduction is in `Reductions::open`.
    pub(super) is_listed_as_open: Cell<bool>,
    /// Whether the reduction is in `Reductions::direct`.
    pub(super) is_listed_as_direct: Cell<bool>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Reserved {
    pub(super) copies: usize,
    pub(super) bytes: u64,
}

// SAFETY: D1 for the cells; the rest is `Sync`.
unsafe impl Sync for ReductionState {}

impl ReductionState {
    /// The accesses of the merging task.
    pub(super) fn merge_uses(&self) -> impl Iterator<Item = Use> {
        let write = |&slot| Use::of(slot, Mode::Write);
        self.copy_slots.iter().map(write).chain([self.target])
    }

    pub(super) fn unreserved_copies(&self) -> usize {
        if self.is_recorded.get() { 0 } else { self.copy_count - self.reserved.get().copies }
    }

    /// What one more contribution adds to the budget: a copy, until there is one of each.
    pub(super) fn next_copy_bytes(&self) -> u64 {
        if self.unreserved_copies() == 0 { 0 } else { self.target.slot.bytes() }
    }

    pub(super) fn merger(&self) -> Merger {
        Merger { copies: self.copies, target: self.target.slot, deterministic: self.deterministic }
    }
}

/// What a merging task needs of its reduction.
#[derive(Clone, Copy)]
pub(super) struct Merger {
    copies: Stable<dyn Merge>,
    target: SlotPtr,
    deterministic: bool,
}

impl Merger {
    /// Merges the copies into the target.
    ///
    /// # Safety
    /// The caller must be a task that holds [`ReductionState::merge_uses`].
    pub(super) unsafe fn merge(self, crew: &Crew) {
        let order = if self.deterministic { None } else { Some(crew) };
        // SAFETY: the caller's promise.
        unsafe { self.copies.merge(Some(self.target), order) };
    }
}

pub(super) trait Merge: Send + Sync {
    /// Empties every copy, into `target` if there is one, along the tree of `crew` or else in a fixed order.
    ///
    /// # Safety
    /// No other task may be using the copies or the target.
    unsafe fn merge(&self, target: Option<SlotPtr>, crew: Option<&Crew>);
}

/// The reductions of a scope that are in use. Each datum lists all that are into it.
#[derive(Default)]
pub(super) struct Reductions {
    /// The reductions that await a merge, and some that have had it.
    pub(super) open: RefCell<Vec<ReductionPtr>>,
    /// The reductions whose contributions may be direct.
    pub(super) direct: RefCell<Vec<ReductionPtr>>,
}
