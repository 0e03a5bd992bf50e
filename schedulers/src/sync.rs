//! Locking and stealing, as every policy does them; and the atomics of the protocol that has a model.
//! `tests/loom.rs` puts loom's in their place.

use std::iter;
pub(crate) use std::sync::atomic::{AtomicBool, AtomicI64, Ordering, fence};
pub(crate) use std::thread::yield_now;

use crossbeam_deque::{Injector, Steal};

use crate::operation::Observe;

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
