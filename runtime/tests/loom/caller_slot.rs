//! Models of the caller's slot: a worker has one holder at a time, and whoever is entitled to the
//! worker gets it. `workers::caller_slot` has the argument.

use std::sync::Arc;

use loom::cell::Cell;
use loom::thread::JoinHandle;

use crate::harness::{join_all, model, one_zone, share, spawn};
use crate::kernel::protocol::parker::Parker;
use crate::kernel::protocol::sleep::Sleep;
use crate::support::sync::AtomicBool;
use crate::support::sync::Ordering::Relaxed;
use crate::workers::caller_slot::{CallerSlot, Claimant, Loan, Pace, Signs};

/// Each holder of a worker writes its cell, so loom reports two holders that are not ordered.
type Worker = Box<Cell<()>>;

impl Claimant for Arc<Parker> {
    fn wake(&self) {
        self.unpark();
    }
}

struct Runtime {
    slot: CallerSlot<Worker, (), Arc<Parker>>,
    sleep: Arc<Sleep>,
    /// Where the first scope's opener sleeps while it has no worker.
    opener: Arc<Parker>,
    /// Whether a second scope has a task, which only a pool thread may run.
    has_task: AtomicBool,
    has_run_task: AtomicBool,
}

impl Runtime {
    fn new(workers: usize) -> Arc<Self> {
        let sleep = share(one_zone(workers));
        share(Self {
            slot: CallerSlot::new(workers, Some(()), Arc::clone(&sleep)),
            sleep,
            opener: share(Parker::new()),
            has_task: AtomicBool::new(false),
            has_run_task: AtomicBool::new(false),
        })
    }

    fn start_pool_thread(self: &Arc<Self>, id: usize) -> JoinHandle<()> {
        spawn(self, move |runtime| {
            runtime.slot.attend(id, Box::new(Cell::new(())), |worker| runtime.serve(id, worker));
        })
    }

    /// What a pool thread does while it has its worker.
    fn serve(&self, id: usize, worker: &Worker) {
        worker.set(());
        while !self.slot.is_to_yield(id) {
            if self.has_task.load(Relaxed) {
                self.has_run_task.store(true, Relaxed);
                self.opener.unpark();
            }
            self.sleep.parker(id).park(None);
        }
    }

    /// The opener of the only scope waits for the worker that is `nearest`.
    fn borrow(&self, nearest: usize) -> Loan<Worker, ()> {
        loop {
            if let Some(loan) = self.slot.take(Arc::clone(&self.opener), Some(nearest)) {
                assert_eq!(loan.id, nearest);
                loan.worker.set(());
                return loan;
            }
            self.opener.park(None);
        }
    }
}

#[test]
fn an_opener_gets_the_worker_from_its_pool_thread_and_keeps_it_for_the_next_scope() {
    model(4, || {
        let runtime = Runtime::new(1);
        let pool = runtime.start_pool_thread(0);
        runtime.slot.open(None, Pace::Slow);
        runtime.slot.leave(runtime.borrow(0));
        runtime.slot.close();

        assert_eq!(runtime.slot.open(None, Pace::Slow), Some(0));
        let loan = runtime.slot.take(Arc::clone(&runtime.opener), None);
        runtime.slot.leave(loan.expect("the loan outlasts a scope"));
        runtime.slot.close();
        runtime.slot.shut();
        pool.join().unwrap();
    });
}

#[test]
fn an_opener_that_moves_to_another_core_gets_that_cores_worker() {
    model(2, || {
        let runtime = Runtime::new(2);
        let pool = [0, 1].map(|id| runtime.start_pool_thread(id));
        runtime.slot.open(Some(0), Pace::Slow);
        runtime.slot.leave(runtime.borrow(1));
        runtime.slot.close();
        runtime.slot.shut();
        join_all(pool);
    });
}

/// The first scope waits for something that the second scope's task does.
#[test]
fn a_second_scope_sends_the_worker_back_to_its_pool_thread() {
    model(3, || {
        let runtime = Runtime::new(1);
        let pool = runtime.start_pool_thread(0);
        runtime.slot.open(None, Pace::Slow);
        let second_opener = spawn(&runtime, |runtime| {
            // The task is queued first, so that only the slot's own wake-ups can bring a thread to it.
            runtime.has_task.store(true, Relaxed);
            assert_eq!(runtime.slot.open(None, Pace::Slow), None);
        });
        // This follows `block_as_opener`, for a scope that has no ready task of its own.
        while !runtime.has_run_task.load(Relaxed) {
            if let Some(loan) = runtime.slot.take(Arc::clone(&runtime.opener), None) {
                loan.worker.set(());
                while runtime.slot.is_lent(loan.id) {
                    runtime.sleep.parker(loan.id).park(None);
                }
                runtime.slot.leave(loan);
            } else {
                runtime.opener.park(None);
            }
        }
        second_opener.join().unwrap();
        runtime.slot.close();
        runtime.slot.close();
        runtime.slot.shut();
        pool.join().unwrap();
    });
}

#[test]
fn shutting_ends_the_pool_threads_whether_or_not_their_workers_are_lent() {
    model(3, || {
        let runtime = Runtime::new(2);
        let pool = [0, 1].map(|id| runtime.start_pool_thread(id));
        runtime.slot.open(Some(0), Pace::Slow);
        runtime.slot.close();
        runtime.slot.shut();
        join_all(pool);
    });
}

/// The opener is blocked outside neardag, on something that its own task does.
#[test]
fn the_watchdog_sends_the_worker_back_while_the_opener_is_away() {
    model(2, || {
        let runtime = Runtime::new(1);
        let pool = runtime.start_pool_thread(0);
        runtime.slot.open(None, Pace::Slow);
        runtime.slot.leave(runtime.borrow(0));
        runtime.has_task.store(true, Relaxed);
        let watchdog = spawn(&runtime, |runtime| {
            for _ in 0..2 {
                runtime.slot.look(Signs { has_submitted: false, has_tasks: true });
            }
        });
        while !runtime.has_run_task.load(Relaxed) {
            runtime.opener.park(None);
        }
        // The opener comes back while the watchdog may still be looking.
        runtime.slot.leave(runtime.borrow(0));
        watchdog.join().unwrap();
        assert!(runtime.slot.pace() != Pace::Resting);
        runtime.slot.close();
        runtime.slot.shut();
        pool.join().unwrap();
    });
}
