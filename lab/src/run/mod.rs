//! The graph of a run: all that its trace shows to have taken time, and what each of those things waited for.
//!
//! A report follows it to find the critical path and the cause of each idle moment, and the simulator's workload is
//! made from it. `parts` cuts tasks where they wait for nested work, `transfers` ties the ranks together, and
//! `submitters` adds when each task was submitted.

mod critical_path;
mod graph;
mod parts;
mod submitters;
mod transfers;

use neardag::trace::Trace;

pub(crate) use self::critical_path::CriticalPath;
use self::graph::Draft;
pub(crate) use self::graph::{Item, Node, Piece, RunGraph, in_submission_order, rank_of};
pub(crate) use self::submitters::in_order as submissions_in_order;
use crate::Error;
use crate::limits::check_size;

impl<'t> RunGraph<'t> {
    /// Fails if the trace has no tasks, or too many.
    pub(crate) fn new(trace: &'t Trace) -> Result<Self, Error> {
        if trace.tasks.is_empty() {
            return Err(Error::Input("the trace has no tasks".into()));
        }
        let links = trace.tasks.iter().map(|task| (task.after.len() + task.data.len()) as u128);
        check_size(trace.tasks.len() as u128, links.sum())?;
        let mut draft = Draft::new(trace);
        parts::cut(&mut draft);
        draft.link_tasks();
        transfers::link_to_tasks(&mut draft);
        submitters::link(&mut draft);
        transfers::link_ranks(&mut draft);
        Ok(draft.finish())
    }
}

/// Whether a run had expanding tasks, and its trace does not say which tasks were inside them.
pub(crate) fn lacks_expansions(trace: &Trace) -> bool {
    let is_gate = |task: &neardag::trace::TaskRun| task.internal && trace.name(task) == "expand";
    !trace.simulated
        && trace.tasks.iter().any(is_gate)
        && trace.tasks.iter().all(|task| task.parent.is_none())
}
