//! A task's result, as the program and later tasks get it.
#![forbid(unsafe_code)]

use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::thread::{self, Thread};
use std::time::Instant;

use pyo3::exceptions::PyTimeoutError;
use pyo3::prelude::*;
use pyo3::types::{PyGenericAlias, PyType};

use crate::error::{Cancelled, Error};
use crate::handles::Datum;
use crate::interpreter::SIGNAL_PERIOD;
use crate::link::{Link, Retired};

/// How a task has ended.
pub(crate) enum Outcome {
    Returned(Py<PyAny>),
    /// An array that shares memory with one that the task was given to write.
    ReturnedArgument(Py<PyAny>),
    ReturnedNone,
    Failed,
    /// The task's scope had ended early, or the task was another rank's.
    NotRun,
}

/// Where a task leaves its outcome. It is freed, with the result, once the program and all tasks have let go.
pub(crate) struct Promise {
    pub(crate) link: Arc<Link>,
    /// The task writes this, and those that take its result read it (PY1).
    pub(crate) datum: Datum,
    outcome: OnceLock<Outcome>,
    waiters: Mutex<Vec<Thread>>,
}

impl Promise {
    pub(crate) fn new(link: Arc<Link>, datum: Datum) -> Self {
        Self { link, datum, outcome: OnceLock::new(), waiters: Mutex::default() }
    }

    /// Only the first outcome counts.
    pub(crate) fn settle(&self, outcome: Outcome) {
        if self.outcome.set(outcome).is_ok() {
            let waiters = self.waiters.lock().unwrap_or_else(PoisonError::into_inner);
            waiters.iter().for_each(Thread::unpark);
        }
    }

    /// Makes the promise fit for another task.
    pub(crate) fn reset(&mut self) {
        self.outcome.take();
        self.waiters = Mutex::default();
    }

    pub(crate) fn is_settled(&self) -> bool {
        self.outcome.get().is_some()
    }

    /// The result of a task that has ended.
    pub(crate) fn result<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        match self.outcome.get().expect("the task has ended") {
            Outcome::Returned(value) | Outcome::ReturnedArgument(value) => {
                Ok(value.bind(py).clone())
            }
            Outcome::ReturnedNone => Ok(py.None().into_bound(py)),
            Outcome::NotRun if self.link.canceller.is_cancelled() || self.link.is_forked() => {
                let cause =
                    "the task did not run here: its scope ended early, or another rank had it";
                Err(self.link.exception(py).unwrap_or_else(|| Cancelled::new_err(cause)))
            }
            Outcome::NotRun => Err(Error::new_err(
                "the task ran on another rank, which alone has its result; have it write a shared array, and fetch that",
            )),
            Outcome::Failed => Err(self.link.exception(py).unwrap_or_else(|| {
                Cancelled::new_err("the task failed after its scope had ended early")
            })),
        }
    }

    /// As [`result`](Self::result), for a later task. That is ordered only by the future, and not by the result's memory.
    pub(crate) fn argument<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        if let Some(Outcome::ReturnedArgument(_)) = self.outcome.get() {
            return Err(Error::new_err(
                "a future's result is an array that its task was given to write; pass that array, and not the future",
            ));
        }
        self.result(py)
    }

    fn wait(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<()> {
        if neardag::internal::is_inside_a_task() {
            return Err(Error::new_err(
                "a task cannot wait for a future; give the future to `submit` as an argument",
            ));
        }
        if self.link.is_forked() {
            return Err(Error::new_err("the task belongs to the parent of this forked process"));
        }
        let start = Instant::now();
        let mut waiters = self.waiters.lock().unwrap_or_else(PoisonError::into_inner);
        if waiters.iter().all(|waiter| waiter.id() != thread::current().id()) {
            waiters.push(thread::current());
        }
        drop(waiters);
        while !self.is_settled() {
            let left = timeout.map_or(f64::INFINITY, |own| own - start.elapsed().as_secs_f64());
            if left <= 0.0 {
                return Err(PyTimeoutError::new_err("the task has not ended yet"));
            }
            let nap = SIGNAL_PERIOD.mul_f64((left / SIGNAL_PERIOD.as_secs_f64()).min(1.0));
            py.detach(|| thread::park_timeout(nap));
            py.check_signals()?;
        }
        Ok(())
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        self.link.retire(Retired::Result(self.datum));
    }
}

/// What a task is going to return. A later task that is given it as an argument gets the result.
#[pyclass(frozen, module = "neardag")]
pub(crate) struct Future(pub(crate) Arc<Promise>);

#[pymethods]
impl Future {
    /// Waits for the task, for at most `timeout` seconds, and gives what it has returned.
    #[pyo3(signature = (timeout = None))]
    fn result<'py>(&self, py: Python<'py>, timeout: Option<f64>) -> PyResult<Bound<'py, PyAny>> {
        if !self.0.is_settled() {
            self.0.wait(py, timeout)?;
        }
        self.0.result(py)
    }

    /// Whether `result` would return or raise at once.
    fn done(&self) -> bool {
        self.0.is_settled()
    }

    #[classmethod]
    fn __class_getitem__<'py>(
        class: &Bound<'py, PyType>,
        item: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyGenericAlias>> {
        PyGenericAlias::new(class.py(), class, item)
    }
}
