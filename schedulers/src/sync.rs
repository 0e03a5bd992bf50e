//! Locking and stealing, as every policy does them.

use std::iter;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crossbeam_deque::Steal;

/// Locks a policy's queue, even if a thread panicked while holding it: its tasks must still run.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Repeats a steal until it wins or finds the queue empty.
pub(crate) fn retry_steal<T>(steal: impl FnMut() -> Steal<T>) -> Option<T> {
    iter::repeat_with(steal).find(|outcome| !outcome.is_retry())?.success()
}
