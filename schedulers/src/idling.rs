//! The bounds on an idle worker's search, which the runtime and the simulator both keep.
//!
//! A search is bounded by time, and not by a number of looks, so it is no longer on a larger
//! machine. It goes through these stages:
//!
//! | idle for | the worker | what it asks of the policy |
//! |---|---|---|
//! | under [`UNCAPPED_TIME`] | searches | [`search_after`] |
//! | under [`SEARCH_TIME`] | searches, if fewer than [`most_searchers`] of its zone do | [`search_after`] |
//! | | or else only watches the queues nearest to it | [`Search::FIRST`] |
//! | longer | looks everywhere, and sleeps | [`Search::LAST`] |
//!
//! A watcher stays awake because the task that it is likeliest to get is one that is sent to it.

use std::time::Duration;

use crate::Search;

/// How long a worker looks for work before it sleeps: about what sleeping and being woken cost.
pub const SEARCH_TIME: Duration = Duration::from_micros(50);

/// How long a worker searches before the cap applies. Most gaps between small tasks are shorter, so
/// a busy crew does not touch the count of searchers.
pub const UNCAPPED_TIME: Duration = Duration::from_micros(4);

/// The time that one failure of [`Search::after`] stands for: a look and a pause on a small machine.
pub const LOOK_TIME: Duration =
    Duration::from_nanos(SEARCH_TIME.as_nanos() as u64 / Search::MOST_FAILURES as u64);

/// The search that a worker makes once it has been idle for `idle`.
#[inline]
pub const fn search_after(idle: Duration) -> Search {
    if idle.as_nanos() >= SEARCH_TIME.as_nanos() {
        return Search::after(Search::MOST_FAILURES);
    }
    Search::after(idle.subsec_nanos() / LOOK_TIME.subsec_nanos() + 1)
}

/// How many of a zone's workers may search at once. More would only race each other for each task
/// that appears, and each that finds one makes room for another. No measurement is behind the numbers.
pub fn most_searchers(workers_in_zone: usize) -> usize {
    (workers_in_zone / 4).clamp(2, 8)
}
