//! Decides after which of its tasks a busy worker looks at the pollers.
//!
//! Reading the clock takes a third of the shortest task. So the worker counts tasks, and adjusts that
//! count at each look.
#![forbid(unsafe_code)]

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::kernel::poller::TaskLength;

/// How often some worker of a busy crew is to look. A look that finds nothing takes about a fiftieth of it.
const INTERVAL: Duration = Duration::from_micros(5);
/// A time between two looks from which tasks count as long. A thread's wake-up takes a fortieth of it.
const LONG: Duration = Duration::from_micros(200);
/// The most tasks between two looks, which is what a worker goes through if its tasks suddenly grow.
const MOST_TASKS: u32 = 128;
/// With nothing to look at, a worker asks again after so many tasks.
const TASKS_WITH_NO_POLLER: u32 = 1024;

pub(super) struct LookTimer {
    /// Never zero between two calls.
    tasks_left: Cell<u32>,
    tasks_per_look: Cell<u32>,
    /// `None` if the worker has been idle since it last looked.
    last_look: Cell<Option<Instant>>,
    /// This worker's share of the looks.
    interval: Duration,
}

impl LookTimer {
    pub(super) fn new(workers: usize) -> Self {
        Self {
            tasks_left: Cell::new(1),
            tasks_per_look: Cell::new(1),
            last_look: Cell::new(None),
            interval: INTERVAL.saturating_mul(workers as u32).min(LONG / 2),
        }
    }

    /// Counts a task. If the result is true, [`look`](Self::look) or [`rest`](Self::rest) must follow.
    #[inline(always)]
    pub(super) fn is_due(&self) -> bool {
        self.tasks_left.update(|left| left.wrapping_sub(1));
        self.tasks_left.get() == 0
    }

    /// There is nothing to look at.
    pub(super) fn rest(&self) {
        self.tasks_left.set(TASKS_WITH_NO_POLLER);
        self.last_look.set(None);
    }

    /// The worker has been idle, and has polled.
    pub(super) fn restart(&self) {
        self.tasks_left.set(self.tasks_per_look.get());
        self.last_look.set(None);
    }

    /// Sets the time of the next look, and says how long the tasks since the last one were.
    pub(super) fn look(&self, now: Instant) -> TaskLength {
        let tasks = self.tasks_per_look.get();
        let took = self.last_look.replace(Some(now)).map(|last| now - last);
        let next = match took {
            Some(took) if took < self.interval / 2 => MOST_TASKS.min(2 * tasks),
            Some(took) if took > 2 * self.interval => {
                ((self.interval * tasks).div_duration_f32(took) as u32).max(1)
            }
            _ => tasks,
        };
        self.tasks_per_look.set(next);
        self.tasks_left.set(next);
        if took.is_some_and(|took| took < LONG) { TaskLength::Short } else { TaskLength::Long }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn looks_come_every_few_microseconds_or_else_after_every_task() {
        let timer = LookTimer::new(1);
        let mut now = Instant::now();
        let mut looks_in_1000_tasks = |task: Duration| {
            let mut lengths = Vec::new();
            for _ in 0..1000 {
                now += task;
                if timer.is_due() {
                    lengths.push(timer.look(now));
                }
            }
            (lengths.len(), lengths.last() == Some(&TaskLength::Long))
        };
        assert!(matches!(looks_in_1000_tasks(Duration::from_nanos(100)), (10..=45, false)));
        assert!(matches!(looks_in_1000_tasks(Duration::from_millis(1)), (870.., true)));
        assert_eq!(looks_in_1000_tasks(Duration::from_micros(20)), (1000, false));
    }
}
