//! Checks a builder's options, and completes them with variables and defaults.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use neardag_schedulers::internal::MOST_ZONES;
use neardag_schedulers::{Crew, Scheduler};
use neardag_support::{parse_bytes, variable};
use neardag_topology::Topology;
use neardag_topology::internal::{available_memory_bytes, zone_indices, zones_outward};

use super::{Builder, Scheduling, TopologySource, spares, stack_size};
use crate::engines::device;
use crate::engines::ranks::options::{LendingOptions, Options, ReceiveNear};
use crate::kernel::protocol::sleep::Sleep;
use crate::kernel::token::Token;
use crate::memory::spill::paging::Spill;
use crate::memory::zones::Zones;
use crate::observers::stall::Patience;
use crate::observers::trace::file::TraceFile;
use crate::observers::trace::tracer::Tracer;
use crate::support::error::{Error, ErrorKind};
use crate::support::stack::StackSize;
use crate::support::variables::{self, config, within};
use crate::workers::blocking;
use crate::workers::thread::StartHook;

/// More workers than this, and than the machine has CPUs, is taken for a mistake.
const MOST_WORKERS: usize = 4096;
/// Beyond this many tasks, their blocks alone would take over 4 GiB.
const LARGEST_WINDOW: usize = 1 << 24;
/// The default window, per worker: enough to look a few steps ahead in most graphs, in 256 KiB of
/// blocks.
pub const WINDOW_PER_WORKER: usize = 1024;
/// Enough for 1.4 million tasks of four accesses.
const DEFAULT_TRACE_BYTES: usize = 256 << 20;
/// The most keeps the number of tasks and data within 32 bits.
const TRACE_BYTES: std::ops::RangeInclusive<usize> = 1..=1 << 36;

/// The default for both how long a peer may be silent, and how long a stall goes unreported.
const DEFAULT_PATIENCE: Duration = Duration::from_secs(60);
const PATIENCE_SECONDS: std::ops::RangeInclusive<f64> = 0.1..=1e8;

/// A builder's options, checked and complete.
pub(crate) struct Settings {
    pub(crate) crew: Crew,
    pub(crate) spare_workers: usize,
    pub(crate) policy_name: String,
    pub(crate) scheduler: Scheduler<Token>,
    pub(crate) sleep: Arc<Sleep>,
    pub(crate) zones: Zones,
    pub(crate) window: u64,
    pub(crate) budget_bytes: u64,
    pub(crate) stack: StackSize,
    /// What is amiss in the settings, but stops nothing.
    pub(crate) warnings: Vec<String>,
    pub(crate) submitter_works: bool,
    pub(crate) blocking_threads: usize,
    pub(crate) tracer: Option<Arc<Tracer>>,
    pub(crate) trace_file: Option<TraceFile>,
    pub(crate) rank_options: Options,
    pub(crate) device: Option<device::options::Settings>,
    pub(crate) on_worker_start: Option<Arc<StartHook>>,
}

impl Builder {
    /// The topology that the runtime would have, without starting one.
    ///
    /// # Errors
    /// If it cannot be read.
    pub fn read_topology(&self) -> Result<Arc<Topology>, Error> {
        let described = |text: &str| Topology::from_file_or_synthetic(text).map(Arc::new);
        match (&self.machine, variable("NEARDAG_TOPOLOGY")) {
            (Some(TopologySource::Given(topology)), _) => Ok(Arc::clone(topology)),
            (Some(TopologySource::Described(text)), _) => described(text).map_err(config),
            (None, Some(text)) => {
                described(&text).map_err(|e| config(format!("NEARDAG_TOPOLOGY: {e}")))
            }
            (None, None) => {
                Topology::detect().map(Arc::new).map_err(|e| Error::new(ErrorKind::System, e))
            }
        }
    }

    fn rank_options(&self, lending: Option<LendingOptions>) -> Result<Options, Error> {
        let patience = |given: Option<Duration>, name: &str| {
            let Some(text) =
                given.map(|given| given.as_secs_f64().to_string()).or_else(|| variable(name))
            else {
                return Ok(DEFAULT_PATIENCE);
            };
            let seconds = text.parse().ok().filter(|seconds| PATIENCE_SECONDS.contains(seconds));
            let refusal = || {
                config(format!(
                    "{name}, or its option, must be from 0.1 to 1e8 seconds, not {text:?}"
                ))
            };
            seconds.map(Duration::from_secs_f64).ok_or_else(refusal)
        };
        let receive_near = variables::parsed(self.receive_near, "NEARDAG_RECEIVE_NEAR")?;
        let mut tuning = self.tuning;
        for (bytes, name) in [
            (&mut tuning.copy_bytes, "NEARDAG_COPY_BYTES"),
            (&mut tuning.rendezvous_bytes, "NEARDAG_RENDEZVOUS_BYTES"),
            (&mut tuning.merge_bytes, "NEARDAG_MERGE_BYTES"),
        ] {
            *bytes = variables::size(*bytes, name)?;
        }
        Ok(Options {
            tuning,
            lending,
            host: self.host.clone(),
            receive_near,
            peer_timeout: patience(self.peer_timeout, "NEARDAG_PEER_TIMEOUT")?,
            patience: Patience {
                stall_after: patience(self.stall_after, "NEARDAG_STALL_AFTER")?,
                on_stall: self.on_stall.clone(),
            },
        })
    }

    /// The tracer for `workers` workers, and its file, if there are to be any.
    fn tracing(&self, workers: usize) -> Result<(Option<Arc<Tracer>>, Option<TraceFile>), Error> {
        let file = match (&self.trace, std::env::var_os("NEARDAG_TRACE")) {
            (Some(file), _) => file.as_deref().map(TraceFile::check).transpose()?,
            (None, Some(file)) if variable("NEARDAG_TRACE").is_some() => {
                Some(TraceFile::next_of(file.as_ref())?)
            }
            (None, _) => return Ok((None, None)),
        };
        let given = (self.trace_bytes, "the trace's budget in bytes");
        let bytes = variables::number(given, "NEARDAG_TRACE_BUDGET", parse_bytes, TRACE_BYTES)?
            .unwrap_or(DEFAULT_TRACE_BYTES);
        Ok((Some(Arc::new(Tracer::new(workers, bytes))), file))
    }

    /// The spill folder, if there is to be one.
    fn open_spill(
        &self,
        budget_bytes: u64,
        warnings: &mut Vec<String>,
    ) -> Result<Option<Arc<Spill>>, Error> {
        let name = "NEARDAG_SPILL_FOLDER";
        let (source, folder) = match (&self.spill_folder, std::env::var_os(name)) {
            (Some(folder), _) => (String::new(), folder.clone()),
            (None, Some(folder)) if variable(name).is_some() => {
                (format!("{name}: "), folder.into())
            }
            (None, _) => return Ok(None),
        };
        let (spill, is_in_memory) = Spill::open(&folder, budget_bytes).map_err(|cause| {
            config(format!("{source}cannot make a file in the spill folder {folder:?}: {cause}"))
        })?;
        if is_in_memory {
            warnings.push(format!("the spill folder {folder:?} is in memory, so spilling frees none; name one on a disk"));
        }
        Ok(Some(Arc::new(spill)))
    }

    pub(crate) fn settle(self) -> Result<Settings, Error> {
        let topology = self.read_topology()?;
        let allowed = 1..=MOST_WORKERS.max(topology.cpus().len());
        let given = (self.workers, "the number of workers");
        let workers =
            variables::number(given, "NEARDAG_WORKERS", |text| text.parse().ok(), allowed)?
                .unwrap_or_else(|| topology.default_workers());
        let given = (self.blocking_threads, "the number of blocking threads");
        let blocking_threads = variables::number(
            given,
            "NEARDAG_BLOCKING_THREADS",
            |text| text.parse().ok(),
            1..=MOST_WORKERS,
        )?
        .unwrap_or(blocking::DEFAULT_THREADS);
        let device = self.device.clone().settle()?;
        let mut warnings = Vec::new();
        let wish = variables::switch(self.lends_cores, "NEARDAG_LEND_CORES")?;
        let has_hook = self.on_worker_start.is_some();
        let mut spare_workers = spares::count(wish, has_hook, &topology, workers, &mut warnings);
        let first_row = workers + device.as_ref().map_or(0, |device| device.threads());
        let (tracer, trace_file) = self.tracing(first_row + spare_workers)?;
        let lending = (spare_workers > 0)
            .then(|| LendingOptions { first_row, on_worker_start: self.on_worker_start.clone() });
        let window = self.window.unwrap_or((WINDOW_PER_WORKER * workers).min(LARGEST_WINDOW));
        let available_bytes = available_memory_bytes(Path::new("/"));
        // The opener and the helper thread have a stack each too.
        let threads = workers + 2 + device.as_ref().map_or(0, |device| device.threads());
        let memory_bytes = available_bytes.unwrap_or(u64::MAX);
        let stack_bytes =
            stack_size::choose(self.stack_bytes, threads, memory_bytes, &mut warnings)?;
        let zones = topology.zones().len();
        within("the number of zones", Some(zones), zones, 1..=MOST_ZONES)?;
        let crew = Crew::new(topology, workers);
        let placement = variables::parsed(self.placement, "NEARDAG_PLACEMENT")?;
        let given = variables::size(
            self.budget_bytes.map(|bytes| bytes as usize),
            "NEARDAG_MEMORY_BUDGET",
        )?;
        let mut budget_bytes = given
            .map(|bytes| bytes as u64)
            .or_else(|| Some(available_bytes? / 4 * 3))
            .unwrap_or(u64::MAX);
        let mut zones = Zones::new(&crew, placement, budget_bytes);
        if let Some(spill) = self.open_spill(budget_bytes, &mut warnings)? {
            zones = zones.with_spill(spill);
            // The pager keeps to the budget, and a scope's data are bounded by the disk.
            budget_bytes = u64::MAX;
        }
        if let Some(objection) = zones.dealer.objection(placement) {
            return Err(config(objection));
        }
        let rank_options = self.rank_options(lending)?;
        if let ReceiveNear::Zone(zone) = rank_options.receive_near
            && zone.0 >= crew.topology().zones().len()
        {
            let last = crew.topology().zones().len() - 1;
            return Err(config(format!(
                "data cannot be received near zone {}; this machine has zones 0 to {last}",
                zone.0
            )));
        }
        let sleep = Arc::new(
            Sleep::new(&zone_indices(&crew), zones_outward(&crew)).with_spares(spare_workers),
        );
        let (policy_name, scheduler) = match (self.scheduling, variable("NEARDAG_SCHEDULER")) {
            (Some(Scheduling::Custom(name, start)), _) => (name, start(&crew, &sleep)?),
            (Some(Scheduling::Named(name)), _) => built_in("", name, &crew)?,
            (None, Some(name)) => built_in("NEARDAG_SCHEDULER: ", name, &crew)?,
            (None, None) => built_in("", neardag_schedulers::NAMES[0].into(), &crew)?,
        };
        if spare_workers > 0 && !scheduler.inlet.admits_spares() {
            spare_workers = 0;
            if wish == Some(true) {
                warnings.push(format!("this rank lends cores but borrows none, since its policy is {policy_name:?} and not \"near\""));
            }
        }
        Ok(Settings {
            crew,
            spare_workers,
            policy_name,
            scheduler,
            sleep,
            zones,
            window: within("the window", Some(window), window, 1..=LARGEST_WINDOW)? as u64,
            budget_bytes,
            stack: StackSize::new(stack_bytes, threads),
            warnings,
            submitter_works: !self.submitter_rests,
            blocking_threads,
            tracer,
            trace_file,
            rank_options,
            device,
            on_worker_start: self.on_worker_start,
        })
    }
}

fn built_in(source: &str, name: String, crew: &Crew) -> Result<(String, Scheduler<Token>), Error> {
    let Some(scheduler) = neardag_schedulers::by_name(&name, crew) else {
        let names = neardag_schedulers::NAMES.join(", ");
        return Err(config(format!(
            "{source}there is no scheduler {name:?}; choose from: {names}"
        )));
    };
    Ok((name, scheduler))
}
