//! The events of a job that are no single rank's own, in order of time.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use super::timers::NEVER;

pub(super) struct Agenda<E> {
    heap: BinaryHeap<Entry<E>>,
    added: u64,
}

struct Entry<E> {
    time: f64,
    /// Events of one time come in the order in which they were added.
    serial: u64,
    event: E,
}

impl<E> Ord for Entry<E> {
    fn cmp(&self, other: &Self) -> Ordering {
        other.time.total_cmp(&self.time).then(other.serial.cmp(&self.serial))
    }
}

impl<E> PartialOrd for Entry<E> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<E> PartialEq for Entry<E> {
    fn eq(&self, other: &Self) -> bool {
        self.serial == other.serial
    }
}

impl<E> Eq for Entry<E> {}

impl<E> Agenda<E> {
    pub(super) fn new() -> Self {
        Self { heap: BinaryHeap::new(), added: 0 }
    }

    pub(super) fn add(&mut self, time: f64, event: E) {
        self.added += 1;
        self.heap.push(Entry { time, serial: self.added, event });
    }

    pub(super) fn next_time(&self) -> f64 {
        self.heap.peek().map_or(NEVER, |entry| entry.time)
    }

    pub(super) fn take(&mut self) -> Option<E> {
        Some(self.heap.pop()?.event)
    }
}
