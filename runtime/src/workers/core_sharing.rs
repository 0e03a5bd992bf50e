//! What the workers tell whoever shares their cores with other processes.
#![forbid(unsafe_code)]

use neardag_topology::WorkerId;

pub(crate) trait CoreSharing: Send + Sync {
    /// A worker is about to park, and so leaves its core idle.
    fn parks(&self, worker: WorkerId);

    /// A worker that has parked is back on its core.
    fn resumes(&self, worker: WorkerId);

    /// A worker is about to run a task, and others may be left waiting. This comes every few microseconds.
    fn works(&self);

    /// Whether another process has tasks that wait for a core, so that an idle worker had better park.
    fn is_core_wanted(&self) -> bool;

    /// Whether some spare worker is on another process's core.
    fn is_borrowing(&self) -> bool;
}
