//! `dmdas`: each task goes to the worker that is expected to finish it first.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::{lock, victims};
use crate::heap::Heap;
use crate::{
    Completion, Crew, Inlet, Level, Pick, Placed, Policy, Queue, Scheduler, Search, Task, WorkerId,
};

/// The guess for a kind and size that has not run yet.
const UNKNOWN_NS: f64 = 10_000.0;
/// The time for a local byte at 20 GB/s; a remote one takes longer in proportion to its distance.
const LOCAL_BYTE_NS: f64 = 0.05;
/// The weight of the newest timing in a mean.
const NEWEST_WEIGHT: f64 = 0.25;
/// Programs that name every task differently would otherwise grow the model without end.
const MOST_KINDS: usize = 4096;
/// A worker steals only when a forecast has gone wrong, or its victim is away.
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
        let lanes = crew.workers().map(|_| Lane {
            tasks: Heap::default(),
            queued_ns: 0.0,
            running_ns: 0.0,
        });
        let state = Mutex::new(State { lanes: lanes.collect(), model: HashMap::new() });
        let queue = |shared: Arc<Shared<T>>, worker| DmdasQueue {
            victims: victims(&shared.crew, worker),
            shared,
            worker,
        };
        Scheduler::new(Shared { crew: crew.clone(), state }, queue).with_completions()
    }
}

struct Lane<T> {
    /// Each with its expected time.
    tasks: Heap<(T, f64)>,
    queued_ns: f64,
    running_ns: f64,
}

struct State<T> {
    lanes: Vec<Lane<T>>,
    /// By name, and by the number of bits in the size, the mean time.
    model: HashMap<String, HashMap<u32, f64>>,
}

struct Shared<T> {
    crew: Crew,
    state: Mutex<State<T>>,
}

struct DmdasQueue<T> {
    shared: Arc<Shared<T>>,
    worker: WorkerId,
    victims: Vec<(usize, Level)>,
}

fn size_class(bytes: u64) -> u32 {
    u64::BITS - bytes.leading_zeros()
}

impl<T: Task> Inlet<T> for Shared<T> {
    fn push(&self, task: T, from: Option<WorkerId>) -> Placed {
        let topology = self.crew.topology();
        let mut fetch_ns = vec![0.0; topology.zones().len()];
        task.for_each_datum(&mut |datum| {
            let Some(home) = datum.zone else { return };
            for (zone, ns) in fetch_ns.iter_mut().enumerate() {
                let slowdown = topology.distance(crate::ZoneId(zone), home) as f64
                    / topology.distance(home, home).max(1) as f64;
                *ns += datum.bytes as f64 * LOCAL_BYTE_NS * (slowdown - 1.0);
            }
        });
        let (class, mut state) = (size_class(task.bytes()), lock(&self.state));
        let own_ns = state
            .model
            .get(task.kind())
            .and_then(|sizes| sizes.get(&class))
            .map_or(UNKNOWN_NS, |&ns| ns);
        let task_ns = |worker| own_ns + fetch_ns[self.crew.zone(worker).0];
        let finish = |worker: WorkerId| {
            state.lanes[worker.0].queued_ns + state.lanes[worker.0].running_ns + task_ns(worker)
        };
        let candidates = from.into_iter().chain(self.crew.workers());
        let best =
            candidates.min_by(|&a, &b| finish(a).total_cmp(&finish(b))).unwrap_or(WorkerId(0));
        state.lanes[best.0].queued_ns += task_ns(best);
        state.lanes[best.0].tasks.push(task.priority(), (task, task_ns(best)));
        Placed::near(best)
    }
}

impl<T: Task> Queue<T> for DmdasQueue<T> {
    fn push(&mut self, task: T) -> Placed {
        self.shared.push(task, Some(self.worker))
    }

    fn pop(&mut self, search: Search) -> Option<Pick<T>> {
        let lanes = &mut lock(&self.shared.state).lanes;
        let mut take = |worker: usize| {
            let (task, ns) = lanes[worker].tasks.pop()?;
            lanes[worker].queued_ns =
                if lanes[worker].tasks.len() == 0 { 0.0 } else { lanes[worker].queued_ns - ns };
            Some((task, ns))
        };
        let pick = take(self.worker.0).map(Pick::own).or_else(|| {
            let mut victims = self.victims.iter().take_while(|_| search >= STEALS_FROM);
            victims.find_map(|&(victim, level)| Some(Pick::stolen(take(victim)?, level)))
        });
        lanes[self.worker.0].running_ns = pick.as_ref().map_or(0.0, |pick| pick.task.1);
        pick.map(|pick| pick.map(|(task, _)| task))
    }

    fn completed(&mut self, task: &Completion<'_>) {
        let (ns, mut state) = (task.took.as_nanos() as f64, lock(&self.shared.state));
        state.lanes[self.worker.0].running_ns = 0.0;
        if !state.model.contains_key(task.kind) && state.model.len() < MOST_KINDS {
            state.model.insert(task.kind.to_owned(), HashMap::new());
        }
        if let Some(sizes) = state.model.get_mut(task.kind) {
            let mean = sizes.entry(size_class(task.bytes)).or_insert(ns);
            *mean += NEWEST_WEIGHT * (ns - *mean);
        }
    }
}
