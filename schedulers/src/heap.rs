//! A shared heap of tasks by priority, whose best priority can be read without its lock.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;
use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crossbeam_utils::CachePadded;

use crate::Task;

/// How many of a scheduler's heaps hold urgent (positive) tasks, and how many hold any.
///
/// Every pick reads this, and it changes only when a heap enters or leaves a class. Like each
/// heap's `best`, it is relaxed: the runtime fences between a push and its wake-up, and before a
/// worker's last search, so that search sees both.
#[derive(Default)]
pub(crate) struct Census {
    urgent: CachePadded<AtomicUsize>,
    occupied: CachePadded<AtomicUsize>,
}

impl Census {
    #[inline]
    pub(crate) fn any_urgent(&self) -> bool {
        self.urgent.load(Relaxed) > 0
    }

    #[inline]
    pub(crate) fn any(&self) -> bool {
        self.occupied.load(Relaxed) > 0
    }
}

/// Holds tasks whose priority is not zero; equal priorities leave in the order that they came.
pub(crate) struct Heap<T> {
    /// The first task's priority, or zero when there is none.
    best: CachePadded<AtomicI64>,
    inner: Mutex<Inner<T>>,
}

struct Inner<T> {
    entries: BinaryHeap<Entry<T>>,
    arrivals: u64,
}

impl<T: Task> Heap<T> {
    pub(crate) fn new() -> Self {
        let inner = Inner { entries: BinaryHeap::new(), arrivals: 0 };
        Self { best: CachePadded::default(), inner: Mutex::new(inner) }
    }

    pub(crate) fn best(&self) -> Option<i64> {
        Some(self.best.load(Relaxed)).filter(|&priority| priority != 0)
    }

    pub(crate) fn push(&self, task: T, census: &Census) {
        let mut inner = self.lock();
        inner.arrivals += 1;
        let key = (task.priority(), Reverse(inner.arrivals));
        inner.entries.push(Entry { key, task });
        self.publish(&inner, census);
    }

    /// Takes the first task, unless its priority is below `floor`.
    pub(crate) fn pop(&self, floor: i64, census: &Census) -> Option<T> {
        let mut inner = self.lock();
        inner.entries.peek().filter(|entry| entry.key.0 >= floor)?;
        let entry = inner.entries.pop()?;
        self.publish(&inner, census);
        Some(entry.task)
    }

    fn lock(&self) -> MutexGuard<'_, Inner<T>> {
        self.inner.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn publish(&self, inner: &Inner<T>, census: &Census) {
        let new = inner.entries.peek().map_or(0, |entry| entry.key.0);
        let old = self.best.load(Relaxed);
        if new == old {
            return;
        }
        self.best.store(new, Relaxed);
        let recount = |count: &AtomicUsize, was, is| match (was, is) {
            (false, true) => _ = count.fetch_add(1, Relaxed),
            (true, false) => _ = count.fetch_sub(1, Relaxed),
            _ => {}
        };
        recount(&census.urgent, old > 0, new > 0);
        recount(&census.occupied, old != 0, new != 0);
    }
}

struct Entry<T> {
    key: (i64, Reverse<u64>),
    task: T,
}

impl<T> Ord for Entry<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.key.cmp(&other.key)
    }
}

impl<T> PartialOrd for Entry<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T> PartialEq for Entry<T> {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key
    }
}

impl<T> Eq for Entry<T> {}
