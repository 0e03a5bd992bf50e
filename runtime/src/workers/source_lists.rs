//! Lists each worker's open sources of nested work, for other workers to steal from.
//!
//! Only a worker itself adds to its list or removes from it, in last-in, first-out order and under
//! the list's lock. A list that has a source is *marked*. A thief reads a summary of the marks without
//! a lock: their count, and a bit for each list. Both are relaxed, and change only under the lock of
//! the list in question. The owner marks its list, and whoever finds that list empty unmarks it. So a
//! busy crew writes no shared word, and once the last source has ended and been looked for, a look is
//! one load.
//!
//! What must never happen: a thief uses a source that has ended (N2 in `nested`). A thief looks at
//! sources only under the list's lock, and a source ends only after `pop` has held that lock. A stale
//! mark can therefore only make a thief lock an empty list.
//!
//! What must never happen either: a stale summary hides work from a worker that then sleeps. A source
//! is listed before it gets any work, and whoever gives it work then calls `Sleep::notify`, which
//! fences. A worker fences before its last look, which reaches [`Reach::All`]. If the notifier's fence
//! is first, the last look sees the mark, which was made or found under the lock before that fence. If
//! the worker's fence is first, the notifier sees the sleeper, and sees to it that someone looks again.
//! `kernel::protocol::sleep` has the rest of that argument.
//!
//! The dangerous moment is a thief unmarking a list just as its owner adds a source. The lock orders
//! the two. If the thief is first, the owner finds the list unmarked, and marks it again; if the owner
//! is first, the thief finds a source, and leaves the mark. Each list's subtraction from the count
//! follows its own addition, so the count is above zero while any list is marked.
//!
//! We rejected one list for all workers, whose lock every nested scope and outermost join would take;
//! and unmarking in `pop`, with which each of those would write two shared words twice.
#![forbid(unsafe_code)]

use std::ops::Range;

use crossbeam_utils::CachePadded;

use crate::support::sync::Ordering::Relaxed;
use crate::support::sync::{AtomicU64, AtomicUsize, Mutex, lock};

const BITS: usize = u64::BITS as usize;

/// An ordinary look locks at most this many lists of other workers. Not measured: it keeps a look at
/// about the cost of a look at the policy's queues.
const LISTS_PER_LOOK: usize = 4;

/// How many of the other workers' marked lists a look tries.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reach {
    /// A few. The thief's next look goes on from there.
    Few,
    /// All, as the thief must before it sleeps.
    All,
}

pub(crate) struct SourceLists<S> {
    marked_count: CachePadded<AtomicUsize>,
    /// A bit for each worker, which is set while its list is marked.
    marks: Box<[AtomicU64]>,
    by_worker: Box<[CachePadded<PerWorker<S>>]>,
}

struct PerWorker<S> {
    list: Mutex<List<S>>,
    /// The worker at whose list this worker's next look starts. No other thread uses it.
    next_victim: AtomicUsize,
}

struct List<S> {
    /// One worker's open sources, outermost first.
    sources: Vec<S>,
    is_marked: bool,
}

impl<S> SourceLists<S> {
    pub(crate) fn new(workers: usize) -> Self {
        let per_worker = |worker| PerWorker {
            list: Mutex::new(List { sources: Vec::new(), is_marked: false }),
            next_victim: AtomicUsize::new(worker),
        };
        Self {
            marked_count: CachePadded::new(AtomicUsize::new(0)),
            marks: (0..workers.div_ceil(BITS)).map(|_| AtomicU64::new(0)).collect(),
            by_worker: (0..workers).map(per_worker).map(CachePadded::new).collect(),
        }
    }

    pub(crate) fn push(&self, worker: usize, source: S) {
        let mut list = lock(&self.by_worker[worker].list);
        list.sources.push(source);
        if !list.is_marked {
            list.is_marked = true;
            self.marks[worker / BITS].fetch_or(1 << (worker % BITS), Relaxed);
            self.marked_count.fetch_add(1, Relaxed);
        }
    }

    /// Removes the worker's innermost source. No thief uses that source once this has returned.
    pub(crate) fn pop(&self, worker: usize) {
        let removed = lock(&self.by_worker[worker].list).sources.pop();
        debug_assert!(removed.is_some());
    }

    /// Whether some list may have a source. This is a hint only.
    pub(crate) fn is_any_marked(&self) -> bool {
        self.marked_count.load(Relaxed) > 0
    }

    /// Tries `steal` on one source after another until it gives work. The thief's own sources come
    /// first, from the innermost. Those of other workers follow, each from the outermost, whose work is
    /// probably the largest. A source that `is_outside` is passed over, with all those before it.
    #[inline]
    pub(crate) fn steal<W>(
        &self,
        thief: usize,
        reach: Reach,
        is_outside: impl Fn(&S) -> bool,
        steal: impl Fn(&S) -> Option<W>,
    ) -> Option<W> {
        if self.marked_count.load(Relaxed) == 0 {
            return None;
        }
        self.steal_from_marked(thief, reach, is_outside, steal)
    }

    #[inline(never)]
    fn steal_from_marked<W>(
        &self,
        thief: usize,
        reach: Reach,
        is_outside: impl Fn(&S) -> bool,
        steal: impl Fn(&S) -> Option<W>,
    ) -> Option<W> {
        if self.marks[thief / BITS].load(Relaxed) >> (thief % BITS) & 1 != 0
            && let Some(work) =
                self.search(thief, &is_outside, |sources| sources.iter().rev().find_map(&steal))
        {
            return Some(work);
        }
        let next_victim = &self.by_worker[thief].next_victim;
        let first = next_victim.load(Relaxed);
        let mut lists_left = if reach == Reach::All { usize::MAX } else { LISTS_PER_LOOK };
        for mut victims in [first..self.by_worker.len(), 0..first] {
            while let Some(victim) = self.first_marked(victims.clone()) {
                victims.start = victim + 1;
                if victim == thief {
                    continue;
                }
                let work =
                    self.search(victim, &is_outside, |sources| sources.iter().find_map(&steal));
                lists_left -= 1;
                if work.is_some() || lists_left == 0 {
                    // After a success, the next search starts among the thief's neighbours again.
                    next_victim.store(if work.is_some() { thief } else { victim + 1 }, Relaxed);
                    return work;
                }
            }
        }
        None
    }

    /// The first of the `workers` whose list seems to be marked.
    #[inline]
    fn first_marked(&self, mut workers: Range<usize>) -> Option<usize> {
        while !workers.is_empty() {
            let bits = self.marks[workers.start / BITS].load(Relaxed) >> (workers.start % BITS);
            if bits != 0 {
                let worker = workers.start + bits.trailing_zeros() as usize;
                return Some(worker).filter(|worker| workers.contains(worker));
            }
            workers.start = (workers.start + 1).next_multiple_of(BITS);
        }
        None
    }

    /// Calls `search` under the lock of the worker's list, with the sources after the innermost one that
    /// `is_outside`. An empty list is unmarked.
    fn search<W>(
        &self,
        worker: usize,
        is_outside: impl Fn(&S) -> bool,
        search: impl FnOnce(&[S]) -> Option<W>,
    ) -> Option<W> {
        let mut list = lock(&self.by_worker[worker].list);
        if list.sources.is_empty() && list.is_marked {
            list.is_marked = false;
            self.marks[worker / BITS].fetch_and(!(1 << (worker % BITS)), Relaxed);
            self.marked_count.fetch_sub(1, Relaxed);
        }
        search(list.sources.rsplit(is_outside).next()?)
    }

    /// How many lists are marked.
    #[cfg(test)]
    #[allow(dead_code, reason = "only the loom models ask")]
    pub(crate) fn marked_count(&self) -> usize {
        self.marked_count.load(Relaxed)
    }
}
