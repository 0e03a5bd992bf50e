//! The executor seam: who, other than the workers, runs a ready task and says that it has finished.
#![forbid(unsafe_code)]

use std::any::Any;

use neardag_topology::ZoneId;

use super::token::Token;

/// The kind of thread that has found a task ready.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Releaser {
    /// A worker, which may release several tasks and then calls [`Executor::flush`].
    Worker,
    /// The task's submitter, which may hold any of the program's locks.
    Submitter,
    /// A thread of some engine.
    Engine,
}

pub(crate) trait Executor: Any + Send + Sync {
    /// Takes a ready task, and sees to it that `dispatch::finish` is called for it in the end; or that
    /// it is given to the workers after all. This must not wait for any task, and must not run
    /// a task's body.
    fn accept(&self, task: Token, from: Releaser);

    /// Gets going the tasks that the calling worker, which is on this zone, has just handed over.
    fn flush(&self, _zone: ZoneId) {}

    /// Whether the executor will do nothing more until it is given a task.
    fn is_idle(&self) -> bool {
        true
    }

    /// Whether the executor is reporting stalls now, since it knows more than the watchdog does.
    fn reports_stalls(&self) -> bool {
        false
    }
}
