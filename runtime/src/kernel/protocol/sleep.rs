//! Lets idle workers sleep without leaving ready work unattended.
//!
//! A worker is *busy*, *searching* or *asleep*. It starts and stops searching, and falls asleep,
//! by itself; whoever wakes it counts it as searching. Workers are grouped by zone.
//!
//! What must never happen: a task is queued, a worker sleeps, and no one is going to look.
//!
//! - Whoever queues a task then calls `notify`, which fences and reads the counts.
//! - A worker that is about to sleep counts itself asleep and not searching, fences, and looks
//!   once more, everywhere.
//!
//! The dangerous moment is a task that is queued just as the last worker gives up. One of the two
//! fences is first. If it is the notifier's, the last look finds the task. If it is the worker's,
//! the notifier sees the sleeper, and wakes one unless it meets a searcher on its way out from the
//! task's zone. That searcher has not yet passed its own fence, so it inherits the duty: either it
//! makes a last look, or it stops searching for any other reason, and then the last searcher of
//! its zone to stop calls `notify` in turn. This is also how one wake-up grows into as many as
//! there is work for. Each `notify` tries its own zone first, so work that is confined to a zone
//! needs only the searchers and sleepers there.
//!
//! That alone would wake a zone's workers one after another, which takes 32 wake-ups' time for 32
//! of them. So one that finds work as soon as it wakes also wakes a neighbour. Nothing relies on it.
//!
//! A worker may look for work without counting itself as searching; that can only cause a
//! wake-up too many. It does so while no one sleeps, so a busy crew shares no counter.
//!
//! A task that is meant for one worker wakes that worker if it sleeps. It is then a searcher like any
//! other, and inherits the duty. If it is not seen to sleep, the notifier goes on as for any task.
//!
//! A searcher may stop counting itself while more than some cap of its zone's workers do, and only
//! watch its nearest queues. It is never the last to stop, so the duty stays with another; and it
//! counts itself again before it sleeps.
//!
//! We rejected waking a worker for every task, which is a system call each, and napping between
//! polls, which costs either latency or idle CPU time.

use std::collections::BTreeSet;

use crossbeam_utils::CachePadded;

use super::parker::Parker;
use crate::support::sync::Ordering::{Relaxed, SeqCst};
use crate::support::sync::{AtomicBool, AtomicUsize, Mutex, fence, lock};

pub(crate) struct Sleep {
    asleep: CachePadded<AtomicUsize>,
    groups: Box<[CachePadded<IdleGroup>]>,
    /// By worker, how many workers its group has.
    group_sizes: Box<[usize]>,
    workers: Box<[CachePadded<Sleeper>]>,
    /// For the spare workers, who wait only inside a task and so are never counted.
    spares: Box<[Parker]>,
    /// Where the thread sleeps that keeps the runtime's timers.
    pub(crate) watchdog: CachePadded<Parker>,
}

struct IdleGroup {
    searching: AtomicUsize,
    /// The length of `sleepers`, for reading without the lock.
    asleep: AtomicUsize,
    sleepers: Mutex<BTreeSet<usize>>,
    /// Every group, nearest first.
    outward: Vec<usize>,
}

struct Sleeper {
    parker: Parker,
    /// Whether the worker is among its group's `sleepers`, for reading without the lock.
    is_asleep: AtomicBool,
    /// Whether the worker has no task, be it awake or asleep. It is a hint, and no part of the protocol.
    is_idle: AtomicBool,
    group: usize,
}

impl Sleep {
    /// `group_of` gives each worker's group, and `outward` each group's order of all groups.
    pub(crate) fn new(group_of: &[usize], outward: Vec<Vec<usize>>) -> Self {
        let mut sizes = vec![0; outward.len()];
        for &group in group_of {
            sizes[group] += 1;
        }
        let group = |outward| IdleGroup {
            searching: AtomicUsize::new(0),
            asleep: AtomicUsize::new(0),
            sleepers: Mutex::new(BTreeSet::new()),
            outward,
        };
        let sleeper = |&group| Sleeper {
            parker: Parker::new(),
            is_asleep: AtomicBool::new(false),
            is_idle: AtomicBool::new(false),
            group,
        };
        Self {
            asleep: CachePadded::new(AtomicUsize::new(0)),
            groups: outward.into_iter().map(group).map(CachePadded::new).collect(),
            group_sizes: group_of.iter().map(|&group| sizes[group]).collect(),
            workers: group_of.iter().map(sleeper).map(CachePadded::new).collect(),
            spares: Box::default(),
            watchdog: CachePadded::new(Parker::new()),
        }
    }

    /// Adds a parker for each of so many spare workers, whose numbers follow the others'.
    pub(crate) fn with_spares(self, count: usize) -> Self {
        Self { spares: (0..count).map(|_| Parker::new()).collect(), ..self }
    }

    /// Where `worker` sleeps. Unparking it makes the worker look around, and nothing more.
    pub(crate) fn parker(&self, worker: usize) -> &Parker {
        match self.workers.get(worker) {
            Some(sleeper) => &sleeper.parker,
            None => &self.spares[worker - self.workers.len()],
        }
    }

    /// How many workers the group of `worker` has.
    #[inline]
    pub(crate) fn group_size(&self, worker: usize) -> usize {
        self.group_sizes[worker]
    }

    /// How many workers sleep, or were about to a moment ago.
    #[inline]
    pub(crate) fn asleep(&self) -> usize {
        self.asleep.load(Relaxed)
    }

    #[inline]
    pub(crate) fn set_idle(&self, worker: usize, is_idle: bool) {
        self.workers[worker].is_idle.store(is_idle, Relaxed);
    }

    /// Whether some worker had no task a moment ago. It may be searching, asleep, or woken and yet to run.
    pub(crate) fn is_anyone_idle(&self) -> bool {
        self.asleep() > 0 || self.workers.iter().any(|worker| worker.is_idle.load(Relaxed))
    }

    /// Whether every worker sleeps, and none has been woken.
    pub(crate) fn is_everyone_parked(&self) -> bool {
        self.asleep() == self.workers.len()
            && self.workers.iter().all(|worker| worker.parker.is_parked())
    }

    /// Makes sure that someone will look for the work that was just queued close to `near`.
    #[inline]
    pub(crate) fn notify(&self, near: usize) {
        self.notify_groups(near, usize::MAX);
    }

    /// As [`notify`](Self::notify), for work that only the workers of `near`'s group can take.
    pub(crate) fn notify_group(&self, near: usize) {
        self.notify_groups(near, 1);
    }

    /// Wakes `worker` itself, if it sleeps, for work that is meant for it. Otherwise this is
    /// [`notify`](Self::notify) or, for work that `is_confined`, [`notify_group`](Self::notify_group).
    #[inline(never)]
    pub(crate) fn notify_worker(&self, worker: usize, is_confined: bool) {
        // Opposite the fence in `sleep`.
        fence(SeqCst);
        if self.asleep() == 0 {
            return;
        }
        if self.workers[worker].is_asleep.load(Relaxed) && self.rouse_worker(worker) {
            self.parker(worker).unpark();
        } else {
            self.wake_one(worker, if is_confined { 1 } else { usize::MAX });
        }
    }

    #[inline]
    fn notify_groups(&self, near: usize, groups: usize) {
        // Opposite the fence in `sleep`.
        fence(SeqCst);
        if self.asleep() > 0 {
            self.wake_one(near, groups);
        }
    }

    #[inline(never)]
    fn wake_one(&self, near: usize, groups: usize) {
        for group in self.group(near).outward.iter().take(groups).map(|&group| &self.groups[group])
        {
            if group.searching.load(Relaxed) > 0 || self.wake_nearest(group, near) {
                return;
            }
        }
    }

    /// Wakes the sleeper of `worker`'s group that is nearest to it, whether or not anyone is searching.
    #[inline(never)]
    pub(crate) fn wake_neighbour(&self, worker: usize) {
        self.wake_nearest(self.group(worker), worker);
    }

    /// Returns whether the group had a sleeper.
    fn wake_nearest(&self, group: &IdleGroup, near: usize) -> bool {
        let nearest = |sleepers: &BTreeSet<usize>| {
            let around = [sleepers.range(near..).next(), sleepers.range(..near).next_back()];
            around.into_iter().flatten().copied().min_by_key(|sleeper| sleeper.abs_diff(near))
        };
        if group.asleep.load(Relaxed) == 0 {
            return false;
        }
        let Some(worker) = self.rouse(group, nearest) else { return false };
        self.parker(worker).unpark();
        true
    }

    pub(crate) fn start_searching(&self, worker: usize) {
        self.group(worker).searching.fetch_add(1, Relaxed);
    }

    /// Counts `worker` as searching, and returns true, unless `cap` of its group are already.
    pub(crate) fn start_searching_under(&self, worker: usize, cap: usize) -> bool {
        let add = |searching| if searching < cap { Some(searching + 1) } else { None };
        self.group(worker).searching.fetch_update(Relaxed, Relaxed, add).is_ok()
    }

    /// Stops counting `worker` as searching, and returns true, if more than `cap` of its group are.
    pub(crate) fn stop_searching_over(&self, worker: usize, cap: usize) -> bool {
        debug_assert!(cap > 0, "the last searcher to stop must notify");
        let remove = |searching| if searching > cap { Some(searching - 1) } else { None };
        self.group(worker).searching.fetch_update(Relaxed, Relaxed, remove).is_ok()
    }

    pub(crate) fn stop_searching(&self, worker: usize) {
        if self.group(worker).searching.fetch_sub(1, Relaxed) == 1 {
            self.notify(worker);
        }
    }

    /// Puts a searching worker to sleep by calling `last_look`, which must look everywhere and
    /// park on the given parker only if it finds nothing. The worker is searching again afterwards.
    pub(crate) fn sleep<R>(&self, worker: usize, last_look: impl FnOnce(&Parker) -> R) -> R {
        let group = self.group(worker);
        let mut sleepers = lock(&group.sleepers);
        sleepers.insert(worker);
        self.workers[worker].is_asleep.store(true, Relaxed);
        group.asleep.store(sleepers.len(), Relaxed);
        self.asleep.fetch_add(1, Relaxed);
        group.searching.fetch_sub(1, Relaxed);
        drop(sleepers);
        // Opposite the fence in `notify`.
        fence(SeqCst);
        let found = last_look(self.parker(worker));
        self.rouse_worker(worker);
        found
    }

    /// Counts `worker` as searching, and returns true, if it was counted asleep.
    fn rouse_worker(&self, worker: usize) -> bool {
        self.rouse(self.group(worker), |sleepers| sleepers.get(&worker).copied()).is_some()
    }

    /// Counts the sleeper that `choose` gives as searching, and returns it.
    fn rouse(
        &self,
        group: &IdleGroup,
        choose: impl Fn(&BTreeSet<usize>) -> Option<usize>,
    ) -> Option<usize> {
        let mut sleepers = lock(&group.sleepers);
        let worker = choose(&sleepers)?;
        sleepers.remove(&worker);
        self.workers[worker].is_asleep.store(false, Relaxed);
        group.searching.fetch_add(1, Relaxed);
        group.asleep.store(sleepers.len(), Relaxed);
        self.asleep.fetch_sub(1, Relaxed);
        Some(worker)
    }

    fn group(&self, worker: usize) -> &IdleGroup {
        &self.groups[self.workers[worker].group]
    }
}
