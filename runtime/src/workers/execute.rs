//! Runs a task, releases its successors, and puts its block in the worker's batch.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use neardag_schedulers::{Completion, Placed, Task as _};

use super::deferral::Deferral;
use super::fork::{Fork, Header};
use super::prologue;
use super::reservation::Reservation;
use super::worker::{Listeners, Worker};
use crate::kernel::commute;
use crate::kernel::dispatch::Unflushed;
use crate::kernel::executor::Releaser;
use crate::kernel::observer::Interlude;
use crate::kernel::protocol::latch::Latch;
use crate::kernel::recurrence::Iteration;
use crate::kernel::scope_state::ScopeState;
use crate::kernel::series::turns::ColumnJob;
use crate::kernel::task::{Flags, TaskPtr, each_successor};
use crate::kernel::token::Token;
use crate::support::arena::Stable;
use crate::support::blas;
use crate::support::error::{BoxError, catch};

/// The flags of a task that a worker cannot simply run.
const NEEDS_PROLOGUE: Flags = Flags::TENDS_DATA
    .union(Flags::COMMUTES)
    .union(Flags::ALWAYS_RUNS)
    .union(Flags::INTERNAL)
    .union(Flags::POINT);

/// The tasks that one task's end makes ready.
#[derive(Default)]
struct Released {
    /// The best so far, which may run next without touching a queue.
    best: Option<Token>,
    /// Where the last of the others went. That has yet to be announced.
    queued: Option<Placed>,
    unflushed: Unflushed,
}

impl Worker {
    /// Runs a task and then, for as long as it may and `stop` allows, one successor after another.
    #[inline(always)]
    pub(super) fn run_chain(&self, mut token: Token, stop: &impl Fn() -> bool) {
        let scope = token.task().scope;
        if self.frame.scope.get() != Some(scope) {
            self.enter(scope);
        }
        let mut released = Released::default();
        loop {
            if self.needs_prologue(token.task(), scope) {
                if token.task().has(Flags::POINT) {
                    return self.run_points(token, stop);
                }
                self.execute_unusual(token, &mut released);
            } else {
                self.context.counters.count_task();
                // SAFETY: T1 and T2; the token is spent.
                unsafe { self.run_and_finish(token.task(), scope, &mut released, |_| {}) };
            }
            let Some(next) = self.pass_on_released(&mut released, scope, stop) else { return };
            token = next;
        }
    }

    /// Returns the task to run next, if there is one and `stop` does not hold, and announces the rest.
    #[inline(always)]
    fn pass_on_released(
        &self,
        released: &mut Released,
        scope: Stable<ScopeState>,
        stop: &impl Fn() -> bool,
    ) -> Option<Token> {
        if self.looks.is_due() {
            self.look_between_tasks(released.unflushed);
        }
        let mut next = released.best.take();
        if let Some(refused) = next.take_if(|best| stop() || !self.may_run_next(best, scope)) {
            self.enqueue_released(refused, &mut released.queued);
        }
        if let Some(placed) = released.queued.take() {
            self.team.dispatcher.announce(placed);
        }
        if !released.unflushed.is_empty() {
            self.team.dispatcher.flush(std::mem::take(&mut released.unflushed), self.context.zone);
        }
        next
    }

    /// Lets the pollers have a moment, unless the worker is about to flush an executor, which does as much.
    #[cold]
    fn look_between_tasks(&self, unflushed: Unflushed) {
        let sharing = self.team.core_sharing.get();
        let mut pollers = self.team.pollers.iter().filter(|poller| poller.is_active()).peekable();
        if sharing.is_none() && pollers.peek().is_none() {
            return self.looks.rest();
        }
        let tasks = self.looks.look(Instant::now());
        if unflushed.is_empty() {
            for poller in pollers {
                poller.look_between_tasks(self.context.zone, tasks);
            }
        }
        if let Some(sharing) = sharing {
            sharing.works();
        }
    }

    /// Reserves a successor of the task that the worker finished last, if one is worth waiting for.
    pub(super) fn reserve_successor(&self) -> Option<Reservation> {
        // SAFETY: T1; the worker owns the blocks of its batch.
        unsafe { Reservation::among_successors(self.batch.newest.get()?) }
    }

    /// Ends a reservation. A task that is ready is treated as if this worker had just released it; it
    /// is returned if it may run next and the worker `is_free`. The batch must not have been returned
    /// since the reservation was made.
    pub(super) fn end_reservation(&self, reservation: Reservation, is_free: bool) -> Option<Token> {
        let token = reservation.end()?;
        let scope = token.task().scope;
        debug_assert!(self.batch.newest.get().is_some_and(|node| node.as_task().scope == scope));
        let mut released = Released::default();
        self.take_ready(token, &mut released);
        self.pass_on_released(&mut released, scope, &|| !is_free)
    }

    /// Readies the thread for the tasks of `scope`.
    #[cold]
    fn enter(&self, scope: Stable<ScopeState>) {
        self.return_batch();
        self.frame.scope.set(Some(scope));
        scope.float_mode().apply();
        blas::limit_this_thread();
        // SAFETY: A1; the ancestry is part of the scope's state.
        self.frame.ancestry.set(Some(unsafe { Stable::new(&scope.ancestry) }));
    }

    /// Whether the task is unusual, something has failed, or someone listens. Or-ing the three words
    /// makes that one branch.
    #[inline(always)]
    fn needs_prologue(&self, task: TaskPtr, scope: Stable<ScopeState>) -> bool {
        (task.flags() & NEEDS_PROLOGUE).bits()
            | scope.failures.status().bits()
            | self.listeners.bits()
            != 0
    }

    #[inline(always)]
    fn may_run_next(&self, token: &Token, scope: Stable<ScopeState>) -> bool {
        scope.is_nested()
            || !token.task().has(Flags::BOUND) && self.queue.borrow_mut().may_run_next(token)
    }

    /// Runs a task's body, calls `epilogue`, and releases the successors.
    ///
    /// # Safety
    /// The caller must give up the token of `task`.
    #[inline(always)]
    unsafe fn run_and_finish(
        &self,
        task: TaskPtr,
        scope: Stable<ScopeState>,
        released: &mut Released,
        epilogue: impl FnOnce(&mut Released),
    ) {
        if task.has(Flags::RECURRING) {
            // SAFETY: the caller's promise.
            let mut iteration = unsafe { Iteration::of(task) };
            self.run_body(task, scope, || iteration.run(&self.context));
            epilogue(released);
            if iteration.end(|successor| self.release(successor, released)).is_none() {
                return;
            }
        } else {
            task.prefetch_successors();
            // SAFETY: the caller's promise.
            self.run_body(task, scope, || unsafe { task.run(&self.context) });
            epilogue(released);
        }
        self.finish(task, scope, released);
    }

    /// Runs `body` for `task`, and reports its error or panic.
    #[inline(always)]
    fn run_body(
        &self,
        task: TaskPtr,
        scope: Stable<ScopeState>,
        body: impl FnOnce() -> Result<(), BoxError>,
    ) {
        // An earlier task may have left another mode.
        scope.float_mode().restore();
        self.context.counters.set_running(task.as_node().as_ptr());
        let outcome = catch(body);
        self.context.counters.set_running(std::ptr::null_mut());
        match outcome {
            Ok(Ok(())) => {}
            // SAFETY: T1 and T2; a body that fails leaves its accesses.
            Ok(Err(error)) => unsafe { body_failed(task, Ok(error)) },
            // SAFETY: T1 and T2; a body that panics leaves its accesses.
            Err(panic) => unsafe { body_failed(task, Err(panic)) },
        }
    }

    /// A traced run sends every task here, so one that is only observed is spared the prologue.
    #[inline(always)]
    fn execute_unusual(&self, token: Token, released: &mut Released) {
        let task = token.task();
        let is_only_observed = !task.has(NEEDS_PROLOGUE)
            && task.scope.failures.status().is_empty()
            && !self.listeners.contains(Listeners::POLICY);
        if is_only_observed {
            self.execute_observed(token, released);
        } else {
            self.execute_with_prologue(token, released);
        }
    }

    #[inline(never)]
    fn execute_observed(&self, token: Token, released: &mut Released) {
        let task = token.task();
        self.context.counters.count_task();
        let begun = self.observers.task_begins(&token, true);
        // SAFETY: T1 and T2; the token is spent.
        unsafe { self.run_and_finish(task, task.scope, released, |_| self.observers.end(begun)) };
    }

    /// Runs or skips a task that is off the common path. Each step costs only a test unless it applies.
    #[inline(never)]
    fn execute_with_prologue(&self, mut token: Token, released: &mut Released) {
        let task = token.task();
        let scope = task.scope;
        let flags = task.flags();
        if flags.contains(Flags::COMMUTES) {
            let Some(holder) = commute::acquire(token) else { return };
            token = holder;
        }
        if flags.contains(Flags::DEFERRED) {
            let Some(ended) = self.advance_deferred(token, released) else { return };
            token = ended;
        } else if !prologue::may_run(&token, &self.team.zones, self.context.zone) {
            return self.skip(token, released);
        }
        if !flags.contains(Flags::INTERNAL) {
            self.context.counters.count_task();
        }
        let is_timed = self.listeners.contains(Listeners::POLICY) && !scope.is_nested();
        let timing =
            (is_timed || flags.contains(Flags::TIMED)).then(|| (token.bytes(), Instant::now()));
        let begun = self.observers.task_begins(&token, true);
        let epilogue = |released: &mut Released| {
            self.observers.end(begun);
            if let Some((bytes, started)) = timing {
                let took = started.elapsed();
                if is_timed {
                    self.queue.borrow_mut().completed(&Completion::new(task.name(), bytes, took));
                }
                if flags.contains(Flags::TIMED) {
                    prologue::add_time(task, took);
                }
            }
            if flags.contains(Flags::TENDS_DATA) && !flags.contains(Flags::FIXED_SIZES) {
                prologue::measure(task, &self.team.zones, self.context.zone);
            }
            if flags.contains(Flags::COMMUTES) {
                commute::release(task, &mut |next| self.offer(next, released));
            }
        };
        // SAFETY: T1 and T2; the token is spent.
        unsafe { self.run_and_finish(task, scope, released, epilogue) };
    }

    /// Runs a point of a launch or a relay, and then the chain that follows, which has only those.
    #[inline(never)]
    fn run_points(&self, mut token: Token, stop: &impl Fn() -> bool) {
        let scope = token.task().scope;
        let mut released = Released::default();
        loop {
            // SAFETY: SE1; the token is spent.
            let turn = unsafe { ColumnJob::of(token.task()) };
            if let Some(point) = turn.point() {
                if point.is_in_launch() {
                    self.run_point(token, point);
                }
                // SAFETY: SE1; the token is spent.
                unsafe {
                    point.end(
                        #[inline(always)]
                        |token| self.offer(token, &mut released),
                        || self.dispatching(),
                    )
                };
            } else {
                turn.relay(&mut |token| self.offer(token, &mut released), self.dispatching());
            }
            let Some(next) = self.pass_on_released(&mut released, scope, stop) else { return };
            token = next;
        }
    }

    /// Begins or resumes a deferred task. Returns its token once only its outcome is left to report.
    #[inline(never)]
    fn advance_deferred(&self, token: Token, released: &mut Released) -> Option<Token> {
        let deferral = Deferral::of(&token);
        if !deferral.has_begun() {
            if !prologue::may_run(&token, &self.team.zones, self.context.zone) {
                self.skip(token, released);
                return None;
            }
            self.observers.defers(&token);
        }
        let mut ended = None;
        self.observers.during(Interlude::Poll, || ended = deferral.advance(token, &self.context));
        ended
    }

    /// Drops a task's body, and finishes the task.
    #[cold]
    fn skip(&self, token: Token, released: &mut Released) {
        let task = token.task();
        let begun = self.observers.task_begins(&token, false);
        if task.has(Flags::RECURRING) {
            self.observers.end(begun);
            // SAFETY: T1 and T2; the token is spent.
            let iteration = unsafe { Iteration::of(task) };
            if iteration.end(|successor| self.release(successor, released)).is_none() {
                return;
            }
        } else {
            self.context.counters.set_running(task.as_node().as_ptr());
            prologue::discard(token);
            self.context.counters.set_running(std::ptr::null_mut());
            self.observers.end(begun);
            if task.has(Flags::COMMUTES) {
                commute::release(task, &mut |next| self.offer(next, released));
            }
        }
        self.finish_out_of_line(task, released);
    }

    #[inline(always)]
    fn finish(&self, task: TaskPtr, scope: Stable<ScopeState>, released: &mut Released) {
        let closed = task.node.edges.close();
        each_successor(
            &closed,
            #[inline(always)]
            |successor| self.release(successor, released),
        );
        if closed.is_watched() {
            scope.wake();
        }
        let batch = &self.batch;
        let newer_than = batch.newest.replace(Some(task.as_node()));
        task.node.next.set(newer_than);
        if newer_than.is_none() {
            batch.oldest.set(Some(task.as_node()));
        }
        let count = batch.count.get() + 1;
        batch.count.set(count);
        if count >= scope.batch.load(Relaxed) {
            self.return_batch();
        }
    }

    /// [`finish`](Self::finish), kept out of the common path's code.
    #[inline(never)]
    fn finish_out_of_line(&self, task: TaskPtr, released: &mut Released) {
        self.finish(task, task.scope, released);
    }

    /// Releases one edge that leads to `successor`.
    #[inline(always)]
    fn release(&self, successor: TaskPtr, released: &mut Released) {
        if !successor.node.edges.release() {
            return;
        }
        // SAFETY: T1; we found the successor ready, and so it has not run.
        self.take_ready(unsafe { Token::new(successor) }, released);
    }

    #[inline(always)]
    fn take_ready(&self, token: Token, released: &mut Released) {
        let successor = token.task();
        if successor.has(Flags::GATE | Flags::EXTERNAL) {
            return self.pass_on(token, released);
        }
        successor.prefetch_job();
        self.offer(token, released);
    }

    /// Deals with a ready task that no worker runs.
    #[inline(never)]
    fn pass_on(&self, token: Token, released: &mut Released) {
        if token.task().has(Flags::GATE) {
            self.finish_out_of_line(token.task(), released);
        } else {
            self.team.dispatcher.hand_over(token, &mut released.unflushed);
        }
    }

    /// Keeps the more urgent of `token` and the best task so far, and queues the other.
    #[inline(always)]
    fn offer(&self, mut token: Token, released: &mut Released) {
        let Some(best) = &mut released.best else {
            released.best = Some(token);
            return;
        };
        if token.task().priority() > best.task().priority() {
            std::mem::swap(&mut token, best);
        }
        self.enqueue_released(token, &mut released.queued);
    }

    /// Queues a task. Its wake-up is put off, so that tasks that go to one place share one.
    #[inline(never)]
    fn enqueue_released(&self, token: Token, unannounced: &mut Option<Placed>) {
        let placed = self.enqueue(token);
        if let Some(earlier) = unannounced.replace(placed)
            && earlier != placed
        {
            self.team.dispatcher.announce(earlier);
        }
    }

    /// Queues a task, and returns where to wake a worker for it.
    #[inline(always)]
    pub(super) fn enqueue(&self, token: Token) -> Placed {
        let push = |token| self.queue.borrow_mut().push(token);
        self.team.dispatcher.enqueue(token, Releaser::Worker, self.near, push)
    }

    /// Runs the stolen half of a join.
    pub(super) fn run_fork(&self, Fork(header): Fork) {
        // SAFETY: J1; the half lives until its latch is set, which is the last that we do to it.
        unsafe {
            let Header { run, owner, float_mode, .. } = *header.as_ptr();
            self.aside(Some(Stable::new(&(*header.as_ptr()).ancestry)), || {
                float_mode.apply();
                blas::limit_this_thread();
                self.observers.during(Interlude::Join, || run(header));
            });
            Latch::set(
                &raw const (*header.as_ptr()).latch,
                self.team.machine.sleep.parker(owner.0),
            );
        }
    }
}

/// Reports a body's error, or else its panic, and drops what is left of its job.
///
/// # Safety
/// The caller must own the task (T1), whose accesses must still be there (T2).
#[cold]
unsafe fn body_failed(task: TaskPtr, failure: Result<BoxError, String>) {
    // SAFETY: the caller's promise. A recurring job stays for its next iteration, and owns nothing.
    unsafe {
        prologue::report_failure(task, failure);
        if !task.has(Flags::RECURRING) {
            task.drop_accesses();
        }
    }
}
