//! The caller's slot with real workers in it: how a pool thread and an opener each serve as one.
#![forbid(unsafe_code)]

use super::caller_slot::{CallerSlot, Claimant, Loan};
use super::worker::{Worker, watch_stack};
use crate::kernel::scope_state::ScopeState;
use crate::support::arena::Stable;
use crate::support::float_mode::FloatMode;
use crate::support::sanitizer;
use crate::support::stack::SpareStack;

pub(crate) type WorkerSlot = CallerSlot<Box<Worker>, Box<SpareStack>, Stable<ScopeState>>;

impl Claimant for Stable<ScopeState> {
    fn wake(&self) {
        ScopeState::wake(self);
    }
}

/// Pool thread: serves as `worker` whenever that is not lent, until the runtime is dropped.
pub(crate) fn serve_in_pool(slot: &WorkerSlot, worker: Box<Worker>) {
    let id = worker.id.0;
    slot.attend(id, worker, |worker| worker.serve(None, || slot.is_to_yield(id)));
}

/// Opener: runs the tasks of `scope` until `done`, or until the loan ends. They get a stack as large as
/// a pool thread's, and the opener's floating-point mode is left as it was.
///
/// `done` is told how many finished blocks the worker will return as it stops. So a scope's last task
/// ends the wait at once, with no search for more work.
#[inline(always)]
pub(crate) fn serve_on_loan(
    slot: &WorkerSlot,
    loan: &mut Loan<Box<Worker>, Box<SpareStack>>,
    scope: Stable<ScopeState>,
    done: impl Fn(u64) -> bool + Copy,
) {
    let own_mode = FloatMode::current();
    let guard = loan.stack.guard().addresses();
    let worker = &*loan.worker;
    let id = loan.id;
    // The blocks may be those of one of the scope's expansions, which do not count.
    let is_done = move || done(worker.held_back()) && (worker.holds_blocks_of(scope) || done(0));
    let stop = move || is_done() || !slot.is_lent(id);
    let serve = move || worker.serve(Some(scope), stop);
    // Tasks' frames lie where those of another opener's tasks did.
    sanitizer::acquire(guard.start);
    loan.stack.run(|| watch_stack(&worker.team, guard.clone(), serve));
    sanitizer::release(guard.start);
    own_mode.apply();
}
