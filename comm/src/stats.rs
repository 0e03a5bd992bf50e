//! Counts of what has passed between two ranks.
#![forbid(unsafe_code)]

use crate::{Rank, Thresholds};

/// What has passed between this rank and one peer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PeerStats {
    /// The peer's rank in the world.
    pub rank: Rank,
    /// `shm`, `tcp`, or UCX's own name for another.
    pub transport: String,
    /// Why the peer is reached by that transport.
    pub reason: String,
    /// The sizes at which the protocol changes.
    pub thresholds: Thresholds,
    /// Data that were copied into their message.
    pub copy: Traffic,
    /// Data that were sent at once, from their own memory.
    pub zero_copy: Traffic,
    /// Data that waited until they were asked for, and went into their final buffer.
    pub rendezvous: Traffic,
    /// Messages that were sent without data.
    pub control: Traffic,
    /// Data that were received, by any protocol.
    pub received: Traffic,
    /// How data that a device has written go to the peer: `direct`, or by way of the `host`. It is empty
    /// if this rank has no device.
    pub device_path: String,
    /// Why they go that way.
    pub device_reason: String,
    /// Data that were sent by rendezvous straight from a device. `rendezvous` counts them too.
    pub from_device: Traffic,
    /// Data that were received straight into a device. `received` counts them too.
    pub to_device: Traffic,
    /// What was sent over each of this rank's interfaces.
    pub rails: Vec<RailStats>,
}

/// What was sent to a peer over one interface.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RailStats {
    /// The interface's name, such as `eth0`, or `memory`.
    pub name: String,
    /// UCX's messages, each of which may hold many of ours, or a stripe of one.
    pub sent: Traffic,
}

/// A count of messages and their bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// The number of messages.
    pub messages: u64,
    /// The total size of the messages.
    pub bytes: u64,
}

impl Traffic {
    pub(crate) fn add(&mut self, bytes: usize) {
        *self = self.plus(Self { messages: 1, bytes: bytes as u64 });
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        Self { messages: self.messages + other.messages, bytes: self.bytes + other.bytes }
    }

    fn minus(self, other: Self) -> Self {
        Self {
            messages: self.messages.saturating_sub(other.messages),
            bytes: self.bytes.saturating_sub(other.bytes),
        }
    }
}

impl PeerStats {
    /// The data that were sent, by any protocol.
    pub fn sent(&self) -> Traffic {
        self.copy.plus(self.zero_copy).plus(self.rendezvous)
    }

    /// What has passed since an `earlier` reading.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        let less = |link: &RailStats| {
            let before = earlier.rails.iter().find(|before| before.name == link.name);
            let sent = before.map_or(link.sent, |before| link.sent.minus(before.sent));
            RailStats { name: link.name.clone(), sent }
        };
        Self {
            copy: self.copy.minus(earlier.copy),
            zero_copy: self.zero_copy.minus(earlier.zero_copy),
            rendezvous: self.rendezvous.minus(earlier.rendezvous),
            control: self.control.minus(earlier.control),
            received: self.received.minus(earlier.received),
            from_device: self.from_device.minus(earlier.from_device),
            to_device: self.to_device.minus(earlier.to_device),
            rails: self.rails.iter().map(less).collect(),
            ..self.clone()
        }
    }
}
