//! What one device thread has, and the steps that all its commands share.
//!
//! M4. Only bodies launch kernels on a thread's stream, and `execute` lists the uses of every body.

use std::sync::Arc;

use neardag_device::admission::DeviceId;
use neardag_device::{Backend, Stream};
use neardag_topology::{WorkerId, ZoneId};

use super::in_flight::InFlight;
use super::job::DeviceJob;
use super::manager::DeviceManager;
use super::replica::call_backend;
use super::state::DeviceState;
use crate::kernel::dispatch::{self, Finished};
use crate::kernel::executor::Releaser;
use crate::kernel::observer::ThreadObservers;
use crate::kernel::task::{Flags, TaskPtr};
use crate::kernel::token::Token;
use crate::support::error::{Error, ErrorKind};
use crate::workers::prologue;
use crate::workers::team::Team;

pub(super) struct DeviceThread<'a> {
    pub(super) manager: &'a DeviceManager,
    pub(super) team: &'a Team,
    pub(super) device: DeviceId,
    pub(super) backend: &'a Arc<dyn Backend>,
    pub(super) stream: Box<dyn Stream>,
    /// See [`Stream::start_pipeline`].
    pub(super) is_pipelined: bool,
    pub(super) in_flight: InFlight,
    /// Where the scope's scratch data get their pages on the host.
    pub(super) zone: ZoneId,
    /// The thread's row in a trace, which comes after those of the workers.
    pub(super) row: u32,
    pub(super) observers: ThreadObservers,
}

impl<'a> DeviceThread<'a> {
    /// Pins the calling thread near its device, and opens a stream for it.
    pub(super) fn start(manager: &'a DeviceManager, index: usize) -> Result<Self, Error> {
        let team = &manager.services.team;
        let device = manager.device_of_thread(index);
        let backend = &manager.devices[device.0].backend;
        if let Some(zone) = manager.devices[device.0].attached_to {
            let topology = team.machine.crew.topology();
            let cores = topology.zones()[zone.0].cores.iter().map(|core| &topology.cores()[core.0]);
            let cpus: Vec<_> = cores.flat_map(|core| core.cpus.clone()).collect();
            // If the system refuses, it has refused the workers too, and they have said so.
            _ = topology.bind_this_thread(&cpus);
        }
        let open = || {
            let stream = backend.open_stream()?;
            // SAFETY: M4, so every kernel lies between a `begin` and an `end`.
            Ok((unsafe { stream.start_pipeline() }, stream.interface(), stream))
        };
        let (is_pipelined, interface, stream) = call_backend(open).map_err(|cause| {
            Error::new(ErrorKind::Device, format!("cannot start the device: {cause}"))
        })?;
        manager.update(|state| state.devices[device.0].stats.interface = interface);
        let row = team.size() + index;
        Ok(Self {
            manager,
            team,
            device,
            backend,
            stream,
            is_pipelined,
            in_flight: InFlight::default(),
            zone: manager.nearest_zone(index),
            row: row as u32,
            observers: ThreadObservers::new(&team.observers, WorkerId(row)),
        })
    }

    /// Changes the device state, as one of the last things that this thread does for its command. The
    /// thread itself takes the first command that this makes for its device.
    pub(super) fn update_last<R>(&self, change: impl FnOnce(&mut DeviceState) -> R) -> R {
        self.manager.update_for(Some(self.device), change)
    }

    /// The job of one of the program's tasks that the device manager has been given.
    pub(super) fn job<'t>(&self, token: &'t mut Token) -> &'t mut DeviceJob<'t> {
        let task = token.task();
        assert!(task.executor() == Some(self.manager.id) && !task.has(Flags::INTERNAL));
        // SAFETY: M1, by the assertion. The token stands for T1 and T2, and stays borrowed.
        unsafe { &mut *task.job() }
    }

    /// Fails a task because of the device. `fault` continues a sentence whose subject is the task.
    pub(super) fn fail(&self, token: &Token, fault: &str) {
        let task = token.task();
        // SAFETY: the token stands for T1 and T2.
        unsafe { prologue::report(task, Error::of_task(ErrorKind::Device, task.origin(), fault)) }
    }

    /// Drops a task's job without running a body. The caller still has to finish the task.
    pub(super) fn drop_job(&self, token: Token) {
        let begun = self.observers.task_begins(&token, false);
        prologue::discard(token);
        self.observers.end(begun);
    }

    /// Sends a ready task to its executor, or to the workers near the device.
    pub(super) fn dispatch(&self, token: Token) {
        let near = self.team.machine.crew.workers_of(self.zone).next();
        self.team.dispatcher.dispatch(token, Releaser::Engine, near);
    }

    /// Finishes a task, and dispatches every successor that becomes ready.
    ///
    /// # Safety
    /// The caller must own the task (T1), whose job must be gone.
    pub(super) unsafe fn finish_and_dispatch(&self, task: TaskPtr) -> Finished {
        // SAFETY: the caller's promise.
        unsafe { dispatch::finish(task, |successor| self.dispatch(successor)) }
    }
}
