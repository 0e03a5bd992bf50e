//! Locking and stealing, as every policy does them.

use std::iter;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crossbeam_deque::{Injector, Steal};

use crate::operation::Observe;

/// Locks a policy's queue, even if a thread panicked while holding it: its tasks must still run.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Repeats a steal until it wins or finds the queue empty.
pub(crate) fn retry_steal<T>(steal: impl FnMut() -> Steal<T>) -> Option<T> {
    iter::repeat_with(steal).find(|outcome| !outcome.is_retry())?.success()
}

/// Takes an injector's oldest task. Testing for one first is far cheaper than a steal that fails.
#[inline]
pub(crate) fn take_oldest<T: Observe>(injector: &Injector<T>) -> Option<T> {
    if T::reading(injector).is_empty() {
        return None;
    }
    retry_steal(|| T::modifying(injector).steal())
}
