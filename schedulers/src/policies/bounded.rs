//! `lfq`, `pbq` and `lhq`: bounded queues that overflow towards one for the whole system.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use crossbeam_utils::CachePadded;

use super::victims::{Victim, victims};
use crate::heap::Heap;
use crate::operation::Observe;
use crate::{Crew, Inlet, Level, Pick, Placed, Policy, Queue, Scheduler, Search, Task, WorkerId};

/// A bounded queue holds this many tasks for each worker that it serves.
const TASKS_PER_WORKER: usize = 8;

/// `lfq`: a bounded queue per worker, first in, first out, that overflows to one system queue.
/// An idle worker steals in the tree's order, and then takes from the system queue.
#[derive(Clone, Copy, Debug, Default)]
pub struct Lfq;

/// `pbq`: as [`Lfq`], with every queue in order of priority.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pbq;

/// `lhq`: a bounded queue at each level of the machine, in order of priority, each overflowing
/// to the one above. A worker looks up its own branch, and only then into others.
#[derive(Clone, Copy, Debug, Default)]
pub struct Lhq;

/// What tells the three policies apart.
#[derive(Clone, Copy)]
struct Variant {
    /// Whether each queue is in order of priority, and not of arrival.
    by_priority: bool,
    /// Whether each part of the machine has a bounded queue, and not only each worker.
    every_level: bool,
}

macro_rules! policy {
    ($policy:ident, $name:literal, by_priority: $by_priority:expr, every_level: $every_level:expr) => {
        impl Policy for $policy {
            fn name(&self) -> &str {
                $name
            }

            fn start<T: Task>(&self, crew: &Crew) -> Scheduler<T> {
                let variant = Variant { by_priority: $by_priority, every_level: $every_level };
                Scheduler::new(BoundedState::new(crew, variant), BoundedQueue::new)
            }
        }
    };
}
policy!(Lfq, "lfq", by_priority: false, every_level: false);
policy!(Pbq, "pbq", by_priority: true, every_level: false);
policy!(Lhq, "lhq", by_priority: true, every_level: true);

/// A bounded queue, and the workers that it serves.
struct LocalHeap<T> {
    workers: Range<usize>,
    tasks: CachePadded<Mutex<Heap<T>>>,
}

/// What all workers share.
struct BoundedState<T> {
    crew: Crew,
    by_priority: bool,
    /// The workers' own queues, then those of ever larger parts of the machine.
    bounded: Vec<LocalHeap<T>>,
    system: Mutex<Heap<T>>,
}

impl<T: Task> BoundedState<T> {
    fn new(crew: &Crew, Variant { by_priority, every_level }: Variant) -> Self {
        let mut served: Vec<_> = crew.workers().map(|worker| worker.0..worker.0 + 1).collect();
        if every_level {
            for vp in 0..crew.topology().vps().len() {
                let workers = crew.workers_in(neardag_topology::VpId(vp));
                // One worker has its own queue already, and all of them have the system queue.
                if (2..crew.workers().len()).contains(&workers.len()) {
                    served.push(workers);
                }
            }
        }
        served.sort_by_key(|workers| (workers.len(), workers.start));
        served.dedup();
        let bounded = served
            .into_iter()
            .map(|workers| LocalHeap { workers, tasks: Default::default() })
            .collect();
        Self { crew: crew.clone(), by_priority, bounded, system: Mutex::default() }
    }

    /// The priority under which `task` is queued.
    fn priority(&self, task: &T) -> i64 {
        if self.by_priority { task.priority() } else { 0 }
    }
}

impl<T: Task> Inlet<T> for BoundedState<T> {
    fn push(&self, task: T, from: Option<WorkerId>) -> Placed {
        T::lock(&self.system).push(self.priority(&task), task);
        Placed::near(from.unwrap_or(WorkerId(0)))
    }
}

/// A bounded queue that serves only other workers.
struct RemoteHeap {
    index: usize,
    /// The level of the smallest part of the machine that holds both the thief and the queue.
    level: Level,
}

/// One worker's side of the policy.
struct BoundedQueue<T> {
    shared: Arc<BoundedState<T>>,
    worker: WorkerId,
    /// The bounded queues that serve this worker, smallest first.
    branch: Vec<usize>,
    /// The other bounded queues, nearest first.
    others: Vec<RemoteHeap>,
}

impl<T: Task> BoundedQueue<T> {
    fn new(shared: Arc<BoundedState<T>>, worker: WorkerId) -> Self {
        let serving = |worker: usize| {
            let all = shared.bounded.iter().enumerate();
            all.filter(move |(_, queue)| queue.workers.contains(&worker)).map(|(index, _)| index)
        };
        let branch: Vec<_> = serving(worker.0).collect();
        let mut seen: std::collections::HashSet<_> = branch.iter().copied().collect();
        let mut others = Vec::new();
        for Victim { worker: victim, level } in victims(&shared.crew, worker) {
            for index in serving(victim.0) {
                if seen.insert(index) {
                    others.push(RemoteHeap { index, level });
                }
            }
        }
        Self { shared, worker, branch, others }
    }
}

impl<T: Task> Queue<T> for BoundedQueue<T> {
    fn push(&mut self, task: T) -> Placed {
        let priority = self.shared.priority(&task);
        for queue in self.branch.iter().map(|&queue| &self.shared.bounded[queue]) {
            let mut tasks = T::lock(&queue.tasks);
            if tasks.len() < TASKS_PER_WORKER * queue.workers.len() {
                tasks.push(priority, task);
                return Placed::near(self.worker);
            }
        }
        self.shared.push(task, Some(self.worker))
    }

    fn pop(&mut self, _: Search) -> Option<Pick<T>> {
        let from = |queue: usize| T::lock(&self.shared.bounded[queue].tasks).pop();
        let system = || T::lock(&self.shared.system).pop().map(Pick::own);
        let steal = || {
            self.others.iter().find_map(|other| Some(Pick::stolen(from(other.index)?, other.level)))
        };
        let own = self.branch.iter().find_map(|&queue| from(queue)).map(Pick::own);
        // With a queue at every level, the system queue is the top of the worker's own branch.
        if self.branch.len() > 1 {
            own.or_else(system).or_else(steal)
        } else {
            own.or_else(steal).or_else(system)
        }
    }
}
