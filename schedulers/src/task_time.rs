//! Learns how long one kind of task takes on one sort of processor.

use std::time::Duration;

/// The times of at most this many kinds are kept. A program that names every task differently has
/// no kinds to learn, and must not fill memory.
pub(crate) const MOST_KINDS: usize = 4096;
/// A time is trusted after this many runs. The first runs of a kind wait for its kernels to be
/// built, so they count as one run, whose time the next replaces.
const RUNS_TO_TRUST: u32 = 2;
/// The weight of a new measurement. It is not tuned.
const NEWEST_WEIGHT: f64 = 0.25;
/// Timing a task on a device holds up the next, so once a time is trusted, one task in this many is timed.
const TASKS_PER_SAMPLE: u32 = 32;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct TaskTime {
    /// A running mean of the body's time.
    seconds: f64,
    runs: u32,
    booked: u32,
}

/// What was expected of a task when it was booked.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Estimate {
    pub(crate) seconds: f64,
    /// Whether the kind had never run.
    is_cold: bool,
    pub(crate) wants_time: bool,
}

impl TaskTime {
    pub(crate) fn trusted_seconds(&self) -> Option<f64> {
        Some(self.seconds).filter(|_| self.runs >= RUNS_TO_TRUST)
    }

    pub(crate) fn book(&mut self) -> Estimate {
        self.booked = self.booked.wrapping_add(1);
        let wants_time = self.runs < RUNS_TO_TRUST || self.booked.is_multiple_of(TASKS_PER_SAMPLE);
        Estimate { seconds: self.seconds, is_cold: self.runs == 0, wants_time }
    }

    /// Learns from a task, if it ran and was timed.
    pub(crate) fn settle(&mut self, estimate: Estimate, took: Option<Duration>) {
        // Of the tasks that were booked before any had run, only the first to end is counted.
        if let Some(took) = took
            && (!estimate.is_cold || self.runs == 0)
        {
            let weight = if self.runs < RUNS_TO_TRUST { 1.0 } else { NEWEST_WEIGHT };
            self.seconds += weight * (took.as_secs_f64() - self.seconds);
            self.runs = self.runs.saturating_add(1);
        }
    }
}
