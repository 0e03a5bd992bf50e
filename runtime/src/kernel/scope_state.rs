//! The part of a scope that its workers see.
//!
//! The state outlives the scope and serves later ones, so a worker may still call
//! [`ScopeState::wake`] after it has returned the scope's last task.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use crossbeam_deque::Injector;
use crossbeam_utils::CachePadded;
use neardag_topology::WorkerId;

use super::ancestry::Ancestry;
use super::budget::Budget;
use super::failure::Failures;
use super::machine::Machine;
use super::nested_budget::BudgetedScope;
use super::node::{Node, NodePtr};
use super::protocol::nap::NapFlag;
use super::protocol::parker::Parker;
use super::protocol::returns::Returns;
use super::slot::SlotPtr;
use crate::support::arena::Stable;
use crate::support::float_mode::FloatMode;
use crate::support::sync::lock;

/// Where a scope's submitter would sleep.
#[derive(Clone, Copy)]
pub(crate) enum Waiter {
    /// On the scope's own parker.
    Outside,
    /// On the parker of the worker that it serves as.
    As(WorkerId),
}

/// Whatever is not padded here changes rarely, and is read for every task.
pub(crate) struct ScopeState {
    pub(crate) machine: Stable<Machine>,
    /// For an expansion's scope, the one that the program opened. The two share their failures and budget.
    root: Option<Stable<ScopeState>>,
    pub(crate) failures: Arc<Failures>,
    pub(crate) ancestry: Ancestry,
    /// Whether the scope was opened inside a task, so that its tasks go to `nested_ready`.
    pub(crate) nested: AtomicBool,
    /// What observers call the scope.
    pub(crate) label: AtomicU64,
    /// For an expansion's scope, the serial number in the root of the task that all its tasks stand for.
    pub(crate) answers_for: AtomicU64,
    /// How many finished blocks a worker may hold before it returns them.
    pub(crate) batch: AtomicU32,
    /// The opener's floating-point mode, which the tasks get.
    float_mode: AtomicU64,
    /// Tasks sealed, by this scope and those that it has served before. Only the submitter writes it.
    pub(crate) submitted: CachePadded<AtomicU64>,
    /// All the submitter's blocks, for another thread to look at.
    ///
    /// The submitter takes this lock to get finished blocks back, and before its scope ends. So a
    /// task that is seen to wait or to run while the lock is held keeps its block and its name.
    pub(crate) blocks: CachePadded<Mutex<Vec<NodePtr>>>,
    /// Ready tasks, which the queue owns (T1).
    pub(super) nested_ready: Injector<NodePtr>,
    /// Whether the submitter of a nested scope must be woken to help with those tasks.
    pub(crate) nap: NapFlag,
    pub(crate) returns: CachePadded<Returns<Node>>,
    pub(crate) budget: Arc<CachePadded<Budget>>,
    /// Slots of discarded data that no task uses any more.
    pub(crate) freed: CachePadded<Mutex<Vec<SlotPtr>>>,
    waiter: CachePadded<Mutex<Option<Waiter>>>,
    /// Whether the submitter's wait depends on the budget. It is set before the `waiter`, whose lock
    /// carries it.
    pub(crate) awaits_budget: CachePadded<AtomicBool>,
    /// Whether the opener has polled in vain for a while, since it began to wait for room. Only its thread uses this.
    pub(crate) is_starved: AtomicBool,
    pub(crate) parker: CachePadded<Parker>,
    /// What stands in for a submitter that has gone; see [`when_drained`](Self::when_drained).
    on_drained: Mutex<Option<Box<dyn FnOnce() + Send>>>,
}

impl ScopeState {
    /// The state is for the expansions of `root`'s scopes, if that is given.
    pub(crate) fn new(machine: Stable<Machine>, root: Option<Stable<Self>>) -> Self {
        let (failures, budget) = match root {
            Some(root) => (Arc::clone(&root.failures), Arc::clone(&root.budget)),
            None => (Arc::new(Failures::new(Arc::clone(&machine.sleep))), Arc::default()),
        };
        Self {
            machine,
            root,
            failures,
            answers_for: AtomicU64::new(0),
            ancestry: Ancestry::under(None),
            nested: AtomicBool::new(false),
            label: AtomicU64::new(0),
            batch: AtomicU32::new(1),
            float_mode: AtomicU64::new(0),
            submitted: CachePadded::default(),
            blocks: CachePadded::default(),
            nested_ready: Injector::new(),
            nap: NapFlag::new(),
            returns: CachePadded::new(Returns::new()),
            budget,
            freed: CachePadded::default(),
            waiter: CachePadded::default(),
            awaits_budget: CachePadded::default(),
            is_starved: AtomicBool::new(false),
            parker: CachePadded::new(Parker::new()),
            on_drained: Mutex::default(),
        }
    }

    /// Whether the scope's submitter is an expanding task.
    #[inline]
    pub(crate) fn is_expansion(&self) -> bool {
        self.root.is_some()
    }

    #[inline]
    pub(crate) fn is_nested(&self) -> bool {
        self.nested.load(Relaxed)
    }

    pub(crate) fn has_nested_ready(&self) -> bool {
        !self.nested_ready.is_empty()
    }

    /// Returns `count` finished blocks to the submitter, and says whether that must now be woken.
    ///
    /// # Safety
    /// The caller must own the blocks (T1), which must be chained from `first` to `last`.
    #[inline]
    #[must_use]
    pub(crate) unsafe fn give_back(&self, first: NodePtr, last: NodePtr, count: u64) -> bool {
        // SAFETY: A1; the stack holds only nodes, as `Stable::as_ptr` gave them.
        let link = |top| last.next.set(unsafe { Stable::from_ptr(top) });
        self.returns.give(first.as_ptr(), count, link)
    }

    /// Relaxed, like the setter: the mode is set before any of the scope's tasks is published.
    #[inline]
    pub(crate) fn float_mode(&self) -> FloatMode {
        FloatMode(self.float_mode.load(Relaxed))
    }

    pub(crate) fn set_float_mode(&self, mode: FloatMode) {
        self.float_mode.store(mode.0, Relaxed);
    }

    /// Whether some task had not been returned a moment ago.
    pub(crate) fn has_tasks(&self) -> bool {
        self.submitted.load(Relaxed) > self.returns.count()
    }

    /// Whether the scope may charge `bytes` now: to its own budget and, if it is nested, to the one
    /// that nested scopes share. Only the submitter may ask.
    #[inline]
    pub(crate) fn may_take(&self, bytes: u64) -> bool {
        self.budget.has_room(bytes)
            && (!self.is_nested() || self.is_expansion() || self.is_granted(bytes))
    }

    /// Whether the budget that nested scopes share lets this one take `bytes` more.
    #[inline(never)]
    pub(crate) fn is_granted(&self, bytes: u64) -> bool {
        // A small scope on each worker adds an eighth of a budget, and spares them all the lock.
        let shares = 8 * self.machine.crew.workers().len() as u64;
        if bytes == 0 || !self.budget.exceeds_share(bytes, shares) {
            return true;
        }
        // SAFETY: A1; both are part of the scope's state.
        let member = unsafe {
            BudgetedScope {
                budget: Stable::new(&**self.budget),
                ancestry: Stable::new(&self.ancestry),
            }
        };
        self.machine.nested_budget.grant(member, bytes)
    }

    /// The submitter calls this before it tests what it waits for. The lock orders that test
    /// against [`wake`](Self::wake): the submitter sees the change, or is woken.
    pub(crate) fn set_waiter(&self, waiter: Option<Waiter>) {
        *lock(&self.waiter) = waiter;
    }

    /// Makes the submitter, if it waits, test again what it waits for.
    pub(crate) fn wake(&self) {
        if self.is_expansion() {
            return self.call_if_drained();
        }
        let waiter = *lock(&self.waiter);
        self.unpark(waiter);
    }

    /// Has `then` called once every task has been returned, by whichever thread finds that so. The scope
    /// must be an expansion's, and must take no more tasks.
    pub(crate) fn when_drained(&self, then: Box<dyn FnOnce() + Send>) {
        *lock(&self.on_drained) = Some(then);
        self.returns.wake_at(self.submitted.load(Relaxed));
        self.call_if_drained();
    }

    #[cold]
    fn call_if_drained(&self) {
        // The test is under the lock, since a late wake-up may have been meant for an earlier scope.
        let then = lock(&self.on_drained).take_if(|_| !self.has_tasks());
        if let Some(then) = then {
            self.returns.wake_at(u64::MAX);
            then();
        }
    }

    fn unpark(&self, waiter: Option<Waiter>) {
        match waiter {
            Some(Waiter::Outside) => self.parker.unpark(),
            Some(Waiter::As(worker)) => self.machine.sleep.parker(worker.0).unpark(),
            None => {}
        }
    }

    /// Whether the submitter waits, and has not been woken.
    pub(crate) fn is_waiter_parked(&self) -> bool {
        match *lock(&self.waiter) {
            Some(Waiter::Outside) => self.parker.is_parked(),
            Some(Waiter::As(worker)) => self.machine.sleep.parker(worker.0).is_parked(),
            None => false,
        }
    }

    /// Gives bytes back to the budget, and wakes a submitter that waits for room there.
    pub(crate) fn refund(&self, bytes: u64) {
        if bytes > 0 {
            let root = self.root.as_deref().unwrap_or(self);
            root.budget.refund(bytes);
            let waiter = *lock(&root.waiter);
            if root.awaits_budget.load(Relaxed) {
                root.unpark(waiter);
            }
        }
    }
}

impl Stable<ScopeState> {
    /// The scope that the program opened: this one, unless it is an expansion's.
    #[inline]
    pub(crate) fn root(self) -> Self {
        self.root.unwrap_or(self)
    }
}

/// Refunds bytes to the budget when it is dropped, whether or not its task ran.
pub(crate) struct Refund {
    pub(crate) scope: Stable<ScopeState>,
    pub(crate) bytes: u64,
}

impl Drop for Refund {
    fn drop(&mut self) {
        self.scope.refund(self.bytes);
    }
}
