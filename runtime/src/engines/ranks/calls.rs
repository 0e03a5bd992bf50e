//! What a shared scope does beside tasks: lending, copying, moving and reading out data, and ending.
#![forbid(unsafe_code)]

use neardag_comm::Rank;
use neardag_comm::protocol::{Need, Region, Replicas};

use super::command::Command;
use super::shared_graph::{LocalCopy, SharedGraph};
use super::shared_use::{SharedDatum, SharedUse};
use super::steps::Stepper;
use super::transfer_task::Operation;
use crate::graph::life;
use crate::graph::prepare::{self, READS_RECORDED};
use crate::graph::state::Graph;
use crate::graph::wait::{self, Until};
use crate::kernel::node::TaskRef;
use crate::kernel::slot::SlotPtr;
use crate::kernel::spec::Spec;
use crate::support::error::Error;

/// Takes the steps that `decide` causes for one datum.
fn take_steps(
    graph: &Graph,
    shared: &SharedGraph,
    spec: &Spec<'_>,
    used: SharedUse,
    decide: &dyn Fn(&mut Replicas),
) {
    Stepper::new(graph, shared, spec, &[used]).plan_and_take(decide);
}

/// Whether a value of `bytes` may become the master copy of `target`. If not, the scope fails.
#[track_caller]
pub(crate) fn may_lend(
    graph: &Graph,
    shared: &SharedGraph,
    target: SharedDatum,
    bytes: usize,
) -> bool {
    let SharedDatum { datum, home, len } = target;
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
    let fault = format!("lends {}[{}], which {fault}", collection.name, datum.key);
    graph.submitter.fail(Spec::of_call("lend").misuse(&fault));
    false
}

/// Makes `slot` the master copy of `target`, which [`may_lend`] must have allowed.
pub(crate) fn set_master(shared: &SharedGraph, target: SharedDatum, slot: SlotPtr) {
    shared.insert_slot(target.datum, LocalCopy::Master, slot);
}

/// Gives `reader` a replica of a datum, or of a region.
#[track_caller]
pub(crate) fn copy_to(
    graph: &Graph,
    shared: &SharedGraph,
    target: SharedDatum,
    region: Option<Region>,
    reader: Rank,
) {
    let used = SharedUse { target, need: Need::Read(region) };
    take_steps(graph, shared, &Spec::of_call("copy_to"), used, &|replicas| {
        replicas.handle_copy(target.datum, target.home, region, reader);
    });
}

/// Frees every replica of a datum.
#[track_caller]
pub(crate) fn release(graph: &Graph, shared: &SharedGraph, target: SharedDatum) {
    let used = SharedUse { target, need: Need::Write };
    take_steps(graph, shared, &Spec::of_call("release"), used, &|replicas| {
        replicas.handle_release(target.datum);
    });
}

/// Gives a datum to a new `owner`.
#[track_caller]
pub(crate) fn move_to(graph: &Graph, shared: &SharedGraph, target: SharedDatum, owner: Rank) {
    if owner == shared.rank {
        shared.ensure_master(graph, target);
    }
    let used = SharedUse { target, need: Need::Write };
    take_steps(graph, shared, &Spec::of_call("move_to"), used, &|replicas| {
        replicas.handle_move(target.datum, target.home, owner);
    });
}

/// A datum that every rank is going to have.
pub(crate) struct ReadOut {
    /// This rank's copy.
    pub(crate) slot: SlotPtr,
    pub(crate) checkpoint: Checkpoint,
}

/// A task that ends once all ranks are known to have submitted alike so far. A group of one has none.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Checkpoint(Option<TaskRef>);

impl Checkpoint {
    /// It fails only in a forked child.
    pub(crate) fn wait(self, graph: &Graph) -> Result<(), Error> {
        match self.0 {
            Some(task) => wait::until(&graph.submitter, Until::Finished(task)),
            None => Ok(()),
        }
    }
}

/// Gives every rank a replica of a datum, and submits a checkpoint. `call` is the name of the method.
#[track_caller]
pub(crate) fn read_out(
    graph: &Graph,
    shared: &SharedGraph,
    target: SharedDatum,
    call: &'static str,
) -> Result<ReadOut, Error> {
    let spec = Spec::of_call(call);
    let SharedDatum { datum, home, .. } = target;
    if shared.recorded_writes.borrow().iter().any(|write| write.datum == datum) {
        graph.submitter.fail(spec.misuse(&READS_RECORDED));
    }
    let owns = shared.owns(target);
    // Only the owner has a part in the other ranks' replicas.
    let readers = if owns { 0..shared.size } else { shared.rank..shared.rank + 1 };
    take_steps(graph, shared, &spec, SharedUse { target, need: Need::Read(None) }, &|replicas| {
        for reader in readers.clone() {
            replicas.handle_copy(datum, home, None, reader);
        }
    });
    prepare::admit(graph, spec.location)?;
    let slot = shared.slot(datum, if owns { LocalCopy::Master } else { LocalCopy::Replica(None) });
    let checkpoint = shared.submit_transfer(graph, Operation::Checkpoint { last: false });
    Ok(ReadOut { slot, checkpoint: Checkpoint(checkpoint) })
}

/// Does what is left when the program has submitted its last task: merges the reductions, sends every
/// datum home, and submits the checkpoint that keeps the scope open until all ranks have finished.
#[track_caller]
pub(crate) fn end(graph: &Graph, shared: &SharedGraph) {
    let spec = Spec::named("the scope's end");
    Stepper::new(graph, shared, &spec, &[]).plan_and_take(&Replicas::handle_end);
    // No task may follow the last checkpoint, since the ranks agree there that all have finished.
    life::submit_last_tasks(graph);
    if shared.submit_transfer(graph, Operation::Checkpoint { last: true }).is_some() {
        let submitter = &graph.submitter;
        // Waiting fails only in a forked child, where the scope's result says so.
        _ = wait::until(submitter, Until::Returned(submitter.pool.submitted() - 1));
        shared.post(Command::Drained);
    }
}
