//! The queues that all workers can reach, and how a task gets into them.

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock};

use crossbeam_deque::{Injector, Stealer};
use crossbeam_utils::CachePadded;
use neardag_topology::{Crew, WorkerId, ZoneId};

use super::inbox::Inbox;
use super::presence::Presence;
use super::priorities::Heaps;
use super::route::{Destination, Router};
use super::speeds::Speeds;
use super::tree::Tree;
use crate::operation::Observe;
use crate::{Placed, Task};

/// The two weights of task, as indices of the arrays that have an entry for each. A task is heavy if
/// it belongs to one of several zones.
pub(super) const LIGHT: usize = 0;
pub(super) const HEAVY: usize = 1;

/// How far a thief may go.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stealing {
    AcrossZones,
    WithinZone,
}

/// What others can reach of one worker's tasks of priority zero. A simulation knows each deque by
/// its stealer.
pub(super) struct WorkerQueues<T> {
    pub(super) light: OnceLock<Stealer<T>>,
    /// The kept tasks that the worker has pushed itself, or has taken from its inbox.
    pub(super) kept: OnceLock<Stealer<T>>,
    pub(super) inbox: CachePadded<Inbox<T>>,
    /// An index into [`NearState::groups`].
    pub(super) group: usize,
}

/// The queues that a few workers of one L3 share.
pub(super) struct QueueGroup<T> {
    /// The worker whose leaf stands for the group in a summary.
    pub(super) first: WorkerId,
    /// By weight, first in, first out: the light tasks that are in no deque, and the cold tasks.
    pub(super) queues: [Injector<T>; 2],
}

/// What all workers share.
pub(super) struct NearState<T> {
    pub(super) crew: Crew,
    pub(super) stealing: Stealing,
    pub(super) tree: Arc<Tree>,
    pub(super) router: Router,
    pub(super) speeds: Speeds,
    pub(super) workers: Vec<WorkerQueues<T>>,
    pub(super) groups: Vec<QueueGroup<T>>,
    /// By weight, the tasks of any priority but zero.
    pub(super) heaps: [Heaps<T>; 2],
    /// Which workers may have light tasks in their deque.
    pub(super) in_deques: Presence<T>,
    /// Which workers may have kept tasks.
    pub(super) in_kept: Presence<T>,
    /// By weight, which groups may have tasks.
    pub(super) in_groups: [Presence<T>; 2],
    /// By zone, how many cold tasks have come from outside.
    pub(super) dealt: Vec<CachePadded<AtomicUsize>>,
    /// Deals out the light tasks from outside that `isolated` would otherwise keep on one zone.
    pub(super) round_robin: CachePadded<AtomicUsize>,
}

impl<T: Task> NearState<T> {
    pub(super) fn new(crew: &Crew, stealing: Stealing) -> Self {
        let tree = Arc::new(Tree::new(crew));
        let worker = |_| WorkerQueues {
            light: OnceLock::new(),
            kept: OnceLock::new(),
            inbox: CachePadded::new(Inbox::new()),
            group: 0,
        };
        let mut workers: Vec<_> = crew.workers().map(worker).collect();
        let mut groups = Vec::new();
        for members in tree.groups() {
            for member in members {
                workers[member.0].group = groups.len();
            }
            groups
                .push(QueueGroup { first: members[0], queues: [Injector::new(), Injector::new()] });
        }
        Self {
            crew: crew.clone(),
            stealing,
            router: Router::new(crew),
            speeds: Speeds::new(crew),
            heaps: [LIGHT, HEAVY].map(|_| Heaps::new(&tree, workers.len())),
            in_deques: Presence::new(&tree),
            in_kept: Presence::new(&tree),
            in_groups: [LIGHT, HEAVY].map(|_| Presence::new(&tree)),
            dealt: crew.topology().zones().iter().map(|_| CachePadded::default()).collect(),
            round_robin: CachePadded::default(),
            workers,
            groups,
            tree,
        }
    }

    #[inline]
    pub(super) fn group_of(&self, worker: WorkerId) -> &QueueGroup<T> {
        &self.groups[self.workers[worker.0].group]
    }

    /// Whether any heap may have a task whose priority is above `floor`.
    #[inline(always)]
    pub(super) fn heaps_may_exceed(&self, floor: i64) -> bool {
        self.heaps[LIGHT].may_exceed(floor) || self.heaps[HEAVY].may_exceed(floor)
    }

    /// Tells the runtime that a task waits near `worker`.
    #[inline]
    pub(super) fn placed(&self, worker: WorkerId) -> Placed {
        match self.stealing {
            Stealing::AcrossZones => Placed::near(worker),
            Stealing::WithinZone => Placed::in_zone_of(worker),
        }
    }

    pub(super) fn push_to_group(&self, group: &QueueGroup<T>, weight: usize, task: T) {
        T::modifying(&group.queues[weight]).push(task);
        self.in_groups[weight].mark(group.first);
    }

    /// Queues a task anywhere but in a deque. `from` is the worker nearest to the pusher, and
    /// `count_cold` counts the cold tasks that the pusher has sent to another zone.
    #[inline]
    pub(super) fn send(
        &self,
        task: T,
        route: Destination,
        from: WorkerId,
        count_cold: impl FnOnce(ZoneId) -> usize,
    ) -> Placed {
        let (worker, placed) = match route {
            Destination::Home(home) => (home, self.placed(home).addressing()),
            Destination::Warm(holder) => (holder, self.placed(holder)),
            Destination::Light => (from, self.placed(from)),
            Destination::Cold(zone) if zone == self.router.zone_of(from) => {
                (from, self.placed(from))
            }
            Destination::Cold(zone) => {
                let workers = self.router.workers_of(zone);
                // Naming one worker for the whole zone lets many tasks share a wake-up.
                (workers[count_cold(zone) % workers.len()], self.placed(workers[0]))
            }
        };
        let priority = task.priority();
        if priority == 0 {
            match route {
                Destination::Home(_) | Destination::Warm(_) => {
                    self.workers[worker.0].inbox.push(task);
                    self.in_kept.mark(worker);
                }
                Destination::Cold(_) => self.push_to_group(self.group_of(worker), HEAVY, task),
                Destination::Light => self.push_to_group(self.group_of(worker), LIGHT, task),
            }
            return placed;
        }
        let is_heavy = self.router.has_several_zones && route != Destination::Light;
        self.heaps[if is_heavy { HEAVY } else { LIGHT }].push(worker, priority, task);
        // Slow cores leave an urgent task to an idle fast one, which must therefore be woken.
        if priority > 0
            && let Some(fast) = self.speeds.fast_worker_to_wake::<T>(self.router.zone_of(worker))
        {
            return self.placed(fast).insisting();
        }
        placed
    }
}
