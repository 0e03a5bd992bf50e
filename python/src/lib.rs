//! The module `neardag._core`, on which the Python package is built.
//!
//! A `scope` reads a task's `arguments` into a `call`, and has `overlap` order it among the tasks on the same
//! memory. A worker makes the call through `interpreter` or, with no GIL, through `native`.
//!
//! PY1. A handle of the runtime's is kept beside its scope's `Link`, and is given only to the scope that has
//!      that link. So the runtime's invariant UT1 holds.
//! PY2. Whatever a task may touch is held by its `Call`, until the task has ended.
//! PY3. Python code is given only arrays that Python keeps alive, since it may hold on to any of them.
//! PY4. No worker drops a Python object unless it is attached. PyO3 would queue the object under a lock of
//!      its own, which a forked child could then never take.

mod access;
mod arguments;
mod array;
mod call;
mod error;
mod future;
mod grid;
mod handles;
mod interpreter;
mod linalg;
mod link;
mod native;
mod origin;
mod overlap;
mod parameter;
mod reduction;
mod runtime;
mod scope;
mod shared;
mod submission;

use pyo3::prelude::*;

#[pymodule(gil_used = false, name = "_core")]
fn initialise(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let py = module.py();
    neardag::internal::declare_binding(file!().trim_end_matches("lib.rs"));
    interpreter::prepare(py)?;
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add("Error", py.get_type::<error::Error>())?;
    module.add("TaskError", py.get_type::<error::TaskError>())?;
    module.add("Cancelled", py.get_type::<error::Cancelled>())?;
    module.add_class::<access::Access>()?;
    module.add_class::<arguments::Marker>()?;
    module.add_class::<future::Future>()?;
    module.add_class::<grid::Grid>()?;
    module.add_class::<grid::Projection>()?;
    module.add_class::<runtime::Runtime>()?;
    module.add_class::<scope::Recording>()?;
    module.add_class::<scope::Scope>()?;
    module.add_class::<shared::Collection>()?;
    module.add_class::<shared::SharedArray>()?;
    module.add_function(wrap_pyfunction!(access::read, module)?)?;
    module.add_function(wrap_pyfunction!(access::write, module)?)?;
    module.add_function(wrap_pyfunction!(access::commute, module)?)?;
    module.add_function(wrap_pyfunction!(runtime::worker, module)?)?;
    linalg::add_to(module)
}
