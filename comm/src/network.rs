//! Messages between the ranks of one job, with word of any rank that is lost.
//!
//! N1. A peer's address came through the job's own all-gather, from `Port::address` there.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::launch::card::Card;
use crate::liveness::Liveness;
use crate::protocol::{EAGER_BYTES, Message};
use crate::ucx::{self, Offer, Port, PortEvent, Reach};
use crate::wire::Wire;
use crate::{Error, Launch, Rank, system};

/// UCX does not promise a wake-up when a full queue has room again.
const BUSY_NAP: Duration = Duration::from_micros(200);
/// How long a clean close is waited for, once every peer has said that it is leaving.
const CLOSING: Duration = Duration::from_secs(2);
/// How long UCX is given to fail the transfers with a lost peer.
const GRACE: Duration = Duration::from_secs(1);

/// The memory of a transfer. The network holds it for as long as UCX may touch it.
pub trait Cargo {
    /// What is to be sent.
    fn bytes(&self) -> &[u8];

    /// Where what is fetched is to go.
    fn room(&mut self) -> &mut [u8];
}

/// The bytes that came with a message, or wait at its sender.
pub struct Body(Contents);

enum Contents {
    Here(Vec<u8>),
    There(Rank, Offer),
}

impl Body {
    /// The rank at which they wait, unless they have come.
    pub fn holder(&self) -> Option<Rank> {
        if let Contents::There(peer, _) = self.0 { Some(peer) } else { None }
    }

    /// How many there are.
    pub fn bytes(&self) -> usize {
        match &self.0 {
            Contents::Here(bytes) => bytes.len(),
            Contents::There(_, offer) => offer.bytes,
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
    /// UCX has let go of a cargo. If it is not whole, its peer is about to be reported lost.
    Complete {
        /// What was sent or fetched.
        cargo: C,
        /// Whether all of it was.
        whole: bool,
    },
    /// A peer cannot be reached, for this reason. That is final.
    Lost(Rank, String),
}

/// What has passed between this rank and one peer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PeerStats {
    /// The peer's rank in the world.
    pub rank: Rank,
    /// `shm`, `tcp`, or UCX's own name for another.
    pub transport: String,
    /// Why that one.
    pub reason: String,
    /// Data that were sent along with their message.
    pub eager: Traffic,
    /// Data that were sent by rendezvous, straight into their buffer.
    pub rendezvous: Traffic,
    /// Messages that were sent without data.
    pub control: Traffic,
    /// Data that were received, by either protocol.
    pub received: Traffic,
}

/// A count of messages and their bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// How many.
    pub messages: u64,
    /// Their total size.
    pub bytes: u64,
}

impl Traffic {
    fn add(&mut self, bytes: usize) {
        *self = Self { messages: self.messages + 1, bytes: self.bytes + bytes as u64 };
    }
}

impl PeerStats {
    /// The data that were sent, by either protocol.
    pub fn sent(&self) -> Traffic {
        let (a, b) = (self.eager, self.rendezvous);
        Traffic { messages: a.messages + b.messages, bytes: a.bytes + b.bytes }
    }

    /// What has passed since an `earlier` reading.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        let less = |of: fn(&Self) -> Traffic| Traffic {
            messages: of(self).messages.saturating_sub(of(earlier).messages),
            bytes: of(self).bytes.saturating_sub(of(earlier).bytes),
        };
        let (eager, rendezvous) = (less(|peer| peer.eager), less(|peer| peer.rendezvous));
        Self {
            eager,
            rendezvous,
            control: less(|peer| peer.control),
            received: less(|peer| peer.received),
            ..self.clone()
        }
    }
}

/// Ends a [`Network::sleep`] from another thread.
#[derive(Clone, Debug)]
pub struct Waker(Arc<File>);

impl Waker {
    /// Ends the present sleep, or else the next.
    pub fn wake(&self) {
        _ = (&*self.0).write(&1_u64.to_ne_bytes());
    }
}

struct Peer {
    stats: PeerStats,
    /// For one on this host, readable once it has ended.
    process: Option<OwnedFd>,
    lost: bool,
}

/// One rank's connections. Each is made when it is first needed.
pub struct Network<C> {
    rank: Rank,
    cards: Vec<Card>,
    /// By rank, its addresses for near and far peers.
    addresses: Vec<(Vec<u8>, Vec<u8>)>,
    /// For near and far peers, if there are any.
    ports: [Option<Port<C>>; 2],
    peers: BTreeMap<Rank, Peer>,
    events: VecDeque<Event<C>>,
    liveness: Liveness,
    timeout: Duration,
    born: Instant,
    bell: Waker,
    /// Whether the user has told UCX when to use rendezvous.
    ucx_chooses: bool,
    strangers: u64,
    /// When the last peer was lost, and whether its transfers are yet to be checked on.
    last_loss: Option<(Instant, bool)>,
}

// SAFETY: UCX lets threads take turns with a worker, and all that a port shares goes with it.
unsafe impl<C: Send> Send for Network<C> {}

impl<C> std::fmt::Debug for Network<C> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the network of rank {} of {}", self.rank, self.cards.len())
    }
}

impl<C: Cargo> Network<C> {
    /// Starts UCX and exchanges addresses. A peer that is silent for `timeout` counts as lost.
    ///
    /// # Errors
    /// If the ranks cannot meet, speak different protocols, or one of them cannot start UCX.
    pub fn join(launch: &mut Launch, timeout: Duration) -> Result<Self, Error> {
        let (cards, rank) = (Card::exchange(launch)?, launch.rank());
        let mut others = cards.iter().zip(0..).filter(|&(_, peer)| peer != rank);
        let is_near = |(card, _): (&Card, Rank)| card.distance_to(&cards[rank as usize]).is_none();
        let wanted =
            [(Reach::Near, others.clone().any(is_near)), (Reach::Far, !others.all(is_near))];
        let start = || {
            let [near, far] =
                wanted.map(|(reach, wanted)| wanted.then(|| Port::open(reach)).transpose());
            let ports = [near?, far?];
            let [near, far] =
                ports.each_ref().map(|port| port.as_ref().map_or(Ok(Vec::new()), Port::address));
            let bell = system::bell()
                .map_err(|cause| Error(format!("cannot make an eventfd: {cause}")))?;
            Ok::<_, Error>(((near?, far?), ports, bell))
        };
        // A rank that cannot start says so, lest the others wait for it.
        let started = start();
        let fault = started.as_ref().err().map(|error| error.0.clone()).unwrap_or_default();
        let own = (fault, started.as_ref().map(|started| started.0.clone()).unwrap_or_default());
        let all = launch.gather(&own.to_bytes());
        let (_, ports, bell) = started?;
        let read = |(peer, bytes): (usize, &Vec<u8>)| match <(String, _)>::from_bytes(bytes) {
            Some((fault, addresses)) if fault.is_empty() => Ok(addresses),
            other => Err(Error(format!(
                "rank {peer}: {}",
                other.map_or("a damaged address".into(), |other| other.0)
            ))),
        };
        Ok(Self {
            rank,
            addresses: all?.iter().enumerate().map(read).collect::<Result<_, _>>()?,
            cards,
            ports,
            peers: BTreeMap::new(),
            events: VecDeque::new(),
            liveness: Liveness::new(timeout),
            timeout,
            born: Instant::now(),
            bell: Waker(Arc::new(bell)),
            ucx_chooses: std::env::var_os("UCX_RNDV_THRESH").is_some(),
            strangers: 0,
            last_loss: None,
        })
    }

    /// A handle for other threads.
    pub fn waker(&self) -> Waker {
        self.bell.clone()
    }

    fn distance_to(&self, peer: Rank) -> Option<&'static str> {
        self.cards[self.rank as usize].distance_to(&self.cards[peer as usize])
    }

    fn port(&mut self, peer: Rank) -> &mut Port<C> {
        let far = self.distance_to(peer).is_some();
        self.ports[usize::from(far)].as_mut().expect("there is a port for every other rank")
    }

    /// Connects to another rank, unless that has been done, and watches it from then on.
    pub fn watch(&mut self, peer: Rank) {
        if self.peers.contains_key(&peer) {
            return;
        }
        let (distance, (near, far)) =
            (self.distance_to(peer), self.addresses[peer as usize].clone());
        let process =
            distance.is_none().then(|| system::watch_process(self.cards[peer as usize].pid));
        let gone = process.as_ref().is_some_and(|process| {
            process.as_ref().is_err_and(|e| e.raw_os_error() == Some(libc::ESRCH))
        });
        // SAFETY: N1.
        let connect = |port: &mut Port<C>| unsafe {
            port.connect(peer, if distance.is_none() { &near } else { &far })
        };
        let transport =
            if gone { Err("its process has ended".into()) } else { connect(self.port(peer)) };
        let reason = match (std::env::var("UCX_TLS"), distance, transport.as_deref()) {
            (Ok(allowed), ..) => format!("UCX_TLS is {allowed}"),
            (_, Some(distance), _) => distance.into(),
            (.., Ok("shm")) => "it is on this host".into(),
            _ => "it is on this host, but UCX found no shared memory that detects failure".into(),
        };
        let stats = PeerStats {
            rank: peer,
            transport: transport.clone().unwrap_or_default(),
            reason,
            ..PeerStats::default()
        };
        self.peers.insert(peer, Peer { stats, process: process.and_then(Result::ok), lost: false });
        self.liveness.heard(peer);
        match transport {
            Ok(_) => self.send(peer, &Message::Beat {}, None),
            Err(cause) => self.lose(peer, cause),
        }
    }

    /// Sends a message to another rank. With a cargo, an [`Event::Complete`] follows.
    pub fn send(&mut self, peer: Rank, message: &Message, cargo: Option<C>) {
        self.watch(peer);
        let mut header = (self.cards[0].nonce, self.rank).to_bytes();
        message.put(&mut header);
        let bytes = cargo.as_ref().map(|cargo| cargo.bytes().len());
        let large = bytes.is_some_and(|bytes| bytes as u64 > EAGER_BYTES);
        if let Some(Peer { stats, .. }) =
            self.peers.get_mut(&peer).filter(|_| *message != Message::Beat {})
        {
            let data = if large { &mut stats.rendezvous } else { &mut stats.eager };
            if bytes.is_some() { data } else { &mut stats.control }
                .add(bytes.unwrap_or(header.len()));
        }
        let rendezvous = Some(large).filter(|_| !self.ucx_chooses || bytes.unwrap_or(0) == 0);
        self.port(peer).send(peer, header, cargo, rendezvous);
    }

    /// Puts a message's body in `cargo`, which must have room of just its size. An
    /// [`Event::Complete`] follows.
    pub fn fetch(&mut self, body: Body, mut cargo: C) {
        assert_eq!(cargo.room().len(), body.bytes());
        match body.0 {
            Contents::Here(bytes) => {
                cargo.room().copy_from_slice(&bytes);
                self.events.push_back(Event::Complete { cargo, whole: true });
            }
            Contents::There(peer, offer) if self.is_lost(peer) => {
                self.port(peer).decline(offer);
                self.events.push_back(Event::Complete { cargo, whole: false });
            }
            Contents::There(peer, offer) => self.port(peer).fetch(peer, offer, cargo),
        }
    }

    /// Drops a message's body.
    pub fn decline(&mut self, body: Body) {
        if let Contents::There(peer, offer) = body.0 {
            self.port(peer).decline(offer);
        }
    }

    fn is_lost(&self, peer: Rank) -> bool {
        self.peers.get(&peer).is_some_and(|peer| peer.lost)
    }

    /// Gives a peer up, and fails whatever is on its way there.
    pub fn lose(&mut self, peer: Rank, cause: String) {
        let Some(state) = self.peers.get_mut(&peer).filter(|state| !state.lost) else { return };
        (state.lost, state.process) = (true, None);
        self.liveness.forget(peer);
        // What it said before it went may tell why.
        for _ in 0..64 {
            self.progress_ports();
        }
        self.port(peer).close(peer, true);
        self.events.push_back(Event::Lost(peer, cause));
        self.last_loss = Some((Instant::now(), true));
    }

    /// A peer that ends in the middle of a write to shared memory can block our queue for good,
    /// and UCX then completes nothing. The cargoes come back only if its worker goes.
    fn reclaim(&mut self) {
        let Some((at, true)) = self.last_loss.filter(|(at, _)| at.elapsed() >= GRACE) else {
            return;
        };
        self.last_loss = Some((at, false));
        let blocked = self.ports.iter_mut().flatten().filter(|port| port.has_orphans());
        for peer in blocked.flat_map(Port::abandon).collect::<Vec<_>>() {
            self.lose(peer, "the loss of another rank has blocked the connection".into());
        }
        self.progress_ports();
    }

    /// The next event, after at most one round of progress.
    pub fn poll(&mut self) -> Option<Event<C>> {
        if self.events.is_empty() {
            self.progress_ports();
            self.beat();
            self.reclaim();
        }
        self.events.pop_front()
    }

    fn progress_ports(&mut self) -> bool {
        let mut progressed = false;
        for index in 0..self.ports.len() {
            progressed |= self.ports[index].as_mut().is_some_and(Port::progress);
            while let Some(event) = self.ports[index].as_mut().and_then(Port::next_event) {
                match event {
                    PortEvent::Eager { header, body } => {
                        match self.admit(&header, index, body.len()) {
                            Some((from, message)) => self.events.push_back(Event::Message(
                                from,
                                message,
                                Body(Contents::Here(body)),
                            )),
                            None => continue,
                        }
                    }
                    PortEvent::Offered { header, offer } => {
                        match self.admit(&header, index, offer.bytes) {
                            Some((from, message)) => self.events.push_back(Event::Message(
                                from,
                                message,
                                Body(Contents::There(from, offer)),
                            )),
                            None => self.ports[index]
                                .iter_mut()
                                .next()
                                .expect("it had an event")
                                .decline(offer),
                        }
                    }
                    PortEvent::Complete { cargo, whole } => {
                        self.events.extend(cargo.map(|cargo| Event::Complete { cargo, whole }))
                    }
                    PortEvent::Lost(peer, cause) => {
                        self.lose(peer, format!("its connection broke ({cause})"))
                    }
                    PortEvent::Broken(..) => {}
                }
            }
        }
        progressed
    }

    /// Checks a header that came in by the port at `index`, and reads it unless it is only a beat.
    fn admit(&mut self, mut header: &[u8], index: usize, bytes: usize) -> Option<(Rank, Message)> {
        let is_ours = |&(token, from): &(u128, Rank)| {
            token == self.cards[0].nonce
                && from != self.rank
                && (from as usize) < self.cards.len()
                && usize::from(self.distance_to(from).is_some()) == index
        };
        let Some((_, from)) = <(u128, Rank)>::take(&mut header).filter(is_ours) else {
            self.strangers += 1;
            return None;
        };
        self.watch(from);
        if !self.is_lost(from) {
            self.liveness.heard(from);
        }
        let Some(message) = Message::from_bytes(header) else {
            self.lose(from, "it sent a malformed message".into());
            return None;
        };
        if message.has_body() {
            self.peers.get_mut(&from)?.stats.received.add(bytes);
        }
        (message != Message::Beat {}).then_some((from, message))
    }

    fn beat(&mut self) {
        let Some(peers) = self.liveness.beat(self.born.elapsed()) else { return };
        self.wait_for_descriptors(Duration::ZERO);
        for (peer, silent) in peers {
            if silent {
                self.lose(
                    peer,
                    format!("it has not answered for {:?}; see NEARDAG_TIMEOUT", self.timeout),
                );
            } else {
                self.send(peer, &Message::Beat {}, None);
            }
        }
    }

    /// Sleeps until something may have happened, or [`Waker::wake`], or for at most `longest`.
    pub fn sleep(&mut self, longest: Duration) {
        if self.progress_ports() || !self.events.is_empty() {
            return;
        }
        if !self.ports.iter_mut().flatten().all(Port::arm) {
            // A blocked queue can never be armed.
            self.last_loss.inspect(|_| std::thread::sleep(BUSY_NAP));
            return;
        }
        let nap = if self.is_quiet() {
            self.liveness.until_next_beat(self.born.elapsed())
        } else {
            BUSY_NAP
        };
        self.wait_for_descriptors(nap.min(longest));
        _ = (&*self.bell.0).read(&mut [0; 8]);
    }

    fn wait_for_descriptors(&mut self, timeout: Duration) {
        let watched = self
            .peers
            .iter()
            .filter_map(|(&rank, peer)| Some((rank, peer.process.as_ref()?.as_raw_fd())));
        let (ranks, mut descriptors): (Vec<_>, Vec<_>) = watched.unzip();
        descriptors.extend(
            self.ports
                .iter()
                .flatten()
                .map(|port| port.descriptor)
                .chain([self.bell.0.as_raw_fd()]),
        );
        for (peer, _) in
            ranks.into_iter().zip(system::poll(&descriptors, timeout)).filter(|(_, ended)| *ended)
        {
            self.lose(peer, "its process has ended".into());
        }
    }

    fn is_quiet(&self) -> bool {
        self.ports.iter().flatten().all(Port::is_quiet)
    }

    /// The peers that have been connected to, and are not lost.
    pub fn connected(&self) -> impl Iterator<Item = Rank> {
        self.peers.iter().filter(|(_, peer)| !peer.lost).map(|(&rank, _)| rank)
    }

    /// What has passed to and from each peer that has been connected to.
    pub fn stats(&self) -> Vec<PeerStats> {
        self.peers.values().map(|peer| peer.stats.clone()).collect()
    }

    /// What UCX has complained of since this was last asked, and any messages from outside the job.
    pub fn take_warnings(&mut self) -> Vec<String> {
        let strangers = Some(std::mem::take(&mut self.strangers)).filter(|&count| count > 0);
        let strangers =
            strangers.map(|_| "messages that lacked the job's token were dropped".into());
        ucx::take_warnings().into_iter().chain(strangers).collect()
    }

    /// Delivers what has been sent, if the peers still listen, and closes every connection.
    pub fn close(mut self) {
        let (start, peers) = (Instant::now(), self.connected().collect::<Vec<_>>());
        let settle = |network: &mut Self| {
            while !network.is_quiet() && start.elapsed() < CLOSING {
                while let Some(event) = network.poll() {
                    if let Event::Message(_, _, body) = event {
                        network.decline(body);
                    }
                }
                network.sleep(BUSY_NAP);
            }
        };
        settle(&mut self);
        for peer in peers {
            self.liveness.forget(peer);
            self.peers.entry(peer).and_modify(|peer| (peer.lost, peer.process) = (true, None));
            self.port(peer).close(peer, false);
        }
        settle(&mut self);
    }
}
