//! The messages. One that has a datum's bytes for its body fits in a UCX header.

use crate::Rank;
use crate::wire::{Wire, wire};

/// Text in a message is cut here, so that any transport's header holds it.
pub(super) const LONGEST_TEXT: usize = 1800;

/// One scope of one group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ScopeId {
    /// A hash of the group's name and members.
    pub group: u64,
    /// How many scopes the group had opened before.
    pub generation: u64,
}
wire!(struct ScopeId { group, generation });

/// What one rank says to another.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each variant describes its fields")]
pub enum Message {
    /// A datum for measuring, to be answered by one of `reply` bytes unless it is the `answer`.
    Drill { reply: u32, answer: bool },
    /// The sender will open no more scopes; `opened` has its groups' next ones.
    Bye { opened: Vec<ScopeId> },
    /// The answer to `Bye`.
    Farewell {},
    /// Something about a scope.
    Scope { id: ScopeId, frame: Frame },
    /// The sender wants to compare clocks.
    WhatTime {},
    /// The answer to `WhatTime`, in nanoseconds from 1970.
    Time { ns: u64 },
    /// The sender goes on without these of the world's `ranks`.
    GivenUp { ranks: Vec<Rank> },
}
wire!(enum Message { 0 Drill { reply, answer }, 1 Bye { opened }, 2 Farewell {}, 3 Scope { id, frame }, 4 WhatTime {}, 5 Time { ns }, 6 GivenUp { ranks } });

impl Message {
    /// Whether the message carries a datum.
    pub fn has_body(&self) -> bool {
        matches!(
            self,
            Self::Scope { frame: Frame::Data { .. } | Frame::Total { .. }, .. }
                | Self::Drill { .. }
        )
    }

    /// The message's bytes.
    pub fn encode(&self) -> Vec<u8> {
        self.to_bytes()
    }

    /// The message that is the whole of `bytes`, if one is.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        Self::from_bytes(bytes)
    }
}

/// Names a transfer from one of its ends: the rank at the other end, and the transfer's number among
/// those in the same direction between the two.
pub type TransferId = (Rank, u64);

/// Names a share on its contributor: the owner, and how many shares the rank has had for it before.
pub type ShareId = TransferId;

/// One thing that concerns two ranks, which both must do alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AuditEntry {
    /// How many results the rank had read out when it made the entry.
    pub epoch: u32,
    /// A hash of what the ranks do.
    pub hash: u32,
}
wire!(struct AuditEntry { epoch, hash });

/// Asks a contributor to a reduction for its total, with those of the contributors below it merged in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Order {
    /// The owner of the reduction's target.
    pub owner: Rank,
    /// How many totals the contributor has been asked for on that owner's behalf before.
    pub count: u64,
    /// How many results the owner had read out when it submitted the merge.
    pub epoch: u32,
    /// A hash of what is merged.
    pub tag: u32,
    /// The contributors of the subtree, in order, each with its own count.
    pub below: Vec<TransferId>,
}
wire!(struct Order { owner, count, epoch, tag, below });

/// A message within a scope. Ranks are numbered within the group.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each variant describes its fields")]
pub enum Frame {
    /// The `count`th transfer from `origin`, to be passed on to the destinations `beyond`. `tag` is a
    /// hash of what is transferred.
    Data { origin: Rank, count: u64, tag: u32, beyond: Vec<TransferId> },
    /// The sender is ready for the first `posted` transfers from this rank. `entries` are its next entries that
    /// concern the two ranks, from the `first`th on.
    Progress { posted: u64, first: u64, entries: Vec<AuditEntry> },
    /// The sender's entry at `index` is not this rank's, but as `own` says.
    Differs { index: u64, own: String },
    /// The sender and the ranks below it have verified an epoch; `last` if it ends the scope.
    Up { epoch: u32, last: bool },
    /// All ranks have verified the epoch.
    Down { epoch: u32 },
    /// The sender and the ranks below it have been idle in this wave, having `sent` and `received` so many
    /// frames other than `Idle` and `Probe`.
    Idle { sent: u64, received: u64 },
    /// A new wave begins.
    Probe {},
    /// Every rank waits for another.
    Stuck {},
    /// The scope has failed.
    Failed { failure: Failure },
    /// The sender waits for this rank's total. The frame never has a body, and so may outgrow a header.
    Order { order: Order },
    /// The answer to the order with this `owner` and `count`.
    Total { owner: Rank, count: u64, tag: u32 },
}
wire!(enum Frame {
    0 Data { origin, count, tag, beyond },
    1 Progress { posted, first, entries },
    2 Differs { index, own },
    3 Up { epoch, last },
    4 Down { epoch },
    5 Idle { sent, received },
    6 Probe {},
    7 Stuck {},
    8 Failed { failure },
    9 Order { order },
    10 Total { owner, count, tag }
});

impl Frame {
    /// Whether the frame can give an idle rank something to do.
    pub(super) fn is_counted(&self) -> bool {
        !matches!(self, Self::Idle { .. } | Self::Probe {})
    }
}

/// How a peer's frame has broken the protocol. The message follows the words "rank N".
#[derive(Debug, thiserror::Error)]
pub(super) enum ProtocolViolation {
    #[error("sent a frame out of turn")]
    OutOfTurn,
    #[error("sent a datum twice")]
    Duplicate,
    #[error("sent data beyond its credit")]
    BeyondCredit,
}

/// Why a scope failed, as every rank is told.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// The world's rank at fault, or that noticed.
    pub rank: Rank,
    /// The class of the failure.
    pub kind: FailureKind,
    /// The cause.
    pub text: String,
}
wire!(struct Failure { rank, kind, text });

/// The class of a [`Failure`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    /// The ranks did not submit the same tasks.
    Mismatch {},
    /// A rank has died, stopped, left, or broken the protocol.
    Lost {},
    /// A rank's own scope failed.
    Local {
        /// The caller's own number for how the scope failed.
        code: u8,
    },
}
wire!(enum FailureKind { 0 Mismatch {}, 1 Lost {}, 2 Local { code } });

/// Cuts `text` to at most [`LONGEST_TEXT`] bytes, between two characters.
pub(super) fn shorten(mut text: String) -> String {
    let end = (0..=LONGEST_TEXT.min(text.len())).rfind(|&end| text.is_char_boundary(end));
    text.truncate(end.unwrap_or(0));
    text
}
