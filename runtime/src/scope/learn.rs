//! Places the data that wait for a scope: `auto`'s once it has seen which are used together, and
//! `blocks`' once it has seen them all.
#![forbid(unsafe_code)]

use std::collections::HashMap;

use neardag_schedulers::placement::{Affinities, runs};
use smallvec::SmallVec;

use super::graph::Graph;
use crate::data::family;
use crate::data::slot::{Mode, SlotPtr, Use};
use crate::numa::place::Tenure;

/// A scope watches this many tasks for each datum that it is waiting to learn about, and then
/// gives up, so that data that are only ever used alone do not slow submission for good.
const TASKS_PER_DATUM: u64 = 64;

#[derive(Default)]
pub(crate) struct Learner {
    affinities: Affinities,
    /// The data in `affinities`, by their id there.
    observed: HashMap<usize, Use>,
    provisional: usize,
    awaiting_blocks: Vec<Use>,
    /// By index among the zones in use, the bytes of this scope's settled data.
    loads: Vec<u64>,
}

impl Graph {
    /// Finds out where a new datum lies, on a machine with several zones.
    pub(crate) fn locate(&self, slot: SlotPtr) {
        slot.set_place(self.shared.core.zones.locate(slot.extent()));
        self.note_place(slot);
    }

    /// Enters a located datum in the zones' loads, or among those still to be placed.
    pub(crate) fn note_place(&self, slot: SlotPtr) {
        let mut learner = self.learner.borrow_mut();
        learner.loads.resize(self.shared.core.zones.in_use.len(), 0);
        match slot.place().tenure() {
            Tenure::Provisional => learner.provisional += 1,
            Tenure::AwaitingBlock => learner.awaiting_blocks.push(Use::of(slot, Mode::Read)),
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
    pub(crate) fn observe(&self, each_use: &dyn Fn(&mut dyn FnMut(Use))) {
        self.tasks_to_watch.update(|tasks| tasks.saturating_sub(1));
        self.place_blocks();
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

    fn place_blocks(&self) {
        let mut data = std::mem::take(&mut self.learner.borrow_mut().awaiting_blocks);
        data.retain(|used| !used.is_stale());
        let bytes: Vec<_> = data.iter().map(|used| used.slot.bytes()).collect();
        for (used, run) in data.iter().zip(runs(&bytes, self.shared.core.zones.in_use.len())) {
            self.move_to(used.slot, run, Tenure::Fixed);
        }
    }

    /// Places the data that have been seen together. Pages that exist are moved by the kernel,
    /// which is safe even while a task uses them.
    pub(crate) fn place_learned(&self) {
        let learner = &mut *self.learner.borrow_mut();
        if learner.affinities.is_empty() {
            return;
        }
        for (id, zone) in learner.affinities.divide(&mut learner.loads) {
            let current = learner.observed.remove(&id).filter(|used| !used.is_stale());
            current.inspect(|used| self.move_to(used.slot, zone, Tenure::Movable));
            learner.provisional = learner.provisional.saturating_sub(1);
        }
        if learner.provisional == 0 && learner.awaiting_blocks.is_empty() {
            self.tasks_to_watch.set(0);
        }
    }

    fn move_to(&self, slot: SlotPtr, zone_index: usize, tenure: Tenure) {
        let zones = &self.shared.core.zones;
        slot.set_place(zones.relocate(slot.extent(), zones.in_use[zone_index], tenure));
    }
}
