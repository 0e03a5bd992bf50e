//! Lets the columns of a series wait for each other, for the next launch, and be counted as they finish it.
//!
//! Waiters are numbers, and each has a *link* through which it is in at most one list at a time.
//!
//! # A milestone
//! One word holds a count and the head of a list of waiters. A waiter joins the list by compare-and-swap,
//! unless the count is high enough. Whoever raises the count swaps the whole word, and so owns the list.
//!
//! The dangerous moment is a waiter that joins just as the count rises. Both change the one word. If the
//! waiter is first, the swap finds it. If the swap is, the waiter's exchange fails, and it sees the new
//! count. A word cannot come back, since counts only rise. Counts wrap, and no two that are compared are 2^31 apart.
//!
//! # A lobby
//! Columns that have run every open launch would all wait on one milestone. So each worker's share has a
//! lobby for them. Whoever enters an empty lobby starts the share's *relay*, which waits on that milestone
//! in their stead and then empties the lobby. So a lobby that is not empty has a relay under way.
//! Whoever owns a list of relays may hand it over whole with the first of them, through a queue.
//!
//! The dangerous moment is a slow column, which has found launch `k` closed, and enters only after `k` has opened
//! and a quicker column has run it. The relay then waits for `k + 1`, which may need `k` to end. So a lobby
//! keeps the count of its newest member, and turns away a column whose own is lower.
//!
//! # A tally
//! Each member adds one, and the last leaves zero for the next round. No member of that round may come
//! before the last has returned.
//!
//! We rejected a count of predecessors for each point of each launch: someone would have to set a million of them.
#![forbid(unsafe_code)]

use crate::support::sync::Ordering::{AcqRel, Acquire, Relaxed};
use crate::support::sync::{AtomicU32, AtomicU64};

/// The rest of a list: its first waiter plus one, or zero.
#[derive(Clone, Copy)]
#[must_use = "the waiters would wait for ever"]
pub(crate) struct Waiters(u32);

impl Waiters {
    #[inline(always)]
    pub(crate) fn first(self) -> Option<usize> {
        Some(self.0.checked_sub(1)? as usize)
    }

    /// Takes the first waiter off, given its link. It is then free to join another list.
    #[inline(always)]
    pub(crate) fn advance(&mut self, link: &Link) {
        self.0 = link.0.load(Relaxed);
    }
}

/// Relaxed: the word of the list that the link is in orders it.
pub(crate) struct Link(AtomicU32);

impl Link {
    pub(crate) fn new() -> Self {
        Self(AtomicU32::new(0))
    }

    /// Takes the rest of a list from its first waiter, which the caller owns.
    pub(crate) fn take(&self) -> Waiters {
        let rest = Waiters(self.0.load(Relaxed));
        self.0.store(0, Relaxed);
        rest
    }
}

#[inline(always)]
fn word(count: u32, head: u32) -> u64 {
    u64::from(count) << 32 | u64::from(head)
}

#[inline(always)]
fn count_of(word: u64) -> u32 {
    (word >> 32) as u32
}

#[inline(always)]
fn has_reached(count: u32, needed: u32) -> bool {
    count.wrapping_sub(needed).cast_signed() >= 0
}

pub(crate) struct Milestone(AtomicU64);

impl Milestone {
    pub(crate) fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    #[inline(always)]
    pub(crate) fn count(&self) -> u32 {
        // Acquire: pairs with `raise`.
        count_of(self.0.load(Acquire))
    }

    /// Whether the count is at least `needed`. All that came before the raise to it is then visible.
    #[inline(always)]
    pub(crate) fn has_reached(&self, needed: u32) -> bool {
        has_reached(self.count(), needed)
    }

    /// Lists `waiter` and returns true, unless the count has reached `needed`. The next raise gives the
    /// waiter back, even if the count is still too low.
    #[inline(always)]
    pub(crate) fn wait(&self, needed: u32, waiter: usize, link: &Link) -> bool {
        // Acquire, here and on failure: pairs with `raise`.
        let mut seen = self.0.load(Acquire);
        while !has_reached(count_of(seen), needed) {
            link.0.store(seen as u32, Relaxed);
            let joined = word(count_of(seen), waiter as u32 + 1);
            // Release: pairs with `raise`, whose caller then owns the waiter.
            match self.0.compare_exchange_weak(seen, joined, AcqRel, Acquire) {
                Ok(_) => return true,
                Err(now) => seen = now,
            }
        }
        false
    }

    /// One thread at a time may raise a milestone.
    #[inline(always)]
    pub(crate) fn raise(&self, count: u32) -> Waiters {
        // Release and Acquire: pair with `wait` and `count`.
        Waiters(self.0.swap(word(count, 0), AcqRel) as u32)
    }
}

/// What became of a column that tried to enter a lobby.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Entered {
    /// The caller must start the relay.
    First,
    Behind,
    /// The column's launch has opened after all, and that is now visible.
    TurnedAway,
}

pub(crate) struct Lobby(AtomicU64);

impl Lobby {
    pub(crate) fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    /// `finished` is how many launches the column has run.
    #[inline]
    pub(crate) fn enter(&self, finished: u32, waiter: usize, link: &Link) -> Entered {
        // Acquire, here and on failure: pairs with a quicker column's exchange.
        let mut seen = self.0.load(Acquire);
        while seen == 0 || has_reached(finished, count_of(seen)) {
            link.0.store(seen as u32, Relaxed);
            // Release and Acquire: pair with `empty`, which hands over the columns and the relay.
            let entered = word(finished, waiter as u32 + 1);
            match self.0.compare_exchange_weak(seen, entered, AcqRel, Acquire) {
                Ok(0) => return Entered::First,
                Ok(_) => return Entered::Behind,
                Err(now) => seen = now,
            }
        }
        Entered::TurnedAway
    }

    /// Relay: takes every column out. The relay may be started again from this moment.
    pub(crate) fn empty(&self) -> Waiters {
        Waiters(self.0.swap(0, AcqRel) as u32)
    }
}

pub(crate) struct Tally(AtomicU32);

impl Tally {
    pub(crate) fn new() -> Self {
        Self(AtomicU32::new(0))
    }

    /// Counts one of so many `members`, and returns whether it is the last. All that the others did is then visible.
    #[inline(always)]
    pub(crate) fn arrive(&self, members: u32) -> bool {
        // AcqRel: pairs with the other members' additions.
        let is_last = self.0.fetch_add(1, AcqRel) + 1 == members;
        if is_last {
            self.0.store(0, Relaxed);
        }
        is_last
    }
}
