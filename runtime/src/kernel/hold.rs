//! An edge that leads to a task from outside its graph.

use neardag_topology::WorkerId;

use super::dispatch::{self, Dispatcher};
use super::executor::Releaser;
use super::pool::Unsealed;
use super::task::{Flags, TaskPtr};
use super::token::Token;

/// Keeps a task from becoming ready, and so its scope from ending, until any thread releases it.
#[must_use = "the task would never run"]
pub(crate) struct Hold(TaskPtr);

impl Hold {
    pub(crate) fn on(unsealed: &mut Unsealed) -> Self {
        unsealed.edges += 1;
        Self(unsealed.task)
    }

    /// The task. What describes it stays as it is for as long as it is held.
    #[inline(always)]
    pub(crate) fn task(&self) -> TaskPtr {
        self.0
    }

    /// Releases the edge, and sends on whatever thereby becomes ready. `near` is the worker nearest to
    /// the calling thread.
    pub(crate) fn release(self, dispatcher: &Dispatcher, near: Option<WorkerId>) {
        let Self(task) = self;
        if !task.node.edges.release() {
            return;
        }
        let send_on = |token| dispatcher.dispatch(token, Releaser::Engine, near);
        // SAFETY: T1 and T2; we found the task ready, and a gate has no job.
        unsafe {
            if task.has(Flags::GATE) {
                drop(dispatch::finish(task, send_on));
            } else {
                send_on(Token::new(task));
            }
        }
    }
}
