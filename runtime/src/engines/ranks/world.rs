//! A runtime's connection to the other ranks, which is made when a group is first asked for.
#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use neardag_comm::protocol::{TreePlace, mix};
use neardag_comm::{Launch, Network, PeerStats, Rank};
use neardag_topology::ZoneId;

use super::command::Commands;
use super::direct::DirectPaths;
use super::in_flight::InFlight;
use super::lending::{self, Lending, LendingStats};
use super::mailbox::Mailbox;
use super::options::Options;
use super::progress::ProgressEngine;
use super::read_ahead::ReadAhead;
use super::receive_buffer::ReceiveBufferCache;
use super::resources::Resources;
use super::statistics::Statistics;
use super::{crowding, nic};
use crate::graph::direct_space::DirectSpace;
use crate::graph::services::Services;
use crate::observers::trace::tracer::Tracer;
use crate::support::arena::Stable;
use crate::support::error::{Error, ErrorKind, never_unwind};
use crate::support::sanitizer::SanitizerRegion;
use crate::support::sync::lock;

/// Ranks may start this many peer time-outs apart.
const START_TIMEOUTS: u32 = 5;

pub(crate) struct World {
    pub(crate) rank: Rank,
    pub(crate) size: u32,
    /// Tells this run of the job from any other, alike on all its ranks. Zero for a world of one.
    pub(crate) run: u64,
    /// `None` for a world of one.
    pub(super) mailbox: Option<Arc<Mailbox>>,
    /// By group, how many scopes that group has opened.
    pub(super) generations: Mutex<HashMap<u64, u64>>,
    /// The zone of the network card, if that is known.
    pub(super) nic_zone: Option<ZoneId>,
    pub(super) direct: Option<DirectPaths>,
    statistics: Arc<Statistics>,
    communication_thread: Option<JoinHandle<()>>,
    lending: Option<Arc<Lending>>,
}

impl World {
    /// Meets the other ranks and, if there are any, installs the engine in the runtime.
    pub(crate) fn join(
        services: Stable<Services>,
        options: &Options,
        tracer: Option<Arc<Tracer>>,
        devices: Option<Arc<dyn DirectSpace>>,
    ) -> Result<Self, Error> {
        let mut launch = find_launch(options)?;
        let rank = launch.rank();
        let size = launch.size();
        let zones = services.team.machine.crew.topology().zones().len();
        let mut world = Self {
            rank,
            size,
            run: 0,
            mailbox: None,
            generations: Mutex::default(),
            nic_zone: None,
            direct: None,
            statistics: Arc::new(Statistics::new(zones)),
            communication_thread: None,
            lending: None,
        };
        if size > 1 {
            let settings = options.network_settings();
            let topology = services.team.machine.crew.topology();
            let cores =
                if options.lending.is_some() { lending::own_cores(topology) } else { Vec::new() };
            // The ranks' addresses have UCX's random numbers in them, and so differ from run to run.
            let mut gather = |own: &[u8]| {
                let all = launch.gather(own)?;
                world.run =
                    all.iter().flatten().fold(world.run, |run, &byte| mix(run, byte.into()));
                Ok(all)
            };
            let used = crowding::own_use(topology, services.team.size());
            let (mut network, siblings) =
                Network::join_and_lend(rank, &mut gather, settings, used, cores)
                    .map_err(|cause| Error::new(ErrorKind::Rank, cause))?;
            world.direct = devices.and_then(|devices| DirectPaths::find(devices, &mut network));
            for neighbour in TreePlace::new(rank, size).neighbours() {
                network.watch(neighbour);
            }
            if let Some(warning) = crowding::warning(rank, &Vec::from_iter(network.core_uses())) {
                services.team.warnings.add(warning);
            }
            let allowed = neardag_comm::ucx_setting("NET_DEVICES");
            world.nic_zone = nic::zone(topology, &network.cards(), allowed.as_deref());
            let siblings = siblings.unwrap_or_else(|cause| {
                let warning = format!(
                    "no cores are lent, since this host's ranks cannot share a page: {cause}"
                );
                services.team.warnings.add(warning);
                None
            });
            if let Some((options, siblings)) = options.lending.clone().zip(siblings) {
                world.lending = Some(Lending::start(services.team(), options, siblings));
            }
            if let Err(error) = world.start_engine(services, options, tracer, network) {
                for thread in world.leave() {
                    _ = thread.join();
                }
                return Err(error);
            }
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
        let nic_zone = self.nic_zone;
        let thread_zone = nic_zone.map(|zone| team.machine.costs.nearest(zone));
        let mailbox = team.dispatcher.add_executor(|id| {
            Mailbox::new(
                id,
                services.team(),
                Arc::clone(&commands),
                thread_zone,
                self.lending.clone(),
            )
        });
        let mut resources = Resources {
            services,
            network,
            buffers: ReceiveBufferCache::default(),
            read_ahead: ReadAhead::new(Arc::clone(&mailbox.was_idle)),
            receive_near: options.receive_near,
            nic_zone,
            direct: self.direct.clone(),
            mailbox: mailbox.id,
            commands,
            copies: Arc::clone(&mailbox.copies),
            released: Vec::new(),
            unannounced: Vec::new(),
            slow_sends: 0,
            statistics: Arc::clone(&self.statistics),
            tracer,
        };
        resources.publish();
        let is_traced = resources.tracer.is_some();
        let mut engine = ProgressEngine::new(self.rank, options.clone(), resources);
        if is_traced && let Some(parent) = TreePlace::new(self.rank, self.size).parent() {
            engine.compare_clock_with(parent);
        }

        let served = Arc::clone(&mailbox);
        let serve = move || {
            let _in_library = SanitizerRegion::in_library();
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

    /// `None` unless this rank and some sibling lend each other cores.
    pub(crate) fn lending(&self) -> Option<LendingStats> {
        self.lending.as_ref().map(|lending| lending.stats())
    }

    /// Says goodbye to the other ranks, and ends the communication thread. The result is the spare workers'
    /// threads, which have been told to end.
    #[must_use]
    pub(crate) fn leave(&mut self) -> Vec<JoinHandle<()>> {
        if let Some(mailbox) = &self.mailbox {
            mailbox.ask_to_leave();
        }
        if let Some(thread) = self.communication_thread.take() {
            // The thread aborts the process sooner than unwind, so there is no panic to pass on.
            _ = thread.join();
        }
        self.lending.as_ref().map(|lending| lending.shut()).unwrap_or_default()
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
