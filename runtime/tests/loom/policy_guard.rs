//! Models of the policy guard's audit: a sound policy is never said to have lost a task, and a task
//! that a policy keeps is always reported. `workers::policy_guard::audit` has the argument.

use std::cell::Cell;
use std::sync::Arc;

use crate::harness::{join_all, model, one_zone, search_until, share, spawn};
use crate::kernel::protocol::sleep::Sleep;
use crate::support::sync::Ordering::Relaxed;
use crate::support::sync::{AtomicBool, Mutex, lock};
use crate::workers::policy_guard::audit::{Audit, FailedSearch};
use crate::workers::policy_guard::token_table::{Key, TokenTable};

/// How a worker's last search ends.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Outcome {
    Nothing,
    Found,
    Lost,
}

/// A policy's `pop`, for the worker with this number.
type Pop = fn(&Guard, usize) -> Option<Key>;

struct Guard {
    table: TokenTable<()>,
    audit: Audit,
    sleep: Arc<Sleep>,
    /// The policy's queues: one for each worker, and then `inlet`.
    own_queues: Vec<Mutex<Vec<Key>>>,
    inlet: Mutex<Vec<Key>>,
    /// Each worker's own; see `FailedSearch::follows_success`.
    has_succeeded: Vec<Cell<bool>>,
    /// Tells the workers to leave, once the model's task has been dealt with.
    is_over: AtomicBool,
}

impl Guard {
    fn new(workers: usize) -> Arc<Self> {
        let sleep = share(one_zone(workers));
        share(Self {
            table: TokenTable::new(),
            audit: Audit::new(workers, Arc::clone(&sleep)),
            sleep,
            own_queues: (0..workers).map(|_| Mutex::new(Vec::new())).collect(),
            inlet: Mutex::new(Vec::new()),
            has_succeeded: vec![Cell::new(false); workers],
            is_over: AtomicBool::new(false),
        })
    }

    fn push_to_inlet(&self) {
        self.table.insert_and_push((), |key| lock(&self.inlet).push(key));
    }

    /// A sound policy's `pop`, which gives any task to any worker.
    fn pop_any(&self, _worker: usize) -> Option<Key> {
        lock(&self.inlet).pop()
    }

    /// A sound policy's `pop`, which confines every task to the first worker.
    fn pop_confined(&self, worker: usize) -> Option<Key> {
        if worker == 0 { self.pop_any(worker) } else { None }
    }

    /// A sound policy's `pop`, which takes all the inlet's tasks and keeps the rest for later.
    fn pop_in_batches(&self, worker: usize) -> Option<Key> {
        let mut batch = std::mem::take(&mut *lock(&self.inlet));
        if batch.is_empty() {
            return self.own_queues.iter().find_map(|queue| lock(queue).pop());
        }
        let first = batch.remove(0);
        lock(&self.own_queues[worker]).extend(batch);
        Some(first)
    }

    /// Follows `GuardedQueue::pop`, with the policy's `pop`.
    fn last_search(&self, worker: usize, pop: Pop) -> Outcome {
        let round = self.audit.round();
        if pop(self, worker).and_then(|key| self.table.remove(key)).is_some() {
            self.has_succeeded[worker].set(true);
            return Outcome::Found;
        }
        let follows_success = self.has_succeeded[worker].take();
        let search = FailedSearch { worker, round, follows_success };
        match self.audit.give_up(search, std::iter::once(&self.table)) {
            Some(()) => Outcome::Lost,
            None => Outcome::Nothing,
        }
    }

    /// Searches and sleeps, until some worker's search ends as `awaited`.
    fn work_until(&self, worker: usize, awaited: Outcome) {
        let look = || {
            let outcome = self.last_search(worker, Self::pop_any);
            if outcome == awaited {
                self.end_other_workers(worker);
            } else {
                assert_ne!(outcome, Outcome::Lost);
            }
            outcome != Outcome::Nothing || self.is_over.load(Relaxed)
        };
        while !self.is_over.load(Relaxed) {
            search_until(&self.sleep, worker, look);
        }
    }

    fn end_other_workers(&self, worker: usize) {
        self.is_over.store(true, Relaxed);
        for other in (0..self.own_queues.len()).filter(|&other| other != worker) {
            self.sleep.parker(other).unpark();
        }
    }

    /// Gives up as the second worker while the calling thread is counted asleep as both workers.
    /// That begins a round if the table has a token.
    fn give_up_with_both_asleep(&self) {
        self.sleep.start_searching(0);
        self.sleep.start_searching(1);
        self.sleep.sleep(0, |_| self.sleep.sleep(1, |_| self.last_search(1, |_, _| None)));
    }
}

/// So many `workers` search and sleep, while `submit` pushes, until a search ends as `awaited`.
fn work_while(workers: usize, awaited: Outcome, submit: impl FnOnce(&Guard)) {
    let guard = Guard::new(workers);
    let threads: Vec<_> = (0..workers)
        .map(|worker| spawn(&guard, move |guard| guard.work_until(worker, awaited)))
        .collect();
    submit(&guard);
    guard.sleep.notify(0);
    join_all(threads);
}

/// A faulty policy's `push`.
fn leak(guard: &Guard) {
    guard.table.insert_and_push((), |_| {});
}

#[test]
fn a_task_in_transit_or_just_pushed_is_not_reported_lost() {
    model(4, || work_while(1, Outcome::Found, Guard::push_to_inlet));
}

#[test]
fn a_task_that_one_worker_is_taking_is_not_reported_lost_by_another() {
    model(2, || work_while(2, Outcome::Found, Guard::push_to_inlet));
}

/// The first worker's search may have begun before the push, and must then not count.
#[test]
fn a_task_just_pushed_for_one_worker_is_not_reported_lost_by_another() {
    model(4, || {
        let guard = Guard::new(2);
        let first = spawn(&guard, |guard| {
            assert_ne!(guard.last_search(0, Guard::pop_confined), Outcome::Lost);
        });
        guard.push_to_inlet();
        guard.give_up_with_both_asleep();
        assert_eq!(guard.last_search(1, Guard::pop_confined), Outcome::Nothing);
        first.join().unwrap();
    });
}

#[test]
fn a_task_that_the_policy_keeps_is_reported() {
    model(4, || work_while(1, Outcome::Lost, leak));
}

#[test]
fn a_task_that_the_policy_keeps_is_reported_whichever_worker_sleeps_last() {
    model(2, || work_while(2, Outcome::Lost, leak));
}

/// The second task may be in transit just when a round would begin, and cancels one by being found.
#[test]
fn a_task_that_the_policy_keeps_is_reported_though_another_is_pushed_and_run() {
    model(3, || {
        work_while(1, Outcome::Lost, |guard| {
            leak(guard);
            guard.sleep.notify(0);
            guard.push_to_inlet();
        });
    });
}

#[test]
fn a_suspect_that_moves_in_a_batch_is_not_reported_lost() {
    model(4, || {
        let guard = Guard::new(2);
        guard.push_to_inlet();
        guard.push_to_inlet();
        guard.give_up_with_both_asleep();
        let search_twice = |guard: &Guard, worker| {
            for _ in 0..2 {
                let outcome = guard.last_search(worker, Guard::pop_in_batches);
                assert_ne!(outcome, Outcome::Lost);
            }
        };
        let other = spawn(&guard, move |guard| search_twice(guard, 1));
        search_twice(&guard, 0);
        other.join().unwrap();
    });
}

#[test]
fn a_task_that_the_policys_upkeep_is_moving_is_not_reported_lost() {
    model(4, || {
        work_while(1, Outcome::Found, |guard| {
            guard.push_to_inlet();
            guard.audit.between_rounds(|| {
                let moved = lock(&guard.inlet).pop();
                lock(&guard.inlet).extend(moved);
            });
        });
    });
}
