//! The runtime, its memory and its trace.
#![forbid(unsafe_code)]

use std::sync::{Arc, Mutex, PoisonError};

use neardag::{Buffer, Builder, Placement};
use neardag_lab::Report;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};

use crate::error::{Error, exception_for};
use crate::interpreter;

/// The base of `neardag.Runtime`.
#[pyclass(frozen, subclass, module = "neardag._core")]
pub(crate) struct Runtime {
    /// `None` until it starts, and once it has been closed.
    runtime: Mutex<Option<Arc<neardag::Runtime>>>,
}

/// Memory from a runtime, for NumPy to take over.
#[pyclass(frozen, module = "neardag._core")]
struct Memory {
    address: usize,
    buffer: Buffer<u8>,
}

#[pymethods]
impl Memory {
    #[getter]
    fn __array_interface__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let interface = PyDict::new(py);
        interface.set_item("version", 3)?;
        interface.set_item("typestr", "|u1")?;
        interface.set_item("shape", (self.buffer.len(),))?;
        interface.set_item("data", (self.address, false))?;
        Ok(interface)
    }
}

impl Runtime {
    fn replace(&self, new: Option<Arc<neardag::Runtime>>) -> Option<Arc<neardag::Runtime>> {
        std::mem::replace(&mut self.runtime.lock().unwrap_or_else(PoisonError::into_inner), new)
    }

    /// Uses the runtime while other threads have the interpreter, which its workers need in order to end.
    pub(crate) fn detached<R: Send>(
        &self,
        py: Python<'_>,
        code: impl FnOnce(&neardag::Runtime) -> R + Send,
    ) -> PyResult<R> {
        let runtime = self.runtime.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let runtime = runtime.ok_or_else(|| Error::new_err("the runtime has been closed"))?;
        interpreter::visit(None, || Ok(py.detach(move || code(&runtime))))
    }

    /// As [`detached`](Self::detached), for a call that can fail.
    pub(crate) fn attempt<R: Send>(
        &self,
        py: Python<'_>,
        code: impl FnOnce(&neardag::Runtime) -> Result<R, neardag::Error> + Send,
    ) -> PyResult<R> {
        self.detached(py, code)?.map_err(|error| exception_for(&error))
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        let runtime = self.replace(None);
        if interpreter::is_finalising() {
            std::mem::forget(runtime);
        } else if runtime.is_some() {
            Python::attach(|py| py.detach(|| drop(runtime)));
        }
    }
}

#[pymethods]
impl Runtime {
    #[new]
    #[pyo3(signature = (*_arguments, **_options))]
    fn new(_arguments: &Bound<'_, PyAny>, _options: Option<&Bound<'_, PyAny>>) -> Self {
        Self { runtime: Mutex::new(None) }
    }

    /// `ranks` has this rank, their number, and a function that gathers bytes from all.
    fn _start(
        &self,
        py: Python<'_>,
        options: Vec<(String, String)>,
        traces_in_memory: bool,
        ranks: Option<(usize, usize, Py<PyAny>)>,
    ) -> PyResult<()> {
        // Python has no device bodies.
        let mut builder = Builder::default().device("none");
        for (name, value) in options {
            builder = neardag::internal::set_option(builder, &name, &value).map_err(|cause| {
                PyValueError::new_err(format!(
                    "the option {name}={value} is not acceptable: {cause}"
                ))
            })?;
        }
        // A submitter would run tasks on a stack of the runtime's, where Python finds no bounds.
        builder = builder.submitter_works(false);
        if traces_in_memory {
            builder = builder.trace_in_memory();
        }
        if let Some((rank, size, gather)) = ranks {
            builder = builder.ranks(rank, size, move |own| {
                Python::attach(|py| -> PyResult<Vec<Vec<u8>>> {
                    gather.call1(py, (PyBytes::new(py, own),))?.extract(py)
                })
            });
        }
        let runtime = py.detach(|| builder.build()).map_err(|error| exception_for(&error))?;
        let earlier = self.replace(Some(Arc::new(runtime)));
        py.detach(|| drop(earlier));
        Ok(())
    }

    /// Ends the workers once no scope is open, and writes the trace if it has a file.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        let Some(runtime) = self.replace(None) else { return Ok(()) };
        py.detach(move || runtime.finish_trace().map(drop)).map_err(|error| exception_for(&error))
    }

    /// The number of threads that run tasks.
    #[getter]
    fn workers(&self, py: Python<'_>) -> PyResult<usize> {
        self.detached(py, neardag::Runtime::workers)
    }

    /// The NUMA zones that have workers.
    #[getter]
    fn zones(&self, py: Python<'_>) -> PyResult<Vec<usize>> {
        self.detached(py, |rt| rt.zones().iter().map(|zone| zone.0).collect())
    }

    /// This process's number among the ranks. The first use connects them, so every rank must get there.
    #[getter]
    fn rank(&self, py: Python<'_>) -> PyResult<usize> {
        self.attempt(py, |rt| Ok(rt.world()?.rank()))
    }

    /// The number of ranks. The first use connects them, as for `rank`.
    #[getter]
    fn size(&self, py: Python<'_>) -> PyResult<usize> {
        self.attempt(py, |rt| Ok(rt.world()?.size()))
    }

    /// What works, but not as well as it could.
    fn warnings(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        self.detached(py, neardag::Runtime::warnings)
    }

    /// What the runtime has done so far.
    fn stats<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let stats = self.detached(py, neardag::Runtime::stats)?;
        let figures = [
            ("tasks", stats.tasks),
            ("steals", stats.steals.iter().map(|(_, count)| count).sum()),
            ("local_bytes", stats.local_bytes),
            ("remote_bytes", stats.remote_bytes),
            ("sent_bytes", stats.peers.iter().map(|peer| peer.sent().bytes).sum()),
        ];
        pyo3::types::IntoPyDict::into_py_dict(figures, py)
    }

    fn _allocate(&self, py: Python<'_>, bytes: usize, placement: Option<&str>) -> PyResult<Memory> {
        let placement = placement.map(str::parse::<Placement>).transpose();
        let placement = placement.map_err(|cause| PyValueError::new_err(cause.to_string()))?;
        let mut buffer: Buffer<u8> = self.attempt(py, |rt| match placement {
            Some(placement) => rt.buffer_placed(bytes, placement),
            None => rt.buffer(bytes),
        })?;
        Ok(Memory { address: buffer.as_mut_ptr().expose_provenance(), buffer })
    }

    /// The findings and the page on the trace so far, which then starts anew.
    fn _report(&self, py: Python<'_>, title: &str) -> PyResult<(Vec<String>, String)> {
        let finish = |rt: &neardag::Runtime| {
            let finished = rt.finish_trace();
            if finished.is_ok() {
                rt.restart_trace();
            }
            finished
        };
        let trace = self.attempt(py, finish)?;
        let trace = trace.ok_or_else(|| Error::new_err("a report needs Runtime(trace=True)"))?;
        py.detach(|| {
            let report = Report::new(&trace).map_err(|cause| Error::new_err(cause.to_string()))?;
            let mut page = Vec::new();
            report.write_html(title, &mut page)?;
            Ok((report.findings(), String::from_utf8(page)?))
        })
    }
}

/// In a body, the number of its worker; elsewhere `None`.
#[pyfunction]
pub(crate) fn worker() -> Option<usize> {
    neardag::worker().map(|worker| worker.number)
}
