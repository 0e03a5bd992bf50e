//! Tracks who owns and who holds each datum, as tasks are submitted.
//!
//! A datum's owner has its one true copy, and sees every transfer of it. Any other rank knows only
//! what it holds itself. Each thing that a task causes involves the owner and one other rank, and
//! both work it out alike, in the same order; so neither needs the tasks that concern only others.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::mix;
use crate::Rank;

/// Names a datum on every rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Datum {
    /// The index of the datum's collection among the scope's collections.
    pub collection: u32,
    /// The datum's key in its collection.
    pub key: u64,
}

/// Some values of a slice: `runs` runs of `len`, each starting `stride` after the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[expect(missing_docs, reason = "the struct describes its fields")]
pub struct Region {
    pub start: usize,
    pub len: usize,
    pub runs: usize,
    pub stride: usize,
}

/// What a task does with a datum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// Reads the datum, or a region of it.
    Read(Option<Region>),
    /// Changes the datum.
    Write,
    /// Contributes to the reduction of this number.
    Reduce(u32),
}

/// One access.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    /// The datum that is accessed.
    pub datum: Datum,
    /// The datum's owner, unless the datum has been moved.
    pub home: Rank,
    /// What the task does with the datum.
    pub need: Need,
}

/// What a transfer carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TransferKind {
    /// The owner's version, or a region of it, to be kept as a replica.
    Replica(Option<Region>),
    /// What a task wrote, back to the owner.
    Written,
    /// The datum, to its new owner.
    Moved,
    /// A rank's contributions to a reduction, to be merged by the owner.
    Partial(u32),
}

impl TransferKind {
    /// A hash of a transfer of `datum`, which both ends can work out.
    pub fn tag(self, datum: Datum) -> u64 {
        let of = |kind: u64| mix(mix(kind << 32, datum.collection.into()), datum.key);
        match self {
            Self::Replica(None) => of(0),
            Self::Replica(Some(Region { start, len, runs, stride })) => {
                [start, len, runs, stride].into_iter().fold(of(1), |hash, n| mix(hash, n as u64))
            }
            Self::Written => of(2),
            Self::Moved => of(3),
            Self::Partial(reduction) => mix(of(4), reduction.into()),
        }
    }
}

/// Something that this rank must do, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each variant describes its fields")]
pub enum Step {
    /// The `count`th transfer to `peer`.
    Send { peer: Rank, count: u64, datum: Datum, kind: TransferKind },
    /// The `count`th transfer from `peer`.
    Receive { peer: Rank, count: u64, datum: Datum, kind: TransferKind },
    /// A replica is out of date or released. It is this rank's if `held`; and `peer` is the owner
    /// or holder that also knows, unless this rank is both.
    Expire { peer: Option<Rank>, held: bool, datum: Datum, region: Option<Region> },
    /// Copy a region out of a datum that this rank owns, as a replica.
    Gather { datum: Datum, region: Region },
    /// Make a private copy of a replica, for the task to write.
    Borrow { datum: Datum },
    /// Merge this rank's own contributions into a datum that it owns.
    Merge { datum: Datum, reduction: u32 },
    /// The first contribution since the last merge, of which `peer` knows too.
    Contribute { peer: Rank, datum: Datum, reduction: u32 },
    /// Run the task.
    Run,
}

/// A replica of a datum, or of a region of it, on one rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Replica {
    holder: Rank,
    region: Option<Region>,
}

/// One rank's unmerged contributions to a reduction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Contribution {
    contributor: Rank,
    reduction: u32,
}

/// What this rank knows to exist of a datum beside its owner's version: replicas or contributions,
/// but never both.
#[derive(Debug)]
struct KnownCopies {
    owner: Rank,
    /// Sorted.
    replicas: SmallVec<[Replica; 1]>,
    contributions: BTreeSet<Contribution>,
}

impl KnownCopies {
    fn has(&self, replica: Replica) -> bool {
        self.replicas.binary_search(&replica).is_ok()
    }

    /// Records a replica, and returns whether it is new.
    fn add(&mut self, replica: Replica) -> bool {
        debug_assert!(self.contributions.is_empty(), "contributions are merged before a read");
        let Err(place) = self.replicas.binary_search(&replica) else { return false };
        self.replicas.insert(place, replica);
        true
    }

    /// Whether there are contributions to a reduction other than `reduction`. All contributions since
    /// the last merge are to one reduction, so the first tells.
    fn has_other_than(&self, reduction: u32) -> bool {
        self.contributions.first().is_some_and(|first| first.reduction != reduction)
    }
}

/// A datum that has been moved away from its home.
#[derive(Clone, Copy, Debug)]
struct Moved {
    owner: Rank,
    /// Where the datum goes when the scope ends: its home, unless it has been moved for good.
    resting_rank: Rank,
    home: Rank,
}

/// How many transfers there have been to one peer, and from it.
#[derive(Debug, Default)]
struct TransferCounts {
    sent: u64,
    received: u64,
}

/// One rank's knowledge of a scope's data.
#[derive(Debug)]
pub struct Replicas {
    rank: Rank,
    /// A datum has an entry only while this rank knows of a replica of it, or of a contribution.
    copies: FxHashMap<Datum, KnownCopies>,
    /// Those of these data that have contributions.
    unmerged: BTreeSet<Datum>,
    /// The data that are away from home. Every rank knows all of them.
    moved: FxHashMap<Datum, Moved>,
    counts: FxHashMap<Rank, TransferCounts>,
    steps: Vec<Step>,
}

fn sorted(mut data: Vec<Datum>) -> Vec<Datum> {
    data.sort_unstable();
    data
}

impl Replicas {
    /// The knowledge of `rank` about a scope in which nothing has happened.
    pub fn new(rank: Rank) -> Self {
        Self {
            rank,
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

    /// Drops every replica of a datum.
    pub fn handle_release(&mut self, datum: Datum) {
        let Some(copies) = self.copies.get_mut(&datum) else { return };
        for Replica { holder, region } in std::mem::take(&mut copies.replicas) {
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
        self.moved.remove(&datum);
    }

    /// Whether this rank knows of contributions that have not been merged.
    pub fn has_unmerged(&self) -> bool {
        !self.unmerged.is_empty()
    }

    /// Whether it knows of any to `datum`.
    pub fn is_unmerged(&self, datum: Datum) -> bool {
        self.unmerged.contains(&datum)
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
        if is_first && runner != owner {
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
            } else {
                self.transfer(contributor, owner, datum, TransferKind::Partial(reduction));
            }
        }
    }

    /// Adds this rank's step of a transfer, if it is at either end and the ends differ.
    fn transfer(&mut self, from: Rank, to: Rank, datum: Datum, kind: TransferKind) {
        if from == to {
            return;
        }
        if to == self.rank {
            let counts = self.counts.entry(from).or_default();
            self.steps.push(Step::Receive { peer: from, count: counts.received, datum, kind });
            counts.received += 1;
        } else if from == self.rank {
            let counts = self.counts.entry(to).or_default();
            self.steps.push(Step::Send { peer: to, count: counts.sent, datum, kind });
            counts.sent += 1;
        }
    }
}
