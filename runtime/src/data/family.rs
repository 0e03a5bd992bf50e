//! The tree of a datum and its parts.
//!
//! A datum can be split in several ways, but only one partition is *active*: its parts keep the
//! history, and an access to the whole is an access to each of them. The undivided data at the
//! bottom of the active partitions are the *leaves*.
#![forbid(unsafe_code)]

use std::num::NonZeroU32;
use std::sync::Arc;

use smallvec::SmallVec;

use super::slot::{Refusal, SlotPtr, Use};

/// A list that is usually of one slot.
pub(crate) type Slots = SmallVec<[SlotPtr; 2]>;

/// The parts from one split.
pub(crate) type Partition = Vec<SlotPtr>;

pub(crate) fn parent(slot: SlotPtr) -> Option<(SlotPtr, usize)> {
    slot.ledger.get(|unusual| unusual.parent)
}

/// Each datum that `slot` is a part of, innermost first, with the partition that leads down.
pub(crate) fn ancestors(slot: SlotPtr) -> impl Iterator<Item = (SlotPtr, usize)> {
    std::iter::successors(parent(slot), |&(whole, _)| parent(whole))
}

/// The outermost step towards `slot` that leads into a partition that is not active.
pub(crate) fn first_inactive(slot: SlotPtr) -> Option<(SlotPtr, usize)> {
    let inactive = |&(whole, partition): &(SlotPtr, usize)| {
        whole.ledger.get(|unusual| unusual.active) != Some(partition)
    };
    ancestors(slot).filter(inactive).last()
}

/// Visits leaves that cover `slot`: exactly, unless it is in a partition that is not active.
pub(crate) fn each_leaf(slot: SlotPtr, visit: &mut impl FnMut(SlotPtr)) {
    fn descend(slot: SlotPtr, visit: &mut impl FnMut(SlotPtr)) {
        let divided = slot.ledger.get(|unusual| {
            let parts = unusual.active.map(|active| &unusual.partitions[active]);
            parts.inspect(|parts| parts.iter().for_each(|&part| descend(part, visit))).is_some()
        });
        if !divided {
            visit(slot);
        }
    }
    descend(first_inactive(slot).map_or(slot, |(whole, _)| whole), visit);
}

pub(crate) fn leaves(slot: SlotPtr) -> Slots {
    let mut leaves = Slots::new();
    each_leaf(slot, &mut |leaf| leaves.push(leaf));
    leaves
}

/// Every part of `slot`, at any depth and in any partition.
pub(crate) fn descendants(slot: SlotPtr) -> Vec<SlotPtr> {
    let parts = |slot: SlotPtr| slot.ledger.get(|unusual| unusual.partitions.concat());
    let mut found = parts(slot);
    let mut done = 0;
    while let Some(&part) = found.get(done) {
        found.extend(parts(part));
        done += 1;
    }
    found
}

/// Replaces `leaves` with the leaves of `named`, each once with its strongest mode, by address.
pub(crate) fn resolve(named: &[Use], leaves: &mut Vec<Use>) {
    leaves.clear();
    for used in named {
        each_leaf(used.slot, &mut |leaf| leaves.push(Use::of(leaf, used.mode)));
    }
    leaves.sort_unstable_by_key(|leaf| (leaf.slot.address(), std::cmp::Reverse(leaf.mode)));
    leaves.dedup_by_key(|leaf| leaf.slot);
}

/// The datum that an access is really about: for a reducing one, the reduction's target.
pub(crate) fn subject(used: Use) -> Use {
    match used.mode.reduces().then(|| used.slot.ledger.get(|unusual| unusual.lane_of)).flatten() {
        Some(reduction) => reduction.target,
        None => used,
    }
}

/// Refuses all later use of `slot`, and of the data that may share its bytes.
pub(crate) fn refuse(slot: SlotPtr, fault: &Arc<str>) {
    let wholes = ancestors(slot).map(|(whole, partition)| (whole, Some(partition)));
    for (slot, within) in wholes.chain([(slot, None)]) {
        slot.ledger.update(|unusual| {
            let refusal =
                unusual.refusal.get_or_insert_with(|| Refusal { fault: Arc::clone(fault), within });
            if refusal.within != within {
                refusal.within = None;
            }
        });
    }
}

/// Why `slot` may not be used, if it has been [refused](refuse).
pub(crate) fn refusal(slot: SlotPtr) -> Option<Arc<str>> {
    let wholes = ancestors(slot).map(|(whole, partition)| (whole, Some(partition)));
    wholes.chain([(slot, None)]).find_map(|(slot, partition)| {
        let refusal = slot.ledger.get(|unusual| unusual.refusal.clone())?;
        (partition.is_none() || refusal.within != partition).then_some(refusal.fault)
    })
}

/// What the accesses checked under the current stamp have done at one datum.
#[derive(Clone, Copy, Default)]
pub(crate) struct Mark {
    /// The partition that they all go down, if there is one, counted from one.
    route: Option<NonZeroU32>,
    writes: bool,
}

/// Whether two of `uses` can touch the same bytes, one of them writing. Parts from different
/// splits of one datum are taken to overlap. `stamp` must be new.
pub(crate) fn conflict(uses: impl Iterator<Item = Use>, stamp: u64) -> bool {
    let meets = |slot: SlotPtr, route: Option<NonZeroU32>, writes: bool| {
        let ledger = &slot.ledger;
        if ledger.stamp.replace(stamp) != stamp {
            ledger.mark.set(Mark { route, writes });
            return false;
        }
        let seen = ledger.mark.get();
        let mark =
            Mark { route: route.filter(|_| route == seen.route), writes: writes || seen.writes };
        ledger.mark.set(mark);
        mark.route.is_none() && mark.writes
    };
    uses.map(subject).any(|used| {
        let writes = used.mode.writes();
        meets(used.slot, None, writes)
            || ancestors(used.slot)
                .any(|(whole, route)| meets(whole, NonZeroU32::new(route as u32 + 1), writes))
    })
}
