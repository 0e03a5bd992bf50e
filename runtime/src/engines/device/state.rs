//! The device state, which is all that the device's threads share; and the commands that it gives them.
//!
//! The admission, from `neardag_device`, decides who gets a permit and what is spilled. It does no I/O.
//! This file turns each of its actions into a command, which some device thread then carries out.
#![forbid(unsafe_code)]

use std::collections::VecDeque;

use neardag_device::Handle;
use neardag_device::admission::{
    Action, Admission, AfterWriteBack, DatumId, Holder, Requirements, TaskId,
};
use neardag_schedulers::internal::Forecasts;
use rustc_hash::FxHashMap;

use super::replica::{HostBytes, Replica};
use super::stats::DeviceStats;
use super::stopwatch::{Moment, Stopwatch};
use crate::kernel::scope_state::ScopeState;
use crate::kernel::task::TaskPtr;
use crate::kernel::token::Token;
use crate::observers::trace::Activity;
use crate::support::arena::Stable;

/// The admission's name for a task.
pub(super) fn task_id(task: TaskPtr) -> TaskId {
    TaskId(task.address() as u64)
}

/// One piece of work for a device thread.
pub(super) enum DeviceCommand {
    /// Decide where a ready task runs.
    Route(Token),
    /// Make replicas of the `missing` data, and run the task, which has been admitted.
    Run {
        task: Token,
        missing: Vec<DatumId>,
    },
    Download(Download),
    /// Go on with a write-back, or with a task that is to run on the CPU: the host has its data now.
    WrittenBack(Token),
}

/// Asks for a replica to be copied to the host.
pub(super) struct Download {
    pub(super) datum: DatumId,
    pub(super) from: Handle,
    pub(super) to: HostBytes,
    pub(super) scope: Stable<ScopeState>,
    /// Whether the purpose is to make room, and not that the host wants the datum.
    pub(super) is_spill: bool,
}

/// A task that the admission has yet to start or answer.
struct Pending {
    task: Token,
    /// `None` until the admission has had a chance to start the task, and has not done so.
    waiting_since: Option<Moment>,
}

pub(super) struct DeviceState {
    pub(super) admission: Admission,
    pub(super) forecasts: Forecasts,
    pub(super) stats: DeviceStats,
    pub(super) replicas: FxHashMap<DatumId, Replica>,
    pending: FxHashMap<TaskId, Pending>,
    /// The task that has become pending since the admission was last polled.
    newcomer: Option<TaskId>,
    /// When each holder took its permit.
    holds: FxHashMap<Holder, Moment>,
    /// Oldest first.
    pub(super) commands: VecDeque<DeviceCommand>,
    pub(super) idle_threads: usize,
    pub(super) is_shut: bool,
}

impl DeviceState {
    /// `stats` gives the device's capacity and its number of permits.
    pub(super) fn new(stats: DeviceStats, workers: usize) -> Self {
        Self {
            admission: Admission::new(stats.capacity_bytes, stats.permits),
            forecasts: Forecasts::new(workers, stats.permits),
            stats,
            replicas: FxHashMap::default(),
            pending: FxHashMap::default(),
            newcomer: None,
            holds: FxHashMap::default(),
            commands: VecDeque::new(),
            idle_threads: 0,
            is_shut: false,
        }
    }

    /// Asks for a permit and for room. The task comes back in a `Run` command.
    pub(super) fn request_admission(&mut self, task: Token, requirements: Requirements) {
        let id = self.add_pending(task);
        self.admission.handle_ready(id, requirements);
    }

    /// Asks for the host's `data` to be made current. The task comes back in a `WrittenBack` command.
    pub(super) fn request_write_back(&mut self, task: Token, data: Vec<(DatumId, AfterWriteBack)>) {
        let id = self.add_pending(task);
        self.admission.handle_write_back(id, data);
    }

    /// Keeps a task until one of the admission's actions names it.
    pub(super) fn add_pending(&mut self, task: Token) -> TaskId {
        debug_assert!(self.newcomer.is_none(), "the admission is polled after each new task");
        let id = task_id(task.task());
        self.pending.insert(id, Pending { task, waiting_since: None });
        self.newcomer = Some(id);
        id
    }

    fn take_pending(&mut self, task: TaskId) -> Pending {
        self.pending.remove(&task).expect("the admission names only pending tasks")
    }

    /// Takes every action that the admission has ready.
    pub(super) fn poll_admission(&mut self, stopwatch: &Stopwatch) {
        while let Some(action) = self.admission.poll() {
            self.act(action, stopwatch);
        }
        if let Some(id) = self.newcomer.take()
            && let Some(pending) = self.pending.get_mut(&id)
        {
            pending.waiting_since = Some(stopwatch.now());
        }
    }

    fn act(&mut self, action: Action, stopwatch: &Stopwatch) {
        match action {
            Action::Start { task, holder, loads } => {
                let Pending { task, waiting_since } = self.take_pending(task);
                if let Some(began) = waiting_since {
                    self.stats.waits += 1;
                    self.stats.wait_time += stopwatch.stop(Activity::DeviceWait, None, began);
                }
                // A stage may have its permit already, from its previous task.
                self.holds.entry(holder).or_insert_with(|| stopwatch.now());
                self.commands.push_back(DeviceCommand::Run { task, missing: loads });
            }
            Action::Save { datum, spill } => {
                let Replica { allocation, host, scope } = &self.replicas[&datum];
                self.commands.push_back(DeviceCommand::Download(Download {
                    datum,
                    from: allocation.memory.handle,
                    to: *host,
                    scope: *scope,
                    is_spill: spill,
                }));
            }
            Action::Free { datum, spill } => {
                let began = stopwatch.now();
                let Some(replica) = self.replicas.remove(&datum) else { return };
                let bytes = replica.host.size();
                drop(replica);
                if spill {
                    self.stats.spills += 1;
                    self.stats.spill_bytes += bytes;
                    stopwatch.stop(Activity::Spill(bytes), None, began);
                }
            }
            Action::Released(holder) => {
                let began = self.holds.remove(&holder).expect("a permit is released once");
                self.stats.holds += 1;
                self.stats.hold_time += stopwatch.stop(Activity::DeviceHold, None, began);
            }
            Action::WrittenBack(task) => {
                let Pending { task, .. } = self.take_pending(task);
                self.commands.push_back(DeviceCommand::WrittenBack(task));
            }
        }
    }
}
