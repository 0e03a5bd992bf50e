//! Turns the steps that the replica protocol decides into local data, internal tasks and transfer tasks.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use neardag_comm::Rank;
use neardag_comm::protocol::{Datum, Region, Replicas, Step, TransferKind, mix};

use super::command::Command;
use super::description::TransferDescription;
use super::fill::{self, NearbyData, NearbyDatum};
use super::region::SizedRegion;
use super::shared_graph::{HashedOrigin, LocalCopy, Partial, SharedGraph};
use super::shared_use::SharedUse;
use super::transfer_task::{Operation, Transfer};
use crate::graph::internal::{self, Duty};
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
        if self.graph.is_in_section_or_inspection() {
            let fault =
                "uses shared data inside a section or an inspection, which cannot span ranks";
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
        for &step in steps {
            let taken =
                prepare::admit(self.graph, self.spec.location).and_then(|()| self.take(step));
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
                    self.retire(datum, LocalCopy::Replica(region));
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

    fn partial(&self, reduction: u32) -> Partial {
        self.shared.partials.borrow()[reduction as usize]
    }

    /// This rank's side of a reduction whose total is about to be merged, here or by the owner.
    fn close_partial(&self, reduction: u32) -> Partial {
        let partial = &mut self.shared.partials.borrow_mut()[reduction as usize];
        partial.has_contributed = false;
        *partial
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
            codec: self.shared.collection_of(datum).codec,
            region: None,
            nearby: NearbyData::new(),
            description,
        })
    }

    fn send(&self, step: TransferStep) -> Result<(), Error> {
        let TransferStep { datum, kind, .. } = step;
        let slot = match kind {
            TransferKind::Replica(_) | TransferKind::Moved => {
                self.shared.slot(datum, LocalCopy::Master)
            }
            TransferKind::Written => self.shared.slot(datum, LocalCopy::Private),
            TransferKind::Partial(reduction) => self.close_partial(reduction).total,
        };
        let mut transfer = self.new_transfer(step, Flow::ToPeer, slot)?;
        if let Some(region) = self.sized(datum, region_of(kind)) {
            if region.end_bytes() as u64 > slot.bytes() {
                return Err(self.spec.misuse(
                    &"reads a region beyond its datum, whose collection has given two lengths for it",
                ));
            }
            transfer.region = Some(Box::new(region));
        }
        prepare::accesses(self.graph, &[Use::of(slot, Mode::Read)], self.spec)?;
        self.shared.submit_transfer(self.graph, Operation::Send(transfer));

        match kind {
            TransferKind::Replica(_) => {}
            TransferKind::Written => self.retire(datum, LocalCopy::Private),
            TransferKind::Moved => {
                // A datum's home keeps its memory, which may be the program's.
                if self.uses.iter().all(|used| used.target.home != self.shared.rank) {
                    self.retire(datum, LocalCopy::Master);
                }
            }
            TransferKind::Partial(reduction) => {
                let operator = self.partial(reduction).operator;
                // SAFETY: S1; the task writes the slot.
                let reset = move || unsafe { operator.reset(slot) };
                self.submit_internal("merge", &[Use::of(slot, Mode::Write)], reset)?;
            }
        }
        Ok(())
    }

    fn receive(&self, step: TransferStep) -> Result<(), Error> {
        let TransferStep { datum, kind, .. } = step;
        let slot = self.reserve(datum, region_of(kind))?;
        let mut transfer = self.new_transfer(step, Flow::FromPeer, slot)?;
        if let TransferKind::Replica(region) = kind {
            transfer.nearby = (self.nearby)();
            self.shared.submit_transfer(self.graph, Operation::Receive(transfer));
            self.shared.insert_slot(datum, LocalCopy::Replica(region), slot);
            return Ok(());
        }

        // Anything but a replica goes on into the master copy, once that is no longer in use.
        let master = self.shared.slot(datum, LocalCopy::Master);
        let codec = transfer.codec;
        transfer.nearby.push(NearbyDatum::alone(master));
        self.shared.submit_transfer(self.graph, Operation::Receive(transfer));
        let operator = match kind {
            TransferKind::Partial(reduction) => Some(self.partial(reduction).operator),
            _ => None,
        };
        // SAFETY: S1; the task writes both slots.
        let install = move || unsafe {
            match operator {
                Some(operator) => operator.merge(master, slot),
                None => assert!((codec.assign)(master, slot), "a slice has changed its length"),
            }
        };
        let writes = [Use::of(master, Mode::Write), Use::of(slot, Mode::Write)];
        self.submit_internal("install", &writes, install)?;
        data::retire(self.graph, slot);
        Ok(())
    }

    /// A slot for a copy of a datum or a region, with room in the budget if the copy's size is known.
    fn reserve(&self, datum: Datum, region: Option<Region>) -> Result<SlotPtr, Error> {
        let bytes = self.expected_bytes(datum, region);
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
        let source = self.shared.slot(datum, from);
        let slot = self.reserve(datum, region)?;
        self.shared.insert_slot(datum, to, slot);
        let codec = self.shared.collection_of(datum).codec;
        let region = self.sized(datum, region);
        let services = self.graph.submitter.services;
        let scope = self.graph.submitter.scope();
        let uses = [Use::of(source, Mode::Read), Use::of(slot, Mode::Write)];
        self.submit_internal("copy", &uses, move || {
            // SAFETY: S1; the task reads `source` and writes `slot`.
            let copied =
                unsafe { fill::with_copy(&services.team, &scope, codec, source, region, slot) };
            if let Err(error) = copied {
                scope.failures.fail(error);
            }
        })
    }

    /// Merges this rank's contributions into a datum that this rank owns.
    fn merge_own_total(&self, datum: Datum, reduction: u32) -> Result<(), Error> {
        let Partial { total, operator, .. } = self.close_partial(reduction);
        let master = self.shared.slot(datum, LocalCopy::Master);
        // SAFETY: S1; the task writes both slots.
        let merge = move || unsafe {
            operator.merge(master, total);
            operator.reset(total);
        };
        let writes = [Use::of(master, Mode::Write), Use::of(total, Mode::Write)];
        self.submit_internal("merge", &writes, merge)
    }

    /// Forgets a copy, and frees it after its last use.
    fn retire(&self, datum: Datum, copy: LocalCopy) {
        if let Some(slot) = self.shared.remove_slot(datum, copy) {
            data::retire(self.graph, slot);
        }
    }

    /// Prepares `uses`, and submits an internal task over them. Shared data are never split.
    fn submit_internal(
        &self,
        name: &'static str,
        uses: &[Use],
        body: impl FnOnce() + Send + 'static,
    ) -> Result<(), Error> {
        prepare::accesses(self.graph, uses, self.spec)?;
        internal::submit(self.graph, Spec::named(name), Duty::COMPUTES, uses, body);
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
