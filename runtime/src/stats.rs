//! What a runtime counts. Each worker has counters of its own, on a cache line of their own.
#![forbid(unsafe_code)]

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use neardag_topology::Level;

/// What a runtime has done since it started; see [`Runtime::stats`](crate::Runtime::stats).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// The program's tasks that have run. Skipped tasks and halves of joins do not count.
    pub tasks: u64,
    /// The same, by worker.
    pub tasks_per_worker: Vec<u64>,
    /// Steals, by the smallest part of the machine that holds both thief and victim.
    pub steals: Vec<(Level, u64)>,
}

impl Stats {
    pub(crate) fn read<'a>(workers: impl Iterator<Item = &'a Counters> + Clone) -> Self {
        let tasks_per_worker: Vec<_> = workers.clone().map(|c| c.tasks.load(Relaxed)).collect();
        let steals = |level| workers.clone().map(|c| c.steals[level as usize].load(Relaxed)).sum();
        Self {
            tasks: tasks_per_worker.iter().sum(),
            tasks_per_worker,
            steals: Level::ALL.iter().map(|&level| (level, steals(level))).collect(),
        }
    }

    /// What has happened since `earlier`, a reading from the same runtime.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        let tasks = self.tasks_per_worker.iter().zip(&earlier.tasks_per_worker);
        let steals = self.steals.iter().zip(&earlier.steals);
        Self {
            tasks: self.tasks.saturating_sub(earlier.tasks),
            tasks_per_worker: tasks.map(|(now, then)| now.saturating_sub(*then)).collect(),
            steals: steals.map(|(now, then)| (now.0, now.1.saturating_sub(then.1))).collect(),
        }
    }
}

/// Written by one worker only, so counting needs no atomic addition.
#[derive(Default)]
pub(crate) struct Counters {
    tasks: AtomicU64,
    steals: [AtomicU64; Level::ALL.len()],
}

#[inline]
fn bump(counter: &AtomicU64) {
    counter.store(counter.load(Relaxed) + 1, Relaxed);
}

impl Counters {
    #[inline]
    pub(crate) fn count_task(&self) {
        bump(&self.tasks);
    }

    pub(crate) fn count_steal(&self, level: Level) {
        bump(&self.steals[level as usize]);
    }
}
