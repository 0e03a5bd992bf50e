//! Submits a reduction's merge when its target is next needed, and keeps contributions direct until then.

use super::family;
use super::internal::{self, Duty};
use super::reduction_state::{ReductionPtr, ReductionState, Reserved};
use super::relations::{self, Traits};
use super::state::Graph;
use super::submitter::Phase;
use super::summary;
use crate::kernel::access::{Mode, Use};
use crate::kernel::scope_state::Refund;
use crate::kernel::slot::SlotPtr;
use crate::kernel::spec::Spec;
use std::cell::{Cell, RefCell};
use std::sync::Arc;

/// Copies that take no more than this in all are reserved at once, if the budget has ample room.
/// Otherwise a round of fewer contributions than workers would never have a direct one. A
/// deterministic reduction is left out, as it cannot merge early to give the room back.
const SMALL_COPIES_BYTES: u64 = 64 << 10;

/// Opens `reduction`, whose target has been settled, for contributions.
pub(super) fn open(graph: &Graph, reduction: &ReductionPtr) {
    for leaf in family::leaves(reduction.target.slot) {
        summary::close_over(graph, leaf);
        relations::update(leaf, |relations| relations.reducing = Some(Arc::clone(reduction)));
        relations::add_traits(leaf, Traits::REDUCING);
    }
    reduction.is_open.set(true);
    family::list_as_reduced(reduction.target.slot);
    if !reduction.is_listed_as_open.replace(true) {
        push_pruning(&graph.reductions.open, reduction, |own| &own.is_listed_as_open);
    }
}

/// Appends to a list of reductions. A list that is full first loses those that are no longer open,
/// whose flag `is_listed` is cleared.
fn push_pruning(
    list: &RefCell<Vec<ReductionPtr>>,
    reduction: &ReductionPtr,
    is_listed: fn(&ReductionState) -> &Cell<bool>,
) {
    let mut list = list.borrow_mut();
    if list.len() == list.capacity() {
        list.retain(|own| {
            is_listed(own).set(own.is_open.get());
            own.is_open.get()
        });
        let room = list.len().max(8);
        list.reserve(room);
    }
    list.push(Arc::clone(reduction));
}

/// Reserves a copy for one more contribution, for which the budget has room. Once every copy is
/// reserved, further contributions are direct.
pub(super) fn reserve_copy(graph: &Graph, reduction: &ReductionPtr) {
    let budget = &graph.submitter.scope().budget;
    let copy_bytes = reduction.target.slot.bytes();
    let unreserved = reduction.unreserved_copies();
    let all_bytes = copy_bytes.saturating_mul(unreserved as u64);
    let is_small = !reduction.deterministic
        && all_bytes <= SMALL_COPIES_BYTES
        && budget.has_room(16 * SMALL_COPIES_BYTES);
    let copies = if is_small { unreserved } else { unreserved.min(1) };
    let bytes = copy_bytes * copies as u64;
    budget.charge(bytes);
    reduction
        .reserved
        .update(|old| Reserved { copies: old.copies + copies, bytes: old.bytes + bytes });
    if copies == unreserved && relations::has(reduction.copy_slots[0], Traits::CLOSED) {
        for &slot in &reduction.copy_slots {
            relations::remove_traits(slot, Traits::CLOSED);
        }
        if !reduction.is_listed_as_direct.replace(true) {
            push_pruning(&graph.reductions.direct, reduction, |own| &own.is_listed_as_direct);
        }
    }
}

fn close_copy_slots(reduction: &ReductionState) {
    for &slot in &reduction.copy_slots {
        relations::add_traits(slot, Traits::CLOSED);
    }
}

/// Sends the next contribution to each reduction through `prepare`, which looks at its section and
/// at any refusal of its target.
pub(super) fn end_direct_contributions(graph: &Graph) {
    for reduction in graph.reductions.direct.borrow_mut().drain(..) {
        reduction.is_listed_as_direct.set(false);
        // One that is not open is closed already, and may have given its slots up.
        if reduction.is_open.get() {
            close_copy_slots(&reduction);
        }
    }
}

/// Submits the merge of `reduction`, if it awaits one.
pub(super) fn one(graph: &Graph, reduction: &ReductionState) {
    if !reduction.is_open.replace(false) {
        return;
    }
    close_copy_slots(reduction);
    // Starting again from the first slot makes equal contributions give equal bits, whatever came before them.
    reduction.next_slot.set(0);
    for leaf in family::leaves(reduction.target.slot) {
        relations::remove_traits(leaf, Traits::REDUCING);
    }
    let mut leaves = Vec::new();
    family::resolve(&reduction.merge_uses().collect::<Vec<_>>(), &mut leaves);
    let refund = Refund { scope: graph.submitter.scope(), bytes: reduction.reserved.take().bytes };
    // A section answers for its own contributions.
    let answers_for =
        if reduction.section.get() == 0 { reduction.newest_contributor.get() } else { 0 };
    let spec = Spec { location: reduction.location, ..Spec::named("merge") };
    let merger = reduction.merger();
    internal::submit(graph, spec, Duty::Computes { answers_for }, &leaves, move || {
        let refund = refund;
        // SAFETY: R1 and R2; this task holds the merge's uses, so no contributor is running.
        unsafe { merger.merge(&refund.scope.machine.crew) };
    });
}

/// Makes a deterministic reduction as it was when it was declared.
pub(super) fn restart(graph: &Graph, reduction: &ReductionState) {
    if graph.submitter.phase.get() == Phase::Submitting {
        one(graph, reduction);
    }
    reduction.next_slot.set(0);
}

/// Submits the merges that any part of `slot` awaits.
#[inline]
pub(super) fn into(graph: &Graph, slot: SlotPtr) {
    if !relations::has(slot, Traits::COVERED | Traits::REDUCING) {
        return;
    }
    for leaf in family::leaves(slot) {
        if relations::has(leaf, Traits::REDUCING)
            && let Some(reduction) = relations::get(leaf, |relations| relations.reducing.clone())
        {
            one(graph, &reduction);
        }
    }
}

/// Submits the merge of every open reduction.
pub(crate) fn all(graph: &Graph) {
    for reduction in graph.reductions.open.borrow_mut().drain(..) {
        reduction.is_listed_as_open.set(false);
        one(graph, &reduction);
    }
}

/// Merges early, to free their copies, if the reductions that allow it hold over `bytes`. Returns
/// whether they did.
pub(super) fn unordered_above(graph: &Graph, bytes: u64) -> bool {
    let reductions = graph.reductions.open.borrow();
    let unordered = || reductions.iter().filter(|reduction| !reduction.deterministic);
    let is_over = unordered().map(|reduction| reduction.reserved.get().bytes).sum::<u64>() > bytes;
    if is_over {
        unordered().for_each(|reduction| one(graph, reduction));
    }
    is_over
}

/// Drops the copies that a failure left unmerged in the reductions that may share bytes with `slot`.
pub(super) fn drop_spoiled_copies(graph: &Graph, slot: SlotPtr) {
    for reduction in
        family::take_reduced_overlapping(slot).into_iter().flat_map(relations::reductions_into)
    {
        one(graph, &reduction);
        // A replay contributes without opening the reduction.
        if reduction.is_recorded.get() {
            family::list_as_reduced(reduction.target.slot);
        }
        let writes: Vec<_> =
            reduction.copy_slots.iter().map(|&slot| Use::of(slot, Mode::Write)).collect();
        internal::submit(graph, Spec::named("recover"), Duty::Tidies, &writes, move || {
            for slot in &reduction.copy_slots {
                slot.set_spoiled_by(None);
            }
            // SAFETY: R1 and R2; this task writes every copy slot, and leaves the target alone.
            unsafe { reduction.copies.merge(None, None) };
        });
    }
}
