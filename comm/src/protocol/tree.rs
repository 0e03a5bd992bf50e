//! The tree along which goes whatever involves all of a group's ranks.
//!
//! Each subtree is a run of ranks, led by its first. So a host's ranks are close to each other in the
//! tree, and values that are merged on the way up stay in the order of their ranks.

use std::ops::Range;

use crate::Rank;

/// How many children a rank has at most. With 4, a tree of 1,024 ranks is five deep. Not tuned.
pub(super) const FAN_OUT: usize = 4;

/// Whether a group is so small that any rank can talk to all the others as cheaply as to its neighbours.
pub fn is_small_group(size: u32) -> bool {
    size as usize <= FAN_OUT + 1
}

/// Cuts `all` into at most [`FAN_OUT`] runs, of nearly equal lengths and none empty.
pub(super) fn runs(all: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let cut = move |run: usize| all.start + (run * all.len()).div_ceil(FAN_OUT);
    (0..FAN_OUT).map(move |run| cut(run)..cut(run + 1)).filter(|run| !run.is_empty())
}

/// One rank's place in its group's tree.
#[derive(Clone, Copy, Debug)]
pub struct TreePlace {
    rank: Rank,
    parent: Option<Rank>,
    /// One more than the last rank of this one's subtree.
    end: Rank,
}

impl TreePlace {
    /// The place of `rank` among `size` ranks.
    ///
    /// # Panics
    /// Unless `rank` is below `size`.
    pub fn new(rank: Rank, size: u32) -> Self {
        let mut place = Self { rank: 0, parent: None, end: size };
        while place.rank != rank {
            place = place.child_above(rank).expect("the rank is in its group");
        }
        place
    }

    fn child_places(self) -> impl Iterator<Item = Self> {
        runs(self.rank as usize + 1..self.end as usize).map(move |run| Self {
            rank: run.start as Rank,
            parent: Some(self.rank),
            end: run.end as Rank,
        })
    }

    /// The child whose subtree has `rank`, if one has.
    fn child_above(self, rank: Rank) -> Option<Self> {
        self.child_places().find(|child| (child.rank..child.end).contains(&rank))
    }

    /// The rank above this one, which is a lower one. Rank 0 has none.
    pub fn parent(self) -> Option<Rank> {
        self.parent
    }

    pub(super) fn children(self) -> impl Iterator<Item = Rank> {
        self.child_places().map(|child| child.rank)
    }

    pub(super) fn has_child(self, rank: Rank) -> bool {
        self.children().any(|child| child == rank)
    }

    /// The ranks next to this one. If each rank watches these, every loss is noticed.
    pub fn neighbours(self) -> impl Iterator<Item = Rank> {
        self.parent.into_iter().chain(self.children())
    }

    /// The neighbour through which `rank` is reached; `None` for this rank itself.
    pub(super) fn towards(self, rank: Rank) -> Option<Rank> {
        if rank == self.rank {
            return None;
        }
        self.child_above(rank).map(|child| child.rank).or(self.parent)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_rank_is_its_parents_child_and_any_path_leads_to_its_end() {
        for size in (1..40).chain([341, 342, 1024]) {
            for rank in 0..size {
                let place = TreePlace::new(rank, size);
                assert_eq!(place.parent().is_none(), rank == 0);
                assert!(place.parent().is_none_or(|up| TreePlace::new(up, size).has_child(rank)));
                let goal = size * 2 / 3;
                let next = |&at: &Rank| TreePlace::new(at, size).towards(goal);
                let path: Vec<_> = std::iter::successors(Some(rank), next).take(12).collect();
                assert_eq!(path.last(), Some(&goal), "{path:?} of {size}");
            }
        }
    }
}
