//! A recording over shared data: what it is going to write, and how its iterations are planned.
//!
//! What an iteration sends, receives and forgets depends only on which replicas and contributions exist as it
//! starts, and every iteration leaves the same ones. So after one has been submitted, the next can be gone
//! through once and for all. Other ranks see the same frames either way, and so need not plan too.

use std::cell::RefCell;
use std::ops::Range;

use neardag_comm::Rank;
use neardag_comm::protocol::{Counter, Datum, EARLY_BYTES, EntryCycle, Promise, Snapshot};
use rustc_hash::{FxHashMap, FxHashSet};

use super::command::{Command, Share, Stretch};
use super::description::TransferDescription;
use super::kept::Kept;
use super::operand::ListedAccesses;
use super::operation::{Operation, Transfer};
use super::plan_draft::PlanDraft;
use super::shared_graph::{RecordedWrite, Replaying, SharedGraph};
use super::shared_use::LocalCopy;
use super::transfer_task::{Numbering, RepeatedTransfer, TransferNumbers};
use crate::graph::replay::recording::OpenRecording;
use crate::graph::replay::resolver::Resolver;
use crate::graph::state::Graph;
use crate::graph::{data, reduction};
use crate::kernel::access::Mode;
use crate::kernel::slot::SlotPtr;
use crate::kernel::spec::Spec;
use crate::support::arena::Stable;
use crate::support::error::Error;

/// What a datum that has come ahead of its receive takes beside its bytes.
const ENVELOPE_BYTES: u64 = 256;

/// Notes the shared accesses of a task or a call of `recording`.
pub(crate) fn note(
    shared: Stable<SharedGraph>,
    recording: OpenRecording<'_>,
    accesses: &ListedAccesses,
) {
    let mut writes = shared.recorded_writes.borrow_mut();
    // The writes of a recording that has been finished come last.
    while writes.pop_if(|write| !recording.graph.recordings.is_open(write.recording)).is_some() {}
    for operand in accesses.shared.iter().filter(|operand| operand.changes()) {
        writes.push(RecordedWrite { datum: operand.target.datum, recording: recording.number() });
    }
    // SAFETY: A1; a graph outlasts its tapes.
    let graph = unsafe { Stable::new(recording.graph) };
    let make = || SharedTape {
        graph,
        shared,
        data: FxHashSet::default(),
        has_lanes: false,
        plan: RefCell::default(),
    };
    recording.with_resolver(make, |tape| {
        tape.data.extend(accesses.shared.iter().map(|operand| operand.target.datum));
        tape.has_lanes |= accesses.local.iter().any(|used| used.mode == Mode::ReduceInOrder);
    });
}

/// This engine's side of one tape.
struct SharedTape {
    graph: Stable<Graph>,
    shared: Stable<SharedGraph>,
    /// The shared data that the tape names.
    data: FxHashSet<Datum>,
    /// Whether some shared task contributes to a local reduction that is deterministic.
    has_lanes: bool,
    plan: RefCell<Option<Plan>>,
}

// SAFETY: TP1; the graph and its shared side go wherever the scope's submitter does, as the tape does.
unsafe impl Send for SharedTape {}

struct Plan {
    /// The replicas and contributions with which an iteration starts and ends.
    snapshot: Snapshot,
    /// The holds of the plan, with whether the slot has its replica's present version at those times.
    kept: Vec<(Kept, bool)>,
    temporaries: Vec<SlotPtr>,
    /// What the kept slots and the temporaries take, once all have been filled.
    bytes: u64,
    entries: Vec<(Rank, EntryCycle<TransferDescription>)>,
    shares: Vec<Share>,
    transfers: Vec<Stable<RepeatedTransfer>>,
    /// The numbers that each counter gave the iteration that was resolved.
    counts: FxHashMap<Counter, Range<u64>>,
    /// By peer, how many of its data may come ahead of their receives.
    ahead: Vec<(Rank, u64)>,
}

impl SharedTape {
    /// A plan merges each reduction at the end of each iteration, and so would round differently.
    fn has_deterministic_reduction(&self) -> bool {
        let partials = self.shared.partials.borrow();
        let mut totals =
            self.data.iter().filter_map(|datum| partials.by_target.get(datum)).flatten();
        self.has_lanes || totals.any(|partial| reduction::has_deterministic(partial.total.slot))
    }

    /// Keeps the slots of the replicas that this rank holds now. That fails if another plan keeps another slot for one.
    fn keep_present_replicas(&self) -> Option<Vec<Kept>> {
        let shared = &*self.shared;
        let replicas = shared.replicas.borrow();
        let copies = replicas
            .replicas_among(&self.data)
            .map(|(datum, region)| (datum, LocalCopy::Replica(region)));
        let present: Vec<_> =
            copies.map(|(datum, copy)| (datum, copy, shared.slot(datum, copy))).collect();
        let mut kept = shared.kept.borrow_mut();
        if present
            .iter()
            .any(|&(datum, copy, slot)| kept.slot(datum, copy).is_some_and(|own| own != slot))
        {
            return None;
        }
        Some(present.into_iter().map(|(datum, copy, slot)| kept.hold(datum, copy, slot)).collect())
    }

    fn is_present(&self, kept: Kept) -> bool {
        self.shared.find_slot(kept.datum, kept.copy) == Some(kept.slot)
    }

    /// Completes a draft, and gives back the numbers that its iteration has taken.
    fn finish_plan(&self, draft: PlanDraft, snapshot: Snapshot) -> Plan {
        let PlanDraft { entries, shares, transfers, kept, temporaries } = draft;
        let mut counts = FxHashMap::<_, Range<u64>>::default();
        for (counter, count) in transfers.iter().flat_map(|own| own.job.operation.counts()) {
            counts.entry(counter).or_insert(count..count).end = count + 1;
        }
        let mut replicas = self.shared.replicas.borrow_mut();
        for (&counter, taken) in &counts {
            *replicas.count_mut(counter) = taken.start;
        }
        let slots = kept.iter().map(|kept| kept.slot).chain(temporaries.iter().copied());
        // A value's slot has no size until the value has come.
        let unfilled =
            transfers.iter().filter_map(|own| receive_of(own)).filter(|own| own.slot.bytes() == 0);
        let values = unfilled.filter_map(|receive| receive.codec.plain.as_ref()?.fixed_bytes);
        Plan {
            snapshot,
            bytes: slots.map(|slot| slot.bytes()).chain(values).fold(0, u64::saturating_add),
            kept: kept.into_iter().map(|kept| (kept, self.is_present(kept))).collect(),
            temporaries,
            entries: entries.into_iter().map(|(peer, cycle)| (peer, cycle.into())).collect(),
            shares,
            ahead: receives_ahead(&transfers),
            transfers,
            counts,
        }
    }
}

fn receive_of(repeated: &RepeatedTransfer) -> Option<&Transfer> {
    if let Operation::Receive(transfer) = &repeated.job.operation { Some(transfer) } else { None }
}

/// A `Payload` that is not plain could grow to any size, in a slot that is never freed.
fn has_known_size(repeated: &RepeatedTransfer) -> bool {
    receive_of(repeated).is_none_or(|receive| receive.codec.plain.is_some())
}

/// By peer, how many of the largest data from it fit in what a rank keeps for data that come early.
fn receives_ahead(transfers: &[Stable<RepeatedTransfer>]) -> Vec<(Rank, u64)> {
    let mut ahead = FxHashMap::default();
    for receive in transfers.iter().filter_map(|own| receive_of(own)) {
        let fixed_bytes = receive.codec.plain.as_ref().and_then(|plain| plain.fixed_bytes);
        let fitting = EARLY_BYTES / (fixed_bytes.unwrap_or(receive.slot.bytes()) + ENVELOPE_BYTES);
        let least = ahead.entry(receive.peer).or_insert(fitting);
        *least = fitting.min(*least);
    }
    ahead.into_iter().collect()
}

impl Resolver for SharedTape {
    fn watch_iteration(&self, submit: &mut dyn FnMut()) -> bool {
        struct Restore<'a>(&'a SharedGraph);
        impl Drop for Restore<'_> {
            fn drop(&mut self) {
                self.0.replaying.set(Replaying::No);
            }
        }
        self.shared.replaying.set(Replaying::Plannable);
        let _restore = Restore(&self.shared);
        submit();
        // A plan would not add to the time of data that are timed.
        self.shared.replaying.get() == Replaying::Plannable
            && self.shared.timed.borrow().is_empty()
            && !self.has_deterministic_reduction()
    }

    fn resolve(&self, go_through: &mut dyn FnMut()) -> bool {
        let shared = &*self.shared;
        let Some(kept) = self.keep_present_replicas() else { return false };
        let snapshot = shared.replicas.borrow().snapshot(&self.data);
        shared.draft.replace(Some(Box::new(PlanDraft { kept, ..PlanDraft::default() })));
        go_through();
        let draft = shared.draft.take().expect("only this function takes the draft");
        // The transfers have only been recorded, so a replica that they would have made has no value (D3).
        // Users' code that is known to run in `go_through` has its calls refused. This guards against any other.
        if !shared.replicas.borrow().is_as_in(&snapshot, &self.data) {
            let fault = "had its data moved or released by code that ran while it was planned";
            self.graph.submitter.fail(Spec::of_call("replay").misuse(&fault));
        }
        let plan = self.finish_plan(*draft, snapshot);

        // A plan keeps its slots for as long as its recording lives, where submitting would free them.
        shared.planned_bytes.update(|bytes| bytes.saturating_add(plan.bytes));
        let budget = &self.graph.submitter.scope().budget;
        let fits = plan.transfers.iter().all(|transfer| has_known_size(transfer))
            && shared.planned_bytes.get() <= budget.report().budget_bytes / 4
            && budget.has_room(1);
        self.plan.replace(Some(plan));
        fits && !self.graph.submitter.has_failed()
    }

    fn holds(&self) -> bool {
        self.plan.borrow().as_ref().is_some_and(|plan| {
            self.shared.replicas.borrow().is_as_in(&plan.snapshot, &self.data)
                && plan.kept.iter().all(|&(kept, is_present)| self.is_present(kept) == is_present)
                && self.shared.timed.borrow().is_empty()
                && !self.graph.sections.is_in_own()
                && !self.graph.is_held_by_host()
        })
    }

    fn begin_stretch(&self, iterations: Range<u64>) -> Result<(), Error> {
        let shared = &*self.shared;
        // The peers may need this stretch's tasks to catch up with its entries, so the wait is for earlier ones.
        shared.throttle_audit(&self.graph)?;
        let plan = self.plan.borrow();
        let plan = plan.as_ref().expect("only a plan that holds is replayed");
        if plan.transfers.is_empty() && plan.entries.is_empty() {
            return Ok(());
        }
        let times = iterations.end - iterations.start;
        let mut replicas = shared.replicas.borrow_mut();
        let mut series = |(counter, count): (Counter, u64)| {
            let taken = &plan.counts[&counter];
            TransferNumbers {
                first: *replicas.count_mut(counter) + (count - taken.start),
                step: taken.end - taken.start,
            }
        };
        for transfer in &plan.transfers {
            let series = transfer.job.operation.counts().into_iter().map(&mut series).collect();
            transfer.add_stretch(Numbering {
                iterations: iterations.clone(),
                epoch: shared.epoch.get(),
                series,
            });
        }
        let mut stretch = Stretch {
            iterations: times,
            entries: plan.entries.clone(),
            promises: Vec::new(),
            shares: Vec::new(),
        };
        for share @ &Share { id: (owner, count), .. } in &plan.shares {
            let TransferNumbers { first, step } = series((Counter::HandedIn(owner), count));
            stretch.shares.push((Share { id: (owner, first), ..share.clone() }, step));
        }
        for &(peer, ahead) in &plan.ahead {
            let counter = Counter::Received(peer);
            let TransferNumbers { first, step } = series((counter, plan.counts[&counter].start));
            stretch.promises.push((peer, Promise { counts: first..first + times * step, ahead }));
        }
        for (&counter, taken) in &plan.counts {
            *replicas.count_mut(counter) += times * (taken.end - taken.start);
        }
        drop(replicas);
        let entries =
            plan.shares.len() + plan.entries.iter().map(|(_, cycle)| cycle.len()).sum::<usize>();
        shared.audit_entries.update(|before| before + entries * times as usize);
        shared.post(Command::Stretch(Box::new(stretch)));
        Ok(())
    }

    fn forget(&self) {
        let Some(plan) = self.plan.take() else { return };
        self.shared.planned_bytes.update(|bytes| bytes.saturating_sub(plan.bytes));
        for (kept, _) in plan.kept {
            let was_last = self.shared.kept.borrow_mut().release(kept);
            if was_last {
                self.shared.retire_unkept(&self.graph, kept);
            }
        }
        for slot in plan.temporaries {
            data::retire(&self.graph, slot);
        }
    }
}
