//! A simulated task, as a policy holds it.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU64, Ordering::Relaxed};

use neardag::policy::internal::{Caches, Operation, Place, Touch, TouchedDatum};
use neardag::policy::{Costs, DataUse, SMALLEST_LOCATED_BYTES, Task, Warmth, WorkerId, ZoneId};
use smallvec::SmallVec;

use super::steps;
use crate::Workload;
use crate::workload::{DatumAccess, Role, TaskSpec};

/// What tokens can see. One thread runs a simulation, but a token has to be `Send`.
pub(super) struct TokenContext {
    pub(super) workload: Workload,
    pub(super) workers: usize,
    pub(super) costs: Costs,
    /// By datum, the bits of its [`Place`].
    pub(super) places: Vec<AtomicU16>,
    pub(super) caches: Caches,
    /// By datum, the bits of its [`Touch`].
    pub(super) touches: Vec<AtomicU64>,
    /// By task, whether it has been submitted.
    pub(super) submitted: Vec<AtomicBool>,
    /// Whether the machine has only one zone.
    pub(super) only_zone: bool,
}

impl TokenContext {
    pub(super) fn is_submitted(&self, task: usize) -> bool {
        self.submitted[task].load(Relaxed)
    }

    pub(super) fn set_submitted(&self, task: usize) {
        self.submitted[task].store(true, Relaxed);
    }

    /// An access, as the model of caches sees it.
    pub(super) fn touched(&self, access: &DatumAccess) -> TouchedDatum {
        let touch = Touch(self.touches[access.datum as usize].load(Relaxed));
        TouchedDatum { touch, bytes: access.bytes, writes: access.writes }
    }

    pub(super) fn place(&self, datum: u32) -> Place {
        Place(self.places[datum as usize].load(Relaxed))
    }

    pub(super) fn set_place(&self, datum: u32, place: Place) {
        self.places[datum as usize].store(place.0, Relaxed);
    }
}

/// What a token stands for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Job {
    Task(u32),
    /// The next point of a launch's column, which is a task unless its step lacks that point.
    Point {
        column: u32,
        home: u32,
        task: Option<u32>,
    },
    /// Examines the columns of one worker's share, after a launch has opened.
    Relay {
        share: u32,
        home: u32,
    },
}

impl Job {
    /// The workload's task that the job runs, if any.
    pub(super) fn task(self) -> Option<usize> {
        match self {
            Self::Task(task) => Some(task as usize),
            Self::Point { task, .. } => task.map(|task| task as usize),
            Self::Relay { .. } => None,
        }
    }
}

pub(super) struct Token {
    pub(super) job: Job,
    /// The worker on whose core the job became ready.
    pub(super) released_by: u32,
    pub(super) context: Arc<TokenContext>,
}

impl Token {
    fn spec(&self) -> Option<&TaskSpec> {
        Some(&self.context.workload.0.tasks[self.job.task()?])
    }

    fn accesses(&self) -> &[DatumAccess] {
        self.job.task().map_or(&[], |task| &self.context.workload.0.accesses[task])
    }
}

impl neardag::policy::internal::Sealed for Token {
    fn observe(step: Operation) {
        steps::report(step);
    }
}

impl Task for Token {
    fn priority(&self) -> i64 {
        self.spec().map_or(0, |spec| spec.priority)
    }

    fn kind(&self) -> &str {
        self.spec().map_or("launch", |spec| &self.context.workload.0.names[spec.kind as usize])
    }

    fn cost(&self) -> Option<f64> {
        Some(self.spec().map_or(0.0, |spec| spec.work))
    }

    fn successors(&self) -> usize {
        // A launch makes no edges.
        let Job::Task(task) = self.job else { return 0 };
        let successors = self.context.workload.0.before[task as usize].iter();
        successors.filter(|&&later| self.context.is_submitted(later as usize)).count()
    }

    fn best_zone(&self) -> Option<ZoneId> {
        let context = &self.context;
        if context.only_zone {
            return None;
        }
        let located = self.accesses().iter().filter_map(|access| {
            Some((context.place(access.datum).zone()?, Costs::weight(access.bytes, access.writes)))
        });
        context.costs.best(&located.collect::<SmallVec<[_; 8]>>())
    }

    fn home(&self) -> Option<WorkerId> {
        match self.job {
            Job::Task(task) => {
                let Role::Point(index, count) = self.context.workload.0.tasks[task as usize].role
                else {
                    return None;
                };
                Some(WorkerId(index as usize * self.context.workers / count as usize))
            }
            Job::Point { home, .. } | Job::Relay { home, .. } => Some(WorkerId(home as usize)),
        }
    }

    fn warmth(&self) -> Option<Warmth> {
        let context = &self.context;
        if context.caches.are_empty() {
            return None;
        }
        let large = self.accesses().iter().filter(|access| access.bytes >= SMALLEST_LOCATED_BYTES);
        let data: SmallVec<[_; 8]> = large.map(|access| context.touched(access)).collect();
        context.caches.warmest(&data)
    }

    fn for_each_datum(&self, visit: &mut dyn FnMut(DataUse)) {
        for access in self.accesses() {
            let zone = self.context.place(access.datum).zone();
            visit(DataUse::new(access.datum as usize, access.bytes, access.writes, zone));
        }
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.job.fmt(f)
    }
}
