//! One peer's links, and what is known of each. Nothing here does I/O.
//!
//! There is either one link, of UCX's choosing, or one for each pair of interfaces. The links of
//! interfaces are *paced* by a window each, and carry data only once they have been heard from: a
//! common subnet is no proof of a cable.
#![forbid(unsafe_code)]

use std::os::fd::OwnedFd;

use rustc_hash::FxHashMap;

use super::lifeline::{Lifeline, LifelineAddress};
use super::outbox::Outbox;
use crate::liveness::Liveness;
use crate::window::Window;
use crate::wire::wire;
use crate::{PeerStats, RailStats, TransferBuffer};

/// Which of a rank's ports.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum PortId {
    /// The port for the peers that shared memory can reach.
    Near {},
    /// The port for other peers, over whichever interfaces UCX chooses.
    Far {},
    /// The port for one interface alone, by its index in the rank's list.
    Interface { index: u32 },
}
wire!(enum PortId { 0 Near {}, 1 Far {}, 2 Interface { index } });

/// How to reach one of a rank's ports.
#[derive(Clone)]
pub(super) struct PortAddress {
    pub(super) port: PortId,
    /// The address of the port's UCX worker.
    pub(super) bytes: Vec<u8>,
}
wire!(struct PortAddress { port, bytes });

/// All the ways to reach a rank.
#[derive(Clone, Default)]
pub(super) struct Addresses {
    pub(super) ports: Vec<PortAddress>,
    pub(super) lifeline: LifelineAddress,
}
wire!(struct Addresses { ports, lifeline });

/// A connection from one of this rank's ports to one of a peer's.
pub(super) struct Link {
    /// The index of this rank's port.
    pub(super) port: usize,
    pub(super) remote_port: PortId,
    pub(super) stats: RailStats,
    pub(super) window: Window,
    /// Whether any packet has come over the link.
    pub(super) heard: bool,
    pub(super) open: bool,
    /// How many heartbeats this rank has made since it last heard from the link.
    pub(super) missed_heartbeats: u32,
}

impl Link {
    /// A link that is nominally `speed` times as fast as the peer's slowest.
    pub(super) fn new(port: usize, remote_port: PortId, name: String, speed: usize) -> Self {
        Self {
            port,
            remote_port,
            stats: RailStats { name, ..RailStats::default() },
            window: Window::new(speed),
            heard: false,
            open: true,
            missed_heartbeats: 0,
        }
    }

    /// Whether the link is closed, or has had time to answer and never has.
    pub(super) fn seems_dead(&self) -> bool {
        !self.open || !self.heard && self.missed_heartbeats > 1
    }
}

/// How a device's data go to the peers of one port.
#[derive(Clone, Debug)]
pub(super) struct DevicePath {
    pub(super) is_direct: bool,
    pub(super) reason: String,
}

/// A datum that is arriving in stripes.
pub(super) struct StripedReceive<B> {
    pub(super) buffer: B,
    pub(super) missing_bytes: usize,
}

pub(super) struct Peer<B> {
    pub(super) stats: PeerStats,
    /// For a peer on this host, a descriptor that is readable once its process has ended.
    pub(super) process: Option<OwnedFd>,
    pub(super) lifeline: Option<Lifeline>,
    pub(super) is_over_tcp: bool,
    pub(super) lost: bool,
    /// Whether the peer has sent a message. A heartbeat does not count, as a rank that is already
    /// leaving still answers a new connection with one.
    pub(super) has_spoken: bool,
    /// There is at least one link.
    pub(super) links: Vec<Link>,
    pub(super) outbox: Outbox<B>,
    /// Whether the peer is among those that the next flush will look at.
    pub(super) dirty: bool,
    /// By the peer's number for their offer, the data that have been asked for in stripes.
    pub(super) receives: FxHashMap<u64, StripedReceive<B>>,
}

impl<B: TransferBuffer> Peer<B> {
    pub(super) fn is_paced(&self) -> bool {
        matches!(self.links[0].remote_port, PortId::Interface { .. })
    }

    /// The link that starts at this rank's `port`.
    pub(super) fn link_at(&self, port: usize) -> Option<usize> {
        self.links.iter().position(|link| link.port == port)
    }

    /// The link for a packet of `bytes`, unless all are full.
    pub(super) fn choose_link(&self, bytes: usize) -> Option<usize> {
        if !self.is_paced() {
            return Some(0);
        }
        let links = self.links.iter().enumerate();
        links
            .filter(|(_, link)| link.heard && link.open)
            .filter_map(|(index, link)| Some((index, link.window.fullness_with(bytes)?)))
            .min_by(|(_, a), (_, b)| a.total_cmp(b))
            .map(|(index, _)| index)
    }

    /// Whether `link` may have carried data, which would be lost with it.
    pub(super) fn relies_on(&self, link: usize) -> bool {
        !self.is_paced() || self.links[link].heard
    }

    /// The link that has been silent for longest, if it missed heartbeats that another did not.
    pub(super) fn quietest_link(&self) -> Option<&Link> {
        let used = || self.links.iter().filter(|link| link.heard);
        let fewest_missed = used().map(|link| link.missed_heartbeats).min()?;
        let quietest = used().max_by_key(|link| link.missed_heartbeats)?;
        (quietest.missed_heartbeats > fewest_missed + 1).then_some(quietest)
    }

    /// Counts a missed heartbeat on each open link, and returns the links that have missed too many.
    pub(super) fn count_heartbeat(&mut self, liveness: &Liveness) -> Vec<usize> {
        let mut timed_out = Vec::new();
        for (index, link) in self.links.iter_mut().enumerate().filter(|(_, link)| link.open) {
            link.missed_heartbeats += 1;
            if liveness.is_too_long(link.missed_heartbeats) {
                timed_out.push(index);
            }
        }
        timed_out
    }

    pub(super) fn stats(&self) -> PeerStats {
        PeerStats {
            rails: self.links.iter().map(|link| link.stats.clone()).collect(),
            ..self.stats.clone()
        }
    }
}
