//! What a network reports to its caller.
#![forbid(unsafe_code)]

use std::fmt;

use super::packet::RemoteAddress;
use crate::Rank;
use crate::protocol::Message;
use crate::ucx::Offer;

/// The bytes that came with a message, or wait at its sender.
pub struct Body(pub(super) BodyBytes);

pub(super) enum BodyBytes {
    Arrived(Vec<u8>),
    /// UCX will fetch the bytes by its own rendezvous, through `port`.
    Rendezvous {
        peer: Rank,
        port: usize,
        offer: Offer,
        is_on_device: bool,
    },
    /// The peer's outbox holds the bytes, to be pulled from `address` or asked for in stripes.
    Offered {
        peer: Rank,
        offer: u64,
        bytes: usize,
        address: RemoteAddress,
    },
}

impl Body {
    /// The rank at which the bytes wait, unless they have come.
    pub fn holder(&self) -> Option<Rank> {
        match self.0 {
            BodyBytes::Arrived(_) => None,
            BodyBytes::Rendezvous { peer, .. } | BodyBytes::Offered { peer, .. } => Some(peer),
        }
    }

    /// Whether the receiver's own core is going to copy the bytes out of a sibling's memory.
    #[inline]
    pub fn is_pulled(&self) -> bool {
        matches!(&self.0, BodyBytes::Offered { address, .. } if address.can_be_pulled())
    }

    /// Whether the bytes wait in the memory of one of their sender's devices.
    #[inline]
    pub fn is_on_device(&self) -> bool {
        matches!(self.0, BodyBytes::Rendezvous { is_on_device: true, .. })
    }

    /// The bytes, if they have come. Such a body may simply be dropped.
    #[inline]
    pub fn arrived(&self) -> Option<&[u8]> {
        if let BodyBytes::Arrived(bytes) = &self.0 { Some(bytes) } else { None }
    }

    /// The size of the body.
    #[inline]
    pub fn bytes(&self) -> usize {
        match &self.0 {
            BodyBytes::Arrived(bytes) => bytes.len(),
            BodyBytes::Rendezvous { offer, .. } => offer.bytes,
            BodyBytes::Offered { bytes, .. } => *bytes,
        }
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.bytes())
    }
}

/// What has happened on a network whose buffers are of type `B`.
#[derive(Debug)]
pub enum Event<B> {
    /// A message has come. Its body must be given to [`fetch`](crate::Network::fetch) or
    /// [`decline`](crate::Network::decline).
    Message(Rank, Message, Body),
    /// The network has let go of a buffer.
    Complete {
        /// What was sent, or fetched into.
        buffer: B,
        /// Whether all the bytes were transferred. If not, the peer is lost or about to be.
        whole: bool,
    },
    /// The launcher that started this process has ended.
    LauncherEnded,
    /// A peer cannot be reached, and never will be again.
    Lost {
        /// The peer's rank.
        peer: Rank,
        /// Why the peer was given up.
        cause: String,
        /// Whether the peer has ever sent a message. If not, it may have left in good order before.
        was_heard: bool,
    },
}
