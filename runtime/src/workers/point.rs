//! Runs the body of one point of a launch.

use std::time::Instant;

use neardag_schedulers::{Completion, Task as _};

use super::prologue;
use super::worker::{Listeners, Worker};
use crate::kernel::executor::Releaser;
use crate::kernel::series::turns::{Dispatching, Point};
use crate::kernel::task::TaskPtr;
use crate::kernel::token::Token;
use crate::support::error::{BoxError, catch};

impl Worker {
    /// Runs or skips a point, and reports its failure.
    #[inline(always)]
    pub(super) fn run_point(&self, token: Token, point: Point) {
        let task = token.task();
        if task.scope.failures.status().bits() | self.listeners.bits() == 0 {
            self.run_point_body(task, point);
        } else {
            self.run_point_with_prologue(token, point);
        }
    }

    #[inline(always)]
    fn run_point_body(&self, task: TaskPtr, point: Point) {
        let counters = &self.context.counters;
        counters.count_task();
        task.scope.float_mode().restore();
        // A stall report knows the launch by its gate.
        counters.set_running(point.launch.gate.task().as_node().as_ptr());
        // SAFETY: SE1; the caller has the turn, and this is its one run.
        let outcome = catch(|| unsafe { point.run(&self.context) });
        counters.set_running(std::ptr::null_mut());
        match outcome {
            Ok(Ok(())) => {}
            Ok(Err(error)) => point_failed(task, point, Ok(error)),
            Err(panic) => point_failed(task, point, Err(panic)),
        }
    }

    #[inline(never)]
    fn run_point_with_prologue(&self, token: Token, point: Point) {
        let task = token.task();
        if task.scope.failures.has_failed() {
            return;
        }
        if !task.scope.failures.status().is_empty() {
            point.describe_in_full();
            if !prologue::may_run(&token, &self.team.zones, self.context.zone) {
                return;
            }
        }
        let is_timed = self.listeners.contains(Listeners::POLICY) && !task.scope.is_nested();
        let timing = is_timed.then(|| (token.bytes(), Instant::now()));
        self.run_point_body(task, point);
        if let Some((bytes, started)) = timing {
            self.queue.borrow_mut().completed(&Completion::new(
                task.name(),
                bytes,
                started.elapsed(),
            ));
        }
    }

    /// The worker as a thread that changes a series' schedule.
    pub(crate) fn dispatching(&self) -> Dispatching<'_> {
        Dispatching {
            dispatcher: &self.team.dispatcher,
            releaser: Releaser::Engine,
            near: Some(self.near),
        }
    }
}

/// Reports a point's error, or else its panic.
#[cold]
fn point_failed(task: TaskPtr, point: Point, failure: Result<BoxError, String>) {
    point.describe_in_full();
    // SAFETY: T1, as the worker has the point's turn; the task's leaves have just been listed.
    unsafe { prologue::report_failure(task, failure) }
}
