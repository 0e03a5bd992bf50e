//! Carries finished task blocks back to their submitter, in batches, and counts them.
//!
//! Workers push chains onto a stack; the submitter takes the whole stack at once, so a push
//! cannot be fooled by a block that left and came back. A chain is pushed before it is counted,
//! so the submitter can take every block that it has seen counted.
//!
//! The submitter may sleep until the count reaches a target. It stores the target, fences and
//! reads the count; a worker adds to the count, fences and reads the target. One fence is first,
//! so either the submitter sees enough and stays up, or the worker sees the target and wakes it.
//!
//! We rejected counting each task as it finishes: all workers would share that cache line.

use std::ptr::null_mut;

use crate::support::sync::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::support::sync::{AtomicPtr, AtomicU64, fence};

pub(crate) struct Returns<T> {
    stack: AtomicPtr<T>,
    count: AtomicU64,
    target: AtomicU64,
}

impl<T> Returns<T> {
    pub(crate) fn new() -> Self {
        let count = AtomicU64::new(0);
        let target = AtomicU64::new(u64::MAX);
        Self { stack: AtomicPtr::new(null_mut()), count, target }
    }

    /// Worker: returns a chain of `count` blocks that starts at `first`, whose last link `link`
    /// sets. Returns whether the submitter must be woken.
    pub(crate) fn give(&self, first: *mut T, count: u64, link: impl Fn(*mut T)) -> bool {
        let mut top = self.stack.load(Relaxed);
        loop {
            link(top);
            // Release: pairs with `take`.
            match self.stack.compare_exchange_weak(top, first, Release, Relaxed) {
                Ok(_) => break,
                Err(now) => top = now,
            }
        }
        // Release: pairs with `count`.
        let total = self.count.fetch_add(count, Release) + count;
        // Opposite the fence in `wake_at`.
        fence(SeqCst);
        total >= self.target.load(Relaxed)
    }

    /// Submitter: takes every block returned so far, as one chain, or null.
    pub(crate) fn take(&self) -> *mut T {
        // Acquire: pairs with `give`.
        self.stack.swap(null_mut(), Acquire)
    }

    /// How many blocks have ever been returned. All that their tasks did is visible.
    #[inline]
    pub(crate) fn count(&self) -> u64 {
        // Acquire: pairs with `give`.
        self.count.load(Acquire)
    }

    /// Submitter: asks to be woken once the count reaches `target`. It must then read the count
    /// before it sleeps.
    pub(crate) fn wake_at(&self, target: u64) {
        self.target.store(target, Relaxed);
        // Opposite the fence in `give`.
        fence(SeqCst);
    }
}
