//! The tables of one scope's graph. Only its submitter's thread uses them, so none is locked.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::VecDeque;
use std::sync::Arc;

use super::expansion::admission::{Expansions, Siblings};
use super::reduction_state::Reductions;
use super::replay::tape::Recordings;
use super::section_stack::SectionStack;
use super::services::Services;
use super::slot_table::SlotTable;
use super::space::Spaces;
use super::submitter::Submitter;
use crate::kernel::access::Use;
use crate::kernel::node::TaskRef;
use crate::kernel::pool::Unsealed;
use crate::kernel::scope_state::ScopeState;
use crate::kernel::slot::SlotPtr;
use crate::support::arena::Stable;
use crate::support::held::{Held, HeldValues};

pub(crate) struct Graph {
    pub(crate) submitter: Submitter,
    pub(super) slots: SlotTable,
    pub(crate) sections: SectionStack,
    pub(super) reductions: Reductions,
    /// The accesses of the submitter itself, inside `inspect` and `modify`.
    pub(super) held_by_host: RefCell<Vec<Use>>,
    pub(crate) recordings: Recordings,
    pub(crate) spaces: Spaces,
    /// `None` until the graph's first expanding task.
    pub(super) expansions: RefCell<Option<Arc<Expansions<Graph>>>>,
    pub(super) siblings: OnceCell<Arc<Siblings>>,
    /// The gate of each new series' first launch, with its number of columns, until that is seen to be complete.
    pub(super) young_series: RefCell<VecDeque<(TaskRef, usize)>>,
    /// Values that must last until the scope ends.
    pub(crate) held: HeldValues,
    /// The held values that the program can borrow, and that are therefore dropped last.
    pub(crate) kept: HeldValues,
    pub(super) spare: SpareLists,
}

/// Lists that are kept only so that they need not be allocated again.
#[derive(Default)]
pub(super) struct SpareLists {
    pub(super) named: Cell<Vec<Use>>,
    pub(super) leaves: Cell<Vec<Use>>,
    pub(super) unsealed: Cell<Vec<Unsealed>>,
}

impl Graph {
    /// `scope` must also be in `services.scope_states`.
    pub(super) fn new(services: Stable<Services>, scope: Arc<ScopeState>) -> Self {
        Self {
            submitter: Submitter::new(services, scope),
            slots: SlotTable::default(),
            sections: SectionStack::default(),
            reductions: Reductions::default(),
            held_by_host: RefCell::default(),
            recordings: Recordings::default(),
            spaces: Spaces::default(),
            expansions: RefCell::default(),
            siblings: OnceCell::new(),
            young_series: RefCell::default(),
            held: HeldValues::default(),
            kept: HeldValues::default(),
            spare: SpareLists::default(),
        }
    }

    /// A slot that no task uses, for a datum of `bytes`.
    pub(crate) fn new_slot(&self, bytes: u64) -> SlotPtr {
        self.submitter.assert_not_ending();
        let slot = self.slots.take(&self.submitter.scope());
        slot.set_bytes(bytes);
        slot
    }

    /// Moves a value that may borrow to where it stays until the scope's tasks have ended.
    ///
    /// # Safety
    /// What the value borrows must outlive the scope.
    pub(crate) unsafe fn hold<T: Send>(&self, value: T) -> Held<T> {
        self.submitter.assert_not_ending();
        // SAFETY: the caller's promise; the scope drops what it holds before it ends.
        unsafe { self.held.add(value) }
    }

    /// Whether `slot` may be this scope's. Only an owned scope need ask, since types keep the handles
    /// of other scopes apart.
    #[inline]
    pub(crate) fn has_slot(&self, slot: SlotPtr) -> bool {
        slot.table == self.slots.id
    }

    /// Whether a recording is being made.
    #[inline]
    pub(crate) fn is_recording(&self) -> bool {
        self.recordings.depth() > 0
    }

    /// Whether the submitter is inside `inspect` or `modify`.
    #[inline]
    pub(crate) fn is_held_by_host(&self) -> bool {
        !self.held_by_host.borrow().is_empty()
    }

    /// Whether no open call forbids any task. While one does, no task is direct.
    #[inline]
    pub(crate) fn is_unrestricted(&self) -> bool {
        !self.is_held_by_host() && !self.is_recording()
    }
}
