//! How a worker takes tasks from the queues of others: nearest first, and the more patiently the
//! more a task would lose by moving.

use std::sync::OnceLock;

use crossbeam_deque::{Injector, Stealer, Worker};
use neardag_topology::{WorkerId, ZoneId};

use super::presence::{Sweep, Visits};
use super::state::{HEAVY, LIGHT, NearState, Stealing};
use super::tree::{Tree, Vertex};
use crate::operation::Observe;
use crate::policies::victims::level_between;
use crate::sync::retry_steal;
use crate::{Pick, Search, Task};

/// By weight, how many searches a thief must fail, per four units of distance beyond the local one,
/// before it takes a task from another zone. A failure stands for 125 ns, so a thief waits 2 µs for a
/// heavy task in its own socket and 11 µs for one in another. Simulated, a wavefront took 1.7× as
/// long with no wait for heavy tasks. Not measured on real zones.
const PATIENCE: [u64; 2] = [1, 32];
/// The most searches that a thief waits for, so that it has tried everywhere well before it sleeps.
pub(super) const MOST_PATIENCE: u32 = 256;

/// For how many searches, or 1 µs, a kept task is left to its worker once a thief has seen it. Two
/// workers that release each other's tasks would otherwise swap them.
const KEPT_PATIENCE: u32 = 8;
/// The first search that looks for kept tasks in the rest of the thief's zone.
const KEPT_IN_ZONE_FROM: Search = Search::after(4);
/// The first that looks for them in other zones. Such a steal loses the cache, and also loads the memory of a
/// zone that is busy already.
const KEPT_ANYWHERE_FROM: Search = Search::after(Search::MOST_FAILURES - KEPT_PATIENCE);

/// A thief looks for light and cold tasks in other zones at most once in so many searches. Each look
/// makes the next push there fetch its line from afar: simulated on 128 cores, one submitter's stencil
/// of 20 µs tasks took 1.8× as long when thieves looked all the time.
const REMOTE_PERIOD: u32 = 24;

/// Another zone, as one thief sees it.
struct RemoteZone {
    vertex: Vertex,
    /// By weight, the first search that may take a task from the zone.
    opens_at: [Search; 2],
}

/// The worker whose kept tasks a thief is after.
#[derive(Clone, Copy)]
enum Victim {
    None,
    /// The worker has kept tasks, which the search `due` may take.
    Sighted {
        worker: WorkerId,
        due: Search,
    },
    /// The thief's last task was one of the worker's, so it takes the next at once.
    Robbed(WorkerId),
}

pub(super) struct Thief {
    worker: WorkerId,
    group: Vertex,
    pub(super) zone: Vertex,
    /// The widest branch that the thief may take from.
    pub(super) reach: Vertex,
    /// Nearest first.
    remote: Vec<RemoteZone>,
    /// The next search that looks at the other zones.
    remote_due: Search,
    victim: Victim,
    deque_visits: Visits,
    kept_visits: Visits,
    group_visits: [Visits; 2],
}

pub(super) fn holds_task<T: Observe>(deque: &OnceLock<Stealer<T>>) -> bool {
    T::reading(deque).get().is_some_and(|deque| !deque.is_empty())
}

pub(super) fn steal_oldest<T: Observe>(deque: &OnceLock<Stealer<T>>) -> Option<T> {
    let deque = T::modifying(deque).get()?;
    retry_steal(|| deque.steal())
}

pub(super) fn holds_kept<T: Task>(shared: &NearState<T>, worker: WorkerId) -> bool {
    let queues = &shared.workers[worker.0];
    queues.inbox.len() > 0 || holds_task(&queues.kept)
}

/// Takes the kept task that `worker` would come to last.
pub(super) fn take_kept<T: Task>(shared: &NearState<T>, worker: WorkerId) -> Option<T> {
    let queues = &shared.workers[worker.0];
    let from_deque = || if holds_task(&queues.kept) { steal_oldest(&queues.kept) } else { None };
    queues.inbox.take_newest().or_else(from_deque)
}

impl Thief {
    pub(super) fn new<T: Task>(shared: &NearState<T>, worker: WorkerId) -> Self {
        let NearState { crew, tree, router, .. } = shared;
        let own = router.zone_of(worker);
        let distance = |zone| crew.topology().distance(own, zone);
        let mut others: Vec<_> = (0..crew.topology().zones().len()).map(ZoneId).collect();
        others.retain(|&zone| {
            shared.stealing == Stealing::AcrossZones
                && zone != own
                && !router.workers_of(zone).is_empty()
        });
        others.sort_by_key(|&zone| (distance(zone), zone.0.abs_diff(own.0)));
        let remote = |zone: ZoneId| RemoteZone {
            vertex: tree.vertex_of(router.workers_of(zone)),
            opens_at: PATIENCE.map(|patience| {
                let beyond_local = distance(zone).saturating_sub(distance(own)).max(1);
                let failures = beyond_local.saturating_mul(patience).div_ceil(4);
                Search::after(failures.min(MOST_PATIENCE.into()) as u32)
            }),
        };
        let zone = tree.vertex_of(router.workers_of(own));
        Self {
            worker,
            group: tree.vertex_of(&tree.groups()[shared.workers[worker.0].group]),
            zone,
            reach: if others.is_empty() { zone } else { Tree::ROOT },
            remote: others.into_iter().map(remote).collect(),
            remote_due: Search::FIRST,
            victim: Victim::None,
            deque_visits: Visits::default(),
            kept_visits: Visits::default(),
            group_visits: Default::default(),
        }
    }

    /// Whether `search` looks at every plain queue of the thief's zone.
    pub(super) fn covers_zone(&self, search: Search) -> bool {
        search > Search::FIRST || self.group == self.zone
    }

    /// Whether `search` may take a heavy task from any zone.
    pub(super) fn covers_all(&self, search: Search) -> bool {
        self.remote.last().is_none_or(|zone| search >= zone.opens_at[HEAVY])
    }

    /// The worker has found a task of its own, so its next steal of a kept one needs patience again.
    #[inline(always)]
    pub(super) fn forget_victim(&mut self) {
        self.victim = Victim::None;
    }

    /// Takes a task of priority zero that is not the worker's own or its group's. The first search
    /// stays inside the group. More light tasks may come with it, into the worker's `deque`.
    pub(super) fn steal<T: Task>(
        &mut self,
        shared: &NearState<T>,
        search: Search,
        deque: &Worker<T>,
    ) -> Option<Pick<T>> {
        let (victim, task) = match self.steal_unkept(shared, search, deque) {
            Some(stolen) => {
                self.forget_victim();
                stolen
            }
            None => self.steal_kept(shared, search)?,
        };
        Some(Pick::stolen(task, level_between(&shared.crew, self.worker, victim)))
    }

    fn sweep(&self, top: Vertex, search: Search) -> Sweep {
        Sweep { thief: self.worker, top, is_last: search == Search::LAST }
    }

    fn steal_unkept<T: Task>(
        &mut self,
        shared: &NearState<T>,
        search: Search,
        deque: &Worker<T>,
    ) -> Option<(WorkerId, T)> {
        if let Some(stolen) = self.rob_deque(shared, self.sweep(self.group, search)) {
            return Some(stolen);
        }
        if search == Search::FIRST {
            self.remote_due = search;
            return None;
        }
        if self.zone != self.group {
            let sweep = self.sweep(self.zone, search);
            let stolen =
                self.rob_cold(shared, sweep).or_else(|| self.rob_light(shared, sweep, deque));
            if stolen.is_some() {
                return stolen;
            }
        }
        if search < self.remote_due {
            return None;
        }
        // After its last search a worker sleeps, and then counts its failures afresh.
        self.remote_due =
            if search == Search::LAST { Search::FIRST } else { search.later(REMOTE_PERIOD) };
        for weight in [LIGHT, HEAVY] {
            let is_worth_a_look = shared.in_groups[weight].may_be_anywhere()
                || weight == LIGHT && shared.in_deques.may_be_anywhere();
            if !is_worth_a_look {
                continue;
            }
            for index in 0..self.open_zones(weight, search) {
                let sweep = self.sweep(self.remote[index].vertex, search);
                let stolen = match weight {
                    LIGHT => self.rob_light(shared, sweep, deque),
                    _ => self.rob_cold(shared, sweep),
                };
                if stolen.is_some() {
                    return stolen;
                }
            }
        }
        None
    }

    /// From how many of the other zones `search` may take a task of this `weight`.
    fn open_zones(&self, weight: usize, search: Search) -> usize {
        self.remote.partition_point(|zone| search >= zone.opens_at[weight])
    }

    /// Takes a batch from a group's queue, or else one task from a deque. Simulated on 128 cores, a
    /// stencil of 20 µs tasks took twice as long when each thief took one task of the submitter's.
    fn rob_light<T: Task>(
        &mut self,
        shared: &NearState<T>,
        sweep: Sweep,
        deque: &Worker<T>,
    ) -> Option<(WorkerId, T)> {
        let take = |queue: &Injector<T>| retry_steal(|| queue.steal_batch_and_pop(deque));
        self.rob_group(shared, LIGHT, sweep, take).or_else(|| self.rob_deque(shared, sweep))
    }

    /// Takes one cold task, so that tasks leave their zone no sooner than they must.
    fn rob_cold<T: Task>(&mut self, shared: &NearState<T>, sweep: Sweep) -> Option<(WorkerId, T)> {
        self.rob_group(shared, HEAVY, sweep, |queue| retry_steal(|| queue.steal()))
    }

    fn rob_deque<T: Task>(&mut self, shared: &NearState<T>, sweep: Sweep) -> Option<(WorkerId, T)> {
        let deque = |worker: WorkerId| &shared.workers[worker.0].light;
        shared.in_deques.find(
            sweep,
            &mut self.deque_visits,
            |worker| holds_task(deque(worker)),
            |worker| Some((worker, steal_oldest(deque(worker))?)),
        )
    }

    fn rob_group<T: Task>(
        &mut self,
        shared: &NearState<T>,
        weight: usize,
        sweep: Sweep,
        take: impl Fn(&Injector<T>) -> Option<T>,
    ) -> Option<(WorkerId, T)> {
        let queue = |first| &shared.group_of(first).queues[weight];
        shared.in_groups[weight].find(
            sweep,
            &mut self.group_visits[weight],
            |first| !T::reading(queue(first)).is_empty(),
            |first| Some((first, take(T::modifying(queue(first)))?)),
        )
    }

    /// Takes a kept task from another worker of the thief's group, whose L3 the thief shares.
    pub(super) fn steal_warm<T: Task>(&mut self, shared: &NearState<T>) -> Option<Pick<T>> {
        let (victim, task) = shared.in_kept.find(
            self.sweep(self.group, Search::FIRST),
            &mut self.kept_visits,
            |worker| holds_kept(shared, worker),
            |worker| Some((worker, take_kept(shared, worker)?)),
        )?;
        Some(Pick::stolen(task, level_between(&shared.crew, self.worker, victim)))
    }

    /// Takes a kept task from the thief's victim, or else chooses the next victim.
    fn steal_kept<T: Task>(
        &mut self,
        shared: &NearState<T>,
        search: Search,
    ) -> Option<(WorkerId, T)> {
        match self.victim {
            Victim::None => {}
            // The sighting is from an earlier spell of idleness.
            Victim::Sighted { .. } if search == Search::FIRST => self.forget_victim(),
            Victim::Sighted { due, .. } if search < due => return None,
            Victim::Sighted { worker, .. } | Victim::Robbed(worker) => {
                if let Some(task) = take_kept(shared, worker) {
                    self.victim = Victim::Robbed(worker);
                    return Some((worker, task));
                }
                self.forget_victim();
            }
        }
        if search == Search::LAST {
            let take = |worker| Some((worker, take_kept(shared, worker)?));
            let (worker, task) = self.find_kept(shared, search, take)?;
            self.victim = Victim::Robbed(worker);
            return Some((worker, task));
        }
        if search > Search::FIRST
            && let Some(worker) = self.find_kept(shared, search, Some)
        {
            self.victim = Victim::Sighted { worker, due: search.later(KEPT_PATIENCE) };
        }
        None
    }

    /// Tries `take` on each worker with kept tasks that `search` may reach, nearest first.
    fn find_kept<T: Task, R>(
        &mut self,
        shared: &NearState<T>,
        search: Search,
        take: impl Fn(WorkerId) -> Option<R>,
    ) -> Option<R> {
        if !shared.in_kept.may_be_anywhere() {
            return None;
        }
        let local = if search >= KEPT_IN_ZONE_FROM { self.zone } else { self.group };
        let remote = if search >= KEPT_ANYWHERE_FROM { &self.remote[..] } else { &[] };
        let thief = self.worker;
        [local].into_iter().chain(remote.iter().map(|zone| zone.vertex)).find_map(|top| {
            let sweep = Sweep { thief, top, is_last: search == Search::LAST };
            let holds_task = |worker| holds_kept(shared, worker);
            shared.in_kept.find(sweep, &mut self.kept_visits, holds_task, &take)
        })
    }
}
