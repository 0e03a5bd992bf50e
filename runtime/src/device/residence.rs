//! The submitter's record of which data may be on the device, and the recalls that bring them back.
//!
//! Such a datum is unusual, so that a task with no device body notices it off the common path. A
//! recall goes before that task: if it reads, only when the device may have the newer copy.

use std::cell::{Cell, RefCell};

use neardag_device::admission::{Fate, StageId};
use rustc_hash::FxHashMap;

use super::job::Recall;
use crate::data::family;
use crate::data::slot::{Mode, SlotPtr, Use};
use crate::scope::graph::Graph;
use crate::task::block::{Spec, flag};

#[derive(Default)]
pub(crate) struct Residence {
    /// Each with whether a task may have written it there since it was last recalled.
    data: RefCell<FxHashMap<SlotPtr, bool>>,
    /// The stage that is being submitted.
    pub(super) stage: Cell<Option<StageId>>,
}

impl Residence {
    /// A task with a device body uses this undivided datum.
    pub(super) fn note(&self, Use { slot, mode, .. }: Use) {
        slot.ledger.update(|unusual| unusual.on_device = true);
        *self.data.borrow_mut().entry(slot).or_default() |= mode.writes();
    }
}

impl Graph {
    /// Readies an undivided datum for an access on the host.
    #[inline]
    pub(crate) fn recall(&self, slot: SlotPtr, mode: Mode) {
        if slot.ledger.get(|unusual| unusual.on_device) {
            self.submit_recall(slot, if mode.writes() { Fate::Free } else { Fate::Keep });
        }
    }

    /// The same for one that no task will use again.
    pub(crate) fn recall_for_good(&self, slot: SlotPtr) {
        if slot.ledger.get(|unusual| unusual.on_device) {
            let whole = family::ancestors(slot).last().map_or(slot, |(whole, _)| whole);
            self.submit_recall(
                slot,
                if whole.ledger.get(|unusual| unusual.owned) { Fate::Forget } else { Fate::Free },
            );
        }
    }

    /// The same for all, at the scope's end.
    pub(crate) fn recall_all(&self) {
        let slots: Vec<_> = self.residence.data.borrow().keys().copied().collect();
        slots.into_iter().for_each(|slot| self.recall_for_good(slot));
    }

    #[cold]
    fn submit_recall(&self, slot: SlotPtr, fate: Fate) {
        if fate != Fate::Keep {
            self.residence.data.borrow_mut().remove(&slot);
            slot.ledger.update(|unusual| unusual.on_device = false);
        } else if self.residence.data.borrow_mut().insert(slot, false) == Some(false) {
            return;
        }
        let task = self.pool.take(self.shared);
        // SAFETY: T1, as the task is not sealed; it borrows nothing.
        unsafe { task.fill(Spec::named(""), Recall { slot, fate }) };
        task.add_flags(flag::BODILESS | flag::DEVICE | flag::INTERNAL);
        if self.seal_quietly(task, self.link_in_history(task, Use::of(slot, Mode::Write))) {
            // SAFETY: we found it ready.
            unsafe { self.shared.core.station().hand_over(task) };
        }
    }
}
