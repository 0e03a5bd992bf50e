//! Passes one datum into an expansion, and out again.

use std::sync::Mutex;

use crate::graph::family::{self, Slots};
use crate::kernel::access::Use;
use crate::kernel::failure::FailureId;
use crate::kernel::hold::Hold;
use crate::kernel::slot::SlotPtr;
use crate::support::sanitizer;
use crate::support::sync::lock;
use crate::workers::team::Team;
use crate::workers::worker::Worker;

pub(super) struct Door {
    /// The access outside.
    pub(super) outer: Use,
    /// The datum's size when the expanding task was submitted. A slice keeps that.
    pub(super) bytes: u64,
    /// The undivided data outside that cover the datum; or the datum itself, if its summary takes the read.
    pub(super) leaves: Slots,
    state: Mutex<DoorState>,
}

#[derive(Default)]
struct DoorState {
    has_entry_ended: bool,
    arrival: Option<Hold>,
    exit: Option<Hold>,
}

/// Every task inside that reads a leaf last would count the departure down, and one cache line serves only five
/// million of those a second. So with many `leaves`, the departure follows *gatherers*, each of so many leaves.
pub fn leaves_per_gatherer(leaves: usize) -> Option<usize> {
    const MOST_GATHERERS: usize = 256;
    (leaves > 32).then(|| leaves.div_ceil(MOST_GATHERERS).max(8))
}

/// Releases a task that another scope has held, near the calling worker.
pub(super) fn release(team: &Team, hold: Hold) {
    let near = Worker::with_current(team, |worker| worker.map(|worker| worker.near));
    hold.release(&team.dispatcher, near);
}

impl Door {
    /// Only the submitter outside may call this, once it has prepared the access.
    pub(super) fn new(outer: Use) -> Self {
        let leaves = if family::is_summarised_read(outer) {
            Slots::from_elem(outer.slot, 1)
        } else {
            family::leaves(outer.slot)
        };
        Self { outer, bytes: outer.slot.bytes(), leaves, state: Mutex::default() }
    }

    /// What ThreadSanitizer synchronises on.
    pub(super) fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    pub(super) fn set_exit(&self, exit: Hold) {
        lock(&self.state).exit = Some(exit);
    }

    /// The entry has run, or has been skipped.
    pub(super) fn open(&self, team: &Team) {
        sanitizer::release(self.address());
        let mut state = lock(&self.state);
        state.has_entry_ended = true;
        let arrival = state.arrival.take();
        drop(state);
        if let Some(arrival) = arrival {
            release(team, arrival);
        }
    }

    /// Lets the arrival run once the entry has.
    pub(super) fn set_arrival(&self, team: &Team, arrival: Hold) {
        let mut state = lock(&self.state);
        if state.has_entry_ended {
            drop(state);
            release(team, arrival);
        } else {
            state.arrival = Some(arrival);
        }
    }

    /// Makes `alias` stand for the datum.
    ///
    /// # Safety
    /// The caller must be the arrival, which writes `alias`.
    pub(super) unsafe fn arrive(&self, alias: SlotPtr) {
        sanitizer::acquire(self.address());
        let outer = self.outer.slot;
        // SAFETY: D2; the arrival lies between the entry and the exit. The alias's handle has the datum's type (D3).
        unsafe { alias.point_to(outer.any_pointer()) };
        alias.set_spoiled_by(self.leaves.iter().find_map(|leaf| leaf.spoiled_by()));
        alias.set_address(outer.extent().start);
        // Only the scope outside may move the datum, as it keeps the record of its place.
        alias.set_place(outer.place().fixed());
    }

    /// The last task inside on the datum has ended, and has left it spoiled or not.
    pub(super) fn depart(&self, team: &Team, spoiled_by: Option<FailureId>) {
        if self.outer.mode.writes() {
            for leaf in &self.leaves {
                leaf.set_spoiled_by(spoiled_by);
            }
        }
        sanitizer::release(self.address());
        let exit = lock(&self.state).exit.take();
        release(team, exit.expect("the exit is submitted before the expanding task"));
    }
}
