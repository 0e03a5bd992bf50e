//! Decides which *segments*, the equal pieces of a spill file, are in memory. There is no I/O, thread or clock.
//!
//! A segment is *pinned* while a task uses it, and *idle* if it is in memory otherwise. Each submitted task
//! has a ticket, and a segment's next use is the least ticket of the tasks that will use it. The idle segment
//! whose next use is farthest leaves first, which is the best that can be done if tasks run in order.
//!
//! **No overshoot.** Once `poll_eviction` has nothing left, the segments in memory are within the limit, or
//! are all pinned. **No deadlock.** Nothing ever waits for a segment. **No thrashing.** A segment is read ahead
//! only in the place of one whose next use is later.
#![forbid(unsafe_code)]

use std::cmp::Reverse;
use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

/// A task's place in the order of submission.
pub(crate) type Ticket = u64;

const NEVER: Ticket = Ticket::MAX;
/// At most one segment in this many is one that has been read ahead and not used yet. Each takes the place
/// of one that would have had to be read later, so reading further ahead reads more in all.
const READ_AHEAD_SHARE: usize = 8;

#[derive(Clone, Copy, Default, PartialEq)]
enum Presence {
    /// The segment has never been used, so the disk has nothing of it.
    #[default]
    Fresh,
    OnDisk,
    ReadAhead,
    Clean,
    Dirty,
}

#[derive(Default)]
struct Segment {
    presence: Presence,
    pins: u32,
    uses: BTreeSet<Ticket>,
    /// The pager's clock when the segment was last unpinned.
    last_use: u64,
}

/// The least key leaves first: the farthest next use, then the oldest last one; and last the segment's number.
type IdleKey = (Reverse<Ticket>, u64, usize);

impl Segment {
    fn is_resident(&self) -> bool {
        !matches!(self.presence, Presence::Fresh | Presence::OnDisk)
    }

    fn idle_key(&self, number: usize) -> Option<IdleKey> {
        let next_use = self.uses.first().copied().unwrap_or(NEVER);
        (self.is_resident() && self.pins == 0).then_some((Reverse(next_use), self.last_use, number))
    }

    fn wanted_key(&self, number: usize) -> Option<(Ticket, usize)> {
        Some((*self.uses.first().filter(|_| self.presence == Presence::OnDisk)?, number))
    }
}

/// A segment that is to leave memory.
pub(super) struct Eviction {
    pub(super) segment: usize,
    pub(super) is_dirty: bool,
}

/// Each is a number of segments.
#[derive(Clone, Copy, Default)]
pub(super) struct Counts {
    pub(super) resident: usize,
    pub(super) peak: usize,
    pub(super) evicted: usize,
    pub(super) written: usize,
    pub(super) read_ahead: usize,
    pub(super) missed: usize,
}

#[derive(Default)]
pub(super) struct Pager {
    limit: usize,
    segments: FxHashMap<usize, Segment>,
    idle: BTreeSet<IdleKey>,
    /// The segments on the disk that some task will use, by their next use.
    wanted: BTreeSet<(Ticket, usize)>,
    /// How many segments have been read ahead, and not used yet.
    ahead: usize,
    clock: u64,
    pub(super) counts: Counts,
}

impl Pager {
    /// For a memory of `limit` segments.
    pub(super) fn new(limit: usize) -> Self {
        Self { limit, ..Self::default() }
    }

    /// The only way to change a segment, so that the orders and the totals always follow.
    fn change<R>(&mut self, number: usize, change: impl FnOnce(&mut Segment) -> R) -> R {
        let segment = self.segments.entry(number).or_default();
        let keys = |segment: &Segment| (segment.idle_key(number), segment.wanted_key(number));
        let before = keys(segment);
        self.counts.resident -= usize::from(segment.is_resident());
        self.ahead -= usize::from(segment.presence == Presence::ReadAhead);
        let result = change(segment);
        self.counts.resident += usize::from(segment.is_resident());
        self.ahead += usize::from(segment.presence == Presence::ReadAhead);
        let after = keys(segment);
        if before != after {
            if let Some(key) = before.0 {
                self.idle.remove(&key);
            }
            if let Some(key) = before.1 {
                self.wanted.remove(&key);
            }
            self.idle.extend(after.0);
            self.wanted.extend(after.1);
        }
        result
    }

    pub(super) fn is_resident(&self, segment: usize) -> bool {
        self.segments.get(&segment).is_some_and(Segment::is_resident)
    }

    /// A task that will use a segment has been submitted.
    pub(super) fn expect(&mut self, segment: usize, ticket: Ticket) {
        self.change(segment, |segment| segment.uses.insert(ticket));
    }

    /// A task that was expected to use a segment has started, or never will.
    pub(super) fn withdraw(&mut self, segment: usize, ticket: Ticket) {
        self.change(segment, |segment| {
            segment.uses.remove(&ticket);
            if segment.presence == Presence::ReadAhead {
                segment.presence = Presence::Clean;
            }
        });
    }

    /// A segment is in use from now on. Returns whether it has to come into memory.
    pub(super) fn pin(&mut self, segment: usize, writes: bool) -> bool {
        let before = self.change(segment, |segment| {
            segment.pins += 1;
            let is_dirty = writes || segment.presence == Presence::Dirty;
            std::mem::replace(
                &mut segment.presence,
                if is_dirty { Presence::Dirty } else { Presence::Clean },
            )
        });
        self.counts.missed += usize::from(before == Presence::OnDisk);
        matches!(before, Presence::Fresh | Presence::OnDisk)
    }

    pub(super) fn unpin(&mut self, segment: usize) {
        self.clock += 1;
        let now = self.clock;
        self.change(segment, |segment| {
            segment.pins -= 1;
            segment.last_use = now;
        });
    }

    /// The next segment to leave memory. Call it until there is none, after any other call.
    pub(super) fn poll_eviction(&mut self) -> Option<Eviction> {
        let victim = self.idle.first().filter(|_| self.counts.resident > self.limit);
        let Some(&(.., segment)) = victim else {
            self.counts.peak = self.counts.peak.max(self.counts.resident);
            return None;
        };
        let before = self
            .change(segment, |segment| std::mem::replace(&mut segment.presence, Presence::OnDisk));
        let is_dirty = before == Presence::Dirty;
        self.counts.evicted += 1;
        self.counts.written += usize::from(is_dirty);
        Some(Eviction { segment, is_dirty })
    }

    /// The segment that [`start_reading`](Self::start_reading) would give.
    pub(super) fn next_to_read(&self) -> Option<usize> {
        let &(next_use, segment) = self.wanted.first()?;
        let has_room = self.counts.resident < self.limit
            || self.counts.resident == self.limit
                && self
                    .idle
                    .first()
                    .is_some_and(|&(Reverse(victims_use), ..)| victims_use > next_use);
        (has_room && self.ahead < self.limit.div_ceil(READ_AHEAD_SHARE)).then_some(segment)
    }

    /// Pins the segment that is best read ahead now, if any is.
    pub(super) fn start_reading(&mut self) -> Option<usize> {
        let number = self.next_to_read()?;
        self.change(number, |segment| {
            segment.pins += 1;
            segment.presence = Presence::ReadAhead;
        });
        self.counts.read_ahead += 1;
        Some(number)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use fastrand::Rng;

    use super::*;

    /// A memory and a disk that do as the pager says, and check it.
    #[derive(Default)]
    struct Model {
        /// By segment in memory, whether it has been changed since it was last written out.
        memory: BTreeMap<usize, bool>,
        waiting: BTreeMap<Ticket, Vec<(usize, bool)>>,
        running: Vec<Vec<(usize, bool)>>,
    }

    impl Model {
        fn next_use(&self, segment: usize) -> Ticket {
            let mut users =
                self.waiting.iter().filter(|(_, uses)| uses.iter().any(|used| used.0 == segment));
            users.next().map_or(NEVER, |(&ticket, _)| ticket)
        }

        fn is_pinned(&self, segment: usize) -> bool {
            self.running.iter().flatten().any(|used| used.0 == segment)
        }

        fn evict(&mut self, pager: &mut Pager) {
            while let Some(Eviction { segment, is_dirty }) = pager.poll_eviction() {
                assert!(!self.is_pinned(segment), "a segment in use has left");
                assert_eq!(self.memory.remove(&segment), Some(is_dirty), "a change was lost");
                let mut idle = self.memory.keys().filter(|&&other| !self.is_pinned(other));
                assert!(idle.all(|&other| self.next_use(other) <= self.next_use(segment)));
            }
            assert!(
                self.memory.len() <= pager.limit
                    || self.memory.keys().all(|&own| self.is_pinned(own))
            );
            assert_eq!(self.memory.len(), pager.counts.resident);
        }
    }

    fn case(seed: u64) -> Counts {
        let mut rng = Rng::with_seed(seed);
        let mut pager = Pager::new(rng.usize(1..10));
        let mut model = Model::default();
        let mut tickets = 0..rng.u64(1..60);
        while !(tickets.is_empty() && model.waiting.is_empty() && model.running.is_empty()) {
            match rng.u8(..5) {
                0 | 1 => {
                    let Some(ticket) = tickets.next() else { continue };
                    let uses =
                        Vec::from_iter((0..rng.u8(1..4)).map(|_| (rng.usize(..16), rng.bool())));
                    uses.iter().for_each(|used| pager.expect(used.0, ticket));
                    model.waiting.insert(ticket, uses);
                }
                2 if model.running.len() < 3 => {
                    // Tasks start a little out of order, and one in eight is skipped.
                    let Some(&ticket) = model.waiting.keys().take(rng.usize(1..4)).next_back()
                    else {
                        continue;
                    };
                    let uses = model.waiting.remove(&ticket).unwrap();
                    uses.iter().for_each(|used| pager.withdraw(used.0, ticket));
                    if rng.u8(..8) > 0 {
                        for &(segment, writes) in &uses {
                            assert_eq!(
                                pager.pin(segment, writes),
                                !model.memory.contains_key(&segment)
                            );
                            *model.memory.entry(segment).or_default() |= writes;
                        }
                        model.running.push(uses);
                    }
                }
                3 if !model.running.is_empty() => {
                    let uses = model.running.swap_remove(rng.usize(..model.running.len()));
                    uses.iter().for_each(|used| pager.unpin(used.0));
                }
                _ => {
                    let mut reads = 0;
                    while let Some(segment) = pager.start_reading() {
                        assert!(
                            model.next_use(segment) != NEVER
                                && model.memory.insert(segment, false).is_none()
                        );
                        pager.unpin(segment);
                        model.evict(&mut pager);
                        reads += 1;
                        assert!(reads <= 16, "segments are read in each other's place");
                    }
                }
            }
            model.evict(&mut pager);
        }
        assert!(
            pager.wanted.is_empty() && pager.ahead == 0 && pager.idle.len() == model.memory.len()
        );
        pager.counts
    }

    #[test]
    fn ten_thousand_graphs_never_overshoot_thrash_or_lose_a_change() {
        let counts = Vec::from_iter((0..10_000).map(case));
        let total = |count: fn(&Counts) -> usize| counts.iter().map(count).sum::<usize>();
        let totals =
            [total(|own| own.written), total(|own| own.read_ahead), total(|own| own.missed)];
        assert!(totals.iter().all(|&total| total > 10_000), "{totals:?}");
    }
}
