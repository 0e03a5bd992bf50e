//! One worker's side of the policy: its deques, and the order in which it takes tasks.

use std::sync::Arc;

use crossbeam_deque::Worker;
use neardag_topology::{WorkerId, ZoneId};

use super::route::Destination;
use super::speeds::CoreSpeed;
use super::state::{HEAVY, LIGHT, NearState, QueueGroup, Stealing, WorkerQueues};
use super::summary::NOTHING;
use super::thief::{MOST_PATIENCE, Thief};
use crate::operation::Observe;
use crate::policies::victims::level_between;
use crate::sync::{retry_steal, take_oldest};
use crate::{Pick, Placed, Queue, SMALLEST_LOCATED_BYTES, Search, Task};

/// A worker's deque holds this many light tasks. Further ones go to its group, since a deque would
/// allocate each time that it grew and shrank.
const DEQUE_TASKS: usize = 64;

/// After this many tasks in a row, a chain goes to the back of a group's queue if a few tasks wait.
/// Otherwise three chains on two workers would take as long as four.
const TIME_SLICE_TASKS: u32 = 16;
/// A chain that has not yielded looks again after so many tasks. Simulated on 128 cores, 130 chains
/// took 6% longer when it was given a whole new slice.
const EXTENSION_TASKS: u32 = 4;
/// A chain yields only to this many waiting tasks per worker of its group. With more waiting, the
/// last chains matter little, and yielding would only cool the cache.
const FEW_PER_WORKER: usize = 2;

/// Once in so many looks, light tasks go before those in the inbox, and so do cold ones. A future that
/// keeps waking itself would otherwise starve them.
const FAIR_PERIOD: u8 = 64;

/// A heap that a worker could take from.
#[derive(Clone, Copy)]
struct CandidateHeap {
    /// The priority of the heap's first task, when the worker looked.
    priority: i64,
    owner: WorkerId,
    weight: usize,
}

pub(super) struct NearQueue<T> {
    worker: WorkerId,
    zone: ZoneId,
    light: Worker<T>,
    /// A queue with no bound, so that any number of a launch's points stay with their worker, in order.
    kept: Worker<T>,
    /// False only if `kept` is empty.
    may_have_kept: bool,
    /// Whether the worker has ever kept a task for its data. Until then, it spends nothing on caches.
    has_met_warm: bool,
    /// Counts the looks at the inbox and the cold tasks, modulo `FAIR_PERIOD`.
    fair_turn: u8,
    speed: CoreSpeed,
    /// Whether the crew has no other worker, and so every task belongs to this one.
    is_alone: bool,
    /// How many more tasks of a chain may run before the chain yields to waiting tasks. It is zero
    /// from the moment that a chain yields until the next search.
    slice_left: u32,
    /// By weight, the group that a chain goes to when it yields: the next in the machine, or in the
    /// zone. A chain too many thus travels round, and every worker takes its turn to wait.
    next_groups: [usize; 2],
    /// By zone, whose turn it is to get a cold task from this worker.
    dealt: Vec<usize>,
    thief: Thief,
    shared: Arc<NearState<T>>,
}

impl<T: Task> NearQueue<T> {
    pub(super) fn new(shared: Arc<NearState<T>>, worker: WorkerId) -> Self {
        let light = Worker::new_lifo();
        let kept = Worker::new_lifo();
        let own = &shared.workers[worker.0];
        own.light.get_or_init(|| light.stealer());
        own.kept.get_or_init(|| kept.stealer());
        let zone = shared.router.zone_of(worker);
        let next_groups = [LIGHT, HEAVY].map(|weight| {
            let may_leave_zone = weight == LIGHT && shared.stealing == Stealing::AcrossZones;
            let is_allowed = |&group: &usize| {
                may_leave_zone || shared.router.zone_of(shared.groups[group].first) == zone
            };
            let mut later = (own.group + 1..shared.groups.len()).chain(0..own.group);
            later.find(is_allowed).unwrap_or(own.group)
        });
        Self {
            worker,
            zone,
            light,
            kept,
            may_have_kept: false,
            has_met_warm: false,
            fair_turn: 1,
            speed: shared.speeds.of(worker),
            is_alone: shared.workers.len() == 1,
            slice_left: TIME_SLICE_TASKS,
            next_groups,
            dealt: vec![worker.0; shared.crew.topology().zones().len()],
            thief: Thief::new(&shared, worker),
            shared,
        }
    }

    #[inline(always)]
    fn own(&self) -> &WorkerQueues<T> {
        &self.shared.workers[self.worker.0]
    }

    fn group(&self) -> &QueueGroup<T> {
        self.shared.group_of(self.worker)
    }

    /// The heap to take from, of those whose best priority is above `floor`. Another zone's heavy
    /// tasks count only if the worker `may_go_far`.
    #[inline]
    fn best_heap(&self, floor: i64, may_go_far: bool) -> Option<CandidateHeap> {
        let best = |weight: usize, top| {
            let highest = self.shared.heaps[weight].best(top, self.worker, floor);
            Some(CandidateHeap { priority: highest.value, owner: highest.worker?, weight })
        };
        let light = best(LIGHT, self.thief.reach);
        if !self.shared.router.has_several_zones {
            return light;
        }
        match (light, best(HEAVY, self.thief.zone)) {
            (Some(light), Some(heavy)) if light.priority > heavy.priority => Some(light),
            (_, Some(heap)) | (Some(heap), None) => Some(heap),
            (None, None) if may_go_far => best(HEAVY, self.thief.reach),
            (None, None) => None,
        }
    }

    /// Takes the best task in the heaps whose priority is above `floor`.
    #[inline(never)]
    fn pop_by_priority(&self, floor: i64, may_go_far: bool) -> Option<Pick<T>> {
        // Another worker may empty the chosen heap before this one locks it; then choose again.
        loop {
            let CandidateHeap { owner, weight, .. } = self.best_heap(floor, may_go_far)?;
            let Some(task) = self.shared.heaps[weight].pop(owner, floor) else { continue };
            return Some(if owner == self.worker {
                Pick::own(task)
            } else {
                Pick::stolen(task, level_between(&self.shared.crew, self.worker, owner))
            });
        }
    }

    /// Whether `task` belongs on this worker and its kind of core, and no waiting task outranks it.
    #[inline(never)]
    fn nothing_is_better_than(&self, task: &dyn Task) -> bool {
        let priority = task.priority();
        priority >= 0
            && !(priority > 0 && self.faster_core_is_idle())
            && !(self.shared.heaps_may_exceed(priority) && self.is_outranked(priority))
            && (self.is_alone || self.comes_first_here(task))
    }

    /// Whether `task` suits this worker, and need not go behind those that wait. Large data that no cache has are
    /// best taken in the order of submission, in which neighbours share their inputs.
    #[inline]
    fn comes_first_here(&self, task: &dyn Task) -> bool {
        let route = self.shared.router.route(task);
        let goes_behind = self.has_met_warm
            && matches!(route, Destination::Light | Destination::Cold(_))
            && task.priority() == 0
            && self.waiting() > 0
            && task.bytes() >= SMALLEST_LOCATED_BYTES;
        self.suits(route) && !goes_behind
    }

    /// Whether a task in some heap should run on this worker before one of `priority`. Another zone's
    /// heavy task outranks only a task that has no priority.
    #[inline(never)]
    fn is_outranked(&self, priority: i64) -> bool {
        self.best_heap(priority, priority == 0).is_some()
    }

    /// Whether this worker should run a task with this `route` before those that it has queued.
    #[inline]
    fn suits(&self, route: Destination) -> bool {
        match route {
            Destination::Light => true,
            Destination::Home(worker) | Destination::Warm(worker) if worker == self.worker => true,
            Destination::Home(_) => false,
            // A worker with nothing else to do would only steal the task back from its neighbour.
            Destination::Warm(holder) => {
                self.shared.workers[holder.0].group == self.own().group && self.waiting() == 0
            }
            Destination::Cold(zone) => zone == self.zone && self.kept.is_empty(),
        }
    }

    /// Whether an urgent task had better go to a faster core than this worker's.
    fn faster_core_is_idle(&self) -> bool {
        self.speed == CoreSpeed::Slow && self.shared.speeds.is_fast_core_idle::<T>()
    }

    /// Whether this search leaves the heaps to a faster core. That core may fail to come, so a slow
    /// one holds back only for as long as waking takes.
    fn holds_back(&self, search: Search) -> bool {
        self.faster_core_is_idle() && search < Search::after(MOST_PATIENCE)
    }

    /// How many tasks of priority zero wait for this worker or its group.
    fn waiting(&self) -> usize {
        let in_group: usize = self.group().queues.iter().map(|queue| T::reading(queue).len()).sum();
        in_group + self.light.len() + self.kept.len() + self.own().inbox.len()
    }

    /// Decides whether a chain that has used up its time slice yields, with `task`, to the waiting
    /// tasks. If it does not, its slice is extended.
    #[inline(never)]
    fn chain_yields(&mut self, task: &dyn Task) -> bool {
        let few = 1..=FEW_PER_WORKER * self.shared.tree.groups()[self.own().group].len();
        let may_yield = task.priority() == 0 && task.home().is_none();
        let yields = may_yield && few.contains(&self.waiting());
        self.slice_left = if yields {
            0
        } else if may_yield && !self.is_alone {
            EXTENSION_TASKS
        } else {
            TIME_SLICE_TASKS
        };
        yields
    }

    /// Queues a task that does not go to one of the worker's deques.
    #[inline(never)]
    fn send(&mut self, task: T, route: Destination) -> Placed {
        let shared = &*self.shared;
        if self.slice_left == 0
            && task.priority() == 0
            && self.suits(route)
            && task.home().is_none()
        {
            // The chain has yielded. From a deque, its task would come straight back.
            let weight = if shared.router.best_zone(&task).is_some() { HEAVY } else { LIGHT };
            let group = &shared.groups[self.next_groups[weight]];
            shared.push_to_group(group, weight, task);
            return shared.placed(group.first);
        }
        shared.send(task, route, self.worker, |zone| {
            let dealt = &mut self.dealt[zone.0];
            *dealt = dealt.wrapping_add(1);
            *dealt
        })
    }

    #[inline(always)]
    fn keep(&mut self, task: T) {
        self.kept.push(task);
        self.note_kept();
    }

    #[inline(always)]
    fn note_kept(&mut self) {
        self.may_have_kept = true;
        T::modifying(&self.own().kept);
        self.shared.in_kept.mark(self.worker);
    }

    #[inline(always)]
    fn note_light(&self) {
        T::modifying(&self.own().light);
        self.shared.in_deques.mark(self.worker);
    }

    #[inline(never)]
    fn pop_warm_or_cold(&mut self) -> Option<Pick<T>> {
        self.fair_turn = (self.fair_turn + 1) % FAIR_PERIOD;
        let passed_over = match self.fair_turn {
            0 => self.pop_light(),
            1 => self.pop_cold(),
            _ => None,
        };
        passed_over
            .or_else(|| self.pop_inbox())
            .or_else(|| self.help_with_warm())
            .or_else(|| self.pop_cold())
    }

    /// Takes a neighbour's kept task in place of one that waits, and would push that one's data out of their L3.
    fn help_with_warm(&mut self) -> Option<Pick<T>> {
        if self.has_met_warm && self.waiting() > 0 {
            self.thief.steal_warm(&self.shared)
        } else {
            None
        }
    }

    fn pop_inbox(&mut self) -> Option<Pick<T>> {
        if self.own().inbox.len() == 0 {
            return None;
        }
        let pick = Pick::own(self.own().inbox.take_batch(&self.kept)?);
        self.has_met_warm |= pick.task.home().is_none();
        if self.kept.is_empty() {
            return Some(pick);
        }
        self.note_kept();
        Some(pick.moving_others())
    }

    fn pop_cold(&self) -> Option<Pick<T>> {
        if !self.shared.router.has_several_zones {
            return None;
        }
        take_oldest(&self.group().queues[HEAVY]).map(Pick::own)
    }

    #[inline(always)]
    fn pop_light(&self) -> Option<Pick<T>> {
        let Some(task) = self.light.pop() else { return self.pop_from_group() };
        T::modifying(&self.own().light);
        Some(Pick::own(task))
    }

    /// Takes the oldest light task of the worker's group, and moves some more to its deque.
    #[inline(never)]
    fn pop_from_group(&self) -> Option<Pick<T>> {
        let queue = &self.group().queues[LIGHT];
        if T::reading(queue).is_empty() {
            return None;
        }
        let task = retry_steal(|| T::modifying(queue).steal_batch_and_pop(&self.light))?;
        Some(self.with_batch(Pick::own(task)))
    }

    /// Announces the light tasks, if any, that came with `pick` into a deque that was empty.
    fn with_batch(&self, pick: Pick<T>) -> Pick<T> {
        if self.light.is_empty() {
            return pick;
        }
        self.note_light();
        pick.moving_others()
    }

    /// Steps 1 to 4 of the search that the module's header lists.
    #[inline(always)]
    fn find_own(&mut self, search: Search) -> Option<Pick<T>> {
        if self.shared.heaps_may_exceed(0)
            && !self.holds_back(search)
            && let Some(pick) = self.pop_by_priority(0, true)
        {
            return Some(pick);
        }
        if self.may_have_kept {
            if let Some(task) = self.kept.pop() {
                T::modifying(&self.own().kept);
                return Some(Pick::own(task));
            }
            self.may_have_kept = false;
        }
        let may_be_heavier =
            self.has_met_warm || self.shared.router.has_several_zones || self.own().inbox.len() > 0;
        if may_be_heavier && let Some(pick) = self.pop_warm_or_cold() {
            return Some(pick);
        }
        self.pop_light()
    }

    /// Steps 5 and 6 of the search: others' tasks, and then those with a negative priority.
    #[inline(never)]
    fn look_outward(&mut self, search: Search) -> Option<Pick<T>> {
        if let Some(pick) = self.thief.steal(&self.shared, search, &self.light) {
            return Some(self.with_batch(pick));
        }
        if !self.shared.heaps_may_exceed(NOTHING)
            || !self.thief.covers_zone(search)
            || self.holds_back(search)
        {
            return None;
        }
        // Another zone's heap waits until every zone is open, as its other queues do.
        if self.thief.covers_all(search) {
            return self.pop_by_priority(NOTHING, true);
        }
        let nearest = self.best_heap(NOTHING, false)?;
        let is_in_zone = self.shared.router.zone_of(nearest.owner) == self.zone;
        if is_in_zone { self.pop_by_priority(NOTHING, false) } else { None }
    }
}

impl<T: Task> Queue<T> for NearQueue<T> {
    fn push(&mut self, task: T) -> Placed {
        let route = self.shared.router.route(&task);
        if task.priority() != 0 {
            return self.send(task, route);
        }
        match route {
            Destination::Home(home) if home == self.worker => self.keep(task),
            Destination::Warm(holder) if holder == self.worker && self.slice_left > 0 => {
                self.has_met_warm = true;
                self.keep(task);
            }
            Destination::Light if self.slice_left > 0 && self.light.len() < DEQUE_TASKS => {
                self.light.push(task);
                self.note_light();
            }
            _ => return self.send(task, route),
        }
        self.shared.placed(self.worker)
    }

    fn pop(&mut self, search: Search) -> Option<Pick<T>> {
        self.slice_left = TIME_SLICE_TASKS;
        let mut pick = self.find_own(search);
        if pick.is_some() {
            self.thief.forget_victim();
        } else {
            pick = self.look_outward(search);
        }
        self.shared.speeds.note_search::<T>(&mut self.speed, pick.is_none());
        pick
    }

    fn may_run_next(&mut self, task: &dyn Task) -> bool {
        if self.slice_left > 1 {
            self.slice_left -= 1;
        } else if self.chain_yields(task) {
            return false;
        }
        if !self.is_alone || self.shared.heaps[LIGHT].may_exceed(0) {
            return self.nothing_is_better_than(task);
        }
        task.priority() >= 0
    }
}
