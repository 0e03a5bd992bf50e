//! What one rank knows to exist of one datum, beside its owner's version.

use std::collections::BTreeSet;

use smallvec::SmallVec;

use super::step::Region;
use crate::Rank;

/// The holder of a replica that has been broadcast, which every rank but the owner has.
pub(super) const EVERY_RANK: Rank = Rank::MAX;

/// A replica of a datum, or of a region of it, on one rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Replica {
    pub(super) holder: Rank,
    pub(super) region: Option<Region>,
}

/// One rank's unmerged contributions to a reduction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Contribution {
    pub(super) contributor: Rank,
    pub(super) reduction: u32,
}

/// A datum's replicas or its contributions. It never has both.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct KnownCopies {
    pub(super) owner: Rank,
    /// Sorted.
    pub(super) replicas: SmallVec<[Replica; 1]>,
    pub(super) contributions: BTreeSet<Contribution>,
}

impl KnownCopies {
    pub(super) fn has(&self, replica: Replica) -> bool {
        let is_listed = |replica| self.replicas.binary_search(&replica).is_ok();
        is_listed(replica)
            || replica.holder != self.owner && is_listed(Replica { holder: EVERY_RANK, ..replica })
    }

    /// Records a replica, and returns whether it is new.
    pub(super) fn add(&mut self, replica: Replica) -> bool {
        debug_assert!(self.contributions.is_empty(), "contributions are merged before a read");
        if self.has(replica) {
            return false;
        }
        self.replicas.insert(self.replicas.partition_point(|&known| known < replica), replica);
        true
    }

    /// Forgets the replicas of `region` that single ranks other than the owner hold, and returns whether there were any.
    pub(super) fn remove_single_holders(&mut self, region: Option<Region>) -> bool {
        let owner = self.owner;
        let goes =
            |own: &Replica| own.region == region && ![owner, EVERY_RANK].contains(&own.holder);
        // The replicas that have been broadcast come last, and may be many.
        let singles = self.replicas.partition_point(|own| own.holder < EVERY_RANK);
        let has_any = self.replicas[..singles].iter().any(goes);
        if has_any {
            self.replicas.retain(|own| !goes(own));
        }
        has_any
    }

    /// Whether there are contributions to a reduction other than `reduction`. All contributions since
    /// the last merge are to one reduction, so the first tells.
    pub(super) fn has_other_than(&self, reduction: u32) -> bool {
        self.contributions.first().is_some_and(|first| first.reduction != reduction)
    }
}
