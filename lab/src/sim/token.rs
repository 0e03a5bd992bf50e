//! A simulated task, as a policy holds it.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, AtomicU32, Ordering::Relaxed};

use neardag::policy::placement::Place;
use neardag::policy::{Costs, DataUse, Task, ZoneId};
use smallvec::SmallVec;

use crate::Workload;

/// What tokens can see. One thread runs a simulation, but a token has to be `Send`.
pub(super) struct World {
    pub(super) workload: Workload,
    pub(super) costs: Costs,
    pub(super) places: Vec<AtomicU16>,
    pub(super) submitted: AtomicU32,
    pub(super) only_zone: bool,
}

impl World {
    pub(super) fn place(&self, datum: u32) -> Place {
        Place(self.places[datum as usize].load(Relaxed))
    }

    pub(super) fn set_place(&self, datum: u32, place: Place) {
        self.places[datum as usize].store(place.0, Relaxed);
    }
}

pub(super) struct Token {
    pub(super) task: usize,
    pub(super) world: Arc<World>,
}

impl neardag::policy::Sealed for Token {}

impl Task for Token {
    fn priority(&self) -> i64 {
        self.world.workload.0.jobs[self.task].priority
    }

    fn kind(&self) -> &str {
        let parts = &self.world.workload.0;
        &parts.names[parts.jobs[self.task].kind as usize]
    }

    fn cost(&self) -> Option<f64> {
        Some(self.world.workload.0.jobs[self.task].work)
    }

    fn successors(&self) -> usize {
        let submitted = self.world.submitted.load(Relaxed);
        self.world.workload.0.before[self.task].partition_point(|&later| later < submitted)
    }

    fn best_zone(&self) -> Option<ZoneId> {
        let world = Some(&self.world).filter(|world| !world.only_zone)?;
        let located = world.workload.0.accesses[self.task].iter().filter_map(|access| {
            Some((world.place(access.datum).zone()?, Costs::weight(access.bytes, access.writes)))
        });
        world.costs.best(&located.collect::<SmallVec<[_; 8]>>())
    }

    fn for_each_datum(&self, visit: &mut dyn FnMut(DataUse)) {
        for access in &self.world.workload.0.accesses[self.task] {
            let zone = self.world.place(access.datum).zone();
            visit(DataUse::new(access.datum as usize, access.bytes, access.writes, zone));
        }
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "task {}", self.task)
    }
}
