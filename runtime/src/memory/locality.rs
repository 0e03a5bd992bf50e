//! Keeps each datum's slot in step with where its pages are, and moves a datum to its writers.
#![forbid(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use neardag_schedulers::SMALLEST_LOCATED_BYTES;
use neardag_schedulers::internal::{Place, PlacementState};

use super::zones::Zones;
use crate::kernel::access::Use;
use crate::kernel::context::{ExecutionContext, Locator};
use crate::kernel::slot::Slot;

/// Enters a datum as lying in `span`, of which it has all if it is `contiguous`.
pub(crate) fn enter(zones: &Zones, slot: &Slot, span: Range<usize>, contiguous: bool) {
    slot.set_address(span.start);
    let is_located = slot.bytes() >= SMALLEST_LOCATED_BYTES;
    if is_located {
        slot.set_votes(zones.take_votes(span.start));
    }
    let place = zones.take_up(span, contiguous);
    slot.set_place(if is_located { place } else { Place::UNKNOWN });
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
            None => return,
        };
        context.counters.count_local(local);
        context.counters.count_remote(bytes - local);
    }
}
