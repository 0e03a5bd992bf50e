//! What a process keeps between calls: its runtimes, and its counts of calls.
//!
//! P1. `STATE` points to a state that is never freed. It is written only as the library loads, and in a forked
//!     child before `fork` returns there; no other thread can then be reading it. The child thus shares no lock and no runtime with its parent.
//! P2. The library is linked with `nodelete`, and so is never unloaded.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use neardag::{Builder, Runtime};

use crate::settings::settings;

/// A process keeps the runtimes of so many grids.
const MOST_GRIDS: usize = 4;

/// How many calls of a routine have been run here, and how many have been passed on.
#[derive(Clone, Copy, Default)]
struct Counts {
    ran: u64,
    passed_on: u64,
}

/// A runtime, or `None` if it could not start.
type Started = Option<Arc<Runtime>>;

pub(crate) struct Process {
    /// A random number that tells this process from the others of a grid.
    pub(crate) identity: u64,
    /// The runtime for calls within this process, once one has been asked for.
    local: Mutex<Option<Started>>,
    /// The runtimes of grids, with their processes, of which the last has been used last.
    grids: Mutex<Vec<(Vec<u64>, Started)>>,
    counts: Mutex<BTreeMap<&'static str, Counts>>,
}

static mut STATE: *const Process = std::ptr::null();

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn start_afresh() {
    let identity = RandomState::new().hash_one(std::process::id());
    let fresh = Process {
        identity,
        local: Mutex::default(),
        grids: Mutex::default(),
        counts: Mutex::default(),
    };
    // SAFETY: P1.
    unsafe { STATE = Box::into_raw(Box::new(fresh)) };
}

extern "C" fn on_load() {
    start_afresh();
    // A child could not finish what another thread was reading at the fork.
    settings();
    // SAFETY: P2, so the handler lasts.
    unsafe { libc::pthread_atfork(None, None, Some(start_afresh)) };
}

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = on_load;

extern "C" fn on_exit() {
    let Some(process) = Process::current() else { return };
    let grids = std::mem::take(&mut *lock(&process.grids));
    for runtime in grids.into_iter().map(|grid| grid.1).chain(lock(&process.local).take()).flatten()
    {
        if let Err(cause) = runtime.finish_trace() {
            eprintln!("neardag: {cause}");
        }
    }
    for (name, Counts { ran, passed_on }) in std::mem::take(&mut *lock(&process.counts)) {
        // One write, since the ranks of a job share their standard error.
        let line = format!("neardag: {name} ran {ran} passed on {passed_on}\n");
        eprint!("{line}");
    }
}

/// Has the process's runtimes and counts ended before the libraries that have been loaded so far.
fn end_at_exit() {
    // SAFETY: P2, so the handler lasts.
    unsafe { libc::atexit(on_exit) };
}

/// A runtime; or else `None`, after a warning.
pub(crate) fn start(with_ranks: impl FnOnce(Builder) -> Builder) -> Option<Arc<Runtime>> {
    let mut builder = with_ranks(Runtime::builder().device("none"));
    if let Some(workers) = settings().workers {
        let cores = std::thread::available_parallelism().map_or(workers, usize::from);
        // More threads than this one's mask has are the runtime's to choose, since OpenMP may have pinned it.
        builder = if workers <= cores { builder.workers(workers) } else { builder };
    }
    match builder.build() {
        Ok(runtime) => Some(Arc::new(runtime)),
        Err(cause) => {
            warn(&cause);
            None
        }
    }
}

pub(crate) fn warn(cause: &neardag::Error) {
    eprintln!("neardag: cannot start, and so passes these calls on: {cause}");
}

impl Process {
    /// This process's state. It is `None` only for a call from the initialiser of a library that starts before ours.
    pub(crate) fn current() -> Option<&'static Self> {
        // SAFETY: P1.
        unsafe { STATE.as_ref() }
    }

    /// The runtime for calls within this process, unless it cannot start.
    pub(crate) fn local_runtime(&self) -> Option<Arc<Runtime>> {
        let start_once = || {
            let runtime = start(|builder| builder);
            if runtime.is_some() {
                end_at_exit();
            }
            runtime
        };
        lock(&self.local).get_or_insert_with(start_once).clone()
    }

    /// What starting a runtime for these processes has given, if that is still remembered.
    pub(crate) fn runtime_of(&self, processes: &[u64]) -> Option<Started> {
        let mut grids = lock(&self.grids);
        let index = grids.iter().position(|grid| grid.0 == processes)?;
        grids[index..].rotate_left(1);
        grids.last().map(|grid| grid.1.clone())
    }

    pub(crate) fn remember(&self, processes: Vec<u64>, runtime: Option<Arc<Runtime>>) {
        let mut grids = lock(&self.grids);
        if grids.is_empty() {
            end_at_exit();
        }
        grids.retain(|grid| grid.0 != processes);
        if grids.len() == MOST_GRIDS {
            grids.remove(0);
        }
        grids.push((processes, runtime));
    }

    pub(crate) fn count(&self, name: &'static str, has_run: bool) {
        let mut all = lock(&self.counts);
        if all.is_empty() {
            end_at_exit();
        }
        let counts = all.entry(name).or_default();
        *if has_run { &mut counts.ran } else { &mut counts.passed_on } += 1;
    }
}
