//! The runtime: its threads, and the calls that give them work.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;

use neardag_schedulers::Costs;
use neardag_topology::{Crew, Topology, ZoneId, cpu_list};

use crate::arena::Stable;
use crate::builder::Settings;
use crate::core::{Core, workers_by_cpu};
use crate::device::station::Station;
use crate::ranks::Group;
use crate::ranks::options::Options;
use crate::ranks::world::World;
use crate::support::overflow::Handler;
use crate::support::stack::SpareStack;
use crate::threads::Starter;
use crate::trace::{Destination, Trace, WorkerSite};
use crate::worker::Worker;
use crate::worker::bound::Bound;
use crate::worker::nest::Nests;
use crate::worker::seat::Seat;
use crate::{Buffer, Builder, Error, ErrorKind, Placement, Plain, Scope, Stats, platform};

/// A pool of pinned workers that run graphs of tasks. Many threads may each open a scope on it.
///
/// Its threads sleep while it is idle, and end when it is dropped.
pub struct Runtime {
    core: Arc<Core>,
    threads: Vec<JoinHandle<()>>,
    policy_name: String,
    warnings: Vec<String>,
    trace_file: Option<Destination>,
    pub(crate) rank_options: Options,
    world: OnceLock<Result<World, Error>>,
}

// A panic inside a scope is caught there, and leaves the runtime fit to use.
impl std::panic::UnwindSafe for Runtime {}
impl std::panic::RefUnwindSafe for Runtime {}

impl Runtime {
    /// Starts a runtime with the default options, and those that `NEARDAG_*` variables set.
    ///
    /// # Errors
    /// As [`Builder::build`].
    pub fn new() -> Result<Self, Error> {
        Self::builder().build()
    }

    /// Starts to choose options.
    pub fn builder() -> Builder {
        Builder::default()
    }

    pub(crate) fn start(settings: Settings) -> Result<Self, Error> {
        let Settings { crew, scheduler, .. } = settings;
        let stack = settings.submitter_works.then(|| SpareStack::new(settings.stack)).transpose();
        let stack = stack.map_err(|cause| {
            Error::new(
                ErrorKind::System,
                format!("cannot map a stack of {} bytes: {cause}; lower the option stack_size, or NEARDAG_STACK_SIZE", settings.stack.bytes),
            )
        })?;
        let workers = crew.workers().len();
        platform::watch_forks();
        let core = Arc::new(Core {
            zones: Arc::new(settings.zones),
            costs: Costs::new(&crew),
            bound: Bound::new(&crew),
            inlet: Arc::clone(&scheduler.inlet),
            sleep: settings.sleep,
            nests: Nests::new(workers),
            seat: Seat::new(workers, stack),
            mailbox: OnceLock::new(),
            device: settings
                .device
                .map(|device| Station::new(device, &crew, settings.tracer.clone())),
            tracer: settings.tracer,
            activations: crew.topology().zones().iter().map(|_| 0.into()).collect(),
            counters: crew.workers().map(|_| Default::default()).collect(),
            window: settings.window,
            budget_bytes: settings.budget_bytes,
            worker_on_cpu: workers_by_cpu(&crew),
            fork_generation: platform::fork_generation(),
            stack: settings.stack,
            overflow_handler: Handler::install(),
            warnings: Default::default(),
            spare_graphs: Default::default(),
            scope_states: Default::default(),
            crew,
        });
        let mut warnings = core.crew.topology().warnings().to_vec();
        warnings.extend(crowding(&core.crew));
        warnings.extend(settings.warnings);
        // From here on, an early return drops the runtime, which ends the threads started so far.
        let mut runtime = Self {
            core,
            threads: Vec::new(),
            policy_name: settings.policy_name,
            warnings,
            trace_file: None,
            rank_options: settings.rank_options,
            world: OnceLock::new(),
        };
        let mut starter = Starter::new(runtime.core(), &mut runtime.threads);
        starter.workers(&scheduler, &runtime.policy_name, settings.on_worker_start)?;
        starter.lanes()?;
        let refusal = starter.wait()?;
        scheduler.maintenance.map_or(Ok(()), |period| starter.helper(period))?;
        starter.watchdog(runtime.rank_options.patience.clone())?;
        runtime.warnings.extend(refusal.map(|cause| format!("workers are not pinned: {cause}")));
        runtime.trace_file = settings.trace_file;
        Ok(runtime)
    }

    fn core(&self) -> Stable<Core> {
        // SAFETY: A1; dropping the runtime ends its threads first, and scopes borrow it.
        unsafe { Stable::new(&*self.core) }
    }

    /// Opens a scope, calls `submit` to fill it with tasks, and waits for them all.
    ///
    /// The result is that of running the tasks in submission order. While this is the only open
    /// scope, the calling thread runs tasks whenever it waits, in place of one pool thread; so a
    /// task need not start until then (see [`Builder::submitter_works`]).
    ///
    /// Inside a task this opens a *nested* scope. Any idle worker can take its tasks, while the
    /// task that waits runs only its own descendants, so it may hold a lock across the call.
    ///
    /// ```
    /// let rt = neardag::Runtime::new()?;
    /// let mut rows = [[0; 3]; 2];
    /// rt.scope(|s| {
    ///     for row in &mut rows {
    ///         s.try_submit(s.lend(row).write(), |row| {
    ///             rt.scope(|inner| {
    ///                 row.iter_mut().for_each(|x| inner.submit(inner.lend(x).write(), |x| *x = 1));
    ///             })
    ///         });
    ///     }
    /// })?;
    /// assert_eq!(rows, [[1; 3]; 2]);
    /// # Ok::<(), neardag::Error>(())
    /// ```
    ///
    /// # Errors
    /// The first failure: a task's error or panic, a panic in `submit`, a refused task, or
    /// cancellation. Tasks that had not started by then are dropped. The runtime stays usable.
    #[track_caller]
    pub fn scope<'env, R>(
        &self,
        submit: impl for<'s> FnOnce(&'s Scope<'s, 'env>) -> R,
    ) -> Result<R, Error> {
        crate::scope::life::run(self.core(), submit)
    }

    /// All the ranks of the job. The first call connects them, and so waits for every rank to make
    /// it. With no launcher the world is this one rank, and nothing is loaded.
    ///
    /// # Errors
    /// If the ranks cannot meet, or there are several and UCX cannot be loaded.
    pub fn world(&self) -> Result<Group<'_>, Error> {
        self.core.check_process()?;
        let world = self.world.get_or_init(|| World::join(self.core(), &self.rank_options));
        Ok(Group::of_all(self, world.as_ref().map_err(Error::clone)?))
    }

    fn joined(&self) -> Option<&World> {
        self.world.get()?.as_ref().ok().filter(|_| self.core.check_process().is_ok())
    }

    /// Runs two closures, at the same time if a worker is free, and returns both results.
    ///
    /// It costs little inside a task or another `join`, so it suits recursion. Elsewhere it opens
    /// a scope first. While it waits it helps only with the work that `b` has started.
    ///
    /// ```
    /// fn fib(rt: &neardag::Runtime, n: u32) -> u64 {
    ///     if n < 2 {
    ///         return n.into();
    ///     }
    ///     let (a, b) = rt.join(|| fib(rt, n - 1), || fib(rt, n - 2));
    ///     a + b
    /// }
    /// assert_eq!(fib(&neardag::Runtime::new()?, 20), 6765);
    /// # Ok::<(), neardag::Error>(())
    /// ```
    ///
    /// # Panics
    /// If either closure does, once neither is running; or in a forked child.
    #[inline]
    pub fn join<A: Send, B: Send>(
        &self,
        a: impl FnOnce() -> A + Send,
        b: impl FnOnce() -> B + Send,
    ) -> (A, B) {
        Worker::with_current(&self.core, |worker| match worker {
            Some(worker) => worker.join(a, b),
            None => self.in_task(|| crate::worker::join::join_here(a, b)),
        })
    }

    #[cold]
    fn in_task<R: Send>(&self, code: impl FnOnce() -> R + Send) -> R {
        let mut outcome = None;
        let keep = |()| outcome = Some(catch_unwind(AssertUnwindSafe(code)));
        if let Err(error) = self.scope(|s| s.task("join").submit((), keep)) {
            panic!("{error}");
        }
        outcome.expect("the scope ran its task").unwrap_or_else(|panic| resume_unwind(panic))
    }

    /// Calls `body` in parallel on each chunk of `len` values, with the index of its first value.
    /// The last chunk may be shorter. It is built on [`join`](Self::join).
    ///
    /// ```
    /// let mut squares = vec![0; 1000];
    /// neardag::Runtime::new()?.for_each_chunk(&mut squares, 64, |start, chunk| {
    ///     chunk.iter_mut().zip(start..).for_each(|(square, i)| *square = i * i);
    /// });
    /// assert_eq!(squares[999], 998_001);
    /// # Ok::<(), neardag::Error>(())
    /// ```
    ///
    /// # Panics
    /// If `len` is zero, or as [`join`](Self::join).
    #[track_caller]
    pub fn for_each_chunk<T: Send>(
        &self,
        values: &mut [T],
        len: usize,
        body: impl Fn(usize, &mut [T]) + Sync,
    ) {
        assert!(len > 0, "cannot loop over chunks of no values");
        self.halve(0, values, len, &body);
    }

    fn halve<T: Send>(
        &self,
        start: usize,
        values: &mut [T],
        len: usize,
        body: &(impl Fn(usize, &mut [T]) + Sync),
    ) {
        match values.len().div_ceil(len) {
            0 => {}
            1 => body(start, values),
            chunks => {
                let mid = chunks / 2 * len;
                let (left, right) = values.split_at_mut(mid);
                self.join(
                    || self.halve(start, left, len, body),
                    || self.halve(start + mid, right, len, body),
                );
            }
        }
    }

    /// Allocates `len` zeroed values, aligned to 128 bytes, on a zone that the runtime's
    /// [placement](Builder::placement) chooses. Buffers under 4 KiB are not placed.
    ///
    /// # Errors
    /// If the system refuses the memory, or in a forked child.
    pub fn buffer<T: Plain>(&self, len: usize) -> Result<Buffer<T>, Error> {
        self.core.check_process()?;
        Buffer::zeroed(&self.core.zones, len, None, None)
    }

    /// As [`buffer`](Self::buffer), with a placement of its own.
    ///
    /// ```
    /// use neardag::{Placement, Runtime, ZoneId};
    ///
    /// let rt = Runtime::builder().topology("pack:2 [numa] core:1 pu:1").build()?;
    /// let x = rt.buffer_placed::<f64>(1000, Placement::Zone(ZoneId(1)))?;
    /// assert_eq!(x.zone(), Some(ZoneId(1)));
    /// # Ok::<(), neardag::Error>(())
    /// ```
    ///
    /// # Errors
    /// Also if it names a zone that does not exist.
    pub fn buffer_placed<T: Plain>(
        &self,
        len: usize,
        placement: Placement,
    ) -> Result<Buffer<T>, Error> {
        self.core.check_process()?;
        match self.core.zones.dealer.objection(placement) {
            Some(objection) => Err(Error::new(ErrorKind::Config, objection)),
            None => Buffer::zeroed(&self.core.zones, len, Some(placement), None),
        }
    }

    /// How buffers are placed.
    pub fn placement(&self) -> Placement {
        self.core.zones.dealer.placement()
    }

    /// The zones that have workers, neighbours together. Only these get data by default.
    pub fn zones(&self) -> &[ZoneId] {
        self.core.zones.dealer.in_use()
    }

    /// The number of workers.
    pub fn workers(&self) -> usize {
        self.core.crew.workers().len()
    }

    /// The machine that the runtime schedules for.
    pub fn topology(&self) -> &Topology {
        self.core.crew.topology()
    }

    /// The name of the scheduling policy.
    pub fn scheduler(&self) -> &str {
        &self.policy_name
    }

    /// What the runtime has done so far.
    pub fn stats(&self) -> Stats {
        Stats::read(&self.core, self.joined().map(World::peers).unwrap_or_default())
    }

    /// What works, but not as well as it could. The runtime itself never prints.
    pub fn warnings(&self) -> Vec<String> {
        let trace = self.core.tracer.as_ref().and_then(|tracer| tracer.warning());
        let unwritten = (self.trace_file.as_ref().zip(self.joined()))
            .filter(|(file, world)| file.of_rank(world.rank as usize).is_none())
            .map(|_| "only rank 0 writes a trace to a stream; name a file to get them all".into());
        let later = [self.core.zones.steering.warning(), trace, unwritten];
        self.warnings
            .iter()
            .cloned()
            .chain(later.into_iter().flatten())
            .chain(self.core.check_process().into_iter().flat_map(|()| self.core.warnings.all()))
            .collect()
    }

    /// Forgets the trace so far and records from here on, so as to leave a program's set-up out.
    /// It does nothing unless the runtime was built to [trace](Builder::trace).
    pub fn restart_trace(&self) {
        if let (Some(tracer), Ok(())) = (&self.core.tracer, self.core.check_process()) {
            tracer.restart();
        }
    }

    /// Stops recording, writes the trace to its file if it has one, and returns it; or `None` if
    /// there is none, or it has been finished already. Tasks that are still running are left out.
    ///
    /// ```
    /// # let folder = tempfile::tempdir().unwrap();
    /// let rt = neardag::Runtime::builder().trace(folder.path().join("run.json")).build()?;
    /// rt.scope(|s| s.submit((), |()| {}))?;
    /// folder.close().unwrap();
    /// assert!(rt.finish_trace().unwrap_err().to_string().contains("cannot write the trace"));
    /// # Ok::<(), neardag::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the file cannot be written, which dropping the runtime has no way to report.
    pub fn finish_trace(&self) -> Result<Option<Trace>, Error> {
        self.core.check_process()?;
        let Some(logs) = self.core.tracer.as_ref().and_then(|tracer| tracer.finish()) else {
            return Ok(None);
        };
        let (rank, ranks) =
            self.joined().map_or((0, 1), |world| (world.rank as usize, world.size as usize));
        let mut crew = Trace::of(&self.core.crew);
        if let Some(device) = &self.core.device {
            let nearest =
                crew.workers.iter().find(|site| site.zone == self.core.device_zone().0).copied();
            crew.workers.extend(vec![
                WorkerSite { device: true, ..nearest.unwrap_or_default() };
                device.lanes
            ]);
        }
        let trace = logs.assemble(Trace {
            rank,
            ranks,
            locality_assumed: !self.core.zones.steering.is_exact(),
            scheduler: self.policy_name.clone(),
            placement: self.placement().to_string(),
            window: self.core.window,
            ..crew
        });
        let file = self.trace_file.as_ref().and_then(|file| file.of_rank(rank));
        file.map_or(Ok(()), |file| file.write(&trace))?;
        Ok(Some(trace))
    }

    /// Stops recording, and leaves the trace's file as it is.
    pub fn discard_trace(&self) {
        if let (Some(tracer), Ok(())) = (&self.core.tracer, self.core.check_process()) {
            tracer.finish();
        }
    }
}

/// The warning for a crew that is larger than its mask or its quota.
fn crowding(crew: &Crew) -> Option<String> {
    let (topology, workers) = (crew.topology(), crew.workers().len());
    let cpus = topology.cpus();
    if topology.is_this_machine() && workers > cpus.len() {
        let (mask, count) = (cpu_list(&cpus), cpus.len());
        return Some(format!(
            "{workers} workers share the CPU mask {mask}, which has room for {count}"
        ));
    }
    let quota = topology.quota().filter(|quota| workers > quota.whole_cpus())?;
    Some(format!("{workers} workers share a cgroup quota of {} CPUs", quota.cpus))
}

impl Drop for Runtime {
    fn drop(&mut self) {
        if self.core.check_process().is_err() {
            // A forked child has none of the threads, and any lock may be held for ever.
            return std::mem::forget((
                Arc::clone(&self.core),
                std::mem::take(&mut self.threads),
                self.world.take(),
            ));
        }
        self.world.get_mut().into_iter().flatten().for_each(World::leave);
        self.core.seat.shut(&self.core);
        self.core.device.iter().for_each(Station::shut);
        self.threads.iter().for_each(|thread| thread.thread().unpark());
        if self.threads.iter().any(platform::is_this_thread) {
            // A policy has dropped us on a thread that still uses the core, and that others may wait for.
            return std::mem::forget(Arc::clone(&self.core));
        }
        self.threads.drain(..).for_each(|thread| _ = thread.join());
        if self.trace_file.is_some() {
            _ = self.finish_trace();
        }
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut f = f.debug_struct("Runtime");
        f.field("workers", &self.workers())
            .field("scheduler", &self.policy_name)
            .finish_non_exhaustive()
    }
}
