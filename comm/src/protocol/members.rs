//! Who is in a group, by their numbers in the group and in the world.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::Rank;

/// The ranks of a group. A clone costs the same for any number of them.
#[derive(Clone, Debug)]
pub struct Members {
    size: u32,
    /// `None` for the world itself.
    listing: Option<Arc<Listing>>,
}

#[derive(Debug)]
struct Listing {
    /// By rank in the group.
    world_ranks: Vec<Rank>,
    /// By rank in the world.
    group_ranks: FxHashMap<Rank, Rank>,
}

impl Members {
    /// All of a world of `size` ranks.
    pub fn world(size: u32) -> Self {
        Self { size, listing: None }
    }

    /// A group of the given ranks of the world, numbered in this order. None may be there twice.
    pub fn listed(world_ranks: Vec<Rank>) -> Self {
        let group_ranks = world_ranks.iter().copied().zip(0..).collect();
        let size = world_ranks.len() as u32;
        Self { size, listing: Some(Arc::new(Listing { world_ranks, group_ranks })) }
    }

    /// The number of ranks in the group.
    #[inline]
    pub fn size(&self) -> u32 {
        self.size
    }

    /// The world's number for a rank of the group.
    #[inline]
    pub fn in_world(&self, rank: Rank) -> Rank {
        self.listing.as_ref().map_or(rank, |listing| listing.world_ranks[rank as usize])
    }

    /// The group's number for a rank of the world, if that is a member.
    #[inline]
    pub fn in_group(&self, world_rank: Rank) -> Option<Rank> {
        match &self.listing {
            Some(listing) => listing.group_ranks.get(&world_rank).copied(),
            None => Some(world_rank).filter(|&rank| rank < self.size),
        }
    }
}
