//! Checks that each pair of ranks does the same things with each other, in the same order.
//!
//! Each side sends the other a hash of every entry that concerns both, and keeps its own description
//! only until the other's has matched. So the first difference can be named, in bounded memory. An
//! entry also has its *epoch*: how many times the rank had read a result out. A rank that has left
//! an epoch will add nothing to it, which is how a missing entry shows.

use std::collections::{BTreeMap, VecDeque};

use rustc_hash::FxHashMap;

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

/// The entries that concern this rank and one peer.
struct Pair<D> {
    /// How many entries have matched.
    matched: u64,
    /// Our entries that have not matched yet, each with its description.
    own: VecDeque<(AuditEntry, D)>,
    /// The peer's entries that have not matched yet.
    theirs: VecDeque<AuditEntry>,
    /// Runs of the peer's entries that came out of order, by the index of their first.
    ahead: FxHashMap<u64, Vec<AuditEntry>>,
    /// Our entries that the peer has not been sent.
    unsent: EntryRun,
}

pub(super) struct TransferAudit<D> {
    pairs: BTreeMap<Rank, Pair<D>>,
    epoch: u32,
    /// By epoch, how many of our entries have not matched yet; an epoch with none is left out.
    unmatched: BTreeMap<u32, usize>,
}

/// The first entry in which this rank and `peer` differ.
pub(super) struct Difference {
    pub(super) peer: Rank,
    pub(super) index: u64,
}

impl<D> TransferAudit<D> {
    pub(super) fn new() -> Self {
        Self { pairs: BTreeMap::new(), epoch: 0, unmatched: BTreeMap::new() }
    }

    fn pair(&mut self, peer: Rank) -> &mut Pair<D> {
        self.pairs.entry(peer).or_insert_with(|| Pair {
            matched: 0,
            own: VecDeque::new(),
            theirs: VecDeque::new(),
            ahead: FxHashMap::default(),
            unsent: EntryRun::default(),
        })
    }

    /// Adds our next entry with `peer`.
    pub(super) fn note(&mut self, peer: Rank, hash: u32, description: D) -> Result<(), Difference> {
        let entry = AuditEntry { epoch: self.epoch, hash };
        *self.unmatched.entry(self.epoch).or_default() += 1;
        let pair = self.pair(peer);
        pair.own.push_back((entry, description));
        pair.unsent.entries.push(entry);
        self.compare(peer)
    }

    /// Adds entries that `peer` has sent.
    pub(super) fn hear(&mut self, peer: Rank, run: EntryRun) -> Result<(), Difference> {
        let pair = self.pair(peer);
        if !run.entries.is_empty() {
            pair.ahead.insert(run.first, run.entries);
        }
        while let Some(next) = pair.ahead.remove(&(pair.matched + pair.theirs.len() as u64)) {
            pair.theirs.extend(next);
        }
        self.compare(peer)
    }

    /// The epoch that new entries belong to.
    pub(super) fn epoch(&self) -> u32 {
        self.epoch
    }

    /// Ends the epoch. Any entry of it that only a peer has is then a difference.
    pub(super) fn end_epoch(&mut self) -> Result<(), Difference> {
        self.epoch += 1;
        let ahead_of_us = self.pairs.iter().filter(|(_, pair)| !pair.theirs.is_empty());
        for peer in ahead_of_us.map(|(&peer, _)| peer).collect::<Vec<_>>() {
            self.compare(peer)?;
        }
        Ok(())
    }

    /// Matches our entries with those of `peer`, as far as both have come.
    fn compare(&mut self, peer: Rank) -> Result<(), Difference> {
        let Some(pair) = self.pairs.get_mut(&peer) else { return Ok(()) };
        while let Some(&theirs) = pair.theirs.front() {
            match pair.own.front() {
                // We may yet add the entry, as we have not left its epoch.
                None if theirs.epoch >= self.epoch => break,
                Some((own, _)) if *own == theirs => {}
                _ => return Err(Difference { peer, index: pair.matched }),
            }
            pair.matched += 1;
            pair.own.pop_front();
            pair.theirs.pop_front();
            let unmatched =
                self.unmatched.get_mut(&theirs.epoch).expect("`note` counted our entry");
            *unmatched -= 1;
            if *unmatched == 0 {
                self.unmatched.remove(&theirs.epoch);
            }
        }
        Ok(())
    }

    /// The entries that a peer is yet to be sent, in runs that each fit a frame.
    pub(super) fn take_unsent(&mut self, peer: Rank) -> Vec<EntryRun> {
        let unsent = &mut self.pair(peer).unsent;
        let mut runs = Vec::new();
        for entries in unsent.entries.chunks(MOST_IN_FRAME) {
            runs.push(EntryRun { first: unsent.first, entries: entries.to_vec() });
            unsent.first += entries.len() as u64;
        }
        unsent.entries.clear();
        runs
    }

    /// The description of our entry with a peer at `index`, if we have it and it has not matched.
    pub(super) fn own(&self, peer: Rank, index: u64) -> Option<&D> {
        let pair = self.pairs.get(&peer)?;
        let place = usize::try_from(index.checked_sub(pair.matched)?).ok()?;
        pair.own.get(place).map(|(_, description)| description)
    }

    /// Each peer that is behind us, with the description of our oldest entry that it lacks.
    pub(super) fn oldest(&self) -> impl Iterator<Item = (Rank, &D)> {
        self.pairs.iter().filter_map(|(&peer, pair)| {
            let (_, description) = pair.own.front()?;
            Some((peer, description))
        })
    }

    /// Whether all our entries up to the end of `epoch` have matched.
    pub(super) fn has_verified(&self, epoch: u32) -> bool {
        self.unmatched.range(..=epoch).next().is_none()
    }

    /// How many of our entries have not matched yet.
    pub(super) fn unmatched(&self) -> usize {
        self.unmatched.values().sum()
    }
}
