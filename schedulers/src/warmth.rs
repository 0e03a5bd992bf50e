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
    /// What the datum keeps once `holder` has read or written it.
    #[inline(always)]
    fn taken_by(self, holder: WorkerId, writes: bool, core_ticks: u16, l3_ticks: u16) -> Self {
        // A worker whose number does not fit is never remembered.
        let holder = u16::try_from(holder.0 + 1).unwrap_or(0);
        let writer = if writes { holder } else { self.0 as u16 };
        let workers = u64::from(writer) | u64::from(holder) << 16;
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

    #[inline]
    fn core_ticks(self) -> u16 {
        (self.0 >> 32) as u16
    }

    #[inline]
    fn l3_ticks(self) -> u16 {
        (self.0 >> 48) as u16
    }
}

/// What [`Visitor::visit`] found.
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

    #[inline]
    fn now(&self) -> u16 {
        self.ticks.load(Relaxed) as u16
    }

    #[inline]
    fn still_has(&self, since: u16) -> bool {
        is_within(TICKS, self.now(), since)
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
    #[inline]
    pub fn share_l3(&self, a: WorkerId, b: WorkerId) -> bool {
        self.workers[a.0].l3.is_some() && self.workers[a.0].l3 == self.workers[b.0].l3
    }

    /// Begins to count the accesses of a task that `worker` is about to run. One thread at a time may
    /// do this for a worker.
    #[inline]
    pub fn visitor(&self, worker: WorkerId) -> Visitor<'_> {
        let own = &self.workers[worker.0];
        let intake = |intake: &Intake| TaskIntake { now: intake.now(), bytes: 0 };
        let l3 = own.l3.map(|l3| intake(&self.l3s[l3]));
        Visitor { caches: self, worker, core: intake(&own.core), l3 }
    }

    fn take_in(&self, worker: WorkerId, core_cache_bytes: u64, l3_bytes: u64) {
        if self.are_empty() {
            self.has_been_visited.store(true, Relaxed);
        }
        let own = &self.workers[worker.0];
        own.core.take_in(core_cache_bytes, &own.uncounted[0]);
        if let Some(l3) = own.l3 {
            self.l3s[l3].take_in(l3_bytes, &own.uncounted[1]);
        }
    }

    /// The core, or else the L3, that can still have half of a task's bytes, or most of their weight by
    /// [`Costs::weight`]. Each of the `data` must have at least [`SMALLEST_LOCATED_BYTES`].
    #[inline]
    pub fn warmest(&self, data: &[TouchedDatum]) -> Option<Warmth> {
        // Mostly one worker holds all the data, or none does.
        let holder = data.first()?.touch.holder();
        let has_one_holder = data.iter().all(|datum| datum.touch.holder() == holder);
        let leader = if has_one_holder { holder } else { self.leading_holder(data) }?;
        let caches = self.workers.get(leader.0)?;
        let core_now = caches.core.now();
        let mut total = Amount::default();
        let mut in_core = Amount::default();
        for datum in data {
            total.add(datum);
            if datum.touch.holder() == Some(leader)
                && is_within(TICKS, core_now, datum.touch.core_ticks())
            {
                in_core.add(datum);
            }
        }
        if in_core.is_most_of(total) {
            return Some(Warmth::new(leader, Level::Core));
        }
        let mut in_l3 = Amount::default();
        for datum in data {
            if self.find(datum.touch).is_some_and(|warmth| self.share_l3(warmth.worker, leader)) {
                in_l3.add(datum);
            }
        }
        in_l3.is_most_of(total).then_some(Warmth::new(leader, Level::L3))
    }

    /// Boyer and Moore's vote finds the only holder that can have most of the warm data. A majority that
    /// several holders in one L3 have between them is found if one of those leads.
    fn leading_holder(&self, data: &[TouchedDatum]) -> Option<WorkerId> {
        let mut leader = None;
        let mut lead = 0_u64;
        for datum in data {
            let Some(Warmth { worker, .. }) = self.find(datum.touch) else { continue };
            let weight = Costs::weight(datum.bytes, datum.writes);
            if leader == Some(worker) {
                lead = lead.saturating_add(weight);
            } else {
                if weight > lead {
                    leader = Some(worker);
                }
                lead = lead.abs_diff(weight);
            }
        }
        leader
    }
}

/// Whether fewer than so many `ticks` have passed `since`.
#[inline(always)]
fn is_within(ticks: u16, now: u16, since: u16) -> bool {
    now.wrapping_sub(since) < ticks
}

/// One cache, as one task finds it.
#[derive(Debug)]
struct TaskIntake {
    /// The cache's ticks from before the task's data came in, so a datum that is larger than the cache is never in it.
    now: u16,
    /// What the task has brought in so far.
    bytes: u64,
}

impl TaskIntake {
    #[inline(always)]
    fn take_in(&mut self, bytes: u64) {
        self.bytes = self.bytes.saturating_add(bytes);
    }

    /// Counts a visit by a datum's new holder, and returns the ticks that the datum is to keep. `since` is
    /// those that it has, if the cache has the datum.
    #[inline(always)]
    fn renew(&mut self, since: Option<u16>, bytes: u64) -> u16 {
        since.filter(|&since| is_within(RENEWAL_TICKS, self.now, since)).unwrap_or_else(|| {
            self.take_in(bytes);
            self.now
        })
    }
}

/// Counts the accesses of one task.
#[derive(Debug)]
#[must_use = "the caches take the bytes in only at `finish`"]
pub struct Visitor<'a> {
    caches: &'a Caches,
    worker: WorkerId,
    core: TaskIntake,
    l3: Option<TaskIntake>,
}

impl Visitor<'_> {
    /// Counts an access to a datum of at least [`SMALLEST_LOCATED_BYTES`].
    #[inline(always)]
    pub fn visit(&mut self, datum: TouchedDatum) -> Visited {
        debug_assert!(datum.bytes >= SMALLEST_LOCATED_BYTES);
        let touch = datum.touch;
        let is_fresh = touch.holder() == Some(self.worker)
            && is_within(RENEWAL_TICKS, self.core.now, touch.core_ticks())
            && self.l3.as_ref().is_none_or(|l3| is_within(RENEWAL_TICKS, l3.now, touch.l3_ticks()))
            && (!datum.writes || touch.writer() == Some(self.worker));
        if is_fresh {
            return Visited { hit: Some(Level::Core), touch };
        }
        self.visit_changing(touch, datum.bytes, datum.writes)
    }

    /// As [`visit`](Self::visit), unless the datum has come into the worker's own caches lately.
    fn visit_changing(&mut self, touch: Touch, bytes: u64, writes: bool) -> Visited {
        let mut hit = None;
        if touch.holder() == Some(self.worker) {
            if is_within(TICKS, self.core.now, touch.core_ticks()) {
                hit = Some(Level::Core);
            } else if self.l3.as_ref().is_some_and(|l3| is_within(TICKS, l3.now, touch.l3_ticks()))
            {
                hit = Some(Level::L3);
            }
        } else if let Some(found) = self.caches.find(touch) {
            hit = self.caches.share_l3(found.worker, self.worker).then_some(Level::L3);
            if !writes {
                self.core.take_in(bytes);
                if let (None, Some(l3)) = (hit, &mut self.l3) {
                    l3.take_in(bytes);
                }
                return Visited { hit, touch };
            }
        }
        let in_core = if hit == Some(Level::Core) { Some(touch.core_ticks()) } else { None };
        let in_l3 = hit.map(|_| touch.l3_ticks());
        let touch = touch.taken_by(
            self.worker,
            writes,
            self.core.renew(in_core, bytes),
            self.l3.as_mut().map_or(0, |l3| l3.renew(in_l3, bytes)),
        );
        Visited { hit, touch }
    }

    /// Has the worker's caches take in what the task has brought.
    #[inline]
    pub fn finish(self) {
        let Self { caches, worker, core, l3 } = self;
        let l3_bytes = l3.map_or(0, |l3| l3.bytes);
        if core.bytes > 0 || l3_bytes > 0 {
            caches.take_in(worker, core.bytes, l3_bytes);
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
    #[inline(always)]
    fn add(&mut self, datum: &TouchedDatum) {
        self.bytes = self.bytes.saturating_add(datum.bytes);
        self.weight = self.weight.saturating_add(Costs::weight(datum.bytes, datum.writes));
    }

    /// By bytes, a step follows its warm input though its output is cold. By weight, an update follows
    /// its warm output though its inputs are elsewhere.
    #[inline]
    fn is_most_of(self, total: Self) -> bool {
        self.bytes >= total.bytes.div_ceil(2) || self.weight > total.weight / 2
    }
}
