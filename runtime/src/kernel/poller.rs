//! The poller seam: what an idle worker may drive, so that an event and its task need no other thread.
#![forbid(unsafe_code)]

/// What came of one poll.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Progress {
    /// Another thread is driving the poller.
    Taken,
    Nothing,
    Something,
}

pub(crate) trait Poller: Send + Sync {
    /// Whether there can be anything to poll for. Each idle worker asks once per search.
    fn is_active(&self) -> bool;

    /// Does one round of work, without blocking.
    fn poll(&self) -> Progress;

    /// A worker that has been polling is about to sleep.
    fn hand_back(&self);
}
