//! The caller's slot: lends one worker to the opener of the only open scope, in place of its pool thread.
//!
//! A worker that no thread is serving as lies in `vacant`. While `lent` names it, only the opener
//! may take it; otherwise only its pool thread may. Changing `lent` asks the holder to put the
//! worker back after its present task. The opener holds the worker only while it waits, so opening a
//! second scope needs nothing from the first one's thread. The loan outlasts the scope, so that one
//! scope after another wakes no thread.
//!
//! An opener may stay away for long: in a collective of MPI, say, that waits for one of its tasks. So
//! while a scope is open the watchdog looks at the slot now and then, and ends the loan of an opener
//! that shows no sign of coming back. The opener's next wait begins a new loan.
//!
//! What must never happen: a worker is vacant for good while someone is entitled to it and waits.
//!
//! - `lent` changes under the lock, and the change unparks both the old and the new worker's holder.
//!   The holder tests `lent` without the lock between tasks, and after each unparking; the parker's
//!   own lock orders that test after the change.
//! - An opener that finds its worker still taken becomes the `claimant`, under the lock under which
//!   the pool thread then puts the worker back and wakes the claimant.
//! - A pool thread waits on its condition variable, which is signalled under the lock whenever its
//!   worker stops being lent, or is put back while not lent.
//! - The watchdog stops looking only under the lock, and only after looks that found no visit. Each
//!   visit that leaves a worker vacant and lent comes under the lock, and wakes a watchdog that has stopped.
#![forbid(unsafe_code)]

use std::sync::{Arc, PoisonError};

use crate::kernel::protocol::sleep::Sleep;
use crate::support::sync::Ordering::Relaxed;
use crate::support::sync::{AtomicUsize, Condvar, Mutex, lock};

const NOBODY: usize = usize::MAX;
/// The runtime is being dropped, so every pool thread is to leave.
const SHUT: usize = usize::MAX - 1;

/// An opener has stayed away once this many looks in a row have found no sign of it.
const LOOKS_UNTIL_RECALL: u32 = 2;
/// The watchdog stops looking after this many, so that a loop of scopes does not have to wake it.
const LOOKS_UNTIL_REST: u32 = 50;

/// How often the watchdog looks at the slot.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Pace {
    Resting,
    /// Often enough that nothing hangs.
    Slow,
    /// Often enough that tasks run while their submitter does something else.
    Fast,
}

/// What the watchdog knows of the open scopes.
#[derive(Clone, Copy)]
pub(crate) struct Signs {
    /// Whether a task has been submitted since the last look.
    pub(crate) has_submitted: bool,
    pub(crate) has_tasks: bool,
}

/// An opener that waits for its worker.
pub(crate) trait Claimant {
    fn wake(&self);
}

/// `W` is a worker, `S` the stack for an opener's tasks, and `C` a [`Claimant`].
pub(crate) struct CallerSlot<W, S, C> {
    /// The number of the worker that is lent, or `NOBODY`, or `SHUT`.
    lent: AtomicUsize,
    state: Mutex<State<W, S, C>>,
    /// For each pool thread, signals that its worker may be its own again.
    returned: Box<[Condvar]>,
    sleep: Arc<Sleep>,
}

struct State<W, S, C> {
    open_scopes: usize,
    vacant: Vec<Option<W>>,
    /// Whether openers get a worker at all.
    lends: bool,
    /// `None` while an opener is using the stack.
    stack: Option<S>,
    claimant: Option<C>,
    pace: Pace,
    /// The least pace while a scope is open. It is fast once an opener has left tasks waiting.
    usual_pace: Pace,
    /// How many looks in a row have found no sign of an opener.
    quiet_looks: u32,
}

/// A worker in an opener's hands.
pub(crate) struct Loan<W, S> {
    pub(crate) id: usize,
    pub(crate) worker: W,
    pub(crate) stack: S,
}

impl<W, S, C: Claimant> CallerSlot<W, S, C> {
    /// Without a stack, no worker is ever lent.
    pub(crate) fn new(workers: usize, stack: Option<S>, sleep: Arc<Sleep>) -> Self {
        let state = State {
            open_scopes: 0,
            vacant: (0..workers).map(|_| None).collect(),
            lends: stack.is_some(),
            stack,
            claimant: None,
            pace: Pace::Resting,
            usual_pace: Pace::Slow,
            quiet_looks: 0,
        };
        Self {
            lent: AtomicUsize::new(NOBODY),
            state: Mutex::new(state),
            returned: (0..workers).map(|_| Condvar::new()).collect(),
            sleep,
        }
    }

    #[inline(always)]
    pub(crate) fn is_lent(&self, worker: usize) -> bool {
        self.lent.load(Relaxed) == worker
    }

    pub(crate) fn is_any_lent(&self) -> bool {
        self.lent.load(Relaxed) < SHUT
    }

    #[inline(always)]
    pub(crate) fn is_shut(&self) -> bool {
        self.lent.load(Relaxed) == SHUT
    }

    /// Counts a scope as open. Returns the worker that is lent to its opener, if one is.
    /// `nearest` is the worker whose core the opener is on. The watchdog keeps at least this `pace`.
    pub(crate) fn open(&self, nearest: Option<usize>, pace: Pace) -> Option<usize> {
        let mut state = lock(&self.state);
        state.open_scopes += 1;
        self.note_visit(&mut state, pace);
        self.review(&state, nearest)
    }

    #[inline]
    fn note_visit(&self, state: &mut State<W, S, C>, pace: Pace) {
        state.quiet_looks = 0;
        let pace = pace.max(state.usual_pace);
        if pace > state.pace {
            state.pace = pace;
            self.sleep.watchdog.unpark();
        }
    }

    pub(crate) fn pace(&self) -> Pace {
        lock(&self.state).pace
    }

    /// Watchdog: ends the loan if the opener has stayed away.
    pub(crate) fn look(&self, signs: Signs) {
        let mut state = lock(&self.state);
        state.quiet_looks = if signs.has_submitted { 0 } else { state.quiet_looks + 1 };
        let is_away = state.stack.is_some() && state.claimant.is_none();
        if state.quiet_looks >= LOOKS_UNTIL_RECALL
            && state.open_scopes > 0
            && is_away
            && self.is_any_lent()
        {
            self.change_loan(self.lent.load(Relaxed), NOBODY);
            if signs.has_tasks {
                state.usual_pace = Pace::Fast;
            }
        }
        if state.quiet_looks >= LOOKS_UNTIL_REST {
            // An opener that is in a long wait may still leave it and stay away.
            state.pace = if state.claimant.is_some() { Pace::Slow } else { Pace::Resting };
        }
    }

    pub(crate) fn close(&self) {
        let mut state = lock(&self.state);
        state.open_scopes -= 1;
        state.claimant = None;
    }

    /// Lends a worker if one scope is open, and otherwise none. It prefers the `nearest`, since the
    /// opener cannot be moved and two threads would share that core.
    #[inline]
    fn review(&self, state: &State<W, S, C>, nearest: Option<usize>) -> Option<usize> {
        let old = self.lent.load(Relaxed);
        let as_before = if old == NOBODY { 0 } else { old };
        let lends = state.lends && state.open_scopes == 1;
        let new = if lends { nearest.unwrap_or(as_before) } else { NOBODY };
        if new != old {
            self.change_loan(old, new);
        }
        lends.then_some(new)
    }

    #[cold]
    fn change_loan(&self, old: usize, new: usize) {
        debug_assert!(old != SHUT);
        self.lent.store(new, Relaxed);
        if old != NOBODY {
            self.returned[old].notify_one();
            self.sleep.parker(old).unpark();
        }
        if new != NOBODY {
            self.sleep.parker(new).unpark();
        }
    }

    /// Opener: takes a worker if it may. If the worker's thread has yet to leave, that wakes `claimant`.
    pub(crate) fn take(&self, claimant: C, nearest: Option<usize>) -> Option<Loan<W, S>> {
        let mut state = lock(&self.state);
        let id = self.review(&state, nearest)?;
        let Some(worker) = state.vacant[id].take() else {
            state.claimant = Some(claimant);
            self.note_visit(&mut state, Pace::Resting);
            return None;
        };
        Some(Loan { id, worker, stack: state.stack.take().expect("only one scope is open") })
    }

    /// Opener: gives the worker up until it next waits.
    pub(crate) fn leave(&self, Loan { id, worker, stack }: Loan<W, S>) {
        let mut state = lock(&self.state);
        state.vacant[id] = Some(worker);
        state.stack = Some(stack);
        self.note_visit(&mut state, Pace::Resting);
        if !self.is_lent(id) {
            self.returned[id].notify_one();
        }
    }

    /// Whether the pool thread of worker `id` must stop serving.
    #[inline(always)]
    pub(crate) fn is_to_yield(&self, id: usize) -> bool {
        let lent = self.lent.load(Relaxed);
        lent == id || lent == SHUT
    }

    /// Pool thread: calls `serve` whenever its worker is not lent, until the runtime is dropped.
    /// `serve` must return once [`is_to_yield`](Self::is_to_yield) holds.
    pub(crate) fn attend(&self, id: usize, mut worker: W, serve: impl Fn(&W)) {
        loop {
            serve(&worker);
            let mut state = lock(&self.state);
            state.vacant[id] = Some(worker);
            if let Some(claimant) = state.claimant.take() {
                claimant.wake();
            }
            worker = loop {
                if self.is_shut() {
                    return;
                }
                if let Some(worker) = state.vacant[id].take_if(|_| !self.is_lent(id)) {
                    break worker;
                }
                state = self.returned[id].wait(state).unwrap_or_else(PoisonError::into_inner);
            };
        }
    }

    /// Tells every pool thread to leave. No scope may be open.
    pub(crate) fn shut(&self) {
        let _state = lock(&self.state);
        self.lent.store(SHUT, Relaxed);
        self.sleep.watchdog.unpark();
        for (worker, returned) in self.returned.iter().enumerate() {
            returned.notify_one();
            self.sleep.parker(worker).unpark();
        }
    }
}
