//! The count of bytes that a scope's own data and reduction copies may take.
#![forbid(unsafe_code)]

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

/// A scope's use of its memory budget, from [`Scope::memory`](crate::Scope::memory).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryUse {
    /// The budget.
    pub budget_bytes: u64,
    /// What is allocated now, or promised to submitted tasks.
    pub reserved_bytes: u64,
    /// The most that has been reserved at once.
    pub peak_bytes: u64,
}

/// Relaxed throughout: the submitter learns of a refund through the scope's `wake`.
#[derive(Default)]
pub(crate) struct Budget {
    limit: AtomicU64,
    reserved: AtomicU64,
    peak: AtomicU64,
    /// Whether the scope is a member of the `NestedBudget`.
    is_member: AtomicBool,
    /// What the `NestedBudget` has let the scope reach, until the scope next charges.
    promised: AtomicU64,
}

impl Budget {
    pub(crate) fn reset(&self, limit: u64) {
        // Half the range is more than any machine has, and leaves the count room to overshoot.
        self.limit.store(limit.min(u64::MAX / 2), Relaxed);
        self.reserved.store(0, Relaxed);
        self.peak.store(0, Relaxed);
        self.is_member.store(false, Relaxed);
    }

    #[inline]
    pub(crate) fn has_room(&self, bytes: u64) -> bool {
        bytes == 0 || self.reserved.load(Relaxed).saturating_add(bytes) <= self.limit.load(Relaxed)
    }

    /// Counts `bytes`, even beyond the limit.
    pub(crate) fn charge(&self, bytes: u64) {
        let reserved = self.reserved.fetch_add(bytes, Relaxed).saturating_add(bytes);
        if reserved > self.peak.load(Relaxed) {
            self.peak.fetch_max(reserved, Relaxed);
        }
        self.promised.store(0, Relaxed);
    }

    /// Whether the scope would have more than one of `shares` equal shares of the budget, with `bytes` more.
    pub(super) fn exceeds_share(&self, bytes: u64, shares: u64) -> bool {
        self.reserved.load(Relaxed).saturating_add(bytes) > self.limit.load(Relaxed) / shares
    }

    pub(super) fn is_member(&self) -> bool {
        self.is_member.load(Relaxed)
    }

    /// Marks the scope as a member, and returns whether it is a new one.
    pub(super) fn join(&self) -> bool {
        !self.is_member.swap(true, Relaxed)
    }

    pub(super) fn promise(&self, bytes: u64) {
        self.promised.store(self.reserved.load(Relaxed).saturating_add(bytes), Relaxed);
    }

    /// What the scope has, or is about to take.
    pub(super) fn claimed(&self) -> u64 {
        self.promised.load(Relaxed).max(self.reserved.load(Relaxed))
    }

    pub(crate) fn refund(&self, bytes: u64) {
        self.reserved.fetch_sub(bytes, Relaxed);
    }

    pub(crate) fn report(&self) -> MemoryUse {
        MemoryUse {
            budget_bytes: self.limit.load(Relaxed),
            reserved_bytes: self.reserved.load(Relaxed),
            peak_bytes: self.peak.load(Relaxed),
        }
    }
}
