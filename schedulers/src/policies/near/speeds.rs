//! On a machine with cores of several kinds, lets the slow ones leave urgent tasks to the fast.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crossbeam_utils::CachePadded;
use neardag_topology::{Crew, WorkerId, ZoneId};

use crate::operation::Observe;

/// How a worker's core compares with the other workers' cores.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum CoreSpeed {
    /// All cores are of one kind.
    Even,
    Slow,
    Fast {
        /// Whether the worker is counted among the idle ones.
        idle: bool,
    },
}

pub(super) struct Speeds {
    /// By worker, as each starts.
    speeds: Vec<CoreSpeed>,
    /// By zone, its first worker on a core that is faster than some other worker's.
    first_fast: Vec<Option<WorkerId>>,
    /// How many fast workers found nothing in their last search. It is only a hint.
    idle_fast: CachePadded<AtomicUsize>,
}

impl Speeds {
    pub(super) fn new(crew: &Crew) -> Self {
        let kind = |worker| crew.topology().cores()[crew.core(worker).0].kind;
        let fastest = crew.workers().map(kind).max();
        let slowest = crew.workers().map(kind).min();
        let speed = |worker| match Some(kind(worker)) == fastest {
            true if fastest == slowest => CoreSpeed::Even,
            true => CoreSpeed::Fast { idle: false },
            false => CoreSpeed::Slow,
        };
        let is_fast = |&worker: &WorkerId| matches!(speed(worker), CoreSpeed::Fast { .. });
        let zones = (0..crew.topology().zones().len()).map(ZoneId);
        Self {
            speeds: crew.workers().map(speed).collect(),
            first_fast: zones.map(|zone| crew.workers_of(zone).find(is_fast)).collect(),
            idle_fast: CachePadded::default(),
        }
    }

    pub(super) fn of(&self, worker: WorkerId) -> CoreSpeed {
        self.speeds[worker.0]
    }

    pub(super) fn is_fast_core_idle<T: Observe>(&self) -> bool {
        T::reading(&self.idle_fast).load(Relaxed) > 0
    }

    /// The worker near which to wake one for an urgent task of `zone`, if a fast core is idle.
    #[inline]
    pub(super) fn fast_worker_to_wake<T: Observe>(&self, zone: ZoneId) -> Option<WorkerId> {
        self.first_fast[zone.0].filter(|_| self.is_fast_core_idle::<T>())
    }

    /// Notes whether the search of a worker with this `speed` has failed.
    #[inline]
    pub(super) fn note_search<T: Observe>(&self, speed: &mut CoreSpeed, has_failed: bool) {
        if let CoreSpeed::Fast { idle } = speed
            && *idle != has_failed
        {
            *idle = has_failed;
            if has_failed {
                T::modifying(&self.idle_fast).fetch_add(1, Relaxed);
            } else {
                T::modifying(&self.idle_fast).fetch_sub(1, Relaxed);
            }
        }
    }
}
