//! Finds the slots of a grid of shared data, on a rank that is its group's only one.
#![forbid(unsafe_code)]

use neardag_comm::protocol::Datum;

use super::at_home::accepts_shared_tasks;
use super::shared_graph::{LocalCopy, SharedGraph};
use super::shared_use::SharedDatum;
use crate::graph::state::Graph;
use crate::kernel::slot::SlotPtr;

/// The slot of a datum or a part, once some task has used it.
pub(crate) fn known_slot(shared: &SharedGraph, target: SharedDatum) -> Option<SlotPtr> {
    let master = shared.find_slot(target.datum, LocalCopy::Master)?;
    target.part.map_or(Some(master), |part| shared.parts.borrow().known_slot(part, master))
}

/// Whether a task could use the master copy of each datum that `is_member`, with no step before it.
pub(crate) fn are_at_home(
    graph: &Graph,
    shared: &SharedGraph,
    is_member: impl Fn(&Datum) -> bool,
) -> bool {
    let partials = shared.partials.borrow();
    let mut open =
        partials.by_target.iter().filter(|(_, own)| own.iter().any(|own| own.has_contributed));
    shared.size == 1 && accepts_shared_tasks(graph) && !open.any(|(target, _)| is_member(target))
}
