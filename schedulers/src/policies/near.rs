//! The default policy: send a task to its data, and steal nearest first.
//!
//! A task whose data lie on some zone is *heavy*, and waits in one queue for that whole zone. Any
//! other task is *light*, and stays where it became ready, in its worker's deque. Each zone, and
//! each L3 at which a zone's workers branch, has a *queue group*: an injector for tasks from
//! outside, and a heap for tasks with a priority. A worker takes
//!
//! 1. the most urgent task with a positive priority that is light or of its own zone; or, if there
//!    is none, of any zone. Keeping one order across zones made a graph in which every task has a
//!    priority 1.9× slower in simulation. A slow core leaves these to a fast one that is idle;
//! 2. else the oldest heavy task of its zone. Taking the newest let some chains run ahead while
//!    others were left for a narrow end, which cost up to 7% in simulation;
//! 3. else the newest task in its deque, whose data is likeliest to be in its cache;
//! 4. else a task from the *rings* around it: its L3, its zone, and the other zones by distance. A
//!    worker goes farther only after it has failed for longer, and there takes light tasks first;
//! 5. else the best task with a negative priority.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use crossbeam_deque::{Injector, Stealer, Worker};
use crossbeam_utils::CachePadded;
use neardag_topology::{Crew, Level, VpId, WorkerId, ZoneId};

use super::victims::level_between;
use crate::heap::{HeapCounts, SharedHeap};
use crate::sync::retry_steal;
use crate::{Inlet, Pick, Placed, Policy, Queue, Scheduler, Search, Task};

/// The two weights of task, as indices of the arrays that have an entry for each.
const LIGHT: usize = 0;
const HEAVY: usize = 1;

/// By weight, how many searches a thief must fail, per four units of distance beyond the local one,
/// before it takes a task from another zone. A search takes about 0.15 µs, so a thief waits 2 µs for
/// a heavy task in its own socket and 25 µs for one in another. Simulated, a wavefront took 1.7× as
/// long with no wait for heavy tasks. Not measured on real zones.
const PATIENCE: [u64; 2] = [1, 32];
/// The most searches that a thief waits for, so that it has tried everywhere well before it sleeps.
const MOST_PATIENCE: u32 = 256;

/// A worker's deque holds this many tasks. Further ones go to its queue group, since a deque would
/// allocate each time that it grew and shrank.
const DEQUE_TASKS: usize = 64;

/// After this many tasks in a row, a chain goes to the back of its zone's injector if a few tasks
/// wait. Otherwise three chains on two workers would take as long as four.
const TIME_SLICE_TASKS: u32 = 16;
/// A chain yields only to this many waiting tasks per worker. With more waiting, the last chains
/// matter little, and yielding would only cool the cache.
const FEW_PER_WORKER: usize = 2;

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
        Scheduler::new(NearState::new(crew, Stealing::AcrossZones), NearQueue::new)
    }
}

impl Policy for Isolated {
    fn name(&self) -> &str {
        "isolated"
    }

    fn start<T: Task>(&self, crew: &Crew) -> Scheduler<T> {
        Scheduler::new(NearState::new(crew, Stealing::WithinZone), NearQueue::new)
    }
}

/// How far a thief may go.
#[derive(Clone, Copy, PartialEq)]
enum Stealing {
    AcrossZones,
    WithinZone,
}

/// The queues that the workers of one zone, or of one L3, share.
struct QueueGroup<T> {
    zone: ZoneId,
    /// The L3 that the group serves; `None` for a zone's own group.
    l3: Option<VpId>,
    workers: Vec<WorkerId>,
    /// By weight, the tasks of priority zero. Only a zone's own group has heavy tasks.
    injectors: [Injector<T>; 2],
    /// By weight, the tasks of any other priority.
    heaps: [SharedHeap<T>; 2],
}

/// What all workers share.
struct NearState<T> {
    crew: Crew,
    stealing: Stealing,
    /// Whether there are zones to choose between. If not, every task is light.
    has_several_zones: bool,
    groups: Vec<QueueGroup<T>>,
    /// By zone, the index of its own group. A zone without workers is never looked up.
    zone_groups: Vec<usize>,
    /// By worker, the index of its innermost group.
    home_groups: Vec<usize>,
    stealers: Vec<OnceLock<Stealer<T>>>,
    heap_counts: HeapCounts,
    /// The workers on the fastest kind of core; empty if all cores are of one kind.
    fast_workers: Vec<WorkerId>,
    /// How many of `fast_workers` found nothing in their last search. It is only a hint.
    idle_fast_workers: CachePadded<AtomicUsize>,
    /// Deals out the light tasks from outside that `isolated` would otherwise keep on one zone.
    round_robin: AtomicUsize,
}

/// The workers on the fastest kind of core, or none if every worker is on that kind.
fn fast_workers(crew: &Crew) -> Vec<WorkerId> {
    let kind = |worker| crew.topology().cores()[crew.core(worker).0].kind;
    let fastest = crew.workers().map(kind).max();
    let fast: Vec<_> = crew.workers().filter(|&worker| Some(kind(worker)) == fastest).collect();
    if fast.len() < crew.workers().len() { fast } else { Vec::new() }
}

/// The L3 above `worker`, if the machine has any.
fn l3_of(crew: &Crew, worker: WorkerId) -> Option<VpId> {
    let topology = crew.topology();
    topology.ancestors(crew.vp(worker)).find(|&vp| topology.vp(vp).level == Level::L3)
}

impl<T: Task> NearState<T> {
    fn new(crew: &Crew, stealing: Stealing) -> Self {
        let mut state = Self {
            crew: crew.clone(),
            stealing,
            has_several_zones: crew.zones().len() > 1,
            groups: Vec::new(),
            zone_groups: vec![0; crew.topology().zones().len()],
            home_groups: vec![0; crew.workers().len()],
            stealers: crew.workers().map(|_| OnceLock::new()).collect(),
            heap_counts: HeapCounts::default(),
            fast_workers: fast_workers(crew),
            idle_fast_workers: CachePadded::default(),
            round_robin: AtomicUsize::new(0),
        };
        for zone in crew.zones() {
            let in_zone: Vec<_> = crew.workers_of(zone).collect();
            state.zone_groups[zone.0] = state.groups.len();
            state.add_group(zone, None, &in_zone);
            for in_l3 in in_zone.chunk_by(|&a, &b| l3_of(crew, a) == l3_of(crew, b)) {
                // A group for a lone worker, or for the whole zone again, would bring nothing nearer.
                if (2..in_zone.len()).contains(&in_l3.len()) {
                    state.add_group(zone, l3_of(crew, in_l3[0]), in_l3);
                }
            }
        }
        state
    }

    /// Adds a queue group, and makes it the home group of `workers`.
    fn add_group(&mut self, zone: ZoneId, l3: Option<VpId>, workers: &[WorkerId]) {
        debug_assert!(!workers.is_empty());
        for worker in workers {
            self.home_groups[worker.0] = self.groups.len();
        }
        self.groups.push(QueueGroup {
            zone,
            l3,
            workers: workers.to_vec(),
            injectors: [Injector::new(), Injector::new()],
            heaps: [SharedHeap::new(), SharedHeap::new()],
        });
    }

    /// The zone that makes `task` heavy, if any.
    #[inline]
    fn best_zone(&self, task: &(impl Task + ?Sized)) -> Option<ZoneId> {
        if self.has_several_zones { task.best_zone() } else { None }
    }

    /// Tells the runtime that a task waits near `worker`.
    #[inline]
    fn placed(&self, worker: WorkerId) -> Placed {
        match self.stealing {
            Stealing::AcrossZones => Placed::near(worker),
            Stealing::WithinZone => Placed::in_zone_of(worker),
        }
    }

    /// Puts a heavy task in the group of its `zone`, and a light one in the home group of `from`.
    #[inline(never)]
    fn push_to_group(&self, task: T, zone: Option<ZoneId>, from: WorkerId) -> Placed {
        let group = match zone {
            Some(zone) => &self.groups[self.zone_groups[zone.0]],
            None => &self.groups[self.home_groups[from.0]],
        };
        let weight = if zone.is_some() { HEAVY } else { LIGHT };
        let priority = task.priority();
        if priority == 0 {
            group.injectors[weight].push(task);
        } else {
            group.heaps[weight].push(priority, task, &self.heap_counts);
        }

        let is_in_zone = |&worker: &WorkerId| self.crew.zone(worker) == group.zone;
        // Slow cores leave an urgent task to an idle fast one, which must therefore be woken.
        if priority > 0
            && let Some(fast) = self.fast_workers.iter().copied().find(is_in_zone)
            && self.idle_fast_workers.load(Relaxed) > 0
        {
            return self.placed(fast).insisting();
        }
        self.placed(if is_in_zone(&from) { from } else { group.workers[0] })
    }
}

impl<T: Task> Inlet<T> for NearState<T> {
    fn push(&self, task: T, from: Option<WorkerId>) -> Placed {
        let from = match self.stealing {
            Stealing::AcrossZones => from.unwrap_or(WorkerId(0)),
            Stealing::WithinZone => {
                WorkerId(self.round_robin.fetch_add(1, Relaxed) % self.home_groups.len())
            }
        };
        let zone = self.best_zone(&task);
        self.push_to_group(task, zone, from)
    }
}

/// The queues that are equally far from one worker.
struct Ring {
    /// The level of the smallest part of the machine that holds both the worker and these queues.
    level: Level,
    /// A group that the worker belongs to, from which taking is no steal. Only the rings inside the
    /// worker's zone have one.
    own_group: Option<usize>,
    /// The groups to steal from.
    other_groups: Vec<usize>,
    /// The group whose workers' deques are in the ring.
    victims_group: usize,
    /// Where among the workers of `victims_group` to start stealing.
    first_victim: usize,
    /// By weight, the first search that may take a task from the ring.
    opens_at: [Search; 2],
}

impl<T> NearState<T> {
    /// How much farther `zone` is from `worker` than the worker's own zone.
    fn extra_distance(&self, worker: WorkerId, zone: ZoneId) -> u64 {
        let topology = self.crew.topology();
        let own_zone = self.crew.zone(worker);
        topology.distance(own_zone, zone).saturating_sub(topology.distance(own_zone, own_zone))
    }

    /// The rings around `worker`, nearest first.
    fn rings(&self, worker: WorkerId) -> Vec<Ring> {
        let own_zone = self.crew.zone(worker);
        let mut zones = self.crew.zones();
        zones.retain(|&zone| zone == own_zone || self.stealing == Stealing::AcrossZones);
        zones.sort_by_key(|&zone| {
            (zone != own_zone, self.extra_distance(worker, zone), zone.0.abs_diff(own_zone.0))
        });

        let mut rings = Vec::new();
        let home = self.home_groups[worker.0];
        if self.groups[home].l3.is_some() {
            rings.push(self.ring(worker, home));
        }
        for zone in zones {
            rings.push(self.ring(worker, self.zone_groups[zone.0]));
        }
        rings
    }

    /// The ring that the group `main`, and the groups inside it, form around `worker`.
    fn ring(&self, worker: WorkerId, main: usize) -> Ring {
        let Self { crew, groups, .. } = self;
        let QueueGroup { zone, l3, workers, .. } = &groups[main];
        let own_group = (*zone == crew.zone(worker)).then_some(main);
        let is_inside =
            |group: usize| group == main || (l3.is_none() && groups[group].zone == *zone);
        let is_own = |group| group == self.home_groups[worker.0] || Some(group) == own_group;
        // Thieves start at different places, so that they do not all meet at one victim.
        let first_victim = workers.binary_search(&worker).map_or(worker.0, |place| place + 1);
        // Workers are numbered in the tree's order, so the farthest is at one end. Of two ancestors,
        // the wider has the lower number.
        let ancestor = |end: &WorkerId| crew.common_vp(worker, *end);
        let level = match workers.first().map(ancestor).min(workers.last().map(ancestor)) {
            Some(widest) => crew.topology().vp(widest).level,
            None => level_between(crew, worker, worker),
        };
        let opens_at = PATIENCE.map(|patience| {
            if own_group.is_some() {
                return Search::FIRST;
            }
            let distance = self.extra_distance(worker, *zone).max(1);
            let failures = distance.saturating_mul(patience).div_ceil(4);
            Search::after(failures.min(MOST_PATIENCE.into()) as u32)
        });
        Ring {
            level,
            own_group,
            other_groups: (0..groups.len()).filter(|&g| is_inside(g) && !is_own(g)).collect(),
            victims_group: main,
            first_victim: first_victim % workers.len(),
            opens_at,
        }
    }
}

/// A heap that a worker could take from.
#[derive(Clone, Copy)]
struct CandidateHeap<'q> {
    /// The priority of the heap's first task, when the worker looked.
    priority: i64,
    group: usize,
    weight: usize,
    ring: &'q Ring,
}

/// How a worker's core compares with the other workers' cores.
#[derive(Clone, Copy, PartialEq)]
enum CoreSpeed {
    /// All cores are of one kind.
    Even,
    Slow,
    Fast {
        /// Whether the worker is counted in [`NearState::idle_fast_workers`].
        idle: bool,
    },
}

/// One worker's side of the policy.
struct NearQueue<T> {
    worker: WorkerId,
    zone: ZoneId,
    deque: Worker<T>,
    speed: CoreSpeed,
    /// How many more tasks of a chain may run before the chain yields to waiting tasks. It is zero
    /// from the moment that a chain yields until the next search.
    slice_left: u32,
    /// Nearest first, so the rings inside the worker's zone come before the others.
    rings: Vec<Ring>,
    shared: Arc<NearState<T>>,
}

impl<T: Task> NearQueue<T> {
    fn new(shared: Arc<NearState<T>>, worker: WorkerId) -> Self {
        let deque = Worker::new_lifo();
        shared.stealers[worker.0].get_or_init(|| deque.stealer());
        let speed = if shared.fast_workers.is_empty() {
            CoreSpeed::Even
        } else if shared.fast_workers.contains(&worker) {
            CoreSpeed::Fast { idle: false }
        } else {
            CoreSpeed::Slow
        };
        let rings = shared.rings(worker);
        debug_assert!(rings.is_sorted_by_key(|ring| ring.own_group.is_none()));
        let zone = shared.crew.zone(worker);
        Self { worker, zone, deque, speed, slice_left: TIME_SLICE_TASKS, rings, shared }
    }

    /// How many of the rings are inside this worker's zone.
    fn local_ring_count(&self) -> usize {
        self.rings.partition_point(|ring| ring.own_group.is_some())
    }

    /// Of the heaps of one weight in `rings`, the nearest that has the best priority.
    fn best_heap_in<'q>(&self, rings: &'q [Ring], weight: usize) -> Option<CandidateHeap<'q>> {
        let mut best: Option<CandidateHeap<'_>> = None;
        for ring in rings {
            for &group in ring.own_group.iter().chain(&ring.other_groups) {
                if let Some(priority) = self.shared.groups[group].heaps[weight].best()
                    && best.is_none_or(|best| priority > best.priority)
                {
                    best = Some(CandidateHeap { priority, group, weight, ring });
                }
            }
        }
        best
    }

    /// The heap to take from, of those whose best priority is at least `floor`.
    fn best_heap(&self, floor: i64) -> Option<CandidateHeap<'_>> {
        let reaches_floor = |heap: &CandidateHeap<'_>| heap.priority >= floor;
        let light = self.best_heap_in(&self.rings, LIGHT).filter(reaches_floor);
        if !self.shared.has_several_zones {
            return light;
        }
        let (local, remote) = self.rings.split_at(self.local_ring_count());
        match (light, self.best_heap_in(local, HEAVY).filter(reaches_floor)) {
            (Some(light), Some(heavy)) if light.priority > heavy.priority => Some(light),
            (_, Some(heap)) | (Some(heap), None) => Some(heap),
            (None, None) => self.best_heap_in(remote, HEAVY).filter(reaches_floor),
        }
    }

    /// Whether `task` belongs on this worker's zone and kind of core, and no waiting task outranks
    /// it.
    #[inline(never)]
    fn nothing_is_better_than(&self, task: &dyn Task) -> bool {
        let priority = task.priority();
        priority >= 0
            && !(priority > 0 && self.faster_core_is_idle())
            && !(self.shared.heap_counts.any_urgent() && self.is_outranked(priority))
            && self.shared.best_zone(task).is_none_or(|zone| zone == self.zone)
    }

    /// Whether an urgent task had better go to a faster core than this worker's.
    fn faster_core_is_idle(&self) -> bool {
        self.speed == CoreSpeed::Slow && self.shared.idle_fast_workers.load(Relaxed) > 0
    }

    /// Whether this search leaves the heaps to a faster core. That core may fail to come, so a slow
    /// one holds back only for as long as waking takes.
    fn holds_back(&self, search: Search) -> bool {
        self.faster_core_is_idle() && search < Search::after(MOST_PATIENCE)
    }

    /// Whether a task in some heap should run on this worker before one of `priority`.
    #[inline(never)]
    fn is_outranked(&self, priority: i64) -> bool {
        let Some(heap) = self.best_heap(1) else { return false };
        // Another zone's heavy task outranks only a task that has no priority.
        let belongs_here = heap.weight == LIGHT || heap.ring.own_group.is_some();
        heap.priority > priority && (priority == 0 || belongs_here)
    }

    /// Takes the best task in the heaps whose priority is at least `floor`.
    #[inline(never)]
    fn pop_by_priority(&self, floor: i64) -> Option<Pick<T>> {
        // Another worker may empty the chosen heap before this one locks it; then choose again.
        loop {
            let CandidateHeap { group, weight, ring, .. } = self.best_heap(floor)?;
            let heap = &self.shared.groups[group].heaps[weight];
            if let Some(task) = heap.pop(floor, &self.shared.heap_counts) {
                let is_own = Some(group) == ring.own_group;
                return Some(if is_own { Pick::own(task) } else { Pick::stolen(task, ring.level) });
            }
        }
    }

    /// Takes a task of one weight, and of priority zero, from a ring.
    ///
    /// Each steal follows an `is_empty`, which is far cheaper than a steal that fails.
    fn take_from_ring(&self, ring: &Ring, weight: usize) -> Option<Pick<T>> {
        let NearState { groups, stealers, .. } = &*self.shared;
        if weight == LIGHT
            && let Some(own) = ring.own_group
            && let injector = &groups[own].injectors[LIGHT]
            && !injector.is_empty()
            && let Some(task) = retry_steal(|| injector.steal_batch_and_pop(&self.deque))
        {
            return Some(Pick::own(task).moving_others());
        }
        // Steals take one task at a time, so that tasks leave their zone no sooner than they must.
        for &group in &ring.other_groups {
            let injector = &groups[group].injectors[weight];
            if !injector.is_empty()
                && let Some(task) = retry_steal(|| injector.steal())
            {
                return Some(Pick::stolen(task, ring.level));
            }
        }
        // Deques hold only light tasks.
        if weight == HEAVY {
            return None;
        }
        let (later, sooner) = groups[ring.victims_group].workers.split_at(ring.first_victim);
        for victim in sooner.iter().chain(later) {
            if let Some(deque) = stealers[victim.0].get()
                && !deque.is_empty()
                && let Some(task) = retry_steal(|| deque.steal())
            {
                return Some(Pick::stolen(task, ring.level));
            }
        }
        None
    }

    /// By weight, the injectors of this worker's zone.
    fn zone_injectors(&self) -> &[Injector<T>; 2] {
        &self.shared.groups[self.shared.zone_groups[self.zone.0]].injectors
    }

    /// Decides whether a chain that has used up its time slice yields, with `task`, to the waiting
    /// tasks. If it does not, the chain gets a new slice.
    #[inline(never)]
    fn chain_yields(&mut self, task: &dyn Task) -> bool {
        let home = &self.shared.groups[self.shared.home_groups[self.worker.0]];
        let [light, heavy] = self.zone_injectors();
        let waiting = light.len() + heavy.len() + home.injectors[LIGHT].len() + self.deque.len();
        let few = 1..=FEW_PER_WORKER * self.shared.home_groups.len();
        let yields = task.priority() == 0 && few.contains(&waiting);
        self.slice_left = if yields { 0 } else { TIME_SLICE_TASKS };
        yields
    }

    /// Takes the oldest heavy task of this worker's zone.
    #[inline(never)]
    fn pop_heavy(&self) -> Option<T> {
        let injector = &self.zone_injectors()[HEAVY];
        if injector.is_empty() { None } else { retry_steal(|| injector.steal()) }
    }

    /// Steps 4 and 5 of the search: the rings, and then the tasks with a negative priority.
    #[inline(never)]
    fn look_outward(&self, search: Search) -> Option<Pick<T>> {
        let (local, remote) = self.rings.split_at(self.local_ring_count());
        for ring in local {
            if let Some(pick) = self.take_from_ring(ring, LIGHT) {
                return Some(pick);
            }
        }
        for weight in [LIGHT, HEAVY] {
            for ring in remote.iter().take_while(|ring| search >= ring.opens_at[weight]) {
                if let Some(pick) = self.take_from_ring(ring, weight) {
                    return Some(pick);
                }
            }
        }
        if !self.shared.heap_counts.any() {
            return None;
        }
        // Another zone's heap waits until every ring is open, as its injectors do.
        let may_take = remote.last().is_none_or(|ring| search >= ring.opens_at[HEAVY])
            || self.best_heap(i64::MIN).is_some_and(|heap| heap.ring.own_group.is_some());
        if may_take && !self.holds_back(search) { self.pop_by_priority(i64::MIN) } else { None }
    }

    /// Searches in the order that the module's header lists.
    #[inline]
    fn find(&self, search: Search) -> Option<Pick<T>> {
        if self.shared.heap_counts.any_urgent()
            && !self.holds_back(search)
            && let Some(pick) = self.pop_by_priority(1)
        {
            return Some(pick);
        }
        if self.shared.has_several_zones
            && let Some(task) = self.pop_heavy()
        {
            return Some(Pick::own(task));
        }
        match self.deque.pop() {
            Some(task) => Some(Pick::own(task)),
            None => self.look_outward(search),
        }
    }
}

impl<T: Task> Queue<T> for NearQueue<T> {
    fn push(&mut self, task: T) -> Placed {
        let zone = self.shared.best_zone(&task);
        if zone.is_some() || task.priority() != 0 || self.deque.len() >= DEQUE_TASKS {
            return self.shared.push_to_group(task, zone, self.worker);
        }
        if self.slice_left == 0 {
            // The chain has yielded. From the deque, its task would come straight back.
            self.zone_injectors()[LIGHT].push(task);
        } else {
            self.deque.push(task);
        }
        self.shared.placed(self.worker)
    }

    fn pop(&mut self, search: Search) -> Option<Pick<T>> {
        let pick = self.find(search);
        self.slice_left = TIME_SLICE_TASKS;
        if let CoreSpeed::Fast { idle } = &mut self.speed
            && *idle != pick.is_none()
        {
            *idle = pick.is_none();
            if *idle {
                self.shared.idle_fast_workers.fetch_add(1, Relaxed);
            } else {
                self.shared.idle_fast_workers.fetch_sub(1, Relaxed);
            }
        }
        pick
    }

    fn may_run_next(&mut self, task: &dyn Task) -> bool {
        if self.slice_left > 1 {
            self.slice_left -= 1;
        } else if self.chain_yields(task) {
            return false;
        }
        if self.shared.has_several_zones
            || self.shared.heap_counts.any_urgent()
            || self.speed == CoreSpeed::Slow
        {
            return self.nothing_is_better_than(task);
        }
        task.priority() >= 0
    }
}
