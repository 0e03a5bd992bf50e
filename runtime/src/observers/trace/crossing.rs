//! What a trace says of the other ranks: what passed between them, and how their clocks differ.
#![forbid(unsafe_code)]

/// One rank's side of a transfer, or its part in an agreement.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Crossing {
    /// What the rank did.
    pub kind: CrossingKind,
    /// Equal for all the sides of one transfer or agreement.
    pub id: u64,
    /// The rank at the other end of a transfer.
    pub peer: usize,
    /// The crossing's number in submission order, among the trace's crossings.
    pub number: u32,
    /// How many of the trace's tasks come before it in submission order.
    pub after_tasks: u32,
    /// The datum as the program knows it, such as `tile[7]`.
    pub name: String,
    /// Tells the transfers of one datum apart if they carry different regions of it.
    pub tag: u32,
    /// The data that a send reads or a receive fills, as tasks' accesses number them.
    pub data: Vec<u32>,
    /// For a receive, the first task that used the datum.
    pub consumer: Option<u32>,
}

/// What a rank does in a [`Crossing`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CrossingKind {
    /// The span lasts from when the datum was ready until it had gone.
    #[default]
    Send,
    /// The span lasts from when the rank began to take the datum in, until the datum could be used.
    Receive,
    /// The rank waits until all the others have submitted as far.
    Agree,
    /// The rank waits until all ranks have finished their tasks of a scope.
    End,
}

impl CrossingKind {
    /// Every kind.
    pub const ALL: &[Self] = &[Self::Send, Self::Receive, Self::Agree, Self::End];

    /// The kind's name in a trace's file.
    pub fn name(self) -> &'static str {
        match self {
            Self::Send => "send",
            Self::Receive => "receive",
            Self::Agree => "agree",
            Self::End => "end",
        }
    }
}

/// How a rank's clock differs from that of a lower rank, as a round trip between them has shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClockOffset {
    /// The lower rank.
    pub peer: usize,
    /// How far this rank's clock is ahead.
    pub ahead_ns: i64,
    /// By how much that can be wrong either way: half the round trip.
    pub error_ns: u64,
}
