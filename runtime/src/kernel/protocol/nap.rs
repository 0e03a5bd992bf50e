//! Tells whoever queues a nested scope's task whether that scope's waiter needs waking for it.
//!
//! The waiter is *up* or *napping*, and only it changes that. It is up nearly all the time, since it
//! runs the scope's tasks, and waking it takes two locks.
//!
//! What must never happen: a task is queued, and the waiter starts a nap that no one ends early.
//!
//! - Whoever queues a task then fences, and wakes the waiter if the flag says that it naps.
//! - The waiter sets the flag, fences, and looks for tasks once more before it parks.
//!
//! One of the two fences is first. If it is the waiter's, the flag is seen, and the parker keeps a
//! wake-up that comes early. Otherwise the last look finds the task.

use crate::support::sync::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::support::sync::{AtomicBool, fence};

pub(crate) struct NapFlag(AtomicBool);

impl NapFlag {
    pub(crate) fn new() -> Self {
        Self(AtomicBool::new(false))
    }

    /// Waiter: calls `last_look`, which must look for tasks and park only if it finds none.
    pub(crate) fn nap<R>(&self, last_look: impl FnOnce() -> R) -> R {
        // Release: pairs with `needs_waking`, whose caller then sees where the waiter parks.
        self.0.store(true, Release);
        // Opposite the fence in `needs_waking`.
        fence(SeqCst);
        let found = last_look();
        self.0.store(false, Relaxed);
        found
    }

    /// Whether the waiter must be woken for a task that the caller has just queued.
    #[inline]
    pub(crate) fn needs_waking(&self) -> bool {
        // Opposite the fence in `nap`.
        fence(SeqCst);
        // Acquire: pairs with `nap`.
        self.0.load(Acquire)
    }
}
