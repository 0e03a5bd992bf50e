//! Turns the steps that the replica protocol decides into local data, internal tasks and transfer tasks.

use neardag_comm::protocol::{
    Datum, Need, Region, Replicas, Step, TransferKind, is_small_group, mix,
};

use super::description::Verb;
use super::merging::{self, Merge};
use super::operation::Operation;
use super::shared_use::{LocalCopy, SharedUse};
use super::stepper::{Flow, Stepper, TransferStep};
use crate::graph::internal::Duty;
use crate::graph::prepare;
use crate::graph::relations::{self, Traits};
use crate::kernel::access::{Mode, Use};
use crate::kernel::slot::SlotPtr;
use crate::support::error::Error;

/// Tells the replica protocol of the task or call, through `decide`, and appends the resulting
/// steps to `steps`. There are none if the scope has failed, or fails now.
pub(super) fn plan(stepper: &Stepper<'_>, decide: &dyn Fn(&mut Replicas), steps: &mut Vec<Step>) {
    let Stepper { graph, shared, spec, .. } = *stepper;
    if graph.submitter.enter(spec.location).is_err() || graph.submitter.has_failed() {
        return;
    }
    if graph.sections.is_in_own() || graph.is_held_by_host() {
        let fault = "uses shared data inside `inspect`, `modify` or a section of one rank's own; open the section on the shared scope";
        return graph.submitter.fail(spec.misuse(&fault));
    }
    ensure_masters(stepper);
    let mut replicas = shared.replicas.borrow_mut();
    decide(&mut replicas);
    replicas.take_steps(steps);
}

/// Makes the master copies that this rank owns and lacks, of the data of the task or call.
#[inline]
pub(super) fn ensure_masters(&Stepper { graph, shared, uses, .. }: &Stepper<'_>) {
    for used in uses.iter().filter(|used| shared.owns(used.target)) {
        shared.ensure_master(graph, used.target);
    }
}

/// Takes `steps`, of which none may be `Step::Run`. The first that cannot be taken fails the scope,
/// and the rest are left out.
pub(super) fn take_all(stepper: &Stepper<'_>, steps: &[Step]) {
    let graph = stepper.graph;
    // Totals that come straight from their ranks are merged one at a time, which takes least memory,
    // unless a section's failure could spoil some of them.
    let merges_at_once = !graph.sections.is_empty() || !is_small_group(stepper.shared.size);
    let are_one_merge = |&a: &Step, &b: &Step| {
        merges_at_once && Merge::of(a).is_some() && Merge::of(a) == Merge::of(b)
    };
    for run in steps.chunk_by(are_one_merge) {
        let taken = prepare::admit_quickly(graph, stepper.spec.location).and_then(|()| {
            match Merge::of(run[0]) {
                Some(merge) => merging::merge_on_owner(stepper, merge, run),
                None => take(stepper, run[0]),
            }
        });
        if !graph.submitter.succeeded(taken) {
            return;
        }
    }
}

/// Plans and takes the steps of a call that runs no task.
pub(super) fn plan_and_take(stepper: &Stepper<'_>, decide: &dyn Fn(&mut Replicas)) {
    let mut steps = stepper.shared.spare_steps.take();
    plan(stepper, decide, &mut steps);
    take_all(stepper, &steps);
    steps.clear();
    stepper.shared.spare_steps.set(steps);
}

fn take(stepper: &Stepper<'_>, step: Step) -> Result<(), Error> {
    let Stepper { graph, shared, spec, .. } = *stepper;
    match step {
        Step::Send { peer, count, datum, kind } => {
            send(stepper, TransferStep { peer, count, datum, kind })
        }
        Step::Receive { peer, count, datum, kind } => {
            receive(stepper, TransferStep { peer, count, datum, kind })
        }
        Step::Relay { peer, count, datum, region } => {
            let step = TransferStep { peer, count, datum, kind: TransferKind::Replica(region) };
            send_from(stepper, step, shared.slot(datum, LocalCopy::Replica(region)), None)
        }
        Step::Expire { peer, held, datum, region } => {
            if let Some(peer) = peer {
                let flow = if held { Flow::FromPeer } else { Flow::ToPeer };
                // The tag is mixed again so that it differs from that of the replica's transfer.
                let tag = mix(TransferKind::Replica(region).tag(datum), 1);
                stepper.audit(peer, flow, tag, shared.describe(spec, Verb::Outdates, datum))?;
            }
            if held {
                shared.retire(graph, datum, LocalCopy::Replica(region));
            }
            Ok(())
        }
        Step::Contribute { peer, datum, reduction } => {
            // A contribution is entered as coming from the lower rank, which both ranks can tell.
            let flow = if shared.rank < peer { Flow::ToPeer } else { Flow::FromPeer };
            let tag = mix(TransferKind::Partial(reduction).tag(datum), 1);
            stepper.audit(peer, flow, tag, shared.describe(spec, Verb::Contributes, datum))
        }
        Step::Gather { datum, region } => {
            let slot = stepper.reserve_replica(datum, Some(region))?;
            stepper.copy_into(datum, shared.slot(datum, LocalCopy::Master), Some(region), slot)
        }
        Step::Borrow { datum } => {
            shared.note_unplannable();
            let slot =
                stepper.copy_out(datum, shared.slot(datum, LocalCopy::Replica(None)), None)?;
            shared.insert_slot(datum, LocalCopy::Private, slot);
            Ok(())
        }
        Step::HandIn { owner, count, datum, reduction } => {
            merging::hand_in(stepper, owner, count, Merge { datum, reduction })
        }
        Step::Merge { .. } | Step::Collect { .. } => {
            unreachable!("a merge's steps are taken together")
        }
        Step::Run => unreachable!("a task is submitted by its builder"),
    }
}

fn send(
    stepper: &Stepper<'_>,
    step @ TransferStep { datum, kind, .. }: TransferStep,
) -> Result<(), Error> {
    match kind {
        TransferKind::Replica(mut region) => {
            let source = source_of(stepper, datum, &mut region)?;
            send_from(stepper, step, source, region)
        }
        TransferKind::Moved => {
            send_from(stepper, step, source_of(stepper, datum, &mut None)?, None)
        }
        TransferKind::Written => {
            send_from(stepper, step, stepper.shared.slot(datum, LocalCopy::Private), None)?;
            stepper.shared.retire(stepper.graph, datum, LocalCopy::Private);
            Ok(())
        }
        TransferKind::Partial(reduction) => {
            merging::send_total(stepper, step, Merge { datum, reduction })
        }
    }
}

/// Sends the datum of `slot`, or a region of it.
fn send_from(
    stepper: &Stepper<'_>,
    step: TransferStep,
    slot: SlotPtr,
    region: Option<Region>,
) -> Result<(), Error> {
    let mut transfer = stepper.audited_transfer(step, Flow::ToPeer, slot)?;
    if let Some(region) = stepper.sized(step.datum, region) {
        if region.end_bytes() as u64 > slot.bytes() {
            return Err(stepper.spec.misuse(
                &"reads a region beyond its datum, whose collection has given two lengths for it",
            ));
        }
        transfer.region = Some(Box::new(region));
    }
    stepper.prepare_send(&mut transfer)?;
    if let Some(devices) = stepper.devices_for(&transfer) {
        transfer.may_be_direct = devices.prepare_send(stepper.graph, slot);
    }
    stepper.submit_transfer(Operation::Send(transfer));
    Ok(())
}

/// The master copy of a datum. If a part is known to have all of `region`, the result is that part,
/// so that a send waits for no other; and the region is changed to count from its start.
fn source_of(
    stepper: &Stepper<'_>,
    datum: Datum,
    region: &mut Option<Region>,
) -> Result<SlotPtr, Error> {
    let Stepper { graph, shared, spec, .. } = *stepper;
    let master = shared.slot(datum, LocalCopy::Master);
    let is_it = |used: &SharedUse| used.target.datum == datum && used.need == Need::Read(*region);
    let part = region.and_then(|_| stepper.find_use(is_it)?.within);
    if let Some((part, region)) = part.zip(region.as_mut()) {
        region.start -= shared.parts.borrow().start(part);
    }
    shared.part_slot(graph, datum, part, master).map_err(|fault| spec.misuse(&fault))
}

/// Receives anything but a total.
fn receive(
    stepper: &Stepper<'_>,
    step @ TransferStep { datum, kind, .. }: TransferStep,
) -> Result<(), Error> {
    let Stepper { graph, shared, .. } = *stepper;
    if let TransferKind::Replica(region) = kind {
        let has_zones = graph.submitter.services.team.zones.are_several();
        let nearby = if has_zones { (stepper.nearby)() } else { Box::default() };
        let slot = stepper.reserve_replica(datum, region)?;
        let mut transfer = stepper.audited_transfer(step, Flow::FromPeer, slot)?;
        transfer.nearby = nearby;
        let devices = stepper.devices_for(&transfer);
        transfer.may_be_direct = devices.is_some();
        stepper.submit_transfer(Operation::Receive(transfer));
        if let Some(devices) = devices {
            devices.expect(graph, slot);
        }
        return Ok(());
    }

    shared.note_unplannable();
    let codec = shared.collection_of(datum).codec;
    if let Some(used) = stepper.find_use(|used| used.target.datum == datum)
        && shared.find_slot(datum, LocalCopy::Master).is_none()
    {
        // A slice that has moved here can stay in its buffer.
        if codec.value_bytes.is_some() {
            let slot = stepper.reserve(stepper.expected_bytes(datum, None))?;
            let mut transfer = stepper.audited_transfer(step, Flow::FromPeer, slot)?;
            transfer.is_final = true;
            stepper.submit_transfer(Operation::Receive(transfer));
            relations::add_traits(slot, Traits::OWNED);
            shared.insert_slot(datum, LocalCopy::Master, slot);
            return Ok(());
        }
        shared.ensure_master(graph, used.target);
    }

    // Anything else goes on into the master copy, once that is no longer in use.
    let master = shared.slot(datum, LocalCopy::Master);
    let slot = stepper.receive_near(step, master)?;
    // SAFETY: S1; the task writes both slots.
    let install =
        move || assert!(unsafe { (codec.assign)(master, slot) }, "a slice has changed its length");
    let writes = [Use::of(master, Mode::Write), Use::of(slot, Mode::Write)];
    stepper.submit_internal("install", Duty::COMPUTES, &writes, install)?;
    stepper.retire(slot);
    Ok(())
}
