//! Checks that each pair of ranks does the same things with each other, in the same order.
//!
//! Each side sends the other a hash of every entry that concerns both, and keeps its own description
//! only until the other's has matched. So the first difference can be named, in bounded memory. An
//! entry also has its *epoch*: how many times the rank had read a result out. A rank that has left
//! an epoch will add nothing to it, which is how a missing entry shows.

use std::collections::{BTreeMap, VecDeque};

use rustc_hash::FxHashMap;

use crate::Rank;

/// The most entries in a frame, so that any transport's header holds them.
const MOST_IN_FRAME: usize = 200;

/// An epoch and a hash.
type Entry = (u32, u32);

struct Pair<D> {
    /// How many entries have matched.
    matched: u64,
    /// Those after them: ours, with what they stand for; and theirs.
    own: VecDeque<(Entry, D)>,
    theirs: VecDeque<Entry>,
    /// Theirs that came out of order, by the index of the first.
    ahead: FxHashMap<u64, Vec<Entry>>,
    /// Ours that they have not been sent, and the index of the first.
    unsent: (u64, Vec<Entry>),
}

pub(super) struct Audit<D> {
    pairs: BTreeMap<Rank, Pair<D>>,
    epoch: u32,
    /// By epoch, how many of our entries have not matched yet.
    unmatched: BTreeMap<u32, usize>,
}

/// The peer with which the entry of this index differs.
pub(super) type Difference = (Rank, u64);

impl<D> Audit<D> {
    pub(super) fn new() -> Self {
        Self { pairs: BTreeMap::new(), epoch: 0, unmatched: BTreeMap::new() }
    }

    fn pair(&mut self, peer: Rank) -> &mut Pair<D> {
        self.pairs.entry(peer).or_insert_with(|| {
            let (own, theirs, ahead, unsent) = Default::default();
            Pair { matched: 0, own, theirs, ahead, unsent }
        })
    }

    pub(super) fn note(&mut self, peer: Rank, hash: u32, description: D) -> Result<(), Difference> {
        let entry = (self.epoch, hash);
        *self.unmatched.entry(self.epoch).or_default() += 1;
        let pair = self.pair(peer);
        pair.own.push_back((entry, description));
        pair.unsent.1.push(entry);
        self.compare(peer)
    }

    pub(super) fn hear(
        &mut self,
        peer: Rank,
        first: u64,
        entries: Vec<Entry>,
    ) -> Result<(), Difference> {
        let pair = self.pair(peer);
        pair.ahead.extend((!entries.is_empty()).then_some((first, entries)));
        while let Some(next) = pair.ahead.remove(&(pair.matched + pair.theirs.len() as u64)) {
            pair.theirs.extend(next);
        }
        self.compare(peer)
    }

    /// Ends the epoch, and returns it.
    pub(super) fn turn(&mut self) -> (u32, Result<(), Difference>) {
        self.epoch += 1;
        let behind: Vec<_> = self
            .pairs
            .iter()
            .filter(|(_, pair)| !pair.theirs.is_empty())
            .map(|(&peer, _)| peer)
            .collect();
        (self.epoch - 1, behind.into_iter().try_for_each(|peer| self.compare(peer)))
    }

    fn compare(&mut self, peer: Rank) -> Result<(), Difference> {
        let Some(pair) = self.pairs.get_mut(&peer) else { return Ok(()) };
        while let Some(&theirs) = pair.theirs.front() {
            match pair.own.front() {
                None if theirs.0 >= self.epoch => break,
                Some((own, _)) if *own == theirs => {}
                _ => return Err((peer, pair.matched)),
            }
            (pair.matched, _, _) =
                (pair.matched + 1, pair.own.pop_front(), pair.theirs.pop_front());
            if *self.unmatched.entry(theirs.0).and_modify(|count| *count -= 1).or_default() == 0 {
                self.unmatched.remove(&theirs.0);
            }
        }
        Ok(())
    }

    /// The entries that a peer is yet to be sent, in frames, each with the index of its first.
    pub(super) fn take_unsent(&mut self, peer: Rank) -> Vec<(u64, Vec<Entry>)> {
        let (first, entries) = &mut self.pair(peer).unsent;
        let frames = entries.chunks(MOST_IN_FRAME).zip((*first..).step_by(MOST_IN_FRAME));
        let frames = frames.map(|(entries, first)| (first, entries.to_vec())).collect();
        *first += entries.drain(..).len() as u64;
        frames
    }

    /// Our entry with a peer at `index`, if we have it and it has not matched.
    pub(super) fn own(&self, peer: Rank, index: u64) -> Option<&D> {
        let pair = self.pairs.get(&peer)?;
        pair.own
            .get(usize::try_from(index.checked_sub(pair.matched)?).ok()?)
            .map(|(_, description)| description)
    }

    /// Our oldest entry with each peer that has not come so far.
    pub(super) fn oldest(&self) -> impl Iterator<Item = (Rank, &D)> {
        self.pairs.iter().filter_map(|(&peer, pair)| Some((peer, &pair.own.front()?.1)))
    }

    /// Whether all our entries up to the end of `epoch` have matched.
    pub(super) fn has_verified(&self, epoch: u32) -> bool {
        self.unmatched.range(..=epoch).next().is_none()
    }

    pub(super) fn unmatched(&self) -> usize {
        self.unmatched.values().sum()
    }
}
