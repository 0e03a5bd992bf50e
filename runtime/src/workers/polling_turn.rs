//! Lets one idle worker at a time drive the pollers.
//!
//! A poller is behind a lock, and each try of a lock takes its cache line. So a searcher takes the
//! *turn* once and keeps it until its search ends, while the others only read a flag that seldom changes.
//!
//! What must never happen: two workers have the turn, or it stays taken by no one. Only the exchange that
//! finds the flag clear gives a [`Turn`], and dropping that clears the flag. The flag guards no data, as
//! each poller keeps its own lock, so it is relaxed. A searcher that reads a stale flag tries again at
//! its next look, or else sleeps; nothing depends on its polling, since each poller has a thread that
//! takes over from the workers.
#![forbid(unsafe_code)]

use crossbeam_utils::CachePadded;

use crate::support::sync::AtomicBool;
use crate::support::sync::Ordering::Relaxed;

pub(crate) struct PollingTurn {
    is_taken: CachePadded<AtomicBool>,
}

/// The right to drive the pollers.
pub(crate) struct Turn<'a>(&'a AtomicBool);

impl PollingTurn {
    pub(crate) fn new() -> Self {
        Self { is_taken: CachePadded::new(AtomicBool::new(false)) }
    }

    /// `None` if another worker has the turn.
    #[inline]
    pub(crate) fn try_take(&self) -> Option<Turn<'_>> {
        if self.is_taken.load(Relaxed)
            || self.is_taken.compare_exchange(false, true, Relaxed, Relaxed).is_err()
        {
            return None;
        }
        Some(Turn(&self.is_taken))
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.store(false, Relaxed);
    }
}
