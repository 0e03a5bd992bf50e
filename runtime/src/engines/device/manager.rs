//! The device manager: the executor of device tasks, which keeps the state of all devices behind one lock.
//!
//! Whoever changes the state turns the admission's actions into commands before unlocking. Any of a
//! device's threads takes that device's oldest command. No transfer or body runs under the lock.
//!
//! # Invariants
//! M1. A task whose executor is the device manager has a `WriteBack` for its job if the task is
//!     `INTERNAL`, and otherwise a `DeviceJob`.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use neardag_device::admission::{DeviceId, Limits};
use neardag_device::{Backend, Description};
use neardag_topology::ZoneId;

use super::options::{Opened, Settings};
use super::state::{DeviceCommand, DeviceState};
use super::stats::DeviceStats;
use super::stopwatch::Stopwatch;
use super::write_back::{Purpose, WriteBack};
use crate::graph::services::Services;
use crate::kernel::executor::{Executor, Releaser};
use crate::kernel::task::{ExecutorId, Flags};
use crate::kernel::token::Token;
use crate::observers::trace::tracer::Tracer;
use crate::support::arena::Stable;
use crate::support::sync::lock;

/// What never changes of one device.
pub(super) struct Device {
    pub(super) backend: Arc<dyn Backend>,
    pub(super) description: Description,
    pub(super) capacity_bytes: u64,
    /// The zone that the device is attached to, if that is known and has cores.
    pub(super) attached_to: Option<ZoneId>,
    has_commands: Condvar,
}

pub(crate) struct DeviceManager {
    pub(super) id: ExecutorId,
    pub(super) services: Stable<Services>,
    pub(super) devices: Vec<Device>,
    pub(super) stopwatch: Stopwatch,
    threads_per_device: usize,
    state: Mutex<DeviceState>,
}

/// What a device thread that has waited for a command is to do.
pub(super) enum Next {
    Command(DeviceCommand),
    /// No command has come in the time given.
    Nothing,
    /// The runtime is being dropped.
    End,
}

impl DeviceManager {
    /// Makes the devices one of the runtime's executors. The caller must start their threads.
    pub(crate) fn install(
        services: Stable<Services>,
        settings: Settings,
        tracer: Option<Arc<Tracer>>,
    ) -> Arc<Self> {
        let threads_per_device = settings.threads_per_device();
        let permits = settings.permits;
        let zones = services.team.machine.crew.topology().zones();
        let device = |Opened { backend, description, capacity_bytes }| {
            let attached_to = zones
                .iter()
                .position(|zone| {
                    Some(zone.os_index) == description.os_zone && !zone.cores.is_empty()
                })
                .map(ZoneId);
            Device {
                backend,
                description,
                capacity_bytes,
                attached_to,
                has_commands: Condvar::new(),
            }
        };
        let devices: Vec<_> = settings.devices.into_iter().map(device).collect();
        let record = |Device { description, capacity_bytes, .. }: &Device| {
            let capacity_bytes = *capacity_bytes;
            let stats = DeviceStats {
                name: description.name.clone(),
                has_doubles: description.has_doubles,
                capacity_bytes,
                permits,
                ..DeviceStats::default()
            };
            (Limits { capacity_bytes, permits, family: description.family }, stats)
        };
        let state = DeviceState::new(devices.iter().map(record).collect(), services.team.size());
        services.team.dispatcher.add_executor(|id| Self {
            id,
            services,
            devices,
            stopwatch: Stopwatch(tracer),
            threads_per_device,
            state: Mutex::new(state),
        })
    }

    /// The runtime's device manager, if the runtime has a device.
    pub(super) fn of(services: Stable<Services>) -> Option<Stable<Self>> {
        let manager = services.team.dispatcher.find_executor::<Self>()?;
        // SAFETY: A1; the dispatcher keeps its executors for as long as the services last.
        Some(unsafe { Stable::new(manager) })
    }

    /// The number of all devices' threads.
    pub(crate) fn threads(&self) -> usize {
        self.devices.len() * self.threads_per_device
    }

    pub(super) fn device_of_thread(&self, thread: usize) -> DeviceId {
        DeviceId(thread / self.threads_per_device)
    }

    /// Of the zones that have workers, the nearest to a thread's device.
    pub(crate) fn nearest_zone(&self, thread: usize) -> ZoneId {
        let attached_to = self.devices[self.device_of_thread(thread).0].attached_to;
        self.services.team.machine.costs.nearest(attached_to.unwrap_or(ZoneId(0)))
    }

    /// Changes the device state, and sets going whatever the change allows.
    pub(super) fn update<R>(&self, change: impl FnOnce(&mut DeviceState) -> R) -> R {
        self.update_for(None, change)
    }

    /// As [`update`](Self::update). The caller may be a thread of the device `taker` that is about to ask
    /// for a command, so that no other need be woken for the first. A chain then stays on one stream.
    pub(super) fn update_for<R>(
        &self,
        taker: Option<DeviceId>,
        change: impl FnOnce(&mut DeviceState) -> R,
    ) -> R {
        let mut state = lock(&self.state);
        let result = change(&mut state);
        state.poll_admission(&self.stopwatch);
        for (index, record) in state.devices.iter_mut().enumerate() {
            let new = std::mem::take(&mut record.new_commands);
            let kept = usize::from(taker == Some(DeviceId(index)));
            let unattended = new.min(record.commands.len().saturating_sub(kept));
            for _ in 0..unattended.min(record.waiting_threads) {
                self.devices[index].has_commands.notify_one();
            }
        }
        result
    }

    /// Waits for one of a device's commands. A thread with kernels in flight waits only so long.
    pub(super) fn next_command(&self, device: DeviceId, patience: Option<Duration>) -> Next {
        let mut state = lock(&self.state);
        let has_nothing_to_do =
            |state: &mut DeviceState| state.devices[device.0].commands.is_empty() && !state.is_shut;
        if has_nothing_to_do(&mut state) && patience != Some(Duration::ZERO) {
            let has_commands = &self.devices[device.0].has_commands;
            state.devices[device.0].waiting_threads += 1;
            if let Some(patience) = patience {
                let waited = has_commands.wait_timeout_while(state, patience, has_nothing_to_do);
                state = waited.unwrap_or_else(PoisonError::into_inner).0;
            } else {
                state.idle_threads += 1;
                let waited = has_commands.wait_while(state, has_nothing_to_do);
                state = waited.unwrap_or_else(PoisonError::into_inner);
                state.idle_threads -= 1;
            }
            state.devices[device.0].waiting_threads -= 1;
        }
        match state.devices[device.0].commands.pop_front() {
            Some(command) => Next::Command(command),
            None if state.is_shut && patience.is_none() => Next::End,
            None => Next::Nothing,
        }
    }

    /// Tells the device threads to end.
    pub(crate) fn shut(&self) {
        lock(&self.state).is_shut = true;
        for device in &self.devices {
            device.has_commands.notify_all();
        }
    }

    /// The statistics of each device.
    pub(crate) fn stats(&self) -> Vec<DeviceStats> {
        let state = lock(&self.state);
        let admission = &state.admission;
        let stats = |device: DeviceId| DeviceStats {
            used_bytes: admission.used_bytes(device),
            peak_bytes: admission.peak_bytes(device),
            permits_held: admission.permits_held(device),
            ..state.devices[device.0].stats.clone()
        };
        admission.devices().map(stats).collect()
    }
}

impl Executor for DeviceManager {
    fn accept(&self, token: Token, _: Releaser) {
        let task = token.task();
        assert!(task.executor() == Some(self.id), "the task is for another executor");
        if task.has(Flags::INTERNAL) {
            // SAFETY: M1; the token stands for T1 and T2.
            let WriteBack { datum, purpose } = unsafe { *task.job::<WriteBack>() };
            self.update(|state| match purpose {
                Purpose::Host(fate) => state.request_write_back(token, vec![(datum, fate)]),
                Purpose::Network => state.queue_anywhere(DeviceCommand::Settle(token, datum)),
            });
        } else {
            // Routing may ask the policy, or drop the body, so it is left to a device thread.
            self.update(|state| state.queue_anywhere(DeviceCommand::Route(token)));
        }
    }

    fn is_idle(&self) -> bool {
        let state = lock(&self.state);
        state.idle_threads == self.threads()
            && state.devices.iter().all(|record| record.commands.is_empty())
    }
}
