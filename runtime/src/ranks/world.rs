//! A runtime's connection to the other ranks, which is made when a group is first asked for.
#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Instant;

use neardag_comm::{Launch, Network, PeerStats, Rank, protocol};
use neardag_topology::{Topology, ZoneId};

use super::courier::Courier;
use super::landing::card_zone;
use super::mailbox::Mailbox;
use super::options::Options;
use super::session::Office;
use crate::arena::Stable;
use crate::core::Core;
use crate::support::sanitizer::Stretch;
use crate::sync::lock;
use crate::{Error, ErrorKind};

/// Ranks may start this many time-outs apart.
const START_PATIENCE: u32 = 5;

pub(crate) struct World {
    pub(crate) rank: Rank,
    pub(crate) size: u32,
    /// `None` for a world of one.
    pub(super) mailbox: Option<Arc<Mailbox>>,
    /// By group, how many scopes it has opened.
    pub(super) generations: Mutex<HashMap<u64, u64>>,
    thread: Option<JoinHandle<()>>,
}

impl World {
    pub(crate) fn join(core: Stable<Core>, options: &Options) -> Result<Self, Error> {
        let launch = match options.host.clone() {
            Some((rank, size, gather)) => {
                let [rank, size] =
                    [rank, size].map(|number| number.try_into().unwrap_or(Rank::MAX));
                Launch::hosted(rank, size, Box::new(move |own| lock(&gather)(own)))
            }
            None => Launch::detect(options.peer_timeout * START_PATIENCE),
        };
        let mut launch = launch.map_err(|cause| Error::new(ErrorKind::Config, cause))?;
        let (rank, size) = (launch.rank(), launch.size());
        let mut world =
            Self { rank, size, mailbox: None, generations: Mutex::default(), thread: None };
        if size == 1 {
            return Ok(world);
        }
        let mut network = Network::join(rank, &mut |own| launch.gather(own), options.network())
            .map_err(|cause| Error::new(ErrorKind::Rank, cause))?;
        protocol::neighbours(rank, size).for_each(|peer| network.watch(peer));
        let (mailbox, card) =
            (Arc::new(Mailbox::new(network.waker())), card_zone(core.crew.topology()));
        let receive_near = options.receive_near;
        let mut office = Office {
            core,
            network,
            pool: Default::default(),
            data_sent: 0,
            activations: Default::default(),
            receive_near,
            card,
            mailbox: Arc::clone(&mailbox),
        };
        office.publish();
        let courier = Courier::new(core, rank, options.clone(), office);
        let own = Arc::clone(&mailbox);
        let serve = move || {
            let _ours = Stretch::in_library();
            bind_near(core.crew.topology(), card).unwrap_or_else(|cause| {
                core.warnings.add(format!("the communication thread is not pinned: {cause}"))
            });
            *lock(&own.courier) = Some((courier, Instant::now()));
            crate::error::never_unwind(|| super::thread::serve(&own));
        };
        let thread = std::thread::Builder::new().name("neardag-comm".into()).spawn(serve);
        let refused = |cause| {
            Error::new(ErrorKind::System, format!("cannot start the communication thread: {cause}"))
        };
        world.thread = Some(thread.map_err(refused)?);
        world.mailbox = Some(Arc::clone(core.mailbox.get_or_init(|| mailbox)));
        Ok(world)
    }

    pub(crate) fn peers(&self) -> Vec<PeerStats> {
        self.mailbox.iter().flat_map(|mailbox| lock(&mailbox.peers).clone()).collect()
    }

    /// Tells the other ranks, and ends the thread.
    pub(crate) fn leave(&mut self) {
        self.mailbox.iter().for_each(|mailbox| mailbox.ask_to_leave());
        self.thread.take().map(JoinHandle::join);
    }
}

/// The zones of the card and of our nearest core, if that is not as near as a core can be.
pub(super) fn distance_from_card(topology: &Topology) -> Option<(usize, usize)> {
    let card = card_zone(topology)?;
    let zones = topology.cores().iter().map(|core| core.zone);
    let nearest = zones.min_by_key(|&zone| topology.distance(zone, card))?;
    (nearest != card).then_some((card.0, nearest.0))
}

/// Binds this thread to our cores that are nearest the card, or to all ours if there is none.
fn bind_near(topology: &Topology, card: Option<ZoneId>) -> Result<(), neardag_topology::Error> {
    let distance = |zone| card.map_or(0, |card| topology.distance(zone, card));
    let nearest = topology.cores().iter().map(|core| distance(core.zone)).min();
    let cores = topology.cores().iter().filter(|core| Some(distance(core.zone)) == nearest);
    topology.bind_this_thread(&cores.flat_map(|core| core.cpus.iter().copied()).collect::<Vec<_>>())
}
