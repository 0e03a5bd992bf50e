//! What a device's threads share: its books, behind one lock, and the chores that those give rise to.
//!
//! Whoever changes the books turns the admission's actions into chores before unlocking. Any of the
//! device's threads, its *lanes*, takes the oldest. No transfer or body runs under the lock.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use neardag_device::admission::{Action, Admission, DatumId, Holder, TaskId};
use neardag_schedulers::sides::Forecasts;
use neardag_topology::{Crew, ZoneId};
use rustc_hash::FxHashMap;

use super::job::{Recall, datum_id};
use super::options::Settings;
use super::queue::Memory;
use super::{Backend, DeviceStats, Error, Handle};
use crate::arena::Stable;
use crate::error::catch;
use crate::scope::shared::Shared;
use crate::sync::lock;
use crate::task::block::{TaskPtr, flag};
use crate::trace::Activity;
use crate::trace::tracer::Tracer;

pub(crate) struct Station {
    backend: Arc<dyn Backend>,
    pub(super) capacity_bytes: u64,
    pub(super) largest_bytes: u64,
    /// The zone that the device is attached to, if that is known and has cores.
    pub(crate) zone: Option<ZoneId>,
    pub(crate) lanes: usize,
    tracer: Option<Arc<Tracer>>,
    books: Mutex<Books>,
    has_chores: Condvar,
}

/// Each that has a task owns it (T1).
pub(super) enum Chore {
    /// Decide where a ready task runs.
    Direct(TaskPtr),
    /// Fill these copies, and run the task.
    Run(TaskPtr, Vec<DatumId>),
    Save {
        datum: DatumId,
        from: Handle,
        to: HostBytes,
        scope: Stable<Shared>,
        spill: bool,
    },
    /// The host has what a recall, or a task that is to run on the CPU, waited for.
    Recalled(TaskPtr),
}

/// Device memory, which is freed when this is dropped.
pub(super) struct Allocation {
    backend: Arc<dyn Backend>,
    pub(super) memory: Memory,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: it came from this back end; the admission frees no copy that is reserved or saving,
        // and a lane waits for its stream before it drops anything.
        _ = catch(|| unsafe { self.backend.free(self.memory.0) });
    }
}

/// A datum on the host. M2: it stays there until its copy has been recalled.
#[derive(Clone, Copy)]
pub(super) struct HostBytes(pub(super) *mut [u8]);

// SAFETY: the values are `Plain`, and the task graph and the admission give the exclusion.
unsafe impl Send for HostBytes {}

pub(super) struct Replica {
    pub(super) allocation: Allocation,
    pub(super) host: HostBytes,
    pub(super) scope: Stable<Shared>,
}

/// A moment, by the clock and by the trace's.
#[derive(Clone, Copy)]
pub(super) struct Moment(Instant, u64);

pub(super) struct Books {
    pub(super) admission: Admission,
    pub(super) forecasts: Forecasts,
    pub(super) stats: DeviceStats,
    pub(super) replicas: FxHashMap<DatumId, Replica>,
    /// The tasks that the admission has yet to start or answer, and since when each has had to wait.
    pending: FxHashMap<TaskId, (TaskPtr, Option<Moment>)>,
    newcomer: Option<TaskId>,
    holds: FxHashMap<Holder, Moment>,
    chores: VecDeque<Chore>,
    idle_lanes: usize,
    shut: bool,
}

impl Books {
    /// Leaves a task here until an action names it, and returns the name.
    pub(super) fn deposit(&mut self, task: TaskPtr) -> TaskId {
        let id = task_id(task);
        self.pending.insert(id, (task, None));
        *self.newcomer.insert(id)
    }

    fn withdraw(&mut self, task: TaskId) -> (TaskPtr, Option<Moment>) {
        self.pending.remove(&task).expect("the admission names only what was deposited")
    }
}

pub(super) fn task_id(task: TaskPtr) -> TaskId {
    TaskId(task.address() as u64)
}

impl Station {
    pub(crate) fn new(settings: Settings, crew: &Crew, tracer: Option<Arc<Tracer>>) -> Self {
        let (lanes, Settings { backend, capacity_bytes, permits }) = (settings.lanes(), settings);
        let description = backend.description();
        let mut zones = crew.topology().zones().iter();
        let zone = zones
            .position(|zone| Some(zone.os_index) == description.os_zone && !zone.cores.is_empty());
        let (replicas, pending, newcomer, holds, chores, idle_lanes, shut) = Default::default();
        let books = Books {
            admission: Admission::new(capacity_bytes, permits),
            forecasts: Forecasts::new(crew.workers().len(), permits),
            stats: DeviceStats {
                name: description.name,
                capacity_bytes,
                permits,
                ..DeviceStats::default()
            },
            replicas,
            pending,
            newcomer,
            holds,
            chores,
            idle_lanes,
            shut,
        };
        let (largest_bytes, zone) = (description.largest_bytes, zone.map(ZoneId));
        Self {
            backend,
            capacity_bytes,
            largest_bytes,
            zone,
            lanes,
            tracer,
            books: Mutex::new(books),
            has_chores: Condvar::new(),
        }
    }

    pub(super) fn backend(&self) -> &dyn Backend {
        &*self.backend
    }

    pub(super) fn allocate(&self, bytes: usize) -> Result<Allocation, Error> {
        let memory = Memory(self.backend.allocate(bytes.max(1))?, bytes);
        Ok(Allocation { backend: Arc::clone(&self.backend), memory })
    }

    /// # Safety
    /// The caller must own `task` (T1), which must be ready and have the flag `DEVICE`.
    #[cold]
    pub(crate) unsafe fn hand_over(&self, task: TaskPtr) {
        if !task.has(flag::INTERNAL) {
            return self.change(|books| books.chores.push_back(Chore::Direct(task)));
        }
        // SAFETY: M1, and the caller's promise.
        let Recall { slot, fate } = unsafe { task.job::<Recall>().read() };
        self.change(|books| {
            let id = books.deposit(task);
            books.admission.handle_recall(id, vec![(datum_id(slot), fate)]);
        });
    }

    /// Changes the books, and sets going whatever that allows.
    pub(super) fn change<R>(&self, change: impl FnOnce(&mut Books) -> R) -> R {
        let mut books = lock(&self.books);
        let result = change(&mut books);
        while let Some(action) = books.admission.poll() {
            self.act(&mut books, action);
        }
        if let Some((_, since)) =
            books.newcomer.take().and_then(|task| books.pending.get_mut(&task))
        {
            *since = Some(self.now());
        }
        (0..books.chores.len().min(books.idle_lanes)).for_each(|_| self.has_chores.notify_one());
        result
    }

    fn act(&self, books: &mut Books, action: Action) {
        match action {
            Action::Start { task, holder, loads } => {
                let (task, since) = books.withdraw(task);
                if let Some(since) = since {
                    books.stats.waits += 1;
                    books.stats.wait_time += self.note(Activity::DeviceWait, None, since);
                }
                books.holds.entry(holder).or_insert_with(|| self.now());
                books.chores.push_back(Chore::Run(task, loads));
            }
            Action::Save { datum, spill } => {
                let Replica { allocation, host, scope } = &books.replicas[&datum];
                books.chores.push_back(Chore::Save {
                    datum,
                    from: allocation.memory.0,
                    to: *host,
                    scope: *scope,
                    spill,
                });
            }
            Action::Free { datum, spill } => {
                let since = self.now();
                if let Some(bytes) = books
                    .replicas
                    .remove(&datum)
                    .map(|replica| replica.host.0.len() as u64)
                    .filter(|_| spill)
                {
                    (books.stats.spills, books.stats.spill_bytes) =
                        (books.stats.spills + 1, books.stats.spill_bytes + bytes);
                    self.note(Activity::Spill(bytes), None, since);
                }
            }
            Action::Released(holder) => {
                let since = books.holds.remove(&holder).expect("a permit is released once");
                books.stats.holds += 1;
                books.stats.hold_time += self.note(Activity::DeviceHold, None, since);
            }
            Action::WrittenBack(task) => {
                let (task, _) = books.withdraw(task);
                books.chores.push_back(Chore::Recalled(task));
            }
        }
    }

    pub(super) fn now(&self) -> Moment {
        Moment(Instant::now(), self.tracer.as_ref().map_or(0, |tracer| tracer.now()))
    }

    /// Traces what has gone on `since` then, on a lane's row or on none, and returns how long that is.
    pub(super) fn note(&self, activity: Activity, row: Option<u32>, since: Moment) -> Duration {
        self.tracer.as_ref().inspect(|tracer| tracer.span(activity, row, since.1));
        since.0.elapsed()
    }

    /// Waits for a chore; or gives none, once the runtime is being dropped.
    pub(super) fn next_chore(&self) -> Option<Chore> {
        let mut books = lock(&self.books);
        books.idle_lanes += 1;
        let waited =
            self.has_chores.wait_while(books, |books| books.chores.is_empty() && !books.shut);
        let mut books = waited.unwrap_or_else(PoisonError::into_inner);
        books.idle_lanes -= 1;
        books.chores.pop_front()
    }

    /// Whether the device will do nothing more until it is given something.
    pub(crate) fn is_idle(&self) -> bool {
        let books = lock(&self.books);
        books.chores.is_empty() && books.idle_lanes == self.lanes
    }

    pub(crate) fn shut(&self) {
        lock(&self.books).shut = true;
        self.has_chores.notify_all();
    }

    pub(crate) fn stats(&self) -> DeviceStats {
        let books = lock(&self.books);
        let Books { admission, stats, .. } = &*books;
        let (used_bytes, peak_bytes, permits_held) =
            (admission.used_bytes(), admission.peak_bytes(), admission.permits_held());
        DeviceStats { used_bytes, peak_bytes, permits_held, ..stats.clone() }
    }
}
