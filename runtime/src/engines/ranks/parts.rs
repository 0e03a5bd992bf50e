//! The parts of shared slices.
//!
//! The replica protocol knows only whole data, which have one owner each. A part is a region of its
//! whole for a rank that only reads it; and wherever the whole itself is, a part of a local split.
//!
//! A tile is no range of its whole. It is given a range of its own beyond the whole's end, which names its
//! replicas and nothing else; the owner always sends it from the tile's own slot.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;

use neardag_comm::protocol::Datum;
use rustc_hash::FxHashMap;

use super::codec::Codec;
use super::shared_use::{PartId, SharedDatum};
use crate::graph::relations::Cut;
use crate::graph::split;
use crate::graph::state::Graph;
use crate::kernel::access::{Mode, Use};
use crate::kernel::slot::SlotPtr;

/// What a task or a call is told if its part's whole has been discarded.
pub(super) const STALE_PART: &str = "uses a part of a shared datum that was discarded";

/// One split of a shared datum or of a part. The split's parts have the ids from its own on.
struct Split {
    whole: SharedDatum,
    /// The part that was split, unless the whole was.
    parent: Option<PartId>,
    cut: Cut,
    /// Where each part lies in the whole.
    ranges: Vec<Range<usize>>,
    /// The copy of the whole that was last split here, with its parts.
    local: Option<(Use, Vec<SlotPtr>)>,
}

/// What makes two splits of a datum the same: the part that was split, its length, and the cut. A faulty
/// collection may give one datum several lengths.
type SplitKey = (Option<PartId>, usize, Cut);

#[derive(Default)]
pub(crate) struct Parts {
    /// By the id of their first part.
    splits: BTreeMap<PartId, Split>,
    by_whole: FxHashMap<Datum, FxHashMap<SplitKey, PartId>>,
    last_id: u64,
}

impl Parts {
    /// The split that has a part, and the part's index there.
    fn find(&self, part: PartId) -> Option<(&Split, usize)> {
        let (first, split) = self.splits.range(..=part).next_back()?;
        let index = (part.get() - first.get()) as usize;
        (index < split.ranges.len()).then_some((split, index))
    }

    /// The whole of a datum or a part, and where that lies in it. It is `None` for a stale part.
    pub(super) fn locate(&self, target: SharedDatum) -> Option<(SharedDatum, Range<usize>)> {
        let Some(part) = target.part else { return Some((target, 0..target.len)) };
        let (split, index) = self.find(part)?;
        Some((split.whole, split.ranges[index].clone()))
    }

    /// Where a part that is not stale starts in its whole.
    pub(super) fn start(&self, part: PartId) -> usize {
        self.find(part).map_or(0, |(split, index)| split.ranges[index].start)
    }

    /// The parts of a slice or a part; or `None` for a stale part. Repeating a split gives the same parts.
    pub(super) fn split(&mut self, target: SharedDatum, cut: Cut) -> Option<Vec<SharedDatum>> {
        let (whole, Range { mut start, .. }) = self.locate(target)?;
        let of_whole = self.by_whole.entry(whole.datum).or_default();
        if matches!(cut, Cut::Tiles { .. }) {
            start = whole.len.saturating_mul(of_whole.len() + 1);
        }
        let first = *of_whole.entry((target.part, target.len, cut)).or_insert_with(|| {
            let ranges: Vec<_> = split::ranges(cut, target.len)
                .map(|own| start + own.start..start + own.end)
                .collect();
            let first = PartId::MIN.saturating_add(self.last_id);
            self.last_id += ranges.len().max(1) as u64;
            self.splits
                .insert(first, Split { whole, parent: target.part, cut, ranges, local: None });
            first
        });
        let ranges = &self.splits[&first].ranges;
        let part = |(range, index): (&Range<usize>, u64)| SharedDatum {
            len: range.len(),
            part: Some(first.saturating_add(index)),
            ..whole
        };
        Some(ranges.iter().zip(0..).map(part).collect())
    }

    /// Makes the parts of a datum stale.
    pub(super) fn forget(&mut self, whole: Datum) {
        for first in self.by_whole.remove(&whole).unwrap_or_default().into_values() {
            self.splits.remove(&first);
        }
    }

    /// The slot of a part of this `copy` of its whole, if that copy has been split for it.
    pub(super) fn known_slot(&self, part: PartId, copy: SlotPtr) -> Option<SlotPtr> {
        let (split, index) = self.find(part)?;
        let (split_copy, slots) = split.local.as_ref()?;
        if split_copy.slot == copy && !split_copy.is_stale() {
            slots.get(index).copied()
        } else {
            None
        }
    }
}

/// The slot of a part of this `copy` of its whole, which is split as needed. The result is `None` for a
/// stale part, and if the copy has another length than the part's whole.
#[track_caller]
pub(super) fn slot_of(
    graph: &Graph,
    parts: &RefCell<Parts>,
    codec: &Codec,
    part: PartId,
    copy: SlotPtr,
) -> Option<SlotPtr> {
    // The parts on the way up, as far as the first whose slot is known.
    let mut unsplit = Vec::new();
    let mut next = Some(part);
    let mut slot = copy;
    while let Some(part) = next {
        let parts = parts.borrow();
        if let Some(known) = parts.known_slot(part, copy) {
            slot = known;
            break;
        }
        let (split, index) = parts.find(part)?;
        unsplit.push((PartId::new(part.get() - index as u64)?, index, split.cut));
        next = split.parent;
    }
    for (first, index, cut) in unsplit.into_iter().rev() {
        // SAFETY: S1; the copy, and so each of its parts, is a slice of the codec's type.
        let slots = unsafe { codec.split?(graph, Use::of(slot, Mode::Write), cut) };
        slot = *slots.get(index)?;
        parts.borrow_mut().splits.get_mut(&first)?.local =
            Some((Use::of(copy, Mode::Write), slots));
    }
    Some(slot)
}
