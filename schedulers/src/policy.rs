//! The traits that a policy implements, and what it may know about a task.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use neardag_topology::{Crew, Level, WorkerId, ZoneId};

use crate::operation::Sealed;
use crate::sides::{Outlook, Side};
use crate::warmth::Warmth;

/// A ready task, as a policy sees it: a token that can only be moved.
///
/// [`priority`](Self::priority) is one load. The rest is worked out when it is asked for, so a
/// policy pays only for what it uses.
///
/// Only the runtime and the simulator implement it, so it can gain methods.
pub trait Task: Sealed + Send + 'static {
    /// Higher runs first. The default is zero.
    fn priority(&self) -> i64;

    /// The task's name. Tasks of one name are taken to do the same kind of work.
    fn kind(&self) -> &str;

    /// The program's estimate of the task's work, in a unit of its own choosing.
    fn cost(&self) -> Option<f64>;

    /// How many tasks are known, so far, to wait for this one.
    fn successors(&self) -> usize;

    /// The zone that the program suggests for the task, or else the one with workers from which
    /// its data cost least to reach; see [`Costs`](crate::Costs). `None` if its data are too small
    /// to matter, lie nowhere in particular, or there is only one zone.
    fn best_zone(&self) -> Option<ZoneId>;

    /// The worker that a point of a launch keeps from launch to launch; `None` for any other task.
    fn home(&self) -> Option<WorkerId> {
        None
    }

    /// The core, or else the L3, whose cache can still hold most of the task's data. `None` if its
    /// data are too small to matter, or too much else has been touched since they were.
    fn warmth(&self) -> Option<Warmth> {
        None
    }

    /// Calls `visit` for each of the task's accesses.
    fn for_each_datum(&self, visit: &mut dyn FnMut(DataUse));

    /// The size of all the task's data.
    fn bytes(&self) -> u64 {
        let mut bytes = 0_u64;
        self.for_each_datum(&mut |datum| bytes = bytes.saturating_add(datum.bytes));
        bytes
    }

    /// The largest datum that the task only reads or, if there is none, that it writes.
    fn largest_input(&self) -> Option<DataUse> {
        let mut best: Option<DataUse> = None;
        let preference = |datum: DataUse| (!datum.writes, datum.bytes);
        self.for_each_datum(&mut |datum| {
            if best.is_none_or(|best| preference(datum) > preference(best)) {
                best = Some(datum);
            }
        });
        best
    }

    /// Adds the task's bytes on each zone to `bytes`, which has an entry per zone.
    fn add_bytes_per_zone(&self, bytes: &mut [u64]) {
        self.for_each_datum(&mut |datum| {
            if let Some(zone) = datum.zone {
                bytes[zone.0] += datum.bytes;
            }
        });
    }
}

/// One access of a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DataUse {
    /// Equal for two accesses to one datum. It may be used again after the datum has gone.
    pub id: usize,
    /// The size of the datum's current version.
    pub bytes: u64,
    /// Whether the task may change the datum.
    pub writes: bool,
    /// The zone on which the datum lies, if known.
    pub zone: Option<ZoneId>,
}

impl DataUse {
    /// Describes an access.
    pub fn new(id: usize, bytes: u64, writes: bool, zone: Option<ZoneId>) -> Self {
        Self { id, bytes, writes, zone }
    }
}

/// Where a policy put a task, so that the runtime can wake a worker close to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Placed {
    /// The worker that is best placed to run the task.
    pub near: WorkerId,
    /// Whether only the workers in the zone of [`near`](field@Self::near) can take the task.
    pub confined: bool,
    /// Whether to wake the sleeper nearest to [`near`](field@Self::near) even if other workers are
    /// searching.
    pub insistent: bool,
    /// Whether to wake [`near`](field@Self::near) itself if it sleeps, even if other workers are
    /// searching.
    pub addressed: bool,
}

impl Placed {
    /// The task waits close to `worker`, and any worker can take it.
    pub fn near(worker: WorkerId) -> Self {
        Self { near: worker, confined: false, insistent: false, addressed: false }
    }

    /// The task waits close to `worker`, and only the workers of its zone can take it.
    pub fn in_zone_of(worker: WorkerId) -> Self {
        Self { near: worker, confined: true, insistent: false, addressed: false }
    }

    /// Asks for the nearest sleeper to be woken, for a task that searching workers may pass over.
    #[must_use]
    pub fn insisting(self) -> Self {
        Self { insistent: true, ..self }
    }

    /// Says that the task is meant for that very worker, which is to be woken if it sleeps.
    #[must_use]
    pub fn addressing(self) -> Self {
        Self { addressed: true, ..self }
    }
}

/// How long a worker has been looking for a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Search(u32);

impl Search {
    /// The worker has just finished a task; or it is idle, and its zone has enough searchers.
    pub const FIRST: Self = Self(0);
    /// The worker sleeps if this search fails, so the search must find any task that it may take.
    pub const LAST: Self = Self(u32::MAX);

    /// The most failures that a search is said to follow, before the last one.
    #[doc(hidden)]
    pub const MOST_FAILURES: u32 = 400;

    /// The search that follows `failures` fruitless ones. The runtime counts one failure for each
    /// 125 ns that the worker has been idle, and sleeps after 400. So counts may be skipped.
    pub const fn after(failures: u32) -> Self {
        Self(failures)
    }

    /// The search that comes so many `failures` after this one. A worker that polls the network may
    /// stay at [`MOST_FAILURES`](Self::MOST_FAILURES) for long, so the result is never beyond that.
    pub(crate) fn later(self, failures: u32) -> Self {
        Self(self.0.saturating_add(failures).min(Self::MOST_FAILURES))
    }
}

/// A task that a worker found.
#[derive(Debug)]
#[non_exhaustive]
pub struct Pick<T> {
    /// The task.
    pub task: T,
    /// For a stolen task, the smallest part of the machine that holds both thief and victim.
    pub stolen_within: Option<Level>,
    /// Whether other tasks moved between queues on the way; see [`Pick::moving_others`].
    pub moved_others: bool,
}

impl<T> Pick<T> {
    /// A task from one of the worker's own queues.
    pub fn own(task: T) -> Self {
        Self { task, stolen_within: None, moved_others: false }
    }

    /// A task from another worker's queue, which shares no more than `level` with the worker.
    pub fn stolen(task: T, level: Level) -> Self {
        Self { task, stolen_within: Some(level), moved_others: false }
    }

    /// Converts the pick's task with `change`, and keeps where it came from.
    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Pick<U> {
        let Self { task, stolen_within, moved_others } = self;
        Pick { task: change(task), stolen_within, moved_others }
    }

    /// Says that other tasks moved between queues too. A worker may have gone to sleep while
    /// those tasks were in neither queue, so the runtime wakes one.
    #[must_use]
    pub fn moving_others(self) -> Self {
        Self { moved_others: true, ..self }
    }
}

/// A task that has run.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Completion<'a> {
    /// The task's name.
    pub kind: &'a str,
    /// The size of all the task's data when it started.
    pub bytes: u64,
    /// How long the task's body ran.
    pub took: Duration,
}

impl<'a> Completion<'a> {
    /// Describes a task that has run.
    pub fn new(kind: &'a str, bytes: u64, took: Duration) -> Self {
        Self { kind, bytes, took }
    }
}

/// The side of a scheduler that takes tasks from any thread.
pub trait Inlet<T>: Send + Sync {
    /// Takes a task that became ready outside a worker; `from` is the nearest worker, if known.
    fn push(&self, task: T, from: Option<WorkerId>) -> Placed;

    /// Chooses where a ready task with both a CPU and a device body runs.
    fn choose(&self, task: &Outlook<'_>) -> Side {
        task.advice
    }

    /// Does the upkeep that [`Scheduler::with_maintenance`] asked for. If tasks move between
    /// queues, it says where to, so that a worker is woken.
    fn maintain(&self) -> Option<Placed> {
        None
    }

    /// Whether a thread that is none of the crew may take tasks, through the next two methods.
    #[doc(hidden)]
    fn admits_spares(&self) -> bool {
        false
    }

    /// Whether some task waited a moment ago.
    #[doc(hidden)]
    fn has_tasks_for_spares(&self) -> bool {
        false
    }

    /// Takes a waiting task, from as close to the worker `near` as there is one.
    #[doc(hidden)]
    fn take_for_spare(&self, near: WorkerId) -> Option<T> {
        let _ = near;
        None
    }
}

/// One worker's side of a scheduler. One thread uses it at a time.
///
/// A worker can be away for long, so other workers must be able to reach what it holds.
pub trait Queue<T>: Send {
    /// Takes a task that this worker has made ready.
    fn push(&mut self, task: T) -> Placed;

    /// Finds a task for this worker.
    fn pop(&mut self, search: Search) -> Option<Pick<T>>;

    /// Whether this worker may run `task`, which it has just made ready, without queueing it.
    fn may_run_next(&mut self, task: &dyn Task) -> bool {
        let _ = task;
        false
    }

    /// Reports a task that this worker ran, if [`Scheduler::with_completions`] asked for reports.
    fn completed(&mut self, task: &Completion<'_>) {
        let _ = task;
    }
}

/// Makes a worker's queue.
pub type MakeQueue<T> = dyn Fn(WorkerId) -> Box<dyn Queue<T>> + Send + Sync;

/// A policy at work for one crew.
#[non_exhaustive]
pub struct Scheduler<T> {
    /// The side that all threads share.
    pub inlet: Arc<dyn Inlet<T>>,
    /// Called once for each worker, on its own thread, so that its queue lies on its own zone.
    pub make_queue: Arc<MakeQueue<T>>,
    /// Whether tasks are to be timed and reported to [`Queue::completed`].
    pub wants_completions: bool,
    /// How often [`Inlet::maintain`] is to be called while workers are awake.
    pub maintenance: Option<Duration>,
}

impl<T> Scheduler<T> {
    /// Joins the state that all threads share with a way of making each worker's queue. No task
    /// comes before every queue has been made.
    pub fn new<S: Inlet<T> + 'static, Q: Queue<T> + 'static>(
        shared: S,
        make_queue: impl Fn(Arc<S>, WorkerId) -> Q + Send + Sync + 'static,
    ) -> Self {
        let shared = Arc::new(shared);
        Self {
            inlet: Arc::clone(&shared) as _,
            make_queue: Arc::new(move |worker| Box::new(make_queue(Arc::clone(&shared), worker))),
            wants_completions: false,
            maintenance: None,
        }
    }

    /// Asks for [`Queue::completed`], at the cost of two clock readings per task.
    #[must_use]
    pub fn with_completions(self) -> Self {
        Self { wants_completions: true, ..self }
    }

    /// Asks for [`Inlet::maintain`] about once every `period`, from a helper thread.
    #[must_use]
    pub fn with_maintenance(self, period: Duration) -> Self {
        Self { maintenance: Some(period), ..self }
    }
}

impl<T> fmt::Debug for Scheduler<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scheduler").finish_non_exhaustive()
    }
}

/// A way of scheduling.
pub trait Policy: Send + Sync + 'static {
    /// The name that errors and statistics use.
    fn name(&self) -> &str;

    /// Makes the queues for `crew`.
    fn start<T: Task>(&self, crew: &Crew) -> Scheduler<T>;
}
