//! Takes the steps that bring the ranks' totals of a reduction into its target.

use std::sync::Arc;

use neardag_comm::Rank;
use neardag_comm::protocol::{Datum, Step, TransferKind};

use super::codec::Codec;
use super::command::Share;
use super::description::{TransferDescription, Verb};
use super::fill::{self, NearbyDatum};
use super::operation::{Gathering, Inbox, Operation, Role};
use super::partials::Functions;
use super::receive_buffer::ReceiveBuffer;
use super::shared_use::LocalCopy;
use super::stepper::{Flow, Stepper, TransferStep};
use crate::graph::internal::Duty;
use crate::kernel::access::{Mode, Use};
use crate::kernel::slot::SlotPtr;
use crate::support::error::{Error, ErrorKind};
use crate::support::sync::lock;

/// One reduction into one datum.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Merge {
    pub(super) datum: Datum,
    pub(super) reduction: u32,
}

impl Merge {
    /// The merge that a step is part of, if the step brings a rank's total into a datum of this rank.
    pub(super) fn of(step: Step) -> Option<Self> {
        match step {
            Step::Merge { datum, reduction }
            | Step::Collect { datum, reduction, .. }
            | Step::Receive { datum, kind: TransferKind::Partial(reduction), .. } => {
                Some(Self { datum, reduction })
            }
            _ => None,
        }
    }

    /// A hash that the owner and each contributor must agree on.
    fn tag(self, description: &TransferDescription) -> u64 {
        TransferKind::Partial(self.reduction).tag(self.datum) ^ description.hash()
    }
}

/// This rank's total for a reduction.
struct OwnTotal {
    slot: SlotPtr,
    functions: Arc<dyn Functions>,
}

/// This rank's total, which is about to be merged, here or by another rank.
fn close_total(
    stepper: &Stepper<'_>,
    Merge { datum, reduction }: Merge,
) -> Result<OwnTotal, Error> {
    let mut partials = stepper.shared.partials.borrow_mut();
    let Some(partial) = partials.numbered(datum, reduction) else {
        return Err(stepper.spec.misuse(&"needs a reduction that this rank has not declared"));
    };
    partial.has_contributed = false;
    Ok(OwnTotal { slot: partial.total.slot, functions: partial.functions() })
}

/// A merge outside any section answers for its contributions. Those all came after the last wait for a
/// section, as `calls::merge_all` is called there.
fn merging_duty(stepper: &Stepper<'_>) -> Duty {
    let next = stepper.graph.submitter.pool.serial() + 1;
    Duty::Computes { answers_for: if stepper.graph.sections.is_empty() { next } else { 0 } }
}

/// Makes a total the identity.
pub(super) fn reset_total(
    stepper: &Stepper<'_>,
    total: SlotPtr,
    functions: Arc<dyn Functions>,
) -> Result<(), Error> {
    // SAFETY: S1; the task writes the slot.
    let reset = move || unsafe { functions.reset(total) };
    stepper.submit_internal("merge", Duty::COMPUTES, &[Use::of(total, Mode::Write)], reset)
}

/// Sends this rank's total straight to the owner.
pub(super) fn send_total(
    stepper: &Stepper<'_>,
    step: TransferStep,
    merge: Merge,
) -> Result<(), Error> {
    let OwnTotal { slot, functions } = close_total(stepper, merge)?;
    let mut transfer = stepper.audited_transfer(step, Flow::ToPeer, slot)?;
    stepper.prepare_send(&mut transfer)?;
    stepper.submit_transfer(Operation::Send(transfer));
    reset_total(stepper, slot, functions)
}

/// On the owner, takes some steps that are all part of `merge`. One task merges their totals, so that none
/// is merged if a failure has spoiled any.
pub(super) fn merge_on_owner(
    stepper: &Stepper<'_>,
    merge: Merge,
    steps: &[Step],
) -> Result<(), Error> {
    if steps.iter().any(|step| matches!(step, Step::Collect { .. })) {
        return collect(stepper, merge, steps);
    }
    let master = stepper.shared.slot(merge.datum, LocalCopy::Master);
    let OwnTotal { slot: own, functions } = close_total(stepper, merge)?;
    let mut totals = Vec::new();
    for &step in steps {
        totals.push(match step {
            Step::Receive { peer, count, datum, kind } => {
                stepper.receive_near(TransferStep { peer, count, datum, kind }, master)?
            }
            _ => own,
        });
    }
    let writes: Vec<_> =
        totals.iter().chain([&master]).map(|&slot| Use::of(slot, Mode::Write)).collect();
    let merged = totals.clone();
    stepper.submit_internal("merge", merging_duty(stepper), &writes, move || {
        for &total in &merged {
            // SAFETY: S1; the task writes all these slots.
            unsafe {
                functions.merge(master, total.any_pointer());
                if total == own {
                    functions.reset(own);
                }
            }
        }
    })?;
    for total in totals.into_iter().filter(|&total| total != own) {
        stepper.retire(total);
    }
    Ok(())
}

/// On the owner, merges the totals that come along a tree, with its own in its place among them.
fn collect(stepper: &Stepper<'_>, merge: Merge, steps: &[Step]) -> Result<(), Error> {
    let shared = stepper.shared;
    let master = shared.slot(merge.datum, LocalCopy::Master);
    let total = close_total(stepper, merge)?;
    let mut contributors = Vec::new();
    let mut own_total = None;
    for &step in steps {
        match step {
            Step::Collect { peer, count, .. } => contributors.push((peer, count)),
            _ => own_total = Some(total.slot),
        }
    }
    let description = shared.describe(stepper.spec, Verb::NeedsContributions, merge.datum);
    let role = Role::Owner {
        epoch: shared.epoch.get(),
        tag: merge.tag(&description) as u32,
        contributors,
    };
    gather_into(stepper, merge, role, master, own_total, total.functions)
}

/// On a contributor, merges the totals of the ranks below it into its own, and hands that in.
pub(super) fn hand_in(
    stepper: &Stepper<'_>,
    owner: Rank,
    count: u64,
    merge: Merge,
) -> Result<(), Error> {
    let OwnTotal { slot, functions } = close_total(stepper, merge)?;
    let description = stepper.shared.describe(stepper.spec, Verb::NeedsContributions, merge.datum);
    let tag = merge.tag(&description);
    let id = (owner, count);
    stepper.audit_share(Share { id, tag: tag as u32, description })?;
    gather_into(stepper, merge, Role::Contributor(id), slot, None, Arc::clone(&functions))?;
    let kind = TransferKind::Partial(merge.reduction);
    let mut transfer = stepper.new_transfer(
        TransferStep { peer: owner, count, datum: merge.datum, kind },
        tag,
        slot,
    );
    stepper.prepare_send(&mut transfer)?;
    stepper.submit_transfer(Operation::HandIn(transfer));
    reset_total(stepper, slot, functions)
}

/// Submits a task that waits for the totals from below, and one that merges them into `target`.
fn gather_into(
    stepper: &Stepper<'_>,
    merge: Merge,
    role: Role,
    target: SlotPtr,
    own_total: Option<SlotPtr>,
    functions: Arc<dyn Functions>,
) -> Result<(), Error> {
    let Stepper { graph, shared, spec, .. } = *stepper;
    let codec = shared.collection_of(merge.datum).codec;
    // How many totals will come is not known yet, so the budget is charged for one.
    let slot = stepper.reserve(if codec.value_bytes.is_some() { target.bytes() } else { 0 })?;
    let inbox = Arc::<Inbox>::default();
    let description = shared.describe(spec, Verb::NeedsContributions, merge.datum);
    stepper.submit_transfer(Operation::Gather(Box::new(Gathering {
        role,
        slot,
        inbox: Arc::clone(&inbox),
        nearby: NearbyDatum::alone(target),
        description: description.clone(),
    })));

    let written = [target, slot].into_iter().chain(own_total);
    let writes: Vec<_> = written.map(|slot| Use::of(slot, Mode::Write)).collect();
    let merger =
        InboxMerger { inbox, codec, functions, target, own_total, rank: shared.rank, description };
    let scope = graph.submitter.scope();
    stepper.submit_internal("merge", merging_duty(stepper), &writes, move || {
        // SAFETY: S1; the task writes the target and the rank's own total.
        if let Err(error) = unsafe { merger.run() } {
            scope.failures.fail(error);
        }
    })?;
    stepper.retire(slot);
    Ok(())
}

/// The body of the task that merges an inbox.
struct InboxMerger {
    inbox: Arc<Inbox>,
    codec: &'static Codec,
    functions: Arc<dyn Functions>,
    target: SlotPtr,
    /// On an owner that has contributed, its own total.
    own_total: Option<SlotPtr>,
    rank: Rank,
    description: TransferDescription,
}

impl InboxMerger {
    /// Merges the totals in the order of their ranks.
    ///
    /// # Safety
    /// S1, for writing the target and the rank's own total.
    unsafe fn run(&self) -> Result<(), Error> {
        let mut lower = std::mem::take(&mut *lock(&self.inbox));
        lower.sort_unstable_by_key(|&(from, _)| from);
        let higher = lower.split_off(lower.partition_point(|&(from, _)| from < self.rank));
        // SAFETY: the caller's promise.
        unsafe {
            self.merge_all(lower)?;
            if let Some(own) = self.own_total {
                self.functions.merge(self.target, own.any_pointer());
                self.functions.reset(own);
            }
            self.merge_all(higher)
        }
    }

    /// # Safety
    /// S1, for writing the target.
    unsafe fn merge_all(&self, totals: Vec<(Rank, ReceiveBuffer)>) -> Result<(), Error> {
        for (from, buffer) in totals {
            let expected = self.target.bytes();
            if self.codec.value_bytes.is_some() && buffer.len() as u64 != expected {
                let cause = format!(
                    "rank {} of the group has {}, of {expected} bytes, but rank {from} sent {}",
                    self.rank,
                    self.description,
                    buffer.len()
                );
                return Err(Error::new(ErrorKind::Mismatch, cause));
            }
            let total = fill::decode(self.codec, Arc::new(buffer))?;
            // SAFETY: the caller's promise; the codec has given a value of the target's type.
            unsafe { self.functions.merge(self.target, total.pointer) };
        }
        Ok(())
    }
}
