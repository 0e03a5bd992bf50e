//! Bounds how far a rank with one worker pulls data ahead of the tasks that read them.
//!
//! A pull takes that worker's core whenever it is done, so an early one gains nothing. It only keeps a buffer
//! in use, and many of those push each other out of the core's cache.
#![forbid(unsafe_code)]

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// How much is pulled before the worker must have run out of tasks. It is a quarter of a recent core's own cache.
const MOST_BYTES: usize = 512 << 10;

/// After this long the next pulls go ahead anyway, since their senders may be waiting to write those data again.
pub(super) const LONGEST_WAIT: Duration = Duration::from_millis(1);

pub(super) struct ReadAhead<P> {
    /// Set by a worker that is out of tasks. Relaxed: a late sight of it only delays a pull.
    was_idle: Arc<AtomicBool>,
    /// What has been pulled since the bound was last renewed.
    bytes: usize,
    /// The pulls beyond the bound, each with its size.
    waiting: VecDeque<(P, usize)>,
    waiting_since: Instant,
}

impl<P> ReadAhead<P> {
    pub(super) fn new(was_idle: Arc<AtomicBool>) -> Self {
        Self { was_idle, bytes: 0, waiting: VecDeque::new(), waiting_since: Instant::now() }
    }

    #[inline]
    pub(super) fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub(super) fn add(&mut self, pull: P, bytes: usize) {
        if self.waiting.is_empty() {
            self.waiting_since = Instant::now();
        }
        self.waiting.push_back((pull, bytes));
    }

    /// Starts the count afresh if the worker has been idle, or `is_asleep`, or the pulls have waited for long.
    pub(super) fn renew(&mut self, is_asleep: bool, now: Instant) {
        let is_overdue = now.duration_since(self.waiting_since) >= LONGEST_WAIT;
        if self.was_idle.swap(false, Relaxed) || is_asleep || is_overdue {
            self.bytes = 0;
            self.waiting_since = now;
        }
    }

    /// The next pull, if it is within the bound.
    pub(super) fn take(&mut self) -> Option<P> {
        if self.bytes >= MOST_BYTES {
            return None;
        }
        let (pull, bytes) = self.waiting.pop_front()?;
        self.bytes += bytes;
        Some(pull)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pulls_beyond_the_bound_wait_until_the_worker_is_idle_or_they_are_overdue() {
        let mut ahead = ReadAhead::new(Arc::default());
        (0..8).for_each(|pull| ahead.add(pull, MOST_BYTES / 2));
        let start = ahead.waiting_since;
        let was_idle = Arc::clone(&ahead.was_idle);
        let mut taken = |is_asleep, now| {
            ahead.renew(is_asleep, now);
            std::iter::from_fn(|| ahead.take()).collect::<Vec<_>>()
        };
        assert_eq!(taken(false, start), [0, 1]);
        assert_eq!(taken(false, start + LONGEST_WAIT / 2), []);
        assert_eq!(taken(false, start + LONGEST_WAIT), [2, 3]);
        was_idle.store(true, Relaxed);
        assert_eq!(taken(false, start + LONGEST_WAIT), [4, 5]);
        assert_eq!(taken(true, start + LONGEST_WAIT), [6, 7]);
    }
}
