//! Heaps of tasks by priority.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering::Relaxed};

use crossbeam_utils::CachePadded;

use crate::policies::lock;

/// Gives out the highest priority first, and equal ones in the order that they came.
pub(crate) struct Heap<T> {
    entries: BinaryHeap<Entry<T>>,
    arrivals: u64,
}

impl<T> Default for Heap<T> {
    fn default() -> Self {
        Self { entries: BinaryHeap::new(), arrivals: 0 }
    }
}

impl<T> Heap<T> {
    pub(crate) fn push(&mut self, priority: i64, task: T) {
        self.arrivals += 1;
        self.entries.push(Entry { key: (priority, Reverse(self.arrivals)), task });
    }

    pub(crate) fn pop(&mut self) -> Option<T> {
        self.entries.pop().map(|entry| entry.task)
    }

    /// The first task's priority.
    pub(crate) fn best(&self) -> Option<i64> {
        self.entries.peek().map(|entry| entry.key.0)
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }
}

/// How many of a scheduler's shared heaps hold urgent (positive) tasks, and how many hold any.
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

/// A heap for priorities other than zero, whose best can be read without its lock.
pub(crate) struct SharedHeap<T> {
    /// The first task's priority, or zero when there is none.
    best: CachePadded<AtomicI64>,
    heap: Mutex<Heap<T>>,
}

impl<T> SharedHeap<T> {
    pub(crate) fn new() -> Self {
        Self { best: CachePadded::default(), heap: Mutex::default() }
    }

    pub(crate) fn best(&self) -> Option<i64> {
        Some(self.best.load(Relaxed)).filter(|&priority| priority != 0)
    }

    pub(crate) fn push(&self, priority: i64, task: T, census: &Census) {
        let mut heap = lock(&self.heap);
        heap.push(priority, task);
        self.publish(&heap, census);
    }

    /// Takes the first task, unless its priority is below `floor`.
    pub(crate) fn pop(&self, floor: i64, census: &Census) -> Option<T> {
        let mut heap = lock(&self.heap);
        heap.best().filter(|&best| best >= floor)?;
        let task = heap.pop();
        self.publish(&heap, census);
        task
    }

    fn publish(&self, heap: &Heap<T>, census: &Census) {
        let (old, new) = (self.best.load(Relaxed), heap.best().unwrap_or(0));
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
