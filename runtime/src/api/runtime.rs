//! The runtime: its threads, and the calls that give them work.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;

use neardag_schedulers::placement::Placement;
use neardag_topology::{Crew, Topology, ZoneId, cpu_list};

use super::builder::Builder;
use super::builder::settings::Settings;
use super::scope::Scope;
use super::stats::Stats;
use super::threads::Starter;
use crate::engines::device::manager::DeviceManager;
use crate::engines::ranks::options::Options;
use crate::engines::ranks::world::World;
use crate::graph::life::{self, SpareGraphs};
use crate::graph::services::Services;
use crate::kernel::machine::Machine;
use crate::kernel::observer::Observer;
use crate::memory::buffer::Buffer;
use crate::observers::placement::PlacementLearning;
use crate::observers::sanitizer::Sanitizer;
use crate::observers::trace::file::TraceFile;
use crate::observers::trace::model::empty_trace;
use crate::observers::trace::tracer::Tracer;
use crate::observers::trace::{Trace, WorkerSite};
use crate::support::arena::Stable;
use crate::support::error::{Error, ErrorKind};
use crate::support::plain::Plain;
use crate::support::stack::{SpareStack, StackSize};
use crate::support::{platform, sanitizer};
use crate::workers::caller_slot::CallerSlot;
use crate::workers::join::join_here;
use crate::workers::team::Team;
use crate::workers::worker::Worker;

/// A pool of pinned workers that run graphs of tasks. Many threads may each open a scope on it.
///
/// Its threads sleep while it is idle, and end when it is dropped.
pub struct Runtime {
    /// Declared first so that it is dropped before the services, which its graphs point to (A1).
    spare_graphs: Arc<SpareGraphs>,
    threads: Vec<JoinHandle<()>>,
    policy_name: String,
    warnings: Vec<String>,
    pub(super) tracer: Option<Arc<Tracer>>,
    trace_file: Option<TraceFile>,
    device: Option<Arc<DeviceManager>>,
    pub(super) rank_options: Options,
    pub(super) world: OnceLock<Result<World, Error>>,
    services: Arc<Services>,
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

    fn start(settings: Settings) -> Result<Self, Error> {
        let Settings { crew, scheduler, stack, .. } = settings;
        let workers = crew.workers().len();
        let mut warnings = crew.topology().warnings().to_vec();
        warnings.extend(crowding(&crew));
        warnings.extend(settings.warnings);
        let callers_stack = if settings.submitter_works { Some(map_stack(stack)?) } else { None };
        let caller_slot = CallerSlot::new(workers, callers_stack, Arc::clone(&settings.sleep));

        let zones = Arc::new(settings.zones);
        let mut observers = Vec::<Arc<dyn Observer>>::new();
        if let Some(tracer) = &settings.tracer {
            observers.push(Arc::clone(tracer) as _);
        }
        if zones.are_several() {
            observers.push(Arc::new(PlacementLearning(Arc::clone(&zones))));
        }
        if sanitizer::is_present() {
            observers.push(Arc::new(Sanitizer));
        }
        let machine = Machine::new(crew, settings.sleep);
        let services = Services {
            team: Team::new(machine, Arc::clone(&scheduler.inlet), zones, observers, stack),
            caller_slot,
            window: settings.window,
            budget_bytes: settings.budget_bytes,
            scope_states: Default::default(),
        };
        // From here on, an early return drops the runtime, which ends the threads started so far.
        let mut runtime = Self {
            spare_graphs: Arc::new(SpareGraphs::new(workers)),
            threads: Vec::new(),
            policy_name: settings.policy_name,
            warnings,
            tracer: settings.tracer,
            trace_file: None,
            device: None,
            rank_options: settings.rank_options,
            world: OnceLock::new(),
            services: Arc::new(services),
        };
        let services = runtime.services();
        let mut starter = Starter::new(services, &mut runtime.threads);
        starter.workers(&scheduler, &runtime.policy_name, settings.on_worker_start)?;
        if let Some(device) = settings.device {
            let device = DeviceManager::install(services, device, runtime.tracer.clone());
            runtime.device = Some(Arc::clone(&device));
            for index in 0..device.threads() {
                let device = Arc::clone(&device);
                let serve = move |started: &dyn Fn(_)| device.serve(index, started);
                starter.engine_thread(format!("neardag-dev-{index}"), serve)?;
            }
        }
        if let Some(cause) = starter.wait()? {
            runtime.warnings.push(format!("workers are not pinned: {cause}"));
        }
        if let Some(period) = scheduler.maintenance {
            starter.helper(period)?;
        }
        starter.watchdog(runtime.rank_options.patience.clone())?;
        starter.wait()?;
        runtime.trace_file = settings.trace_file;
        Ok(runtime)
    }

    pub(super) fn services(&self) -> Stable<Services> {
        // SAFETY: A1; dropping the runtime ends its threads first, and scopes borrow it.
        unsafe { Stable::new(&*self.services) }
    }

    /// Fails in a forked child, which has none of the runtime's threads.
    pub(super) fn check_process(&self) -> Result<(), Error> {
        self.services.team.machine.check_process()
    }

    /// The tracer, unless this is a forked child, where its lock may be held.
    fn usable_tracer(&self) -> Option<&Tracer> {
        self.tracer.as_deref().filter(|_| self.check_process().is_ok())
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
        let mut submit = Some(submit);
        let mut value = None;
        self.scope_erased(&mut |scope| value = submit.take().map(|submit| submit(scope)))?;
        Ok(value.expect("a scope whose closure did not return has failed"))
    }

    /// The part of [`scope`](Self::scope) that is compiled once, and not for each closure.
    #[track_caller]
    fn scope_erased<'env>(
        &self,
        submit: &mut dyn for<'s> FnMut(&'s Scope<'s, 'env>),
    ) -> Result<(), Error> {
        life::run(self.services(), &self.spare_graphs, &mut |graph, blas| {
            // SAFETY: `submit` works for every `'s`, so what it gives the scope is borrowed for `'env`
            // or from the scope; and the scope ends before this call does.
            submit(&unsafe { Scope::new(graph, blas) });
        })
    }

    fn joined(&self) -> Option<&World> {
        self.world.get()?.as_ref().ok().filter(|_| self.check_process().is_ok())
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
        Worker::with_current(&self.services.team, |worker| match worker {
            Some(worker) => worker.join(a, b),
            None => self.in_task(|| join_here(a, b)),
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
        self.check_process()?;
        Buffer::zeroed(&self.services.team.zones, len, None, None)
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
        self.check_process()?;
        match self.services.team.zones.dealer.objection(placement) {
            Some(objection) => Err(Error::new(ErrorKind::Config, objection)),
            None => Buffer::zeroed(&self.services.team.zones, len, Some(placement), None),
        }
    }

    /// How buffers are placed.
    pub fn placement(&self) -> Placement {
        self.services.team.zones.dealer.placement()
    }

    /// The zones that have workers, neighbours together. Only these get data by default.
    pub fn zones(&self) -> &[ZoneId] {
        self.services.team.zones.dealer.in_use()
    }

    /// The number of workers.
    pub fn workers(&self) -> usize {
        self.services.team.machine.crew.workers().len()
    }

    /// The machine that the runtime schedules for.
    pub fn topology(&self) -> &Topology {
        self.services.team.machine.crew.topology()
    }

    /// The name of the scheduling policy.
    pub fn scheduler(&self) -> &str {
        &self.policy_name
    }

    /// What the runtime has done so far.
    pub fn stats(&self) -> Stats {
        let mut stats = Stats::of_workers(&self.services.team);
        if let Some(world) = self.joined() {
            stats.peers = world.peers();
            world.add_activations(&mut stats.activations_per_zone);
        }
        if self.check_process().is_ok() {
            stats.device = self.device.as_ref().map(|device| device.stats());
        }
        stats
    }

    /// What works, but not as well as it could. The runtime itself never prints.
    pub fn warnings(&self) -> Vec<String> {
        let team = &self.services.team;
        let mut warnings = self.warnings.clone();
        warnings.extend(team.zones.steering.warning());
        warnings.extend(self.usable_tracer().and_then(Tracer::warning));
        if let Some((file, world)) = self.trace_file.as_ref().zip(self.joined())
            && file.of_rank(world.rank as usize).is_none()
        {
            warnings
                .push("only rank 0 writes a trace to a stream; name a file to get them all".into());
        }
        if self.check_process().is_ok() {
            warnings.extend(team.warnings.all());
        }
        warnings
    }

    /// Forgets the trace so far and records from here on, so as to leave a program's set-up out.
    /// It does nothing unless the runtime was built to [trace](Builder::trace).
    pub fn restart_trace(&self) {
        if let Some(tracer) = self.usable_tracer() {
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
        self.check_process()?;
        let Some(logs) = self.tracer.as_ref().and_then(|tracer| tracer.finish()) else {
            return Ok(None);
        };
        let (rank, ranks) =
            self.joined().map_or((0, 1), |world| (world.rank as usize, world.size as usize));
        let mut crew = empty_trace(&self.services.team.machine.crew);
        if let Some(device) = &self.device {
            let nearest =
                crew.workers.iter().find(|site| site.zone == device.nearest_zone().0).copied();
            crew.workers.extend(vec![
                WorkerSite { device: true, ..nearest.unwrap_or_default() };
                device.threads()
            ]);
        }
        let trace = logs.assemble(Trace {
            rank,
            ranks,
            locality_assumed: !self.services.team.zones.steering.is_exact(),
            scheduler: self.policy_name.clone(),
            placement: self.placement().to_string(),
            window: self.services.window,
            ..crew
        });
        if let Some(file) = self.trace_file.as_ref().and_then(|file| file.of_rank(rank)) {
            file.write(&trace)?;
        }
        Ok(Some(trace))
    }

    /// Stops recording, and leaves the trace's file as it is.
    pub fn discard_trace(&self) {
        if let Some(tracer) = self.usable_tracer() {
            tracer.finish();
        }
    }

    /// Keeps what the runtime's threads share from ever being dropped.
    fn leak_shared_state(&self) {
        std::mem::forget((Arc::clone(&self.services), Arc::clone(&self.spare_graphs)));
    }
}

impl Builder {
    /// Starts the runtime.
    ///
    /// # Errors
    /// If an option or a variable is not acceptable, or the system refuses a thread.
    pub fn build(self) -> Result<Runtime, Error> {
        Runtime::start(self.settle()?)
    }
}

fn map_stack(size: StackSize) -> Result<Box<SpareStack>, Error> {
    SpareStack::new(size).map(Box::new).map_err(|cause| {
        let advice = "lower the option stack_size, or NEARDAG_STACK_SIZE";
        let cause = format!("cannot map a stack of {} bytes: {cause}; {advice}", size.bytes);
        Error::new(ErrorKind::System, cause)
    })
}

/// The warning for a crew that is larger than its mask or its quota.
fn crowding(crew: &Crew) -> Option<String> {
    let topology = crew.topology();
    let workers = crew.workers().len();
    let cpus = topology.cpus();
    if topology.is_this_machine() && workers > cpus.len() {
        let mask = cpu_list(&cpus);
        let count = cpus.len();
        return Some(format!(
            "{workers} workers share the CPU mask {mask}, which has room for {count}"
        ));
    }
    let quota = topology.quota().filter(|quota| workers > quota.whole_cpus())?;
    Some(format!("{workers} workers share a cgroup quota of {} CPUs", quota.cpus))
}

impl Drop for Runtime {
    fn drop(&mut self) {
        if self.check_process().is_err() {
            // A forked child has none of the threads, and any lock may be held for ever.
            std::mem::forget((std::mem::take(&mut self.threads), self.world.take()));
            return self.leak_shared_state();
        }
        if let Some(Ok(world)) = self.world.get_mut() {
            world.leave();
        }
        self.services.caller_slot.shut();
        if let Some(device) = &self.device {
            device.shut();
        }
        for thread in &self.threads {
            thread.thread().unpark();
        }
        if self.threads.iter().any(platform::is_this_thread) {
            // A policy has dropped us on a thread that still uses the services, and that others may wait for.
            return self.leak_shared_state();
        }
        for thread in self.threads.drain(..) {
            _ = thread.join();
        }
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
