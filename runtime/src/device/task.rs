//! The calls that submit a task with a device body.

use std::marker::PhantomData;

use neardag_device::admission::{Claim, Need, StageId};

use super::job::{Both, Datum, Freedom, Offloaded, Timing, datum_id};
use super::{DeviceAccess, Queue};
use crate::data::family;
use crate::data::slot::{Mode, Use};
use crate::error::BoxError;
use crate::ranks::{SharedAccess, SharedTask};
use crate::scope::graph::Graph;
use crate::task::block::{Spec, flag};
use crate::{Error, ErrorKind, Lend, Scope, TaskBuilder};

/// A task with a device body that is being described; see [`TaskBuilder::device`].
///
/// The body runs on one of the device's threads once the task's data are there. It should only
/// launch kernels: it holds a permit, so it must not wait for another task.
#[derive(Debug)]
#[must_use = "a task does nothing until it is submitted"]
pub struct DeviceTask<T> {
    task: T,
    scratch_bytes: u64,
    freedom: Freedom,
}

impl<'s> TaskBuilder<'s> {
    /// Goes on to give the task a [device](crate::device) body.
    pub fn device(self) -> DeviceTask<Self> {
        DeviceTask::of(self)
    }
}

impl SharedTask<'_> {
    /// As [`TaskBuilder::device`]. Data go between ranks by way of their hosts.
    pub fn device(self) -> DeviceTask<Self> {
        DeviceTask::of(self)
    }
}

impl<T> DeviceTask<T> {
    fn of(task: T) -> Self {
        Self { task, scratch_bytes: 0, freedom: Freedom::Either }
    }

    /// Reserves more device memory, together with the task's data, for [`Queue::scratch`].
    pub fn scratch(self, bytes: u64) -> Self {
        Self { scratch_bytes: bytes, ..self }
    }

    /// Keeps the CPU body for when there is no device, or the task does not fit on it.
    pub fn whenever_it_fits(self) -> Self {
        Self { freedom: Freedom::DeviceIfItFits, ..self }
    }
}

impl<'s> DeviceTask<TaskBuilder<'s>> {
    /// Submits a task that runs on the device. It fails if there is none, or it is too small.
    pub fn submit<A: DeviceAccess<'s>, D, E>(self, access: A, device: D)
    where
        D: for<'t> FnOnce(&Queue<'t>, A::Slices<'t>) -> Result<(), E> + Send + 's,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        let only = Self { freedom: Freedom::OnlyDevice, ..self };
        only.submit_either(access, |_| unreachable!("the task has no CPU body"), device);
    }

    /// Submits a task with two bodies, of which one runs: that which should end sooner, by the
    /// measured times of its like and where its data are. The two may round differently.
    pub fn submit_either<A: DeviceAccess<'s>, C, D, E>(self, access: A, cpu: C, device: D)
    where
        C: for<'t> FnOnce(<A as Lend<'t>>::View) -> Result<(), E> + Send + 's,
        D: for<'t> FnOnce(&Queue<'t>, A::Slices<'t>) -> Result<(), E> + Send + 's,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        let Self { task, scratch_bytes, freedom } = self;
        let (graph, core) = (task.graph, task.graph.shared.core);
        if core.device.is_none() && freedom != Freedom::OnlyDevice {
            return task.try_submit(access, cpu);
        }
        let (mut named, mut locates) = (Vec::new(), Vec::new());
        access.each_use(&mut |used| named.push(used));
        access.each_locate(&mut |locate| locates.push(locate));
        let datum = |(used, locate): (&Use, _)| {
            let fresh =
                used.mode == Mode::Write && used.slot.ledger.get(|unusual| unusual.unwritten);
            Datum { slot: used.slot, locate, fresh }
        };
        let data = named.iter().zip(locates).map(datum).collect();
        if !graph.succeeded(graph.prepare_for_device(&named, &task.spec)) {
            return;
        }
        if named.iter().any(|used| family::leaves(used.slot)[..] != [used.slot]) {
            let fault = "has only a device body, and names a datum with a part of it, or parts of two splits";
            return match freedom {
                Freedom::OnlyDevice => {
                    graph.fail(Error::of_task(ErrorKind::Misuse, task.spec.origin(), fault))
                }
                _ => task.try_submit(access, cpu),
            };
        }
        let job = Offloaded {
            data,
            bodies: Box::new(Both { access, cpu, device, scope: PhantomData }),
            claim: Claim { needs: Vec::new(), scratch_bytes, stage: graph.residence.stage.get() },
            freedom,
            timing: Timing { core, booking: None, took: None },
        };
        // SAFETY: T3; all that they borrow outlives `'s`.
        unsafe { graph.offload(task.spec, &named, job) }
    }
}

impl<'s> DeviceTask<SharedTask<'s>> {
    /// As for a local task.
    pub fn submit<A: SharedAccess<'s, Local: DeviceAccess<'s>>, D, E>(self, access: A, device: D)
    where
        D: for<'t> FnOnce(&Queue<'t>, <A::Local as DeviceAccess<'s>>::Slices<'t>) -> Result<(), E>
            + Send
            + 's,
        E: Into<BoxError>,
    {
        let Self { task, scratch_bytes, freedom } = self;
        task.launch(&access, |task, local| {
            DeviceTask { task, scratch_bytes, freedom }.submit(local, device)
        });
    }

    /// As for a local task.
    pub fn submit_either<A: SharedAccess<'s, Local: DeviceAccess<'s>>, C, D, E>(
        self,
        access: A,
        cpu: C,
        device: D,
    ) where
        C: for<'t> FnOnce(<A::Local as Lend<'t>>::View) -> Result<(), E> + Send + 's,
        D: for<'t> FnOnce(&Queue<'t>, <A::Local as DeviceAccess<'s>>::Slices<'t>) -> Result<(), E>
            + Send
            + 's,
        E: Into<BoxError>,
    {
        let Self { task, scratch_bytes, freedom } = self;
        task.launch(&access, |task, local| {
            DeviceTask { task, scratch_bytes, freedom }.submit_either(local, cpu, device)
        });
    }
}

impl Scope<'_, '_> {
    /// Makes the device tasks that `submit` submits share one permit, and run one at a time.
    ///
    /// The stage keeps the permit from each task to the next, so none waits for one. It gives
    /// that up whenever none of them is ready, as during CPU work. A scope's stages get their first
    /// permits in submission order. A stage inside another is part of it.
    pub fn stage<R>(&self, submit: impl FnOnce() -> R) -> R {
        struct Leave<'a>(&'a Graph, Option<StageId>);
        impl Drop for Leave<'_> {
            fn drop(&mut self) {
                self.0.residence.stage.set(self.1);
            }
        }
        let (graph, outer) = (self.graph, self.graph.residence.stage.get());
        let _leave = Leave(graph, outer);
        let own = StageId { scope: graph.shared.address() as u64, number: graph.new_stamp() };
        graph.residence.stage.set(outer.or(Some(own)));
        submit()
    }
}

impl Graph {
    /// Checks a task, and makes each of its data one piece if it can: the device has no views of parts.
    fn prepare_for_device(&self, named: &[Use], spec: &Spec<'_>) -> Result<(), Error> {
        self.admit(spec.location)?;
        self.check_not_recording(spec)?;
        if self.shared.core.device.is_none() {
            let fault = "needs a device, and the runtime has none; see `Builder::device` and NEARDAG_DEVICE";
            return Err(Error::of_task(ErrorKind::Device, spec.origin(), fault));
        }
        self.prepare(named, spec)?;
        for used in
            named.iter().filter(|used| used.slot.ledger.get(|unusual| unusual.active.is_some()))
        {
            self.switch(used.slot, None, || {});
        }
        Ok(())
    }

    /// # Safety
    /// T3: what `spec` and `job` borrow must outlive the scope.
    unsafe fn offload(&self, spec: Spec<'_>, named: &[Use], mut job: Offloaded<'_>) {
        let (mut leaves, station) = (Vec::new(), self.shared.core.station());
        family::resolve(named, &mut leaves);
        let need =
            |leaf: &Use| Need { datum: datum_id(leaf.slot), bytes: 0, writes: leaf.mode.writes() };
        job.claim.needs.extend(leaves.iter().map(need));
        station.change(|books| books.admission.handle_expected(&job.claim));
        let task = self.pool.take(self.shared);
        // SAFETY: T1, as the task is not sealed; T3 is the caller's promise.
        unsafe { task.fill(Spec { priority: self.offset(spec.priority), ..spec }, job) };
        self.describe(task, leaves.iter().copied(), self.enrol(task));
        task.add_flags(flag::BODILESS | flag::DEVICE);
        leaves.iter().for_each(|&leaf| self.residence.note(leaf));
        if self
            .seal_quietly(task, leaves.iter().map(|&leaf| self.link_in_history(task, leaf)).sum())
        {
            // SAFETY: we found it ready.
            unsafe { station.hand_over(task) };
        }
    }
}
