//! A heap for each worker, and the search for the best task among them all.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use crossbeam_utils::CachePadded;
use neardag_topology::WorkerId;

use super::summary::{Highest, NOTHING, Summary};
use super::tree::{Tree, Vertex};
use crate::heap::Heap;
use crate::operation::Observe;

struct SharedHeap<T> {
    /// The first task's value, for reading without the lock. Only the holder of the lock writes it.
    /// Relaxed: the summary's fence comes between a push and any search that must find it.
    best: AtomicI64,
    tasks: Mutex<Heap<T>>,
}

/// A priority as a summary holds it. The lowest stands for an empty heap there.
fn value_of(priority: i64) -> i64 {
    priority.max(NOTHING + 1)
}

pub(super) struct Heaps<T> {
    /// By worker.
    heaps: Vec<CachePadded<SharedHeap<T>>>,
    summary: Summary<T>,
}

impl<T: Observe> Heaps<T> {
    pub(super) fn new(tree: &Arc<Tree>, workers: usize) -> Self {
        let heap = |_| SharedHeap { best: AtomicI64::new(NOTHING), tasks: Mutex::default() };
        let heaps = (0..workers).map(heap).map(CachePadded::new).collect();
        Self { heaps, summary: Summary::new(tree) }
    }

    /// Whether any heap may have a task whose priority is above `floor`.
    #[inline(always)]
    pub(super) fn may_exceed(&self, floor: i64) -> bool {
        self.summary.ceiling(Tree::ROOT) > floor
    }

    pub(super) fn push(&self, worker: WorkerId, priority: i64, task: T) {
        let heap = &self.heaps[worker.0];
        let value = value_of(priority);
        let mut tasks = T::lock(&heap.tasks);
        tasks.push(priority, task);
        if value > heap.best.load(Relaxed) {
            heap.best.store(value, Relaxed);
        }
        drop(tasks);
        self.summary.raise(worker, value);
    }

    #[inline]
    pub(super) fn best_of(&self, worker: WorkerId) -> i64 {
        let heap = &self.heaps[worker.0];
        // The value is on the lock's cache line.
        T::reading(&heap.tasks);
        heap.best.load(Relaxed)
    }

    /// The nearest heap to `thief`, under `top`, that has the best priority above `floor`. The thief's
    /// own heap must be under `top`.
    #[inline]
    pub(super) fn best(&self, top: Vertex, thief: WorkerId, floor: i64) -> Highest {
        let mut best = Highest { value: floor, worker: None };
        if !self.may_exceed(floor) {
            return best;
        }
        let own = self.best_of(thief);
        if own > floor {
            best = Highest { value: own, worker: Some(thief) };
        }
        self.summary.improve(&mut best, top, thief, &|worker| self.best_of(worker));
        best
    }

    /// Takes the first task of the heap of `worker`, if its priority is above `floor`.
    pub(super) fn pop(&self, worker: WorkerId, floor: i64) -> Option<T> {
        let heap = &self.heaps[worker.0];
        let mut tasks = T::lock(&heap.tasks);
        if value_of(tasks.best()?) <= floor {
            return None;
        }
        let task = tasks.pop();
        heap.best.store(tasks.best().map_or(NOTHING, value_of), Relaxed);
        task
    }
}
