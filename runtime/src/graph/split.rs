//! Splits a datum into disjoint parts, and ends its splits.
//!
//! P1. The parts of one split cover disjoint values of the whole. Their pointers are set by the
//!     task that first makes them active, which follows the whole's allocation.

use neardag_schedulers::internal::Place;
use rustc_hash::FxHashMap;

use super::relations::{self, Cut, Refusal, Relations, Split, Traits};
use super::state::Graph;
use super::{data, family, partition, prepare};
use crate::kernel::access::Use;
use crate::kernel::observer::ScopeEvent;
use crate::kernel::slot::{AnyPointer, SlotPtr};
use crate::memory::locality;
use crate::memory::zones::Zones;
use crate::support::layout::{Layout, Shape, Tile};
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

/// Points the part at its region of the whole. Only the task of P1 may call it.
pub(crate) type PointPart = unsafe fn(whole: SlotPtr, part: SlotPtr, Region);

/// Where a part lies in its whole.
#[derive(Clone, Copy)]
pub(crate) struct Region {
    /// The coordinates of the part's first element.
    pub(crate) corner: [usize; 3],
    /// The part's shape, with the whole's strides.
    pub(crate) layout: Layout,
}

impl Region {
    /// Some values of a slice.
    pub(crate) fn of_range(range: Range<usize>, element_bytes: usize) -> Self {
        let shape = Shape { element_bytes, extents: [range.len(), 1, 1] };
        Self { corner: [range.start, 0, 0], layout: shape.packed() }
    }

    /// The tiles of a whole.
    pub(crate) fn of_tiles(whole: Layout, tile: [usize; 3]) -> impl Iterator<Item = Self> {
        let region =
            move |Tile { corner, shape }| Self { corner, layout: Layout { shape, ..whole } };
        whole.shape.tiles(tile).map(region)
    }

    /// The bytes from the whole's first element to the part's.
    pub(crate) fn offset(&self) -> usize {
        self.layout.offset_of(self.corner)
    }
}

/// Makes a slot for each region or, if the scope fails, one for each size that no task can ever use.
/// Those keep their sizes, since the program may go on to split them. A `cut` that the whole has had
/// before gives the same slots again.
///
/// # Safety
/// The regions must be disjoint and inside the whole (P1), and `point` must suit the whole's type.
#[track_caller]
pub(crate) unsafe fn split(
    graph: &Graph,
    whole: Use,
    cut: Cut,
    regions: &mut dyn Iterator<Item = Region>,
    point: PointPart,
) -> Vec<SlotPtr> {
    let new_slot = |region: Region| graph.new_slot(region.layout.shape.bytes() as u64);
    if !graph.submitter.succeeded(prepare::to_restructure(graph, whole, "split")) {
        let mut by_size = FxHashMap::default();
        let shared_slot = |region: Region| {
            *by_size.entry(region.layout.shape.bytes()).or_insert_with(|| new_slot(region))
        };
        return regions.map(shared_slot).collect();
    }
    let known = |own: &Relations| Some(own.partitions[*own.by_cut.get(&cut)?].clone());
    if let Some(parts) = relations::get(whole.slot, known) {
        return parts;
    }
    let placed: Vec<_> = regions.map(|region| (new_slot(region), region)).collect();
    let parts: Vec<_> = placed.iter().map(|&(part, _)| part).collect();
    if parts.is_empty() {
        return parts;
    }
    let whole = whole.slot;
    let partition = adopt(whole, cut, &parts);

    // Data that exist already have their parts located now, so that placement can learn.
    let services = graph.submitter.services;
    let can_locate = move || services.team.zones.tracks_addresses() && whole.extent().start != 0;
    let is_located = can_locate();
    if is_located {
        locate_parts(&services.team.zones, whole, &placed);
        for &part in &parts {
            graph.submitter.notify(|| ScopeEvent::DatumAdded(part));
        }
    }
    partition::activate(graph, whole, Some(partition), move || {
        if !is_located && can_locate() {
            locate_parts(&services.team.zones, whole, &placed);
        }
        for (part, region) in placed {
            // SAFETY: P1; this is that task, and the caller has answered for the regions.
            unsafe { point(whole, part, region) };
        }
    });
    parts
}

/// The ranges that a cut of a slice of `len` values gives. Tiles are counted in bytes, as if they lay end to end.
pub(crate) fn ranges(cut: Cut, len: usize) -> Box<dyn Iterator<Item = Range<usize>>> {
    match cut {
        Cut::Every(step) => Box::new(steps(len, step)),
        Cut::At(mid) => Box::new([0..mid.min(len), mid.min(len)..len].into_iter()),
        Cut::Tiles { shape, tile } => {
            Box::new(shape.tiles(tile).scan(0, |end, Tile { shape, .. }| {
                *end += shape.bytes();
                Some(*end - shape.bytes()..*end)
            }))
        }
    }
}

/// `0..len` in steps of `step`.
fn steps(len: usize, step: usize) -> impl Iterator<Item = Range<usize>> {
    (0..len).step_by(step).map(move |start| start..len.min(start.saturating_add(step)))
}

/// [`split`], for a cut into ranges.
///
/// # Safety
/// The whole must be a slice of `T`.
#[track_caller]
pub(crate) unsafe fn split_slice<T>(graph: &Graph, whole: Use, cut: Cut) -> Vec<SlotPtr> {
    unsafe fn point<T>(whole: SlotPtr, part: SlotPtr, region: Region) {
        // SAFETY: P1 gives D2 and D3.
        unsafe {
            let start = whole.pointer::<[T]>().cast::<T>().wrapping_byte_add(region.offset());
            let len = region.layout.shape.extents[0];
            part.point_to(AnyPointer::new(std::ptr::slice_from_raw_parts_mut(start, len)));
        }
    }
    let mut regions = ranges(cut, slice_len::<T>(whole.slot))
        .map(|range| Region::of_range(range, size_of::<T>()));
    // SAFETY: P1; the regions tile the slice, whose values are of type `T`.
    unsafe { split(graph, whole, cut, &mut regions, point::<T>) }
}

/// The length of a slice of `T`. For a stale handle it is meaningless, but a split is then refused.
pub(crate) fn slice_len<T>(slot: SlotPtr) -> usize {
    const { assert!(size_of::<T>() > 0, "a slice of zero-sized values cannot be split") };
    slot.bytes() as usize / size_of::<T>()
}

/// Enters `parts` as a new partition of `whole`, which is not yet active, and returns its index.
fn adopt(whole: SlotPtr, cut: Cut, parts: &[SlotPtr]) -> usize {
    let partition = relations::update(whole, |own| {
        own.by_cut.insert(cut, own.partitions.len());
        own.partitions.push(parts.to_vec());
        own.partitions.len() - 1
    });
    relations::add_traits(whole, Traits::SPLIT);
    let refusal = family::refusal(whole).map(|fault| Refusal { fault, within: None });
    let inherited =
        relations::traits(whole) & (Traits::REFUSED | Traits::TIMED | Traits::READ_ONLY);
    for &part in parts {
        part.busy_nanoseconds.store(0, Relaxed);
        relations::update(part, |own| {
            own.parent = Some(Split { whole, partition });
            own.refusal = refusal.clone();
        });
        relations::add_traits(part, Traits::PART | Traits::COVERED | inherited);
    }
    partition
}

fn locate_parts(zones: &Zones, whole: SlotPtr, placed: &[(SlotPtr, Region)]) {
    for &(part, region) in placed {
        let start = whole.extent().start + region.offset();
        let is_contiguous = region.layout.is_contiguous();
        locality::enter(zones, &part, start..start + region.layout.span(), is_contiguous);
        if part.place() == Place::UNKNOWN && is_contiguous && whole.place() != Place::UNKNOWN {
            // The whole is the program's own memory, and was worth asking the kernel about.
            part.set_place(zones.locate_any_size(part.extent()));
        }
    }
    if !zones.are_several() {
        return;
    }
    // From now on the parts move, so no one place is the whole's unless they cannot.
    let parts_stay = placed.iter().all(|(part, _)| part.place() == part.place().fixed());
    whole.set_place(if parts_stay { zones.locate(whole.extent()).fixed() } else { Place::UNKNOWN });
}

/// Ends every split of a datum, and retires the parts.
#[track_caller]
pub(crate) fn unsplit(graph: &Graph, datum: Use) {
    let whole = datum.slot;
    if !graph.submitter.succeeded(prepare::to_restructure(graph, datum, "unsplit"))
        || !relations::has(whole, Traits::SPLIT)
        // A recording's tasks are going to use the parts again.
        || graph.is_recording()
    {
        return;
    }
    let parts = family::descendants(whole);
    let services = graph.submitter.services;
    let has_gaps = relations::get(whole, |own| own.layout.is_some());
    partition::activate(graph, whole, None, move || {
        if whole.extent().start != 0 {
            let place = services.team.zones.locate(whole.extent());
            whole.set_place(if has_gaps { place.fixed() } else { place });
        }
    });
    relations::update(whole, |own| {
        own.partitions.clear();
        own.by_cut.clear();
        own.reduced_parts.clear();
        if let Some(refusal) = &mut own.refusal {
            refusal.within = None;
        }
    });
    relations::remove_traits(whole, Traits::SPLIT);
    data::retire_after(graph, parts, &[whole]);
}
