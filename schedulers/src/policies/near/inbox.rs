//! The tasks that other threads have sent to one worker.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crossbeam_deque::Worker;

use crate::operation::Observe;

/// The most tasks that the owner takes under one lock. They must fit in a deque that has not grown.
const BATCH_TASKS: usize = 32;

/// The owner takes the oldest task and a thief the newest, so a run of neighbouring tasks is worked
/// on from both ends.
pub(super) struct Inbox<T> {
    /// The length of `tasks`, for reading without the lock. Relaxed: a summary's fence, or else the
    /// runtime's, comes between a push and any search that must find it.
    len: AtomicUsize,
    tasks: Mutex<VecDeque<T>>,
}

impl<T: Observe> Inbox<T> {
    pub(super) fn new() -> Self {
        Self { len: AtomicUsize::new(0), tasks: Mutex::default() }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        // The length is on the lock's cache line.
        T::reading(&self.tasks);
        self.len.load(Relaxed)
    }

    pub(super) fn push(&self, task: T) {
        let mut tasks = T::lock(&self.tasks);
        tasks.push_back(task);
        self.len.store(tasks.len(), Relaxed);
    }

    /// Takes the oldest task, and moves some more to the owner's `deque`, from which they come out in
    /// the order that they were sent.
    pub(super) fn take_batch(&self, deque: &Worker<T>) -> Option<T> {
        let mut tasks = T::lock(&self.tasks);
        let oldest = tasks.pop_front()?;
        let more = (tasks.len() / 2).min(BATCH_TASKS - 1);
        for task in tasks.drain(..more).rev() {
            deque.push(task);
        }
        self.len.store(tasks.len(), Relaxed);
        Some(oldest)
    }

    pub(super) fn take_newest(&self) -> Option<T> {
        if self.len() == 0 {
            return None;
        }
        let mut tasks = T::lock(&self.tasks);
        let newest = tasks.pop_back();
        self.len.store(tasks.len(), Relaxed);
        newest
    }
}
