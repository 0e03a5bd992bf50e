//! What steps are made of: slots for copies, entries in the audit, internal tasks and transfer tasks.
//!
//! Each of these is submitted or, while a tape is being resolved, recorded for its plan. The steps
//! themselves do not know which.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

use neardag_comm::Rank;
use neardag_comm::protocol::{Datum, Region, TransferKind, mix};

use super::command::{Command, Share};
use super::description::{TransferDescription, Verb};
use super::direct::DirectPaths;
use super::fill::{self, NearbyDatum};
use super::operation::{IfSpoiled, Operation, Transfer};
use super::region::SizedRegion;
use super::shared_graph::{Replaying, SharedGraph};
use super::shared_use::{LocalCopy, SharedUse};
use crate::graph::direct_space::DirectSpace;
use crate::graph::internal::{self, Duty};
use crate::graph::relations::{self, Traits};
use crate::graph::replay::recording::OpenRecording;
use crate::graph::state::Graph;
use crate::graph::{data, family, prepare};
use crate::kernel::access::{Mode, Use};
use crate::kernel::context::ExecutionContext;
use crate::kernel::recurrence::Repeatable;
use crate::kernel::slot::{AnyPointer, SlotPtr};
use crate::kernel::spec::Spec;
use crate::support::error::{BoxError, Error};

/// Takes steps on behalf of one task, or of one call on the scope.
pub(super) struct Stepper<'a> {
    pub(super) graph: &'a Graph,
    pub(super) shared: &'a SharedGraph,
    pub(super) spec: &'a Spec<'a>,
    /// The shared accesses of the task or call.
    pub(super) uses: &'a [SharedUse],
    /// Gives those of the task's data that are on this rank already.
    pub(super) nearby: &'a dyn Fn() -> Box<[NearbyDatum]>,
    /// The index of the access that [`find_use`](Self::find_use) last found.
    last_found: Cell<usize>,
}

/// Which way something passes between this rank and a peer.
#[derive(Clone, Copy)]
pub(super) enum Flow {
    ToPeer,
    FromPeer,
}

/// The fields of a `Step::Send` or a `Step::Receive`.
#[derive(Clone, Copy)]
pub(super) struct TransferStep {
    pub(super) peer: Rank,
    pub(super) count: u64,
    pub(super) datum: Datum,
    pub(super) kind: TransferKind,
}

/// An internal task of a plan.
struct RepeatedStep<F> {
    uses: Vec<Use>,
    body: F,
}

impl<F: Fn() + Send + Sync> Repeatable for RepeatedStep<F> {
    unsafe fn run(&self, _: &ExecutionContext, _: u64) -> Result<(), BoxError> {
        (self.body)();
        Ok(())
    }

    fn each_use(&self, visit: &mut dyn FnMut(Use)) {
        self.uses.iter().copied().for_each(visit);
    }
}

impl<'a> Stepper<'a> {
    /// A stepper with nothing to receive near; see [`receiving_near`](Self::receiving_near).
    pub(super) fn new(
        graph: &'a Graph,
        shared: &'a SharedGraph,
        spec: &'a Spec<'a>,
        uses: &'a [SharedUse],
    ) -> Self {
        Self { graph, shared, spec, uses, nearby: &Box::default, last_found: Cell::new(0) }
    }

    /// Has the task's data received near those that `nearby` gives.
    pub(super) fn receiving_near(self, nearby: &'a dyn Fn() -> Box<[NearbyDatum]>) -> Self {
        Self { nearby, ..self }
    }

    /// Some access that `is_wanted`. Steps come in the order of the accesses, so each search starts where the last ended.
    pub(super) fn find_use(&self, is_wanted: impl Fn(&SharedUse) -> bool) -> Option<SharedUse> {
        let start = self.last_found.get();
        let mut indices = (start..self.uses.len()).chain(0..start);
        let index = indices.find(|&index| is_wanted(&self.uses[index]))?;
        self.last_found.set(index);
        Some(self.uses[index])
    }

    /// Where tasks go while a tape is being resolved.
    #[inline]
    fn resolved_tape(&self) -> Option<OpenRecording<'a>> {
        OpenRecording::innermost(self.graph).filter(|_| self.shared.is_resolving())
    }

    pub(super) fn sized(&self, datum: Datum, region: Option<Region>) -> Option<SizedRegion> {
        let region = region?;
        let value_bytes = self.shared.collection_of(datum).codec.value_bytes?;
        Some(SizedRegion { region, value_bytes })
    }

    /// Gives the audit the next thing that passes between this rank and `peer`. This waits if the peers
    /// are far behind.
    pub(super) fn audit(
        &self,
        peer: Rank,
        flow: Flow,
        tag: u64,
        description: TransferDescription,
    ) -> Result<(), Error> {
        let shared = self.shared;
        let source = match flow {
            Flow::ToPeer => shared.rank,
            Flow::FromPeer => peer,
        };
        let hash = mix(tag ^ description.hash(), source.into()) as u32;
        if let Some(draft) = &mut *shared.draft.borrow_mut() {
            draft.entries.entry(peer).or_default().push((hash, description));
            return Ok(());
        }
        shared.post(Command::Audit { peer, hash, description });
        shared.audit_entries.update(|entries| entries + 1);
        shared.throttle_audit(self.graph)
    }

    /// As [`audit`](Self::audit), for this rank's share in a merge. The wait comes first, since the share's
    /// order may be held up by a rank that waits for this one.
    pub(super) fn audit_share(&self, share: Share) -> Result<(), Error> {
        if let Some(draft) = &mut *self.shared.draft.borrow_mut() {
            draft.shares.push(share);
            return Ok(());
        }
        self.shared.throttle_audit(self.graph)?;
        self.shared.post(Command::Share(Box::new(share)));
        self.shared.audit_entries.update(|entries| entries + 1);
        Ok(())
    }

    /// A transfer of all of `slot`, of which the audit has not been told.
    pub(super) fn new_transfer(
        &self,
        TransferStep { peer, count, datum, kind }: TransferStep,
        tag: u64,
        slot: SlotPtr,
    ) -> Transfer {
        let verb = match kind {
            TransferKind::Replica(None) => Verb::Needs,
            TransferKind::Replica(Some(_)) => Verb::NeedsRegion,
            TransferKind::Written => Verb::Writes,
            TransferKind::Moved => Verb::Moves,
            TransferKind::Partial(_) => Verb::NeedsContributions,
        };
        Transfer {
            peer,
            count,
            tag: tag as u32,
            slot,
            leaves: None,
            is_final: false,
            may_be_direct: false,
            if_spoiled: match kind {
                TransferKind::Moved if self.uses.is_empty() => IfSpoiled::Send,
                TransferKind::Moved => IfSpoiled::FailScope,
                _ => IfSpoiled::Notify,
            },
            codec: self.shared.collection_of(datum).codec,
            region: None,
            nearby: Box::default(),
            description: self.shared.describe(self.spec, verb, datum),
        }
    }

    /// Enters a transfer of all of `slot` in the audit, and returns the transfer.
    pub(super) fn audited_transfer(
        &self,
        step: TransferStep,
        flow: Flow,
        slot: SlotPtr,
    ) -> Result<Transfer, Error> {
        let tag = step.kind.tag(step.datum);
        let transfer = self.new_transfer(step, tag, slot);
        self.audit(step.peer, flow, tag, transfer.description.clone())?;
        Ok(transfer)
    }

    /// Readies the datum of a send.
    pub(super) fn prepare_send(&self, transfer: &mut Transfer) -> Result<(), Error> {
        let read = Use::of(transfer.slot, Mode::Read);
        // A plan finds the leaves itself.
        if read.is_direct()
            && !relations::has(read.slot, Traits::COVERED)
            && self.graph.is_unrestricted()
            || self.shared.is_resolving()
        {
            return Ok(());
        }
        prepare::accesses(self.graph, &[read], self.spec)?;
        transfer.leaves = Some(family::leaves(transfer.slot).into_boxed_slice());
        Ok(())
    }

    /// The devices, if a transfer may go straight from or to one.
    #[inline]
    pub(super) fn devices_for(&self, transfer: &Transfer) -> Option<&'a dyn DirectSpace> {
        let (paths, members) = self.shared.direct_paths()?;
        let is_replayed =
            self.shared.replaying.get() != Replaying::No || self.shared.is_resolving();
        let is_direct =
            !is_replayed && DirectPaths::suit(transfer) && paths.reach(members, transfer.peer);
        is_direct.then_some(&*paths.devices)
    }

    pub(super) fn submit_transfer(&self, operation: Operation) {
        let Some(recording) = self.resolved_tape() else {
            self.shared.submit_transfer(self.graph, operation);
            return;
        };
        let transfer = self.shared.record_transfer(recording, operation);
        if let Some(draft) = &mut *self.shared.draft.borrow_mut() {
            draft.transfers.push(transfer);
        }
    }

    /// Prepares `uses`, and submits an internal task over them.
    pub(super) fn submit_internal(
        &self,
        name: &'static str,
        duty: Duty,
        uses: &[Use],
        body: impl Fn() + Send + Sync + 'static,
    ) -> Result<(), Error> {
        if let Some(recording) = self.resolved_tape() {
            recording.add_internal(name, None, RepeatedStep { uses: uses.to_vec(), body });
            return Ok(());
        }
        prepare::accesses(self.graph, uses, self.spec)?;
        let mut leaves = Vec::new();
        family::resolve(uses, &mut leaves);
        internal::submit(self.graph, Spec::named(name), duty, &leaves, body);
        Ok(())
    }

    /// A new slot for a copy, with room in the budget for the `bytes` that it is expected to have. A plan
    /// does not wait for the room, and is given up if it has taken too much.
    pub(super) fn reserve(&self, bytes: u64) -> Result<SlotPtr, Error> {
        let scope = self.graph.submitter.scope();
        // A copy of unknown size waits at least until the budget is not full.
        if !scope.budget.has_room(bytes.max(1)) && !self.shared.is_resolving() {
            prepare::wait_for_budget(self.graph, &|| bytes.max(1), self.spec)?;
        }
        scope.budget.charge(bytes);
        let slot = self.graph.new_slot(bytes);
        slot.charged_bytes.store(bytes, Relaxed);
        // SAFETY: D2, as no task names the slot. D3 holds because the first task to name the slot
        // fills it, or else fails the scope.
        unsafe { slot.point_to(AnyPointer::UNSET) };
        Ok(slot)
    }

    /// A slot for the next version of a replica, which becomes the replica's.
    pub(super) fn reserve_replica(
        &self,
        datum: Datum,
        region: Option<Region>,
    ) -> Result<SlotPtr, Error> {
        let shared = self.shared;
        let copy = LocalCopy::Replica(region);
        // An iteration that is submitted anew must leave the replicas where its plan expects them.
        let is_replayed = shared.replaying.get() != Replaying::No || shared.is_resolving();
        let kept = shared.kept.borrow().slot(datum, copy).filter(|_| is_replayed);
        let slot = kept.map_or_else(|| self.reserve(self.expected_bytes(datum, region)), Ok)?;
        if let Some(draft) = &mut *shared.draft.borrow_mut() {
            draft.kept.push(shared.kept.borrow_mut().hold(datum, copy, slot));
        }
        shared.insert_slot(datum, copy, slot);
        Ok(slot)
    }

    /// Frees a slot from [`reserve`](Self::reserve) after its last use so far.
    pub(super) fn retire(&self, slot: SlotPtr) {
        if let Some(draft) = &mut *self.shared.draft.borrow_mut() {
            return draft.temporaries.push(slot);
        }
        data::retire(self.graph, slot);
    }

    /// The size of a copy of a datum or a region; or zero for a `Payload`, whose size is unknown.
    pub(super) fn expected_bytes(&self, datum: Datum, region: Option<Region>) -> u64 {
        let Some(value_bytes) = self.shared.collection_of(datum).codec.value_bytes else {
            return 0;
        };
        if let Some(region) = region {
            return SizedRegion { region, value_bytes }.bytes() as u64;
        }
        match self.find_use(|used| used.target.datum == datum) {
            Some(used) => used.target.len.saturating_mul(value_bytes) as u64,
            // The scope's end names no datum, and brings each only to a rank that has its master.
            None => self.shared.slot(datum, LocalCopy::Master).bytes(),
        }
    }

    /// A new slot with a copy of `source`, which is a copy of `datum` or a part of one; or of a region of `source`.
    pub(super) fn copy_out(
        &self,
        datum: Datum,
        source: SlotPtr,
        region: Option<Region>,
    ) -> Result<SlotPtr, Error> {
        let is_slice = self.shared.collection_of(datum).codec.value_bytes.is_some();
        let whole_bytes = if is_slice { source.bytes() } else { 0 };
        let slot =
            self.reserve(self.sized(datum, region).map_or(whole_bytes, |own| own.bytes() as u64))?;
        self.copy_into(datum, source, region, slot)?;
        Ok(slot)
    }

    /// As [`copy_out`](Self::copy_out), into a slot that has been reserved.
    pub(super) fn copy_into(
        &self,
        datum: Datum,
        source: SlotPtr,
        region: Option<Region>,
        slot: SlotPtr,
    ) -> Result<(), Error> {
        let codec = self.shared.collection_of(datum).codec;
        let region = self.sized(datum, region);
        let services = self.graph.submitter.services;
        let scope = self.graph.submitter.scope();
        let uses = [Use::of(source, Mode::Read), Use::of(slot, Mode::Write)];
        self.submit_internal("copy", Duty::COMPUTES, &uses, move || {
            // SAFETY: S1; the task reads `source` and writes `slot`, which is one for copies.
            let copied =
                unsafe { fill::with_copy(&services.team, &scope, codec, source, region, slot) };
            if let Err(error) = copied {
                scope.failures.fail(error);
            }
        })
    }

    /// Submits a receive, into a new slot, of a whole datum that is going to be put into `master`.
    pub(super) fn receive_near(
        &self,
        step: TransferStep,
        master: SlotPtr,
    ) -> Result<SlotPtr, Error> {
        let slot = self.reserve(self.expected_bytes(step.datum, None))?;
        let mut transfer = self.audited_transfer(step, Flow::FromPeer, slot)?;
        if self.graph.submitter.services.team.zones.are_several() {
            transfer.nearby = Box::new([NearbyDatum::alone(master)]);
        }
        self.submit_transfer(Operation::Receive(transfer));
        Ok(slot)
    }
}
