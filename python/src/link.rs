//! What a scope shares with its tasks, its futures and other threads.
//!
//! PY8. A worker's slot in `running` names its thread only during a body. An exception is sent to a thread only under
//!      that slot's lock, and is withdrawn after the body.

use std::any::Any;
use std::os::raw::c_long;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};

use crossbeam_utils::CachePadded;
use neardag::internal::untyped::Strided;
use neardag::{AnyReduction, Canceller};
use pyo3::exceptions::PyValueError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::sync::MutexExt;

use crate::error::{Cancelled, TaskError};
use crate::handles::Datum;

/// Something that is of no more use, and that only the submitter can end.
pub(crate) enum Retired {
    /// The datum of a task's result.
    Result(Datum),
    /// A reduction, its target, and what must be kept until its copies have been merged.
    Reduction(AnyReduction<'static, Strided>, Datum, Box<dyn Any + Send>),
    /// The memory of a task that has ended, for another task to have.
    Spare(Box<dyn Any + Send>),
    /// Whatever has Python objects, from a thread that is not attached (PY4).
    Objects(#[expect(dead_code, reason = "it is only dropped")] Box<dyn Any + Send>),
}

/// The first exception of a scope's tasks.
#[derive(Default)]
enum Failure {
    #[default]
    None,
    Exception(PyErr),
    /// The scope has ended. The exception's traceback could lead back here, where no collector can follow.
    Message(String),
}

/// The Python body that a worker is in.
#[derive(Default)]
struct Running {
    thread: Option<c_long>,
    is_interrupted: bool,
}

pub(crate) struct Link {
    pub(crate) canceller: Canceller,
    process: u32,
    /// `None` once the scope has ended.
    retired: Mutex<Option<Vec<Retired>>>,
    failure: Mutex<Failure>,
    /// By worker.
    running: Box<[CachePadded<Mutex<Running>>]>,
    /// Relaxed: it is set before, and read under, each lock in `running`.
    is_interrupted: AtomicBool,
}

fn lock_attached<'a, T>(mutex: &'a Mutex<T>, py: Python<'_>) -> MutexGuard<'a, T> {
    mutex.lock_py_attached(py).unwrap_or_else(PoisonError::into_inner)
}

impl Link {
    pub(crate) fn new(canceller: Canceller, workers: usize) -> Self {
        Self {
            canceller,
            process: std::process::id(),
            retired: Mutex::new(Some(Vec::new())),
            failure: Mutex::default(),
            running: (0..workers).map(|_| CachePadded::default()).collect(),
            is_interrupted: AtomicBool::new(false),
        }
    }

    pub(crate) fn is_forked(&self) -> bool {
        self.process != std::process::id()
    }

    /// Refuses `what` if its link is another scope's (PY1).
    pub(crate) fn check_is(&self, other: &Self, what: &str) -> PyResult<()> {
        if std::ptr::eq(self, other) {
            return Ok(());
        }
        Err(PyValueError::new_err(format!("the {what} belongs to another scope")))
    }

    /// `None` in a forked child, if one of the parent's threads had the lock.
    fn lock_retired(&self) -> Option<MutexGuard<'_, Option<Vec<Retired>>>> {
        match self.retired.try_lock() {
            Ok(retired) => Some(retired),
            Err(TryLockError::WouldBlock) if self.is_forked() => None,
            Err(_) => Some(self.retired.lock().unwrap_or_else(PoisonError::into_inner)),
        }
    }

    /// Leaves something to the submitter; or drops it, if the scope has ended.
    pub(crate) fn retire(&self, retired: Retired) {
        if let Some(Some(all)) = self.lock_retired().as_deref_mut() {
            all.push(retired);
        }
    }

    pub(crate) fn take_retired(&self) -> Vec<Retired> {
        self.lock_retired().and_then(|mut all| all.as_mut().map(std::mem::take)).unwrap_or_default()
    }

    /// Notes that the scope has ended, and gives the first exception of its tasks.
    pub(crate) fn close(&self, py: Python<'_>) -> Option<PyErr> {
        let retired = self.lock_retired().and_then(|mut all| all.take());
        drop(retired);
        let exception = self.exception(py)?;
        let message = Failure::Message(format!("a task of the scope has failed: {exception}"));
        *lock_attached(&self.failure, py) = message;
        Some(exception)
    }

    /// Keeps a task's exception, unless another came first or the scope had ended early already.
    pub(crate) fn note_failure(&self, py: Python<'_>, exception: &PyErr) {
        let mut failure = lock_attached(&self.failure, py);
        if matches!(*failure, Failure::None) && !self.canceller.is_cancelled() {
            *failure = Failure::Exception(exception.clone_ref(py));
        }
    }

    pub(crate) fn exception(&self, py: Python<'_>) -> Option<PyErr> {
        match &*lock_attached(&self.failure, py) {
            Failure::None => None,
            Failure::Exception(exception) => Some(exception.clone_ref(py)),
            Failure::Message(message) => Some(TaskError::new_err(message.clone())),
        }
    }

    /// Runs a Python body on a worker, in such a way that it can be [interrupted](Self::interrupt).
    pub(crate) fn run_body<R>(
        &self,
        py: Python<'_>,
        body: impl FnOnce() -> PyResult<R>,
    ) -> PyResult<R> {
        let worker = neardag::worker().expect("only workers run bodies");
        let slot = &self.running[worker.number];
        // SAFETY: PY8; `pthread_self` has no conditions, and CPython knows its threads by this number.
        let thread = unsafe { libc::pthread_self() } as c_long;
        lock_attached(slot, py).thread = Some(thread);
        let result = if self.is_interrupted.load(Relaxed) {
            Err(Cancelled::new_err("the scope was interrupted"))
        } else {
            body()
        };
        if std::mem::take(&mut *lock_attached(slot, py)).is_interrupted {
            // SAFETY: PY8; this thread is attached. The call withdraws an exception that has not been raised yet.
            unsafe { ffi::PyThreadState_SetAsyncExc(thread as _, std::ptr::null_mut()) };
        }
        result
    }

    /// Cancels the scope, and raises `KeyboardInterrupt` in each of its Python bodies. Returns whether any runs.
    pub(crate) fn interrupt(&self, py: Python<'_>) -> bool {
        if self.is_forked() {
            return false;
        }
        self.canceller.cancel_because("the scope was interrupted");
        self.is_interrupted.store(true, Relaxed);
        let mut runs_any = false;
        for slot in &self.running {
            let mut running = lock_attached(slot, py);
            let Some(thread) = running.thread else { continue };
            runs_any = true;
            if !std::mem::replace(&mut running.is_interrupted, true) {
                // SAFETY: PY8; this thread is attached, and the lock keeps the other thread in its body.
                unsafe {
                    ffi::PyThreadState_SetAsyncExc(thread as _, ffi::PyExc_KeyboardInterrupt)
                };
            }
        }
        runs_any
    }
}
