//! What a worker notes about a task's data as it starts it: how many bytes are local, and whether
//! a datum should come to this zone.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use neardag_schedulers::placement::Tenure;
use neardag_topology::{WorkerId, ZoneId};

use super::zones::Zones;
use crate::arena::Stable;
use crate::core::Core;
use crate::data::access::sealed::Uses;
use crate::data::slot::{Mode, SlotPtr};
use crate::stats::Counters;

/// Where a task runs.
pub(crate) struct Site {
    pub(crate) worker: WorkerId,
    pub(crate) zone: ZoneId,
    pub(crate) zones: Arc<Zones>,
    pub(crate) counters: Stable<Counters>,
    pub(crate) only_zone: bool,
}

impl Site {
    pub(crate) fn new(core: Stable<Core>, worker: WorkerId, zone: ZoneId) -> Self {
        // SAFETY: A1; they are the core's.
        let counters = unsafe { Stable::new(&*core.counters[worker.0]) };
        Self {
            worker,
            zone,
            zones: Arc::clone(&core.zones),
            counters,
            only_zone: !core.zones.are_several(),
        }
    }

    /// Notes the accesses of a task that is about to run, and so has what it writes to itself.
    #[inline(always)]
    pub(crate) fn visit(&self, accesses: &impl Uses) {
        if !self.only_zone {
            return self.visit_among_zones(accesses);
        }
        let mut local = 0_u64;
        accesses.each_use(&mut |used| local = local.wrapping_add(used.slot.bytes()));
        self.counters.count_local(local);
    }

    #[inline(never)]
    fn visit_among_zones(&self, accesses: &impl Uses) {
        let mut local = 0_u64;
        accesses.each_use(&mut |used| {
            let undisputed = used.mode == Mode::Read || used.slot.votes().lead == 0;
            if used.slot.place().zone() == Some(self.zone) && undisputed {
                local = local.wrapping_add(used.slot.bytes());
            } else {
                self.visit_unusual(used.slot, used.mode);
            }
        });
        self.counters.count_local(local);
    }

    #[inline(never)]
    fn visit_unusual(&self, slot: SlotPtr, mode: Mode) {
        let place = slot.place();
        let mut votes = slot.votes();
        let moves = matches!(mode, Mode::Write | Mode::Commute) && {
            let moves = place.follows(self.zone, &mut votes);
            // Storing only a change keeps the line shared.
            if votes != slot.votes() {
                slot.set_votes(votes);
            }
            moves
        };
        if moves {
            slot.set_place(self.zones.relocate(slot.extent(), self.zone, Tenure::Movable));
            let migrated = place.zone().is_some() && slot.place().zone() != place.zone();
            self.zones.migrations.fetch_add(migrated.into(), Relaxed);
        }
        let (place, bytes) = (slot.place(), slot.bytes());
        let local = match place.zone() {
            Some(zone) => u64::from(zone == self.zone) * bytes,
            None if place.tenure() == Tenure::Spread => {
                bytes / self.zones.dealer.in_use().len() as u64
            }
            None => return,
        };
        self.counters.count_local(local);
        self.counters.count_remote(bytes - local);
    }
}
