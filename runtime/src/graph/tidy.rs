//! Submits a task of the runtime's own that runs whatever has failed, over data that are ready for it.

use std::mem::ManuallyDrop;

use super::submitter::Submitter;
use crate::kernel::access::Use;
use crate::kernel::context::ExecutionContext;
use crate::kernel::job::Job;
use crate::kernel::pool::Unsealed;
use crate::kernel::spec::Spec;
use crate::kernel::task::Flags;
use crate::support::error::BoxError;

/// A body that names no data, because what it touches is resolved already.
pub(super) struct Internal<F>(ManuallyDrop<F>);

impl<F> Internal<F> {
    pub(super) fn new(body: F) -> Self {
        Self(ManuallyDrop::new(body))
    }
}

impl<F: FnOnce() + Send> Job for Internal<F> {
    unsafe fn run(&mut self, _: &ExecutionContext) -> Result<(), BoxError> {
        // SAFETY: T2; the caller promises that the body is still there.
        let body = unsafe { ManuallyDrop::take(&mut self.0) };
        body();
        Ok(())
    }

    unsafe fn drop_body(&mut self) {
        // SAFETY: T2; the caller promises that the body is still there.
        unsafe { ManuallyDrop::drop(&mut self.0) }
    }
}

/// Links the task to the histories of `uses` as they are: no space is asked, and no summary closed.
#[inline(always)]
pub(super) fn submit(
    submitter: &Submitter,
    spec: Spec<'static>,
    uses: &[Use],
    body: impl FnOnce() + Send + 'static,
) {
    let unsealed = submitter.pool.take_linked(uses);
    // SAFETY: T1, as the task is not sealed; T3, as the body borrows nothing.
    unsafe {
        unsealed.task.fill(spec, Flags::INTERNAL, Internal::new(body));
        seal(submitter, unsealed, uses);
    }
}

/// # Safety
/// The task must have been filled.
#[inline]
pub(super) unsafe fn seal(submitter: &Submitter, unsealed: Unsealed, uses: &[Use]) {
    let task = unsealed.task;
    task.add_flags(Flags::ALWAYS_RUNS);
    if !submitter.services.team.observers.is_empty() {
        task.list_leaves(uses);
    }
    submitter.show(task);
    // SAFETY: the caller's promise.
    unsafe { submitter.seal(unsealed) };
}
