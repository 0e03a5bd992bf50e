//! The runtime, and the calls that give its threads work.

use std::fmt;
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use neardag_schedulers::placement::Placement;
use neardag_topology::{Topology, ZoneId};

use super::builder::Builder;
use super::instance::Instance;
use super::scope::Scope;
use super::stats::Stats;
use crate::engines::device::stats::DeviceStats;
use crate::graph::life;
use crate::memory::buffer::Buffer;
use crate::observers::trace::Trace;
use crate::observers::trace::tracer::Tracer;
use crate::support::error::{Error, ErrorKind};
use crate::support::plain::Plain;
use crate::workers::join::join_here;
use crate::workers::worker::Worker;

/// A pool of pinned workers that run graphs of tasks. Many threads may each open a scope on it.
///
/// Its threads sleep while it is idle, and end once it and its owned scopes have been dropped.
pub struct Runtime {
    pub(super) instance: Arc<Instance>,
}

// A panic inside a scope is caught there, and leaves the runtime fit to use.
impl std::panic::UnwindSafe for Runtime {}
impl std::panic::RefUnwindSafe for Runtime {}

// `Instance` ends the threads. This is here because release 0.1 has it, and a program may have a `Drop` bound.
impl Drop for Runtime {
    fn drop(&mut self) {}
}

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

    /// Opens a scope, calls `submit` to fill it with tasks, and waits for them all.
    ///
    /// The result is that of running the tasks in submission order. While this is the only open
    /// scope, the calling thread runs tasks whenever it waits, in place of one pool thread. If it
    /// stays away for some milliseconds, the pool thread takes over (see [`Builder::submitter_works`]).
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
        // A task may hold the reference to the scope, and runs after `submit` has returned.
        let mut place = MaybeUninit::<Scope<'_, 'env>>::uninit();
        let place = place.as_mut_ptr();
        life::run(self.instance.services(), &self.instance.spare_graphs, &mut |graph, blas| {
            // SAFETY: T3; `submit` works for every `'s`, so what it gives the scope is borrowed for `'env` or from the
            // scope; and the scope ends before this call does. `place` has room for it, and lasts as long as this call.
            submit(unsafe {
                let place = place.cast::<Scope<'_, 'env>>();
                place.write(Scope::new(graph, Some(blas)));
                &*place
            });
        })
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
        Worker::with_current(&self.instance.services.team, |worker| match worker {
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
    /// If the system refuses the memory, the spill folder is full, or in a forked child.
    pub fn buffer<T: Plain>(&self, len: usize) -> Result<Buffer<T>, Error> {
        self.instance.check_process()?;
        Buffer::for_data(&self.instance.services.team.zones, len, None, None)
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
        self.instance.check_process()?;
        match self.instance.services.team.zones.dealer.objection(placement) {
            Some(objection) => Err(Error::new(ErrorKind::Config, objection)),
            None => {
                Buffer::for_data(&self.instance.services.team.zones, len, Some(placement), None)
            }
        }
    }

    /// How buffers are placed.
    pub fn placement(&self) -> Placement {
        self.instance.services.team.zones.dealer.placement()
    }

    /// The zones that have workers, neighbours together. Only these get data by default.
    pub fn zones(&self) -> &[ZoneId] {
        self.instance.services.team.zones.dealer.in_use()
    }

    /// The number of workers.
    pub fn workers(&self) -> usize {
        self.instance.services.team.machine.crew.workers().len()
    }

    /// How many more workers there can be for a while, on [cores that other ranks lend](Builder::lend_cores).
    pub fn spare_workers(&self) -> usize {
        self.instance.services.team.machine.spare_workers
    }

    /// The machine that the runtime schedules for.
    pub fn topology(&self) -> &Topology {
        self.instance.services.team.machine.crew.topology()
    }

    /// The name of the scheduling policy.
    pub fn scheduler(&self) -> &str {
        &self.instance.policy_name
    }

    /// What the runtime has done so far.
    pub fn stats(&self) -> Stats {
        let mut stats = Stats::of_workers(&self.instance.services.team);
        if let Some(world) = self.instance.joined() {
            stats.peers = world.peers();
            stats.lending = world.lending();
            world.add_activations(&mut stats.activations_per_zone);
        }
        if self.instance.check_process().is_ok() {
            stats.devices = self.instance.device.as_ref().map_or_else(Vec::new, |own| own.stats());
            stats.disk =
                self.instance.services.team.zones.spill.as_ref().map(|spill| spill.stats());
            stats.device = DeviceStats::total(&stats.devices);
        }
        stats
    }

    /// What works, but not as well as it could. The runtime itself never prints.
    pub fn warnings(&self) -> Vec<String> {
        let team = &self.instance.services.team;
        let mut warnings = self.instance.warnings.clone();
        warnings.extend(team.zones.steering.warning());
        warnings.extend(self.instance.usable_tracer().and_then(Tracer::warning));
        if let Some((file, world)) = self.instance.trace_file.as_ref().zip(self.instance.joined())
            && file.of_rank(world.rank as usize).is_none()
        {
            warnings
                .push("only rank 0 writes a trace to a stream; name a file to get them all".into());
        }
        if self.instance.check_process().is_ok() {
            warnings.extend(team.warnings.all());
        }
        warnings
    }

    /// Forgets the trace so far and records from here on, so as to leave a program's set-up out.
    /// It does nothing unless the runtime was built to [trace](Builder::trace).
    pub fn restart_trace(&self) {
        if let Some(tracer) = self.instance.usable_tracer() {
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
        self.instance.finish_trace()
    }

    /// Stops recording, and leaves the trace's file as it is.
    pub fn discard_trace(&self) {
        if let Some(tracer) = self.instance.usable_tracer() {
            tracer.finish();
        }
    }
}

impl Builder {
    /// Starts the runtime.
    ///
    /// # Errors
    /// If an option or a variable is not acceptable, or the system refuses a thread.
    pub fn build(self) -> Result<Runtime, Error> {
        Ok(Runtime { instance: Arc::new(Instance::start(self.settle()?)?) })
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut f = f.debug_struct("Runtime");
        f.field("workers", &self.workers())
            .field("scheduler", &self.instance.policy_name)
            .finish_non_exhaustive()
    }
}
