//! What each worker counts, on a cache line of its own, for other threads to read.
//!
//! These few counts are always kept, so they are plain stores and not calls of an observer.
#![forbid(unsafe_code)]

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64};

use neardag_topology::Level;

use super::node::Node;

/// Written by one worker only, so counting needs no atomic addition.
#[derive(Default)]
pub(crate) struct Counters {
    tasks: AtomicU64,
    /// The task whose body the worker is in, or null.
    running: AtomicPtr<Node>,
    local_bytes: AtomicU64,
    remote_bytes: AtomicU64,
    unplaced_bytes: AtomicU64,
    core_cache_bytes: AtomicU64,
    l3_bytes: AtomicU64,
    cold_bytes: AtomicU64,
    tasks_on_writer: AtomicU64,
    tasks_off_writer: AtomicU64,
    steals: [AtomicU64; Level::ALL.len()],
}

#[inline]
fn add(counter: &AtomicU64, amount: u64) {
    counter.store(counter.load(Relaxed).wrapping_add(amount), Relaxed);
}

impl Counters {
    pub(crate) fn tasks(&self) -> u64 {
        self.tasks.load(Relaxed)
    }

    pub(crate) fn local_bytes(&self) -> u64 {
        self.local_bytes.load(Relaxed)
    }

    pub(crate) fn remote_bytes(&self) -> u64 {
        self.remote_bytes.load(Relaxed)
    }

    pub(crate) fn unplaced_bytes(&self) -> u64 {
        self.unplaced_bytes.load(Relaxed)
    }

    pub(crate) fn core_cache_bytes(&self) -> u64 {
        self.core_cache_bytes.load(Relaxed)
    }

    pub(crate) fn l3_bytes(&self) -> u64 {
        self.l3_bytes.load(Relaxed)
    }

    pub(crate) fn cold_bytes(&self) -> u64 {
        self.cold_bytes.load(Relaxed)
    }

    pub(crate) fn tasks_on_writer(&self) -> u64 {
        self.tasks_on_writer.load(Relaxed)
    }

    pub(crate) fn tasks_off_writer(&self) -> u64 {
        self.tasks_off_writer.load(Relaxed)
    }

    pub(crate) fn steals(&self, level: Level) -> u64 {
        self.steals[level as usize].load(Relaxed)
    }

    pub(crate) fn running(&self) -> *mut Node {
        // Acquire: pairs with `set_running`, so that the task's name can be read.
        self.running.load(Acquire)
    }

    #[inline]
    pub(crate) fn set_running(&self, task: *mut Node) {
        // Release: pairs with `running`.
        self.running.store(task, Release);
    }

    #[inline]
    pub(crate) fn count_task(&self) {
        add(&self.tasks, 1);
    }

    #[inline]
    pub(crate) fn count_local(&self, bytes: u64) {
        add(&self.local_bytes, bytes);
    }

    pub(crate) fn count_remote(&self, bytes: u64) {
        add(&self.remote_bytes, bytes);
    }

    pub(crate) fn count_unplaced(&self, bytes: u64) {
        add(&self.unplaced_bytes, bytes);
    }

    /// Counts bytes by the nearest of the worker's caches that had them.
    #[inline]
    pub(crate) fn count_cached(&self, hit: Option<Level>, bytes: u64) {
        let counter = match hit {
            Some(Level::Core) => &self.core_cache_bytes,
            Some(_) => &self.l3_bytes,
            None => &self.cold_bytes,
        };
        add(counter, bytes);
    }

    /// Counts a task whose input some worker has written.
    #[inline]
    pub(crate) fn count_input(&self, is_own: bool) {
        add(if is_own { &self.tasks_on_writer } else { &self.tasks_off_writer }, 1);
    }

    pub(crate) fn count_steal(&self, level: Level) {
        add(&self.steals[level as usize], 1);
    }
}
