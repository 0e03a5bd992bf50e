//! The tree of a datum and its parts.
//!
//! A datum can be split in several ways, but only one partition is *active*: its parts keep the
//! history, and an access to the whole is an access to each of them. The undivided data at the
//! bottom of the active partitions are the *leaves*. All others are `Traits::COVERED`.
#![forbid(unsafe_code)]

use std::sync::Arc;

use smallvec::SmallVec;

use super::relations::{self, Refusal, Split, Traits};
use crate::kernel::access::{Mode, Use};
use crate::kernel::slot::{Named, SlotPtr, Stamp};

/// A list that is usually of one slot.
pub(crate) type Slots = SmallVec<[SlotPtr; 2]>;

#[inline]
pub(crate) fn parent(slot: SlotPtr) -> Option<Split> {
    if relations::has(slot, Traits::PART) { relations::get(slot, |own| own.parent) } else { None }
}

/// Each split that leads down to `slot`, innermost first.
pub(crate) fn ancestors(slot: SlotPtr) -> impl Iterator<Item = Split> {
    std::iter::successors(parent(slot), |split| parent(split.whole))
}

/// The datum that `slot` is a part of at any depth; or `slot` itself.
pub(crate) fn root(slot: SlotPtr) -> SlotPtr {
    ancestors(slot).last().map_or(slot, |split| split.whole)
}

/// The outermost split towards `slot` that is not active.
pub(crate) fn first_inactive(slot: SlotPtr) -> Option<Split> {
    let is_inactive =
        |split: &Split| relations::get(split.whole, |whole| whole.active) != Some(split.partition);
    ancestors(slot).filter(is_inactive).last()
}

/// Visits leaves that cover `slot`: exactly, unless it is in a partition that is not active.
#[inline]
pub(super) fn each_leaf(slot: SlotPtr, visit: &mut dyn FnMut(SlotPtr)) {
    if relations::has(slot, Traits::COVERED) {
        descend(first_inactive(slot).map_or(slot, |split| split.whole), visit);
    } else {
        visit(slot);
    }
}

/// Visits the undivided data below `slot`, going down each active partition.
pub(super) fn descend(slot: SlotPtr, visit: &mut dyn FnMut(SlotPtr)) {
    // Splitting each remainder makes a tree as deep as it has leaves, so this does not recurse.
    let mut unvisited = SmallVec::<[_; 16]>::from_elem(slot, 1);
    while let Some(slot) = unvisited.pop() {
        let is_divided = relations::has(slot, Traits::SPLIT)
            && relations::get(slot, |own| {
                let Some(active) = own.active else { return false };
                unvisited.extend(own.partitions[active].iter().rev().copied());
                true
            });
        if !is_divided {
            visit(slot);
        }
    }
}

#[inline]
pub(crate) fn leaves(slot: SlotPtr) -> Slots {
    let mut leaves = Slots::new();
    each_leaf(slot, &mut |leaf| leaves.push(leaf));
    leaves
}

/// Every part of `slot`, at any depth and in any partition.
pub(crate) fn descendants(slot: SlotPtr) -> Slots {
    let mut found = Slots::new();
    let mut next = Some(slot);
    let mut visited = 0;
    while let Some(whole) = next {
        if relations::has(whole, Traits::SPLIT) {
            relations::get(whole, |own| found.extend(own.partitions.iter().flatten().copied()));
        }
        next = found.get(visited).copied();
        visited += 1;
    }
    found
}

/// Notes that `target` is reduced into, for [`take_reduced_overlapping`].
#[inline]
pub(super) fn list_as_reduced(target: SlotPtr) {
    let mut part = target;
    while !relations::has(part, Traits::LISTED_AS_REDUCED)
        && let Some(Split { whole, partition }) = parent(part)
    {
        relations::add_traits(part, Traits::LISTED_AS_REDUCED);
        relations::update(whole, |own| own.reduced_parts.entry(partition).or_default().push(part));
        part = whole;
    }
}

/// Gives `slot`, the data above it, and the listed parts that may share its bytes. Those parts are then no longer listed.
pub(super) fn take_reduced_overlapping(slot: SlotPtr) -> Slots {
    let mut found = Slots::new();
    // Each datum to visit, with the partition of it that leads to `slot`.
    let mut unvisited: Vec<_> =
        ancestors(slot).map(|split| (split.whole, Some(split.partition))).collect();
    unvisited.push((slot, None));
    while let Some((datum, spared)) = unvisited.pop() {
        found.push(datum);
        if !relations::has(datum, Traits::SPLIT) {
            continue;
        }
        let taken = relations::update(datum, |own| {
            let kept = spared.and_then(|partition| own.reduced_parts.remove_entry(&partition));
            std::mem::replace(&mut own.reduced_parts, kept.into_iter().collect())
        });
        for part in taken.into_values().flatten() {
            relations::remove_traits(part, Traits::LISTED_AS_REDUCED);
            unvisited.push((part, None));
        }
    }
    found
}

/// Replaces `leaves` with the leaves of `named`, each once with its strongest mode, by address.
pub(crate) fn resolve(named: &[Use], leaves: &mut Vec<Use>) {
    leaves.clear();
    for used in named {
        each_leaf(used.slot, &mut |leaf| leaves.push(Use::of(leaf, used.mode)));
    }
    merge_repeated(leaves);
}

/// As [`resolve`], for a task that is about to be linked: a summarised datum that is only read
/// stands for its leaves.
pub(super) fn resolve_for_task(named: &[Use], leaves: &mut Vec<Use>) {
    leaves.clear();
    for &used in named {
        if is_summarised_read(used) {
            leaves.push(used);
        } else {
            each_leaf(used.slot, &mut |leaf| leaves.push(Use::of(leaf, used.mode)));
        }
    }
    merge_repeated(leaves);
}

#[inline]
pub(super) fn is_summarised_read(used: Use) -> bool {
    used.mode == Mode::Read && relations::has(used.slot, Traits::SUMMARISED)
}

fn merge_repeated(leaves: &mut Vec<Use>) {
    leaves.sort_unstable_by_key(|leaf| (leaf.slot.address(), std::cmp::Reverse(leaf.mode)));
    leaves.dedup_by_key(|leaf| leaf.slot);
}

/// The datum that an access is really about: for a reducing one, the reduction's target.
#[inline]
pub(crate) fn subject(used: Use) -> Use {
    if used.mode.reduces()
        && let Some(target) = relations::target_of(used.slot)
    {
        return target;
    }
    used
}

/// Whether two of `uses` can touch the same bytes, one of them writing. Parts from different
/// splits of one datum are taken to overlap. `stamp` must be new.
pub(super) fn conflict(uses: impl Iterator<Item = Use> + Clone, stamp: Stamp) -> bool {
    let mut subjects = uses.map(subject);
    // Two leaves share no bytes, however deep they lie.
    let are_leaves = subjects.clone().all(|used| !relations::has(used.slot, Traits::COVERED));
    subjects.any(|used| {
        let writes = used.mode.writes();
        meets(used.slot, None, writes, stamp)
            || !are_leaves
                && ancestors(used.slot)
                    .any(|split| meets(split.whole, Some(split.partition), writes, stamp))
    })
}

/// Notes an access at `slot`: to all of it, or down the partition `route`. Returns whether the
/// access conflicts with one that was noted before.
#[inline]
fn meets(slot: SlotPtr, route: Option<usize>, writes: bool, stamp: Stamp) -> bool {
    let before = slot.dependencies.name(stamp, writes);
    let shares_route = relations::has(slot, Traits::SPLIT)
        && relations::update(slot, |own| {
            own.route =
                if before == Named::Never { route } else { route.filter(|_| route == own.route) };
            own.route.is_some()
        });
    before != Named::Never && !shares_route && (writes || before == Named::ToWrite)
}

/// Refuses all later use of `slot`, and of the data that may share its bytes.
pub(super) fn refuse(slot: SlotPtr, fault: &Arc<str>) {
    refuse_outside(slot, None, fault);
    for split in ancestors(slot) {
        refuse_outside(split.whole, Some(split.partition), fault);
    }
}

/// Refuses `slot` itself, and all its parts but those of the partition `spared`.
fn refuse_outside(slot: SlotPtr, spared: Option<usize>, fault: &Arc<str>) {
    let parts: Vec<SlotPtr> = relations::update(slot, |own| {
        let within = match &own.refusal {
            None => spared,
            Some(old) if old.within.is_none() || old.within == spared => return Vec::new(),
            Some(_) => None,
        };
        own.refusal.get_or_insert_with(|| Refusal { fault: Arc::clone(fault), within }).within =
            within;
        let others = own.partitions.iter().enumerate().filter(|&(index, _)| Some(index) != within);
        others.flat_map(|(_, parts)| parts).copied().collect()
    });
    relations::add_traits(slot, Traits::REFUSED);
    for part in parts {
        refuse_outside(part, None, fault);
    }
}

/// Why `slot` may not be used, if it has been [refused](refuse).
#[inline]
pub(crate) fn refusal(slot: SlotPtr) -> Option<Arc<str>> {
    if !relations::has(slot, Traits::REFUSED) {
        return None;
    }
    relations::get(slot, |own| Some(Arc::clone(&own.refusal.as_ref()?.fault)))
}
