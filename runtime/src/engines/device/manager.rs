//! The device manager: the executor of device tasks, which keeps the device state behind one lock.
//!
//! Whoever changes the state turns the admission's actions into commands before unlocking. Any device
//! thread takes the oldest command. No transfer or body runs under the lock.
//!
//! # Invariants
//! M1. A task whose executor is the device manager has a `WriteBack` for its job if the task is
//!     `INTERNAL`, and otherwise a `DeviceJob`.

use std::sync::{Arc, Condvar, Mutex, PoisonError};

use neardag_device::Backend;
use neardag_topology::ZoneId;

use super::options::Settings;
use super::state::{DeviceCommand, DeviceState};
use super::stats::DeviceStats;
use super::stopwatch::Stopwatch;
use super::write_back::WriteBack;
use crate::graph::services::Services;
use crate::kernel::executor::{Executor, Releaser};
use crate::kernel::task::{ExecutorId, Flags};
use crate::kernel::token::Token;
use crate::observers::trace::tracer::Tracer;
use crate::support::arena::Stable;
use crate::support::sync::lock;

pub(crate) struct DeviceManager {
    pub(super) id: ExecutorId,
    pub(super) services: Stable<Services>,
    pub(super) backend: Arc<dyn Backend>,
    pub(super) capacity_bytes: u64,
    /// The size of the largest single allocation that the driver allows.
    pub(super) largest_bytes: u64,
    /// The zone that the device is attached to, if that is known and has cores.
    pub(super) attached_to: Option<ZoneId>,
    pub(super) stopwatch: Stopwatch,
    threads: usize,
    state: Mutex<DeviceState>,
    has_commands: Condvar,
}

impl DeviceManager {
    /// Makes a device one of the runtime's executors. The caller must start its threads.
    pub(crate) fn install(
        services: Stable<Services>,
        settings: Settings,
        tracer: Option<Arc<Tracer>>,
    ) -> Arc<Self> {
        let threads = settings.threads();
        let Settings { backend, capacity_bytes, permits } = settings;
        let description = backend.description();
        let mut zones = services.team.machine.crew.topology().zones().iter();
        let attached_to = zones
            .position(|zone| Some(zone.os_index) == description.os_zone && !zone.cores.is_empty())
            .map(ZoneId);
        let stats =
            DeviceStats { name: description.name, capacity_bytes, permits, ..Default::default() };
        services.team.dispatcher.add_executor(|id| Self {
            id,
            services,
            backend,
            capacity_bytes,
            largest_bytes: description.largest_bytes,
            attached_to,
            stopwatch: Stopwatch(tracer),
            threads,
            state: Mutex::new(DeviceState::new(stats, services.team.size())),
            has_commands: Condvar::new(),
        })
    }

    /// The runtime's device manager, if the runtime has a device.
    pub(super) fn of(services: Stable<Services>) -> Option<Stable<Self>> {
        let manager = services.team.dispatcher.find_executor::<Self>()?;
        // SAFETY: A1; the dispatcher keeps its executors for as long as the services last.
        Some(unsafe { Stable::new(manager) })
    }

    /// The number of device threads.
    pub(crate) fn threads(&self) -> usize {
        self.threads
    }

    /// Of the zones that have workers, the nearest to the device.
    pub(crate) fn nearest_zone(&self) -> ZoneId {
        self.services.team.machine.costs.nearest(self.attached_to.unwrap_or(ZoneId(0)))
    }

    /// Changes the device state, and sets going whatever the change allows.
    pub(super) fn update<R>(&self, change: impl FnOnce(&mut DeviceState) -> R) -> R {
        let mut state = lock(&self.state);
        let result = change(&mut state);
        state.poll_admission(&self.stopwatch);
        for _ in 0..state.commands.len().min(state.idle_threads) {
            self.has_commands.notify_one();
        }
        result
    }

    /// Waits for a command. Returns `None` once the runtime is being dropped.
    pub(super) fn next_command(&self) -> Option<DeviceCommand> {
        let mut state = lock(&self.state);
        state.idle_threads += 1;
        let has_nothing_to_do =
            |state: &mut DeviceState| state.commands.is_empty() && !state.is_shut;
        let waited = self.has_commands.wait_while(state, has_nothing_to_do);
        let mut state = waited.unwrap_or_else(PoisonError::into_inner);
        state.idle_threads -= 1;
        state.commands.pop_front()
    }

    /// Tells the device threads to end.
    pub(crate) fn shut(&self) {
        lock(&self.state).is_shut = true;
        self.has_commands.notify_all();
    }

    pub(crate) fn stats(&self) -> DeviceStats {
        let state = lock(&self.state);
        DeviceStats {
            used_bytes: state.admission.used_bytes(),
            peak_bytes: state.admission.peak_bytes(),
            permits_held: state.admission.permits_held(),
            ..state.stats.clone()
        }
    }
}

impl Executor for DeviceManager {
    fn accept(&self, token: Token, _: Releaser) {
        let task = token.task();
        assert!(task.executor() == Some(self.id), "the task is for another executor");
        if task.has(Flags::INTERNAL) {
            // SAFETY: M1; the token stands for T1 and T2.
            let WriteBack { datum, fate } = unsafe { *task.job::<WriteBack>() };
            self.update(|state| state.request_write_back(token, vec![(datum, fate)]));
        } else {
            // Routing may ask the policy, or drop the body, so it is left to a device thread.
            self.update(|state| state.commands.push_back(DeviceCommand::Route(token)));
        }
    }

    fn is_idle(&self) -> bool {
        let state = lock(&self.state);
        state.commands.is_empty() && state.idle_threads == self.threads
    }
}
