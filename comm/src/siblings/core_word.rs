//! The word that says who may run on one core.
//!
//! | state | entered by |
//! |---|---|
//! | owned | the owner, from any state, as its worker wakes |
//! | lent | the owner, from owned, as its worker parks; or the borrower, from its own borrowed state |
//! | borrowed, with the borrower's tag | a borrower, from lent |
//!
//! What must never happen: two borrowers hold one core, or a borrower lends a core whose owner is back.
//! A borrower changes the word only by an exchange from the one value that entitles it. The dangerous
//! moment is an owner that comes back and parks again while a borrower is in a long task. The word is
//! then lent, or has another's tag, so the late borrower's exchange fails and changes nothing.
//!
//! The owner never waits. Until a borrower next looks, two threads share the core, which costs time and
//! nothing else. The word guards no data, so it is relaxed.
#![forbid(unsafe_code)]

use crate::sync::AtomicU32;
use crate::sync::Ordering::Relaxed;

/// A new page is all zeros.
const OWNED: u32 = 0;
const LENT: u32 = 1;

/// Tells one thread of one sibling from all other borrowers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tag(u32);

impl Tag {
    pub(crate) fn new(borrower: u32) -> Self {
        Self(LENT + 1 + borrower)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct CoreWord<'a>(pub(crate) &'a AtomicU32);

impl CoreWord<'_> {
    /// Owner: lends a core that it owns.
    pub(crate) fn lend(self) {
        self.0.swap(LENT, Relaxed);
    }

    /// Owner: takes the core back, whoever has it.
    pub(crate) fn reclaim(self) {
        self.0.swap(OWNED, Relaxed);
    }

    pub(crate) fn is_lent(self) -> bool {
        self.0.load(Relaxed) == LENT
    }

    /// Returns whether the caller now holds the core.
    pub(crate) fn try_borrow(self, Tag(tag): Tag) -> bool {
        self.0.compare_exchange(LENT, tag, Relaxed, Relaxed).is_ok()
    }

    pub(crate) fn is_held_by(self, Tag(tag): Tag) -> bool {
        self.0.load(Relaxed) == tag
    }

    /// Leaves the core to other borrowers, and returns true; unless its owner has been back.
    pub(crate) fn give_back(self, Tag(tag): Tag) -> bool {
        self.0.compare_exchange(tag, LENT, Relaxed, Relaxed).is_ok()
    }
}
