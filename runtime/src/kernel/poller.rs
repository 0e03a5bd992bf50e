//! The poller seam: what a worker may drive, so that an event and its task need no other thread.
#![forbid(unsafe_code)]

use neardag_topology::ZoneId;

/// What came of one poll.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Progress {
    /// Another thread is driving the poller.
    Taken,
    Nothing,
    Something,
}

/// How long a busy worker's tasks have lately been.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum TaskLength {
    Short,
    /// So long that another thread's wake-up, now and then, costs less than looking between them.
    Long,
}

pub(crate) trait Poller: Send + Sync {
    /// Whether there can be anything to poll for. Each idle worker asks once per search.
    fn is_active(&self) -> bool;

    /// Does one round of work, without blocking.
    fn poll(&self) -> Progress;

    /// A busy worker on this zone has a moment between two tasks.
    fn look_between_tasks(&self, _zone: ZoneId, _tasks: TaskLength) {}

    /// Whether there is work that an idle worker on this zone could do while another one polls.
    fn needs_help(&self, _zone: ZoneId) -> bool {
        false
    }

    /// Does some of that work, which may take as long as a task.
    fn help(&self, _zone: ZoneId) {}

    /// A worker that has been polling is about to sleep.
    fn hand_back(&self);
}
