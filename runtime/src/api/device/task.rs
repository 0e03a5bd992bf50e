//! The calls that submit a task with a device body.
#![forbid(unsafe_code)]

use crate::api::any::task::{AcceptsBody, AnyTask, FnOnceBody};
use crate::api::ranks::access::SharedAccess;
use crate::api::ranks::record::SharedRecordedTask;
use crate::api::ranks::task::SharedTask;
use crate::api::record::RecordedTask;
use crate::api::task::TaskBuilder;
use crate::engines::device::access::DeviceAccess;
use crate::engines::device::job::Freedom;
use crate::engines::device::queue::Queue;
use crate::engines::device::submit::{self, DeviceSpec};
use crate::graph::access::Lend;
use crate::support::error::BoxError;

/// A task with a device body that is being described; see [`TaskBuilder::device`].
///
/// The body runs on one of the device's threads once the task's data are on the device. The body
/// should only launch kernels: it holds a permit, so it must not wait for another task.
#[derive(Debug)]
#[must_use = "a task does nothing until it is submitted"]
pub struct DeviceTask<T> {
    task: T,
    spec: DeviceSpec,
}

impl<'s> TaskBuilder<'s> {
    /// Goes on to give the task a [device](crate::device) body.
    pub fn device(self) -> DeviceTask<Self> {
        DeviceTask::of(self)
    }
}

impl SharedTask<'_> {
    /// As [`TaskBuilder::device`].
    pub fn device(self) -> DeviceTask<Self> {
        DeviceTask::of(self)
    }
}

impl<Body> AnyTask<'_, '_, Body> {
    /// As [`TaskBuilder::device`].
    pub fn device(self) -> DeviceTask<Self> {
        DeviceTask::of(self)
    }
}

impl<'r, 's> RecordedTask<'r, 's, '_> {
    /// As [`TaskBuilder::device`]. Each iteration gets a clone of the bodies, and costs what submitting does.
    pub fn device(self) -> DeviceTask<AnyTask<'r, 's>> {
        self.task.device()
    }
}

impl<'r, 's> SharedRecordedTask<'r, 's> {
    /// As [`RecordedTask::device`].
    pub fn device(self) -> DeviceTask<AnyTask<'r, 's>> {
        self.task.device()
    }
}

impl<T> DeviceTask<T> {
    fn of(task: T) -> Self {
        Self {
            task,
            spec: DeviceSpec { scratch_bytes: 0, freedom: Freedom::Either, named_device: None },
        }
    }

    /// Reserves more device memory, together with the task's data, for [`Queue::scratch`].
    pub fn scratch(mut self, bytes: u64) -> Self {
        self.spec.scratch_bytes = bytes;
        self
    }

    /// Names the task's device, by its place in [`Stats::devices`](crate::Stats::devices). Otherwise the task
    /// goes where it should end first. In a [stage](crate::Scope::stage), the first task to be ready chooses for all.
    pub fn on_device(mut self, index: usize) -> Self {
        self.spec.named_device = Some(index);
        self
    }

    /// Keeps the CPU body for when there is no device, or the task does not fit on the device.
    pub fn whenever_it_fits(mut self) -> Self {
        self.spec.freedom = Freedom::DeviceIfItFits;
        self
    }
}

impl<'s> DeviceTask<TaskBuilder<'s>> {
    /// Submits a task that runs on the device. The task fails if there is no device, or the device
    /// is too small.
    pub fn submit<A: DeviceAccess<'s>, D, E>(mut self, access: A, device: D)
    where
        D: for<'t> FnOnce(&Queue<'t>, A::Slices<'t>) -> Result<(), E> + Send + 's,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        self.spec.freedom = Freedom::OnlyDevice;
        self.submit_either(access, |_| unreachable!("the task has no CPU body"), device);
    }

    /// Submits a task with two bodies, of which one runs: the one that should end sooner, by the
    /// measured times of similar tasks and by where the data are. The two may round differently.
    pub fn submit_either<A: DeviceAccess<'s>, C, D, E>(self, access: A, cpu: C, device: D)
    where
        C: for<'t> FnOnce(<A as Lend<'t>>::View) -> Result<(), E> + Send + 's,
        D: for<'t> FnOnce(&Queue<'t>, A::Slices<'t>) -> Result<(), E> + Send + 's,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        submit::task(self.task.draft, self.spec, access, cpu, device);
    }
}

impl<'s> DeviceTask<SharedTask<'s>> {
    /// Submits a task that runs on the device of whichever rank runs the task. The task fails if
    /// that rank has no device, or the device is too small.
    pub fn submit<A: SharedAccess<'s, Local: DeviceAccess<'s>>, D, E>(self, access: A, device: D)
    where
        D: for<'t> FnOnce(&Queue<'t>, <A::Local as DeviceAccess<'s>>::Slices<'t>) -> Result<(), E>
            + Send
            + 's,
        E: Into<BoxError>,
    {
        self.into_any().submit(access, device);
    }

    /// Submits a task with two bodies. The rank that runs the task chooses one, as for a local task.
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
        self.into_any().submit_either(access, cpu, device);
    }

    fn into_any(self) -> DeviceTask<AnyTask<'s, 's, FnOnceBody>> {
        DeviceTask { task: self.task.task, spec: self.spec }
    }
}

impl<'s, Body> DeviceTask<AnyTask<'_, 's, Body>> {
    /// Submits a task that runs on the device of whichever rank runs the task. The task fails if
    /// that rank has no device, or the device is too small.
    pub fn submit<A: SharedAccess<'s, Local: DeviceAccess<'s>>, D, E>(self, access: A, device: D)
    where
        D: for<'t> FnOnce(&Queue<'t>, <A::Local as DeviceAccess<'s>>::Slices<'t>) -> Result<(), E>
            + Send
            + 's,
        E: Into<BoxError>,
        Body: AcceptsBody<D>,
    {
        let spec = self.spec;
        self.task.submit_cloning(access, device, Body::DUPLICATE, move |draft, local, device| {
            DeviceTask { task: TaskBuilder { draft }, spec }.submit(local, device);
        });
    }

    /// Submits a task with two bodies. The rank that runs the task chooses one, as for a local task.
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
        Body: AcceptsBody<(C, D)>,
    {
        let spec = self.spec;
        self.task.submit_cloning(
            access,
            (cpu, device),
            Body::DUPLICATE,
            move |draft, local, (cpu, device)| {
                submit::task(draft, spec, local, cpu, device);
            },
        );
    }
}
