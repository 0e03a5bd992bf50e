//! Model-checks the shipped source of `src/policies/near/summary.rs`, with loom's atomics in place of
//! the real.
//!
//! Each model has one pusher. Two would yield to each other for ever while a ceiling is claimed.

#[expect(dead_code, unreachable_pub, reason = "the models use only the protocol")]
#[path = "../src/operation.rs"]
mod operation;
#[path = "../src/policies/near/summary.rs"]
mod summary;
#[expect(dead_code, reason = "the models use only the protocol")]
#[path = "../src/policies/near/tree.rs"]
mod tree;

mod sync {
    pub(crate) use loom::sync::atomic::{AtomicBool, AtomicI64, Ordering, fence};
    pub(crate) use loom::thread::yield_now;
}

use std::sync::Arc;

use neardag_topology::{Crew, Topology, WorkerId};

use crate::summary::{Highest, NOTHING, Summary};
use crate::sync::AtomicI64;
use crate::sync::Ordering::Relaxed;
use crate::tree::Tree;

struct Task;

impl operation::Sealed for Task {}

/// Two workers' queues. Each is its value alone; relaxed, and so as weak as any queue can be.
struct Queues {
    values: [AtomicI64; 2],
    summary: Summary<Task>,
}

impl Queues {
    fn push(&self, worker: usize, value: i64) {
        self.values[worker].store(value, Relaxed);
        self.summary.raise(WorkerId(worker), value);
    }

    fn value_of(&self, worker: WorkerId) -> i64 {
        self.values[worker.0].load(Relaxed)
    }

    fn tidy(&self) {
        self.summary.tidy(Tree::ROOT, &|worker| self.value_of(worker));
    }

    fn best(&self) -> Option<WorkerId> {
        let mut best = Highest { value: NOTHING, worker: None };
        self.summary.improve(&mut best, Tree::ROOT, WorkerId(0), &|worker| self.value_of(worker));
        best.worker
    }
}

/// Pushes a task to `worker` while each of `others` runs, under ceilings that an earlier task of
/// worker 0 has left too high. A search that follows the push must find the task.
fn push_is_found(preemptions: usize, worker: usize, others: &'static [fn(&Queues)]) {
    let crew = Crew::new(Topology::synthetic("core:2 pu:1").unwrap().into(), 2);
    let tree = Arc::new(Tree::new(&crew));
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.check(move || {
        let values = [(); 2].map(|()| AtomicI64::new(NOTHING));
        let queues = Arc::new(Queues { values, summary: Summary::new(&tree) });
        queues.push(0, 7);
        queues.values[0].store(NOTHING, Relaxed);
        let start = |other: &fn(&Queues)| {
            let queues = Arc::clone(&queues);
            let other = *other;
            loom::thread::spawn(move || other(&queues))
        };
        let threads: Vec<_> = others.iter().map(start).collect();
        queues.push(worker, 3);
        assert_eq!(
            queues.summary.find(Tree::ROOT, WorkerId(0), &mut |found| {
                (queues.value_of(found) == 3).then_some(found.0)
            }),
            Some(worker)
        );
        for thread in threads {
            thread.join().unwrap();
        }
        assert_eq!(queues.best(), Some(WorkerId(worker)));
    });
}

#[test]
fn a_task_pushed_as_its_leaf_is_cleared_is_not_hidden() {
    push_is_found(5, 0, &[Queues::tidy]);
}

#[test]
fn a_task_pushed_as_an_ancestor_is_cleared_is_not_hidden() {
    push_is_found(5, 1, &[Queues::tidy]);
}

#[test]
fn two_searchers_that_lower_one_ceiling_hide_no_task() {
    push_is_found(2, 0, &[Queues::tidy, |queues| _ = queues.best()]);
}
