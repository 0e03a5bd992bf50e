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

    pub(crate) fn count_steal(&self, level: Level) {
        add(&self.steals[level as usize], 1);
    }
}
