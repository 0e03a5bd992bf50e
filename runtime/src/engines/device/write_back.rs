//! The internal task that readies one datum for a use outside the devices.

use neardag_device::admission::{AfterWriteBack, DatumId};

use super::replica::datum_id;
use crate::graph::submitter::Submitter;
use crate::kernel::access::{Mode, Use};
use crate::kernel::context::ExecutionContext;
use crate::kernel::job::Job;
use crate::kernel::slot::SlotPtr;
use crate::kernel::spec::Spec;
use crate::kernel::task::{ExecutorId, Flags};
use crate::support::error::BoxError;

/// Who is going to use the datum.
#[derive(Clone, Copy)]
pub(super) enum Purpose {
    /// The host, so the datum is brought there. This becomes of its replicas.
    Host(AfterWriteBack),
    /// The network, which can read the datum where it is once its last writer's kernels have ended.
    Network,
}

/// A write-back's job. It is `Copy`, so the task may finish without dropping it.
#[derive(Clone, Copy)]
pub(super) struct WriteBack {
    pub(super) datum: DatumId,
    pub(super) purpose: Purpose,
}

impl Job for WriteBack {
    unsafe fn run(&mut self, _: &ExecutionContext) -> Result<(), BoxError> {
        unreachable!("a write-back never goes to a worker")
    }
}

/// Submits a write-back of an undivided datum to the device manager with this `executor` id. The task
/// may change the host's bytes, so it is ordered as a write.
#[cold]
pub(super) fn submit(submitter: &Submitter, executor: ExecutorId, slot: SlotPtr, purpose: Purpose) {
    let mut unsealed = submitter.pool.take();
    submitter.pool.link(&mut unsealed, Use::of(slot, Mode::Write));
    let job = WriteBack { datum: datum_id(slot), purpose };
    // SAFETY: T1, as the task is not sealed; it borrows nothing.
    unsafe {
        unsealed.task.fill(Spec::named(""), Flags::INTERNAL, job);
        unsealed.task.set_executor(Some(executor));
        submitter.seal(unsealed);
    }
}
