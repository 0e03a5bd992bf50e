//! Tells ThreadSanitizer the ordering that a task's accesses give it, and no more, so that an
//! access which the task does not declare is still reported.
//!
//! A datum has two addresses to synchronise on: one that its writers release, and one for its readers.
#![forbid(unsafe_code)]

use crate::data::slot::{Mode, SlotPtr, Use};
use crate::numa::site::Site;
use crate::support::sanitizer::{acquire, release};
use crate::task::block::TaskPtr;

fn written(slot: SlotPtr) -> usize {
    slot.address()
}

fn read(slot: SlotPtr) -> usize {
    slot.address() + size_of::<usize>()
}

/// Calls `body` for `task`, whose undivided data are listed in its `Rare`.
pub(super) fn around(task: TaskPtr, site: &Site, body: impl FnOnce()) {
    let uses = task.rare().uses.borrow().clone();
    // A worker's private copies pass between the threads that serve as it.
    let copies = uses.iter().any(|used| used.mode == Mode::Share).then(|| site.counters.address());
    let is_shared = |mode| matches!(mode, Mode::Read | Mode::Share);
    acquire(task.address());
    copies.into_iter().for_each(acquire);
    for &Use { slot, mode, .. } in &uses {
        acquire(written(slot));
        if !is_shared(mode) {
            acquire(read(slot));
        }
    }
    body();
    for &Use { slot, mode, .. } in &uses {
        release(if is_shared(mode) { read(slot) } else { written(slot) });
    }
    copies.into_iter().for_each(release);
    release(task.scope.address());
}

/// Orders the submitter after the writers of an undivided datum that it has waited for.
pub(crate) fn follow_writers(slot: SlotPtr) {
    acquire(written(slot));
}
