//! What one UCX message holds: a header that says what it is, and a body.
#![forbid(unsafe_code)]

use crate::Rank;
use crate::protocol::Message;
use crate::wire::wire;

pub(super) struct Header {
    pub(super) token: u128,
    pub(super) from: Rank,
    /// Whether the sender wants an `Acknowledgement` on this link.
    pub(super) marked: bool,
    pub(super) packet: Packet,
}
wire!(struct Header { token, from, marked, packet });

pub(super) enum Packet {
    /// The body is records.
    Batch {},
    /// The body is this message's datum.
    Single {
        message: Message,
    },
    /// The body is a part of an offered datum.
    Stripe {
        offer: u64,
        offset: u64,
    },
    /// The sender is alive, and so is this link.
    Beat {},
    Acknowledgement {},
    /// The sender has given this rank up, as one of its links has failed.
    Parting {
        link: String,
    },
}
wire!(enum Packet {
    0 Batch {},
    1 Single { message },
    2 Stripe { offer, offset },
    3 Beat {},
    4 Acknowledgement {},
    5 Parting { link }
});

/// One of the things in a batch.
pub(super) enum Record {
    /// A message, after which come the `bytes` of its datum.
    Whole { message: Message, bytes: u32 },
    /// A message whose datum will come in stripes if it is wanted. It may instead be read at
    /// the first `address`, unless that is zero; the second is that of the outbox's word.
    Offer { message: Message, offer: u64, bytes: u64, address: (u64, u64) },
    /// The answer to that.
    Answer { offer: u64, wanted: bool },
}
wire!(enum Record {
    0 Whole { message, bytes },
    1 Offer { message, offer, bytes, address },
    2 Answer { offer, wanted }
});
