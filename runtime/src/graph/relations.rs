//! What submission knows of a datum beside its history: why an access may not be direct, and how
//! the datum is related to others.
#![forbid(unsafe_code)]

use std::sync::Arc;

use super::launch::grid::Attachment;
use super::reduction_state::ReductionPtr;
use crate::kernel::access::Use;
use crate::kernel::slot::SlotPtr;
use crate::support::layout::{Layout, Shape};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, VecDeque};

bitflags::bitflags! {
    #[derive(Clone, Copy, PartialEq)]
    pub(crate) struct Traits: u32 {
        /// Other slots keep the datum's history now: its parts do, or it is in a split that is not active.
        const COVERED = 1;
        /// A reduction's copies must be merged in before any other use.
        const REDUCING = 1 << 1;
        /// The slot stands for copies of a reduction that is not ready for more contributions.
        const CLOSED = 1 << 2;
        /// The scope owns the datum, and no writer has been submitted yet.
        const UNALLOCATED = 1 << 3;
        /// No task may use the datum; see [`Refusal`].
        const REFUSED = 1 << 4;
        /// Another space may have a copy.
        const ELSEWHERE = 1 << 5;
        /// Each write can change the datum's size.
        const MEASURED = 1 << 6;
        /// The scope owns the datum, so nobody can see it once it is discarded.
        const OWNED = 1 << 7;
        /// The datum is a part of another.
        const PART = 1 << 8;
        /// The datum has been split.
        const SPLIT = 1 << 9;
        /// The slot stands for copies of a reduction.
        const COPY = 1 << 10;
        /// The datum is the target of some reduction.
        const TARGET = 1 << 11;
        /// The datum is covered, but its own history takes its reads; see `summary`.
        const SUMMARISED = 1 << 12;
        /// The datum is a leaf of one that is summarised.
        const IN_SUMMARY = 1 << 13;
        /// The time of the tasks that write the datum is added up.
        const TIMED = 1 << 14;
        /// The slot stands, in an expansion, for a datum of the scope outside.
        const ALIAS = 1 << 15;
        /// The datum is an alias, or a part of one, that its expanding task only reads.
        const READ_ONLY = 1 << 16;
        /// A grid keeps the datum's history; see `launch`.
        const ATTACHED = 1 << 17;
        /// The datum is a recording's temporary, or a part of one. Its handles are current only during a replay, and
        /// only the end of its tape may retire it, since each replay winds its generation back.
        const HIDDEN = 1 << 18;
        /// The datum is in its whole's `Relations::reduced_parts`.
        const LISTED_AS_REDUCED = 1 << 19;
    }
}

/// The traits that keep a read off the direct path.
const STOP_READS: Traits = Traits::COVERED
    .union(Traits::REDUCING)
    .union(Traits::CLOSED)
    .union(Traits::UNALLOCATED)
    .union(Traits::REFUSED)
    .union(Traits::ELSEWHERE)
    .union(Traits::ATTACHED);
/// The traits that keep any other access off it.
const STOP_WRITES: Traits = STOP_READS
    .union(Traits::MEASURED)
    .union(Traits::IN_SUMMARY)
    .union(Traits::TIMED)
    .union(Traits::READ_ONLY);

#[inline]
pub(crate) fn traits(slot: SlotPtr) -> Traits {
    Traits::from_bits_retain(slot.dependencies.traits.get())
}

/// Whether the datum has any of `wanted`.
#[inline]
pub(crate) fn has(slot: SlotPtr, wanted: Traits) -> bool {
    traits(slot).intersects(wanted)
}

#[inline]
fn set_traits(slot: SlotPtr, traits: Traits) {
    slot.dependencies.traits.set(traits.bits());
    let for_reads =
        if traits.contains(Traits::SUMMARISED) { traits - Traits::COVERED } else { traits };
    slot.dependencies
        .set_direct(!for_reads.intersects(STOP_READS), !traits.intersects(STOP_WRITES));
}

#[inline]
pub(crate) fn add_traits(slot: SlotPtr, added: Traits) {
    // A launch does not look at the traits of a datum that is attached.
    if added.intersects(STOP_WRITES) {
        detach(slot);
    }
    set_traits(slot, traits(slot) | added);
}

#[inline]
pub(crate) fn remove_traits(slot: SlotPtr, removed: Traits) {
    set_traits(slot, traits(slot) - removed);
}

/// Gives a datum its own history back, if a grid keeps the datum attached.
#[inline]
pub(crate) fn detach(slot: SlotPtr) {
    if has(slot, Traits::ATTACHED) {
        detach_member(slot);
    }
}

#[cold]
fn detach_member(slot: SlotPtr) {
    remove_traits(slot, Traits::ATTACHED);
    update(slot, |own| own.member.take()).expect("an attached datum has a grid").detach(slot);
}

/// One of the ways in which a datum has been split.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Split {
    pub(crate) whole: SlotPtr,
    /// An index into the whole's `partitions`.
    pub(crate) partition: usize,
}

#[derive(Default)]
pub(crate) struct Relations {
    /// The split that the datum is a part of.
    pub(crate) parent: Option<Split>,
    /// The parts from each of the datum's own splits.
    pub(crate) partitions: Vec<Vec<SlotPtr>>,
    /// The partition that each way of cutting the datum has given.
    pub(super) by_cut: FxHashMap<Cut, usize>,
    /// The partition whose parts keep this datum's history, if the datum is in the active tree.
    pub(crate) active: Option<usize>,
    /// The partition that all the accesses being checked go down, if there is one; see `family::conflict`.
    pub(super) route: Option<usize>,
    /// With `Traits::REDUCING`, the reduction.
    pub(super) reducing: Option<ReductionPtr>,
    /// With `Traits::COPY`, the reduction.
    pub(super) copy_of: Option<ReductionPtr>,
    /// With `Traits::TARGET`, the reductions. Those that have an identity come first.
    pub(super) reductions: VecDeque<ReductionPtr>,
    /// By partition, the parts that have been reduced into, at any depth, since they were last recovered.
    pub(super) reduced_parts: BTreeMap<usize, Vec<SlotPtr>>,
    pub(super) refusal: Option<Refusal>,
    /// With `Traits::SUMMARISED`, the leaves.
    pub(super) summarised: Vec<SlotPtr>,
    /// With `Traits::IN_SUMMARY`, the datum that is summarised.
    pub(super) summary: Option<SlotPtr>,
    pub(super) streak: Streak,
    /// With `Traits::ATTACHED`, the grid.
    pub(super) member: Option<Attachment>,
    /// For an array with gaps, on a machine with several zones.
    pub(super) layout: Option<Box<Layout>>,
}

/// A way of cutting a slice into parts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Cut {
    /// Into parts of so many values.
    Every(usize),
    /// In two, before this value.
    At(usize),
    /// As an array of `shape`, into boxes of `tile`.
    Tiles { shape: Shape, tile: [usize; 3] },
}

/// The tasks that have named a datum with many parts in quick succession, and in the same way.
#[derive(Clone, Copy, Default)]
pub(super) struct Streak {
    pub(super) tasks: u32,
    pub(super) writes: bool,
    /// The serial number of the task before the newest of them.
    pub(super) serial: u64,
}

/// Why no task, and no read by the submitter, may use a datum any more.
#[derive(Clone)]
pub(super) struct Refusal {
    /// Continues a sentence whose subject is the task.
    pub(super) fault: Arc<str>,
    /// If the cause lies only in parts of this partition, its other parts can still be used.
    pub(super) within: Option<usize>,
}

/// Reads from a datum's relations; a datum that has none gives the default.
pub(crate) fn get<R: Default>(slot: SlotPtr, read: impl FnOnce(&Relations) -> R) -> R {
    let extension = slot.dependencies.extension.borrow();
    extension.as_ref().and_then(|relations| relations.downcast_ref()).map(read).unwrap_or_default()
}

pub(super) fn update<R>(slot: SlotPtr, change: impl FnOnce(&mut Relations) -> R) -> R {
    let mut extension = slot.dependencies.extension.borrow_mut();
    let relations = extension.get_or_insert_with(|| Box::new(Relations::default()));
    change(relations.downcast_mut().expect("only this module sets the extension"))
}

/// The reduction whose copies `slot` stands for.
#[inline]
pub(super) fn copy_of(slot: SlotPtr) -> Option<ReductionPtr> {
    if has(slot, Traits::COPY) { get(slot, |relations| relations.copy_of.clone()) } else { None }
}

/// The target of the reduction whose copies `slot` stands for.
pub(super) fn target_of(slot: SlotPtr) -> Option<Use> {
    get(slot, |relations| Some(relations.copy_of.as_ref()?.target))
}

pub(super) fn reductions_into(slot: SlotPtr) -> VecDeque<ReductionPtr> {
    if has(slot, Traits::TARGET) {
        get(slot, |own| own.reductions.clone())
    } else {
        VecDeque::new()
    }
}
