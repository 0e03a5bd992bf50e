//! Lends one worker to the opener of the only open scope, in place of its pool thread.
//!
//! A worker that no thread is serving as lies in `vacant`. While `lent` names it, only the opener
//! may take it; otherwise only its pool thread may. Changing `lent` asks the holder to put the
//! worker back after its present task. The opener holds it only while it waits, so opening a second
//! scope needs nothing from the first one's thread. The loan outlasts the scope, so that one scope
//! after another wakes no thread.
#![forbid(unsafe_code)]

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Condvar, Mutex, PoisonError};

use neardag_topology::WorkerId;

use super::Worker;
use crate::arena::Stable;
use crate::core::Core;
use crate::scope::shared::Shared;
use crate::support::float_mode::FloatMode;
use crate::support::sanitizer;
use crate::support::stack::SpareStack;
use crate::sync::lock;

const NOBODY: usize = usize::MAX;
/// The runtime is being dropped, so every pool thread is to leave.
const CLOSED: usize = usize::MAX - 1;

pub(crate) struct Seat {
    /// Changed under the lock. Relaxed: the holder is unparked after each change.
    lent: AtomicUsize,
    state: Mutex<State>,
    /// For each pool thread, signals that its worker may be its own again.
    returned: Box<[Condvar]>,
}

struct State {
    open_scopes: usize,
    vacant: Vec<Option<Box<Worker>>>,
    /// Whether openers take a seat at all.
    lends: bool,
    /// The stack for an opener's tasks, unless one is using it.
    stack: Option<SpareStack>,
    /// The scope whose opener found its seat still taken.
    claimant: Option<Stable<Shared>>,
}

/// A worker in an opener's hands.
pub(crate) struct Loan {
    pub(crate) worker: Box<Worker>,
    stack: SpareStack,
}

impl Loan {
    /// Runs `code` on a stack as large as a pool thread's, and leaves the opener's mode as it was.
    #[inline]
    pub(crate) fn run(&mut self, code: impl FnOnce(&Worker)) {
        let own_mode = FloatMode::current();
        let guard = self.stack.guard().addresses();
        let worker = &*self.worker;
        // Tasks' frames lie where those of another opener's tasks did.
        sanitizer::acquire(guard.start);
        self.stack.run(|| worker.core.watch_stack(guard.clone(), || code(worker)));
        sanitizer::release(guard.start);
        own_mode.apply();
    }
}

impl Seat {
    /// Without a stack, no worker is ever lent.
    pub(crate) fn new(workers: usize, stack: Option<SpareStack>) -> Self {
        let (vacant, lends) = ((0..workers).map(|_| None).collect(), stack.is_some());
        Self {
            lent: AtomicUsize::new(NOBODY),
            state: Mutex::new(State { open_scopes: 0, vacant, lends, stack, claimant: None }),
            returned: (0..workers).map(|_| Condvar::new()).collect(),
        }
    }

    #[inline]
    pub(crate) fn is_lent(&self, worker: WorkerId) -> bool {
        self.lent.load(Relaxed) == worker.0
    }

    pub(crate) fn is_any_lent(&self) -> bool {
        self.lent.load(Relaxed) < CLOSED
    }

    #[inline]
    pub(crate) fn is_shut(&self) -> bool {
        self.lent.load(Relaxed) == CLOSED
    }

    /// Counts a scope as open, and returns the worker nearest to its opener.
    pub(crate) fn open(&self, core: &Core) -> Option<WorkerId> {
        let mut state = lock(&self.state);
        state.open_scopes += 1;
        self.review(&state, core).or_else(|| core.worker_here())
    }

    pub(crate) fn close(&self) {
        let mut state = lock(&self.state);
        state.open_scopes -= 1;
        state.claimant = None;
    }

    /// Lends a worker if one scope is open, and otherwise none. It prefers the one whose core
    /// the opener is on, since the opener cannot be moved and two threads would share that core.
    fn review(&self, state: &State, core: &Core) -> Option<WorkerId> {
        let old = self.lent.load(Relaxed);
        let as_before = WorkerId(if old == NOBODY { 0 } else { old });
        let new = (state.lends && state.open_scopes == 1)
            .then(|| core.worker_here().unwrap_or(as_before));
        let lent = new.map_or(NOBODY, |worker| worker.0);
        if lent != old {
            self.lent.store(lent, Relaxed);
            self.returned.get(old).inspect(|returned| returned.notify_one());
            let holders = [old, lent].into_iter().filter(|&worker| worker != NOBODY);
            holders.for_each(|worker| core.sleep.parker(worker).unpark());
        }
        new
    }

    /// Opener: takes a seat if it may. If the seat's thread has yet to leave, it wakes `scope`.
    pub(crate) fn take(&self, scope: Stable<Shared>, core: &Core) -> Option<Loan> {
        let mut state = lock(&self.state);
        let id = self.review(&state, core)?;
        let Some(worker) = state.vacant[id.0].take() else {
            state.claimant = Some(scope);
            return None;
        };
        Some(Loan { worker, stack: state.stack.take().expect("only one scope is open") })
    }

    /// Opener: gives the seat up until it next waits.
    pub(crate) fn leave(&self, Loan { worker, stack }: Loan) {
        let (mut state, id) = (lock(&self.state), worker.id);
        state.vacant[id.0] = Some(worker);
        state.stack = Some(stack);
        if !self.is_lent(id) {
            self.returned[id.0].notify_one();
        }
    }

    /// Pool thread: serves as `worker` whenever it is not lent, until the runtime is dropped.
    pub(crate) fn attend(&self, mut worker: Box<Worker>) {
        let id = worker.id;
        loop {
            worker.serve(None, || self.is_lent(id) || self.is_shut());
            let mut state = lock(&self.state);
            state.vacant[id.0] = Some(worker);
            state.claimant.take().inspect(|scope| scope.wake());
            worker = loop {
                if self.is_shut() {
                    return;
                }
                if let Some(worker) = state.vacant[id.0].take_if(|_| !self.is_lent(id)) {
                    break worker;
                }
                state = self.returned[id.0].wait(state).unwrap_or_else(PoisonError::into_inner);
            };
        }
    }

    /// Tells every pool thread to leave. No scope may be open.
    pub(crate) fn shut(&self, core: &Core) {
        let _state = lock(&self.state);
        self.lent.store(CLOSED, Relaxed);
        for (worker, returned) in self.returned.iter().enumerate() {
            returned.notify_one();
            core.sleep.parker(worker).unpark();
        }
    }
}
