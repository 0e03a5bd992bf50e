//! The device state, which is all that the devices' threads share; and the commands that it gives them.
//!
//! The admission, from `neardag_device`, decides who gets a permit and what is spilled. It does no I/O.
//! This file turns each of its actions into a command, which some thread of that device then carries out.
#![forbid(unsafe_code)]

use std::collections::VecDeque;

use neardag_device::Handle;
use neardag_device::admission::{
    Action, Admission, AfterWriteBack, DatumId, DeviceId, Holder, Limits, Load, Requirements,
    TaskId,
};
use neardag_schedulers::internal::{Balance, Forecasts};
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
        missing: Vec<Missing>,
    },
    Download(Download),
    /// Go on with a write-back, or with a task that is to run on the CPU: the host has its data now.
    WrittenBack(Token),
    /// Finish a write-back that is for the network, once the datum's last writer has ended on its device.
    Settle(Token, DatumId),
}

/// A datum that an admitted task's device lacks.
pub(super) struct Missing {
    pub(super) datum: DatumId,
    /// Another device's replica, which is pinned; or `None` if the host's bytes are to be uploaded.
    pub(super) source: Option<Handle>,
}

/// Asks for a replica to be copied to the host.
pub(super) struct Download {
    pub(super) datum: DatumId,
    pub(super) from: Handle,
    pub(super) to: HostBytes,
    pub(super) scope: Stable<ScopeState>,
    /// Whether the purpose is to make room, and not that the datum is wanted elsewhere.
    pub(super) is_spill: bool,
}

/// A task that the admission has yet to start or answer.
struct Pending {
    task: Token,
    /// `None` until the admission has had a chance to start the task, and has not done so.
    waiting_since: Option<Moment>,
}

/// What changes of one device, beside its part of the admission.
#[derive(Default)]
pub(super) struct DeviceRecord {
    pub(super) stats: DeviceStats,
    pub(super) replicas: FxHashMap<DatumId, Replica>,
    /// When each holder took its permit.
    holds: FxHashMap<Holder, Moment>,
    /// Oldest first.
    pub(super) commands: VecDeque<DeviceCommand>,
    /// How many of the commands have been queued since the lock was taken.
    pub(super) new_commands: usize,
    /// How many of the device's threads wait for a command.
    pub(super) waiting_threads: usize,
}

impl DeviceRecord {
    fn queue(&mut self, command: DeviceCommand) {
        self.commands.push_back(command);
        self.new_commands += 1;
    }

    pub(super) fn handle_of(&self, datum: DatumId) -> Handle {
        self.replicas[&datum].allocation.memory.handle
    }
}

pub(super) struct DeviceState {
    pub(super) admission: Admission,
    pub(super) forecasts: Forecasts,
    pub(super) balance: Balance,
    pub(super) devices: Vec<DeviceRecord>,
    pending: FxHashMap<TaskId, Pending>,
    /// The task that has become pending since the admission was last polled.
    newcomer: Option<TaskId>,
    /// How many threads wait for a command and have no kernel in flight.
    pub(super) idle_threads: usize,
    pub(super) is_shut: bool,
}

impl DeviceState {
    /// There must be at least one device, and all must have as many permits.
    pub(super) fn new(devices: Vec<(Limits, DeviceStats)>, workers: usize) -> Self {
        let (limits, stats): (Vec<_>, Vec<_>) = devices.into_iter().unzip();
        let permits = limits[0].permits;
        let names: Vec<_> = stats.iter().map(|own| own.name.as_str()).collect();
        Self {
            admission: Admission::new(&limits),
            forecasts: Forecasts::new(workers, permits * limits.len()),
            balance: Balance::new(&names, permits),
            devices: stats
                .into_iter()
                .map(|stats| DeviceRecord { stats, ..Default::default() })
                .collect(),
            pending: FxHashMap::default(),
            newcomer: None,
            idle_threads: 0,
            is_shut: false,
        }
    }

    /// Queues a command that any device's thread can carry out, where it should be taken soonest.
    pub(super) fn queue_anywhere(&mut self, command: DeviceCommand) {
        let excess = |record: &&mut DeviceRecord| {
            record.commands.len() as isize - record.waiting_threads as isize
        };
        self.devices.iter_mut().min_by_key(excess).expect("there is a device").queue(command);
    }

    /// Asks for a permit and for room. The task comes back in a `Run` command.
    pub(super) fn request_admission(
        &mut self,
        task: Token,
        device: DeviceId,
        requirements: Requirements,
    ) {
        let id = self.add_pending(task);
        self.admission.handle_ready(id, device, requirements);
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
            Action::Start { task, device, holder, loads } => {
                let Pending { task, waiting_since } = self.take_pending(task);
                let missing = |Load { datum, source }| {
                    let source =
                        source.map(|other: DeviceId| self.devices[other.0].handle_of(datum));
                    Missing { datum, source }
                };
                let missing = loads.into_iter().map(missing).collect();
                let record = &mut self.devices[device.0];
                if let Some(began) = waiting_since {
                    record.stats.waits += 1;
                    record.stats.wait_time += stopwatch.stop(Activity::DeviceWait, None, began);
                }
                // A stage may have its permit already, from its previous task.
                record.holds.entry(holder).or_insert_with(|| stopwatch.now());
                record.queue(DeviceCommand::Run { task, missing });
            }
            Action::Save { device, datum, spill } => {
                let record = &mut self.devices[device.0];
                let Replica { allocation, host, scope } = &record.replicas[&datum];
                let from = allocation.memory.handle;
                let download = Download { datum, from, to: *host, scope: *scope, is_spill: spill };
                record.queue(DeviceCommand::Download(download));
            }
            Action::Free { device, datum, spill } => {
                let began = stopwatch.now();
                let record = &mut self.devices[device.0];
                let Some(replica) = record.replicas.remove(&datum) else { return };
                let bytes = replica.allocation.memory.bytes as u64;
                drop(replica);
                if spill {
                    record.stats.spills += 1;
                    record.stats.spill_bytes += bytes;
                    stopwatch.stop(Activity::Spill(bytes), None, began);
                }
            }
            Action::Released(device, holder) => {
                let record = &mut self.devices[device.0];
                let began = record.holds.remove(&holder).expect("a permit is released once");
                record.stats.holds += 1;
                record.stats.hold_time += stopwatch.stop(Activity::DeviceHold, None, began);
            }
            Action::WrittenBack(task) => {
                let Pending { task, .. } = self.take_pending(task);
                self.queue_anywhere(DeviceCommand::WrittenBack(task));
            }
        }
    }
}
