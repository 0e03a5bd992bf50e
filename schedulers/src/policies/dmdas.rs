//! `dmdas`: each task goes to the worker that is expected to finish it first.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::victims::{Victim, victims};
use crate::heap::Heap;
use crate::operation::Observe;
use crate::{
    Completion, Crew, Inlet, Pick, Placed, Policy, Queue, Scheduler, Search, Task, WorkerId,
};

/// The guess for a kind and size that has not run yet.
const UNKNOWN_NS: f64 = 10_000.0;
/// The time for a local byte at 20 GB/s; a remote one takes longer in proportion to its distance.
const LOCAL_BYTE_NS: f64 = 0.05;
/// The weight of the newest timing in a mean.
const NEWEST_WEIGHT: f64 = 0.25;
/// The model keeps at most this many names, since a program may name every task differently.
const MOST_KINDS: usize = 4096;
/// The first search that may steal. A worker steals only when a forecast has gone wrong, or its
/// victim is away.
const STEALS_FROM: Search = Search::after(64);

/// `dmdas`: the expected finish is the work queued at a worker, plus the task's own time as learned
/// for its name and size, plus the time to fetch its remote bytes. Each queue is in order of
/// priority.
#[derive(Clone, Copy, Debug, Default)]
pub struct Dmdas;

impl Policy for Dmdas {
    fn name(&self) -> &str {
        "dmdas"
    }

    fn start<T: Task>(&self, crew: &Crew) -> Scheduler<T> {
        let workers = crew.workers().map(|_| WorkerPlan {
            tasks: Heap::default(),
            queued_ns: 0.0,
            running_ns: 0.0,
        });
        let plan = Mutex::new(WorkPlan { workers: workers.collect(), model: HashMap::new() });
        let queue = |shared: Arc<DmdasState<T>>, worker| DmdasQueue {
            victims: victims(&shared.crew, worker),
            shared,
            worker,
        };
        Scheduler::new(DmdasState { crew: crew.clone(), plan }, queue).with_completions()
    }
}

/// A task, and how long it is expected to take on the worker that it was given to.
struct Assigned<T> {
    task: T,
    ns: f64,
}

/// The work that one worker has been given.
struct WorkerPlan<T> {
    tasks: Heap<Assigned<T>>,
    /// The expected time of all of `tasks`.
    queued_ns: f64,
    /// The expected time of the task that the worker is running.
    running_ns: f64,
}

impl<T> WorkerPlan<T> {
    fn pop(&mut self) -> Option<Assigned<T>> {
        let assigned = self.tasks.pop()?;
        // An empty queue starts again from zero, so that rounding errors do not add up.
        self.queued_ns = if self.tasks.is_empty() { 0.0 } else { self.queued_ns - assigned.ns };
        Some(assigned)
    }
}

/// Every worker's work, and the model of how long tasks take.
struct WorkPlan<T> {
    workers: Vec<WorkerPlan<T>>,
    /// By name, and by the number of bits in the size, the mean time.
    model: HashMap<String, HashMap<u32, f64>>,
}

struct DmdasState<T> {
    crew: Crew,
    plan: Mutex<WorkPlan<T>>,
}

struct DmdasQueue<T> {
    shared: Arc<DmdasState<T>>,
    worker: WorkerId,
    victims: Vec<Victim>,
}

/// The number of bits in `bytes`. Tasks of one name and class are taken to last equally long.
fn size_class(bytes: u64) -> u32 {
    u64::BITS - bytes.leading_zeros()
}

impl<T: Task> Inlet<T> for DmdasState<T> {
    fn push(&self, task: T, from: Option<WorkerId>) -> Placed {
        let topology = self.crew.topology();
        // By the zone that would run the task, the extra time to reach its data.
        let mut fetch_ns = vec![0.0; topology.zones().len()];
        task.for_each_datum(&mut |datum| {
            let Some(home) = datum.zone else { return };
            for (zone, ns) in fetch_ns.iter_mut().enumerate() {
                let slowdown = topology.distance(crate::ZoneId(zone), home) as f64
                    / topology.distance(home, home).max(1) as f64;
                *ns += datum.bytes as f64 * LOCAL_BYTE_NS * (slowdown - 1.0);
            }
        });
        let class = size_class(task.bytes());
        let mut plan = T::lock(&self.plan);
        let own_ns = plan
            .model
            .get(task.kind())
            .and_then(|sizes| sizes.get(&class))
            .map_or(UNKNOWN_NS, |&ns| ns);
        let task_ns = |worker| own_ns + fetch_ns[self.crew.zone(worker).0];
        let finish = |worker: WorkerId| {
            plan.workers[worker.0].queued_ns + plan.workers[worker.0].running_ns + task_ns(worker)
        };
        // `from` comes first, so that it wins a tie.
        let candidates = from.into_iter().chain(self.crew.workers());
        let best =
            candidates.min_by(|&a, &b| finish(a).total_cmp(&finish(b))).unwrap_or(WorkerId(0));
        plan.workers[best.0].queued_ns += task_ns(best);
        plan.workers[best.0].tasks.push(task.priority(), Assigned { task, ns: task_ns(best) });
        Placed::near(best)
    }
}

impl<T: Task> Queue<T> for DmdasQueue<T> {
    fn push(&mut self, task: T) -> Placed {
        self.shared.push(task, Some(self.worker))
    }

    fn pop(&mut self, search: Search) -> Option<Pick<T>> {
        let workers = &mut T::lock(&self.shared.plan).workers;
        let mut pick = workers[self.worker.0].pop().map(Pick::own);
        if pick.is_none() && search >= STEALS_FROM {
            pick = self.victims.iter().find_map(|victim| {
                Some(Pick::stolen(workers[victim.worker.0].pop()?, victim.level))
            });
        }
        workers[self.worker.0].running_ns = pick.as_ref().map_or(0.0, |pick| pick.task.ns);
        Some(pick?.map(|assigned| assigned.task))
    }

    fn completed(&mut self, task: &Completion<'_>) {
        let ns = task.took.as_nanos() as f64;
        let mut plan = T::lock(&self.shared.plan);
        plan.workers[self.worker.0].running_ns = 0.0;
        if !plan.model.contains_key(task.kind) && plan.model.len() < MOST_KINDS {
            plan.model.insert(task.kind.to_owned(), HashMap::new());
        }
        if let Some(sizes) = plan.model.get_mut(task.kind) {
            let mean = sizes.entry(size_class(task.bytes)).or_insert(ns);
            *mean += NEWEST_WEIGHT * (ns - *mean);
        }
    }
}
