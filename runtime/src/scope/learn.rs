//! Places `auto`'s data once the scope has seen which are used together.
#![forbid(unsafe_code)]

use std::collections::HashMap;

use neardag_schedulers::placement::{Learner, Sighting, Tenure};
use smallvec::SmallVec;

use super::graph::Graph;
use crate::data::family;
use crate::data::slot::{SlotPtr, Use};

/// Visits a task's accesses.
type EachUse<'a> = dyn Fn(&mut dyn FnMut(Use)) + 'a;

#[derive(Default)]
pub(crate) struct Lessons {
    learner: Learner,
    /// The provisional data that the learner has seen, by their id there.
    observed: HashMap<usize, Use>,
}

impl Graph {
    /// Finds out where a new datum lies, on a machine with several zones.
    pub(crate) fn locate(&self, slot: SlotPtr) {
        slot.take_up(&self.shared.core.zones, slot.extent(), true);
        self.note_place(slot);
    }

    /// Tells the learner of a located datum.
    pub(crate) fn note_place(&self, slot: SlotPtr) {
        let learner = &mut self.lessons.borrow_mut().learner;
        learner.enter(&self.shared.core.zones.dealer, slot.place(), slot.bytes());
        self.watching.set(learner.is_watching());
    }

    /// Learns from a task that is about to be submitted.
    #[inline(never)]
    pub(crate) fn observe(&self, each_use: &EachUse<'_>) {
        let mut lessons = self.lessons.borrow_mut();
        let mut data = SmallVec::<[_; 8]>::new();
        each_use(&mut |used| {
            let used = if used.is_stale() { used } else { family::subject(used) };
            let (id, bytes, place) = (used.slot.address(), used.slot.bytes(), used.slot.place());
            if used.is_stale() {
                return;
            }
            if place.tenure() == Tenure::Provisional {
                lessons.observed.insert(id, used);
            }
            data.push(Sighting { id, bytes, writes: used.mode.writes(), place });
        });
        let settled = lessons.learner.observe(&self.shared.core.zones.dealer, &mut data);
        drop(lessons);
        if settled {
            self.place_learned();
        }
    }

    /// Places the data that have been seen together. Pages that exist are moved by the kernel,
    /// which is safe even while a task uses them.
    pub(crate) fn place_learned(&self) {
        let Lessons { learner, observed } = &mut *self.lessons.borrow_mut();
        let zones = &self.shared.core.zones;
        for (id, zone) in learner.divide(&zones.dealer) {
            let current = observed.remove(&id).filter(|used| !used.is_stale());
            // It may have been split, or have migrated, since it was seen.
            let slot = current
                .map(|used| used.slot)
                .filter(|slot| slot.place().tenure() == Tenure::Provisional);
            slot.inspect(|slot| {
                slot.set_place(zones.relocate(slot.extent(), zone, Tenure::Movable))
            });
        }
        self.watching.set(learner.is_watching());
    }
}
