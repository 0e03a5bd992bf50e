//! Runs a task, releases its successors, and returns its block.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use neardag_schedulers::{Completion, Placed, Task as _};

use super::{SANITIZED, TIMED, Worker, sanitized, screen};
use crate::arena::Stable;
use crate::data::turn;
use crate::error::{BoxError, catch};
use crate::ranks::errand;
use crate::replay::recurrence::Iteration;
use crate::scope::shared::Shared;
use crate::task::block::{TaskPtr, each_successor, flag};
use crate::task::token::Token;

/// Finished blocks of the context's scope, chained through `next`.
#[derive(Default)]
pub(super) struct Batch {
    first: Cell<Option<TaskPtr>>,
    last: Cell<Option<TaskPtr>>,
    count: Cell<u32>,
}

/// The tasks that one task's end makes ready.
#[derive(Default)]
struct Released {
    /// The best so far, which may run next without touching a queue.
    best: Option<Token>,
    /// Where the last of the others went.
    queued: Option<Placed>,
    /// Whether some were errands.
    errands: bool,
}

impl Worker {
    /// Runs a task and then, for as long as it may and `stop` allows, one successor after another.
    #[inline]
    pub(super) fn run_chain(&self, mut token: Token, stop: &impl Fn() -> bool) {
        let scope = token.task().scope;
        if self.context.scope.get() != Some(scope) {
            self.enter(scope);
        }
        loop {
            let mut released = Released::default();
            self.execute(token, scope, &mut released);
            let next = match released.best {
                Some(best) if !stop() && self.may_run_next(&best, scope) => Some(best),
                Some(best) => {
                    self.enqueue_released(best, &mut released.queued);
                    None
                }
                None => None,
            };
            if let Some(placed) = released.queued {
                self.core.announce(placed);
            }
            if released.errands {
                errand::announce(&self.core);
            }
            let Some(next) = next else { return };
            token = next;
        }
    }

    #[cold]
    fn enter(&self, scope: Stable<Shared>) {
        self.return_batch();
        self.context.scope.set(Some(scope));
        scope.float_mode().apply();
        crate::blas::limit_this_thread();
        // SAFETY: A1; it is part of the scope's state.
        self.context.lineage.set(Some(unsafe { Stable::new(&scope.lineage) }));
    }

    #[inline]
    fn may_run_next(&self, token: &Token, scope: Stable<Shared>) -> bool {
        scope.is_nested()
            || !token.task().has(flag::BOUND) && self.queue.borrow_mut().may_run_next(token)
    }

    #[inline(always)]
    fn execute(&self, token: Token, scope: Stable<Shared>, released: &mut Released) {
        let task = token.task();
        if task.flags() & flag::NEEDS_CARE | scope.failures.status() | self.watchers != 0 {
            return self.execute_aside(token, released);
        }
        self.execute_plainly(token, released, || {});
    }

    /// The common path. It calls `ran` between the body and the release of any successor.
    #[inline(always)]
    fn execute_plainly(&self, token: Token, released: &mut Released, ran: impl FnOnce()) {
        let task = token.task();
        self.site.counters.count_task();
        match Iteration::of(token) {
            Ok(mut iteration) => {
                self.run_body(task, || iteration.run(&self.site));
                ran();
                if iteration.end(|next| self.release(next, released)).is_none() {
                    return;
                }
            }
            Err(_) => {
                task.prefetch_successors();
                // SAFETY: T1 and T2; the token is spent.
                self.run_body(task, || unsafe { task.run(&self.site) });
                ran();
            }
        }
        self.finish(task, released);
    }

    /// Keeps a task that is only traced nearly as light as one that is not.
    #[inline(never)]
    fn execute_aside(&self, token: Token, released: &mut Released) {
        let task = token.task();
        let care = task.flags() & flag::NEEDS_CARE | task.scope.failures.status();
        match &self.pen {
            Some(pen) if care | self.watchers & (TIMED | SANITIZED) == 0 && pen.is_recording() => {
                pen.begin_task(&token, false);
                self.execute_plainly(token, released, || pen.end());
            }
            _ => self.execute_carefully(token, released),
        }
    }

    #[inline(never)]
    fn execute_carefully(&self, token: Token, released: &mut Released) {
        let task = token.task();
        let token = if task.has(flag::COMMUTES) { turn::acquire(token) } else { Some(token) };
        let Some(token) = token else { return };
        task.prefetch_successors();
        let runs = screen::before(&token, &self.site);
        if runs && !task.has(flag::INTERNAL) {
            self.site.counters.count_task();
        }
        let started = (runs && self.watchers & TIMED != 0 && !task.scope.is_nested())
            .then(|| (token.bytes(), Instant::now()));
        let pen = self.pen.as_ref().filter(|pen| runs && pen.wants_task());
        pen.inspect(|pen| pen.begin_task(&token, true));
        let mut iteration = Iteration::of(token).ok();
        let mut run = || {
            self.run_body(task, || match &mut iteration {
                Some(iteration) if runs => iteration.run(&self.site),
                Some(_) => Ok(()),
                // SAFETY: T1 and T2; the token is spent.
                None if runs => unsafe { task.run(&self.site) },
                None => {
                    // SAFETY: T1 and T2; the token is spent.
                    unsafe { task.discard() };
                    Ok(())
                }
            })
        };
        if self.watchers & SANITIZED == 0 {
            run();
        } else {
            sanitized::around(task, &self.site, run);
        }
        pen.inspect(|pen| pen.end());
        if let Some((bytes, started)) = started {
            self.queue.borrow_mut().completed(&Completion::new(
                task.name(),
                bytes,
                started.elapsed(),
            ));
        }
        if runs {
            screen::after(task, &self.site);
        }
        if task.has(flag::COMMUTES) {
            turn::release(task, |next| self.offer(next, released));
        }
        let finished =
            iteration.map_or(Some(task), |it| it.end(|next| self.release(next, released)));
        finished.inspect(|&task| self.finish_aside(task, released));
    }

    #[inline(always)]
    fn finish(&self, task: TaskPtr, released: &mut Released) {
        let (scope, closed) = (task.scope, task.edges.close());
        each_successor(&closed, |successor| self.release(successor, released));
        if closed.is_watched() {
            scope.wake();
        }
        let batch = &self.batch;
        task.next.set(batch.first.replace(Some(task)));
        if batch.count.get() == 0 {
            batch.last.set(Some(task));
        }
        batch.count.set(batch.count.get() + 1);
        if batch.count.get() >= scope.batch.load(Relaxed) {
            self.return_batch();
        }
    }

    /// [`finish`](Self::finish), kept out of the common path's code.
    #[inline(never)]
    fn finish_aside(&self, task: TaskPtr, released: &mut Released) {
        self.finish(task, released);
    }

    /// Deals with a ready task that has no body.
    #[inline(never)]
    fn pass(&self, task: TaskPtr, released: &mut Released) {
        if task.has(flag::ERRAND) {
            released.errands = true;
            // SAFETY: T1; we found it ready.
            unsafe { errand::hand_over(task) }
        } else if task.has(flag::DEVICE) {
            // SAFETY: likewise.
            unsafe { self.core.station().hand_over(task) }
        } else {
            self.finish_aside(task, released)
        }
    }

    #[inline(always)]
    fn release(&self, successor: TaskPtr, released: &mut Released) {
        if !successor.edges.release() {
            return;
        }
        if successor.has(flag::BODILESS) {
            return self.pass(successor, released);
        }
        successor.prefetch_job();
        // SAFETY: T1; we found it ready, and so it has not run.
        self.offer(unsafe { Token::new(successor) }, released);
    }

    #[inline(always)]
    fn offer(&self, mut token: Token, released: &mut Released) {
        let Some(best) = &mut released.best else { return released.best = Some(token) };
        if token.task().priority() > best.task().priority() {
            std::mem::swap(&mut token, best);
        }
        self.enqueue_released(token, &mut released.queued);
    }

    /// Queues a task. Its wake-up is put off, so that those that go to one place share one.
    #[inline(never)]
    fn enqueue_released(&self, token: Token, queued: &mut Option<Placed>) {
        let placed = self.enqueue(token);
        queued
            .replace(placed)
            .filter(|&last| last != placed)
            .inspect(|&last| self.core.announce(last));
    }

    /// Queues a task, and returns where to wake a worker for it.
    #[inline]
    pub(super) fn enqueue(&self, token: Token) -> Placed {
        let scope = token.task().scope;
        if !scope.is_nested() {
            let bound = token.task().has(flag::BOUND);
            return if bound {
                self.core.bound.push(token)
            } else {
                self.queue.borrow_mut().push(token)
            };
        }
        scope.ready.push(token);
        scope.wake();
        Placed::near(self.id)
    }

    /// Gives the finished blocks back to their submitter.
    #[inline(never)]
    pub(super) fn return_batch(&self) {
        self.context.scope.set(None);
        let Some((first, last)) = self.batch.first.take().zip(self.batch.last.get()) else {
            return;
        };
        let scope = first.scope;
        // SAFETY: the stack holds only blocks, as `Stable::as_ptr` gave them.
        let link = |top| last.next.set(unsafe { Stable::from_ptr(top) });
        if scope.returns.give(first.as_ptr(), self.batch.count.take().into(), link) {
            scope.wake();
        }
    }

    /// Runs `body` for `task`, and reports its error or panic.
    #[inline(always)]
    fn run_body(&self, task: TaskPtr, body: impl FnOnce() -> Result<(), BoxError>) {
        let counters = self.site.counters;
        // An earlier task may have left another mode.
        task.scope.float_mode().restore();
        counters.set_running(task.as_ptr());
        match catch(body) {
            Ok(Ok(())) => {}
            Ok(Err(error)) => screen::failed(task, error),
            Err(panic) => screen::panicked(task, &panic),
        }
        counters.set_running(std::ptr::null_mut());
    }
}
