//! Finishes a task on a thread that is no worker: the courier's or a device's.

use neardag_schedulers::{Placed, WorkerId};
use smallvec::SmallVec;

use crate::arena::Stable;
use crate::task::block::{TaskPtr, each_successor, flag};
use crate::task::token::Token;

/// What a finished task has made ready. Whoever is given it owns it (T1).
pub(crate) enum Ready {
    /// For a worker.
    Task(Token),
    /// For the courier.
    Errand(TaskPtr),
    /// For the device.
    Device(TaskPtr),
}

/// Finished blocks, each with whether its submitter waits for it. Their scope cannot end until this
/// is dropped.
pub(crate) struct Spent(SmallVec<[(TaskPtr, bool); 4]>);

/// Releases the successors of a task whose job is gone.
///
/// # Safety
/// The caller must own the task (T1).
pub(crate) unsafe fn finish(task: TaskPtr, mut ready: impl FnMut(Ready)) -> Spent {
    let (mut finished, mut spent) = (SmallVec::<[_; 4]>::from_elem(task, 1), SmallVec::new());
    while let Some(task) = finished.pop() {
        let closed = task.edges.close();
        each_successor(&closed, |next| match next.edges.release().then(|| next.flags()) {
            None => {}
            Some(flags) if flags & flag::ERRAND != 0 => ready(Ready::Errand(next)),
            Some(flags) if flags & flag::DEVICE != 0 => ready(Ready::Device(next)),
            Some(flags) if flags & flag::BODILESS != 0 => finished.push(next),
            // SAFETY: T1; we found it ready, and so it has not run.
            Some(_) => ready(Ready::Task(unsafe { Token::new(next) })),
        });
        spent.push((task, closed.is_watched()));
    }
    Spent(spent)
}

impl Drop for Spent {
    fn drop(&mut self) {
        for (task, watched) in self.0.drain(..) {
            let scope = task.scope;
            // SAFETY: the stack holds only blocks, as `Stable::as_ptr` gave them.
            let link = |top| task.next.set(unsafe { Stable::from_ptr(top) });
            if scope.returns.give(task.as_ptr(), 1, link) || watched {
                scope.wake();
            }
        }
    }
}

/// Queues a task from outside the workers, and returns where to wake one. `from` is the nearest.
#[inline]
pub(crate) fn enqueue(token: Token, from: Option<WorkerId>) -> Placed {
    let scope = token.task().scope;
    if scope.is_nested() {
        scope.ready.push(token);
        Placed::near(from.unwrap_or(WorkerId(0)))
    } else if token.task().has(flag::BOUND) {
        scope.core.bound.push(token)
    } else {
        scope.core.inlet.push(token, from)
    }
}
