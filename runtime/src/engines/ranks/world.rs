//! A runtime's connection to the other ranks, which is made when a group is first asked for.
#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use neardag_comm::{Launch, Network, PeerStats, Rank, protocol};

use super::command::Commands;
use super::in_flight::InFlight;
use super::mailbox::Mailbox;
use super::nic;
use super::options::Options;
use super::progress::ProgressEngine;
use super::receive_buffer::ReceiveBufferCache;
use super::resources::Resources;
use super::statistics::Statistics;
use crate::graph::services::Services;
use crate::observers::trace::tracer::Tracer;
use crate::support::arena::Stable;
use crate::support::error::{Error, ErrorKind, never_unwind};
use crate::support::sanitizer::Stretch;
use crate::support::sync::lock;

/// Ranks may start this many peer time-outs apart.
const START_TIMEOUTS: u32 = 5;

pub(crate) struct World {
    pub(crate) rank: Rank,
    pub(crate) size: u32,
    /// `None` for a world of one.
    pub(super) mailbox: Option<Arc<Mailbox>>,
    /// By group, how many scopes that group has opened.
    pub(super) generations: Mutex<HashMap<u64, u64>>,
    statistics: Arc<Statistics>,
    communication_thread: Option<JoinHandle<()>>,
}

impl World {
    /// Meets the other ranks and, if there are any, installs the engine in the runtime.
    pub(crate) fn join(
        services: Stable<Services>,
        options: &Options,
        tracer: Option<Arc<Tracer>>,
    ) -> Result<Self, Error> {
        let mut launch = find_launch(options)?;
        let rank = launch.rank();
        let size = launch.size();
        let zones = services.team.machine.crew.topology().zones().len();
        let mut world = Self {
            rank,
            size,
            mailbox: None,
            generations: Mutex::default(),
            statistics: Arc::new(Statistics::new(zones)),
            communication_thread: None,
        };
        if size > 1 {
            let settings = options.network_settings();
            let mut network = Network::join(rank, &mut |own| launch.gather(own), settings)
                .map_err(|cause| Error::new(ErrorKind::Rank, cause))?;
            for neighbour in protocol::neighbours(rank, size) {
                network.watch(neighbour);
            }
            world.start_engine(services, options, tracer, network)?;
        }
        Ok(world)
    }

    fn start_engine(
        &mut self,
        services: Stable<Services>,
        options: &Options,
        tracer: Option<Arc<Tracer>>,
        network: Network<InFlight>,
    ) -> Result<(), Error> {
        let team = &services.team;
        let commands = Arc::new(Commands::new(network.waker()));
        let mailbox = team.dispatcher.add_executor(|id| Mailbox::new(id, Arc::clone(&commands)));
        let nic_zone = nic::zone(team.machine.crew.topology());
        let mut resources = Resources {
            services,
            network,
            buffers: ReceiveBufferCache::default(),
            receive_near: options.receive_near,
            nic_zone,
            mailbox: mailbox.id,
            commands,
            unannounced: Vec::new(),
            data_sends: 0,
            statistics: Arc::clone(&self.statistics),
            tracer,
        };
        resources.publish();
        let engine = ProgressEngine::new(self.rank, options.clone(), resources);

        let served = Arc::clone(&mailbox);
        let serve = move || {
            let _in_library = Stretch::in_library();
            let team = &services.team;
            if let Err(cause) = nic::bind_this_thread_near(team.machine.crew.topology(), nic_zone) {
                team.warnings.add(format!("the communication thread is not pinned: {cause}"));
            }
            never_unwind(|| served.serve(engine));
        };
        let thread = std::thread::Builder::new().name("neardag-comm".into()).spawn(serve);
        let refusal = |cause| {
            Error::new(ErrorKind::System, format!("cannot start the communication thread: {cause}"))
        };
        self.communication_thread = Some(thread.map_err(refusal)?);
        team.pollers.add(|_| Arc::clone(&mailbox) as _);
        self.mailbox = Some(mailbox);
        Ok(())
    }

    /// The traffic with each other rank, as of the last agreement.
    pub(crate) fn peers(&self) -> Vec<PeerStats> {
        self.statistics.peers()
    }

    /// Adds to each zone's count the tasks that were sent there when an arrival made them ready.
    pub(crate) fn add_activations(&self, per_zone: &mut [u64]) {
        self.statistics.add_activations(per_zone);
    }

    /// Says goodbye to the other ranks, and ends the communication thread.
    pub(crate) fn leave(&mut self) {
        if let Some(mailbox) = &self.mailbox {
            mailbox.ask_to_leave();
        }
        if let Some(thread) = self.communication_thread.take() {
            // The thread aborts the process sooner than unwind, so there is no panic to pass on.
            _ = thread.join();
        }
    }
}

/// Learns this process's rank from the host application, or else from its launcher.
fn find_launch(options: &Options) -> Result<Launch, Error> {
    // A number that is too large is refused by `Launch`, like any other that is out of range.
    let saturate = |number: usize| number.try_into().unwrap_or(Rank::MAX);
    let launch = match options.host.clone() {
        Some((rank, size, gather)) => {
            Launch::hosted(saturate(rank), saturate(size), Box::new(move |own| lock(&gather)(own)))
        }
        None => Launch::detect(options.peer_timeout * START_TIMEOUTS),
    };
    launch.map_err(|cause| Error::new(ErrorKind::Config, cause))
}
