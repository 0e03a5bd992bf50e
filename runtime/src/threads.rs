//! Starts a runtime's threads, and learns whether each has started well.
#![forbid(unsafe_code)]

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use neardag_schedulers::Scheduler;
use neardag_topology::{Crew, WorkerId};

use crate::arena::Stable;
use crate::builder::StartHook;
use crate::core::Core;
use crate::error::catch;
use crate::stall::{self, Patience};
use crate::support::sanitizer::Stretch;
use crate::support::stack::Guard;
use crate::sync::lock;
use crate::task::token::Token;
use crate::worker::Worker;
use crate::{Error, ErrorKind};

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

pub(crate) struct Starter<'a> {
    core: Stable<Core>,
    threads: &'a mut Vec<JoinHandle<()>>,
    reports: Arc<Reports>,
}

impl<'a> Starter<'a> {
    pub(crate) fn new(core: Stable<Core>, threads: &'a mut Vec<JoinHandle<()>>) -> Self {
        Self { core, threads, reports: Arc::default() }
    }

    fn spawn(
        &mut self,
        name: String,
        body: impl FnOnce(Stable<Core>, &Reports) + Send + 'static,
    ) -> Result<(), Error> {
        let core = self.core;
        // A thread that cannot be started drops its closure, and the next try needs the body again.
        let body = Arc::new(Mutex::new(Some(body)));
        let thread = core.stack.narrowing(|size| {
            let body = Arc::clone(&body);
            let reports = Arc::clone(&self.reports);
            let serve = move || {
                let _ours = Stretch::in_library();
                widen_mask(&core.crew);
                let body = lock(&body).take().expect("only one try starts a thread");
                Guard::on_this_thread(size, |guard| match guard {
                    Ok(guard) => core.watch_stack(guard.addresses(), || body(core, &reports)),
                    Err(cause) => {
                        core.warnings
                            .add(format!("a thread's stack has only a page to guard it: {cause}"));
                        body(core, &reports);
                    }
                });
            };
            std::thread::Builder::new()
                .name(name.clone())
                .stack_size(size.mapped_bytes())
                .spawn(serve)
        });
        self.threads.push(thread.map_err(|cause| {
            let cause = format!(
                "cannot start the thread {name}, with a stack of {} bytes (NEARDAG_STACK_SIZE): {cause}",
                core.stack.bytes
            );
            Error::new(ErrorKind::System, cause)
        })?);
        Ok(())
    }

    pub(crate) fn workers(
        &mut self,
        scheduler: &Scheduler<Token>,
        policy: &str,
        hook: Option<Arc<StartHook>>,
    ) -> Result<(), Error> {
        let (core, timed) = (self.core, scheduler.wants_completions);
        core.crew.workers().try_for_each(|id| {
            let (make_queue, policy, hook) =
                (Arc::clone(&scheduler.make_queue), policy.to_owned(), hook.clone());
            self.spawn(format!("neardag-{}", id.0), move |core, reports| {
                let blame = |panic| {
                    Error::new(
                        ErrorKind::Policy,
                        format!("policy {policy:?} panicked in making a queue: {panic}"),
                    )
                };
                let started = settle_in(&core.crew, id, hook)
                    .and_then(|refusal| Ok((refusal, catch(|| make_queue(id)).map_err(blame)?)));
                match started {
                    Ok((refusal, queue)) => {
                        let worker = Box::new(Worker::new(id, core, queue, timed));
                        reports.add(Ok(refusal));
                        core.seat.attend(worker);
                    }
                    Err(error) => reports.add(Err(error)),
                }
            })
        })
    }

    pub(crate) fn lanes(&mut self) -> Result<(), Error> {
        (0..self.core.device.as_ref().map_or(0, |device| device.lanes)).try_for_each(|lane| {
            self.spawn(format!("neardag-dev-{lane}"), move |core, reports| {
                crate::device::serve(core, lane, |started| reports.add(started.map(|()| None)))
            })
        })
    }

    /// Waits for the threads so far, and gives the first error or refusal.
    pub(crate) fn wait(&self) -> Report {
        let Reports(reports, added) = &*self.reports;
        let all = added.wait_while(lock(reports), |reports| reports.len() < self.threads.len());
        all.unwrap_or_else(PoisonError::into_inner)
            .drain(..)
            .try_fold(None, |first, report| Ok(first.or(report?)))
    }

    pub(crate) fn helper(&mut self, period: Duration) -> Result<(), Error> {
        self.spawn("neardag-helper".into(), move |core, _| maintain(&core, period))
    }

    /// The watchdog runs no task, and so has an ordinary stack.
    pub(crate) fn watchdog(&mut self, patience: Patience) -> Result<(), Error> {
        let core = self.core;
        let thread = std::thread::Builder::new().name("neardag-watch".into()).spawn(move || {
            let _ours = Stretch::in_library();
            widen_mask(&core.crew);
            stall::watch(&core, &patience);
        });
        self.threads.push(thread.map_err(|cause| {
            Error::new(ErrorKind::System, format!("cannot start the thread neardag-watch: {cause}"))
        })?);
        Ok(())
    }
}

/// A thread inherits its starter's mask, which OpenMP may have narrowed to one core.
fn widen_mask(crew: &Crew) {
    // If the kernel refuses, it refuses the workers too, and they say so.
    _ = crew.topology().bind_this_thread(&crew.topology().cpus());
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
fn maintain(core: &Core, period: Duration) {
    const LONGEST_PAUSE: Duration = Duration::from_millis(100);
    let mut pause = period;
    while !core.seat.is_shut() {
        std::thread::park_timeout(pause);
        let moved = core.inlet.maintain().inspect(|&placed| core.announce(placed));
        let idle = moved.is_none() && core.sleep.asleep() + 1 >= core.crew.workers().len();
        let longer = (pause.saturating_mul(2) + Duration::from_micros(1)).min(LONGEST_PAUSE);
        pause = if idle { longer.max(period) } else { period };
    }
}
