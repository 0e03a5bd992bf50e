//! What a shared scope does beside tasks: lending, copying, splitting and reading out data, and ending.
#![forbid(unsafe_code)]

use neardag_comm::Rank;
use neardag_comm::protocol::{Need, Region, Replicas};

use super::command::Command;
use super::description::Verb;
use super::lowering;
use super::operand::{Intent, Operand};
use super::operation::Operation;
use super::parts::STALE_PART;
use super::shared_graph::{RecordedWrite, SharedGraph};
use super::shared_use::{LocalCopy, SharedDatum, SharedUse};
use super::stepper::Stepper;
use super::{merging, steps};
use crate::graph::prepare::{self, READS_RECORDED};
use crate::graph::relations::Cut;
use crate::graph::state::Graph;
use crate::graph::wait::{self, Until};
use crate::graph::{life, section, split};
use crate::kernel::access::{Mode, Use};
use crate::kernel::node::TaskRef;
use crate::kernel::slot::SlotPtr;
use crate::kernel::spec::Spec;
use crate::support::error::Error;

/// The whole of a datum or a part; or `None` if that has been discarded, and the scope fails.
pub(super) fn whole_of(
    graph: &Graph,
    shared: &SharedGraph,
    target: SharedDatum,
    spec: &Spec<'_>,
) -> Option<SharedDatum> {
    let whole = shared
        .check_alive(target)
        .and_then(|()| shared.parts.borrow().locate(target).ok_or(STALE_PART));
    whole.map(|(whole, _)| whole).map_err(|fault| graph.submitter.fail(spec.misuse(&fault))).ok()
}

/// Takes the steps that `decide` causes for one datum.
pub(super) fn take_steps(
    graph: &Graph,
    shared: &SharedGraph,
    spec: &Spec<'_>,
    used: SharedUse,
    decide: &dyn Fn(&mut Replicas),
) {
    steps::plan_and_take(&Stepper::new(graph, shared, spec, &[used]), decide);
}

/// Whether a value of `bytes` may become the master copy of `target`. If not, the scope fails.
#[track_caller]
pub(crate) fn may_lend(
    graph: &Graph,
    shared: &SharedGraph,
    target: SharedDatum,
    bytes: usize,
) -> bool {
    let SharedDatum { datum, home, len, .. } = target;
    let collection = shared.collection_of(datum);
    let fault = if home != shared.rank {
        format!("belongs to rank {home}")
    } else if shared.find_slot(datum, LocalCopy::Master).is_some() || !shared.owns(target) {
        "is in use already".into()
    } else if let Some(value_bytes) = collection.codec.value_bytes
        && Some(bytes) != value_bytes.checked_mul(len)
    {
        format!("has {len} values, from a slice of {}", bytes / value_bytes.max(1))
    } else {
        return true;
    };
    let fault = format!("lends {}, which {fault}", shared.name_of(datum));
    graph.submitter.fail(Spec::of_call("lend").misuse(&fault));
    false
}

/// Makes `slot` the master copy of `target`, which [`may_lend`] must have allowed.
pub(crate) fn set_master(shared: &SharedGraph, target: SharedDatum, slot: SlotPtr) {
    shared.insert_slot(target.datum, LocalCopy::Master, slot);
}

/// Gives `reader` a replica of a datum or a part, or of a region of that.
pub(crate) fn copy_to(
    graph: &Graph,
    shared: &SharedGraph,
    spec: &Spec<'_>,
    read: Operand,
    reader: Rank,
) {
    let Some((used, region)) = lower_read(graph, shared, spec, read, reader) else { return };
    let SharedDatum { datum, home, .. } = used.target;
    take_steps(graph, shared, spec, used, &|replicas| {
        replicas.handle_copy(datum, home, region, reader)
    });
}

/// Gives every rank but the owner a replica of a datum or a part, or of a region of that. Returns which
/// region of the whole datum that is.
pub(crate) fn broadcast(
    graph: &Graph,
    shared: &SharedGraph,
    spec: &Spec<'_>,
    read: Operand,
) -> Option<Region> {
    // No rank has the number `size`, so a part becomes the region that other ranks would be sent.
    let (used, region) = lower_read(graph, shared, spec, read, shared.size)?;
    let SharedDatum { datum, home, .. } = used.target;
    take_steps(graph, shared, spec, used, &|replicas| {
        replicas.handle_broadcast(datum, home, region)
    });
    region
}

/// A read as the rank `reader` needs it, with its region; or `None` if the scope fails.
fn lower_read(
    graph: &Graph,
    shared: &SharedGraph,
    spec: &Spec<'_>,
    read: Operand,
    reader: Rank,
) -> Option<(SharedUse, Option<Region>)> {
    let lowered = lowering::lower(shared, &[read], reader);
    let used = lowered.map_err(|fault| graph.submitter.fail(spec.misuse(&fault))).ok()?.uses[0];
    let Need::Read(region) = used.need else { unreachable!("only a read is copied") };
    Some((used, region))
}

/// Merges every reduction, so that no total holds contributions from both sides of this point. A section's
/// failure then loses only its own.
#[track_caller]
pub(crate) fn merge_all(graph: &Graph, shared: &SharedGraph) {
    if shared.replicas.borrow().has_unmerged() {
        let spec = Spec::of_call("section");
        steps::plan_and_take(&Stepper::new(graph, shared, &spec, &[]), &Replicas::handle_merge_all);
    }
}

/// The parts of a slice. For a stale part the scope fails, and they only have the right lengths.
#[track_caller]
pub(crate) fn split(
    graph: &Graph,
    shared: &SharedGraph,
    target: SharedDatum,
    cut: Cut,
) -> Vec<SharedDatum> {
    let parts = shared.parts.borrow_mut().split(target, cut);
    parts.unwrap_or_else(|| {
        graph.submitter.fail(Spec::of_call("split").misuse(&STALE_PART));
        split::ranges(cut, target.len)
            .map(|range| SharedDatum { len: range.len(), ..target })
            .collect()
    })
}

/// Leaves the owner's version of a datum as the only one. The owner is given its slot for the datum or part.
pub(crate) fn settle(
    graph: &Graph,
    shared: &SharedGraph,
    spec: &Spec<'_>,
    target: SharedDatum,
) -> Result<Option<SlotPtr>, Error> {
    if let Some(whole) = whole_of(graph, shared, target, spec) {
        let used = SharedUse::new(whole, Need::Write);
        take_steps(graph, shared, spec, used, &|replicas| replicas.handle_settle(whole.datum));
    }
    prepare::admit(graph, spec.location)?;
    if shared.owns(target) { master_slot(graph, shared, spec, target).map(Some) } else { Ok(None) }
}

/// The owner's slot for a datum or a part. The master copy must have been made.
fn master_slot(
    graph: &Graph,
    shared: &SharedGraph,
    spec: &Spec<'_>,
    target: SharedDatum,
) -> Result<SlotPtr, Error> {
    let master = shared.slot(target.datum, LocalCopy::Master);
    let slot = shared.part_slot(graph, target.datum, target.part, master);
    let slot = slot.map_err(|fault| spec.misuse(&fault));
    if let Err(error) = &slot {
        graph.submitter.fail(error.clone());
    }
    slot
}

/// Declares a datum or a part fit to use again, on every rank.
#[track_caller]
pub(crate) fn recover(graph: &Graph, shared: &SharedGraph, target: SharedDatum) {
    let spec = Spec::of_call("recover");
    if !graph.submitter.succeeded(prepare::check_not_recording(graph, &spec)) {
        return;
    }
    let Ok(own) = settle(graph, shared, &spec, target) else { return };
    if let Some(slot) = own {
        section::recover(graph, Use::of(slot, Mode::Write));
    }
    renew_totals(graph, shared, &spec, target);
}

/// Empties this rank's totals for a datum that has been settled, which a failure may have kept from being merged.
fn renew_totals(graph: &Graph, shared: &SharedGraph, spec: &Spec<'_>, target: SharedDatum) {
    let partials = shared.partials.borrow();
    let into_target = partials.by_target.get(&target.datum).into_iter().flatten();
    let totals: Vec<_> =
        into_target.map(|partial| (partial.total.slot, partial.functions())).collect();
    drop(partials);
    for (total, functions) in totals {
        section::recover(graph, Use::of(total, Mode::Write));
        let stepper = Stepper::new(graph, shared, spec, &[]);
        graph.submitter.succeeded(merging::reset_total(&stepper, total, functions));
    }
}

/// A datum that every rank is going to have.
pub(crate) struct ReadOut {
    /// This rank's copy.
    pub(crate) slot: SlotPtr,
    pub(crate) agreement: PendingAgreement,
}

/// A task that ends once all ranks are known to have submitted alike so far. A group of one has none.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct PendingAgreement(Option<TaskRef>);

impl PendingAgreement {
    pub(crate) fn is_some(self) -> bool {
        self.0.is_some()
    }

    pub(crate) fn has_ended(self) -> bool {
        self.0.is_none_or(|task| task.is_finished())
    }

    /// Waits until the agreement has ended. This fails only in a forked child.
    pub(crate) fn wait(self, graph: &Graph) -> Result<(), Error> {
        match self.0 {
            Some(task) => wait::until(&graph.submitter, Until::Finished(task)),
            None => Ok(()),
        }
    }
}

/// Gives every rank a replica of a datum, and submits an agreement. `call` is the name of the method.
#[track_caller]
pub(crate) fn read_out(
    graph: &Graph,
    shared: &SharedGraph,
    target: SharedDatum,
    call: &'static str,
) -> Result<ReadOut, Error> {
    let spec = Spec::of_call(call);
    let is_recorded = |write: &RecordedWrite| {
        write.datum == target.datum && graph.recordings.is_open(write.recording)
    };
    if graph.is_recording() && shared.recorded_writes.borrow().iter().any(is_recorded) {
        graph.submitter.fail(spec.misuse(&READS_RECORDED));
    }
    let region = broadcast(graph, shared, &spec, Operand { target, intent: Intent::Read(None) });
    prepare::admit(graph, spec.location)?;
    let slot = if shared.owns(target) {
        master_slot(graph, shared, &spec, target)?
    } else {
        shared.slot(target.datum, LocalCopy::Replica(region))
    };
    Ok(ReadOut { slot, agreement: submit_agreement_on(graph, shared, &spec, target) })
}

pub(crate) fn submit_agreement(graph: &Graph, shared: &SharedGraph) -> PendingAgreement {
    PendingAgreement(shared.submit_transfer(graph, Operation::Agree { last: false, call: None }))
}

/// As [`submit_agreement`], for a call that uses `target`, and that a mismatch between ranks is to name.
pub(crate) fn submit_agreement_on(
    graph: &Graph,
    shared: &SharedGraph,
    call: &Spec<'_>,
    target: SharedDatum,
) -> PendingAgreement {
    let call = Some(shared.describe(call, Verb::Needs, target.datum));
    PendingAgreement(shared.submit_transfer(graph, Operation::Agree { last: false, call }))
}

/// Does what is left when the program has submitted its last task: merges the reductions, sends every
/// datum to its resting rank, and submits the agreement that keeps the scope open until all ranks have finished.
#[track_caller]
pub(crate) fn end(graph: &Graph, shared: &SharedGraph) {
    let spec = Spec::named("the scope's end");
    steps::plan_and_take(&Stepper::new(graph, shared, &spec, &[]), &Replicas::handle_end);
    // No task may follow the last agreement, since the ranks agree there that all have finished.
    life::submit_last_tasks(graph);
    if shared.submit_transfer(graph, Operation::Agree { last: true, call: None }).is_some() {
        let submitter = &graph.submitter;
        // Waiting fails only in a forked child, where the scope's result says so.
        _ = wait::until(submitter, Until::Returned(submitter.pool.submitted() - 1));
        if graph.sections.has_had_common() {
            // Another rank may have skipped tasks for a failure that the program has not asked about.
            submitter.succeeded(section::handle(graph, section::ALL));
        }
        shared.post(Command::Drained);
    }
}
