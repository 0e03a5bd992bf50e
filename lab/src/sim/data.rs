//! Where simulated data lie, in zones and in caches. The runtime's own code makes every decision.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use neardag::Placement;
use neardag::policy::internal::{
    AccessSample, Caches, Dealer, Layout, Learner, Place, PlacementState, Votes,
};
use neardag::policy::{Costs, Level, SMALLEST_LOCATED_BYTES, WorkerId, ZoneId};
use neardag::trace::Home;
use smallvec::SmallVec;

use super::model::Model;
use super::token::TokenContext;
use crate::workload::DatumAccess;

/// Where a task that starts finds one of its data.
pub(super) struct Visit {
    pub(super) home: Home,
    /// The zone from which the task first fetches the datum, if the datum migrates.
    pub(super) moved_from: Option<ZoneId>,
}

pub(super) struct DataPlacement {
    pub(super) context: Arc<TokenContext>,
    pub(super) dealer: Dealer,
    learner: Learner,
    votes: Vec<Votes>,
    /// By datum, its size if it is scratch that has yet to be allocated, and otherwise zero.
    unallocated: Vec<u64>,
    pub(super) migrations: u64,
}

fn place_of(layout: Layout) -> Place {
    match layout {
        Layout::Whole(zone, state) => Place::on(zone, state),
        Layout::Blocks(_) | Layout::Interleaved => Place::nowhere(PlacementState::Spread),
        Layout::Untouched => Place::nowhere(PlacementState::Untouched),
    }
}

impl DataPlacement {
    /// Allocates each datum as a buffer, in the order of their numbers, and lends them all. Scratch
    /// waits for its first writer.
    pub(super) fn new(model: &Model, placement: Placement) -> Self {
        let dag = model.dag();
        let dealer = Dealer::new(&model.crew, placement);
        let only_zone = model.crew.topology().zones().len() == 1;
        let mut sizes = vec![0; dag.data];
        for access in dag.accesses.items() {
            sizes[access.datum as usize] = access.bytes.max(sizes[access.datum as usize]);
        }
        let is_scratch = |datum: usize| dag.has_scratch || dag.is_temporary(datum);
        let allocate = |(datum, &bytes): (usize, &u64)| {
            if is_scratch(datum) || !only_zone && bytes < SMALLEST_LOCATED_BYTES {
                return Place::UNKNOWN;
            }
            place_of(dealer.layout(bytes, None, None))
        };
        let mut places: Vec<_> = sizes.iter().enumerate().map(allocate).collect();
        let awaiting =
            (0..places.len()).filter(|&d| places[d].state() == PlacementState::AwaitingBlock);
        let (awaiting, weights): (Vec<_>, Vec<_>) =
            awaiting.map(|datum| (datum, sizes[datum])).unzip();
        for (datum, zone) in awaiting.into_iter().zip(dealer.in_runs(&weights)) {
            places[datum] = Place::on(zone, PlacementState::Fixed);
        }
        let mut learner = Learner::default();
        for (&place, &bytes) in places.iter().zip(&sizes) {
            learner.enter(&dealer, place, bytes);
        }
        let context = TokenContext {
            workload: model.workload.clone(),
            workers: model.speeds.len(),
            costs: Costs::new(&model.crew),
            places: places.iter().map(|place| place.0.into()).collect(),
            caches: Caches::new(&model.crew),
            touches: places.iter().map(|_| 0.into()).collect(),
            submitted: dag.tasks.iter().map(|_| false.into()).collect(),
            only_zone,
        };
        Self {
            context: Arc::new(context),
            dealer,
            learner,
            votes: vec![Votes::default(); dag.data],
            unallocated: (0..dag.data)
                .map(|datum| if is_scratch(datum) { sizes[datum] } else { 0 })
                .collect(),
            migrations: 0,
        }
    }

    /// Places a datum that is about to be written from `zone`, if it is scratch with no place yet.
    fn allocate(&mut self, datum: u32, zone: ZoneId) {
        let bytes = self.unallocated.get_mut(datum as usize).map_or(0, std::mem::take);
        if bytes >= SMALLEST_LOCATED_BYTES || bytes > 0 && self.context.only_zone {
            self.context.set_place(datum, place_of(self.dealer.layout(bytes, None, Some(zone))));
        }
    }

    /// Deals the scratch that an expanding task's `entry` allocates.
    pub(super) fn allocate_for_entry(&mut self, entry: usize) {
        if let Some(parts) = self.context.workload.0.allocations.get(&(entry as u32)).cloned() {
            let zone = self.dealer.deal();
            parts.for_each(|datum| self.allocate(datum, zone));
        }
    }

    /// Whether the learner wants to see the next task.
    pub(super) fn is_learning(&self) -> bool {
        self.learner.is_watching()
    }

    /// Shows a task that is being submitted to the learner.
    pub(super) fn observe(&mut self, accesses: &[DatumAccess]) {
        if !self.learner.is_watching() {
            return;
        }
        let sighting = |&DatumAccess { datum, writes, bytes }: &DatumAccess| AccessSample {
            id: datum as usize,
            bytes,
            writes,
            place: self.context.place(datum),
        };
        let mut task: SmallVec<[_; 8]> = accesses.iter().map(sighting).collect();
        if self.learner.observe(&self.dealer, &mut task) {
            self.place_learned();
        }
    }

    /// Puts each provisional datum on the zone that the learner chose. The buffers are taken to be
    /// untouched still, so no bytes move.
    pub(super) fn place_learned(&mut self) {
        for (datum, zone) in self.learner.divide(&self.dealer) {
            if self.context.place(datum as u32).state() == PlacementState::Provisional {
                self.context.set_place(datum as u32, Place::on(zone, PlacementState::Movable));
            }
        }
    }

    /// Brings a task's data of a page or more into the caches of `worker`. Returns, for each access, the
    /// nearest of those that had its datum already.
    pub(super) fn visit_caches(
        &self,
        accesses: &[DatumAccess],
        worker: usize,
    ) -> SmallVec<[Option<Level>; 8]> {
        let mut visitor = self.context.caches.visitor(WorkerId(worker));
        let visit = |access: &DatumAccess| {
            if access.bytes < SMALLEST_LOCATED_BYTES {
                return None;
            }
            let visited = visitor.visit(self.context.touched(access));
            self.context.touches[access.datum as usize].store(visited.touch.0, Relaxed);
            visited.hit
        };
        let hits = accesses.iter().map(visit).collect();
        visitor.finish();
        hits
    }

    /// Finds a datum for a task that starts on `zone`, and migrates the datum if it is due to.
    pub(super) fn visit(&mut self, access: &DatumAccess, zone: ZoneId) -> Visit {
        // A replica is received near the first task that reads it.
        if access.writes || self.context.workload.0.is_temporary(access.datum as usize) {
            self.allocate(access.datum, zone);
        }
        let place = self.context.place(access.datum);
        if access.writes && place.follows(zone, &mut self.votes[access.datum as usize]) {
            self.context.set_place(access.datum, Place::on(zone, PlacementState::Movable));
            self.migrations += u64::from(place.zone().is_some());
            return Visit { home: Home::Zone(zone.0 as u16), moved_from: place.zone() };
        }
        let spread =
            if place.state() == PlacementState::Spread { Home::Interleaved } else { Home::Unknown };
        let home = place.zone().map_or(spread, |zone| Home::Zone(zone.0 as u16));
        Visit { home, moved_from: None }
    }
}
