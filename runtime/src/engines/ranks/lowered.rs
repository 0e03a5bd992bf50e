//! A task's shared accesses, as the replica protocol is told of them.
#![forbid(unsafe_code)]

use neardag_comm::protocol::{Datum, Region, Request};
use smallvec::SmallVec;

use super::shared_use::{PartId, SharedUse};

#[derive(Default)]
pub(super) struct Lowered {
    /// A datum that is changed is here only once.
    pub(super) uses: SmallVec<[SharedUse; 4]>,
    /// One for each of the task's shared accesses, in order.
    pub(super) picks: SmallVec<[Pick; 4]>,
}

/// What one access gets on the rank that runs its task.
#[derive(Clone, Copy)]
pub(super) struct Pick {
    /// The use whose copy serves.
    pub(super) used: SharedUse,
    /// The part of that copy, unless it is all of it.
    pub(super) part: Option<PartId>,
    /// The region to copy out of that part.
    pub(super) region: Option<Region>,
}

impl Lowered {
    #[inline(always)]
    pub(super) fn requests(&self) -> SmallVec<[Request; 4]> {
        let mut requests = SmallVec::new();
        self.uses.iter().for_each(|used| requests.push(used.request()));
        requests
    }

    /// A datum that the task changes, and names more than once.
    pub(super) fn changed_datum_named_twice(&self) -> Option<Datum> {
        if !self.uses.spilled() {
            let count = |datum| self.uses.iter().filter(|used| used.target.datum == datum).count();
            let changed = self.uses.iter().filter(|used| used.changes());
            return changed.map(|used| used.target.datum).find(|&datum| count(datum) > 1);
        }
        let mut sorted: Vec<_> =
            self.uses.iter().map(|used| (used.target.datum, used.changes())).collect();
        // A change then comes last among the accesses to its datum.
        sorted.sort_unstable();
        let mut pairs = sorted.iter().zip(sorted.iter().skip(1));
        pairs
            .find_map(|(&(datum, _), &(next, changes))| (datum == next && changes).then_some(datum))
    }
}
