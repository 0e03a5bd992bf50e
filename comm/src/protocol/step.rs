//! What a task asks of shared data, and the steps that a rank takes for that.

use super::hash::mix;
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
    /// The `count`th transfer to `peer`, which passes on this rank's replica in a broadcast.
    Relay { peer: Rank, count: u64, datum: Datum, region: Option<Region> },
    /// A replica is out of date or released. It is this rank's if `held`; and `peer` is the rank
    /// that the replica came from or went to, if there is one.
    Expire { peer: Option<Rank>, held: bool, datum: Datum, region: Option<Region> },
    /// Copy a region out of a datum that this rank owns, as a replica.
    Gather { datum: Datum, region: Region },
    /// Make a private copy of a replica, for the task to write.
    Borrow { datum: Datum },
    /// Merge this rank's own contributions into a datum that it owns.
    Merge { datum: Datum, reduction: u32 },
    /// On the owner, the `count`th share of `peer` is among the totals to merge. The steps of one merge come
    /// together, in the order of the ranks.
    Collect { peer: Rank, count: u64, datum: Datum, reduction: u32 },
    /// This rank's `count`th share in the merges of `owner`.
    HandIn { owner: Rank, count: u64, datum: Datum, reduction: u32 },
    /// The first contribution since the last merge, of which `peer` knows too.
    Contribute { peer: Rank, datum: Datum, reduction: u32 },
    /// Run the task.
    Run,
}

/// One of the sequences in which two ranks number what passes between them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Counter {
    /// The transfers to this peer.
    Sent(Rank),
    /// The transfers from this peer.
    Received(Rank),
    /// This rank's shares in the merges of this owner.
    HandedIn(Rank),
    /// The shares of this peer in this rank's merges.
    Collected(Rank),
}
