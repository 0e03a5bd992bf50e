//! Keeps each datum's slot in step with where its pages are, and moves a datum to its writers.
#![forbid(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use neardag_schedulers::SMALLEST_LOCATED_BYTES;
use neardag_schedulers::internal::{Place, PlacementState};

use super::zones::Zones;
use crate::kernel::access::Use;
use crate::kernel::context::{ExecutionContext, Locator};
use crate::kernel::slot::{Contents, Slot};
use neardag_topology::ZoneId;

/// Enters a datum as lying in `span`, of which it has all if it is `contiguous`.
pub(crate) fn enter(zones: &Zones, slot: &Slot, span: Range<usize>, contiguous: bool) {
    slot.set_address(span.start);
    if !zones.are_several() {
        return;
    }
    let is_located = slot.bytes() >= SMALLEST_LOCATED_BYTES;
    if is_located {
        slot.set_votes(zones.take_votes(span.start));
    }
    let place = zones.take_up(span, contiguous);
    slot.set_place(if is_located { place } else { Place::UNKNOWN });
}

/// Finds out where a value of changing size lies, which now has `bytes`. `writer` is the zone of the
/// task that has just written it. This runs users' code.
#[inline]
pub(crate) fn follow_growable(
    zones: &Zones,
    slot: &Slot,
    contents: &dyn Contents,
    bytes: u64,
    writer: Option<ZoneId>,
) {
    if zones.are_several()
        && let Some(extent) = contents.extent()
    {
        follow_extent(zones, slot, extent, bytes, writer);
    }
}

fn follow_extent(
    zones: &Zones,
    slot: &Slot,
    extent: Range<usize>,
    bytes: u64,
    writer: Option<ZoneId>,
) {
    if extent == slot.extent() && slot.place().zone().is_some() {
        return;
    }
    let mut place = zones.locate_any_size(extent.clone());
    if let Some(writer) = writer
        && place.zone().is_none()
        && !zones.steering.is_exact()
        && extent.len() as u64 >= SMALLEST_LOCATED_BYTES
    {
        // The kernel cannot say, and would put new pages where they are first written.
        place = Place::on(writer, PlacementState::Fixed);
    }
    // Only the largest run can move, which is of no use unless it is most of the value.
    let scattered = bytes.saturating_sub(extent.len() as u64);
    let movable = u32::try_from(scattered).ok().filter(|_| scattered <= bytes / 2);
    slot.set_address(extent.start);
    slot.set_scattered_bytes(movable.unwrap_or(0));
    slot.set_place(if movable.is_some() { place } else { place.fixed() });
}

/// Keeps the votes of a datum whose scope is ending, for its next scope.
pub(crate) fn leave(zones: &Zones, slot: &Slot) {
    if slot.votes().lead > 0 {
        zones.keep_votes(slot.extent().start, slot.votes());
    }
}

impl Locator for Zones {
    fn visit_displaced(&self, context: &ExecutionContext, Use { slot, mode, .. }: Use) {
        let old_place = slot.place();
        if mode.is_exclusive() {
            let mut votes = slot.votes();
            let follows = old_place.follows(context.zone, &mut votes);
            // Storing only a change keeps the slot's cache line shared.
            if votes != slot.votes() {
                slot.set_votes(votes);
            }
            if follows {
                slot.set_place(self.relocate(slot.extent(), context.zone, PlacementState::Movable));
                if old_place.zone().is_some() && slot.place().zone() != old_place.zone() {
                    self.migrations.fetch_add(1, Relaxed);
                }
            }
        }
        let place = slot.place();
        let bytes = slot.bytes();
        let local = match place.zone() {
            Some(zone) if zone == context.zone => bytes,
            Some(_) => 0,
            None if place.state() == PlacementState::Spread => {
                bytes / self.dealer.in_use().len() as u64
            }
            None => return context.counters.count_unplaced(bytes),
        };
        context.counters.count_local(local);
        context.counters.count_remote(bytes - local);
    }
}
