//! Where a task runs, and what is noted about its data as it starts.
#![forbid(unsafe_code)]

use neardag_topology::{WorkerId, ZoneId};

use super::access::{AccessList, Mode, Use};
use super::counters::Counters;
use crate::support::arena::Stable;

pub(crate) struct ExecutionContext {
    pub(crate) worker: WorkerId,
    pub(crate) zone: ZoneId,
    pub(crate) counters: Stable<Counters>,
    /// `None` on a machine with one zone, where all data are local.
    pub(crate) locator: Option<Stable<dyn Locator>>,
}

/// Deals with the data that a task finds elsewhere than on its own zone.
pub(crate) trait Locator: Sync {
    /// Counts the datum's bytes as local or remote, and may move the datum to the task's zone.
    fn visit_displaced(&self, context: &ExecutionContext, used: Use);
}

impl ExecutionContext {
    /// Notes the accesses of a task that is about to run, and so has what it writes to itself.
    #[inline(always)]
    pub(crate) fn visit(&self, accesses: &impl AccessList) {
        if self.locator.is_some() {
            return self.visit_among_zones(accesses);
        }
        let mut local = 0_u64;
        accesses.each_use(&mut |used| local = local.wrapping_add(used.slot.bytes()));
        self.counters.count_local(local);
    }

    #[inline(never)]
    fn visit_among_zones(&self, accesses: &impl AccessList) {
        let mut local = 0_u64;
        accesses.each_use(&mut |used| {
            let undisputed = used.mode == Mode::Read || used.slot.votes().lead == 0;
            if used.slot.place().zone() == Some(self.zone) && undisputed {
                local = local.wrapping_add(used.slot.bytes());
            } else if let Some(locator) = self.locator {
                locator.visit_displaced(self, used);
            }
        });
        self.counters.count_local(local);
    }
}
