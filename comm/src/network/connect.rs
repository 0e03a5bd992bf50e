//! Starts UCX, exchanges addresses, and connects to each peer when it is first needed.
//!
//! N1. A peer's address came through the job's own all-gather, from `Port::address` there.

use std::time::{Duration, Instant};

use super::outbox::{Large, Outbox};
use super::packet::Packet;
use super::peer::{Link, Peer};
use super::{Network, Waker};
use crate::launch::card::Card;
use crate::liveness::Liveness;
use crate::ucx::{self, Port, Reach, Route};
use crate::wire::{Wire, wire};
use crate::{Cargo, Error, PeerStats, Rank, Tuning, links, system};

/// Takes this rank's bytes, and returns every rank's in order.
pub type Gather<'a> = dyn FnMut(&[u8]) -> Result<Vec<Vec<u8>>, Error> + 'a;

/// How a network is to behave.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// A peer, or one of its links, that is silent for this long is lost.
    pub timeout: Duration,
    /// Which protocol each size gets.
    pub tuning: Tuning,
}

/// Which of a rank's ports.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Site {
    Near {},
    Far {},
    /// For one interface alone, by its place on the rank's card.
    Interface {
        place: u32,
    },
}
wire!(enum Site { 0 Near {}, 1 Far {}, 2 Interface { place } });

pub(super) type Address = (Site, Vec<u8>);

/// For each link between two ranks, the port on `own`'s side and that on `peer`'s.
fn sites(cards: &[Card], own: Rank, peer: Rank) -> Vec<[Site; 2]> {
    let [lower, higher] = [own.min(peer), own.max(peer)].map(|rank| &cards[rank as usize]);
    if lower.distance_to(higher).is_none() {
        return vec![[Site::Near {}; 2]];
    }
    let pairs = links::pair(&lower.interfaces, &higher.interfaces).into_iter();
    let pairs = pairs.map(|[a, b]| if own < peer { [a, b] } else { [b, a] });
    let pairs = pairs.map(|places| places.map(|place| Site::Interface { place: place as u32 }));
    Some(pairs.collect::<Vec<_>>())
        .filter(|pairs| !pairs.is_empty())
        .unwrap_or_else(|| vec![[Site::Far {}; 2]])
}

impl<C: Cargo> Network<C> {
    /// Starts UCX as `rank`, and exchanges addresses.
    ///
    /// # Errors
    /// If the ranks cannot meet, speak different protocols, or one of them cannot start UCX.
    pub fn join(rank: Rank, gather: &mut Gather<'_>, settings: Settings) -> Result<Self, Error> {
        let cards = Card::exchange(rank, gather)?;
        let others = (0..cards.len() as Rank).filter(|&peer| peer != rank);
        let wanted = others.flat_map(|peer| sites(&cards, rank, peer)).map(|[own, _]| own);
        let wanted: std::collections::BTreeSet<_> = wanted.collect();
        let open = |&site| {
            let reach = match site {
                Site::Near {} => Reach::Near,
                Site::Far {} => Reach::Far,
                Site::Interface { place } => {
                    Reach::Through(&cards[rank as usize].interfaces[place as usize].name)
                }
            };
            Ok((site, Port::open(reach, settings.tuning)?))
        };
        let start = || {
            let ports = wanted.iter().map(open).collect::<Result<Vec<_>, Error>>()?;
            let addresses = ports.iter().map(|(site, port)| Ok((*site, port.address()?)));
            Ok::<_, Error>((addresses.collect::<Result<Vec<_>, Error>>()?, ports, Waker::new()?))
        };
        // A rank that cannot start says so, lest the others wait for it.
        let started = start();
        let fault = started.as_ref().err().map(|error| error.0.clone()).unwrap_or_default();
        let own = (fault, started.as_ref().map(|started| started.0.clone()).unwrap_or_default());
        let all = gather(&own.to_bytes());
        let (_, ports, bell) = started?;
        let read = |(peer, bytes): (usize, &Vec<u8>)| match <(String, _)>::from_bytes(bytes) {
            Some((fault, addresses)) if fault.is_empty() => Ok(addresses),
            other => Err(Error(format!(
                "rank {peer}: {}",
                other.map_or("a damaged address".into(), |other| other.0)
            ))),
        };
        let (peers, stirred, events, pulls, spares) = Default::default();
        let ucx_chooses = ucx::variable("RNDV_THRESH").is_some();
        Ok(Self {
            rank,
            addresses: all?.iter().enumerate().map(read).collect::<Result<_, _>>()?,
            cards,
            ports,
            peers,
            stirred,
            events,
            pulls,
            spares,
            tuning: settings.tuning,
            ucx_chooses,
            stripes_by_rendezvous: ucx::variable("RNDV_SCHEME").is_some(),
            liveness: Liveness::new(settings.timeout),
            born: Instant::now(),
            bell,
            active: false,
            rounds: 0,
            strangers: 0,
            has_lost: false,
            reclaim_at: None,
        })
    }

    /// The number of ranks.
    pub fn size(&self) -> u32 {
        self.cards.len() as u32
    }

    fn distance_to(&self, peer: Rank) -> Option<&'static str> {
        self.cards[self.rank as usize].distance_to(&self.cards[peer as usize])
    }

    pub(crate) fn card(&self, rank: Rank) -> &Card {
        &self.cards[rank as usize]
    }

    /// Connects to another rank, unless that has been done, and watches it from then on.
    #[inline]
    pub fn watch(&mut self, peer: Rank) {
        if !self.peers.contains_key(&peer) {
            self.connect(peer);
        }
    }

    fn connect(&mut self, peer: Rank) {
        let distance = self.distance_to(peer);
        let process = distance.is_none().then(|| system::watch_process(self.card(peer).pid));
        let gone = process.as_ref().is_some_and(|process| {
            process.as_ref().is_err_and(|e| e.raw_os_error() == Some(libc::ESRCH))
        });
        let sites = sites(&self.cards, self.rank, peer);
        let speeds: Vec<_> = sites.iter().map(|&sites| self.megabits(peer, sites)).collect();
        let slowest = speeds.iter().copied().filter(|&speed| speed > 0).min().unwrap_or(1);
        let link = |([own, its], speed): ([Site; 2], u32)| {
            let port = self.ports.iter().position(|port| port.0 == own).expect("`join` opened it");
            let name = match own {
                Site::Interface { place } => &self.card(self.rank).interfaces[place as usize].name,
                _ => "",
            };
            Link::new(port, its, name.into(), (speed / slowest) as usize)
        };
        let mut links: Vec<_> = sites.into_iter().zip(speeds).map(link).collect();
        let open = |link: &mut Link| {
            let route =
                if gone { Err("its process has ended".into()) } else { self.open(peer, link) };
            link.open = route.is_ok();
            route
        };
        let route = links.iter_mut().map(open).reduce(Result::or).expect("there is a link");
        let transport = route.as_deref().unwrap_or_default();
        let reason = match (ucx::variable("TLS"), distance, transport) {
            (Some(allowed), ..) => format!("UCX_TLS is {allowed}"),
            (_, Some(distance), _) => distance.into(),
            (.., "shm") => "it is on this host".into(),
            _ => "it is on this host, but UCX found no shared memory that detects failure".into(),
        };
        let thresholds = self.tuning.under(ucx::variable, distance.is_none()).on(transport);
        let large = match transport {
            "shm" if super::pull::is_allowed(ucx::variable) => Large::Pulled,
            _ if links.len() > 1 => Large::Striped,
            "tcp" => Large::StripedIfHuge,
            _ => Large::Whole,
        };
        let (transport, count) = (transport.into(), links.len());
        let state = Peer {
            stats: PeerStats { rank: peer, transport, reason, thresholds, ..PeerStats::default() },
            process: process.and_then(Result::ok),
            lost: false,
            has_spoken: false,
            outbox: Outbox::new(thresholds, large),
            links,
            stirred: false,
            landing: Default::default(),
        };
        self.peers.insert(peer, state);
        match route {
            Ok(_) => (0..count).for_each(|link| self.signal(peer, link, Packet::Beat {})),
            Err(cause) => self.lose(peer, cause),
        }
    }

    /// Connects a link, and returns the name of its transport.
    fn open(&mut self, peer: Rank, link: &mut Link) -> Result<String, String> {
        let address = self.addresses[peer as usize].iter().find(|address| address.0 == link.site);
        let (_, address) = address.ok_or("it has no address for this rank")?;
        // SAFETY: N1.
        let Route { transport, device } = unsafe { self.ports[link.port].1.connect(peer, address) }
            .map_err(|cause| format!("{cause}; UCX_NET_DEVICES can name the interface to use"))?;
        if link.stats.name.is_empty() {
            link.stats.name = device;
        }
        Ok(transport)
    }

    /// The nominal speed of a link's slower end; zero if that is unknown.
    fn megabits(&self, peer: Rank, sites: [Site; 2]) -> u32 {
        let end = |(rank, site)| match site {
            Site::Interface { place } => self.card(rank).interfaces[place as usize].megabits,
            _ => 0,
        };
        [self.rank, peer].into_iter().zip(sites).map(end).min().unwrap_or(0)
    }
}
