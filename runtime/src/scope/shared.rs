//! The part of a scope that its workers see.
//!
//! It outlives the scope and serves later ones, so a worker may still call [`Shared::wake`] after
//! it has returned the scope's last task.
#![forbid(unsafe_code)]

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};

use crossbeam_deque::Injector;
use crossbeam_utils::CachePadded;
use neardag_topology::WorkerId;

use super::budget::Budget;
use super::failure::Failures;
use crate::arena::Stable;
use crate::core::Core;
use crate::data::slot::SlotPtr;
use crate::protocol::parker::Parker;
use crate::protocol::returns::Returns;
use crate::support::float_mode::FloatMode;
use crate::sync::lock;
use crate::task::block::Task;
use crate::task::pool::Blocks;
use crate::task::token::Token;
use crate::worker::nest::Lineage;

/// Where a scope's submitter would sleep.
#[derive(Clone, Copy)]
pub(crate) enum Waiter {
    Outside,
    As(WorkerId),
}

/// Whatever is not padded here changes rarely, and is read for every task.
pub(crate) struct Shared {
    pub(crate) core: Stable<Core>,
    pub(crate) failures: Failures,
    pub(crate) lineage: Lineage,
    /// Whether the scope was opened inside a task, so that its tasks go to `ready`.
    pub(crate) nested: AtomicBool,
    /// What a trace calls the scope.
    pub(crate) number: AtomicU64,
    /// How many finished blocks a worker may hold before it returns them.
    pub(crate) batch: AtomicU32,
    /// The opener's floating-point mode, which the tasks get.
    float_mode: AtomicU64,
    /// Tasks sealed, by this scope and those that it has served before. Only the submitter writes it.
    pub(crate) submitted: CachePadded<AtomicU64>,
    pub(crate) blocks: CachePadded<Blocks>,
    pub(crate) ready: Injector<Token>,
    pub(crate) returns: CachePadded<Returns<Task>>,
    pub(crate) budget: CachePadded<Budget>,
    /// Slots of discarded data that no task uses any more.
    pub(crate) freed: CachePadded<Mutex<Vec<SlotPtr>>>,
    waiter: CachePadded<Mutex<Option<Waiter>>>,
    pub(crate) parker: CachePadded<Parker>,
}

impl Shared {
    pub(crate) fn new(core: Stable<Core>) -> Self {
        Self {
            core,
            failures: Failures::default(),
            lineage: Lineage::under(None),
            nested: AtomicBool::new(false),
            number: AtomicU64::new(0),
            batch: AtomicU32::new(1),
            float_mode: AtomicU64::new(0),
            submitted: CachePadded::default(),
            blocks: CachePadded::default(),
            ready: Injector::new(),
            returns: CachePadded::new(Returns::new()),
            budget: CachePadded::default(),
            freed: CachePadded::default(),
            waiter: CachePadded::default(),
            parker: CachePadded::new(Parker::new()),
        }
    }

    #[inline]
    pub(crate) fn is_nested(&self) -> bool {
        self.nested.load(Relaxed)
    }

    /// Relaxed, here and below: it is set before any of the scope's tasks is published.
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

    /// Whether the submitter is inside a wait.
    pub(crate) fn has_waiter(&self) -> bool {
        lock(&self.waiter).is_some()
    }

    /// The submitter calls this before it tests what it waits for. The lock orders the two
    /// against [`wake`](Self::wake): it sees the change, or it is woken.
    pub(crate) fn set_waiter(&self, waiter: Option<Waiter>) {
        *lock(&self.waiter) = waiter;
    }

    /// Makes the submitter, if it waits, test again what it waits for.
    pub(crate) fn wake(&self) {
        let waiter = *lock(&self.waiter);
        match waiter {
            Some(Waiter::Outside) => self.parker.unpark(),
            Some(Waiter::As(worker)) => self.core.sleep.parker(worker.0).unpark(),
            None => {}
        }
    }

    /// Whether the submitter waits, and has not been woken.
    pub(crate) fn is_waiter_parked(&self) -> bool {
        match *lock(&self.waiter) {
            Some(Waiter::Outside) => self.parker.is_parked(),
            Some(Waiter::As(worker)) => self.core.sleep.parker(worker.0).is_parked(),
            None => false,
        }
    }

    /// Gives bytes back to the budget.
    pub(crate) fn refund(&self, bytes: u64) {
        if bytes > 0 {
            self.budget.refund(bytes);
            self.wake();
        }
    }
}

/// Refunds its bytes when it is dropped, whether or not its task ran.
pub(crate) struct Refund(pub(crate) Stable<Shared>, pub(crate) u64);

impl Drop for Refund {
    fn drop(&mut self) {
        self.0.refund(self.1);
    }
}
