//! The atomics and locks of the modules that have a loom model.
//!
//! `tests/loom` compiles those modules against a version of this module that comes from loom.

pub(crate) use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};
pub(crate) use std::sync::atomic::{Ordering, fence};
pub(crate) use std::sync::{Condvar, Mutex};
use std::sync::{MutexGuard, PoisonError};

/// Successors that a task's own block holds, chosen to fill its first cache line.
pub(crate) const INLINE_EDGES: usize = 4;
/// Successors in each further chunk, chosen to fill two cache lines.
pub(crate) const CHUNK_EDGES: usize = 14;

/// Locks `mutex`. None of our mutexes guards state that a panic could leave half changed.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    #[cfg(test)]
    LOCKS_TAKEN.set(LOCKS_TAKEN.get() + 1);
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
thread_local! {
    /// How often this thread has called [`lock`].
    pub(crate) static LOCKS_TAKEN: std::cell::Cell<u64> = const { std::cell::Cell::new(0) };
}
