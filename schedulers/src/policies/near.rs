//! The default policy: send a task to its data, and steal nearest first.
//!
//! A task whose data lie on some zone is *heavy*, and waits in one line for that whole zone. Any
//! other is *light*, and stays where it became ready, in its worker's deque. Each zone, and each L3
//! at which a zone's workers branch, has a *station*: an inlet for light tasks from outside, and a
//! heap for those with a priority. A worker takes
//!
//! 1. the most urgent task with a positive priority that is light or of its own zone; or, if there
//!    is none, of any zone. Keeping one order across zones made a graph in which every task has a
//!    priority 1.9× slower in simulation. A slow core leaves these to a fast one that is idle;
//! 2. else the oldest heavy task of its zone. Taking the newest let some chains run ahead while
//!    others were left for a narrow end, which cost up to 7% in simulation;
//! 3. else the newest task in its deque, whose data is likeliest to be in its cache;
//! 4. else a task from the rings around it: its L3, its zone, and the other zones by distance. It
//!    goes farther only after it has failed for longer, and there takes light tasks first;
//! 5. else the best task with a negative priority.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use crossbeam_deque::{Injector, Stealer, Worker};
use crossbeam_utils::CachePadded;
use neardag_topology::{Crew, Level, VpId, WorkerId, ZoneId};

use super::{insist, level_between};
use crate::heap::{Census, SharedHeap};
use crate::{Inlet, Pick, Placed, Policy, Queue, Scheduler, Search, Task};

/// A thief fails this many searches, of about 0.15 µs each, per four units of distance beyond the
/// local one before it takes a light task, and a heavy one. So it waits 2 µs for a heavy task in its
/// own socket and 25 µs for one in another. Simulated, a wavefront took 1.7× as long with no wait
/// for heavy tasks. Not measured on real zones.
const PATIENCE: [u64; 2] = [1, 32];
/// It has tried everywhere well before it sleeps.
const MOST_PATIENCE: u64 = 256;

/// More go to the station, since a deque would allocate each time that it grew and shrank.
const DEQUE_TASKS: usize = 64;

/// After this many tasks in a row, a chain goes to the back of its zone's line if a few tasks wait.
/// Otherwise three chains on two workers would take as long as four.
const LONGEST_TURN: u32 = 16;
/// With more waiting, the last chains matter little, and a turn would only cool the cache.
const FEW_PER_WORKER: usize = 2;

const LIGHT: usize = 0;
const HEAVY: usize = 1;

/// The default policy, `near`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Near;

/// `isolated`: as [`Near`], but no task is stolen from another zone.
#[derive(Clone, Copy, Debug, Default)]
pub struct Isolated;

impl Policy for Near {
    fn name(&self) -> &str {
        "near"
    }

    fn start<T: Task>(&self, crew: &Crew) -> Scheduler<T> {
        Scheduler::new(Shared::new(crew, false), NearQueue::new)
    }
}

impl Policy for Isolated {
    fn name(&self) -> &str {
        "isolated"
    }

    fn start<T: Task>(&self, crew: &Crew) -> Scheduler<T> {
        Scheduler::new(Shared::new(crew, true), NearQueue::new)
    }
}

struct Station<T> {
    zone: ZoneId,
    /// The L3 that it serves; `None` for a zone's own station.
    l3: Option<VpId>,
    workers: Vec<WorkerId>,
    /// For either kind of task. Only a zone's own station has heavy ones.
    inlets: [Injector<T>; 2],
    heaps: [SharedHeap<T>; 2],
}

struct Shared<T> {
    crew: Crew,
    isolated: bool,
    /// Whether there are zones to choose between.
    weighs: bool,
    stations: Vec<Station<T>>,
    /// By zone, its station. That of a zone without workers is never asked for.
    of_zone: Vec<usize>,
    /// By worker, its innermost station.
    homes: Vec<usize>,
    stealers: Vec<OnceLock<Stealer<T>>>,
    census: Census,
    /// The workers on the fastest kind of core, unless all are; and how many of them are idle.
    fast: Vec<WorkerId>,
    fast_and_idle: CachePadded<AtomicUsize>,
    /// Deals out the light tasks from outside that `isolated` would otherwise keep on one zone.
    turn: AtomicUsize,
}

impl<T: Task> Shared<T> {
    fn new(crew: &Crew, isolated: bool) -> Self {
        let topology = crew.topology();
        let l3_of = |worker| {
            topology.ancestors(crew.vp(worker)).find(|&vp| topology.vp(vp).level == Level::L3)
        };
        let (mut stations, mut of_zone) = (Vec::new(), vec![0; topology.zones().len()]);
        let mut homes = vec![0; crew.workers().len()];
        for zone in crew.zones() {
            of_zone[zone.0] = stations.len();
            let all: Vec<_> = crew.workers_of(zone).collect();
            let l3s = all
                .chunk_by(|&a, &b| l3_of(a) == l3_of(b))
                .filter(|l3| (2..all.len()).contains(&l3.len()));
            for (l3, workers) in
                [(None, &all[..])].into_iter().chain(l3s.map(|l3| (l3_of(l3[0]), l3)))
            {
                workers.iter().for_each(|worker| homes[worker.0] = stations.len());
                let (workers, inlets) = (workers.to_vec(), Default::default());
                stations.push(Station {
                    zone,
                    l3,
                    workers,
                    inlets,
                    heaps: [(); 2].map(|()| SharedHeap::new()),
                });
            }
        }
        let kind = |worker| topology.cores()[crew.core(worker).0].kind;
        let fastest = crew.workers().map(kind).max();
        let mut fast: Vec<_> = crew.workers().filter(|&w| Some(kind(w)) == fastest).collect();
        fast.truncate(if fast.len() < homes.len() { fast.len() } else { 0 });
        Self {
            fast,
            fast_and_idle: CachePadded::default(),
            crew: crew.clone(),
            isolated,
            weighs: crew.zones().len() > 1,
            stations,
            of_zone,
            homes,
            stealers: crew.workers().map(|_| OnceLock::new()).collect(),
            census: Census::default(),
            turn: 0.into(),
        }
    }

    #[inline]
    fn best_zone(&self, task: &(impl Task + ?Sized)) -> Option<ZoneId> {
        if self.weighs { task.best_zone() } else { None }
    }

    #[inline]
    fn placed(&self, worker: WorkerId) -> Placed {
        if self.isolated { Placed::in_zone_of(worker) } else { Placed::near(worker) }
    }

    /// Puts a heavy task in its zone's station, and a light one in the home station of `from`.
    #[inline(never)]
    fn send(&self, task: T, zone: Option<ZoneId>, from: WorkerId) -> Placed {
        let station = &self.stations[zone.map_or(self.homes[from.0], |zone| self.of_zone[zone.0])];
        let is_there = |&worker: &WorkerId| self.crew.zone(worker) == station.zone;
        let priority = task.priority();
        match priority {
            0 => station.inlets[usize::from(zone.is_some())].push(task),
            _ => station.heaps[usize::from(zone.is_some())].push(priority, task, &self.census),
        }
        let wanted = |_: &WorkerId| priority > 0 && self.fast_and_idle.load(Relaxed) > 0;
        match self.fast.iter().copied().find(is_there).filter(wanted) {
            Some(fast) => self.placed(fast).insisting(),
            None => self.placed(Some(from).filter(is_there).unwrap_or(station.workers[0])),
        }
    }
}

impl<T: Task> Inlet<T> for Shared<T> {
    fn push(&self, task: T, from: Option<WorkerId>) -> Placed {
        let from = match from {
            _ if self.isolated => WorkerId(self.turn.fetch_add(1, Relaxed) % self.homes.len()),
            from => from.unwrap_or(WorkerId(0)),
        };
        let zone = self.best_zone(&task);
        self.send(task, zone, from)
    }
}

/// Queues that are equally far from a worker.
struct Ring {
    /// What holds both the worker and them.
    level: Level,
    /// A station that the worker belongs to, from which taking is no steal.
    own: Option<usize>,
    stations: Vec<usize>,
    /// The station whose workers these are, and where among them to start.
    workers_of: usize,
    first: usize,
    /// The search from which a task of either kind may be taken.
    opens_at: [Search; 2],
}

fn rings<T>(shared: &Shared<T>, worker: WorkerId) -> Vec<Ring> {
    let Shared { crew, stations, .. } = shared;
    let (home, own_zone) = (shared.homes[worker.0], crew.zone(worker));
    let distance = |zone| {
        crew.topology()
            .distance(own_zone, zone)
            .saturating_sub(crew.topology().distance(own_zone, own_zone))
    };
    let ring = |main: usize| {
        let Station { zone, l3, workers, .. } = &stations[main];
        let inside = |&s: &usize| s == main || (l3.is_none() && stations[s].zone == *zone);
        let own = Some(main).filter(|_| *zone == own_zone);
        // Thieves start at different places, so that they do not all meet at one victim.
        let first = workers.binary_search(&worker).map_or(worker.0, |place| place + 1);
        let widest = |end: &WorkerId| crew.common_vp(worker, *end);
        let vp = workers.first().map(widest).min(workers.last().map(widest));
        Ring {
            level: vp
                .map_or(level_between(crew, worker, worker), |vp| crew.topology().vp(vp).level),
            own,
            stations: (0..stations.len())
                .filter(inside)
                .filter(|&s| s != home && Some(s) != own)
                .collect(),
            workers_of: main,
            first: first % workers.len(),
            opens_at: PATIENCE.map(|patience| match own {
                Some(_) => Search::FIRST,
                None => Search::after(
                    distance(*zone).max(1).saturating_mul(patience).div_ceil(4).min(MOST_PATIENCE)
                        as u32,
                ),
            }),
        }
    };
    let mut zones = crew.zones();
    zones.retain(|&zone| zone == own_zone || !shared.isolated);
    zones.sort_by_key(|&zone| (zone != own_zone, distance(zone), zone.0.abs_diff(own_zone.0)));
    let l3 = Some(home).filter(|&home| stations[home].l3.is_some());
    l3.into_iter().chain(zones.into_iter().map(|zone| shared.of_zone[zone.0])).map(ring).collect()
}

/// A heap whose first task has this priority.
#[derive(Clone, Copy)]
struct Lead<'q> {
    priority: i64,
    station: usize,
    kind: usize,
    ring: &'q Ring,
}

/// How a worker's core compares with the others'.
#[derive(Clone, Copy, PartialEq)]
enum Pace {
    Even,
    Slow,
    Fast { idle: bool },
}

struct NearQueue<T> {
    worker: WorkerId,
    zone: ZoneId,
    deque: Worker<T>,
    pace: Pace,
    /// How many more tasks may run next before others get their turn; zero once one has been refused.
    turn: u32,
    rings: Vec<Ring>,
    shared: Arc<Shared<T>>,
}

impl<T: Task> NearQueue<T> {
    fn new(shared: Arc<Shared<T>>, worker: WorkerId) -> Self {
        let deque = Worker::new_lifo();
        shared.stealers[worker.0].get_or_init(|| deque.stealer());
        let slow = if shared.fast.is_empty() { Pace::Even } else { Pace::Slow };
        let pace = if shared.fast.contains(&worker) { Pace::Fast { idle: false } } else { slow };
        Self {
            worker,
            zone: shared.crew.zone(worker),
            deque,
            pace,
            turn: LONGEST_TURN,
            rings: rings(&shared, worker),
            shared,
        }
    }

    /// The best priority in the heaps of a kind in `rings`, at the nearest station that has it.
    fn best_of<'q>(&self, rings: &'q [Ring], kind: usize) -> Option<Lead<'q>> {
        let mut best: Option<Lead<'_>> = None;
        for ring in rings {
            for &station in ring.own.iter().chain(&ring.stations) {
                let priority = self.shared.stations[station].heaps[kind].best();
                if priority > best.map(|best| best.priority) {
                    best = priority.map(|priority| Lead { priority, station, kind, ring });
                }
            }
        }
        best
    }

    /// The heap to take from, of those whose best is at least `floor`.
    fn best_heap(&self, floor: i64) -> Option<Lead<'_>> {
        let counts = |lead: &Lead<'_>| lead.priority >= floor;
        let light = self.best_of(&self.rings, LIGHT).filter(counts);
        if !self.shared.weighs {
            return light;
        }
        let (inside, outside) = self.rings_inside_and_outside();
        let heavy = self.best_of(inside, HEAVY).filter(counts);
        let at_hand = light.into_iter().chain(heavy).max_by_key(|lead| lead.priority);
        at_hand.or_else(|| self.best_of(outside, HEAVY).filter(counts))
    }

    fn rings_inside_and_outside(&self) -> (&[Ring], &[Ring]) {
        self.rings.split_at(self.rings.partition_point(|ring| ring.own.is_some()))
    }

    /// Whether `task` belongs on this zone, and no waiting task outranks it.
    #[inline(never)]
    fn nothing_is_better_than(&self, task: &dyn Task) -> bool {
        let priority = task.priority();
        priority >= 0
            && !(priority > 0 && self.gives_way())
            && !(self.shared.census.any_urgent() && self.is_outranked(priority))
            && self.shared.best_zone(task).is_none_or(|zone| zone == self.zone)
    }

    /// Whether an urgent task had better go to a faster core.
    fn gives_way(&self) -> bool {
        self.pace == Pace::Slow && self.shared.fast_and_idle.load(Relaxed) > 0
    }

    #[inline(never)]
    fn is_outranked(&self, priority: i64) -> bool {
        // Another zone's heavy task outranks only a task that has no priority.
        let is_ours = |lead: &Lead<'_>| lead.kind == LIGHT || lead.ring.own.is_some();
        self.best_heap(1)
            .is_some_and(|lead| lead.priority > priority && (priority == 0 || is_ours(&lead)))
    }

    #[inline(never)]
    fn pop_by_priority(&self, floor: i64) -> Option<Pick<T>> {
        loop {
            let Lead { station, kind, ring, .. } = self.best_heap(floor)?;
            if let Some(task) =
                self.shared.stations[station].heaps[kind].pop(floor, &self.shared.census)
            {
                let own = Some(station) == ring.own;
                return Some(if own { Pick::own(task) } else { Pick::stolen(task, ring.level) });
            }
        }
    }

    /// Takes a task of one kind from a ring.
    fn take(&self, ring: &Ring, kind: usize) -> Option<Pick<T>> {
        let Shared { stations, stealers, .. } = &*self.shared;
        // `is_empty` is far cheaper than a steal that fails.
        let inlet = |station: usize| {
            Some(&stations[station].inlets[kind]).filter(|inlet| !inlet.is_empty())
        };
        let batch = |inlet: &Injector<T>| insist(|| inlet.steal_batch_and_pop(&self.deque));
        if let Some(task) = ring.own.filter(|_| kind == LIGHT).and_then(inlet).and_then(batch) {
            return Some(Pick::own(task).moving_others());
        }
        // Only one at a time, so that tasks leave their zone no sooner than they must.
        let mut inlets = ring.stations.iter().copied().filter_map(inlet);
        let (later, sooner) = stations[ring.workers_of].workers.split_at(ring.first);
        let victims = sooner.iter().chain(later).take_while(|_| kind == LIGHT);
        let mut deques =
            victims.filter_map(|victim| stealers[victim.0].get()).filter(|d| !d.is_empty());
        let stolen = inlets.find_map(|inlet| insist(|| inlet.steal()));
        let stolen = stolen.or_else(|| deques.find_map(|deque| insist(|| deque.steal())));
        stolen.map(|task| Pick::stolen(task, ring.level))
    }

    /// The inlets of this worker's zone.
    fn lines(&self) -> &[Injector<T>; 2] {
        &self.shared.stations[self.shared.of_zone[self.zone.0]].inlets
    }

    /// Whether a chain that has had its turn is to give way to other tasks.
    #[inline(never)]
    fn ends_turn(&mut self, task: &dyn Task) -> bool {
        let home = &self.shared.stations[self.shared.homes[self.worker.0]].inlets[LIGHT];
        let waiting = self.lines().iter().chain([home]).map(Injector::len).sum::<usize>();
        let few = 1..=FEW_PER_WORKER * self.shared.homes.len();
        let yields = task.priority() == 0 && few.contains(&(waiting + self.deque.len()));
        self.turn = if yields { 0 } else { LONGEST_TURN };
        self.turn == 0
    }

    #[inline(never)]
    fn pop_heavy(&self) -> Option<T> {
        let line = &self.lines()[HEAVY];
        (!line.is_empty()).then(|| insist(|| line.steal()))?
    }

    #[inline(never)]
    fn look_outward(&self, search: Search) -> Option<Pick<T>> {
        let (inside, outside) = self.rings_inside_and_outside();
        let at_home = || inside.iter().find_map(|ring| self.take(ring, LIGHT));
        let abroad = |kind: usize| {
            let mut open = outside.iter().take_while(|ring| search >= ring.opens_at[kind]);
            open.find_map(|ring| self.take(ring, kind))
        };
        let last_resort = || {
            let everywhere = outside.last().is_none_or(|ring| search >= ring.opens_at[HEAVY]);
            let at_hand = || self.best_heap(i64::MIN).is_some_and(|lead| lead.ring.own.is_some());
            (self.shared.census.any() && (everywhere || at_hand()) && !self.holds_back(search))
                .then(|| self.pop_by_priority(i64::MIN))?
        };
        at_home().or_else(|| abroad(LIGHT)).or_else(|| abroad(HEAVY)).or_else(last_resort)
    }

    /// A fast core may fail to come, so a slow one gives way only for as long as waking takes.
    fn holds_back(&self, search: Search) -> bool {
        self.gives_way() && search < Search::after(MOST_PATIENCE as u32)
    }

    #[inline]
    fn find(&self, search: Search) -> Option<Pick<T>> {
        if self.shared.census.any_urgent()
            && !self.holds_back(search)
            && let Some(pick) = self.pop_by_priority(1)
        {
            return Some(pick);
        }
        let own = self.shared.weighs.then(|| self.pop_heavy()).flatten();
        own.or_else(|| self.deque.pop()).map(Pick::own).or_else(|| self.look_outward(search))
    }
}

impl<T: Task> Queue<T> for NearQueue<T> {
    fn push(&mut self, task: T) -> Placed {
        let zone = self.shared.best_zone(&task);
        if zone.is_some() || task.priority() != 0 || self.deque.len() >= DEQUE_TASKS {
            return self.shared.send(task, zone, self.worker);
        }
        match self.turn {
            0 => self.lines()[LIGHT].push(task),
            _ => self.deque.push(task),
        }
        self.shared.placed(self.worker)
    }

    fn pop(&mut self, search: Search) -> Option<Pick<T>> {
        let pick = self.find(search);
        self.turn = LONGEST_TURN;
        if self.pace == (Pace::Fast { idle: pick.is_some() }) {
            self.pace = Pace::Fast { idle: pick.is_none() };
            let change = if pick.is_none() { 1 } else { 1_usize.wrapping_neg() };
            self.shared.fast_and_idle.fetch_add(change, Relaxed);
        }
        pick
    }

    fn may_run_next(&mut self, task: &dyn Task) -> bool {
        if self.turn > 1 {
            self.turn -= 1;
        } else if self.ends_turn(task) {
            return false;
        }
        if self.shared.weighs || self.shared.census.any_urgent() || self.pace == Pace::Slow {
            return self.nothing_is_better_than(task);
        }
        task.priority() >= 0
    }
}
