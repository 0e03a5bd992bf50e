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
    /// Its collection's place among the scope's.
    pub collection: u32,
    /// Its key there.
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
    /// Reads it, or a region.
    Read(Option<Region>),
    /// Changes it.
    Write,
    /// Contributes to the reduction of this number.
    Reduce(u32),
}

/// One access.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    /// To what.
    pub datum: Datum,
    /// Its owner, unless it has been moved.
    pub home: Rank,
    /// Of which kind.
    pub need: Need,
}

/// What a transfer carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Freight {
    /// The owner's version, or a region of it, to be kept as a replica.
    Replica(Option<Region>),
    /// What a task wrote, back to the owner.
    Written,
    /// The datum, to its new owner.
    Moved,
    /// A rank's contributions to a reduction, to be merged by the owner.
    Partial(u32),
}

impl Freight {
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
    Send { peer: Rank, count: u64, datum: Datum, freight: Freight },
    /// The `count`th transfer from `peer`.
    Receive { peer: Rank, count: u64, datum: Datum, freight: Freight },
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

#[derive(Debug, Default)]
struct Copies {
    /// In order.
    holders: SmallVec<[(Rank, Option<Region>); 1]>,
    contributors: BTreeSet<(Rank, u32)>,
}

impl Copies {
    /// Returns whether the holder is new.
    fn hold(&mut self, holder: (Rank, Option<Region>)) -> bool {
        self.holders.binary_search(&holder).map_err(|at| self.holders.insert(at, holder)).is_err()
    }

    /// All contributions since the last merge are to one reduction.
    fn has_other_than(&self, reduction: u32) -> bool {
        self.contributors.first().is_some_and(|&(_, own)| own != reduction)
    }
}

/// One rank's knowledge of a scope's data.
#[derive(Debug)]
pub struct Replicas {
    rank: Rank,
    /// Each with its owner; and only while there is something to know.
    copies: FxHashMap<Datum, (Rank, Copies)>,
    /// The owner and the home of each datum that is away from home. Every rank knows these.
    moved: FxHashMap<Datum, (Rank, Rank)>,
    /// By peer, how many transfers there have been to it and from it.
    counts: FxHashMap<Rank, [u64; 2]>,
    steps: Vec<Step>,
}

fn sorted(mut data: Vec<Datum>) -> Vec<Datum> {
    data.sort_unstable();
    data
}

impl Replicas {
    /// For a scope in which nothing has happened.
    pub fn new(rank: Rank) -> Self {
        Self {
            rank,
            copies: FxHashMap::default(),
            moved: FxHashMap::default(),
            counts: FxHashMap::default(),
            steps: Vec::new(),
        }
    }

    /// Who owns a datum now.
    pub fn owner(&self, datum: Datum, home: Rank) -> Rank {
        self.moved.get(&datum).map_or(home, |moved| moved.0)
    }

    /// Whether this rank has anything to do for a task that runs on `runner`.
    pub fn concerns(&self, runner: Rank, requests: &[Request]) -> bool {
        let has_part = |&Request { datum, home, need }: &Request| {
            let (owns, copies) =
                (self.owner(datum, home) == self.rank, self.copies.get(&datum).map(|own| &own.1));
            let has = |test: &dyn Fn(&Copies) -> bool| copies.is_some_and(test);
            match need {
                Need::Read(region) if owns => {
                    !has(&|copies| copies.holders.binary_search(&(runner, region)).is_ok())
                }
                Need::Read(_) => has(&|copies| !copies.contributors.is_empty()),
                Need::Reduce(id) if owns => {
                    !has(&|copies| copies.contributors.contains(&(runner, id)))
                }
                Need::Reduce(id) => {
                    has(&|copies| !copies.holders.is_empty() || copies.has_other_than(id))
                }
                Need::Write => owns || copies.is_some(),
            }
        };
        runner == self.rank || requests.iter().any(has_part)
    }

    /// The steps that the calls so far have caused.
    pub fn take_steps(&mut self, into: &mut Vec<Step>) {
        into.append(&mut self.steps);
    }

    /// A task that runs on `runner`. It may name a datum twice only to read it.
    pub fn handle_task(&mut self, runner: Rank, requests: &[Request]) {
        let runs = runner == self.rank;
        for &Request { datum, home, need } in requests {
            let owner = self.owner(datum, home);
            match need {
                Need::Read(region) => self.handle_copy(datum, home, region, runner),
                Need::Reduce(reduction) => self.contribute(datum, owner, runner, reduction),
                Need::Write => {
                    self.handle_copy(datum, home, None, runner);
                    self.steps.extend((runs && runner != owner).then_some(Step::Borrow { datum }));
                    self.handle_release(datum);
                }
            }
        }
        self.steps.extend(runs.then_some(Step::Run));
        for request in requests.iter().filter(|request| request.need == Need::Write) {
            self.transfer(
                runner,
                self.owner(request.datum, request.home),
                request.datum,
                Freight::Written,
            );
        }
    }

    /// Gives `reader` the current version of a datum or a region, unless it has that.
    pub fn handle_copy(&mut self, datum: Datum, home: Rank, region: Option<Region>, reader: Rank) {
        let owner = self.owner(datum, home);
        self.merge(datum);
        if (reader, region) == (owner, None)
            || !self.enter(datum, owner, reader).is_some_and(|c| c.hold((reader, region)))
        {
            return;
        }
        match region.filter(|_| reader == owner) {
            Some(region) => self.steps.push(Step::Gather { datum, region }),
            None => self.transfer(owner, reader, datum, Freight::Replica(region)),
        }
    }

    /// Drops every replica of a datum.
    pub fn handle_release(&mut self, datum: Datum) {
        let Some((owner, copies)) = self.copies.get_mut(&datum) else { return };
        for (holder, region) in std::mem::take(&mut copies.holders) {
            let held = holder == self.rank;
            let peer = Some(if held { *owner } else { holder }).filter(|_| holder != *owner);
            self.steps.push(Step::Expire { peer, held, datum, region });
        }
        if copies.contributors.is_empty() {
            self.copies.remove(&datum);
        }
    }

    /// Gives a datum to another owner. This concerns every rank.
    pub fn handle_move(&mut self, datum: Datum, home: Rank, to: Rank) {
        self.merge(datum);
        self.handle_release(datum);
        self.transfer(self.owner(datum, home), to, datum, Freight::Moved);
        if to == home {
            self.moved.remove(&datum)
        } else {
            self.moved.insert(datum, (to, home))
        };
    }

    /// Merges all reductions, and sends every datum home.
    pub fn handle_end(&mut self) {
        // Every rank must go through the data in the same order.
        for datum in sorted(self.copies.keys().copied().collect()) {
            self.merge(datum);
        }
        for datum in sorted(self.moved.keys().copied().collect()) {
            let (_, home) = self.moved[&datum];
            self.handle_move(datum, home, home);
        }
    }

    /// The copies of a datum, if what `other` does with it is this rank's business.
    fn enter(&mut self, datum: Datum, owner: Rank, other: Rank) -> Option<&mut Copies> {
        [owner, other]
            .contains(&self.rank)
            .then(|| &mut self.copies.entry(datum).or_insert((owner, Copies::default())).1)
    }

    /// Replicas go at the first contribution, since their holders will not hear of the merge.
    fn contribute(&mut self, datum: Datum, owner: Rank, runner: Rank, reduction: u32) {
        if self.copies.get(&datum).is_some_and(|(_, copies)| copies.has_other_than(reduction)) {
            self.merge(datum);
        }
        self.handle_release(datum);
        let first = self
            .enter(datum, owner, runner)
            .is_some_and(|copies| copies.contributors.insert((runner, reduction)));
        let peer = if runner == self.rank { owner } else { runner };
        self.steps.extend((first && runner != owner).then_some(Step::Contribute {
            peer,
            datum,
            reduction,
        }));
    }

    /// Contributions are merged in the order of their ranks.
    fn merge(&mut self, datum: Datum) {
        if self.copies.get(&datum).is_none_or(|(_, copies)| copies.contributors.is_empty()) {
            return;
        }
        // While there are contributions, there are no replicas.
        let Some((owner, copies)) = self.copies.remove(&datum) else { return };
        for (contributor, reduction) in copies.contributors {
            self.steps.extend((contributor == owner).then_some(Step::Merge { datum, reduction }));
            self.transfer(contributor, owner, datum, Freight::Partial(reduction));
        }
    }

    fn transfer(&mut self, from: Rank, to: Rank, datum: Datum, freight: Freight) {
        let receives = to == self.rank;
        if from == to || !receives && from != self.rank {
            return;
        }
        let peer = if receives { from } else { to };
        let next = &mut self.counts.entry(peer).or_default()[usize::from(receives)];
        let count = std::mem::replace(next, *next + 1);
        self.steps.push(if receives {
            Step::Receive { peer, count, datum, freight }
        } else {
            Step::Send { peer, count, datum, freight }
        });
    }
}
