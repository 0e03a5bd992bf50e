//! Model-checks the runtime's protocols. Their shipped source is compiled here, at the paths that it
//! has in the crate, against a `support::sync` that has loom's atomics and locks.
//!
//! A thread that is never woken shows as a deadlock, and a data race as one on a `loom::cell::Cell`.

#[path = "../../src/kernel"]
#[allow(dead_code, reason = "the models do not use all of each protocol")]
mod kernel {
    pub(crate) mod protocol;
}

#[path = "../../src/workers"]
#[allow(dead_code, reason = "the models do not use all of each protocol")]
mod workers {
    pub(crate) mod caller_slot;
    pub(crate) mod polling_turn;
    pub(crate) mod source_lists;

    pub(crate) mod policy_guard {
        pub(crate) mod audit;
        pub(crate) mod token_table;
    }
}

mod support {
    pub(crate) mod sync {
        pub(crate) use loom::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64};
        pub(crate) use loom::sync::atomic::{AtomicUsize, Ordering, fence};
        pub(crate) use loom::sync::{Condvar, Mutex};

        /// Both sizes are small, so that four edges reach a second chunk.
        pub(crate) const INLINE_EDGES: usize = 1;
        pub(crate) const CHUNK_EDGES: usize = 2;

        pub(crate) fn lock<T>(mutex: &Mutex<T>) -> loom::sync::MutexGuard<'_, T> {
            mutex.lock().unwrap()
        }
    }
}

mod caller_slot;
mod edges;
mod harness;
mod latch;
mod milestone;
mod nap;
mod nested_work;
mod page;
mod policy_guard;
mod polling_turn;
mod returns;
mod sleep;
