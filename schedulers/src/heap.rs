//! Heaps of tasks by priority.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering::Relaxed};

use crossbeam_utils::CachePadded;

use crate::sync::lock;

/// Gives out the highest priority first, and equal ones in the order that they came.
pub(crate) struct Heap<T> {
    entries: BinaryHeap<Entry<T>>,
    /// How many tasks have been pushed, which numbers them.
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
        self.entries.push(Entry { priority, arrival: self.arrivals, task });
    }

    pub(crate) fn pop(&mut self) -> Option<T> {
        self.entries.pop().map(|entry| entry.task)
    }

    /// The first task's priority.
    pub(crate) fn best(&self) -> Option<i64> {
        self.entries.peek().map(|entry| entry.priority)
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }
}

/// How many of a scheduler's shared heaps hold urgent (positive) tasks, and how many hold any.
///
/// Every search reads these counts, and they change only when a heap enters or leaves a class. They
/// are relaxed, as is each heap's `best`: the runtime fences between a push and its wake-up, and
/// before a worker's last search, so the last search sees both the count and the heap's `best`.
#[derive(Default)]
pub(crate) struct HeapCounts {
    urgent: CachePadded<AtomicUsize>,
    occupied: CachePadded<AtomicUsize>,
}

impl HeapCounts {
    #[inline]
    pub(crate) fn any_urgent(&self) -> bool {
        self.urgent.load(Relaxed) > 0
    }

    #[inline]
    pub(crate) fn any(&self) -> bool {
        self.occupied.load(Relaxed) > 0
    }
}

/// A heap for priorities other than zero, whose best priority can be read without its lock.
pub(crate) struct SharedHeap<T> {
    /// The first task's priority, or zero when there is none. Only the holder of the lock writes it.
    best: CachePadded<AtomicI64>,
    heap: Mutex<Heap<T>>,
}

impl<T> SharedHeap<T> {
    pub(crate) fn new() -> Self {
        Self { best: CachePadded::default(), heap: Mutex::default() }
    }

    /// The first task's priority, which another thread may be changing.
    pub(crate) fn best(&self) -> Option<i64> {
        let priority = self.best.load(Relaxed);
        (priority != 0).then_some(priority)
    }

    pub(crate) fn push(&self, priority: i64, task: T, counts: &HeapCounts) {
        debug_assert_ne!(priority, 0, "zero stands for an empty heap");
        let mut heap = lock(&self.heap);
        heap.push(priority, task);
        self.publish(&heap, counts);
    }

    /// Takes the first task, unless its priority is below `floor`.
    pub(crate) fn pop(&self, floor: i64, counts: &HeapCounts) -> Option<T> {
        let mut heap = lock(&self.heap);
        if heap.best()? < floor {
            return None;
        }
        let task = heap.pop();
        self.publish(&heap, counts);
        task
    }

    /// Brings `best` and `counts` up to date with `heap`, whose lock the caller holds.
    fn publish(&self, heap: &Heap<T>, counts: &HeapCounts) {
        let old = self.best.load(Relaxed);
        let new = heap.best().unwrap_or(0);
        if new == old {
            return;
        }
        self.best.store(new, Relaxed);
        let recount = |count: &AtomicUsize, was_counted: bool, is_counted: bool| {
            if is_counted && !was_counted {
                count.fetch_add(1, Relaxed);
            } else if was_counted && !is_counted {
                count.fetch_sub(1, Relaxed);
            }
        };
        recount(&counts.urgent, old > 0, new > 0);
        recount(&counts.occupied, old != 0, new != 0);
    }
}

/// A task in a heap. The greater entry comes out first.
struct Entry<T> {
    priority: i64,
    arrival: u64,
    task: T,
}

impl<T> Ord for Entry<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.priority, Reverse(self.arrival)).cmp(&(other.priority, Reverse(other.arrival)))
    }
}

impl<T> PartialOrd for Entry<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T> PartialEq for Entry<T> {
    fn eq(&self, other: &Self) -> bool {
        self.priority == other.priority && self.arrival == other.arrival
    }
}

impl<T> Eq for Entry<T> {}
