//! Lists each worker's open sources of nested work, for other workers to steal from.
//!
//! Only a worker itself adds to its list or removes from it, in last-in, first-out order and under
//! the list's lock. A thief reads two hints without the lock: whether any list has ever been used, and
//! each list's length. Both are relaxed.
//!
//! What must never happen: a thief uses a source that has ended (N2 in `nested`). A thief looks at
//! sources only under the list's lock, and a source ends only after `pop` has held that lock. A stale
//! length can therefore only make a thief lock an empty list.
//!
//! What must never happen either: a stale hint hides work from a worker that then sleeps. A source is
//! listed before it gets any work, and whoever gives it work then calls `Sleep::notify`, which fences.
//! A worker fences before its last look. If the notifier's fence is first, the last look sees the hints
//! that were written, or read, before that fence; and the length stays above zero for as long as the
//! source is listed. If the worker's fence is first, the notifier sees the sleeper, and sees to it that
//! someone looks again. `kernel::protocol::sleep` has the rest of that argument.
//!
//! We rejected one list for all workers, whose lock every nested scope and outermost join would take.
#![forbid(unsafe_code)]

use crossbeam_utils::CachePadded;

use crate::support::sync::Ordering::Relaxed;
use crate::support::sync::{AtomicBool, AtomicUsize, Mutex, lock};

pub(crate) struct SourceLists<S> {
    /// Spares a program that never nests the look at every list.
    ever_used: AtomicBool,
    by_worker: Box<[CachePadded<List<S>>]>,
}

/// One worker's open sources, outermost first.
struct List<S> {
    /// The length of `sources`, for reading without the lock.
    len: AtomicUsize,
    sources: Mutex<Vec<S>>,
}

impl<S> List<S> {
    fn change(&self, change: impl FnOnce(&mut Vec<S>)) {
        let mut sources = lock(&self.sources);
        change(&mut sources);
        self.len.store(sources.len(), Relaxed);
    }

    /// Calls `search` under the list's lock, unless the list seems to be empty. It gets the sources after
    /// the innermost one that `is_outside`.
    fn search<W>(
        &self,
        is_outside: impl Fn(&S) -> bool,
        search: impl FnOnce(&[S]) -> Option<W>,
    ) -> Option<W> {
        if self.len.load(Relaxed) == 0 {
            return None;
        }
        search(lock(&self.sources).rsplit(is_outside).next()?)
    }
}

impl<S> SourceLists<S> {
    pub(crate) fn new(workers: usize) -> Self {
        let list = |_| List { len: AtomicUsize::new(0), sources: Mutex::new(Vec::new()) };
        let by_worker = (0..workers).map(list).map(CachePadded::new).collect();
        Self { ever_used: AtomicBool::new(false), by_worker }
    }

    pub(crate) fn push(&self, worker: usize, source: S) {
        // Storing only a change keeps the flag's cache line shared.
        if !self.ever_used.load(Relaxed) {
            self.ever_used.store(true, Relaxed);
        }
        self.by_worker[worker].change(|sources| sources.push(source));
    }

    /// Removes the worker's innermost source. No thief uses that source once this has returned.
    pub(crate) fn pop(&self, worker: usize) {
        self.by_worker[worker].change(|sources| {
            debug_assert!(!sources.is_empty());
            sources.pop();
        });
    }

    /// Tries `steal` on one source after another until it gives work. The thief's own sources come
    /// first, from the innermost. Those of each other worker follow, from the outermost, whose work is
    /// probably the largest. A source that `is_outside` is passed over, with all those before it.
    #[inline]
    pub(crate) fn steal<W>(
        &self,
        thief: usize,
        is_outside: impl Fn(&S) -> bool,
        steal: impl Fn(&S) -> Option<W>,
    ) -> Option<W> {
        if !self.ever_used.load(Relaxed) {
            return None;
        }
        let (before, rest) = self.by_worker.split_at(thief);
        let (own, after) = rest.split_first()?;
        if let Some(work) = own.search(&is_outside, |sources| sources.iter().rev().find_map(&steal))
        {
            return Some(work);
        }
        let mut others = after.iter().chain(before.iter().rev());
        others.find_map(|list| list.search(&is_outside, |sources| sources.iter().find_map(&steal)))
    }
}
