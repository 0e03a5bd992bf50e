//! Starts a runtime's threads, and learns whether each has started well.
//!
//! The runtime is returned only once every thread has mapped the memory that it needs to idle. The
//! program may load UCX next, which rewrites the code of `mmap` and `madvise` in place; a thread that
//! is inside either call at that moment crashes.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use neardag_schedulers::Scheduler;
use neardag_topology::{Crew, WorkerId};

use super::watchdog;
use crate::graph::services::Services;
use crate::kernel::token::Token;
use crate::observers::stall::Patience;
use crate::support::arena::Stable;
use crate::support::error::{Error, ErrorKind, catch};
use crate::support::sanitizer::SanitizerRegion;
use crate::support::sync::lock;
use crate::workers::loan::serve_in_pool;
use crate::workers::thread::{self, StartHook, widen_mask};
use crate::workers::worker::Worker;

/// For a thread that has started, the kernel's refusal to bind it, if any.
type Report = Result<Option<String>, Error>;

/// A channel would give a C program's thread a Rust handle, which leak checkers then report.
#[derive(Default)]
struct Reports(Mutex<Vec<Report>>, Condvar);

impl Reports {
    fn add(&self, report: Report) {
        lock(&self.0).push(report);
        self.1.notify_one();
    }
}

pub(super) struct Starter<'a> {
    services: Stable<Services>,
    threads: &'a mut Vec<JoinHandle<()>>,
    reports: Arc<Reports>,
    /// How many of the threads have been waited for.
    awaited: usize,
}

impl<'a> Starter<'a> {
    pub(super) fn new(services: Stable<Services>, threads: &'a mut Vec<JoinHandle<()>>) -> Self {
        Self { services, threads, reports: Arc::default(), awaited: 0 }
    }

    fn spawn(
        &mut self,
        name: String,
        body: impl FnOnce(Stable<Services>, &Reports) + Send + 'static,
    ) -> Result<(), Error> {
        let services = self.services;
        let reports = Arc::clone(&self.reports);
        self.threads.push(thread::spawn(services.team(), name, move || body(services, &reports))?);
        Ok(())
    }

    pub(super) fn workers(
        &mut self,
        scheduler: &Scheduler<Token>,
        policy: &str,
        hook: Option<Arc<StartHook>>,
    ) -> Result<(), Error> {
        let services = self.services;
        let timed = scheduler.wants_completions;
        services.team.machine.crew.workers().try_for_each(|id| {
            let make_queue = Arc::clone(&scheduler.make_queue);
            let policy = policy.to_owned();
            let hook = hook.clone();
            self.spawn(format!("neardag-{}", id.0), move |services, reports| {
                let blame = |panic| {
                    Error::new(
                        ErrorKind::Policy,
                        format!("policy {policy:?} panicked in making a queue: {panic}"),
                    )
                };
                let started = settle_in(&services.team.machine.crew, id, hook)
                    .and_then(|refusal| Ok((refusal, catch(|| make_queue(id)).map_err(blame)?)));
                match started {
                    Ok((refusal, queue)) => {
                        let worker = Box::new(Worker::new(id, services.team(), queue, timed));
                        reports.add(Ok(refusal));
                        serve_in_pool(&services.caller_slot, worker);
                    }
                    Err(error) => reports.add(Err(error)),
                }
            })
        })
    }

    /// Starts one of an engine's threads, which may run tasks. `body` must say once whether it has
    /// started well.
    pub(super) fn engine_thread(
        &mut self,
        name: String,
        body: impl FnOnce(&dyn Fn(Result<(), Error>)) + Send + 'static,
    ) -> Result<(), Error> {
        self.spawn(name, move |_, reports| body(&|started| reports.add(started.map(|()| None))))
    }

    /// Waits for the threads so far, and gives the first error or refusal.
    pub(super) fn wait(&mut self) -> Report {
        let Reports(reports, added) = &*self.reports;
        let expected = self.threads.len() - self.awaited;
        self.awaited = self.threads.len();
        let all = added.wait_while(lock(reports), |reports| reports.len() < expected);
        all.unwrap_or_else(PoisonError::into_inner)
            .drain(..)
            .try_fold(None, |first, report| Ok(first.or(report?)))
    }

    pub(super) fn helper(&mut self, period: Duration) -> Result<(), Error> {
        self.spawn("neardag-helper".into(), move |services, reports| {
            reports.add(Ok(None));
            maintain(&services, period);
        })
    }

    /// The watchdog runs no task, and so has an ordinary stack.
    pub(super) fn watchdog(&mut self, patience: Patience) -> Result<(), Error> {
        let services = self.services;
        let reports = Arc::clone(&self.reports);
        let thread = std::thread::Builder::new().name("neardag-watch".into()).spawn(move || {
            let _ours = SanitizerRegion::in_library();
            widen_mask(&services.team.machine.crew);
            reports.add(Ok(None));
            watchdog::serve(&services, patience);
        });
        self.threads.push(thread.map_err(|cause| {
            Error::new(ErrorKind::System, format!("cannot start the thread neardag-watch: {cause}"))
        })?);
        Ok(())
    }
}

/// Binds a new pool thread and runs the hook. Returns the kernel's refusal to bind, if any.
fn settle_in(
    crew: &Crew,
    id: WorkerId,
    hook: Option<Arc<StartHook>>,
) -> Result<Option<String>, Error> {
    let refusal = crew.topology().bind_this_thread(&crew.cpus(id)).err();
    catch(|| hook.map(|hook| hook(id))).map_err(|panic| {
        Error::new(
            ErrorKind::Panicked,
            format!("the start hook of worker {} panicked: {panic}", id.0),
        )
    })?;
    Ok(refusal.map(|cause| cause.to_string()))
}

/// The helper thread: does the policy's upkeep, and ever less often while there is none to do.
fn maintain(services: &Services, period: Duration) {
    const LONGEST_PAUSE: Duration = Duration::from_millis(100);
    let mut pause = period;
    while !services.caller_slot.is_shut() {
        std::thread::park_timeout(pause);
        let moved = services.team.dispatcher.inlet.maintain();
        if let Some(placed) = moved {
            services.team.dispatcher.announce(placed);
        }
        let idle = moved.is_none()
            && services.team.machine.sleep.asleep() + 1
                >= services.team.machine.crew.workers().len();
        let longer = (pause.saturating_mul(2) + Duration::from_micros(1)).min(LONGEST_PAUSE);
        pause = if idle { longer.max(period) } else { period };
    }
}
