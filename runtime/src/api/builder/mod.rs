//! A runtime's options, as the program gives them.
#![forbid(unsafe_code)]

pub(crate) mod by_name;
pub(crate) mod settings;
mod spares;
mod stack_size;

use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use neardag_comm::Tuning;
use neardag_schedulers::placement::Placement;
use neardag_schedulers::{Crew, Policy, Scheduler, WorkerId};
use neardag_topology::Topology;

use crate::engines::device;
use crate::engines::ranks::options::{Host, ReceiveNear};
use crate::kernel::protocol::sleep::Sleep;
use crate::kernel::token::Token;
use crate::observers::stall::StallHook;
use crate::support::error::Error;
use crate::workers::policy_guard;
use crate::workers::thread::StartHook;

type StartPolicy = dyn Fn(&Crew, &Arc<Sleep>) -> Result<Scheduler<Token>, Error> + Send + Sync;

#[derive(Clone)]
enum Scheduling {
    Named(String),
    Custom(String, Arc<StartPolicy>),
}

#[derive(Clone)]
enum TopologySource {
    Described(String),
    Given(Arc<Topology>),
}

/// The options of a [`Runtime`](crate::Runtime). One that is not set comes from its `NEARDAG_*` variable, if it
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
    machine: Option<TopologySource>,
    placement: Option<Placement>,
    window: Option<usize>,
    budget_bytes: Option<u64>,
    spill_folder: Option<PathBuf>,
    stack_bytes: Option<usize>,
    submitter_rests: bool,
    blocking_threads: Option<usize>,
    /// If there is to be a trace, its file if it has one.
    trace: Option<Option<PathBuf>>,
    trace_bytes: Option<usize>,
    host: Option<Host>,
    receive_near: Option<ReceiveNear>,
    lends_cores: Option<bool>,
    peer_timeout: Option<Duration>,
    stall_after: Option<Duration>,
    on_stall: Option<Arc<StallHook>>,
    tuning: Tuning,
    pub(crate) device: device::options::Options,
    on_worker_start: Option<Arc<StartHook>>,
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
        let start =
            move |crew: &Crew, sleep: &Arc<Sleep>| policy_guard::start(&policy, crew, sleep);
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
        Self { machine: Some(TopologySource::Described(text)), ..self }
    }

    /// Uses a topology that has been read already.
    pub fn machine(self, topology: impl Into<Arc<Topology>>) -> Self {
        Self { machine: Some(TopologySource::Given(topology.into())), ..self }
    }

    /// How many unfinished tasks a scope holds before submission waits. The default is 1,024 per
    /// worker.
    pub fn window(self, tasks: usize) -> Self {
        Self { window: Some(tasks), ..self }
    }

    /// How many bytes each scope's own data and reduction copies may take before submission
    /// waits. Nested scopes also share one such budget (`NEARDAG_MEMORY_BUDGET`). The default is three quarters of the
    /// memory that is available now. With a [spill folder](Self::spill_folder), it is what stays in memory.
    pub fn memory_budget(self, bytes: u64) -> Self {
        Self { budget_bytes: Some(bytes), ..self }
    }

    /// Keeps [buffers](crate::Runtime::buffer) and scratch in a nameless file in this folder
    /// (`NEARDAG_SPILL_FOLDER`), so that they may be larger than memory. Whatever exceeds the
    /// [budget](Self::memory_budget) is written out, least needed first, and read back ahead of its tasks.
    pub fn spill_folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { spill_folder: Some(folder.into()), ..self }
    }

    /// The stack that tasks get, on whichever thread they run (`NEARDAG_STACK_SIZE`). The default is
    /// the largest of 16 MiB, `ulimit -s` and `OMP_STACKSIZE`; an unlimited stack counts as 1 GiB.
    pub fn stack_size(self, bytes: usize) -> Self {
        Self { stack_bytes: Some(bytes), ..self }
    }

    /// Whether a scope's opener takes the place of a pool thread, as it does by default.
    ///
    /// The pool thread takes over again once the opener has stayed outside neardag for 20 to 30 ms; and
    /// for 2 to 3 ms after that has once left tasks waiting, or while an owned scope is in use. With
    /// `false` it never has to, and the submitter is one busy thread more.
    pub fn submitter_works(self, works: bool) -> Self {
        Self { submitter_rests: !works, ..self }
    }

    /// At most this many [blocking](crate::DeferredTask) tasks run at once, each on a thread apart from
    /// the workers (`NEARDAG_BLOCKING_THREADS`). The default is 4, and a thread starts only when needed.
    pub fn blocking_threads(self, threads: usize) -> Self {
        Self { blocking_threads: Some(threads), ..self }
    }

    /// Runs `hook` on each pool thread, once it is bound and before the runtime is returned.
    /// It does not run on a scope's opener, which is the program's own thread.
    pub fn on_worker_start(self, hook: impl Fn(WorkerId) + Send + Sync + 'static) -> Self {
        Self { on_worker_start: Some(Arc::new(hook)), ..self }
    }

    /// Records what the runtime does (`NEARDAG_TRACE`), and writes it to a file at
    /// [`Runtime::finish_trace`](crate::Runtime::finish_trace) or else when the runtime is dropped. The file is JSON for Perfetto
    /// and `neardag report`; or just the graph, if its name ends in `.dot`.
    ///
    /// Call `finish_trace` to learn whether the file could be written; dropping cannot say.
    pub fn trace(self, file: impl Into<PathBuf>) -> Self {
        Self { trace: Some(Some(file.into())), ..self }
    }

    /// Records what the runtime does, for [`Runtime::finish_trace`](crate::Runtime::finish_trace) to return, and writes no file.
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
    /// rank's, in order and unchanged, since UCX trusts the addresses in them. It is called twice, by the thread that first calls [`Runtime::world`](crate::Runtime::world).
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

    /// Whether the ranks of one host lend each other the cores that they leave idle (`NEARDAG_LEND_CORES`).
    /// By default they do if they have divided one CPU mask among themselves, unless there is a
    /// [start hook](Self::on_worker_start).
    pub fn lend_cores(self, lends: bool) -> Self {
        Self { lends_cores: Some(lends), ..self }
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

    /// How long nothing may finish before a warning names the tasks that run and those that wait
    /// (`NEARDAG_STALL_AFTER`, in seconds). The default is a minute.
    pub fn stall_after(self, patience: Duration) -> Self {
        Self { stall_after: Some(patience), ..self }
    }

    /// Also gives each such warning to `hook`, at once, on a thread of the runtime's.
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
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("workers", &self.workers).finish_non_exhaustive()
    }
}
