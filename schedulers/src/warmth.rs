//! Estimates, without a clock, in which cache a datum can still be.
//!
//! Each core and each L3 counts the bytes that have been brought into it. A datum keeps a [`Touch`]:
//! the worker that holds it, and those two counts as they were then. It is taken to be in a cache
//! until that cache has taken in as many bytes again as it has room for. A hit on a datum that
//! came in lately counts nothing, so a small working set evicts nothing. A hit on an older one counts
//! as bringing it in again, so a cache is never taken to hold more than it has room for.
//!
//! A writer always becomes the holder. A reader does so only if the datum is cold, since a read
//! leaves the holder's copy where it is. So a stencil's tile stays with its writer, though its
//! neighbours read its edge.
//!
//! Every load and store is relaxed: a stale count only makes a poorer choice.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crossbeam_utils::CachePadded;
use neardag_topology::{Crew, Level, WorkerId};

use crate::costs::{Costs, SMALLEST_LOCATED_BYTES};

/// A cache's count goes up by this many ticks while the cache is filled once. A [`Touch`] keeps 16
/// bits of each count, so one cold datum in 2,048 is taken for warm.
const TICKS: u16 = 32;
/// A hit renews a datum that came in at least so many ticks ago.
const RENEWAL_TICKS: u16 = TICKS / 4;
/// The size of a core's own cache where the topology gives none: a recent server's L2.
const USUAL_CORE_BYTES: u64 = 1 << 20;
/// The size of an L3 where the topology has one but gives no size.
const USUAL_L3_BYTES: u64 = 32 << 20;

/// What the first worker can count on keeping in its caches: half of its own and of its share of an L3, since
/// a cache evicts before it is full.
pub fn cache_bytes_per_worker(crew: &Crew) -> u64 {
    let topology = crew.topology();
    let or_usual = |bytes, usual| if bytes == 0 { usual } else { bytes };
    let worker = WorkerId(0);
    let own = or_usual(topology.cores()[crew.core(worker).0].cache_bytes, USUAL_CORE_BYTES);
    let l3 = topology.ancestors(crew.vp(worker)).find(|&vp| topology.vp(vp).level == Level::L3);
    let share =
        |l3| or_usual(topology.vp(l3).bytes, USUAL_L3_BYTES) / crew.workers_in(l3).len() as u64;
    (own + l3.map_or(0, share)) / 2
}

/// The cache in which most of a task's data can still be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Warmth {
    /// The worker that last touched those data.
    pub worker: WorkerId,
    /// [`Level::Core`] for that worker's own cache, or [`Level::L3`] for the one that it shares.
    pub level: Level,
}

impl Warmth {
    /// Describes where a task's data are warm.
    pub fn new(worker: WorkerId, level: Level) -> Self {
        Self { worker, level }
    }
}

/// Who last wrote and who holds a datum, and since when. The default is a datum that no task has
/// touched. From the lowest, each 16 bits are: the writer plus one, the holder plus one, the ticks
/// of the holder's core, and those of its L3.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Touch(pub u64);

impl Touch {
    fn new(writer: Option<WorkerId>, holder: WorkerId, core_ticks: u16, l3_ticks: u16) -> Self {
        // A worker whose number does not fit is never remembered.
        let bits = |worker: WorkerId| u16::try_from(worker.0 + 1).map_or(0, u64::from);
        let workers = writer.map_or(0, bits) | bits(holder) << 16;
        Self(workers | u64::from(core_ticks) << 32 | u64::from(l3_ticks) << 48)
    }

    /// The worker that last wrote the datum.
    #[inline]
    pub fn writer(self) -> Option<WorkerId> {
        usize::from(self.0 as u16).checked_sub(1).map(WorkerId)
    }

    #[inline]
    fn holder(self) -> Option<WorkerId> {
        usize::from((self.0 >> 16) as u16).checked_sub(1).map(WorkerId)
    }

    fn core_ticks(self) -> u16 {
        (self.0 >> 32) as u16
    }

    fn l3_ticks(self) -> u16 {
        (self.0 >> 48) as u16
    }
}

/// What [`Caches::visit`] found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Visited {
    /// The nearest of the visitor's own caches that had the datum: [`Level::Core`] or [`Level::L3`].
    pub hit: Option<Level>,
    /// What the datum is to keep from now on.
    pub touch: Touch,
}

/// One access of a task, as [`Caches::warmest`] weighs it.
#[derive(Clone, Copy, Debug)]
pub struct TouchedDatum {
    /// What the datum keeps.
    pub touch: Touch,
    /// The datum's size.
    pub bytes: u64,
    /// Whether the task may change the datum.
    pub writes: bool,
}

/// The count of what one cache has taken in.
#[derive(Debug)]
struct Intake {
    tick_bytes: u64,
    /// Apart from the sizes, which never change, so that reading those never misses.
    ticks: CachePadded<AtomicU64>,
}

impl Intake {
    fn new(bytes: u64, usual_bytes: u64) -> Self {
        let bytes = if bytes == 0 { usual_bytes } else { bytes };
        Self { tick_bytes: bytes.div_ceil(TICKS.into()), ticks: CachePadded::default() }
    }

    fn now(&self) -> u16 {
        self.ticks.load(Relaxed) as u16
    }

    fn still_has(&self, since: u16) -> bool {
        self.now().wrapping_sub(since) < TICKS
    }

    /// Counts a visit by a datum's holder, and returns the ticks that the datum is to keep. `since` is
    /// those that it has, if the cache has the datum. They are from before the datum came in, so one
    /// that is larger than the cache is never in it.
    fn renew(&self, since: Option<u16>, bytes: u64, uncounted: &AtomicU64) -> u16 {
        let now = self.now();
        if let Some(since) = since.filter(|&since| now.wrapping_sub(since) < RENEWAL_TICKS) {
            return since;
        }
        self.take_in(bytes, uncounted);
        now
    }

    /// Counts `bytes` more. Only whole ticks are published; one worker keeps the rest in `uncounted`.
    fn take_in(&self, bytes: u64, uncounted: &AtomicU64) {
        let bytes = bytes.saturating_add(uncounted.load(Relaxed));
        if bytes < self.tick_bytes {
            return uncounted.store(bytes, Relaxed);
        }
        uncounted.store(bytes % self.tick_bytes, Relaxed);
        // Filling a cache once evicts everything, and more would only wrap the count round sooner.
        self.ticks.fetch_add((bytes / self.tick_bytes).min(TICKS.into()), Relaxed);
    }
}

#[derive(Debug)]
struct WorkerCaches {
    core: Intake,
    /// An index into [`Caches::l3s`], if the worker has an L3.
    l3: Option<usize>,
    /// For the core and for the L3, the bytes short of a whole tick. Only the worker touches them.
    uncounted: CachePadded<[AtomicU64; 2]>,
}

/// The caches of a crew. Data under [`SMALLEST_LOCATED_BYTES`] are not followed.
#[derive(Debug)]
pub struct Caches {
    workers: Vec<WorkerCaches>,
    l3s: Vec<Intake>,
    has_been_visited: AtomicBool,
}

impl Caches {
    /// Empty caches of the sizes that the crew's topology gives.
    pub fn new(crew: &Crew) -> Self {
        let topology = crew.topology();
        let l3s = topology.vps().iter().filter(|vp| vp.level == Level::L3);
        let of_worker = |worker| WorkerCaches {
            core: Intake::new(topology.cores()[crew.core(worker).0].cache_bytes, USUAL_CORE_BYTES),
            l3: topology
                .ancestors(crew.vp(worker))
                .map(|vp| topology.vp(vp))
                .find(|vp| vp.level == Level::L3)
                .map(|l3| l3.index),
            uncounted: CachePadded::default(),
        };
        Self {
            workers: crew.workers().map(of_worker).collect(),
            l3s: l3s.map(|l3| Intake::new(l3.bytes, USUAL_L3_BYTES)).collect(),
            has_been_visited: AtomicBool::new(false),
        }
    }

    /// Whether no datum has been visited yet, so that [`warmest`](Self::warmest) would find none.
    #[inline]
    pub fn are_empty(&self) -> bool {
        !self.has_been_visited.load(Relaxed)
    }

    /// The nearest cache of its holder in which a datum can still be.
    #[inline]
    pub fn find(&self, touch: Touch) -> Option<Warmth> {
        let worker = touch.holder()?;
        let caches = self.workers.get(worker.0)?;
        if caches.core.still_has(touch.core_ticks()) {
            Some(Warmth::new(worker, Level::Core))
        } else if self.l3s[caches.l3?].still_has(touch.l3_ticks()) {
            Some(Warmth::new(worker, Level::L3))
        } else {
            None
        }
    }

    /// The size of the larger of a worker's caches. No datum so large is ever found in one.
    pub fn largest_bytes(&self, worker: WorkerId) -> u64 {
        let own = &self.workers[worker.0];
        let l3 = own.l3.map_or(0, |l3| self.l3s[l3].tick_bytes);
        own.core.tick_bytes.max(l3).saturating_mul(TICKS.into())
    }

    /// Whether two workers have an L3 in common.
    pub fn share_l3(&self, a: WorkerId, b: WorkerId) -> bool {
        self.workers[a.0].l3.is_some() && self.workers[a.0].l3 == self.workers[b.0].l3
    }

    /// Counts an access of a task that `worker` is about to run. One thread at a time may call this
    /// for a worker, and only with data of at least [`SMALLEST_LOCATED_BYTES`].
    pub fn visit(&self, worker: WorkerId, datum: TouchedDatum) -> Visited {
        debug_assert!(datum.bytes >= SMALLEST_LOCATED_BYTES);
        if self.are_empty() {
            self.has_been_visited.store(true, Relaxed);
        }
        let found = self.find(datum.touch);
        let hit = match found {
            Some(found) if found.worker == worker => Some(found.level),
            Some(found) if self.share_l3(found.worker, worker) => Some(Level::L3),
            _ => None,
        };
        let own = &self.workers[worker.0];
        let l3 = own.l3.map(|l3| &self.l3s[l3]);
        let TouchedDatum { touch, bytes, writes } = datum;
        if !writes && found.is_some_and(|found| found.worker != worker) {
            own.core.take_in(bytes, &own.uncounted[0]);
            if let (None, Some(l3)) = (hit, l3) {
                l3.take_in(bytes, &own.uncounted[1]);
            }
            return Visited { hit, touch };
        }
        let in_core = if hit == Some(Level::Core) { Some(touch.core_ticks()) } else { None };
        let in_l3 = hit.map(|_| touch.l3_ticks());
        let touch = Touch::new(
            if writes { Some(worker) } else { touch.writer() },
            worker,
            own.core.renew(in_core, bytes, &own.uncounted[0]),
            l3.map_or(0, |l3| l3.renew(in_l3, bytes, &own.uncounted[1])),
        );
        Visited { hit, touch }
    }

    /// The core, or else the L3, that can still have half of a task's bytes, or most of their weight by
    /// [`Costs::weight`]. `each_datum` visits the task's accesses, and is called twice.
    pub fn warmest(&self, each_datum: impl Fn(&mut dyn FnMut(TouchedDatum))) -> Option<Warmth> {
        let each_warmth = |visit: &mut dyn FnMut(Option<Warmth>, Amount)| {
            each_datum(&mut |TouchedDatum { touch, bytes, writes }| {
                if bytes >= SMALLEST_LOCATED_BYTES {
                    visit(self.find(touch), Amount { bytes, weight: Costs::weight(bytes, writes) });
                }
            });
        };
        // Boyer and Moore's vote finds the only holder that can have a majority. A majority that
        // several holders in one L3 have between them is found if one of those leads.
        let mut leader = None;
        let mut lead = 0_u64;
        each_warmth(&mut |warmth, Amount { weight, .. }| {
            let Some(Warmth { worker, .. }) = warmth else { return };
            if leader == Some(worker) {
                lead = lead.saturating_add(weight);
            } else {
                if weight > lead {
                    leader = Some(worker);
                }
                lead = lead.abs_diff(weight);
            }
        });
        let leader = leader?;
        let mut total = Amount::default();
        let mut in_core = Amount::default();
        let mut in_l3 = Amount::default();
        each_warmth(&mut |warmth, amount| {
            total.add(amount);
            if warmth == Some(Warmth::new(leader, Level::Core)) {
                in_core.add(amount);
            }
            if warmth.is_some_and(|warmth| self.share_l3(warmth.worker, leader)) {
                in_l3.add(amount);
            }
        });
        if in_core.is_most_of(total) {
            Some(Warmth::new(leader, Level::Core))
        } else if in_l3.is_most_of(total) {
            Some(Warmth::new(leader, Level::L3))
        } else {
            None
        }
    }
}

/// Some of a task's data.
#[derive(Clone, Copy, Default)]
struct Amount {
    bytes: u64,
    weight: u64,
}

impl Amount {
    fn add(&mut self, more: Self) {
        self.bytes = self.bytes.saturating_add(more.bytes);
        self.weight = self.weight.saturating_add(more.weight);
    }

    /// By bytes, a step follows its warm input though its output is cold. By weight, an update follows
    /// its warm output though its inputs are elsewhere.
    fn is_most_of(self, total: Self) -> bool {
        self.bytes >= total.bytes.div_ceil(2) || self.weight > total.weight / 2
    }
}
