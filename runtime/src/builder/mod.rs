//! A runtime's options, from the program and from the environment.
#![forbid(unsafe_code)]

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use neardag_schedulers::placement::MOST_ZONES;
use neardag_schedulers::{Crew, Policy, Scheduler, WorkerId};
use neardag_topology::Topology;

use crate::numa::zones::Zones;
use crate::parse_bytes;
use crate::protocol::sleep::Sleep;
use crate::ranks::options::{Host, Options, StallHook};
use crate::ranks::{ReceiveNear, Tuning};
use crate::task::token::Token;
use crate::trace::Destination;
use crate::trace::tracer::Tracer;
use crate::{Error, ErrorKind, Placement, Runtime, custody, device};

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
/// Twice what Linux gives a main thread. Only the pages that are used take memory.
const DEFAULT_STACK_BYTES: usize = 16 << 20;
const STACK_BYTES: std::ops::RangeInclusive<usize> = 128 << 10..=1 << 36;

/// The default for both how long a peer may be silent, and how long a stall goes unreported.
const DEFAULT_PATIENCE: Duration = Duration::from_secs(60);
const PATIENCE_SECONDS: std::ops::RangeInclusive<f64> = 0.1..=1e8;

type StartPolicy = dyn Fn(&Crew, &Arc<Sleep>) -> Result<Scheduler<Token>, Error> + Send + Sync;
pub(crate) type StartHook = dyn Fn(WorkerId) + Send + Sync;

#[derive(Clone)]
enum Scheduling {
    Named(String),
    Custom(String, Arc<StartPolicy>),
}

#[derive(Clone)]
enum Machine {
    Described(String),
    Given(Arc<Topology>),
}

/// The options of a [`Runtime`]. One that is not set comes from its `NEARDAG_*` variable, if it
/// has one, and otherwise has a default.
///
/// ```
/// let rt = neardag::Runtime::builder()
///     .workers(2)
///     .scheduler("near")
///     .topology("pack:2 [numa] core:4 pu:1")
///     .build()?;
/// assert_eq!((rt.workers(), rt.topology().zones().len()), (2, 2));
/// # Ok::<(), neardag::Error>(())
/// ```
#[derive(Clone, Default)]
#[must_use = "options do nothing until the runtime is built"]
pub struct Builder {
    workers: Option<usize>,
    scheduling: Option<Scheduling>,
    machine: Option<Machine>,
    placement: Option<Placement>,
    window: Option<usize>,
    budget_bytes: Option<u64>,
    stack_bytes: Option<usize>,
    submitter_rests: bool,
    /// If there is to be a trace, its file if it has one.
    trace: Option<Option<PathBuf>>,
    trace_bytes: Option<usize>,
    host: Option<Host>,
    receive_near: Option<ReceiveNear>,
    peer_timeout: Option<Duration>,
    stall_after: Option<Duration>,
    on_stall: Option<Arc<StallHook>>,
    tuning: Tuning,
    pub(crate) device: device::options::Options,
    on_worker_start: Option<Arc<StartHook>>,
}

/// A builder's options, checked and complete.
pub(crate) struct Settings {
    pub(crate) crew: Crew,
    pub(crate) policy_name: String,
    pub(crate) scheduler: Scheduler<Token>,
    pub(crate) sleep: Arc<Sleep>,
    pub(crate) zones: Zones,
    pub(crate) window: u64,
    pub(crate) budget_bytes: u64,
    pub(crate) stack_bytes: usize,
    pub(crate) submitter_works: bool,
    pub(crate) tracer: Option<Arc<Tracer>>,
    pub(crate) trace_file: Option<Destination>,
    pub(crate) rank_options: Options,
    pub(crate) device: Option<device::options::Settings>,
    pub(crate) on_worker_start: Option<Arc<StartHook>>,
}

impl Builder {
    /// At most this many threads compute (`NEARDAG_WORKERS`). The default is one per usable core,
    /// within the calling thread's CPU mask and the cgroup's quota.
    pub fn workers(self, workers: usize) -> Self {
        Self { workers: Some(workers), ..self }
    }

    /// A built-in policy, by name (`NEARDAG_SCHEDULER`). The default is `near`.
    pub fn scheduler(self, name: impl Into<String>) -> Self {
        Self { scheduling: Some(Scheduling::Named(name.into())), ..self }
    }

    /// A policy of your own. If it loses a task or panics, the scope fails with its name.
    pub fn policy(self, policy: impl Policy) -> Self {
        let name = policy.name().to_owned();
        let start = move |crew: &Crew, sleep: &Arc<Sleep>| custody::start(&policy, crew, sleep);
        Self { scheduling: Some(Scheduling::Custom(name, Arc::new(start))), ..self }
    }

    /// How buffers and scratch data are placed on zones (`NEARDAG_PLACEMENT`). The default is
    /// [`Placement::Auto`].
    pub fn placement(self, placement: Placement) -> Self {
        Self { placement: Some(placement), ..self }
    }

    /// Schedules as if on another machine, given as the path of an hwloc XML file or as a
    /// synthetic string (`NEARDAG_TOPOLOGY`). Workers are then not pinned.
    pub fn topology(self, file_or_synthetic: impl AsRef<std::ffi::OsStr>) -> Self {
        let text = file_or_synthetic.as_ref().to_string_lossy().into_owned();
        Self { machine: Some(Machine::Described(text)), ..self }
    }

    /// Uses a topology that has been read already.
    pub fn machine(self, topology: impl Into<Arc<Topology>>) -> Self {
        Self { machine: Some(Machine::Given(topology.into())), ..self }
    }

    /// How many unfinished tasks a scope holds before submission waits. The default is 1,024 per
    /// worker.
    pub fn window(self, tasks: usize) -> Self {
        Self { window: Some(tasks), ..self }
    }

    /// How many bytes each scope's own data and reduction copies may take before submission
    /// waits. The default is three quarters of the memory that is available now.
    pub fn memory_budget(self, bytes: u64) -> Self {
        Self { budget_bytes: Some(bytes), ..self }
    }

    /// The stack that tasks get, on whichever thread they run. The default is 16 MiB.
    pub fn stack_size(self, bytes: usize) -> Self {
        Self { stack_bytes: Some(bytes), ..self }
    }

    /// Whether a scope's opener takes the place of a pool thread, as it does by default.
    ///
    /// With `false`, all workers are pool threads, so tasks run even while their submitter is
    /// blocked outside neardag; the submitter is then one busy thread more.
    pub fn submitter_works(self, works: bool) -> Self {
        Self { submitter_rests: !works, ..self }
    }

    /// Runs `hook` on each pool thread, once it is bound and before the runtime is returned.
    /// It does not run on a scope's opener, which is the program's own thread.
    pub fn on_worker_start(self, hook: impl Fn(WorkerId) + Send + Sync + 'static) -> Self {
        Self { on_worker_start: Some(Arc::new(hook)), ..self }
    }

    /// Records what the runtime does (`NEARDAG_TRACE`), and writes it to a file at
    /// [`Runtime::finish_trace`] or else when the runtime is dropped. The file is JSON for Perfetto
    /// and `neardag report`; or just the graph, if its name ends in `.dot`.
    pub fn trace(self, file: impl Into<PathBuf>) -> Self {
        Self { trace: Some(Some(file.into())), ..self }
    }

    /// Records what the runtime does, for [`Runtime::finish_trace`] to return, and writes no file.
    pub fn trace_in_memory(self) -> Self {
        Self { trace: Some(None), ..self }
    }

    /// Recording stops when it has taken this many bytes (`NEARDAG_TRACE_BUDGET`). The default is
    /// 256 MiB; a task takes 88 bytes, its name, and 24 bytes for each access.
    pub fn trace_budget(self, bytes: usize) -> Self {
        Self { trace_bytes: Some(bytes), ..self }
    }

    /// Makes this process `rank` of `size`, whatever its launcher says, for a host application that
    /// has its own way of reaching the others. `all_gather` takes this rank's bytes and returns every
    /// rank's, in order and unchanged, since UCX trusts the addresses in them. It is called twice, by the thread that first calls [`Runtime::world`].
    pub fn ranks<E: Into<Box<dyn std::error::Error + Send + Sync>>>(
        self,
        rank: usize,
        size: usize,
        mut all_gather: impl FnMut(&[u8]) -> Result<Vec<Vec<u8>>, E> + Send + 'static,
    ) -> Self {
        let gather: Box<neardag_comm::AllGather> =
            Box::new(move |own| all_gather(own).map_err(Into::into));
        Self { host: Some((rank, size, Arc::new(Mutex::new(gather)))), ..self }
    }

    /// On which zone data from other ranks are put (`NEARDAG_RECEIVE_NEAR`).
    pub fn receive_near(self, rule: ReceiveNear) -> Self {
        Self { receive_near: Some(rule), ..self }
    }

    /// How long another rank may be silent before it counts as lost (`NEARDAG_PEER_TIMEOUT`, in seconds).
    /// A rank answers however busy its workers are. The default is a minute.
    pub fn peer_timeout(self, timeout: Duration) -> Self {
        Self { peer_timeout: Some(timeout), ..self }
    }

    /// How long a shared scope may finish nothing before a warning says what it waits for
    /// (`NEARDAG_STALL_AFTER`, in seconds). The default is a minute.
    pub fn stall_after(self, patience: Duration) -> Self {
        Self { stall_after: Some(patience), ..self }
    }

    /// Also gives each such warning to `hook`, at once, on the communication thread.
    pub fn on_stall(self, hook: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { on_stall: Some(Arc::new(hook)), ..self }
    }

    /// Data up to this size are copied into a message to another rank, with whatever else waits for
    /// it (`NEARDAG_COPY_BYTES`). The default depends on the transport; `UCX_ZCOPY_THRESH` wins.
    pub fn copy_bytes(mut self, bytes: usize) -> Self {
        self.tuning.copy_bytes = Some(bytes);
        self
    }

    /// Data beyond this size go to another rank by rendezvous (`NEARDAG_RENDEZVOUS_BYTES`). The
    /// default depends on the transport; `UCX_RNDV_THRESH` wins.
    pub fn rendezvous_bytes(mut self, bytes: usize) -> Self {
        self.tuning.rendezvous_bytes = Some(bytes);
        self
    }

    /// Messages that wait for one rank are merged up to this size (`NEARDAG_MERGE_BYTES`). The
    /// default depends on the transport; with zero, each travels alone.
    pub fn merge_bytes(mut self, bytes: usize) -> Self {
        self.tuning.merge_bytes = Some(bytes);
        self
    }

    /// Starts the runtime.
    ///
    /// # Errors
    /// If an option or a variable is not acceptable, or the system refuses a thread.
    pub fn build(self) -> Result<Runtime, Error> {
        Runtime::start(self.settle()?)
    }

    /// The topology that the runtime would have, without starting one.
    ///
    /// # Errors
    /// If it cannot be read.
    pub fn read_topology(&self) -> Result<Arc<Topology>, Error> {
        let described = |text: &str| Topology::from_file_or_synthetic(text).map(Arc::new);
        match (&self.machine, variable("NEARDAG_TOPOLOGY")) {
            (Some(Machine::Given(topology)), _) => Ok(Arc::clone(topology)),
            (Some(Machine::Described(text)), _) => described(text).map_err(config),
            (None, Some(text)) => {
                described(&text).map_err(|e| config(format!("NEARDAG_TOPOLOGY: {e}")))
            }
            (None, None) => {
                Topology::detect().map(Arc::new).map_err(|e| Error::new(ErrorKind::System, e))
            }
        }
    }

    fn rank_options(&self) -> Result<Options, Error> {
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
        let receive_near = match (self.receive_near, variable("NEARDAG_RECEIVE_NEAR")) {
            (None, Some(rule)) => {
                rule.parse().map_err(|e| config(format!("NEARDAG_RECEIVE_NEAR: {e}")))?
            }
            (given, _) => given.unwrap_or_default(),
        };
        let mut tuning = self.tuning;
        for (bytes, name) in [
            (&mut tuning.copy_bytes, "NEARDAG_COPY_BYTES"),
            (&mut tuning.rendezvous_bytes, "NEARDAG_RENDEZVOUS_BYTES"),
            (&mut tuning.merge_bytes, "NEARDAG_MERGE_BYTES"),
        ] {
            *bytes = size_variable(*bytes, name)?;
        }
        Ok(Options {
            tuning,
            host: self.host.clone(),
            receive_near,
            peer_timeout: patience(self.peer_timeout, "NEARDAG_PEER_TIMEOUT")?,
            stall_after: patience(self.stall_after, "NEARDAG_STALL_AFTER")?,
            on_stall: self.on_stall.clone(),
        })
    }

    /// The tracer for `workers` workers, and its file, if there are to be any.
    fn tracing(&self, workers: usize) -> Result<(Option<Arc<Tracer>>, Option<Destination>), Error> {
        let file = match (&self.trace, std::env::var_os("NEARDAG_TRACE")) {
            (Some(file), _) => file.as_deref().map(Destination::check).transpose()?,
            (None, Some(file)) if !file.is_empty() => Some(Destination::next_of(file.as_ref())?),
            (None, _) => return Ok((None, None)),
        };
        let bytes = match (self.trace_bytes, variable("NEARDAG_TRACE_BUDGET")) {
            (Some(bytes), _) => {
                within("the trace's budget in bytes", Some(bytes), bytes, TRACE_BYTES)?
            }
            (None, Some(text)) => {
                within("NEARDAG_TRACE_BUDGET", parse_bytes(&text), &text, TRACE_BYTES)?
            }
            (None, None) => DEFAULT_TRACE_BYTES,
        };
        Ok((Some(Arc::new(Tracer::new(workers, bytes))), file))
    }

    fn settle(self) -> Result<Settings, Error> {
        let topology = self.read_topology()?;
        let allowed = 1..=MOST_WORKERS.max(topology.cpus().len());
        let workers = match (self.workers, variable("NEARDAG_WORKERS")) {
            (Some(workers), _) => within("the number of workers", Some(workers), workers, allowed)?,
            (None, Some(text)) => within("NEARDAG_WORKERS", text.parse().ok(), &text, allowed)?,
            (None, None) => topology.default_workers(),
        };
        let device = self.device.clone().settle()?;
        let (tracer, trace_file) =
            self.tracing(workers + device.as_ref().map_or(0, |device| device.lanes()))?;
        let window = self.window.unwrap_or((WINDOW_PER_WORKER * workers).min(LARGEST_WINDOW));
        let stack_bytes = self.stack_bytes.unwrap_or(DEFAULT_STACK_BYTES);
        let zones = topology.zones().len();
        within("the number of zones", Some(zones), zones, 1..=MOST_ZONES)?;
        let crew = Crew::new(topology, workers);
        let placement = match (self.placement, variable("NEARDAG_PLACEMENT")) {
            (None, Some(name)) => {
                name.parse().map_err(|e| config(format!("NEARDAG_PLACEMENT: {e}")))?
            }
            (given, _) => given.unwrap_or_default(),
        };
        let zones = Zones::new(&crew, placement);
        zones.dealer.objection(placement).map_or(Ok(()), |objection| Err(config(objection)))?;
        let rank_options = self.rank_options()?;
        if let ReceiveNear::Zone(zone) = rank_options.receive_near
            && zone.0 >= crew.topology().zones().len()
        {
            let last = crew.topology().zones().len() - 1;
            return Err(config(format!(
                "data cannot be received near zone {}; this machine has zones 0 to {last}",
                zone.0
            )));
        }
        let sleep = Arc::new(Sleep::new(&crew.zone_indices(), crew.zones_outward()));
        let (policy_name, scheduler) = match (self.scheduling, variable("NEARDAG_SCHEDULER")) {
            (Some(Scheduling::Custom(name, start)), _) => (name, start(&crew, &sleep)?),
            (Some(Scheduling::Named(name)), _) => built_in("", name, &crew)?,
            (None, Some(name)) => built_in("NEARDAG_SCHEDULER: ", name, &crew)?,
            (None, None) => built_in("", neardag_schedulers::NAMES[0].into(), &crew)?,
        };
        let available = || neardag_topology::available_memory_bytes(Path::new("/"));
        Ok(Settings {
            crew,
            policy_name,
            scheduler,
            sleep,
            zones,
            window: within("the window", Some(window), window, 1..=LARGEST_WINDOW)? as u64,
            budget_bytes: self
                .budget_bytes
                .or_else(|| Some(available()? / 4 * 3))
                .unwrap_or(u64::MAX),
            stack_bytes: within(
                "the stack size in bytes",
                Some(stack_bytes),
                stack_bytes,
                STACK_BYTES,
            )?,
            submitter_works: !self.submitter_rests,
            tracer,
            trace_file,
            rank_options,
            device,
            on_worker_start: self.on_worker_start,
        })
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("workers", &self.workers).finish_non_exhaustive()
    }
}

/// A variable's value. An empty one counts as not set.
pub(crate) fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
    Some(value).filter(|value| !value.is_empty())
}

/// A size that was `given`, or else that of a variable.
pub(crate) fn size_variable(given: Option<usize>, name: &str) -> Result<Option<usize>, Error> {
    let parse = |text: String| {
        parse_bytes(&text).ok_or_else(|| {
            config(format!("{name} must be a size such as 4096, 8k or inf, not {text:?}"))
        })
    };
    given.map(Ok).or_else(|| variable(name).map(parse)).transpose()
}

pub(crate) fn config(cause: impl fmt::Display) -> Error {
    Error::new(ErrorKind::Config, cause)
}

pub(crate) fn within(
    what: &str,
    value: Option<usize>,
    given: impl fmt::Debug,
    allowed: std::ops::RangeInclusive<usize>,
) -> Result<usize, Error> {
    let (least, most) = (allowed.start(), allowed.end());
    let refusal =
        || config(format!("{what} must be a whole number from {least} to {most}, not {given:?}"));
    value.filter(|value| allowed.contains(value)).ok_or_else(refusal)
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
