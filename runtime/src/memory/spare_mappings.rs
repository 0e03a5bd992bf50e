//! Keeps a zone's freed mappings for its next large buffers, which are spared the system's calls and faults.
#![forbid(unsafe_code)]

use std::collections::VecDeque;

use neardag_schedulers::internal::Place;

use super::pages::Pages;

/// A zone keeps no more than this. Not measured: it is a 2 MiB tile for each of 128 workers.
const MOST_BYTES: u64 = 256 << 20;
/// All zones together keep no more than one of this many shares of the memory budget.
const BUDGET_SHARES: u64 = 32;

/// A mapping that no buffer holds.
pub(super) struct Spare {
    pub(super) pages: Pages,
    /// How many of its first bytes have huge pages.
    pub(super) huge_bytes: usize,
    /// The record of its last buffer, if that is still in the allocation table.
    pub(super) record: Option<SpareRecord>,
}

/// The allocation table's record of a buffer that lies whole in one place.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct SpareRecord {
    pub(super) bytes: usize,
    pub(super) place: Place,
}

pub(super) struct SpareMappings {
    /// Oldest first.
    spares: VecDeque<Spare>,
    bytes: usize,
    most_bytes: usize,
}

impl SpareMappings {
    /// The store for one of so many `zones`.
    pub(super) fn new(budget_bytes: u64, zones: usize) -> Self {
        let most_bytes = MOST_BYTES.min(budget_bytes / BUDGET_SHARES / zones as u64) as usize;
        Self { spares: VecDeque::new(), bytes: 0, most_bytes }
    }

    /// The newest mapping of this shape. If there is none, the error has the oldest mappings, with at
    /// least `bytes` if there are so many. The caller must unmap those, so that its new mapping does
    /// not come on top of them.
    pub(super) fn take(&mut self, bytes: usize, huge_bytes: usize) -> Result<Spare, Vec<Spare>> {
        let fits = |spare: &Spare| spare.pages.bytes == bytes && spare.huge_bytes == huge_bytes;
        match self.spares.iter().rposition(fits).and_then(|place| self.spares.remove(place)) {
            Some(spare) => {
                self.bytes -= bytes;
                Ok(spare)
            }
            None => Err(self.shrink_to(self.bytes.saturating_sub(bytes))),
        }
    }

    /// Keeps a mapping if it can, and returns those that the caller must unmap.
    pub(super) fn keep(&mut self, spare: Spare) -> Vec<Spare> {
        if spare.pages.bytes > self.most_bytes {
            return vec![spare];
        }
        self.bytes += spare.pages.bytes;
        self.spares.push_back(spare);
        self.shrink_to(self.most_bytes)
    }

    /// Gives up the oldest mappings, until no more than `bytes` are left.
    pub(super) fn shrink_to(&mut self, bytes: usize) -> Vec<Spare> {
        let mut surplus = Vec::new();
        while self.bytes > bytes
            && let Some(oldest) = self.spares.pop_front()
        {
            self.bytes -= oldest.pages.bytes;
            surplus.push(oldest);
        }
        surplus
    }

    #[cfg(test)]
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }
}
