//! One rank's connections, and the round of progress that drives them.
//!
//! N2. All that a port or a packet's body shares is within its network, and so changes threads together with it.

use std::collections::VecDeque;
use std::fmt;
use std::net::TcpListener;
use std::time::{Duration, Instant};

use super::body::{BufferPool, PacketBody};
use super::event::Event;
use super::peer::{Addresses, DevicePath, Peer, PortId};
use super::peer_table::PeerTable;
use super::waker::Waker;
use crate::launch::rank_info::{CoreUse, RankInfo};
use crate::liveness::Liveness;
use crate::ucx::{self, Port};
use crate::{PeerStats, Protocol, Rank, TransferBuffer, Tuning};

/// Progress reads the clock once in this many rounds, as that takes as long as the rest of an idle
/// one.
const ROUNDS_PER_CLOCK_READING: u8 = 32;

/// One rank's connections. Each is made when it is first needed.
pub struct Network<B> {
    pub(super) rank: Rank,
    /// What each rank has said of itself, by rank.
    pub(super) ranks: Vec<RankInfo>,
    /// By rank.
    pub(super) addresses: Vec<Addresses>,
    /// Where the peers' lifelines end.
    pub(super) _lifelines: Option<TcpListener>,
    pub(super) ports: Vec<Port<PacketBody<B>>>,
    /// The id of each of `ports`.
    pub(super) port_ids: Vec<PortId>,
    /// By port; empty if this rank has no device.
    pub(super) device_paths: Vec<DevicePath>,
    pub(super) peers: PeerTable<B>,
    /// The peers that may have something to send.
    pub(super) dirty: Vec<Rank>,
    pub(super) events: VecDeque<Event<B>>,
    /// How many data are arriving in stripes.
    pub(super) striped_receives: usize,
    /// Whether the last flush that had anything to send left some of it behind.
    pub(super) has_backlog: bool,
    pub(super) pool: BufferPool,
    pub(super) tuning: Tuning,
    /// Whether the user's `UCX_RNDV_THRESH` leaves it to UCX when to use rendezvous.
    pub(super) ucx_chooses: bool,
    /// Whether stripes go by UCX's rendezvous, so that the user's `UCX_RNDV_SCHEME` applies to them.
    pub(super) stripes_by_rendezvous: bool,
    pub(super) liveness: Liveness,
    /// The moment from which the network's times are counted.
    pub(super) started: Instant,
    pub(super) waker: Waker,
    /// Whether bytes have moved since [`progress`](Self::progress) last returned.
    pub(super) active: bool,
    /// The rounds of progress since the clock was last read.
    pub(super) rounds: u8,
    /// Whether a packet without the job's token has come since the warnings were last taken.
    pub(super) has_dropped_foreign: bool,
    /// Whether any peer has ever been lost.
    pub(super) has_lost: bool,
    /// Whether [`Event::LauncherEnded`] has been given.
    pub(super) has_launcher_ended: bool,
    /// When the transfers with a lost peer should all have failed.
    pub(super) reclaim_at: Option<Duration>,
}

// SAFETY: N2; and UCX lets threads take turns with a worker (U1).
unsafe impl<B: Send> Send for Network<B> {}

impl<B> fmt::Debug for Network<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the network of rank {} of {}", self.rank, self.ranks.len())
    }
}

impl<B: TransferBuffer> Network<B> {
    pub(super) fn peer(&mut self, peer: Rank) -> &mut Peer<B> {
        self.peers.get_mut(peer).expect("a peer is watched before it is used")
    }

    pub(crate) fn info(&self, rank: Rank) -> &RankInfo {
        &self.ranks[rank as usize]
    }

    /// The secret that every packet of this job carries.
    pub(super) fn token(&self) -> u128 {
        self.ranks[0].nonce
    }

    /// The number of ranks.
    pub fn size(&self) -> u32 {
        self.ranks.len() as u32
    }

    /// The ranks of this host, with this one, and the cores that each computes on.
    pub fn core_uses(&self) -> impl Iterator<Item = (Rank, &CoreUse)> {
        let host = &self.info(self.rank).host;
        let here =
            (0..).zip(&self.ranks).filter(move |(_, info)| info.host == *host && !host.is_empty());
        here.map(|(rank, info)| (rank, &info.used))
    }

    /// The next event that has happened already.
    pub fn next_event(&mut self) -> Option<Event<B>> {
        self.events.pop_front()
    }

    /// Whether [`next_event`](Self::next_event) would give an event.
    pub fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    /// Flushes, and makes one round of progress. Returns whether any bytes have moved since the last
    /// round.
    pub fn progress(&mut self) -> bool {
        self.flush();
        self.progress_ports();
        self.rounds = (self.rounds + 1) % ROUNDS_PER_CLOCK_READING;
        if self.rounds == 0 {
            self.look_for_losses();
        }
        std::mem::take(&mut self.active)
    }

    /// Whether UCX holds no buffer, and is closing or flushing nothing.
    pub(super) fn is_quiet(&self) -> bool {
        self.ports.iter().all(Port::is_quiet)
    }

    /// How a datum of this size would travel to `peer`.
    pub fn protocol(&mut self, peer: Rank, bytes: usize) -> Protocol {
        self.watch(peer);
        self.peer(peer).outbox.thresholds.choose(bytes)
    }

    /// Whether a datum in so many segments would be copied end to end before it went to `peer`.
    pub fn packs(&mut self, peer: Rank, bytes: usize, segments: usize) -> bool {
        self.watch(peer);
        self.peer(peer).outbox.thresholds.packs(bytes, segments)
    }

    /// Whether a send to `peer` takes a system call.
    pub fn sends_slowly(&mut self, peer: Rank) -> bool {
        self.watch(peer);
        self.peer(peer).is_over_tcp
    }

    /// Whether data are on their way that move only while this rank makes progress.
    pub fn is_streaming(&self) -> bool {
        self.striped_receives > 0 || self.has_backlog || !self.is_quiet()
    }

    /// Registers memory with every network card, so that no transfer from or to a part of it has to.
    ///
    /// # Safety
    /// The memory must stay mapped until it is unregistered or the network is gone.
    pub unsafe fn register(&mut self, memory: *mut [u8]) {
        for port in &mut self.ports {
            // SAFETY: the caller's promise.
            unsafe { port.register(memory) };
        }
    }

    /// Undoes [`register`](Self::register).
    ///
    /// # Safety
    /// No buffer that the network holds may lie in `memory`.
    pub unsafe fn unregister(&mut self, memory: *mut [u8]) {
        for port in &mut self.ports {
            // SAFETY: the caller's promise.
            unsafe { port.unregister(memory) };
        }
    }

    /// The peers that have been connected to, and are not lost.
    pub fn connected(&self) -> impl Iterator<Item = Rank> {
        self.peers.iter().filter(|(_, peer)| !peer.lost).map(|(rank, _)| rank)
    }

    /// What has passed to and from each peer that has been connected to.
    pub fn stats(&self) -> Vec<PeerStats> {
        let stats = |peer: &Peer<B>| {
            let mut stats = peer.stats();
            if let Some(path) = self.device_paths.get(peer.links[0].port) {
                stats.device_path = if path.is_direct { "direct" } else { "host" }.into();
                stats.device_reason.clone_from(&path.reason);
            }
            stats
        };
        self.peers.values().map(stats).collect()
    }

    /// What UCX has complained of since the last call, and any messages from outside the job.
    pub fn take_warnings(&mut self) -> Vec<String> {
        let mut warnings = ucx::take_warnings();
        if std::mem::take(&mut self.has_dropped_foreign) {
            warnings.push("messages that lacked the job's token were dropped".into());
        }
        warnings
    }
}
