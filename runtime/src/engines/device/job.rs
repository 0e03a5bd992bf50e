//! The job of a task that has a device body.

use std::marker::PhantomData;
use std::time::Instant;

use neardag_device::admission::{DeviceId, Requirements};

use super::access::{DeviceAccess, HostAccessor};
use super::bookings::Bookings;
use super::queue::{Memory, Queue};
use crate::graph::access::{Lend, Once};
use crate::kernel::access::Use;
use crate::kernel::context::ExecutionContext;
use crate::kernel::job::Job;
use crate::support::error::BoxError;

/// A task's two bodies, without their types. Running either drops both.
pub(super) trait Bodies: Send {
    /// # Safety
    /// The task's dependencies must be met, and `context` must be where the task runs.
    unsafe fn run_on_cpu(self: Box<Self>, context: &ExecutionContext) -> Result<(), BoxError>;

    /// `next_memory` gives the replica of each access in turn.
    fn run_on_device(
        self: Box<Self>,
        queue: &Queue<'_>,
        next_memory: &mut dyn FnMut() -> Memory,
    ) -> Result<(), BoxError>;
}

pub(super) struct TypedBodies<'s, A, C, D> {
    pub(super) access: A,
    pub(super) cpu: C,
    pub(super) device: D,
    pub(super) scope: PhantomData<&'s ()>,
}

impl<'s, A: DeviceAccess<'s>, C, D, E: Into<BoxError>> Bodies for TypedBodies<'s, A, C, D>
where
    C: for<'t> FnOnce(<A as Lend<'t>>::View) -> Result<(), E> + Send,
    D: for<'t> FnOnce(&Queue<'t>, A::Slices<'t>) -> Result<(), E> + Send,
{
    unsafe fn run_on_cpu(self: Box<Self>, context: &ExecutionContext) -> Result<(), BoxError> {
        // SAFETY: V1, as the caller promises; a new job has its body.
        unsafe { Once::new(self.access, self.cpu).run(context) }
    }

    fn run_on_device(
        self: Box<Self>,
        queue: &Queue<'_>,
        next_memory: &mut dyn FnMut() -> Memory,
    ) -> Result<(), BoxError> {
        (self.device)(queue, self.access.slices(next_memory)).map_err(Into::into)
    }
}

/// Where a task may run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Freedom {
    OnlyDevice,
    DeviceIfItFits,
    /// Wherever the task should end sooner.
    Either,
}

/// One access, as the program wrote it.
#[derive(Clone, Copy)]
pub(super) struct Operand {
    pub(super) used: Use,
    pub(super) accessor: HostAccessor,
    /// Whether the datum is all zeros, and so need not be uploaded.
    pub(super) is_fresh: bool,
}

/// A device thread runs this job's device body. A worker runs it as a [`Job`], and so runs its CPU body.
pub(super) struct DeviceJob<'s> {
    /// `None` once they have been run or dropped.
    pub(super) bodies: Option<Box<dyn Bodies + 's>>,
    pub(super) operands: Vec<Operand>,
    pub(super) requirements: Requirements,
    pub(super) freedom: Freedom,
    /// The device that the program has named, if it has.
    pub(super) named_device: Option<DeviceId>,
    pub(super) bookings: Bookings,
}

impl<'s> DeviceJob<'s> {
    pub(super) fn take_bodies(&mut self) -> Box<dyn Bodies + 's> {
        self.bodies.take().expect("a task runs once")
    }
}

impl Job for DeviceJob<'_> {
    unsafe fn run(&mut self, context: &ExecutionContext) -> Result<(), BoxError> {
        let started = Instant::now();
        // SAFETY: V1, as the caller of `Job::run` promises.
        unsafe { self.take_bodies().run_on_cpu(context) }?;
        self.bookings.took = Some(started.elapsed());
        Ok(())
    }

    unsafe fn drop_body(&mut self) {
        drop(self.take_bodies());
    }

    fn each_use(&self, visit: &mut impl FnMut(Use)) {
        for operand in &self.operands {
            visit(operand.used);
        }
    }
}
