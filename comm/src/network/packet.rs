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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::Exchange;
    use crate::wire::Wire;

    /// Whatever is accepted is written back as it came, and no order of such frames panics.
    #[test]
    fn damaged_packets_and_frames() {
        let rounds =
            std::env::var("NEARDAG_FUZZ_ROUNDS").map_or(20_000, |rounds| rounds.parse().unwrap());
        let (mut rng, mut frames) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..rounds {
            let mut exchange = Exchange::<(), String>::new(rng.u32(..3), (0..3).collect());
            exchange.handle_receive(1, (rng.u32(..3), 0), 0);
            for _ in 0..8 {
                // Mostly zeros and small numbers, which make tags and lengths that can be believed.
                let mut bytes: Vec<_> = (0..120)
                    .map(|_| [0, rng.u8(..9), rng.u8(..), 255][rng.usize(..40).saturating_sub(36)])
                    .collect();
                fn round_trip<T: Wire>(bytes: &[u8]) -> Option<T> {
                    let mut rest = bytes;
                    T::take(&mut rest)
                        .inspect(|value| assert_eq!([&value.to_bytes(), rest].concat(), bytes))
                }
                (bytes[0], bytes[21]) = (rng.u8(..4), rng.u8(..7));
                _ = (round_trip::<Header>(&bytes), round_trip::<Record>(&bytes));
                (bytes[0], bytes[17]) = (3, rng.u8(..9));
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
