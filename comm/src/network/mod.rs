//! Messages between the ranks of one job, with word of any rank that is lost.
//!
//! [`Network::send`] only queues. Whatever has been queued for a peer by the next
//! [`flush`](Network::flush) leaves together.

mod connect;
mod loss;
mod outbox;
mod packet;
mod parcel;
mod peer;
mod pull;
mod receive;
mod send;
mod sleep;

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use self::connect::{Address, Site};
pub use self::connect::{Gather, Settings};
use self::parcel::{Parcel, Spares};
use self::peer::Peer;
pub use self::sleep::{Sleep, Waker};
use crate::launch::card::Card;
use crate::liveness::Liveness;
use crate::protocol::Message;
use crate::ucx::{self, Offer, Port};
use crate::{Cargo, PeerStats, Protocol, Rank, Tuning};

/// The bytes that came with a message, or wait at its sender.
pub struct Body(Contents);

enum Contents {
    Here(Vec<u8>),
    /// UCX will fetch them, through this port.
    There(Rank, usize, Offer),
    Offered {
        peer: Rank,
        offer: u64,
        bytes: usize,
        address: (u64, u64),
    },
}

impl Body {
    /// The rank at which they wait, unless they have come.
    pub fn holder(&self) -> Option<Rank> {
        match self.0 {
            Contents::Here(_) => None,
            Contents::There(peer, ..) | Contents::Offered { peer, .. } => Some(peer),
        }
    }

    /// How many there are.
    pub fn bytes(&self) -> usize {
        match &self.0 {
            Contents::Here(bytes) => bytes.len(),
            Contents::There(.., offer) => offer.bytes,
            Contents::Offered { bytes, .. } => *bytes,
        }
    }
}

impl std::fmt::Debug for Body {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} bytes", self.bytes())
    }
}

/// What has happened.
#[derive(Debug)]
pub enum Event<C> {
    /// A message has come. Its body must be given to [`Network::fetch`] or [`Network::decline`].
    Message(Rank, Message, Body),
    /// The network has let go of a cargo. If it is not whole, its peer is lost or about to be.
    Complete {
        /// What was sent or fetched.
        cargo: C,
        /// Whether all of it was.
        whole: bool,
    },
    /// A peer cannot be reached. That is final.
    Lost {
        /// Which.
        peer: Rank,
        /// Why.
        cause: String,
        /// Whether it has ever sent a message. If not, it may have left in good order before.
        was_heard: bool,
    },
}

/// One rank's connections. Each is made when it is first needed.
pub struct Network<C> {
    rank: Rank,
    cards: Vec<Card>,
    /// By rank, the address of each of its ports.
    addresses: Vec<Vec<Address>>,
    ports: Vec<(Site, Port<Parcel<C>>)>,
    peers: BTreeMap<Rank, Peer<C>>,
    /// The peers that may have something to send.
    stirred: Vec<Rank>,
    events: VecDeque<Event<C>>,
    pulls: VecDeque<pull::Pull<C>>,
    spares: Spares,
    tuning: Tuning,
    /// What the user's variables leave to UCX: when to use rendezvous; and whether for stripes.
    ucx_chooses: bool,
    stripes_by_rendezvous: bool,
    liveness: Liveness,
    born: Instant,
    bell: Waker,
    /// Whether bytes have moved since that was last asked.
    active: bool,
    rounds: u8,
    strangers: u64,
    has_lost: bool,
    /// When the transfers with a lost peer should all have failed.
    reclaim_at: Option<Duration>,
}

// SAFETY: UCX lets threads take turns with a worker, and all that a port or a parcel shares is
// within the network.
unsafe impl<C: Send> Send for Network<C> {}

impl<C> std::fmt::Debug for Network<C> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the network of rank {} of {}", self.rank, self.cards.len())
    }
}

impl<C: Cargo> Network<C> {
    fn peer(&mut self, peer: Rank) -> &mut Peer<C> {
        self.peers.get_mut(&peer).expect("a peer is watched before it is used")
    }

    /// The next event that has happened already.
    pub fn next_event(&mut self) -> Option<Event<C>> {
        self.events.pop_front()
    }

    /// Whether there is one.
    pub fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    /// Flushes, and makes one round of progress. Returns whether any bytes have moved since the last.
    pub fn progress(&mut self) -> bool {
        self.flush();
        self.active |= self.pull();
        self.progress_ports();
        // The clock takes as long as the rest of an idle round.
        self.rounds = (self.rounds + 1) % 32;
        (self.rounds == 0).then(|| self.look_for_losses());
        std::mem::take(&mut self.active)
    }

    /// How a datum of this size would travel to `peer`.
    pub fn protocol(&mut self, peer: Rank, bytes: usize) -> Protocol {
        self.watch(peer);
        self.peer(peer).outbox.thresholds.choose(bytes)
    }

    /// Registers memory with every card, so that no transfer from or to a part of it has to.
    ///
    /// # Safety
    /// It must stay mapped until it is unregistered or the network is gone.
    pub unsafe fn register(&mut self, memory: *mut [u8]) {
        // SAFETY: the caller's promise.
        self.ports.iter_mut().for_each(|(_, port)| unsafe { port.register(memory) });
    }

    /// Undoes [`register`](Self::register).
    ///
    /// # Safety
    /// No cargo that the network holds may lie in that memory.
    pub unsafe fn unregister(&mut self, memory: *mut [u8]) {
        // SAFETY: the caller's promise.
        self.ports.iter_mut().for_each(|(_, port)| unsafe { port.unregister(memory) });
    }

    /// The peers that have been connected to, and are not lost.
    pub fn connected(&self) -> impl Iterator<Item = Rank> {
        self.peers.iter().filter(|(_, peer)| !peer.lost).map(|(&rank, _)| rank)
    }

    /// What has passed to and from each peer that has been connected to.
    pub fn stats(&self) -> Vec<PeerStats> {
        self.peers.values().map(Peer::stats).collect()
    }

    /// What UCX has complained of since this was last asked, and any messages from outside the job.
    pub fn take_warnings(&mut self) -> Vec<String> {
        let strangers = Some(std::mem::take(&mut self.strangers)).filter(|&count| count > 0);
        let strangers =
            strangers.map(|_| "messages that lacked the job's token were dropped".into());
        ucx::take_warnings().into_iter().chain(strangers).collect()
    }
}
