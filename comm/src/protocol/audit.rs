//! Checks that each pair of ranks does the same things with each other, in the same order.
//!
//! Each side sends the other a hash of every entry that concerns both, and keeps its own description
//! only until the other's has matched. So the first difference can be named, in bounded memory. An
//! entry also has its *epoch*: how many times the rank had read a result out. A rank that has left
//! an epoch will add nothing to it, which is how a missing entry shows.

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::epochs::Unverified;
use super::message::AuditEntry;
use crate::Rank;

/// The most entries in a frame, so that any transport's header holds them.
const MOST_IN_FRAME: usize = 200;

/// Consecutive entries of one pair of ranks.
#[derive(Default)]
pub(super) struct EntryRun {
    /// The index of the run's first entry among all those of the pair.
    pub(super) first: u64,
    pub(super) entries: Vec<AuditEntry>,
}

/// The hashes and descriptions of entries that come again and again, in this order.
pub type EntryCycle<D> = Arc<[(u32, D)]>;

/// Describes the entries of a pair from the one at `first` up to the next description.
struct Described<D> {
    first: u64,
    descriptions: Descriptions<D>,
}

enum Descriptions<D> {
    One(D),
    Cycle(EntryCycle<D>),
}

/// The entries that concern this rank and one peer.
struct Pair<D> {
    /// How many entries have matched.
    matched: u64,
    /// Our entries that have not matched yet.
    own: VecDeque<AuditEntry>,
    /// Covers at least the entries of `own`.
    described: VecDeque<Described<D>>,
    /// The peer's entries that have not matched yet.
    theirs: VecDeque<AuditEntry>,
    /// Runs of the peer's entries that came out of order, by the index of their first.
    ahead: FxHashMap<u64, Vec<AuditEntry>>,
    /// Our entries that the peer has not been sent.
    unsent: EntryRun,
}

impl<D> Pair<D> {
    /// The description of our entry at `index`, if we have it and it has not matched.
    fn description(&self, index: u64) -> Option<&D> {
        if !(self.matched..self.matched + self.own.len() as u64).contains(&index) {
            return None;
        }
        let covering = self.described.iter().rfind(|described| described.first <= index)?;
        Some(match &covering.descriptions {
            Descriptions::One(description) => description,
            Descriptions::Cycle(cycle) => &cycle[(index - covering.first) as usize % cycle.len()].1,
        })
    }

    /// Matches our entries with the peer's, as far as both have come. The error is the index of a difference.
    fn compare(&mut self, unverified: &mut Unverified) -> Result<(), u64> {
        while let Some(&theirs) = self.theirs.front() {
            match self.own.front() {
                // We may yet add the entry, as we have not left its epoch.
                None if theirs.epoch >= unverified.epoch() => break,
                Some(&own) if own == theirs => {}
                _ => return Err(self.matched),
            }
            self.matched += 1;
            self.own.pop_front();
            self.theirs.pop_front();
            unverified.remove(theirs.epoch);
        }
        while self.described.get(1).is_some_and(|next| next.first <= self.matched) {
            self.described.pop_front();
        }
        Ok(())
    }
}

pub(super) struct TransferAudit<D> {
    pairs: FxHashMap<Rank, Pair<D>>,
    /// Our entries that have not matched yet.
    pub(super) unmatched: Unverified,
}

/// The first entry in which this rank and `peer` differ.
pub(super) struct Difference {
    pub(super) peer: Rank,
    pub(super) index: u64,
}

fn pair_of<D>(pairs: &mut FxHashMap<Rank, Pair<D>>, peer: Rank) -> &mut Pair<D> {
    pairs.entry(peer).or_insert_with(|| Pair {
        matched: 0,
        own: VecDeque::new(),
        described: VecDeque::new(),
        theirs: VecDeque::new(),
        ahead: FxHashMap::default(),
        unsent: EntryRun::default(),
    })
}

impl<D> TransferAudit<D> {
    pub(super) fn new() -> Self {
        Self { pairs: FxHashMap::default(), unmatched: Unverified::new() }
    }

    /// Adds our next entry with `peer`.
    pub(super) fn note(&mut self, peer: Rank, hash: u32, description: D) -> Result<(), Difference> {
        self.note_all(peer, [hash].into_iter(), Descriptions::One(description))
    }

    /// Adds our next entries with `peer`, which are those of `cycle` so many `times`.
    pub(super) fn note_cycle(
        &mut self,
        peer: Rank,
        cycle: &EntryCycle<D>,
        times: u64,
    ) -> Result<(), Difference> {
        let hashes = (0..times).flat_map(|_| cycle.iter().map(|&(hash, _)| hash));
        self.note_all(peer, hashes, Descriptions::Cycle(Arc::clone(cycle)))
    }

    fn note_all(
        &mut self,
        peer: Rank,
        hashes: impl Iterator<Item = u32>,
        descriptions: Descriptions<D>,
    ) -> Result<(), Difference> {
        let epoch = self.unmatched.epoch();
        let pair = pair_of(&mut self.pairs, peer);
        let before = pair.own.len();
        pair.described.push_back(Described { first: pair.matched + before as u64, descriptions });
        for hash in hashes {
            pair.own.push_back(AuditEntry { epoch, hash });
            pair.unsent.entries.push(AuditEntry { epoch, hash });
        }
        self.unmatched.add(pair.own.len() - before);
        pair.compare(&mut self.unmatched).map_err(|index| Difference { peer, index })
    }

    /// Adds entries that `peer` has sent.
    pub(super) fn hear(&mut self, peer: Rank, run: EntryRun) -> Result<(), Difference> {
        if run.entries.is_empty() {
            return Ok(());
        }
        let pair = pair_of(&mut self.pairs, peer);
        pair.ahead.insert(run.first, run.entries);
        while let Some(next) = pair.ahead.remove(&(pair.matched + pair.theirs.len() as u64)) {
            pair.theirs.extend(next);
        }
        pair.compare(&mut self.unmatched).map_err(|index| Difference { peer, index })
    }

    /// Ends the epoch. Any entry of it that only a peer has is then a difference.
    pub(super) fn end_epoch(&mut self) -> Result<(), Difference> {
        self.unmatched.end_epoch();
        for (&peer, pair) in &mut self.pairs {
            pair.compare(&mut self.unmatched).map_err(|index| Difference { peer, index })?;
        }
        Ok(())
    }

    /// Gives `send` the entries that a peer is yet to be sent, in runs that each fit a frame. With no
    /// such entries it gets one empty run.
    pub(super) fn take_unsent(&mut self, peer: Rank, mut send: impl FnMut(EntryRun)) {
        let unsent = &mut pair_of(&mut self.pairs, peer).unsent;
        if unsent.entries.is_empty() {
            return send(EntryRun::default());
        }
        for entries in unsent.entries.chunks(MOST_IN_FRAME) {
            send(EntryRun { first: unsent.first, entries: entries.to_vec() });
            unsent.first += entries.len() as u64;
        }
        unsent.entries.clear();
    }

    /// The description of our entry with a peer at `index`, if we have it and it has not matched.
    pub(super) fn own(&self, peer: Rank, index: u64) -> Option<&D> {
        self.pairs.get(&peer)?.description(index)
    }

    /// The epoch of a peer's oldest entry that has not matched, if we have no such entry in that epoch or an earlier one.
    pub(super) fn missed_epoch(&self, peer: Rank) -> Option<u32> {
        let pair = self.pairs.get(&peer)?;
        let epoch = pair.theirs.front()?.epoch;
        pair.own.front().is_none_or(|own| own.epoch > epoch).then_some(epoch)
    }

    /// Each peer that is behind us, with the description of our oldest entry that it lacks.
    pub(super) fn oldest(&self) -> impl Iterator<Item = (Rank, &D)> {
        self.pairs.iter().filter_map(|(&peer, pair)| Some((peer, pair.description(pair.matched)?)))
    }
}
