//! Starts UCX, exchanges addresses, and connects to each peer when it is first needed.
//!
//! N1. A peer's address came through the job's own all-gather, from `Port::address` there.

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::net::TcpListener;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::body::{BufferPool, PacketBody};
use super::lifeline::{self, Lifeline};
use super::outbox::{Outbox, RendezvousMode};
use super::packet::Packet;
use super::peer::{Addresses, Link, Peer, PortAddress, PortId};
use super::peer_table::PeerTable;
use super::pull;
use super::state::Network;
use super::waker::Waker;
use crate::descriptors::{self, Descriptors};
use crate::launch::rank_info::{CoreLocation, CoreUse, RankInfo};
use crate::liveness::Liveness;
use crate::siblings::{self, Siblings};
use crate::ucx::{self, Port, Reach, Route};
use crate::wire::{Wire, wire};
use crate::{Error, GatherFn, PeerStats, Rank, TransferBuffer, Tuning, links, system};

/// Enough for a rank's five neighbours in the tree, and one peer more.
const LEAST_SPARE_DESCRIPTORS: u64 = 6 * descriptors::PER_PEER;

/// How a network is to behave.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// A peer, or one of its links, that is silent for this long is lost.
    pub timeout: Duration,
    /// Which protocol each size gets.
    pub tuning: Tuning,
}

/// The two ports that a link joins.
#[derive(Clone, Copy)]
struct Ends {
    own: PortId,
    remote: PortId,
}

/// The links between two ranks, as `own` sees them. There is at least one.
fn links_between(ranks: &[RankInfo], own: Rank, peer: Rank) -> Vec<Ends> {
    // Both ranks must find the same links, so both look from the lower rank's side.
    let lower = &ranks[own.min(peer) as usize];
    let higher = &ranks[own.max(peer) as usize];
    if lower.separation_from(higher).is_none() {
        return vec![Ends { own: PortId::Near {}, remote: PortId::Near {} }];
    }
    let pairs = links::pair(&lower.interfaces, &higher.interfaces);
    if pairs.is_empty() {
        return vec![Ends { own: PortId::Far {}, remote: PortId::Far {} }];
    }
    let ends = |pair: [usize; 2]| {
        let [low, high] = pair.map(|index| PortId::Interface { index: index as u32 });
        if own < peer { Ends { own: low, remote: high } } else { Ends { own: high, remote: low } }
    };
    pairs.into_iter().map(ends).collect()
}

/// The port of `own` for its first link with `peer`.
pub(super) fn own_port(ranks: &[RankInfo], own: Rank, peer: Rank) -> PortId {
    links_between(ranks, own, peer)[0].own
}

/// What a rank tells the others once it has tried to start UCX.
struct StartReport {
    /// The message of the rank's error; empty if it has started.
    fault: String,
    addresses: Addresses,
}
wire!(struct StartReport { fault, addresses });

/// By rank, the addresses in every rank's [`StartReport`].
fn read_addresses(reports: &[Vec<u8>]) -> Result<Vec<Addresses>, Error> {
    let mut all = Vec::with_capacity(reports.len());
    for (peer, bytes) in (0..).zip(reports) {
        let report = StartReport::from_bytes(bytes).ok_or(Error::DamagedAddress { peer })?;
        if !report.fault.is_empty() {
            return Err(Error::PeerStart { peer, cause: report.fault });
        }
        all.push(report.addresses);
    }
    Ok(all)
}

/// What a rank starts by itself, before it knows the others' addresses.
struct LocalPorts<B> {
    ports: Vec<Port<PacketBody<B>>>,
    /// This rank's addresses, in the order of `ports`.
    addresses: Addresses,
    lifelines: Option<TcpListener>,
    waker: Waker,
}

impl<B: TransferBuffer> LocalPorts<B> {
    /// Opens every port that a link of `rank` will need.
    fn new(ranks: &[RankInfo], rank: Rank, tuning: Tuning) -> Result<Self, Error> {
        let others = (0..ranks.len() as Rank).filter(|&peer| peer != rank);
        let wanted: BTreeSet<_> =
            others.flat_map(|peer| links_between(ranks, rank, peer)).map(|ends| ends.own).collect();
        let mut ports = Vec::new();
        let mut addresses = Vec::new();
        for id in wanted {
            let reach = match id {
                PortId::Near {} => Reach::Near,
                PortId::Far {} => Reach::Far,
                PortId::Interface { index } => {
                    Reach::Through(&ranks[rank as usize].interfaces[index as usize].name)
                }
            };
            let port = Port::open(reach, tuning)?;
            addresses.push(PortAddress { port: id, bytes: port.address()? });
            ports.push(port);
        }
        let uses_rdma = addresses.iter().any(|own| own.port == PortId::Far {})
            && !ucx::rdma_devices().is_empty();
        let listening = if uses_rdma { lifeline::listen() } else { None };
        let (lifelines, lifeline) = listening.unzip();
        let addresses = Addresses { ports: addresses, lifeline: lifeline.unwrap_or_default() };
        // UCX aborts if it runs out as it makes its first connection.
        let descriptors = Descriptors::now();
        if descriptors.spare < LEAST_SPARE_DESCRIPTORS {
            return Err(Error::UcxShortage { shortage: descriptors.shortage("this process") });
        }
        Ok(Self { ports, addresses, lifelines, waker: Waker::new()? })
    }
}

impl<B: TransferBuffer> Network<B> {
    /// Starts UCX as `rank`, and exchanges addresses.
    ///
    /// # Errors
    /// If the ranks cannot meet, speak different protocols, or one of them cannot start UCX.
    pub fn join(rank: Rank, gather: &mut GatherFn<'_>, settings: Settings) -> Result<Self, Error> {
        let ranks = RankInfo::exchange(rank, gather, CoreUse::default(), Vec::new(), 0)?;
        Self::start(rank, ranks, gather, settings)
    }

    /// As [`join`](Self::join), for a rank that computes on the cores `used`, and offers its siblings these `cores`, which may be none. Beside
    /// the network, the result has the siblings if any lend too, or else why they cannot be reached.
    ///
    /// # Errors
    /// As [`join`](Self::join).
    pub fn join_and_lend(
        rank: Rank,
        gather: &mut GatherFn<'_>,
        settings: Settings,
        used: CoreUse,
        cores: Vec<CoreLocation>,
    ) -> Result<(Self, io::Result<Option<Siblings>>), Error> {
        // The file stays open until the second all-gather, by when every sibling has opened it.
        let file = if cores.is_empty() { Ok(None) } else { siblings::create_page().map(Some) };
        let ranks = match &file {
            Ok(Some(file)) => {
                RankInfo::exchange(rank, gather, used, cores, file.as_raw_fd() as u32)?
            }
            _ => RankInfo::exchange(rank, gather, used, Vec::new(), 0)?,
        };
        let siblings = Siblings::meet(&ranks, rank);
        let network = Self::start(rank, ranks, gather, settings)?;
        Ok((network, file.and(siblings)))
    }

    fn start(
        rank: Rank,
        ranks: Vec<RankInfo>,
        gather: &mut GatherFn<'_>,
        settings: Settings,
    ) -> Result<Self, Error> {
        let size = ranks.len();
        let started = LocalPorts::<B>::new(&ranks, rank, settings.tuning);
        // A rank that cannot start takes part in the all-gather too, lest the others wait for it.
        let report = match &started {
            Ok(started) => {
                StartReport { fault: String::new(), addresses: started.addresses.clone() }
            }
            Err(error) => StartReport { fault: error.to_string(), addresses: Addresses::default() },
        };
        let reports = gather(&report.to_bytes());
        let LocalPorts { ports, addresses, lifelines, waker } = started?;
        Ok(Self {
            rank,
            ranks,
            addresses: read_addresses(&reports?)?,
            ports,
            _lifelines: lifelines,
            port_ids: addresses.ports.iter().map(|address| address.port).collect(),
            device_paths: Vec::new(),
            peers: PeerTable::new(size),
            dirty: Vec::new(),
            events: VecDeque::new(),
            striped_receives: 0,
            has_backlog: false,
            pool: BufferPool::default(),
            tuning: settings.tuning,
            ucx_chooses: ucx::setting("RNDV_THRESH").is_some(),
            stripes_by_rendezvous: ucx::setting("RNDV_SCHEME").is_some(),
            liveness: Liveness::new(settings.timeout),
            started: Instant::now(),
            waker,
            active: false,
            rounds: 0,
            has_dropped_foreign: false,
            has_lost: false,
            has_launcher_ended: false,
            reclaim_at: None,
        })
    }

    /// Connects to another rank, unless it is connected already, and watches it from then on.
    #[inline]
    pub fn watch(&mut self, peer: Rank) {
        if !self.peers.has(peer) {
            self.connect(peer);
        }
    }

    /// The names of the cards that carry this rank's traffic to other hosts: those of the links that have been made, or
    /// else those that UCX may choose from. There are none if all ranks are on this host, or nothing is known.
    pub fn cards(&self) -> Vec<String> {
        let own = self.info(self.rank);
        let far_peers =
            self.peers.iter().filter(|&(rank, _)| own.separation_from(self.info(rank)).is_some());
        let links = far_peers.flat_map(|(_, peer)| &peer.links);
        let mut cards: Vec<_> = links.map(|link| link.stats.name.clone()).collect();
        if cards.is_empty() {
            for port in &self.port_ids {
                match *port {
                    PortId::Near {} => {}
                    PortId::Far {} if !ucx::rdma_devices().is_empty() => {
                        cards.extend_from_slice(ucx::rdma_devices())
                    }
                    PortId::Far {} => {
                        cards.extend(own.interfaces.iter().map(|interface| interface.name.clone()))
                    }
                    PortId::Interface { index } => {
                        cards.push(own.interfaces[index as usize].name.clone())
                    }
                }
            }
        }
        cards
    }

    /// Adds `peer` to the known peers. If no link to it opens, the peer is lost at once.
    fn connect(&mut self, peer: Rank) {
        let separation = self.info(self.rank).separation_from(self.info(peer));
        let mut process = None;
        let mut has_ended = false;
        if separation.is_none() {
            match system::watch_process(self.info(peer).pid) {
                Ok(descriptor) => process = Some(descriptor),
                // After any other error, such as an old kernel's, heartbeats alone watch the peer.
                Err(error) => has_ended = error.raw_os_error() == Some(libc::ESRCH),
            }
        }

        let mut links = self.plan_links(peer);
        // The transport of the first link that opens, or else the last link's error.
        let mut route = Err(String::new());
        for link in &mut links {
            let opened =
                if has_ended { Err("its process has ended".into()) } else { self.open(peer, link) };
            link.open = opened.is_ok();
            route = route.or(opened);
        }

        let transport = route.as_deref().unwrap_or_default();
        let reason = match (ucx::setting("TLS"), separation, transport) {
            (Some(allowed), ..) => format!("UCX_TLS is {allowed}"),
            (_, Some(separation), _) => separation.into(),
            (.., "shm") => "it is on this host".into(),
            _ => "it is on this host, but UCX found no shared memory that detects failure".into(),
        };
        let thresholds = self.tuning.under(ucx::setting, separation.is_none()).on(transport);
        let link_count = links.len();
        let mode = match transport {
            "shm" if pull::is_allowed(ucx::setting) => RendezvousMode::Pulled,
            _ if link_count > 1 => RendezvousMode::Striped,
            "tcp" => RendezvousMode::StripedIfHuge,
            _ => RendezvousMode::Whole,
        };
        let [own, its] = [self.rank, peer].map(|rank| &self.addresses[rank as usize].lifeline);
        let is_over_rdma = !["shm", "tcp", ""].contains(&transport);
        let lifeline = is_over_rdma.then(|| Lifeline::new(own, its)).flatten();
        let transport = transport.to_owned();
        let state = Peer {
            is_over_tcp: transport == "tcp",
            stats: PeerStats { rank: peer, transport, reason, thresholds, ..PeerStats::default() },
            process,
            lifeline,
            lost: false,
            has_spoken: false,
            outbox: Outbox::new(thresholds, mode),
            links,
            dirty: false,
            receives: FxHashMap::default(),
        };
        self.peers.insert(peer, state);
        match route {
            // The first heartbeat makes the peer connect back, and shows it which links work.
            Ok(_) => {
                for link in 0..link_count {
                    self.signal(peer, link, Packet::Heartbeat {});
                }
            }
            Err(cause) => self.lose(peer, cause),
        }
    }

    /// The links to `peer`, which are yet to be connected.
    fn plan_links(&self, peer: Rank) -> Vec<Link> {
        let all = links_between(&self.ranks, self.rank, peer);
        let speeds: Vec<_> = all.iter().map(|&ends| self.megabits(peer, ends)).collect();
        let slowest = speeds.iter().copied().filter(|&speed| speed > 0).min().unwrap_or(1);
        let link = |(Ends { own, remote }, speed): (Ends, u32)| {
            let port =
                self.port_ids.iter().position(|&id| id == own).expect("`join` opened the port");
            let name = match own {
                PortId::Interface { index } => {
                    &self.info(self.rank).interfaces[index as usize].name
                }
                _ => "",
            };
            Link::new(port, remote, name.into(), (speed / slowest) as usize)
        };
        all.into_iter().zip(speeds).map(link).collect()
    }

    /// Connects a link, and returns the name of its transport.
    fn open(&mut self, peer: Rank, link: &mut Link) -> Result<String, String> {
        let address = self.addresses[peer as usize]
            .ports
            .iter()
            .find(|address| address.port == link.remote_port)
            .ok_or("it has no address for this rank")?;
        // SAFETY: N1.
        let route = unsafe { self.ports[link.port].connect(peer, &address.bytes) };
        let Route { transport, device } = route.map_err(|cause| self.with_advice(peer, cause))?;
        if link.stats.name.is_empty() {
            link.stats.name = device;
        }
        Ok(transport)
    }

    /// The nominal speed of a link's slower end; zero if the speed is unknown.
    fn megabits(&self, peer: Rank, ends: Ends) -> u32 {
        let speed = |rank, port| match port {
            PortId::Interface { index } => self.info(rank).interfaces[index as usize].megabits,
            _ => 0,
        };
        speed(self.rank, ends.own).min(speed(peer, ends.remote))
    }
}
