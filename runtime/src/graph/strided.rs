//! Gives a scope data of the type [`Strided`], and splits them. ST1 is in `memory::strided`.

use std::ptr::slice_from_raw_parts_mut;

use super::data;
use super::relations::{self, Cut};
use super::replay::tape::Renewal;
use super::split::{self, Region};
use super::state::Graph;
use crate::kernel::access::Use;
use crate::kernel::observer::ScopeEvent;
use crate::kernel::slot::{AnyPointer, SlotPtr};
use crate::memory::buffer::ALIGNMENT;
use crate::memory::contents::Adopted;
use crate::memory::locality;
use crate::memory::strided::{Descriptor, Strided, StridedScratch};
use crate::support::boxed::Boxed;
use crate::support::layout::{Layout, Shape};

/// Memory that a program lends.
#[derive(Clone, Copy, Debug)]
pub enum Lent {
    /// Bytes that have no shape.
    Bytes(*mut [u8]),
    /// An array, whose tasks can ask for its layout.
    Array(Descriptor),
}

/// Points a slot to `lent`, and has it keep `guard`.
///
/// # Safety
/// D2 must allow the write.
unsafe fn point_to<G: Send + 'static>(slot: SlotPtr, lent: Lent, guard: G) {
    // SAFETY: the caller's promise; the slot keeps the descriptor (ST1).
    unsafe {
        *slot.contents() = Some(match lent {
            Lent::Bytes(bytes) => {
                slot.point_to(AnyPointer::new(Strided::of_bytes(bytes)));
                Box::new(Adopted::new(Boxed::new(guard), slot.any_pointer()))
            }
            Lent::Array(descriptor) => {
                let holder = Boxed::new((descriptor, guard));
                slot.point_to(AnyPointer::new(Strided::described_by(
                    &raw const (*holder.as_raw()).0,
                )));
                Box::new(Adopted::new(holder, slot.any_pointer()))
            }
        });
    }
}

/// A slot for lent memory. `guard` is dropped once the datum has been discarded and its last task has
/// ended, or else when the scope ends.
///
/// # Safety
/// The memory must be left to the scope's tasks until then (D3).
pub(crate) unsafe fn lend(graph: &Graph, lent: Lent, guard: impl Send + 'static) -> SlotPtr {
    let Descriptor { first, layout } = match lent {
        Lent::Bytes(bytes) => {
            Descriptor { first: bytes.cast(), layout: Shape::of_bytes(bytes.len()).packed() }
        }
        Lent::Array(descriptor) => descriptor,
    };
    let slot = graph.new_slot(layout.shape.bytes() as u64);
    // SAFETY: D2, as no task names the slot.
    unsafe { point_to(slot, lent, guard) };
    let zones = &graph.submitter.services.team.zones;
    if zones.tracks_addresses() {
        note_gaps(slot, layout);
        locality::enter(
            zones,
            &slot,
            first.addr()..first.addr() + layout.span(),
            layout.is_contiguous(),
        );
        graph.submitter.notify(|| ScopeEvent::DatumAdded(slot));
    }
    graph.recordings.note_made(slot, Renewal::Needless);
    slot
}

/// Keeps a layout for the submitter, which locates a datum's parts before any task can tell it where they are.
fn note_gaps(slot: SlotPtr, layout: Layout) {
    if !layout.is_contiguous() {
        relations::update(slot, |own| own.layout = Some(Box::new(layout)));
    }
}

/// A slot for so many zeroed bytes, which are allocated when their first writer starts.
pub(crate) fn scratch(graph: &Graph, bytes: usize) -> SlotPtr {
    aligned_scratch(graph, bytes, 1, None)
}

/// As [`scratch`], at a multiple of `alignment`, which must be a power of two. A `shape` must have that many bytes.
#[inline]
pub(crate) fn aligned_scratch(
    graph: &Graph,
    bytes: usize,
    alignment: usize,
    shape: Option<Shape>,
) -> SlotPtr {
    assert!(alignment.is_power_of_two(), "an alignment must be a power of two");
    let room = if alignment > ALIGNMENT { bytes.saturating_add(alignment) } else { bytes };
    let describe = |shape: Shape| {
        Boxed::new(Descriptor { first: std::ptr::null_mut(), layout: shape.packed() })
    };
    let memory = data::scratch_memory(graph, room);
    let contents = StridedScratch { memory, bytes, alignment, descriptor: shape.map(describe) };
    data::unallocated(graph, bytes as u64, Box::new(contents))
}

/// Splits a datum into tiles, or into ranges of bytes. There are no tiles if the datum is not of their shape's size.
///
/// # Safety
/// The whole must be a `Strided`. For tiles its descriptor, if it has one, must have their shape; and for
/// ranges its bytes must be adjacent.
#[track_caller]
pub(crate) unsafe fn split(graph: &Graph, whole: Use, cut: Cut) -> Vec<SlotPtr> {
    let bytes = whole.slot.bytes() as usize;
    let Cut::Tiles { shape, tile } = cut else {
        let mut regions = split::ranges(cut, bytes).map(|range| Region::of_range(range, 1));
        // SAFETY: P1; the regions tile the bytes.
        return unsafe { split::split(graph, whole, cut, &mut regions, point_to_range) };
    };
    if shape.bytes() != bytes && !whole.is_stale() {
        return Vec::new();
    }
    let known = relations::get(whole.slot, |own| own.layout.as_deref().copied());
    let regions = || Region::of_tiles(Layout { shape, ..known.unwrap_or(shape.packed()) }, tile);
    // SAFETY: P1; the regions tile the array.
    let parts = unsafe { split::split(graph, whole, cut, &mut regions(), point_to_tile) };
    if graph.submitter.services.team.zones.tracks_addresses() {
        for (&part, region) in parts.iter().zip(regions()) {
            note_gaps(part, region.layout);
        }
    }
    parts
}

unsafe fn point_to_range(whole: SlotPtr, part: SlotPtr, region: Region) {
    // SAFETY: P1 gives D2, D3 and ST1.
    unsafe {
        let start = Strided::locate(whole.pointer()).first.wrapping_add(region.offset());
        let bytes = slice_from_raw_parts_mut(start, region.layout.shape.bytes());
        part.point_to(AnyPointer::new(Strided::of_bytes(bytes)));
    }
}

/// The region's own strides serve only for a whole that is packed. The submitter may not know another's, as in an expansion.
unsafe fn point_to_tile(whole: SlotPtr, part: SlotPtr, Region { corner, mut layout }: Region) {
    // SAFETY: P1 gives D2, D3 and ST1.
    unsafe {
        if let Some(descriptor) = Strided::descriptor(whole.pointer()) {
            layout.strides = descriptor.layout.strides;
        }
        let first = Strided::locate(whole.pointer()).first.wrapping_add(layout.offset_of(corner));
        point_to(part, Lent::Array(Descriptor { first, layout }), ());
    }
}
