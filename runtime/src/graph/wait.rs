//! How a submitter waits: for room in the window, for a task, or for the budget.
#![forbid(unsafe_code)]

use std::ops::ControlFlow;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::Backoff;
use neardag_topology::WorkerId;

use super::submitter::{Phase, Submitter};
use crate::kernel::node::TaskRef;
use crate::kernel::observer::ScopeEvent;
use crate::kernel::scope_state::{ScopeState, Waiter};
use crate::kernel::spec::Spec;
use crate::support::blas::ThreadCounts;
use crate::support::error::{Error, ErrorKind};
use crate::support::float_mode::FloatMode;
use crate::support::{foreign, platform};
use crate::workers::loan::serve_on_loan;
use crate::workers::worker::Worker;
use std::time::{Duration, Instant};

/// What a submitter waits for.
#[derive(Clone, Copy)]
pub(crate) enum Until {
    /// This many blocks have come back in all.
    Returned(u64),
    /// So many blocks have come back as are `enough`; or the `least`, once the opener has had to wait for a
    /// message. Otherwise ranks that run in step would each sit out the other's bursts of submission.
    Room {
        least: u64,
        enough: u64,
    },
    Finished(TaskRef),
    /// The budget has room for `bytes`, or so many blocks have come back.
    Budget {
        bytes: u64,
        or_returned: u64,
    },
    /// The budget that nested scopes share grants `bytes`, or the scope fails, or the time is up. No
    /// one wakes the waiter, whose naps are short.
    Granted {
        bytes: u64,
        or_at: Instant,
    },
}

impl Until {
    #[inline(always)]
    fn holds(self, scope: &ScopeState) -> bool {
        match self {
            Self::Returned(count) => scope.returns.count() >= count,
            Self::Room { least, enough } => {
                scope.returns.count() >= room_target(scope, least, enough)
            }
            Self::Finished(task) => task.is_finished(),
            Self::Budget { bytes, or_returned } => {
                scope.budget.has_room(bytes) || scope.returns.count() >= or_returned
            }
            Self::Granted { bytes, or_at } => {
                scope.is_granted(bytes) || scope.failures.has_failed() || Instant::now() >= or_at
            }
        }
    }
}

#[inline(always)]
fn room_target(scope: &ScopeState, least: u64, enough: u64) -> u64 {
    if scope.is_starved.load(Relaxed) { least } else { enough }
}

/// Waits until the window can take `tasks` more. Twice their number always fits, so that one
/// replay of a large graph can overlap the next. An expansion cannot wait, and so always has room.
#[inline]
pub(super) fn for_room(submitter: &Submitter, tasks: u64) -> Result<(), Error> {
    let window = submitter.services.window.max(if tasks > 1 { 2 * tasks } else { 0 });
    let wanted = submitter.pool.submitted() + tasks;
    if wanted > submitter.scope().returns.count() + window && !submitter.scope().is_expansion() {
        // Waiting for a quarter of the window lets submission go on in bursts.
        let spare = (window / 4).saturating_sub(tasks);
        wait_for_returns(submitter, wanted - window, spare)?;
    }
    Ok(())
}

#[inline(never)]
fn wait_for_returns(submitter: &Submitter, least: u64, spare: u64) -> Result<(), Error> {
    let enough = least + spare;
    if !submitter.services.team.pollers.iter().any(|poller| poller.is_active()) {
        return until(submitter, Until::Returned(enough));
    }
    submitter.scope().is_starved.store(false, Relaxed);
    until(submitter, Until::Room { least, enough })
}

/// Waits until a nested scope may take `bytes` of the budget that such scopes share.
pub(super) fn for_nested_budget(submitter: &Submitter, bytes: u64) -> Result<(), Error> {
    /// The oldest scope may itself be waiting, for a lock that this scope's opener holds.
    const PATIENCE: Duration = Duration::from_secs(30);
    let scope = submitter.scope();
    if !scope.is_nested() || scope.is_granted(bytes) {
        return Ok(());
    }
    until(submitter, Until::Granted { bytes, or_at: Instant::now() + PATIENCE })?;
    scope.failures.check()?;
    if !scope.is_granted(bytes) {
        scope.machine.nested_budget.put_first(&scope.budget);
        submitter.services.team.warnings.add(format!(
            "a nested scope waited {PATIENCE:?} for memory that others held, and then went beyond the budget"
        ));
    }
    Ok(())
}

/// Waits, running the scope's tasks if this thread may. It fails only in a forked child, in an
/// expansion, and for an owned scope inside a task.
pub(crate) fn until(submitter: &Submitter, condition: Until) -> Result<(), Error> {
    check_may_wait(submitter, None)?;
    wait(submitter, condition, false)
}

/// Fails the scope if it is an expansion. The error names the `call` that would wait, if that is known.
#[inline]
pub(super) fn check_may_wait(submitter: &Submitter, call: Option<&Spec<'_>>) -> Result<(), Error> {
    if !submitter.scope().is_expansion() {
        return Ok(());
    }
    let fault = "waited for a result in an expanding task, whose inputs may not be ready; submit a task that uses the result";
    let error = match call {
        Some(call) => call.misuse(&fault),
        None => Error::new(ErrorKind::Misuse, format_args!("a call {fault}")),
    };
    submitter.fail(error.clone());
    Err(error)
}

/// Waits for every task, once the scope's closure has returned.
pub(super) fn for_all(submitter: &Submitter) -> Result<(), Error> {
    wait(submitter, Until::Returned(submitter.pool.submitted()), true)
}

fn wait(submitter: &Submitter, condition: Until, is_last: bool) -> Result<(), Error> {
    let scope = submitter.scope();
    scope.machine.check_process()?;
    let next_serial = submitter.pool.serial() + 1;
    submitter.notify(|| ScopeEvent::WaitBegins {
        next_serial,
        awaited: if let Until::Finished(task) = condition { Some(task.serial()) } else { None },
        is_last,
        in_place_of: submitter
            .home
            .get()
            .filter(|home| submitter.services.caller_slot.is_lent(home.0)),
        row: Worker::with_current(&submitter.services.team, |worker| Some(worker?.row)),
    });
    if !condition.holds(&scope) {
        if submitter.is_owned.get() {
            block_as_owner(submitter, condition)?;
        } else {
            block(submitter, condition);
        }
    }
    submitter.notify(|| ScopeEvent::WaitEnds { next_serial });
    Ok(())
}

#[inline(never)]
fn block_as_owner(submitter: &Submitter, condition: Until) -> Result<(), Error> {
    if platform::is_runtime_thread()
        || Worker::with_current(&submitter.services.team, |worker| worker.is_some())
    {
        let cause = "a task had to wait for an owned scope, which may need that task's worker; use a nested scope there";
        let error = Error::new(ErrorKind::Misuse, cause);
        submitter.fail(error.clone());
        return Err(error);
    }
    let _blas = ThreadCounts::limit();
    submitter.has_waited.set(true);
    block(submitter, condition);
    Ok(())
}

fn block(submitter: &Submitter, condition: Until) {
    let scope = submitter.scope();
    match condition {
        Until::Returned(count)
        | Until::Room { enough: count, .. }
        | Until::Budget { or_returned: count, .. } => {
            scope.returns.wake_at(count);
        }
        Until::Finished(task) => {
            if let Some(node) = task.get() {
                node.edges.watch();
            }
        }
        Until::Granted { .. } => {}
    }
    scope.awaits_budget.store(matches!(condition, Until::Budget { .. }), Relaxed);
    let phase = submitter.phase.replace(Phase::Waiting);
    submitter.room_until.set(0);
    if scope.is_nested() {
        Worker::with_current(&submitter.services.team, |worker| {
            let worker = worker.expect("a nested scope stays on the worker that opened it");
            scope.set_waiter(Some(Waiter::As(worker.id)));
            worker.help_within(&scope.ancestry, Some(&scope.nap), &|| condition.holds(&scope));
        });
    } else if submitter.has_tied_tasks.get() {
        run_tied_tasks(submitter, condition);
    } else if let Until::Returned(count) = condition {
        // This is tested between any two tasks, so the commonest wait gets a loop of its own.
        block_as_opener(submitter, move |held_back| scope.returns.count() + held_back >= count);
    } else if let Until::Room { least, enough } = condition {
        block_as_opener(submitter, move |held_back| {
            scope.returns.count() + held_back >= room_target(&scope, least, enough)
        });
    } else {
        block_as_opener(submitter, move |_| condition.holds(&scope));
    }
    scope.set_waiter(None);
    scope.returns.wake_at(u64::MAX);
    submitter.phase.set(phase);
}

/// See `serve_on_loan` for the argument of `done`.
fn block_as_opener(submitter: &Submitter, done: impl Fn(u64) -> bool + Copy) {
    let scope = submitter.scope();
    let slot = &submitter.services.caller_slot;
    let backoff = Backoff::new();
    let mut is_known_outside = false;
    while !done(0) {
        let nearest = submitter.services.team.worker_here().map(|worker| worker.0);
        if let Some(mut loan) = slot.take(scope, nearest) {
            submitter.home.set(Some(WorkerId(loan.id)));
            scope.set_waiter(Some(Waiter::As(WorkerId(loan.id))));
            serve_on_loan(slot, &mut loan, scope, done);
            slot.leave(loan);
            is_known_outside = false;
        } else if !is_known_outside {
            // A wake-up that came before this has been lost, so the loop must test again.
            scope.set_waiter(Some(Waiter::Outside));
            is_known_outside = true;
        } else if !backoff.is_completed() {
            backoff.snooze();
        } else if !done(0) {
            sleep(&scope);
        }
    }
}

#[cold]
fn sleep(scope: &ScopeState) {
    let parker = &scope.parker;
    let Some(host_sleep) = foreign::host_sleep() else { return parker.park(None) };
    if let ControlFlow::Break(cause) = host_sleep(&|longest| parker.park(Some(longest))) {
        scope.failures.fail(Error::new(ErrorKind::Cancelled, cause));
    }
}

/// Waits as a submitter that has given the caller's slot up, and runs the bodies that are tied to it.
#[cold]
fn run_tied_tasks(submitter: &Submitter, condition: Until) {
    let scope = submitter.scope();
    let own_mode = FloatMode::current();
    scope.set_waiter(Some(Waiter::Outside));
    while !condition.holds(&scope) {
        match submitter.tied.pop() {
            Some(resume) => resume(),
            None => scope.parker.park(None),
        }
    }
    own_mode.apply();
}
