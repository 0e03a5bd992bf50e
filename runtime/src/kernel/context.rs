//! Where a task runs, and what is noted about its data as it starts.
#![forbid(unsafe_code)]

use neardag_schedulers::SMALLEST_LOCATED_BYTES;
use neardag_schedulers::internal::{Caches, Visitor};
use neardag_topology::{WorkerId, ZoneId};

use super::access::{AccessList, Mode, Use};
use super::counters::Counters;
use crate::support::arena::Stable;

pub(crate) struct ExecutionContext {
    pub(crate) worker: WorkerId,
    pub(crate) zone: ZoneId,
    /// Whether the worker is a spare one. Its core is then none that the model of zones and caches knows.
    pub(crate) is_spare: bool,
    pub(crate) counters: Stable<Counters>,
    pub(crate) caches: Stable<Caches>,
    /// `None` on a machine with one zone, where all data are local.
    pub(crate) locator: Option<Stable<dyn Locator>>,
}

/// Deals with the data that a task finds elsewhere than on its own zone.
pub(crate) trait Locator: Sync {
    /// Counts the datum's bytes as local or remote, and may move the datum to the task's zone.
    fn visit_displaced(&self, context: &ExecutionContext, used: Use);
}

/// Bytes that some worker has written, and how many of them this worker has.
#[derive(Clone, Copy, Default)]
struct Authorship {
    known_bytes: u64,
    own_bytes: u64,
}

/// What has been found of one task's data.
struct Visit<'a> {
    caches: Visitor<'a>,
    local_bytes: u64,
    only_read: Authorship,
    written: Authorship,
}

impl ExecutionContext {
    /// Notes the accesses of a task that is about to run, and so has what it writes to itself.
    #[inline(always)]
    pub(crate) fn visit(&self, accesses: &impl AccessList) {
        let mut bytes = 0_u64;
        accesses.each_use(&mut |used| bytes = bytes.wrapping_add(used.slot.bytes()));
        if bytes >= SMALLEST_LOCATED_BYTES || self.locator.is_some() {
            return self.visit_each(accesses);
        }
        self.counters.count_local(bytes);
    }

    #[inline(never)]
    fn visit_each(&self, accesses: &impl AccessList) {
        if self.is_spare {
            return;
        }
        let mut visit = Visit {
            caches: self.caches.visitor(self.worker),
            local_bytes: 0,
            only_read: Authorship::default(),
            written: Authorship::default(),
        };
        accesses.each_use(&mut |used| self.visit_one(used, &mut visit));
        self.end_visit(visit);
    }

    fn visit_one(&self, used: Use, visit: &mut Visit<'_>) {
        let Use { slot, mode, .. } = used;
        let is_in_place = || {
            slot.place().zone() == Some(self.zone) && (mode == Mode::Read || slot.votes().lead == 0)
        };
        match self.locator {
            Some(locator) if !is_in_place() => locator.visit_displaced(self, used),
            _ => visit.local_bytes = visit.local_bytes.wrapping_add(slot.bytes()),
        }
        // A reducer works on a copy, and not on the datum.
        let Some(datum) = slot.touched(mode.writes()).filter(|_| !mode.reduces()) else { return };
        let visited = visit.caches.visit(datum);
        if visited.touch != datum.touch {
            slot.set_touch(visited.touch);
        }
        self.counters.count_cached(visited.hit, datum.bytes);
        if let Some(writer) = datum.touch.writer() {
            let tally = if datum.writes { &mut visit.written } else { &mut visit.only_read };
            tally.known_bytes = tally.known_bytes.wrapping_add(datum.bytes);
            if writer == self.worker {
                tally.own_bytes = tally.own_bytes.wrapping_add(datum.bytes);
            }
        }
    }

    fn end_visit(&self, Visit { caches, local_bytes, only_read, written }: Visit<'_>) {
        caches.finish();
        self.counters.count_local(local_bytes);
        // A task's input is what it only reads or, if there is none, what it writes.
        let input = if only_read.known_bytes > 0 { only_read } else { written };
        if input.known_bytes > 0 {
            self.counters.count_input(input.own_bytes > input.known_bytes / 2);
        }
    }
}
