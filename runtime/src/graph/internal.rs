//! Submits the runtime's own tasks: merges, changes of split, discards and the like.

use std::mem::ManuallyDrop;

use super::space::HostUse;
use super::state::Graph;
use crate::kernel::access::{Mode, Use};
use crate::kernel::context::ExecutionContext;
use crate::kernel::job::Job;
use crate::kernel::node::TaskRef;
use crate::kernel::pool::Unsealed;
use crate::kernel::slot::SlotPtr;
use crate::kernel::spec::Spec;
use crate::kernel::task::Flags;
use crate::support::error::BoxError;

/// How an internal task treats failure.
#[derive(Clone, Copy)]
pub(crate) enum Duty {
    /// The task tidies up, and so runs whatever has failed.
    Tidies,
    /// The task uses its data as one of the program's would, and is skipped likewise.
    Computes {
        /// See `Rare::answers_for`.
        answers_for: u64,
    },
}

impl Duty {
    pub(crate) const COMPUTES: Self = Self::Computes { answers_for: 0 };
}

/// A body that names no data, because what it touches is resolved already.
struct Internal<F>(ManuallyDrop<F>);

impl<F: FnOnce() + Send> Job for Internal<F> {
    unsafe fn run(&mut self, _: &ExecutionContext) -> Result<(), BoxError> {
        // SAFETY: the caller promises that the body is still there.
        let body = unsafe { ManuallyDrop::take(&mut self.0) };
        body();
        Ok(())
    }

    unsafe fn drop_body(&mut self) {
        // SAFETY: the caller's promise.
        unsafe { ManuallyDrop::drop(&mut self.0) }
    }
}

/// Submits a task over undivided data that have been prepared, even if the window is full.
#[inline]
pub(crate) fn submit(
    graph: &Graph,
    spec: Spec<'static>,
    duty: Duty,
    leaves: &[Use],
    body: impl FnOnce() + Send + 'static,
) -> TaskRef {
    // SAFETY: T3; the body borrows nothing.
    unsafe { submit_borrowing(graph, spec, duty, leaves, body) }
}

/// As [`submit`], for a body that may borrow.
///
/// # Safety
/// T3: what `body` borrows must outlive the scope.
#[inline]
pub(super) unsafe fn submit_borrowing(
    graph: &Graph,
    spec: Spec<'static>,
    duty: Duty,
    leaves: &[Use],
    body: impl FnOnce() + Send,
) -> TaskRef {
    let unsealed = link_on_host(graph, leaves);
    let flags = unsealed.flags | Flags::INTERNAL;
    // SAFETY: T1, as the task is not sealed; T3 is the caller's promise.
    unsafe {
        unsealed.task.fill(spec, flags, Internal(ManuallyDrop::new(body)));
        seal(graph, unsealed, duty, leaves)
    }
}

/// Submits a task that tidies up after every use so far of one undivided datum, which no other space has.
#[inline]
pub(super) fn tidy_after(
    graph: &Graph,
    spec: Spec<'static>,
    slot: SlotPtr,
    body: impl FnOnce() + Send + 'static,
) {
    let write = [Use::of(slot, Mode::Write)];
    let unsealed = graph.submitter.pool.take_linked(&write);
    // SAFETY: T1, as the task is not sealed; T3, as the body borrows nothing.
    unsafe {
        unsealed.task.fill(spec, Flags::INTERNAL, Internal(ManuallyDrop::new(body)));
        seal(graph, unsealed, Duty::Tidies, &write);
    }
}

/// # Safety
/// The task must have been filled.
#[inline]
unsafe fn seal(graph: &Graph, unsealed: Unsealed, duty: Duty, leaves: &[Use]) -> TaskRef {
    let task = unsealed.task;
    match duty {
        Duty::Tidies => {
            task.add_flags(Flags::ALWAYS_RUNS);
            if !graph.submitter.services.team.observers.is_empty() {
                task.list_leaves(leaves);
            }
        }
        Duty::Computes { answers_for } => {
            task.add_flags(Flags::TENDS_DATA);
            task.list_leaves(leaves);
            task.rare().answers_for.set(answers_for);
        }
    }
    graph.submitter.show(task);
    let reference = unsealed.reference;
    // SAFETY: the caller's promise.
    unsafe { graph.submitter.seal(unsealed) };
    reference
}

/// Takes a block, and links it for accesses on the host to undivided data that have been prepared.
pub(crate) fn link_on_host(graph: &Graph, leaves: &[Use]) -> Unsealed {
    let submitter = &graph.submitter;
    for leaf in leaves {
        let host_use = if leaf.mode.writes() { HostUse::Write } else { HostUse::Read };
        graph.spaces.write_back(submitter, leaf.slot, host_use);
    }
    submitter.pool.take_linked(leaves)
}
