//! Opens and closes sections, waits for one, and recovers the data that one has spoiled.
#![forbid(unsafe_code)]

use super::internal::{self, Duty};
pub(crate) use super::section_stack::{ClosedSection, Reach};
use super::state::Graph;
use super::submitter::Annotations;
use super::wait::{self, Until};
use super::{family, merge, prepare};
use crate::kernel::access::{Mode, Use};
use crate::kernel::spec::Spec;
use crate::support::error::Error;
use crate::support::source_line::SourceLine;
use std::ops::RangeInclusive;

/// Calls `submit` in a new section, which adds `priority` to that of its tasks.
#[track_caller]
pub(crate) fn run(
    graph: &Graph,
    priority: i64,
    reach: Reach,
    submit: impl FnOnce(),
) -> ClosedSection {
    struct CloseOnPanic<'a>(&'a Graph);
    impl Drop for CloseOnPanic<'_> {
        fn drop(&mut self) {
            close(self.0);
        }
    }
    open(graph, priority, reach);
    let guard = CloseOnPanic(graph);
    submit();
    std::mem::forget(guard);
    close(graph)
}

/// Opens a section, which must be [closed](close) before the one around it.
#[track_caller]
pub(crate) fn open(graph: &Graph, priority: i64, reach: Reach) {
    let spec = Spec::of_call("section");
    graph.submitter.succeeded(prepare::check_not_recording(graph, &spec));
    if graph.submitter.scope().is_expansion() {
        let fault =
            "came inside an expanding task, which cannot wait for it; put that task in the section";
        graph.submitter.fail(spec.misuse(&fault));
    }
    graph.sections.push(priority, reach);
    graph.submitter.set_annotation(Annotations::SECTION, true);
    merge::end_direct_contributions(graph);
}

pub(crate) fn close(graph: &Graph) -> ClosedSection {
    let section = graph.sections.pop();
    graph.submitter.set_annotation(Annotations::SECTION, !graph.sections.is_empty());
    merge::end_direct_contributions(graph);
    section
}

pub(crate) fn is_finished(section: &ClosedSection) -> bool {
    section.tasks.iter().rev().all(|task| task.is_finished())
}

/// Waits for a section's tasks, and gives its result.
#[track_caller]
pub(crate) fn wait(graph: &Graph, section: ClosedSection) -> Result<(), Error> {
    wait_for_tasks(graph, &section)?;
    handle(graph, section.numbers)
}

/// Waits for a section's tasks. It fails if the scope has.
#[track_caller]
pub(crate) fn wait_for_tasks(graph: &Graph, section: &ClosedSection) -> Result<(), Error> {
    let submitter = &graph.submitter;
    submitter.enter(SourceLine::caller())?;
    // Observers hear of the wait even if it is over at once.
    let gate = submitter.pool.gate_after(&section.tasks);
    wait::until(submitter, gate.map_or(Until::Returned(0), Until::Finished))?;
    submitter.scope().failures.check()
}

/// The result of the finished sections with these numbers, whose failures the program now knows of.
pub(crate) fn handle(graph: &Graph, numbers: RangeInclusive<u64>) -> Result<(), Error> {
    // A merge must know whether it has a contribution from after this point.
    merge::end_direct_contributions(graph);
    graph.submitter.scope().failures.handle(numbers, graph.submitter.pool.serial())
}

/// The numbers of all sections. The first is none's.
pub(crate) const ALL: RangeInclusive<u64> = 0..=u64::MAX;

/// Declares a datum fit to use again.
#[track_caller]
pub(crate) fn recover(graph: &Graph, datum: Use) {
    let submitter = &graph.submitter;
    if !submitter.succeeded(prepare::check_not_recording(graph, &Spec::of_call("recover")))
        || !submitter.succeeded(prepare::to_restructure(graph, datum, "recover"))
    {
        return;
    }
    merge::drop_spoiled_copies(graph, datum.slot);
    let leaves = family::leaves(datum.slot);
    let writes: Vec<_> = leaves.iter().map(|&leaf| Use::of(leaf, Mode::Write)).collect();
    internal::submit(graph, Spec::named("recover"), Duty::Tidies, &writes, move || {
        for leaf in leaves {
            leaf.set_spoiled_by(None);
        }
    });
}
