//! A simulated task, as a policy holds it.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, AtomicU32, Ordering::Relaxed};

use neardag::policy::internal::Place;
use neardag::policy::{Costs, DataUse, Task, ZoneId};
use smallvec::SmallVec;

use crate::Workload;

/// What tokens can see. One thread runs a simulation, but a token has to be `Send`.
pub(super) struct TokenContext {
    pub(super) workload: Workload,
    pub(super) costs: Costs,
    /// By datum, the bits of its [`Place`].
    pub(super) places: Vec<AtomicU16>,
    /// How many tasks have been submitted.
    pub(super) submitted: AtomicU32,
    /// Whether the machine has only one zone.
    pub(super) only_zone: bool,
}

impl TokenContext {
    pub(super) fn place(&self, datum: u32) -> Place {
        Place(self.places[datum as usize].load(Relaxed))
    }

    pub(super) fn set_place(&self, datum: u32, place: Place) {
        self.places[datum as usize].store(place.0, Relaxed);
    }
}

pub(super) struct Token {
    pub(super) task: usize,
    pub(super) context: Arc<TokenContext>,
}

impl neardag::policy::internal::Sealed for Token {}

impl Task for Token {
    fn priority(&self) -> i64 {
        self.context.workload.0.tasks[self.task].priority
    }

    fn kind(&self) -> &str {
        let dag = &self.context.workload.0;
        &dag.names[dag.tasks[self.task].kind as usize]
    }

    fn cost(&self) -> Option<f64> {
        Some(self.context.workload.0.tasks[self.task].work)
    }

    fn successors(&self) -> usize {
        let submitted = self.context.submitted.load(Relaxed);
        self.context.workload.0.before[self.task].partition_point(|&later| later < submitted)
    }

    fn best_zone(&self) -> Option<ZoneId> {
        let context = &self.context;
        if context.only_zone {
            return None;
        }
        let located = context.workload.0.accesses[self.task].iter().filter_map(|access| {
            Some((context.place(access.datum).zone()?, Costs::weight(access.bytes, access.writes)))
        });
        context.costs.best(&located.collect::<SmallVec<[_; 8]>>())
    }

    fn for_each_datum(&self, visit: &mut dyn FnMut(DataUse)) {
        for access in &self.context.workload.0.accesses[self.task] {
            let zone = self.context.place(access.datum).zone();
            visit(DataUse::new(access.datum as usize, access.bytes, access.writes, zone));
        }
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "task {}", self.task)
    }
}
