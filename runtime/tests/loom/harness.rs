//! What all the models use.

use std::sync::Arc;

use loom::thread::{self, JoinHandle};

use crate::kernel::protocol::parker::Parker;
use crate::kernel::protocol::sleep::Sleep;

/// Runs `body` in every interleaving that has at most so many `preemptions`.
pub(crate) fn model(preemptions: usize, body: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.check(body);
}

/// Shares a value that need not be `Sync`, since loom runs all of a model's threads on one of ours.
/// The `Arc` is not loom's, whose counts would add interleavings and orderings of their own.
pub(crate) fn share<T>(value: T) -> Arc<T> {
    Arc::new(value)
}

/// Starts a thread that uses a shared value.
pub(crate) fn spawn<T: 'static>(
    shared: &Arc<T>,
    body: impl FnOnce(&T) + 'static,
) -> JoinHandle<()> {
    let shared = Arc::clone(shared);
    thread::spawn(move || body(&shared))
}

pub(crate) fn join_all(threads: impl IntoIterator<Item = JoinHandle<()>>) {
    for thread in threads {
        thread.join().unwrap();
    }
}

/// An index, disguised as a pointer that is not null.
pub(crate) fn pointer_to(index: usize) -> *mut u8 {
    std::ptr::without_provenance_mut(index + 1)
}

/// The sleep protocol for so many `workers` in one zone.
pub(crate) fn one_zone(workers: usize) -> Sleep {
    Sleep::new(&vec![0; workers], vec![vec![0]])
}

/// Searches as `Worker::search` does once it is tired: it sleeps until its last `look` succeeds.
pub(crate) fn search_until(sleep: &Sleep, worker: usize, mut look: impl FnMut() -> bool) {
    sleep.start_searching(worker);
    let mut last_look = |parker: &Parker| {
        let found = look();
        if !found {
            parker.park(None);
        }
        found
    };
    while !sleep.sleep(worker, &mut last_look) {}
    sleep.stop_searching(worker);
}
