//! Heaps of tasks by priority.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;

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
