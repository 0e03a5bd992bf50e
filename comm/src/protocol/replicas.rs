//! Tracks who owns and who holds each datum, as tasks are submitted.
//!
//! A datum's owner has its one true copy, and sees every transfer of it. Any other rank knows only
//! what it holds itself. Each thing that a task causes involves the owner and one other rank, and
//! both work it out alike, in the same order; so neither needs the tasks that concern only others.
//!
//! Two things go along trees, unless the group is small. A broadcast, which every rank is told of, goes
//! from neighbour to neighbour. And a reduction's totals are merged on their way to the owner; see `merges`.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::copies::{Contribution, EVERY_RANK, KnownCopies, Replica};
use super::step::{Counter, Datum, Need, Region, Request, Step, TransferKind};
use super::tree::{TreePlace, is_small_group};
use crate::Rank;

/// A datum that has been moved away from its home.
#[derive(Clone, Copy, Debug)]
struct Moved {
    owner: Rank,
    /// Where the datum goes when the scope ends: its home, unless it has been moved for good.
    resting_rank: Rank,
    home: Rank,
}

/// What a rank knew of some data at one time; see [`Replicas::snapshot`].
#[derive(Debug)]
pub struct Snapshot {
    moves: u64,
    copies: FxHashMap<Datum, KnownCopies>,
}

/// One rank's knowledge of a scope's data.
#[derive(Debug)]
pub struct Replicas {
    rank: Rank,
    size: u32,
    place: TreePlace,
    /// A datum has an entry only while this rank knows of a replica of it, or of a contribution.
    copies: FxHashMap<Datum, KnownCopies>,
    /// The data in `copies` that have contributions.
    unmerged: BTreeSet<Datum>,
    /// The data that are away from home. Every rank knows all of them.
    moved: FxHashMap<Datum, Moved>,
    /// How often a datum has changed its owner.
    moves: u64,
    counts: FxHashMap<Counter, u64>,
    steps: Vec<Step>,
}

fn sorted(mut data: Vec<Datum>) -> Vec<Datum> {
    data.sort_unstable();
    data
}

impl Replicas {
    /// The knowledge of `rank`, in a group of `size`, about a scope in which nothing has happened.
    pub fn new(rank: Rank, size: u32) -> Self {
        Self {
            rank,
            size,
            place: TreePlace::new(rank, size),
            moves: 0,
            copies: FxHashMap::default(),
            unmerged: BTreeSet::new(),
            moved: FxHashMap::default(),
            counts: FxHashMap::default(),
            steps: Vec::new(),
        }
    }

    /// Who owns a datum now.
    #[inline]
    pub fn owner(&self, datum: Datum, home: Rank) -> Rank {
        // Few scopes move any datum, and the others are spared the hash.
        if self.moved.is_empty() {
            return home;
        }
        self.moved.get(&datum).map_or(home, |moved| moved.owner)
    }

    /// Whether this rank owns `datum` now, and no replica of it or contribution to it is recorded.
    ///
    /// If so, a task that runs on this rank can read the whole datum or write it with no step but
    /// [`Step::Run`], and changes nothing here. A task whose accesses are all of that sort need not
    /// be passed to [`handle_task`](Self::handle_task).
    #[inline]
    pub fn is_plain_at_home(&self, datum: Datum, home: Rank) -> bool {
        if self.moved.is_empty() && self.copies.is_empty() {
            return home == self.rank;
        }
        self.is_plain_by_the_tables(datum, home)
    }

    #[inline(never)]
    fn is_plain_by_the_tables(&self, datum: Datum, home: Rank) -> bool {
        self.owner(datum, home) == self.rank && !self.copies.contains_key(&datum)
    }

    /// As [`is_plain_at_home`](Self::is_plain_at_home), for a task that only reads. Replicas do not matter to it.
    #[inline]
    pub fn is_readable_at_home(&self, datum: Datum, home: Rank) -> bool {
        self.owner(datum, home) == self.rank
            && (self.unmerged.is_empty() || !self.is_unmerged(datum))
    }

    /// Whether this rank has anything to do for a task that runs on `runner`.
    pub fn concerns(&self, runner: Rank, requests: &[Request]) -> bool {
        let has_part = |&Request { datum, home, need }: &Request| {
            let owns = self.owner(datum, home) == self.rank;
            let copies = self.copies.get(&datum);
            match need {
                // The owner must send the runner a replica, unless the runner has one.
                Need::Read(region) if owns => {
                    !copies.is_some_and(|copies| copies.has(Replica { holder: runner, region }))
                }
                // Another rank must hand in its contributions.
                Need::Read(_) => copies.is_some_and(|copies| !copies.contributions.is_empty()),
                // The owner must record the runner's first contribution.
                Need::Reduce(reduction) if owns => {
                    let contribution = Contribution { contributor: runner, reduction };
                    !copies.is_some_and(|copies| copies.contributions.contains(&contribution))
                }
                // Another rank must drop its replicas, or hand in its share of an earlier reduction.
                Need::Reduce(reduction) => copies.is_some_and(|copies| {
                    !copies.replicas.is_empty() || copies.has_other_than(reduction)
                }),
                Need::Write => owns || copies.is_some(),
            }
        };
        runner == self.rank || requests.iter().any(has_part)
    }

    /// Moves the steps that the calls so far have caused to the end of `into`.
    pub fn take_steps(&mut self, into: &mut Vec<Step>) {
        into.append(&mut self.steps);
    }

    /// A task that runs on `runner`. The task may name a datum twice only to read it.
    pub fn handle_task(&mut self, runner: Rank, requests: &[Request]) {
        let runs = runner == self.rank;
        for &Request { datum, home, need } in requests {
            let owner = self.owner(datum, home);
            match need {
                Need::Read(region) => self.handle_copy(datum, home, region, runner),
                Need::Reduce(reduction) => self.contribute(datum, owner, runner, reduction),
                Need::Write => {
                    self.handle_copy(datum, home, None, runner);
                    if runs && runner != owner {
                        self.steps.push(Step::Borrow { datum });
                    }
                    self.handle_release(datum);
                }
            }
        }
        if runs {
            self.steps.push(Step::Run);
        }
        for &Request { datum, home, need } in requests {
            if need == Need::Write {
                self.transfer(runner, self.owner(datum, home), datum, TransferKind::Written);
            }
        }
    }

    /// Gives `reader` the current version of a datum or a region, unless it has that version.
    pub fn handle_copy(&mut self, datum: Datum, home: Rank, region: Option<Region>, reader: Rank) {
        let owner = self.owner(datum, home);
        self.merge(datum);
        if reader == owner && region.is_none() {
            return;
        }
        let Some(copies) = self.enter(datum, owner, reader) else { return };
        if !copies.add(Replica { holder: reader, region }) {
            return;
        }
        match region {
            Some(region) if reader == owner => self.steps.push(Step::Gather { datum, region }),
            _ => self.transfer(owner, reader, datum, TransferKind::Replica(region)),
        }
    }

    /// Gives every rank but the owner the current version of a datum or a region. This concerns every rank.
    pub fn handle_broadcast(&mut self, datum: Datum, home: Rank, region: Option<Region>) {
        let rank = self.rank;
        let owner = self.owner(datum, home);
        self.merge(datum);
        if is_small_group(self.size) {
            for reader in (0..self.size).filter(|&reader| reader != owner) {
                self.handle_copy(datum, home, region, reader);
            }
            return;
        }
        let copies = self.enter(datum, owner, rank).expect("its own replica is a rank's business");
        if !copies.add(Replica { holder: EVERY_RANK, region }) {
            return;
        }
        // A rank's neighbours cannot know that it has a replica already, so that one gives way.
        if copies.remove_single_holders(region) && rank != owner {
            self.steps.push(Step::Expire { peer: None, held: true, datum, region });
        }
        let source = self.place.towards(owner);
        if let Some(source) = source {
            self.transfer(source, rank, datum, TransferKind::Replica(region));
        }
        for peer in self.place.neighbours().filter(|&peer| Some(peer) != source) {
            if rank == owner {
                self.transfer(rank, peer, datum, TransferKind::Replica(region));
            } else {
                let count = self.next(Counter::Sent(peer));
                self.steps.push(Step::Relay { peer, count, datum, region });
            }
        }
    }

    /// Drops every replica of a datum.
    pub fn handle_release(&mut self, datum: Datum) {
        let Some(copies) = self.copies.get_mut(&datum) else { return };
        for Replica { holder, region } in std::mem::take(&mut copies.replicas) {
            if holder == EVERY_RANK {
                let source = self.place.towards(copies.owner);
                for peer in self.place.neighbours().map(Some) {
                    self.steps.push(Step::Expire { peer, held: peer == source, datum, region });
                }
                continue;
            }
            let held = holder == self.rank;
            let other_end = if held { copies.owner } else { holder };
            let peer = (holder != copies.owner).then_some(other_end);
            self.steps.push(Step::Expire { peer, held, datum, region });
        }
        if copies.contributions.is_empty() {
            self.copies.remove(&datum);
        }
    }

    /// The rank that will own a datum when the scope ends.
    pub fn resting_rank(&self, datum: Datum, home: Rank) -> Rank {
        self.moved.get(&datum).map_or(home, |moved| moved.resting_rank)
    }

    /// Gives a datum to another owner until the scope ends. A move concerns every rank.
    pub fn handle_move(&mut self, datum: Datum, home: Rank, to: Rank) {
        self.relocate(
            datum,
            Moved { owner: to, resting_rank: self.resting_rank(datum, home), home },
        );
    }

    /// Gives a datum to another owner, with whom it stays.
    pub fn handle_move_for_good(&mut self, datum: Datum, home: Rank, to: Rank) {
        self.relocate(datum, Moved { owner: to, resting_rank: to, home });
    }

    fn relocate(&mut self, datum: Datum, moved: Moved) {
        let Moved { owner, resting_rank, home } = moved;
        self.handle_settle(datum);
        self.moves += 1;
        self.transfer(self.owner(datum, home), owner, datum, TransferKind::Moved);
        if owner == home && resting_rank == home {
            self.moved.remove(&datum);
        } else {
            self.moved.insert(datum, moved);
        }
    }

    /// Leaves the owner's version as the only one: contributions are merged, and replicas dropped.
    pub fn handle_settle(&mut self, datum: Datum) {
        self.merge(datum);
        self.handle_release(datum);
    }

    /// Forgets a datum, whose key then names a new one at its home. If the datum has been moved, this
    /// concerns every rank.
    pub fn handle_discard(&mut self, datum: Datum) {
        self.handle_settle(datum);
        if self.moved.remove(&datum).is_some() {
            self.moves += 1;
        }
    }

    /// Whether this rank knows of contributions that have not been merged.
    pub fn has_unmerged(&self) -> bool {
        !self.unmerged.is_empty()
    }

    /// Whether it knows of any to `datum`.
    pub fn is_unmerged(&self, datum: Datum) -> bool {
        self.unmerged.contains(&datum)
    }

    /// The data that have contributions to be merged.
    pub fn unmerged(&self) -> impl Iterator<Item = &Datum> {
        self.unmerged.iter()
    }

    /// Merges all reductions. This concerns every rank.
    pub fn handle_merge_all(&mut self) {
        // Every rank must go through the data in the same order.
        while let Some(datum) = self.unmerged.pop_first() {
            self.merge(datum);
        }
    }

    /// Merges all reductions, and sends every datum to its resting rank.
    pub fn handle_end(&mut self) {
        self.handle_merge_all();
        for datum in sorted(self.moved.keys().copied().collect()) {
            let Moved { owner, resting_rank, home } = self.moved[&datum];
            if owner != resting_rank {
                self.handle_move(datum, home, resting_rank);
            }
        }
    }

    /// The copies of a datum, if what `other` does with it is this rank's business.
    fn enter(&mut self, datum: Datum, owner: Rank, other: Rank) -> Option<&mut KnownCopies> {
        if self.rank != owner && self.rank != other {
            return None;
        }
        let none =
            || KnownCopies { owner, replicas: SmallVec::new(), contributions: BTreeSet::new() };
        Some(self.copies.entry(datum).or_insert_with(none))
    }

    /// Records that a task on `runner` contributes to a reduction into `datum`.
    fn contribute(&mut self, datum: Datum, owner: Rank, runner: Rank, reduction: u32) {
        if self.copies.get(&datum).is_some_and(|copies| copies.has_other_than(reduction)) {
            self.merge(datum);
        }
        // Replicas go at the first contribution, since their holders will not hear of the merge.
        self.handle_release(datum);
        let Some(copies) = self.enter(datum, owner, runner) else { return };
        let is_first = copies.contributions.insert(Contribution { contributor: runner, reduction });
        self.unmerged.insert(datum);
        if is_first && runner != owner && is_small_group(self.size) {
            let peer = if runner == self.rank { owner } else { runner };
            self.steps.push(Step::Contribute { peer, datum, reduction });
        }
    }

    /// Brings all contributions to `datum` to its owner, in the order of their ranks.
    fn merge(&mut self, datum: Datum) {
        if self.copies.get(&datum).is_none_or(|copies| copies.contributions.is_empty()) {
            return;
        }
        let Some(KnownCopies { owner, replicas, contributions }) = self.copies.remove(&datum)
        else {
            return;
        };
        self.unmerged.remove(&datum);
        debug_assert!(replicas.is_empty(), "the first contribution dropped the replicas");
        for Contribution { contributor, reduction } in contributions {
            if contributor == owner {
                self.steps.push(Step::Merge { datum, reduction });
            } else if is_small_group(self.size) {
                self.transfer(contributor, owner, datum, TransferKind::Partial(reduction));
            } else if owner == self.rank {
                let count = self.next(Counter::Collected(contributor));
                self.steps.push(Step::Collect { peer: contributor, count, datum, reduction });
            } else {
                let count = self.next(Counter::HandedIn(owner));
                self.steps.push(Step::HandIn { owner, count, datum, reduction });
            }
        }
    }

    /// Adds this rank's step of a transfer, if it is at either end and the ends differ.
    fn transfer(&mut self, from: Rank, to: Rank, datum: Datum, kind: TransferKind) {
        if from == to {
            return;
        }
        if to == self.rank {
            let count = self.next(Counter::Received(from));
            self.steps.push(Step::Receive { peer: from, count, datum, kind });
        } else if from == self.rank {
            let count = self.next(Counter::Sent(to));
            self.steps.push(Step::Send { peer: to, count, datum, kind });
        }
    }

    /// Takes the next number of a counter.
    fn next(&mut self, counter: Counter) -> u64 {
        let count = self.count_mut(counter);
        std::mem::replace(count, *count + 1)
    }
}

/// What lets a caller work out the steps of some tasks once, and then repeat them by itself.
impl Replicas {
    /// The next number of a counter, which the caller must advance for the steps that it repeats.
    pub fn count_mut(&mut self, counter: Counter) -> &mut u64 {
        self.counts.entry(counter).or_default()
    }

    /// A number that changes whenever any datum's owner does.
    pub fn moves(&self) -> u64 {
        self.moves
    }

    /// The members of `data` that this rank knows a replica of, or a contribution to. This takes time for the
    /// shorter of the two lists.
    fn copies_among<'a>(
        &'a self,
        data: &'a FxHashSet<Datum>,
    ) -> impl Iterator<Item = (&'a Datum, &'a KnownCopies)> {
        let is_shorter = data.len() < self.copies.len();
        let by_data = data.iter().take(if is_shorter { usize::MAX } else { 0 });
        let by_copies = self.copies.iter().take(if is_shorter { 0 } else { usize::MAX });
        by_data
            .filter_map(|datum| self.copies.get_key_value(datum))
            .chain(by_copies.filter(|(datum, _)| data.contains(datum)))
    }

    /// The members of `data` that another rank owns, and that this one holds a replica of or has contributed to.
    pub fn held_among<'a>(&'a self, data: &'a FxHashSet<Datum>) -> impl Iterator<Item = Datum> {
        self.copies_among(data)
            .filter(|(_, copies)| copies.owner != self.rank)
            .map(|(&datum, _)| datum)
    }

    /// The replicas that this rank holds of `data`, each by its datum and its region.
    pub fn replicas_among<'a>(
        &'a self,
        data: &'a FxHashSet<Datum>,
    ) -> impl Iterator<Item = (Datum, Option<Region>)> {
        self.copies_among(data).flat_map(move |(&datum, copies)| {
            let is_own = move |replica: &&Replica| {
                replica.holder == self.rank
                    || replica.holder == EVERY_RANK && copies.owner != self.rank
            };
            copies.replicas.iter().filter(is_own).map(move |replica| (datum, replica.region))
        })
    }

    /// All that decides which steps the tasks over `data` cause.
    pub fn snapshot(&self, data: &FxHashSet<Datum>) -> Snapshot {
        let copies = self.copies_among(data).map(|(&datum, copies)| (datum, copies.clone()));
        Snapshot { moves: self.moves, copies: copies.collect() }
    }

    /// A copy of what this rank knows of `data`, on which tasks can be tried out. Its steps are numbered from zero.
    pub fn fork(&self, data: &FxHashSet<Datum>) -> Self {
        let mut fork = Self::new(self.rank, self.size);
        fork.moves = self.moves;
        fork.moved =
            data.iter().filter_map(|&datum| Some((datum, *self.moved.get(&datum)?))).collect();
        fork.change(&fork.snapshot(data), &self.snapshot(data));
        fork
    }

    /// Takes some data from the state `before`, in which they must be, to the state `after`.
    pub fn change(&mut self, before: &Snapshot, after: &Snapshot) {
        for datum in before.copies.keys() {
            self.copies.remove(datum);
            self.unmerged.remove(datum);
        }
        for (&datum, copies) in &after.copies {
            if !copies.contributions.is_empty() {
                self.unmerged.insert(datum);
            }
            self.copies.insert(datum, copies.clone());
        }
    }

    /// A step that is being repeated, with the next number of its counter.
    pub fn renumbered(&mut self, mut step: Step) -> Step {
        match &mut step {
            Step::Send { peer, count, .. } | Step::Relay { peer, count, .. } => {
                *count = self.next(Counter::Sent(*peer));
            }
            Step::Receive { peer, count, .. } => *count = self.next(Counter::Received(*peer)),
            Step::Collect { peer, count, .. } => *count = self.next(Counter::Collected(*peer)),
            Step::HandIn { owner, count, .. } => *count = self.next(Counter::HandedIn(*owner)),
            Step::Expire { .. }
            | Step::Gather { .. }
            | Step::Borrow { .. }
            | Step::Merge { .. }
            | Step::Contribute { .. }
            | Step::Run => {}
        }
        step
    }

    /// Whether a snapshot of `data` would be like this one.
    pub fn is_as_in(&self, snapshot: &Snapshot, data: &FxHashSet<Datum>) -> bool {
        let is_unchanged = |(datum, copies)| self.copies.get(datum) == Some(copies);
        snapshot.moves == self.moves
            && snapshot.copies.iter().all(is_unchanged)
            && self.copies_among(data).count() == snapshot.copies.len()
    }
}
