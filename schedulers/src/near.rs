//! The default policy: keep work where it became ready, and steal nearest first.
//!
//! Each worker has a deque. Each virtual process at which the crew branches has a *station*: an
//! inlet for tasks from outside, and a heap for tasks with a priority. A worker takes
//!
//! 1. the most urgent task with a positive priority, wherever it is;
//! 2. else the newest task in its deque, whose data is likeliest to be in its cache;
//! 3. else a task from the rings around it, innermost first, and the outer ones only after
//!    it has failed for a while;
//! 4. else the best task with a negative priority.

use std::iter;
use std::ops::Range;
use std::sync::Arc;

use crossbeam_deque::{Injector, Steal, Stealer, Worker};
use neardag_topology::{Crew, Level, Topology, VpId, WorkerId};

use crate::heap::{Census, Heap};
use crate::{Inlet, Pick, Placed, Policy, Queue, Scheduler, Search, Task};

/// Failed searches before a worker steals from another zone, and from a distant one. A nearer
/// worker gets a few microseconds to take the task. Not yet measured on real zones.
const OTHER_ZONE: Search = Search::after(4);
const DISTANT_ZONE: Search = Search::after(16);
/// Zones in one socket are at most 16 apart, and those in different sockets at least 20.
const DISTANT: u64 = 20;

/// The default policy, `near`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Near;

impl Policy for Near {
    fn name(&self) -> &str {
        "near"
    }

    fn start<T: Task>(&self, crew: &Crew) -> Scheduler<T> {
        let vps = branching_vps(crew);
        let deques: Vec<_> = crew.workers().map(|_| Worker::new_lifo()).collect();
        let rings: Vec<_> = crew.workers().map(|worker| rings(crew, &vps, worker)).collect();
        let shared = Arc::new(Shared {
            stations: vps.iter().map(|_| Station::new()).collect(),
            stealers: deques.iter().map(Worker::stealer).collect(),
            homes: rings.iter().map(|rings| rings[0].station).collect(),
            census: Census::default(),
        });
        let queues = crew.workers().zip(deques).zip(rings).map(|((worker, deque), rings)| {
            NearQueue { worker, deque, rings, shared: Arc::clone(&shared) }
        });
        Scheduler::new(Arc::clone(&shared), queues)
    }
}

struct Station<T> {
    inlet: Injector<T>,
    heap: Heap<T>,
}

impl<T: Task> Station<T> {
    fn new() -> Self {
        Self { inlet: Injector::new(), heap: Heap::new() }
    }
}

struct Shared<T> {
    /// In the tree's order, so that the first serves the whole crew.
    stations: Vec<Station<T>>,
    stealers: Vec<Stealer<T>>,
    /// Each worker's innermost station.
    homes: Vec<usize>,
    census: Census,
}

/// What a worker can reach by going up to one branching virtual process.
struct Ring {
    level: Level,
    /// That virtual process's own station.
    station: usize,
    /// The stations and workers that it adds to the ring inside it, nearest ids first.
    stations: [Range<usize>; 2],
    workers: [Range<usize>; 2],
    opens_at: Search,
}

/// The virtual processes whose workers are not all in one child, in the tree's order.
fn branching_vps(crew: &Crew) -> Vec<VpId> {
    let topology = crew.topology();
    let branches = |&vp: &VpId| {
        let workers = crew.workers_in(vp);
        let whole = |&child: &VpId| crew.workers_in(child) == workers;
        workers.len() > 1 && !topology.vp(vp).children.iter().any(whole)
    };
    let vps: Vec<_> = (0..topology.vps().len()).map(VpId).filter(branches).collect();
    if vps.is_empty() { vec![Topology::MACHINE] } else { vps }
}

fn rings(crew: &Crew, vps: &[VpId], worker: WorkerId) -> Vec<Ring> {
    let topology = crew.topology();
    let around = |outer: &Range<usize>, inner: &Range<usize>| {
        [inner.end..outer.end, outer.start..inner.start]
    };
    let mut inner_workers = worker.0..worker.0 + 1;
    let mut inner_stations = None;
    let mut rings = Vec::new();
    for vp in topology.ancestors(crew.vp(worker)) {
        let Ok(station) = vps.binary_search(&vp) else { continue };
        let workers = crew.workers_in(vp);
        let below = vps[station + 1..].partition_point(|&v| crew.workers_in(v).end <= workers.end);
        let stations = station + 1..station + 1 + below;
        let distance = |other| topology.distance(crew.zone(worker), crew.zone(WorkerId(other)));
        let farthest = distance(workers.start).max(distance(workers.end - 1));
        rings.push(Ring {
            level: topology.vp(vp).level,
            station,
            stations: around(&stations, &inner_stations.unwrap_or(stations.start..stations.start)),
            workers: around(&workers, &inner_workers),
            opens_at: match farthest {
                _ if farthest == distance(worker.0) => Search::FIRST,
                DISTANT.. => DISTANT_ZONE,
                _ => OTHER_ZONE,
            },
        });
        (inner_workers, inner_stations) = (workers, Some(station..stations.end));
    }
    rings
}

impl<T: Task> Inlet<T> for Arc<Shared<T>> {
    fn push(&self, task: T, from: Option<WorkerId>) -> Placed {
        let station = &self.stations[from.map_or(0, |worker| self.homes[worker.0])];
        match task.priority() {
            0 => station.inlet.push(task),
            _ => station.heap.push(task, &self.census),
        }
        Placed::near(from.unwrap_or(WorkerId(0)))
    }
}

struct NearQueue<T> {
    worker: WorkerId,
    deque: Worker<T>,
    rings: Vec<Ring>,
    shared: Arc<Shared<T>>,
}

impl<T: Task> NearQueue<T> {
    /// The best priority in any heap, with the nearest station that has it and its ring.
    fn best_heap(&self) -> Option<(i64, usize, &Ring)> {
        let mut best: Option<(i64, usize, &Ring)> = None;
        for ring in &self.rings {
            for station in iter::once(ring.station).chain(both(&ring.stations)) {
                let priority = self.shared.stations[station].heap.best();
                if priority > best.map(|best| best.0) {
                    best = priority.map(|priority| (priority, station, ring));
                }
            }
        }
        best
    }

    #[inline(never)]
    fn is_outranked(&self, priority: i64) -> bool {
        self.best_heap().is_some_and(|best| best.0 > priority)
    }

    #[inline(never)]
    fn pop_by_priority(&self, floor: i64) -> Option<Pick<T>> {
        loop {
            let (_, station, ring) = self.best_heap().filter(|best| best.0 >= floor)?;
            if let Some(task) = self.shared.stations[station].heap.pop(floor, &self.shared.census) {
                let own = station == ring.station;
                return Some(if own { Pick::own(task) } else { Pick::stolen(task, ring.level) });
            }
        }
    }

    #[inline(never)]
    fn look_outward(&self, search: Search) -> Option<Pick<T>> {
        let Shared { stations, stealers, census, .. } = &*self.shared;
        let from_inlet =
            |station: usize| insist(|| stations[station].inlet.steal_batch_and_pop(&self.deque));
        for ring in &self.rings {
            if let Some(task) = from_inlet(ring.station) {
                return Some(Pick::own(task).moving_others());
            }
            if search < ring.opens_at {
                return None;
            }
            if let Some(task) = both(&ring.stations).find_map(from_inlet) {
                return Some(Pick::stolen(task, ring.level).moving_others());
            }
            // `is_empty` is far cheaper than a steal that fails.
            let mut victims = both(&ring.workers).map(|w| &stealers[w]).filter(|s| !s.is_empty());
            if let Some(task) = victims.find_map(|victim| insist(|| victim.steal())) {
                return Some(Pick::stolen(task, ring.level));
            }
        }
        census.any().then(|| self.pop_by_priority(i64::MIN))?
    }
}

fn both([first, second]: &[Range<usize>; 2]) -> impl Iterator<Item = usize> + use<> {
    first.clone().chain(second.clone())
}

/// Repeats a steal until it wins or finds the queue empty.
fn insist<T>(steal: impl FnMut() -> Steal<T>) -> Option<T> {
    iter::repeat_with(steal).find(|outcome| !outcome.is_retry())?.success()
}

impl<T: Task> Queue<T> for NearQueue<T> {
    fn push(&mut self, task: T) -> Placed {
        if task.priority() != 0 {
            return self.shared.push(task, Some(self.worker));
        }
        self.deque.push(task);
        Placed::near(self.worker)
    }

    fn pop(&mut self, search: Search) -> Option<Pick<T>> {
        if self.shared.census.any_urgent()
            && let Some(pick) = self.pop_by_priority(1)
        {
            return Some(pick);
        }
        self.deque.pop().map(Pick::own).or_else(|| self.look_outward(search))
    }

    fn may_run_next(&mut self, task: &dyn Task) -> bool {
        let priority = task.priority();
        priority >= 0 && !(self.shared.census.any_urgent() && self.is_outranked(priority))
    }
}
