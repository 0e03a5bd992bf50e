//! How a task uses an array, a future's result or any other object.
#![forbid(unsafe_code)]

use std::sync::Arc;

use neardag::internal::untyped::{Descriptor, Layout};
use numpy::PyUntypedArray;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBytes, PyComplex, PyFloat, PyFrozenSet, PyInt, PyString, PyTuple, PyType};

use crate::array;
use crate::future::{Future, Promise};
use crate::overlap::Usage;
use crate::reduction::Reduction;
use crate::shared::SharedArray;

/// An array or another object of this process.
pub(crate) struct Local {
    pub(crate) value: Py<PyAny>,
    address: usize,
    layout: Layout,
}

impl Local {
    pub(crate) fn new(value: Bound<'_, PyAny>) -> Self {
        let Descriptor { first, layout } = array::memory_of(&value);
        Self { value: value.unbind(), address: first.addr(), layout }
    }

    /// The memory that stands for the value. Nothing reads through this.
    pub(crate) fn memory(&self) -> Descriptor {
        Descriptor { first: std::ptr::without_provenance_mut(self.address), layout: self.layout }
    }
}

pub(crate) enum Operand {
    Local(Local),
    Result(Arc<Promise>),
    Shared(Py<SharedArray>),
    Reduction(Arc<Reduction>),
}

/// An argument of a task that says how the task uses a datum. It can be given to any number of tasks.
#[pyclass(frozen, module = "neardag")]
pub(crate) struct Access {
    pub(crate) operand: Operand,
    pub(crate) usage: Usage,
}

/// Refuses what a task could not change, and what is a copy where the program will have meant a view.
pub(crate) fn check(value: &Bound<'_, PyAny>, usage: Usage) -> PyResult<()> {
    static SCALAR: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    if let Ok(array) = value.cast::<PyUntypedArray>() {
        if usage != Usage::Read && !array::is_writeable(array) {
            return Err(PyValueError::new_err("the array is read-only"));
        }
        return Ok(());
    }
    if value.is_instance(SCALAR.import(value.py(), "numpy", "generic")?)? {
        return Err(PyTypeError::new_err(
            "a NumPy scalar is a copy of an element; take a view of it, as in x[i:i + 1] or x[i, ...]",
        ));
    }
    if value.is_exact_instance_of::<Future>() {
        return Err(PyTypeError::new_err(
            "a future cannot be a grid's member or a reduction's target; give its result",
        ));
    }
    let is_immutable = value.is_none()
        || value.is_instance_of::<PyInt>()
        || value.is_instance_of::<PyFloat>()
        || value.is_instance_of::<PyComplex>()
        || value.is_instance_of::<PyString>()
        || value.is_instance_of::<PyBytes>()
        || value.is_instance_of::<PyTuple>()
        || value.is_instance_of::<PyFrozenSet>();
    if value.is_instance_of::<Access>() || usage != Usage::Read && is_immutable {
        let kind = value.get_type().name()?;
        return Err(PyTypeError::new_err(format!(
            "an object of type {kind} cannot be changed in place; give an array, a list or the like"
        )));
    }
    Ok(())
}

impl Access {
    pub(crate) fn new(value: &Bound<'_, PyAny>, usage: Usage) -> PyResult<Self> {
        let operand = if let Ok(future) = value.cast_exact::<Future>() {
            Operand::Result(Arc::clone(&future.get().0))
        } else if let Ok(shared) = value.cast_exact::<SharedArray>() {
            shared.get().check_whole(usage == Usage::Read)?;
            Operand::Shared(shared.clone().unbind())
        } else {
            check(value, usage)?;
            let given = if usage == Usage::Read { array::read_only(value)? } else { value.clone() };
            Operand::Local(Local::new(given))
        };
        Ok(Self { operand, usage })
    }
}

/// The task runs after the last writer of `data`, beside other readers. It gets an array as a read-only view.
#[pyfunction]
#[pyo3(signature = (data, /))]
pub(crate) fn read(data: &Bound<'_, PyAny>) -> PyResult<Access> {
    Access::new(data, Usage::Read)
}

/// The task may read and change `data`, and runs after every earlier task that uses it.
#[pyfunction]
#[pyo3(signature = (data, /))]
pub(crate) fn write(data: &Bound<'_, PyAny>) -> PyResult<Access> {
    Access::new(data, Usage::Write)
}

/// As `write`, but a run of these on the same view goes in any order, one at a time.
#[pyfunction]
#[pyo3(signature = (data, /))]
pub(crate) fn commute(data: &Bound<'_, PyAny>) -> PyResult<Access> {
    Access::new(data, Usage::Commute)
}
