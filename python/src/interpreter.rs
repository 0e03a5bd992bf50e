//! How workers enter the interpreter, and how a submitter leaves it to sleep.
//!
//! PY7. A `ThreadState` is made and dropped on one thread, while that is detached, and only after `is_finalising` has
//!      said no. Any thread may ask `is_finalising` at any time.

use std::cell::RefCell;
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use pyo3::ffi;
use pyo3::prelude::*;

use crate::link::Link;

/// A thread that waits looks for signals this often.
pub(crate) const SIGNAL_PERIOD: Duration = Duration::from_millis(20);

/// Whether the interpreter runs one thread at a time. Relaxed: it is set before any worker starts.
static HAS_GIL: AtomicBool = AtomicBool::new(true);

pub(crate) fn prepare(py: Python<'_>) -> PyResult<()> {
    if let Some(ask) = py.import("sys")?.getattr_opt("_is_gil_enabled")? {
        HAS_GIL.store(ask.call0()?.extract()?, Relaxed);
    }
    neardag::internal::declare_host_sleep(sleep_as_submitter);
    Ok(())
}

/// Whether the interpreter is being torn down, so that no worker can enter it any more.
pub(crate) fn is_finalising() -> bool {
    // SAFETY: PY7; the call needs no thread state.
    unsafe { ffi::Py_IsInitialized() == 0 }
}

/// Keeps a worker's Python thread state from one body to the next, which would otherwise each make one.
struct ThreadState(ffi::PyGILState_STATE, *mut ffi::PyThreadState);

impl ThreadState {
    fn new() -> Self {
        // SAFETY: PY7; the thread is left detached, as it was.
        unsafe { Self(ffi::PyGILState_Ensure(), ffi::PyEval_SaveThread()) }
    }
}

impl Drop for ThreadState {
    fn drop(&mut self) {
        if !is_finalising() {
            // SAFETY: PY7; this undoes `new`, on its thread.
            unsafe {
                ffi::PyEval_RestoreThread(self.1);
                ffi::PyGILState_Release(self.0);
            }
        }
    }
}

/// When the worker whose turn it is took that turn, in nanoseconds; or zero.
///
/// Workers that wait for the GIL itself are woken through the kernel, which takes several times as long as a
/// short body. So they take turns before they ask for it. A turn protects nothing, hence the relaxed order;
/// and it lapses, so that bodies which release the GIL run side by side.
static TURN: AtomicU64 = AtomicU64::new(0);
const LONGEST_TURN_NS: u64 = 25_000;
/// Between the looks of a worker that waits, another runs several short bodies with the interpreter in its cache.
const LOOK_PERIOD: Duration = Duration::from_micros(4);
/// A worker that has spun for so long naps, and leaves the turn to those that are quick to take it.
const LONGEST_SPIN: Duration = Duration::from_micros(50);

struct GilSlot(u64);

impl GilSlot {
    fn take() -> Self {
        static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
        let mut now = EPOCH.elapsed();
        let nap_at = now + LONGEST_SPIN;
        loop {
            let own = now.as_nanos() as u64 + 1;
            let other = TURN.load(Relaxed);
            let is_free = other == 0 || own > other + LONGEST_TURN_NS;
            if is_free && TURN.compare_exchange(other, own, Relaxed, Relaxed).is_ok() {
                return Self(own);
            }
            if now >= nap_at {
                std::thread::sleep(LONGEST_SPIN);
            }
            let look_at = now + LOOK_PERIOD;
            while now <= look_at {
                std::hint::spin_loop();
                now = EPOCH.elapsed();
            }
        }
    }
}

impl Drop for GilSlot {
    fn drop(&mut self) {
        _ = TURN.compare_exchange(self.0, 0, Relaxed, Relaxed);
    }
}

/// Runs `code` in the interpreter, from a worker that is outside it. `None` if the interpreter is ending.
pub(crate) fn enter<R>(code: impl for<'py> FnOnce(Python<'py>) -> R) -> Option<R> {
    thread_local!(static STATE: ThreadState = ThreadState::new());
    if is_finalising() {
        return None;
    }
    STATE.with(|_| {});
    let _turn = if HAS_GIL.load(Relaxed) { Some(GilSlot::take()) } else { None };
    Python::try_attach(code)
}

/// A call from Python into the runtime, in which the thread may have to sleep.
#[derive(Default)]
struct Visit {
    link: Option<Arc<Link>>,
    /// What a signal's handler has raised meanwhile.
    interruption: Option<PyErr>,
}

thread_local!(static VISIT: RefCell<Visit> = RefCell::default());

/// Makes a call that may wait for tasks. If a signal's handler raises an exception meanwhile, as on Ctrl-C,
/// the scope that is waited for is cancelled, and that exception is the result.
pub(crate) fn visit<R>(
    link: Option<&Arc<Link>>,
    call: impl FnOnce() -> PyResult<R>,
) -> PyResult<R> {
    let outer = VISIT.replace(Visit { link: link.cloned(), interruption: None });
    let result = call();
    VISIT.replace(outer).interruption.map_or(result, Err)
}

/// Lets other threads have the interpreter while a submitter sleeps, and then handles signals.
fn sleep_as_submitter(sleep: &(dyn Fn(Duration) + Sync)) -> ControlFlow<&'static str> {
    let handle_signals = |py: Python<'_>| {
        py.detach(|| sleep(SIGNAL_PERIOD));
        let Err(interruption) = py.check_signals() else { return ControlFlow::Continue(()) };
        if let Some(link) = VISIT.with_borrow(|visit| visit.link.clone()) {
            link.interrupt(py);
        }
        let earlier = VISIT.with_borrow_mut(|visit| visit.interruption.replace(interruption));
        drop(earlier);
        ControlFlow::Break("the scope was interrupted")
    };
    Python::try_attach(handle_signals).unwrap_or_else(|| {
        sleep(SIGNAL_PERIOD);
        ControlFlow::Break("Python is exiting")
    })
}
