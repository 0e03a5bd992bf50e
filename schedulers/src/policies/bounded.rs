//! `lfq`, `pbq` and `lhq`: bounded queues that overflow towards one for the whole system.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use crossbeam_utils::CachePadded;

use super::{lock, victims};
use crate::heap::Heap;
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

macro_rules! policy {
    ($policy:ident, $name:literal, by_priority: $by_priority:expr, every_level: $every_level:expr) => {
        impl Policy for $policy {
            fn name(&self) -> &str {
                $name
            }

            fn start<T: Task>(&self, crew: &Crew) -> Scheduler<T> {
                Scheduler::new(Queues::new(crew, $by_priority, $every_level), BoundedQueue::new)
            }
        }
    };
}
policy!(Lfq, "lfq", by_priority: false, every_level: false);
policy!(Pbq, "pbq", by_priority: true, every_level: false);
policy!(Lhq, "lhq", by_priority: true, every_level: true);

struct Bounded<T> {
    workers: Range<usize>,
    tasks: CachePadded<Mutex<Heap<T>>>,
}

struct Queues<T> {
    crew: Crew,
    by_priority: bool,
    /// The workers' own, then those of ever larger parts of the machine.
    bounded: Vec<Bounded<T>>,
    system: Mutex<Heap<T>>,
}

impl<T: Task> Queues<T> {
    fn new(crew: &Crew, by_priority: bool, every_level: bool) -> Self {
        let vps =
            (0..crew.topology().vps().len()).map(|vp| crew.workers_in(neardag_topology::VpId(vp)));
        let branches =
            vps.filter(|workers| every_level && (2..crew.workers().len()).contains(&workers.len()));
        let mut served: Vec<_> =
            crew.workers().map(|worker| worker.0..worker.0 + 1).chain(branches).collect();
        served.sort_by_key(|workers| (workers.len(), workers.start));
        served.dedup();
        let bounded = served
            .into_iter()
            .map(|workers| Bounded { workers, tasks: Default::default() })
            .collect();
        Self { crew: crew.clone(), by_priority, bounded, system: Mutex::default() }
    }

    fn rank(&self, task: &T) -> i64 {
        if self.by_priority { task.priority() } else { 0 }
    }
}

impl<T: Task> Inlet<T> for Queues<T> {
    fn push(&self, task: T, from: Option<WorkerId>) -> Placed {
        lock(&self.system).push(self.rank(&task), task);
        Placed::near(from.unwrap_or(WorkerId(0)))
    }
}

struct BoundedQueue<T> {
    queues: Arc<Queues<T>>,
    worker: WorkerId,
    /// The bounded queues that serve this worker, smallest first.
    branch: Vec<usize>,
    /// The rest, nearest first.
    others: Vec<(usize, Level)>,
}

impl<T: Task> BoundedQueue<T> {
    fn new(queues: Arc<Queues<T>>, worker: WorkerId) -> Self {
        let serving = |worker: usize| {
            let all = queues.bounded.iter().enumerate();
            all.filter(move |(_, queue)| queue.workers.contains(&worker)).map(|(index, _)| index)
        };
        let branch: Vec<_> = serving(worker.0).collect();
        let mut seen: std::collections::HashSet<_> = branch.iter().copied().collect();
        let theirs = |(victim, level)| serving(victim).map(move |queue| (queue, level));
        let others = victims(&queues.crew, worker).into_iter().flat_map(theirs);
        let others = others.filter(|&(queue, _)| seen.insert(queue)).collect();
        Self { queues, worker, branch, others }
    }
}

impl<T: Task> Queue<T> for BoundedQueue<T> {
    fn push(&mut self, task: T) -> Placed {
        let rank = self.queues.rank(&task);
        for queue in self.branch.iter().map(|&queue| &self.queues.bounded[queue]) {
            let mut tasks = lock(&queue.tasks);
            if tasks.len() < TASKS_PER_WORKER * queue.workers.len() {
                tasks.push(rank, task);
                return Placed::near(self.worker);
            }
        }
        self.queues.push(task, Some(self.worker))
    }

    fn pop(&mut self, _: Search) -> Option<Pick<T>> {
        let from = |queue: usize| lock(&self.queues.bounded[queue].tasks).pop();
        let system = || lock(&self.queues.system).pop().map(Pick::own);
        let steal = || {
            self.others.iter().find_map(|&(queue, level)| Some(Pick::stolen(from(queue)?, level)))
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
