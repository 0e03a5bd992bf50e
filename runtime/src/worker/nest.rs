//! Where the work of nested scopes and joins waits, out of the policy's hands.
//!
//! Each worker has a shelf that lists its open *nests*: nested scopes, and the deques of jobs that
//! are in a `join`. Idle workers steal from any nest; a waiter only from those whose lineage
//! passes through what it waits for.
//!
//! N1. A nest is on its shelf only while it lives, and a thief holds the shelf's lock. Whatever a
//!     nest descends from is waiting for it, so its whole lineage lives too.

use std::iter;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering::Relaxed};

use crossbeam_deque::{Steal, Stealer, Worker as Deque};
use crossbeam_utils::CachePadded;
use neardag_topology::WorkerId;

use super::join::Fork;
use crate::arena::Stable;
use crate::scope::shared::Shared;
use crate::sync::lock;
use crate::task::token::Token;

/// A scope or half of a join, as a link to the one that it was started in.
pub(crate) struct Lineage {
    /// Relaxed: it is set before any work under it is published.
    parent: AtomicPtr<Lineage>,
}

fn link(parent: Option<Stable<Lineage>>) -> *mut Lineage {
    parent.map_or(std::ptr::null_mut(), Stable::as_ptr)
}

impl Lineage {
    #[inline]
    pub(crate) fn under(parent: Option<Stable<Self>>) -> Self {
        Self { parent: AtomicPtr::new(link(parent)) }
    }

    pub(crate) fn move_under(&self, parent: Option<Stable<Self>>) {
        self.parent.store(link(parent), Relaxed);
    }

    fn is_within(&self, ancestor: &Self) -> bool {
        // SAFETY: N1.
        let parent = |child: &&Self| unsafe { child.parent.load(Relaxed).as_ref() };
        iter::successors(Some(self), parent).any(|link| std::ptr::eq(link, ancestor))
    }
}

pub(crate) enum Work {
    Task(Token),
    Fork(Fork),
}

/// The second halves of one job's joins, oldest first.
pub(super) struct Forks {
    pub(super) deque: Deque<Fork>,
    pub(super) stealer: Stealer<Fork>,
}

impl Default for Forks {
    fn default() -> Self {
        let deque = Deque::new_lifo();
        Self { stealer: deque.stealer(), deque }
    }
}

pub(crate) enum Nest {
    Scope(Stable<Shared>),
    Forks(Stable<Stealer<Fork>>, Stable<Lineage>),
}

impl Nest {
    fn steal(&self, within: Option<&Lineage>) -> Option<Work> {
        let allowed = |lineage: &Lineage| within.is_none_or(|ancestor| lineage.is_within(ancestor));
        match self {
            Self::Scope(scope) if !scope.ready.is_empty() && allowed(&scope.lineage) => {
                insist(|| scope.ready.steal()).map(Work::Task)
            }
            Self::Forks(stealer, lineage) if !stealer.is_empty() && allowed(lineage) => {
                insist(|| stealer.steal()).map(Work::Fork)
            }
            _ => None,
        }
    }
}

/// Repeats a steal until it wins or finds the queue empty.
pub(super) fn insist<T>(steal: impl FnMut() -> Steal<T>) -> Option<T> {
    iter::repeat_with(steal).find(|outcome| !outcome.is_retry())?.success()
}

#[derive(Default)]
struct Shelf {
    /// The length of `nests`, for reading without the lock.
    len: AtomicUsize,
    nests: Mutex<Vec<Nest>>,
}

/// The flag and the lengths are relaxed: work in a nest is announced by `Sleep::notify`, whose
/// fence makes them visible to a worker's last look.
pub(crate) struct Nests {
    /// Spares a program that never nests the look at every shelf.
    ever_used: AtomicBool,
    shelves: Box<[CachePadded<Shelf>]>,
}

impl Nests {
    pub(crate) fn new(workers: usize) -> Self {
        let shelves = iter::repeat_with(CachePadded::default).take(workers).collect();
        Self { ever_used: AtomicBool::new(false), shelves }
    }

    pub(crate) fn push(&self, worker: WorkerId, nest: Nest) {
        if !self.ever_used.load(Relaxed) {
            self.ever_used.store(true, Relaxed);
        }
        self.change(worker, |nests| nests.push(nest));
    }

    pub(crate) fn pop(&self, worker: WorkerId) {
        self.change(worker, |nests| _ = nests.pop());
    }

    fn change(&self, worker: WorkerId, change: impl FnOnce(&mut Vec<Nest>)) {
        let shelf = &self.shelves[worker.0];
        let mut nests = lock(&shelf.nests);
        change(&mut nests);
        shelf.len.store(nests.len(), Relaxed);
    }

    /// Takes work that is `within` a lineage, or any: the thief's own innermost, or else the
    /// outermost, and so probably largest, of the next worker that has some.
    pub(crate) fn steal(&self, thief: WorkerId, within: Option<&Lineage>) -> Option<Work> {
        if !self.ever_used.load(Relaxed) {
            return None;
        }
        let (before, rest) = self.shelves.split_at(thief.0);
        let (own, after) = rest.split_first()?;
        let nests = |shelf| {
            let shelf: &CachePadded<Shelf> = shelf;
            (shelf.len.load(Relaxed) > 0).then(|| lock(&shelf.nests))
        };
        let innermost = |nests: &[Nest]| nests.iter().rev().find_map(|nest| nest.steal(within));
        nests(own).and_then(|nests| innermost(&nests)).or_else(|| {
            let mut others = after.iter().chain(before.iter().rev()).filter_map(nests);
            others.find_map(|nests| nests.iter().find_map(|nest| nest.steal(within)))
        })
    }
}
