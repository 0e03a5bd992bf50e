//! The peers that have been connected to, by rank.
#![forbid(unsafe_code)]

use super::peer::Peer;
use crate::Rank;

/// Each message looks its peer up several times, so that takes one index. A walk visits only the peers
/// that there are.
pub(super) struct PeerTable<B> {
    by_rank: Vec<Option<Box<Peer<B>>>>,
    /// The ranks that have an entry, in order.
    known: Vec<Rank>,
}

impl<B> PeerTable<B> {
    pub(super) fn new(size: usize) -> Self {
        Self { by_rank: (0..size).map(|_| None).collect(), known: Vec::new() }
    }

    pub(super) fn has(&self, rank: Rank) -> bool {
        self.by_rank[rank as usize].is_some()
    }

    pub(super) fn get_mut(&mut self, rank: Rank) -> Option<&mut Peer<B>> {
        self.by_rank[rank as usize].as_deref_mut()
    }

    /// Adds a peer that the table does not have.
    pub(super) fn insert(&mut self, rank: Rank, peer: Peer<B>) {
        self.by_rank[rank as usize] = Some(Box::new(peer));
        self.known.insert(self.known.partition_point(|&known| known < rank), rank);
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (Rank, &Peer<B>)> {
        self.known.iter().filter_map(|&rank| Some((rank, self.by_rank[rank as usize].as_deref()?)))
    }

    pub(super) fn values(&self) -> impl Iterator<Item = &Peer<B>> {
        self.iter().map(|(_, peer)| peer)
    }
}
