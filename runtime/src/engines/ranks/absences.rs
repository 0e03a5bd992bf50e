//! Remembers the ranks that are lost or have left, and decides which scopes that fails.
//!
//! Ranks are numbered within the world here.
#![forbid(unsafe_code)]

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use neardag_comm::Rank;
use neardag_comm::protocol::{Failure, FailureKind, ScopeId};
use rustc_hash::FxHashMap;

use super::open_scope::OpenScope;

/// A rank that this one never reached may have left in good order, or be lost to all. Its neighbours
/// know which, and have at most this long to say so.
const LONGEST_DOUBT: Duration = Duration::from_secs(5);

pub(super) struct Absences {
    /// The ranks that were heard from and then lost, each with the cause.
    lost: FxHashMap<Rank, String>,
    /// The ranks that could not be reached in the first place, each with the cause.
    unreached: FxHashMap<Rank, String>,
    /// The ranks that have said goodbye, each with the next scope that each of its groups would open.
    left: FxHashMap<Rank, Vec<ScopeId>>,
    /// By scope, since when it has had a member that is unreached.
    doubted_since: FxHashMap<ScopeId, Instant>,
    longest_doubt: Duration,
    /// The ranks that some survivor has given up, and that are therefore lost to all.
    given_up: BTreeSet<Rank>,
    has_launcher_ended: bool,
}

impl Absences {
    pub(super) fn new(peer_timeout: Duration) -> Self {
        Self {
            lost: FxHashMap::default(),
            unreached: FxHashMap::default(),
            left: FxHashMap::default(),
            doubted_since: FxHashMap::default(),
            longest_doubt: LONGEST_DOUBT.min(peer_timeout),
            given_up: BTreeSet::new(),
            has_launcher_ended: false,
        }
    }

    pub(super) fn note_lost(&mut self, peer: Rank, cause: String) {
        self.lost.insert(peer, cause);
    }

    pub(super) fn note_unreached(&mut self, peer: Rank, cause: String) {
        self.unreached.insert(peer, cause);
    }

    pub(super) fn note_left(&mut self, peer: Rank, next_scopes: Vec<ScopeId>) {
        self.left.insert(peer, next_scopes);
    }

    pub(super) fn note_launcher_ended(&mut self) {
        self.has_launcher_ended = true;
    }

    /// Returns whether any of the ranks had not been given up yet.
    pub(super) fn give_up(&mut self, ranks: &[Rank]) -> bool {
        let before = self.given_up.len();
        self.given_up.extend(ranks);
        self.given_up.len() > before
    }

    pub(super) fn given_up(&self) -> &BTreeSet<Rank> {
        &self.given_up
    }

    pub(super) fn note_closed(&mut self, scope: ScopeId) {
        self.doubted_since.remove(&scope);
    }

    pub(super) fn has_left(&self, peer: Rank) -> bool {
        self.left.contains_key(&peer)
    }

    /// Whether the passing of time alone could fail a scope.
    pub(super) fn has_doubts(&self) -> bool {
        !self.doubted_since.is_empty()
    }

    /// The failure of a scope that needs an absent rank. It names the lowest lost member if there is
    /// one, and otherwise the lowest that left too early.
    pub(super) fn failure_of(&mut self, id: ScopeId, scope: &OpenScope) -> Option<Failure> {
        if self.has_launcher_ended {
            let rank = scope.members.in_world(scope.rank);
            let text = format!("the launcher of rank {rank} has ended, and the job with it");
            return Some(Failure { rank, kind: FailureKind::Lost {}, text });
        }
        let is_member = |rank: Rank| scope.members.in_group(rank).is_some();
        let mut is_doubt_over = false;
        if self.unreached.keys().any(|&rank| is_member(rank)) {
            let since = self.doubted_since.entry(id).or_insert_with(Instant::now);
            is_doubt_over = since.elapsed() >= self.longest_doubt;
        }
        // No other rank can know better about a neighbour of this one.
        let is_unreachable =
            |rank: Rank| is_doubt_over || scope.neighbours().any(|own| own == rank);
        let unreachable = self.unreached.iter().filter(|&(&rank, _)| is_unreachable(rank));
        let lost = self.lost.iter().chain(unreachable);
        let lowest_lost = lost.filter(|&(&rank, _)| is_member(rank) && !self.has_left(rank)).min();
        if let Some((&rank, cause)) = lowest_lost {
            let text = format!("rank {rank} is lost: {cause}");
            return Some(Failure { rank, kind: FailureKind::Lost {}, text });
        }

        if let Some(&rank) = self.given_up.iter().find(|&&rank| is_member(rank)) {
            let text = format!("rank {rank} is lost: the survivors have given it up");
            return Some(Failure { rank, kind: FailureKind::Lost {}, text });
        }

        let has_opened = |next_scopes: &[ScopeId]| {
            next_scopes.iter().any(|next| next.group == id.group && next.generation > id.generation)
        };
        let left_early = self.left.iter().filter(|(_, next_scopes)| !has_opened(next_scopes));
        let rank = left_early.map(|(&rank, _)| rank).filter(|&rank| is_member(rank)).min()?;
        let text = format!("rank {rank} has ended its runtime without opening this scope");
        Some(Failure { rank, kind: FailureKind::Lost {}, text })
    }
}
