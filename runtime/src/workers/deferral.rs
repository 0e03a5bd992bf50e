//! A deferred task: one whose body is a future, which holds no worker while it waits.
//!
//! A worker begins the task, and a worker ends it; so it commutes, allocates, fails and is traced as any
//! task does. In between, the [`Deferral`] keeps its token. The future is polled at its [`Venue`], once
//! at first and again after each wake.
//!
//! I1. A task with the flag `DEFERRED` has a `DeferredJob`.
//! I2. A deferral follows its pointers only before its task has finished: while it has the token; or
//!     under its lock, which it holds as it gives the token up, and which the next worker takes before
//!     it can finish the task. A waker that is kept for longer finds the phase `Ended`.
//! I3. The future is dropped before the task finishes.

use std::future::Future;
use std::panic::resume_unwind;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Instant;

use super::blocking::BodyQueue;
use super::outside::Awaited;
use super::team::Team;
use crate::kernel::access::Use;
use crate::kernel::context::ExecutionContext;
use crate::kernel::executor::Releaser;
use crate::kernel::job::Job;
use crate::kernel::scope_state::ScopeState;
use crate::kernel::task::Flags;
use crate::kernel::token::Token;
use crate::support::arena::Stable;
use crate::support::error::{BoxError, catch};
use crate::support::sanitizer;
use crate::support::sync::lock;

pub(crate) type BoxFuture<'s> = Pin<Box<dyn Future<Output = Result<(), BoxError>> + Send + 's>>;

/// A body's result, or else the message of its panic.
type BodyResult = Result<Result<(), BoxError>, String>;

/// The threads that poll a future.
pub(crate) enum Venue {
    Workers,
    BlockingPool,
    Submitter(Arc<BodyQueue>),
}

/// What has a future polled again.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Cue {
    Waker,
    Timer,
}

enum Phase {
    New,
    /// The future is going to be polled, with no further wake.
    Due,
    Polling {
        is_woken: bool,
    },
    Suspended,
    /// The outcome is there until the task's job takes it.
    Ended(Option<BodyResult>),
}

struct State {
    phase: Phase,
    token: Option<Token>,
    began: Option<Instant>,
}

pub(crate) struct Deferral {
    state: Mutex<State>,
    /// Only the thread that polls takes this lock.
    future: Mutex<Option<BoxFuture<'static>>>,
    venue: Venue,
    cue: Cue,
    team: Stable<Team>,
    scope: Stable<ScopeState>,
}

pub(crate) struct DeferredJob {
    deferral: Arc<Deferral>,
    uses: Vec<Use>,
}

impl DeferredJob {
    /// # Safety
    /// T3: what the future borrows must outlive the scope. The future may use the data of `uses`, and
    /// the job must go to a task with the flag `DEFERRED`, or have its body dropped.
    pub(crate) unsafe fn new(
        team: Stable<Team>,
        scope: Stable<ScopeState>,
        future: BoxFuture<'_>,
        venue: Venue,
        cue: Cue,
        uses: Vec<Use>,
    ) -> Self {
        // SAFETY: I3, and the caller's promise.
        let future = unsafe { std::mem::transmute::<BoxFuture<'_>, BoxFuture<'static>>(future) };
        let state = Mutex::new(State { phase: Phase::New, token: None, began: None });
        let future = Mutex::new(Some(future));
        Self { deferral: Arc::new(Deferral { state, future, venue, cue, team, scope }), uses }
    }
}

impl Job for DeferredJob {
    /// Gives the outcome of the future, which has ended.
    unsafe fn run(&mut self, context: &ExecutionContext) -> Result<(), BoxError> {
        context.visit(&self.uses);
        sanitizer::acquire(self.deferral.address());
        let outcome = match &mut lock(&self.deferral.state).phase {
            Phase::Ended(outcome) => outcome.take(),
            _ => None,
        };
        let outcome = outcome.expect("a deferred task is run once, after its future has ended");
        outcome.unwrap_or_else(|panic| resume_unwind(Box::new(panic)))
    }

    unsafe fn drop_body(&mut self) {
        let future = lock(&self.deferral.future).take();
        drop(future);
    }

    fn each_use(&self, visit: &mut impl FnMut(Use)) {
        self.uses.iter().copied().for_each(visit);
    }
}

impl Deferral {
    /// The deferral of a task with the flag `DEFERRED`.
    pub(super) fn of(token: &Token) -> Arc<Self> {
        assert!(token.task().has(Flags::DEFERRED));
        // SAFETY: I1; a token stands for T1 and T2.
        Arc::clone(unsafe { &(*token.task().job::<DeferredJob>()).deferral })
    }

    pub(super) fn has_begun(&self) -> bool {
        !matches!(lock(&self.state).phase, Phase::New)
    }

    /// Worker: takes the task as far as it can go now. Returns the token once the future has ended.
    pub(super) fn advance(
        self: &Arc<Self>,
        token: Token,
        context: &ExecutionContext,
    ) -> Option<Token> {
        let task = token.task();
        let mut state = lock(&self.state);
        if matches!(state.phase, Phase::New) {
            sanitizer::release(self.address());
            state.began = Some(Instant::now());
            self.team.outside.add(task, Waker::from(Arc::clone(self)), self.awaited());
        }
        state.token = Some(token);
        match (&state.phase, &self.venue) {
            (Phase::Ended(_), _) => {}
            (_, Venue::Workers) => {
                state.phase = Phase::Polling { is_woken: false };
                drop(state);
                context.counters.set_running(task.as_node().as_ptr());
                let polled = self.poll();
                context.counters.set_running(std::ptr::null_mut());
                state = lock(&self.state);
                self.settle(&mut state, polled);
            }
            _ => self.send_to_venue(&mut state),
        }
        if !matches!(state.phase, Phase::Ended(_)) {
            return None;
        }
        let token = state.token.take()?;
        self.team.outside.remove(task);
        Some(token)
    }

    fn awaited(&self) -> Awaited {
        match (&self.venue, self.cue) {
            (Venue::Workers, Cue::Waker) => Awaited::Future,
            (Venue::Workers, Cue::Timer) => Awaited::Poll,
            (Venue::BlockingPool, _) => Awaited::BlockingThread,
            (Venue::Submitter(_), _) => Awaited::Submitter,
        }
    }

    /// Polls the future, unless the scope has failed. The future is dropped if it is not pending.
    fn poll(self: &Arc<Self>) -> Poll<BodyResult> {
        sanitizer::acquire(self.address());
        let polled = self.poll_future();
        sanitizer::release(self.address());
        polled
    }

    /// What ThreadSanitizer synchronises on.
    fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    fn poll_future(self: &Arc<Self>) -> Poll<BodyResult> {
        self.scope.float_mode().restore();
        let mut slot = lock(&self.future);
        let future = slot.as_mut().expect("a future that has ended is not polled");
        let waker = Waker::from(Arc::clone(self));
        let polled = if self.scope.failures.has_failed() {
            Ok(Poll::Ready(Ok(())))
        } else {
            catch(|| future.as_mut().poll(&mut Context::from_waker(&waker)))
        };
        let outcome = match polled {
            Ok(Poll::Pending) => return Poll::Pending,
            Ok(Poll::Ready(result)) => Ok(result),
            Err(panic) => Err(panic),
        };
        match catch(|| drop(slot.take())) {
            Err(panic) if matches!(outcome, Ok(Ok(()))) => Poll::Ready(Err(panic)),
            _ => Poll::Ready(outcome),
        }
    }

    /// Notes what a poll gave.
    fn settle(self: &Arc<Self>, state: &mut State, polled: Poll<BodyResult>) {
        match (polled, &state.phase) {
            (Poll::Ready(outcome), _) => state.phase = Phase::Ended(Some(outcome)),
            (Poll::Pending, Phase::Polling { is_woken: true }) => self.send_to_venue(state),
            (Poll::Pending, _) => {
                state.phase = Phase::Suspended;
                if let (Cue::Timer, Some(began)) = (self.cue, state.began) {
                    self.team.outside.set_timer(began, Waker::from(Arc::clone(self)));
                }
            }
        }
    }

    /// Sees to it that the future is polled again.
    fn send_to_venue(self: &Arc<Self>, state: &mut State) {
        state.phase = Phase::Due;
        let resume = || {
            let deferral = Arc::clone(self);
            Box::new(move || deferral.poll_away_from_workers())
        };
        match &self.venue {
            Venue::Workers => self.give_to_workers(state),
            Venue::Submitter(queue) => {
                queue.push(resume());
                self.scope.wake();
            }
            Venue::BlockingPool => {
                if let Err(cause) = self.team.outside.blocking.push(self.scope.machine, resume()) {
                    // The pool has never had a thread, so the future has not begun, and its task is being
                    // advanced by the caller.
                    _ = catch(|| drop(lock(&self.future).take()));
                    let cause = format!("cannot start a thread for blocking tasks: {cause}");
                    state.phase = Phase::Ended(Some(Ok(Err(cause.into()))));
                }
            }
        }
    }

    fn poll_away_from_workers(self: Arc<Self>) {
        lock(&self.state).phase = Phase::Polling { is_woken: false };
        let polled = self.poll();
        let mut state = lock(&self.state);
        self.settle(&mut state, polled);
        if matches!(state.phase, Phase::Ended(_)) {
            self.give_to_workers(&mut state);
        }
    }

    fn give_to_workers(&self, state: &mut State) {
        let token = state.token.take().expect("the deferral has its task");
        self.team.dispatcher.dispatch(token, Releaser::Engine, self.team.worker_here());
    }
}

impl Wake for Deferral {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let mut state = lock(&self.state);
        match &mut state.phase {
            Phase::Polling { is_woken } => *is_woken = true,
            Phase::Suspended => self.send_to_venue(&mut state),
            Phase::New | Phase::Due | Phase::Ended(_) => {}
        }
    }
}
