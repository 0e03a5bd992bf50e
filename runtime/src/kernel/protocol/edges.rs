//! A task's list of successors, and its count of unfinished predecessors.
//!
//! # The list
//! `state` holds the list's length and two flags that are only ever set. The submitter alone
//! appends: it writes the next entry, then counts it with an atomic add. The worker that ran the
//! task alone closes, with an atomic add of `CLOSED`, and releases the entries that were counted.
//!
//! The dangerous moment is an edge that is added just as the task finishes. Both sides change
//! `state` atomically, so one is first. If the append is, the worker reads a length that covers
//! the entry, and releases it. If the close is, the submitter reads `CLOSED` and does not count
//! the edge, and the worker never looks at the entry. So an edge is released exactly if it was
//! counted, and the successor is ordered after the task either way. `WATCHED` works likewise: the
//! worker sees it and wakes the submitter, or the submitter sees `CLOSED` and does not wait.
//!
//! # The count
//! `pending` starts at zero and wraps. Each release subtracts one, and the submitter adds the
//! number of edges once, when it has made them all. Until then the count is zero or negative, so
//! no release can take it from one to zero. Exactly one change ends on zero with the addition
//! made, and that thread owns the ready task.
//!
//! # Reserving
//! An idle worker may *reserve* a task that waits for exactly one more release, so as to start it
//! without a trip through a queue. It changes the count from one to `RESERVED` plus one, which is as
//! if one more edge led to the task. The last real release then leaves `RESERVED`, and does not own
//! the task. The worker ends its reservation by subtracting `RESERVED`, and owns the task if that
//! leaves zero. A count of one means that the task is sealed and not reserved, so there is one
//! reservation at a time, and still exactly one change ends on zero.
//!
//! We rejected a linked list through the successors: its walk takes one cache miss after another,
//! where an array lets the worker fetch all successors while the task still runs.
//!
//! # Invariants
//! E1. Chunks are freed or reused only by `reset` and `drop`, when no one else uses the list.

use std::cell::RefCell;
use std::ptr::null_mut;

use crate::support::sync::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::support::sync::{AtomicPtr, AtomicU32, CHUNK_EDGES, INLINE_EDGES};

const CLOSED: u32 = 1;
const WATCHED: u32 = 2;
const ONE_EDGE: u32 = 4;
const RESERVED: u32 = 1 << 30;

#[repr(C)]
pub(crate) struct Edges<T> {
    state: AtomicU32,
    pending: AtomicU32,
    inline: [AtomicPtr<T>; INLINE_EDGES],
    first_chunk: AtomicPtr<EdgeChunk<T>>,
}

struct EdgeChunk<T> {
    next: AtomicPtr<EdgeChunk<T>>,
    /// In a list's first chunk, its last.
    last: AtomicPtr<EdgeChunk<T>>,
    entries: [AtomicPtr<T>; CHUNK_EDGES],
}

/// The submitter's store of unused chunks.
#[expect(clippy::vec_box, reason = "chunks keep their address when they join a list")]
pub(crate) struct SpareChunks<T>(RefCell<Vec<Box<EdgeChunk<T>>>>);

impl<T> Default for SpareChunks<T> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

/// What a worker learns by closing a list.
pub(crate) struct Closed<'a, T> {
    edges: &'a Edges<T>,
    state: u32,
}

#[inline(always)]
fn length(state: u32) -> usize {
    (state / ONE_EDGE) as usize
}

fn nulls<T, const N: usize>() -> [AtomicPtr<T>; N] {
    std::array::from_fn(|_| AtomicPtr::new(null_mut()))
}

impl<T> Edges<T> {
    pub(crate) fn new() -> Self {
        let state = AtomicU32::new(0);
        let pending = AtomicU32::new(0);
        Self { state, pending, inline: nulls(), first_chunk: AtomicPtr::new(null_mut()) }
    }

    /// Empties the list for another task.
    ///
    /// # Safety
    /// No other thread may be using it (E1).
    #[inline]
    pub(crate) unsafe fn reset(&self, spare: &SpareChunks<T>) {
        self.state.store(0, Relaxed);
        if !self.first_chunk.load(Relaxed).is_null() {
            // SAFETY: the caller's promise.
            unsafe { self.give_up_chunks(spare) };
        }
    }

    /// # Safety
    /// As for `reset`.
    #[cold]
    unsafe fn give_up_chunks(&self, spare: &SpareChunks<T>) {
        let mut chunk = self.first_chunk.load(Relaxed);
        while !chunk.is_null() {
            // SAFETY: E1; the chunk came from `Box::into_raw` and is in no other list.
            let owned = unsafe { Box::from_raw(chunk) };
            chunk = owned.next.load(Relaxed);
            self.first_chunk.store(chunk, Relaxed);
            spare.0.borrow_mut().push(owned);
        }
    }

    /// Submitter: appends `successor`, and returns whether it must now wait for a release. It
    /// need not if the task has finished, or if it is the last entry already.
    #[inline(always)]
    pub(crate) fn add(&self, successor: *mut T, spare: &SpareChunks<T>) -> bool {
        // Acquire, here and below: pairs with `close`, to order the successor after the task.
        let state = self.state.load(Acquire);
        if state & CLOSED != 0 {
            return false;
        }
        let length = length(state);
        if length.wrapping_sub(1) < INLINE_EDGES
            && self.inline[length - 1].load(Relaxed) == successor
        {
            return false;
        }
        if length < INLINE_EDGES {
            self.inline[length].store(successor, Relaxed);
        } else if !self.store_in_chunk(length - INLINE_EDGES, successor, spare) {
            return false;
        }
        // Release: pairs with `close`, which then reads the entry.
        self.state.fetch_add(ONE_EDGE, AcqRel) & CLOSED == 0
    }

    /// Writes the entry that is `index` past the inline ones, and returns true; unless it
    /// repeats the last.
    #[inline(never)]
    fn store_in_chunk(&self, index: usize, successor: *mut T, spare: &SpareChunks<T>) -> bool {
        let first = chunk(self.first_chunk.load(Relaxed));
        let mut last = first.and_then(|first| chunk(first.last.load(Relaxed)));
        if last.is_some_and(|c| c.entries[(index - 1) % CHUNK_EDGES].load(Relaxed) == successor) {
            return false;
        }
        if index.is_multiple_of(CHUNK_EDGES) {
            let fresh = spare.0.borrow_mut().pop().unwrap_or_else(|| {
                let [next, last] = nulls();
                Box::new(EdgeChunk { next, last, entries: nulls() })
            });
            fresh.next.store(null_mut(), Relaxed);
            let fresh = Box::into_raw(fresh);
            last.map_or(&self.first_chunk, |last| &last.next).store(fresh, Relaxed);
            last = chunk(fresh);
            first.or(last).expect("the list has a chunk now").last.store(fresh, Relaxed);
        }
        last.expect("the list has a chunk now").entries[index % CHUNK_EDGES]
            .store(successor, Relaxed);
        true
    }

    /// Submitter: asks to be woken when the task finishes.
    pub(crate) fn watch(&self) {
        self.state.fetch_or(WATCHED, AcqRel);
    }

    /// Whether the task has finished. If so, all that it did is visible.
    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        // Acquire: pairs with `close`.
        self.state.load(Acquire) & CLOSED != 0
    }

    /// Whether the task has been sealed, and still waits for a predecessor.
    pub(crate) fn is_waiting(&self) -> bool {
        // Acquire: pairs with `seal` and `rearm`, so that the task's fields can be read.
        self.pending.load(Acquire).cast_signed() > 0
    }

    /// How many successors there are so far.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        length(self.state.load(Relaxed))
    }

    /// One of the first `INLINE_EDGES` successors so far, as a hint only: it may be stale.
    #[inline(always)]
    pub(crate) fn peek(&self, index: usize) -> *mut T {
        self.inline[index].load(Relaxed)
    }

    /// Worker: marks the task finished. This must happen once.
    #[inline]
    pub(crate) fn close(&self) -> Closed<'_, T> {
        // Release and Acquire: pair with `add` and `is_closed`.
        Closed { edges: self, state: self.state.fetch_add(CLOSED, AcqRel) }
    }

    /// Submitter: declares that `edges` edges lead here, and returns whether all are released.
    #[inline]
    pub(crate) fn seal(&self, edges: u32) -> bool {
        // AcqRel: pairs with `release`; whoever comes last sees the task and all its inputs.
        edges == 0 || self.pending.fetch_add(edges, AcqRel).wrapping_add(edges) == 0
    }

    /// Worker: releases one edge that leads here, and returns whether the task is now ready.
    #[inline]
    pub(crate) fn release(&self) -> bool {
        // AcqRel: pairs with `seal` and with the other releases.
        self.pending.fetch_sub(1, AcqRel) == 1
    }

    /// Worker: the first few successors so far. An entry may have been added too late to wait for
    /// this task.
    #[inline]
    pub(crate) fn first_successors(&self) -> impl Iterator<Item = *mut T> {
        // Acquire: pairs with `add`, so that what the entries point to has been made.
        let count = length(self.state.load(Acquire)).min(INLINE_EDGES);
        self.inline[..count].iter().map(|entry| entry.load(Relaxed))
    }

    /// Whether the task seems to wait for just one release. This is a hint only.
    #[inline]
    pub(crate) fn awaits_last_release(&self) -> bool {
        self.pending.load(Relaxed) == 1
    }

    /// Worker: reserves the task if it waits for just one release, and returns whether it did. If so,
    /// the task cannot start until the worker calls [`end_reservation`](Self::end_reservation).
    #[inline]
    pub(crate) fn reserve(&self) -> bool {
        // Relaxed: `end_reservation` does all the ordering.
        self.pending.compare_exchange(1, RESERVED + 1, Relaxed, Relaxed).is_ok()
    }

    /// Whether a task that the caller has reserved waits for nothing else.
    #[inline]
    pub(crate) fn is_only_reserved(&self) -> bool {
        self.pending.load(Relaxed) == RESERVED
    }

    /// Worker: ends its reservation, and returns whether the task is now ready.
    #[inline]
    pub(crate) fn end_reservation(&self) -> bool {
        // AcqRel: as in `release`.
        self.pending.fetch_sub(RESERVED, AcqRel) == RESERVED
    }

    /// Worker: makes a task that has just run wait for `edges` more releases. Each of them must
    /// be ordered after a release that the caller makes later.
    #[inline]
    pub(crate) fn rearm(&self, edges: u32) {
        // Release: pairs with `is_waiting`.
        self.pending.store(edges, Release);
    }
}

fn chunk<'a, T>(pointer: *mut EdgeChunk<T>) -> Option<&'a EdgeChunk<T>> {
    // SAFETY: E1; every caller read the pointer from a list that it is using.
    unsafe { pointer.as_ref() }
}

impl<T> Closed<'_, T> {
    /// Whether the submitter waits for this task.
    pub(crate) fn is_watched(&self) -> bool {
        self.state & WATCHED != 0
    }

    /// Calls `visit` with each successor that waits for a release.
    #[inline(always)]
    pub(crate) fn for_each(&self, mut visit: impl FnMut(*mut T)) {
        let mut left = length(self.state);
        let mut entries = &self.edges.inline[..];
        let mut next = &self.edges.first_chunk;
        while left > 0 {
            let here = left.min(entries.len());
            for entry in &entries[..here] {
                visit(entry.load(Relaxed));
            }
            left -= here;
            if left > 0 {
                let more = chunk(next.load(Relaxed)).expect("every counted entry has its chunk");
                entries = &more.entries;
                next = &more.next;
            }
        }
    }
}

impl<T> Drop for Edges<T> {
    fn drop(&mut self) {
        // SAFETY: E1; we have the only reference.
        unsafe { self.reset(&SpareChunks::default()) };
    }
}
