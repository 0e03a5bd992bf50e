//! The jobs of the tasks that go to the device's threads.
//!
//! M1. A task with the flag `DEVICE` has a `Recall` for its job if it is `INTERNAL`, and otherwise an
//!     `Offloaded`.

use std::marker::PhantomData;
use std::time::{Duration, Instant};

use neardag_device::admission::{Claim, DatumId, Fate};
use neardag_schedulers::sides::Booking;

use super::access::Locate;
use super::queue::Memory;
use super::{DeviceAccess, Queue};
use crate::Lend;
use crate::arena::Stable;
use crate::core::Core;
use crate::data::access::Once;
use crate::data::slot::{SlotPtr, Use};
use crate::error::BoxError;
use crate::numa::site::Site;
use crate::task::block::Job;

/// A slot serves another datum only after its copy has been recalled, so its address can name that.
pub(super) fn datum_id(slot: SlotPtr) -> DatumId {
    DatumId(slot.address() as u64)
}

/// Brings one datum back to the host. It is ordered as a write.
pub(super) struct Recall {
    pub(super) slot: SlotPtr,
    pub(super) fate: Fate,
}

impl Job for Recall {
    unsafe fn run(self, _: &Site) -> Result<(), BoxError> {
        unreachable!("a recall never reaches a queue")
    }

    fn each_use(&self, _: &mut impl FnMut(Use)) {}
}

/// A task's accesses and bodies, without their types.
pub(super) trait Bodies: Send {
    fn each_use(&self, visit: &mut dyn FnMut(Use));

    /// # Safety
    /// As for [`Job::run`].
    unsafe fn run_on_cpu(self: Box<Self>, site: &Site) -> Result<(), BoxError>;

    fn run_on_device(
        self: Box<Self>,
        queue: &Queue<'_>,
        next: &mut dyn FnMut() -> Memory,
    ) -> Result<(), BoxError>;
}

pub(super) struct Both<'s, A, C, D> {
    pub(super) access: A,
    pub(super) cpu: C,
    pub(super) device: D,
    pub(super) scope: PhantomData<&'s ()>,
}

impl<'s, A: DeviceAccess<'s>, C, D, E: Into<BoxError>> Bodies for Both<'s, A, C, D>
where
    C: for<'t> FnOnce(<A as Lend<'t>>::View) -> Result<(), E> + Send,
    D: for<'t> FnOnce(&Queue<'t>, A::Slices<'t>) -> Result<(), E> + Send,
{
    fn each_use(&self, mut visit: &mut dyn FnMut(Use)) {
        self.access.each_use(&mut visit);
    }

    unsafe fn run_on_cpu(self: Box<Self>, site: &Site) -> Result<(), BoxError> {
        // SAFETY: the caller's promise.
        unsafe { Once { access: self.access, body: self.cpu }.run(site) }
    }

    fn run_on_device(
        self: Box<Self>,
        queue: &Queue<'_>,
        next: &mut dyn FnMut() -> Memory,
    ) -> Result<(), BoxError> {
        (self.device)(queue, self.access.slices(next)).map_err(Into::into)
    }
}

/// Where a task may run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Freedom {
    OnlyDevice,
    DeviceIfItFits,
    Either,
}

/// One access.
#[derive(Clone, Copy)]
pub(super) struct Datum {
    pub(super) slot: SlotPtr,
    pub(super) locate: Locate,
    /// It is all zeros, and so need not be uploaded.
    pub(super) fresh: bool,
}

/// A task with a device body. As a job, it runs its CPU body.
pub(super) struct Offloaded<'s> {
    pub(super) bodies: Box<dyn Bodies + 's>,
    pub(super) data: Vec<Datum>,
    pub(super) claim: Claim,
    pub(super) freedom: Freedom,
    pub(super) timing: Timing,
}

/// Tells the forecasts how long a body took or, when dropped, that it did not run.
pub(super) struct Timing {
    pub(super) core: Stable<Core>,
    pub(super) booking: Option<Booking>,
    pub(super) took: Option<Duration>,
}

impl Drop for Timing {
    fn drop(&mut self) {
        if let Some(booking) = self.booking.take() {
            self.core.station().change(|books| books.forecasts.settle(booking, self.took));
        }
    }
}

impl Job for Offloaded<'_> {
    unsafe fn run(mut self, site: &Site) -> Result<(), BoxError> {
        let started = Instant::now();
        // SAFETY: the caller's promise.
        unsafe { self.bodies.run_on_cpu(site) }?;
        self.timing.took = Some(started.elapsed());
        Ok(())
    }

    fn each_use(&self, visit: &mut impl FnMut(Use)) {
        self.bodies.each_use(visit);
    }
}
