//! One argument of a body, as it is kept until the task runs.
#![forbid(unsafe_code)]

use std::sync::Arc;

use neardag::internal::untyped::Footprint;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};

use crate::array::{self, Array, Bytes};
use crate::future::Promise;
use crate::grid::{Member, Projection};
use crate::handles::Granted;
use crate::overlap::Usage;
use crate::reduction::Reduction;
use crate::shared::SharedArray;

/// An `index` is a place among the task's accesses to whole data, or else among its projections.
pub(crate) enum Parameter {
    Value(Py<PyAny>),
    Result {
        promise: Arc<Promise>,
        usage: Usage,
    },
    Shared {
        array: Py<SharedArray>,
        usage: Usage,
        index: usize,
    },
    Reduction {
        reduction: Arc<Reduction>,
        index: usize,
    },
    Member {
        projection: Py<Projection>,
        index: usize,
    },
    /// Along one of the runtime's axes.
    Coordinate(usize),
    Iteration,
    List(Vec<Parameter>),
    Tuple(Vec<Parameter>),
}

/// What one run of a body is given by the runtime.
#[derive(Clone, Copy)]
pub(crate) struct Occasion<'t> {
    pub(crate) granted: Granted<'t>,
    /// The number of projections, whose accesses come first.
    pub(crate) projections: usize,
    pub(crate) point: [usize; 3],
    pub(crate) iteration: u64,
}

impl Occasion<'_> {
    pub(crate) fn whole(self, index: usize) -> Bytes {
        Bytes::granted(self.granted, self.projections + index)
    }

    pub(crate) fn member(self, index: usize) -> Bytes {
        Bytes::granted(self.granted, index)
    }
}

/// The copies that a Python body may change, each with the bytes that it stands for.
pub(crate) type Copies<'py> = Vec<(Array<'py>, Bytes)>;

/// The master copy, if that is what the task has been granted; or else a copy of the runtime's replica (PY3).
fn shared_value<'py>(
    py: Python<'py>,
    (array, usage): (&SharedArray, Usage),
    bytes: Bytes,
    copies: &mut Copies<'py>,
) -> PyResult<Bound<'py, PyAny>> {
    let master = array.master.as_ref().map(|own| own.bind(py));
    let value = match master.filter(|own| array::data_of(own) == bytes.first) {
        Some(master) => master.clone(),
        None => {
            let copy = array.form.copy_of(py, bytes)?;
            if usage != Usage::Read {
                copies.push((copy.clone(), bytes));
            }
            copy
        }
    };
    as_used(value.into_any(), usage)
}

fn as_used(value: Bound<'_, PyAny>, usage: Usage) -> PyResult<Bound<'_, PyAny>> {
    if usage == Usage::Read { array::read_only(&value) } else { Ok(value) }
}

impl Parameter {
    /// Whether this is a writeable array of the program's that has some of `memory`.
    pub(crate) fn writes(&self, py: Python<'_>, memory: &Footprint) -> bool {
        match self {
            Self::Value(value) => value.bind(py).cast().is_ok_and(|own| {
                array::is_writeable(own) && array::memory_of(own).footprint().overlaps(memory)
            }),
            Self::List(items) | Self::Tuple(items) => {
                items.iter().any(|item| item.writes(py, memory))
            }
            _ => false,
        }
    }

    /// What a Python body gets.
    pub(crate) fn value<'py>(
        &self,
        py: Python<'py>,
        occasion: Occasion<'_>,
        copies: &mut Copies<'py>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let mut values_of = |items: &[Self]| -> PyResult<Vec<_>> {
            items.iter().map(|item| item.value(py, occasion, copies)).collect()
        };
        match self {
            Self::Value(value) => Ok(value.bind(py).clone()),
            Self::Result { promise, usage } => as_used(promise.argument(py)?, *usage),
            Self::Shared { array, usage, index } => {
                shared_value(py, (array.get(), *usage), occasion.whole(*index), copies)
            }
            Self::Reduction { reduction, index } => {
                Ok(reduction.copy_at(py, occasion.whole(*index)))
            }
            Self::Member { projection, index } => {
                let usage = projection.get().usage();
                match projection.get().member_at(occasion.point) {
                    None => Ok(py.None().into_bound(py)),
                    Some(Member::Local { value, read_only, .. }) => {
                        Ok(if usage == Usage::Read { read_only } else { value }.bind(py).clone())
                    }
                    Some(Member::Shared(array)) => {
                        shared_value(py, (array.get(), usage), occasion.member(*index), copies)
                    }
                }
            }
            Self::Coordinate(axis) => occasion.point[*axis].into_bound_py_any(py),
            Self::Iteration => occasion.iteration.into_bound_py_any(py),
            Self::List(items) => Ok(PyList::new(py, values_of(items)?)?.into_any()),
            Self::Tuple(items) => Ok(PyTuple::new(py, values_of(items)?)?.into_any()),
        }
    }
}
