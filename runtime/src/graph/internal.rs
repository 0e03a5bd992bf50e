//! Submits the runtime's own tasks: merges, changes of split, discards and the like.

use super::relations;
use super::space::HostUse;
use super::state::Graph;
use super::summary;
use super::tidy::{self, Internal};
use crate::kernel::access::Use;
use crate::kernel::node::TaskRef;
use crate::kernel::pool::Unsealed;
use crate::kernel::slot::SlotPtr;
use crate::kernel::spec::Spec;
use crate::kernel::task::Flags;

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
    let task = unsealed.task;
    let reference = unsealed.reference;
    // SAFETY: T1, as the task is not sealed; T3 is the caller's promise.
    unsafe {
        task.fill(spec, unsealed.flags | Flags::INTERNAL, Internal::new(body));
        match duty {
            Duty::Tidies => tidy::seal(&graph.submitter, unsealed, leaves),
            Duty::Computes { answers_for } => {
                task.add_flags(Flags::TENDS_DATA);
                task.list_leaves(leaves);
                task.rare().answers_for.set(answers_for);
                graph.submitter.show(task);
                graph.submitter.seal(unsealed);
            }
        }
    }
    reference
}

/// Takes a block, and links it for accesses on the host to undivided data that have been prepared.
pub(crate) fn link_on_host(graph: &Graph, leaves: &[Use]) -> Unsealed {
    for leaf in leaves {
        ready_on_host(graph, leaf.slot, HostUse::of(leaf.mode));
    }
    graph.submitter.pool.take_linked(leaves)
}

/// Submits what must precede that use of an undivided datum on the host.
#[inline]
pub(super) fn ready_on_host(graph: &Graph, leaf: SlotPtr, host_use: HostUse) {
    relations::detach(leaf);
    if host_use != HostUse::Read {
        summary::close_over(graph, leaf);
    }
    graph.spaces.write_back(&graph.submitter, leaf, host_use);
}
