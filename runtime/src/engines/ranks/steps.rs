//! Turns the steps that the replica protocol decides into local data, internal tasks and transfer tasks.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use neardag_comm::Rank;
use neardag_comm::protocol::{Datum, Need, Region, Replicas, Step, TransferKind, mix};

use super::command::Command;
use super::description::TransferDescription;
use super::fill::{self, NearbyData, NearbyDatum};
use super::partials::Functions;
use super::region::SizedRegion;
use super::shared_graph::{HashedOrigin, LocalCopy, SharedGraph};
use super::shared_use::SharedUse;
use super::transfer_task::{IfSpoiled, Operation, Transfer};
use crate::graph::family::{self, Slots};
use crate::graph::internal::{self, Duty};
use crate::graph::relations::{self, Traits};
use crate::graph::state::Graph;
use crate::graph::wait::{self, Until};
use crate::graph::{data, prepare};
use crate::kernel::access::{Mode, Use};
use crate::kernel::slot::{AnyPointer, SlotPtr};
use crate::kernel::spec::Spec;
use crate::support::error::Error;

/// After this many entries in the audit, the submitter waits until its peers are less than as many
/// behind. That bounds what either side keeps for comparing, at a few megabytes.
const ENTRIES_AHEAD: usize = 1 << 14;

/// Takes steps on behalf of one task, or of one call on the scope.
pub(super) struct Stepper<'a> {
    pub(super) graph: &'a Graph,
    pub(super) shared: &'a SharedGraph,
    pub(super) spec: &'a Spec<'a>,
    /// The shared accesses of the task or call.
    pub(super) uses: &'a [SharedUse],
    /// Gives those of the task's data that are on this rank already.
    pub(super) nearby: &'a dyn Fn() -> NearbyData,
}

/// Which way something passes between this rank and a peer.
#[derive(Clone, Copy)]
enum Flow {
    ToPeer,
    FromPeer,
}

/// The fields of a `Step::Send` or a `Step::Receive`.
#[derive(Clone, Copy)]
struct TransferStep {
    peer: Rank,
    count: u64,
    datum: Datum,
    kind: TransferKind,
}

impl<'a> Stepper<'a> {
    /// For steps that bring no datum to a task, so that there is nothing to receive near.
    pub(super) fn new(
        graph: &'a Graph,
        shared: &'a SharedGraph,
        spec: &'a Spec<'a>,
        uses: &'a [SharedUse],
    ) -> Self {
        Self { graph, shared, spec, uses, nearby: &NearbyData::new }
    }

    /// Tells the replica protocol of the task or call, through `decide`, and appends the resulting
    /// steps to `steps`. There are none if the scope has failed, or fails now.
    pub(super) fn plan(&self, decide: &dyn Fn(&mut Replicas), steps: &mut Vec<Step>) {
        let submitter = &self.graph.submitter;
        if submitter.enter(self.spec.location).is_err() || submitter.has_failed() {
            return;
        }
        if self.graph.sections.is_in_own() || self.graph.is_held_by_host() {
            let fault = "uses shared data inside `inspect`, `modify` or a section of one rank's own; open the section on the shared scope";
            return submitter.fail(self.spec.misuse(&fault));
        }
        for used in self.uses {
            if self.shared.owns(used.target) {
                self.shared.ensure_master(self.graph, used.target);
            }
        }
        let mut replicas = self.shared.replicas.borrow_mut();
        decide(&mut replicas);
        replicas.take_steps(steps);
    }

    /// Takes `steps`, of which none may be `Step::Run`. The first that cannot be taken fails the scope,
    /// and the rest are left out.
    pub(super) fn take_all(&self, steps: &[Step]) {
        let is_in_section = !self.graph.sections.is_empty();
        let are_one_merge = |&a: &Step, &b: &Step| {
            is_in_section && merge_of(a).is_some() && merge_of(a) == merge_of(b)
        };
        for run in steps.chunk_by(are_one_merge) {
            let taken = prepare::admit(self.graph, self.spec.location).and_then(|()| match *run {
                [step] => self.take(step),
                _ => self.merge_together(run),
            });
            if !self.graph.submitter.succeeded(taken) {
                return;
            }
        }
    }

    /// Plans and takes the steps of a call that runs no task.
    pub(super) fn plan_and_take(&self, decide: &dyn Fn(&mut Replicas)) {
        let mut steps = self.shared.spare_steps.take();
        self.plan(decide, &mut steps);
        self.take_all(&steps);
        steps.clear();
        self.shared.spare_steps.set(steps);
    }

    fn take(&self, step: Step) -> Result<(), Error> {
        match step {
            Step::Send { peer, count, datum, kind } => {
                self.send(TransferStep { peer, count, datum, kind })
            }
            Step::Receive { peer, count, datum, kind } => {
                self.receive(TransferStep { peer, count, datum, kind })
            }
            Step::Expire { peer, held, datum, region } => {
                if let Some(peer) = peer {
                    let flow = if held { Flow::FromPeer } else { Flow::ToPeer };
                    // The tag is mixed again so that it differs from that of the replica's transfer.
                    let tag = mix(TransferKind::Replica(region).tag(datum), 1);
                    self.audit(peer, flow, datum, tag, "outdates a replica of")?;
                }
                if held {
                    self.shared.retire(self.graph, datum, LocalCopy::Replica(region));
                }
                Ok(())
            }
            Step::Contribute { peer, datum, reduction } => {
                // A contribution is entered as coming from the lower rank, which both ranks can tell.
                let flow = if self.shared.rank < peer { Flow::ToPeer } else { Flow::FromPeer };
                let tag = mix(TransferKind::Partial(reduction).tag(datum), 1);
                self.audit(peer, flow, datum, tag, "contributes to")?;
                Ok(())
            }
            Step::Gather { datum, region } => {
                self.copy(datum, LocalCopy::Master, Some(region), LocalCopy::Replica(Some(region)))
            }
            Step::Borrow { datum } => {
                self.copy(datum, LocalCopy::Replica(None), None, LocalCopy::Private)
            }
            Step::Merge { datum, reduction } => self.merge_own_total(datum, reduction),
            Step::Run => unreachable!("a task is submitted by its builder"),
        }
    }

    /// This rank's total for a reduction, with the reduction's functions. The total `is_closing` if it
    /// is about to be merged, here or by the owner.
    fn total(
        &self,
        datum: Datum,
        reduction: u32,
        is_closing: bool,
    ) -> Result<(SlotPtr, Arc<dyn Functions>), Error> {
        let mut partials = self.shared.partials.borrow_mut();
        let Some(partial) = partials.numbered(datum, reduction) else {
            return Err(self.spec.misuse(&"needs a reduction that this rank has not declared"));
        };
        partial.has_contributed &= !is_closing;
        Ok((partial.total.slot, partial.functions()))
    }

    fn sized(&self, datum: Datum, region: Option<Region>) -> Option<SizedRegion> {
        let region = region?;
        let value_bytes = self.shared.collection_of(datum).codec.value_bytes?;
        Some(SizedRegion { region, value_bytes })
    }

    /// Gives the audit the next thing that passes between this rank and `peer`, and returns how that
    /// is described to the user. This waits if the peers are far behind.
    fn audit(
        &self,
        peer: Rank,
        flow: Flow,
        datum: Datum,
        tag: u64,
        verb: &'static str,
    ) -> Result<TransferDescription, Error> {
        let shared = self.shared;
        let HashedOrigin { origin, name_hash } = shared.origin_of(self.spec);
        let source = match flow {
            Flow::ToPeer => shared.rank,
            Flow::FromPeer => peer,
        };
        let collection = shared.collection_of(datum);
        let hash = [collection.hash, name_hash, source.into()].into_iter().fold(tag, mix) as u32;
        let name = Arc::clone(&collection.name);
        drop(collection);
        let description = TransferDescription { origin, verb, collection: name, key: datum.key };
        shared.post(Command::Audit { peer, hash, description: description.clone() });

        shared.audit_entries.update(|entries| entries + 1);
        if shared.audit_entries.get().is_multiple_of(ENTRIES_AHEAD)
            && let Some(throttle) =
                shared.submit_transfer(self.graph, Operation::Throttle { entries: ENTRIES_AHEAD })
        {
            wait::until(&self.graph.submitter, Until::Finished(throttle))?;
        }
        Ok(description)
    }

    /// Enters a transfer of all of `slot` in the audit, and returns the transfer.
    fn new_transfer(
        &self,
        TransferStep { peer, count, datum, kind }: TransferStep,
        flow: Flow,
        slot: SlotPtr,
    ) -> Result<Transfer, Error> {
        let verb = match kind {
            TransferKind::Replica(None) => "needs",
            TransferKind::Replica(Some(_)) => "needs a region of",
            TransferKind::Written => "writes",
            TransferKind::Moved => "moves",
            TransferKind::Partial(_) => "needs the contributions to",
        };
        let tag = kind.tag(datum);
        let description = self.audit(peer, flow, datum, tag, verb)?;
        Ok(Transfer {
            peer,
            count,
            tag: tag as u32,
            slot,
            leaves: Slots::new(),
            is_kept: false,
            if_spoiled: match kind {
                TransferKind::Moved if self.uses.is_empty() => IfSpoiled::Send,
                TransferKind::Moved => IfSpoiled::FailScope,
                _ => IfSpoiled::Notify,
            },
            codec: self.shared.collection_of(datum).codec,
            region: None,
            nearby: NearbyData::new(),
            description,
        })
    }

    fn send(&self, step: TransferStep) -> Result<(), Error> {
        let TransferStep { datum, kind, .. } = step;
        let mut region = region_of(kind);
        let slot = match kind {
            TransferKind::Replica(_) | TransferKind::Moved => self.source_of(datum, &mut region)?,
            TransferKind::Written => self.shared.slot(datum, LocalCopy::Private),
            TransferKind::Partial(reduction) => self.total(datum, reduction, true)?.0,
        };
        let mut transfer = self.new_transfer(step, Flow::ToPeer, slot)?;
        if let Some(region) = self.sized(datum, region) {
            if region.end_bytes() as u64 > slot.bytes() {
                return Err(self.spec.misuse(
                    &"reads a region beyond its datum, whose collection has given two lengths for it",
                ));
            }
            transfer.region = Some(Box::new(region));
        }
        prepare::accesses(self.graph, &[Use::of(slot, Mode::Read)], self.spec)?;
        transfer.leaves = family::leaves(slot);
        self.shared.submit_transfer(self.graph, Operation::Send(transfer));

        match kind {
            TransferKind::Replica(_) | TransferKind::Moved => {}
            TransferKind::Written => self.shared.retire(self.graph, datum, LocalCopy::Private),
            TransferKind::Partial(reduction) => {
                self.reset_total(slot, self.total(datum, reduction, false)?.1)?;
            }
        }
        Ok(())
    }

    /// Makes a total the identity.
    pub(super) fn reset_total(
        &self,
        total: SlotPtr,
        functions: Arc<dyn Functions>,
    ) -> Result<(), Error> {
        // SAFETY: S1; the task writes the slot.
        let reset = move || unsafe { functions.reset(total) };
        self.submit_internal("merge", Duty::COMPUTES, &[Use::of(total, Mode::Write)], reset)
    }

    /// The master copy of a datum. If a part is known to have all of `region`, the result is that part,
    /// so that a send waits for no other; and the region is changed to count from its start.
    fn source_of(&self, datum: Datum, region: &mut Option<Region>) -> Result<SlotPtr, Error> {
        let master = self.shared.slot(datum, LocalCopy::Master);
        let is_it =
            |used: &&SharedUse| used.target.datum == datum && used.need == Need::Read(*region);
        let part = self.uses.iter().find(is_it).and_then(|used| used.within);
        if let Some((part, region)) = part.zip(region.as_mut()) {
            region.start -= self.shared.parts.borrow().start(part);
        }
        self.shared
            .part_slot(self.graph, datum, part, master)
            .map_err(|fault| self.spec.misuse(&fault))
    }

    fn receive(&self, step: TransferStep) -> Result<(), Error> {
        let TransferStep { datum, kind, .. } = step;
        if let TransferKind::Replica(region) = kind {
            let slot = self.submit_receive(step, |transfer| transfer.nearby = (self.nearby)())?;
            self.shared.insert_slot(datum, LocalCopy::Replica(region), slot);
            return Ok(());
        }

        let codec = self.shared.collection_of(datum).codec;
        if let Some(used) = self.uses.iter().find(|used| used.target.datum == datum)
            && self.shared.find_slot(datum, LocalCopy::Master).is_none()
        {
            // A slice that has moved here can stay in its buffer.
            if codec.value_bytes.is_some() {
                let slot = self.submit_receive(step, |transfer| transfer.is_kept = true)?;
                relations::add_traits(slot, Traits::OWNED);
                self.shared.insert_slot(datum, LocalCopy::Master, slot);
                return Ok(());
            }
            self.shared.ensure_master(self.graph, used.target);
        }

        // Anything else goes on into the master copy, once that is no longer in use.
        let master = self.shared.slot(datum, LocalCopy::Master);
        let slot = self.receive_near(step, master)?;
        let functions = match kind {
            TransferKind::Partial(reduction) => Some(self.total(datum, reduction, false)?.1),
            _ => None,
        };
        let duty = if functions.is_some() { self.merging_duty() } else { Duty::COMPUTES };
        // SAFETY: S1; the task writes both slots.
        let install = move || unsafe {
            match functions {
                Some(functions) => functions.merge(master, slot),
                None => assert!((codec.assign)(master, slot), "a slice has changed its length"),
            }
        };
        let writes = [Use::of(master, Mode::Write), Use::of(slot, Mode::Write)];
        self.submit_internal("install", duty, &writes, install)?;
        data::retire(self.graph, slot);
        Ok(())
    }

    /// A slot for a copy, with room in the budget for the `bytes` that it is expected to have.
    fn reserve(&self, bytes: u64) -> Result<SlotPtr, Error> {
        // A copy of unknown size waits at least until the budget is not full.
        prepare::wait_for_budget(self.graph, &|| bytes.max(1), self.spec)?;
        self.graph.submitter.scope().budget.charge(bytes);
        let slot = self.graph.new_slot(bytes);
        slot.charged_bytes.store(bytes, Relaxed);
        // SAFETY: D2, as no task names the slot. D3 holds because the first task to name the slot
        // fills it, or else fails the scope.
        unsafe { slot.point_to(AnyPointer::UNSET) };
        Ok(slot)
    }

    /// The size of a copy of a datum or a region; or zero for a `Payload`, whose size is unknown.
    fn expected_bytes(&self, datum: Datum, region: Option<Region>) -> u64 {
        let Some(value_bytes) = self.shared.collection_of(datum).codec.value_bytes else {
            return 0;
        };
        if let Some(region) = region {
            return SizedRegion { region, value_bytes }.bytes() as u64;
        }
        match self.uses.iter().find(|used| used.target.datum == datum) {
            Some(used) => used.target.len.saturating_mul(value_bytes) as u64,
            // The scope's end names no datum, and brings each only to a rank that has its master.
            None => self.shared.slot(datum, LocalCopy::Master).bytes(),
        }
    }

    /// Makes the copy `to` of a datum out of its copy `from`, or out of a region of `from`.
    fn copy(
        &self,
        datum: Datum,
        from: LocalCopy,
        region: Option<Region>,
        to: LocalCopy,
    ) -> Result<(), Error> {
        let slot = self.copy_out(datum, self.shared.slot(datum, from), region)?;
        self.shared.insert_slot(datum, to, slot);
        Ok(())
    }

    /// A new slot with a copy of `source`, which is a copy of `datum` or a part of one; or of a region of `source`.
    pub(super) fn copy_out(
        &self,
        datum: Datum,
        source: SlotPtr,
        region: Option<Region>,
    ) -> Result<SlotPtr, Error> {
        let codec = self.shared.collection_of(datum).codec;
        let region = self.sized(datum, region);
        let whole_bytes = if codec.value_bytes.is_some() { source.bytes() } else { 0 };
        let slot = self.reserve(region.map_or(whole_bytes, |region| region.bytes() as u64))?;
        let services = self.graph.submitter.services;
        let scope = self.graph.submitter.scope();
        let uses = [Use::of(source, Mode::Read), Use::of(slot, Mode::Write)];
        self.submit_internal("copy", Duty::COMPUTES, &uses, move || {
            // SAFETY: S1; the task reads `source` and writes `slot`.
            let copied =
                unsafe { fill::with_copy(&services.team, &scope, codec, source, region, slot) };
            if let Err(error) = copied {
                scope.failures.fail(error);
            }
        })?;
        Ok(slot)
    }

    /// Merges this rank's contributions into a datum that this rank owns.
    fn merge_own_total(&self, datum: Datum, reduction: u32) -> Result<(), Error> {
        let (total, functions) = self.total(datum, reduction, true)?;
        let master = self.shared.slot(datum, LocalCopy::Master);
        // SAFETY: S1; the task writes both slots.
        let merge = move || unsafe {
            functions.merge(master, total);
            functions.reset(total);
        };
        let writes = [Use::of(master, Mode::Write), Use::of(total, Mode::Write)];
        self.submit_internal("merge", self.merging_duty(), &writes, merge)
    }

    /// Merges several ranks' totals in one task, so that none is merged if a failure has spoiled any. All
    /// must be in memory at once, so only a section does this.
    fn merge_together(&self, steps: &[Step]) -> Result<(), Error> {
        let (datum, reduction) = merge_of(steps[0]).expect("the steps are merges");
        let master = self.shared.slot(datum, LocalCopy::Master);
        let (own, functions) = self.total(datum, reduction, true)?;
        let mut totals = Vec::new();
        for &step in steps {
            totals.push(match step {
                Step::Receive { peer, count, datum, kind } => {
                    self.receive_near(TransferStep { peer, count, datum, kind }, master)?
                }
                _ => own,
            });
        }
        let writes: Vec<_> =
            totals.iter().chain([&master]).map(|&slot| Use::of(slot, Mode::Write)).collect();
        let merged = totals.clone();
        let merge = move || {
            for total in merged {
                // SAFETY: S1; the task writes all these slots.
                unsafe {
                    functions.merge(master, total);
                    if total == own {
                        functions.reset(own);
                    }
                }
            }
        };
        self.submit_internal("merge", self.merging_duty(), &writes, merge)?;
        totals
            .into_iter()
            .filter(|&total| total != own)
            .for_each(|total| data::retire(self.graph, total));
        Ok(())
    }

    /// Submits a receive into a new slot, once `adjust` has seen its transfer.
    fn submit_receive(
        &self,
        step: TransferStep,
        adjust: impl FnOnce(&mut Transfer),
    ) -> Result<SlotPtr, Error> {
        let slot = self.reserve(self.expected_bytes(step.datum, region_of(step.kind)))?;
        let mut transfer = self.new_transfer(step, Flow::FromPeer, slot)?;
        adjust(&mut transfer);
        self.shared.submit_transfer(self.graph, Operation::Receive(transfer));
        Ok(slot)
    }

    /// Submits a receive of something that is going to be put into `master`.
    fn receive_near(&self, step: TransferStep, master: SlotPtr) -> Result<SlotPtr, Error> {
        self.submit_receive(step, |transfer| transfer.nearby.push(NearbyDatum::alone(master)))
    }

    /// A merge outside any section answers for its contributions. Those all came after the last wait for a
    /// section, as `calls::merge_all` is called there.
    fn merging_duty(&self) -> Duty {
        let next = self.graph.submitter.pool.serial() + 1;
        Duty::Computes { answers_for: if self.graph.sections.is_empty() { next } else { 0 } }
    }

    /// Prepares `uses`, and submits an internal task over them.
    fn submit_internal(
        &self,
        name: &'static str,
        duty: Duty,
        uses: &[Use],
        body: impl FnOnce() + Send + 'static,
    ) -> Result<(), Error> {
        prepare::accesses(self.graph, uses, self.spec)?;
        let mut leaves = Vec::new();
        family::resolve(uses, &mut leaves);
        internal::submit(self.graph, Spec::named(name), duty, &leaves, body);
        Ok(())
    }
}

/// The region that a transfer carries, unless it carries a whole datum.
fn region_of(kind: TransferKind) -> Option<Region> {
    match kind {
        TransferKind::Replica(region) => region,
        TransferKind::Written | TransferKind::Moved | TransferKind::Partial(_) => None,
    }
}

/// The datum and the reduction, if the step merges a rank's total on this rank.
fn merge_of(step: Step) -> Option<(Datum, u32)> {
    match step {
        Step::Merge { datum, reduction }
        | Step::Receive { datum, kind: TransferKind::Partial(reduction), .. } => {
            Some((datum, reduction))
        }
        _ => None,
    }
}
