//! Places `auto`'s data once the scope has seen which are used together.
#![forbid(unsafe_code)]

use std::collections::HashMap;

use neardag_schedulers::placement::Affinities;
use smallvec::SmallVec;

use super::graph::Graph;
use crate::data::family;
use crate::data::slot::{SlotPtr, Use};
use crate::numa::place::Tenure;

/// A scope watches this many tasks for each datum that it is waiting to learn about, and then
/// gives up, so that data that are only ever used alone do not slow submission for good.
const TASKS_PER_DATUM: u64 = 64;

/// Visits a task's accesses.
type EachUse<'a> = dyn Fn(&mut dyn FnMut(Use)) + 'a;

#[derive(Default)]
pub(crate) struct Learner {
    affinities: Affinities,
    /// The data in `affinities`, by their id there.
    observed: HashMap<usize, Use>,
    provisional: usize,
    /// By index among the zones in use, the bytes of this scope's settled data.
    loads: Vec<u64>,
}

impl Graph {
    /// Finds out where a new datum lies, on a machine with several zones.
    pub(crate) fn locate(&self, slot: SlotPtr) {
        slot.take_up(&self.shared.core.zones, slot.extent(), true);
        self.note_place(slot);
    }

    /// Enters a located datum in the zones' loads, or among those still to be placed.
    pub(crate) fn note_place(&self, slot: SlotPtr) {
        let mut learner = self.learner.borrow_mut();
        learner.loads.resize(self.shared.core.zones.in_use.len(), 0);
        match slot.place().tenure() {
            Tenure::Provisional => learner.provisional += 1,
            _ => {
                return self
                    .zone_index(slot)
                    .map_or((), |index| learner.loads[index] += slot.bytes());
            }
        }
        self.tasks_to_watch.update(|tasks| tasks + TASKS_PER_DATUM);
    }

    /// The datum's zone, as an index among those in use.
    fn zone_index(&self, slot: SlotPtr) -> Option<usize> {
        self.shared.core.zones.in_use.binary_search(&slot.place().zone()?).ok()
    }

    /// Learns from a task that is about to be submitted.
    #[inline(never)]
    pub(crate) fn observe(&self, each_use: &EachUse<'_>) {
        self.tasks_to_watch.update(|tasks| tasks.saturating_sub(1));
        let mut learner = self.learner.borrow_mut();
        let mut data = SmallVec::<[_; 8]>::new();
        each_use(&mut |used| {
            let used = if used.is_stale() { used } else { family::subject(used) };
            let (id, bytes) = (used.slot.address(), used.slot.bytes());
            let provisional = used.slot.place().tenure() == Tenure::Provisional;
            if provisional {
                learner.observed.insert(id, used);
            }
            if let Some(zone) = self.zone_index(used.slot).filter(|_| !used.is_stale()) {
                data.push((used.mode.writes(), (id, bytes, (!provisional).then_some(zone))));
            }
        });
        data.sort_by_key(|&(writes, (_, bytes, _))| std::cmp::Reverse((writes, bytes)));
        learner
            .affinities
            .observe(&data.iter().map(|&(_, datum)| datum).collect::<SmallVec<[_; 8]>>());
        let settled = learner.affinities.has_settled() || self.tasks_to_watch.get() == 0;
        drop(learner);
        if settled {
            self.place_learned();
        }
    }

    /// Places the data that have been seen together. Pages that exist are moved by the kernel,
    /// which is safe even while a task uses them.
    pub(crate) fn place_learned(&self) {
        let learner = &mut *self.learner.borrow_mut();
        if learner.affinities.is_empty() {
            return;
        }
        let zones = &self.shared.core.zones;
        let dealt = zones.deal(&zones.in_use);
        let turn = zones.in_use.partition_point(|&zone| zone < dealt);
        for (id, zone) in learner.affinities.divide(&mut learner.loads, turn) {
            let current = learner.observed.remove(&id).filter(|used| !used.is_stale());
            // It may have been split, or have migrated, since it was seen.
            let slot = current
                .map(|used| used.slot)
                .filter(|slot| slot.place().tenure() == Tenure::Provisional);
            slot.inspect(|slot| {
                slot.set_place(zones.relocate(slot.extent(), zones.in_use[zone], Tenure::Movable))
            });
            learner.provisional = learner.provisional.saturating_sub(1);
        }
        if learner.provisional == 0 {
            self.tasks_to_watch.set(0);
        }
    }
}
