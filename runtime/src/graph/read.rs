//! The submitter's own uses of a datum: in place once the tasks before have ended, or by a task that copies it.

use super::family::{self, Slots};
use super::internal::{self, Duty};
use super::prepare::{self, READS_RECORDED};
use super::relations::{self, Traits};
use super::space::HostUse;
use super::state::Graph;
use super::wait::{self, Until};
use crate::kernel::access::{Mode, Use};
use crate::kernel::failure::Failures;
use crate::kernel::node::TaskRef;
use crate::kernel::observer::ScopeEvent;
use crate::kernel::slot::SlotPtr;
use crate::kernel::spec::Spec;
use crate::support::error::Error;
use crate::support::source_line::SourceLine;
use smallvec::SmallVec;

/// While this lives, no task that conflicts with the submitter's access is accepted.
pub(crate) struct Inspection<'a>(&'a Graph, Use);

impl Drop for Inspection<'_> {
    fn drop(&mut self) {
        let Self(graph, own) = *self;
        let mut held = graph.held_by_host.borrow_mut();
        let place = held.iter().rposition(|held| held.slot == own.slot && held.mode == own.mode);
        held.remove(place.expect("an inspection's access is listed"));
    }
}

/// Waits for the tasks so far that write a datum.
#[track_caller]
pub(crate) fn inspect(graph: &Graph, read: Use) -> Result<Inspection<'_>, Error> {
    let submitter = &graph.submitter;
    submitter.enter(SourceLine::caller())?;
    let call = Spec::of_call("inspect");
    wait::check_may_wait(submitter, Some(&call))?;
    let leaves = prepare_leaves(graph, read, &call)?;
    for &leaf in &leaves {
        internal::ready_on_host(graph, leaf, HostUse::Read);
        let history = &leaf.dependencies.history;
        history.close_commuters(&submitter.pool);
        if let Some(writer) = history.writer() {
            wait::until(submitter, Until::Finished(writer))?;
        }
        submitter.notify(|| ScopeEvent::DatumRead(leaf));
    }
    hold(graph, read, &leaves)
}

fn hold<'g>(graph: &'g Graph, used: Use, leaves: &[SlotPtr]) -> Result<Inspection<'g>, Error> {
    check_readable(&graph.submitter.scope().failures, leaves)?;
    graph.held_by_host.borrow_mut().push(used);
    graph.submitter.room_until.set(0);
    Ok(Inspection(graph, used))
}

/// Waits for every task so far that uses a datum. [`end_modification`] should follow the change.
#[track_caller]
pub(crate) fn modify(graph: &Graph, write: Use) -> Result<Inspection<'_>, Error> {
    let submitter = &graph.submitter;
    let spec = Spec::of_call("modify");
    submitter.enter(spec.location)?;
    if let Err(error) = prepare::check_not_recording(graph, &spec) {
        submitter.fail(error.clone());
        return Err(error);
    }
    let leaves = prepare_leaves(graph, write, &spec)?;
    wait::until(submitter, Until::Finished(submit_empty_writer(graph, &leaves, spec)))?;
    for &leaf in &leaves {
        submitter.notify(|| ScopeEvent::DatumRead(leaf));
    }
    hold(graph, write, &leaves)
}

/// Gives a datum back to the tasks, and returns whether it must be [measured](measure).
pub(crate) fn end_modification(inspection: Inspection<'_>, write: Use) -> bool {
    let has_failed = inspection.0.submitter.has_failed();
    drop(inspection);
    !has_failed && relations::has(write.slot, Traits::MEASURED)
}

/// Has a datum measured whose size the submitter may have changed.
#[track_caller]
pub(crate) fn measure(graph: &Graph, write: Use) {
    submit_empty_writer(graph, &[write.slot], Spec::of_call("modify"));
}

/// Submits a task that follows every earlier access, and allocates and measures the data.
fn submit_empty_writer(graph: &Graph, leaves: &[SlotPtr], spec: Spec<'static>) -> TaskRef {
    let writes: SmallVec<[_; 2]> = leaves.iter().map(|&leaf| Use::of(leaf, Mode::Write)).collect();
    internal::submit(graph, spec, Duty::COMPUTES, &writes, || {})
}

/// Submits a task that reads a datum. It calls `take` in any case, with whether the datum may be read.
///
/// # Safety
/// T3: what `take` borrows must outlive the scope.
#[track_caller]
pub(crate) unsafe fn fetch(
    graph: &Graph,
    read: Use,
    take: impl FnOnce(Result<(), Error>) + Send,
) -> Result<TaskRef, Error> {
    let spec = Spec::of_call("fetch");
    prepare::admit(graph, spec.location)?;
    let leaves = prepare_leaves(graph, read, &spec)?;
    let reads: Vec<_> = leaves.iter().map(|&leaf| Use::of(leaf, Mode::Read)).collect();
    let scope = graph.submitter.scope();
    let body = move || take(check_readable(&scope.failures, &leaves));
    // SAFETY: the caller's promise.
    Ok(unsafe { internal::submit_borrowing(graph, spec, Duty::Tidies, &reads, body) })
}

/// Prepares a datum for the submitter to use, and gives its leaves.
fn prepare_leaves(graph: &Graph, read: Use, spec: &Spec<'_>) -> Result<Slots, Error> {
    graph.submitter.scope().failures.check()?;
    let prepared = check_not_recorded(graph, read, spec)
        .and_then(|()| prepare::accesses(graph, &[read], spec));
    if let Err(error) = prepared {
        graph.submitter.fail(error.clone());
        return Err(error);
    }
    Ok(family::leaves(read.slot))
}

/// Refuses the submitter a look at a datum whose writer has only been recorded so far.
fn check_not_recorded(graph: &Graph, read: Use, spec: &Spec<'_>) -> Result<(), Error> {
    let overlaps =
        |write: Use| family::conflict([write, read].into_iter(), graph.submitter.new_stamp());
    if graph.recordings.any_write(overlaps) {
        return Err(spec.misuse(&READS_RECORDED));
    }
    Ok(())
}

/// Why `leaves` cannot be read, if they cannot.
fn check_readable(failures: &Failures, leaves: &[SlotPtr]) -> Result<(), Error> {
    failures.check()?;
    match leaves.iter().find_map(|leaf| leaf.spoiled_by()) {
        Some(failure) => Err(failures.error(failure)),
        None => Ok(()),
    }
}
