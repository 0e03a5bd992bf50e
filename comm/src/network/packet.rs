//! What one UCX message holds: a header that says what it is, and a body.
#![forbid(unsafe_code)]

use crate::Rank;
use crate::protocol::Message;
use crate::wire::wire;

pub(super) struct Header {
    /// The job's secret. It and `from` come first, so that they can be checked before the rest is
    /// read.
    pub(super) token: u128,
    pub(super) from: Rank,
    /// Whether the sender wants an `Acknowledgement` on this link.
    pub(super) marked: bool,
    pub(super) packet: Packet,
}
wire!(struct Header { token, from, marked, packet });

/// A header that has been checked, and the link that it came by.
pub(super) struct Arrival {
    /// An index into the sender's links.
    pub(super) link: usize,
    pub(super) header: Header,
}

pub(super) enum Packet {
    /// The body is records.
    Batch {},
    /// The body is this message's datum.
    Single { message: Message },
    /// The body is a part of an offered datum.
    Stripe { offer: u64, offset: u64 },
    /// The sender is alive, and so is this link.
    Heartbeat {},
    /// The oldest marked packet on this link that had not been acknowledged has arrived.
    Acknowledgement {},
    /// The sender has given this rank up, as one of its links has failed.
    LinkFailed { link: String },
    /// As `Single`, for a datum that waits in the memory of one of the sender's devices.
    FromDevice { message: Message },
}
wire!(enum Packet {
    0 Batch {},
    1 Single { message },
    2 Stripe { offer, offset },
    3 Heartbeat {},
    4 Acknowledgement {},
    5 LinkFailed { link },
    6 FromDevice { message }
});

/// Where an offered datum lies in its sender's memory.
#[derive(Clone, Copy)]
pub(super) struct RemoteAddress {
    /// The address of the datum's first byte.
    pub(super) datum: u64,
    /// The address of the word of the lease under which the datum is offered.
    pub(super) lease: u64,
}
wire!(struct RemoteAddress { datum, lease });

impl RemoteAddress {
    /// The address in an offer that can only be taken up in stripes.
    pub(super) const NONE: Self = Self { datum: 0, lease: 0 };

    pub(super) fn can_be_pulled(self) -> bool {
        self.datum != 0
    }
}

/// One of the things in a batch.
pub(super) enum BatchItem {
    /// A message, after which come the `bytes` of its datum.
    Whole { message: Message, bytes: u32 },
    /// A message whose datum will come in stripes if it is wanted. The datum may instead be pulled
    /// from `address`. The sender numbers its offers.
    Offer { message: Message, offer: u64, bytes: u64, address: RemoteAddress },
    /// The answer to an offer: whether its stripes are wanted. If not, the sender may reuse the
    /// datum.
    Answer { offer: u64, wanted: bool },
}
wire!(enum BatchItem {
    0 Whole { message, bytes },
    1 Offer { message, offer, bytes, address },
    2 Answer { offer, wanted }
});

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::{Exchange, Members};
    use crate::wire::Wire;

    /// Whatever is accepted is written back as it came, and no order of such frames panics.
    #[test]
    fn damaged_packets_and_frames() {
        let rounds = 20_000;
        let mut rng = fastrand::Rng::with_seed(1);
        let mut frames = 0;
        for _ in 0..rounds {
            let mut exchange = Exchange::<(), String>::new(rng.u32(..3), Members::world(3));
            exchange.handle_receive(1, (rng.u32(..3), 0), 0);
            for _ in 0..8 {
                // Mostly zeros and small numbers, which make tags and lengths that can be believed.
                let mut bytes: Vec<_> = (0..120)
                    .map(|_| [0, rng.u8(..9), rng.u8(..), 255][rng.usize(..40).saturating_sub(36)])
                    .collect();
                fn round_trip<T: Wire>(bytes: &[u8]) -> Option<T> {
                    let mut rest = bytes;
                    let value = T::take(&mut rest)?;
                    assert_eq!([&value.to_bytes(), rest].concat(), bytes);
                    Some(value)
                }
                // The tags of a record, and of a header's packet.
                bytes[0] = rng.u8(..4);
                bytes[21] = rng.u8(..8);
                round_trip::<Header>(&bytes);
                round_trip::<BatchItem>(&bytes);
                // The tags of a message about a scope, and of its frame.
                bytes[0] = 3;
                bytes[17] = rng.u8(..11);
                if let Some(Message::Scope { frame, .. }) = round_trip(&bytes) {
                    exchange.handle_frame(rng.u32(..3), frame, (), rng.u64(..100));
                    while exchange.poll().is_some() {}
                    frames += 1;
                }
            }
        }
        assert!(frames > rounds);
    }
}
