//! Reads the arguments of `submit` and `launch`: what the body is to get, and what the task uses.
#![forbid(unsafe_code)]

use std::sync::Arc;

use neardag::internal::untyped::AccessMode;
use numpy::PyUntypedArray;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyFunction, PyList, PyTuple};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::access::{Access, Operand};
use crate::future::Future;
use crate::grid::{Grid, Member, Projection};
use crate::handles::{AnyOwnedScope, DatumAccess};
use crate::link::Link;
use crate::overlap::{Accesses, Lease, Usage, Use, Views};
use crate::parameter::Parameter;
use crate::reduction::Target;
use crate::shared::SharedArray;

/// An argument that stands for a number which each run of the body gets.
#[pyclass(frozen, eq, module = "neardag._core", rename_all = "UPPERCASE")]
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Marker {
    Point,
    Iteration,
}

/// What a task uses.
#[derive(Default)]
pub(crate) struct Uses {
    /// The accesses to shared arrays, reductions and results, in the order of the arguments.
    pub(crate) accesses: Accesses,
    /// The views that it uses as wholes.
    pub(crate) views: Vec<Use>,
    pub(crate) projections: Vec<Py<Projection>>,
    /// By the address of a result's promise or of a shared array: its place in `accesses`, and its usage there.
    places: FxHashMap<usize, (usize, Usage)>,
}

impl Uses {
    pub(crate) fn clear(&mut self) {
        self.accesses.clear();
        self.views.clear();
        self.places.clear();
    }

    /// Lists an access, and gives its place. A datum that is named again keeps its place, with the stronger usage.
    fn add<T>(&mut self, datum: &T, usage: Usage, access: DatumAccess) -> usize {
        let next = (self.accesses.len(), usage);
        let (place, strongest) =
            self.places.entry(std::ptr::from_ref(datum).addr()).or_insert(next);
        if *place == next.0 {
            self.accesses.push(access);
        } else if usage > *strongest {
            (self.accesses[*place], *strongest) = (access, usage);
        }
        *place
    }

    /// The views that a launch uses, as wholes and as members.
    pub(crate) fn all_views(&self) -> Vec<Use> {
        let mut all = self.views.clone();
        for projection in self.projections.iter().map(Py::get) {
            all.extend(projection.grid.get().members.iter().filter_map(|member| match member {
                Member::Local { view, .. } => Some((*view, projection.usage())),
                Member::Shared(_) => None,
            }));
        }
        all
    }
}

pub(crate) struct Reader<'a> {
    pub(crate) s: AnyOwnedScope<'a>,
    pub(crate) link: &'a Arc<Link>,
    pub(crate) views: &'a mut Views,
    pub(crate) is_recording: bool,
    /// The number of a launch's dimensions, or zero.
    pub(crate) dimensions: usize,
    pub(crate) uses: Uses,
    pub(crate) leases: SmallVec<[Lease; 4]>,
}

/// Whether an argument is more to a task than a value.
fn is_data(value: &Bound<'_, PyAny>) -> bool {
    value.is_exact_instance_of::<Access>()
        || value.is_exact_instance_of::<Future>()
        || value.is_exact_instance_of::<Projection>()
        || value.is_exact_instance_of::<SharedArray>()
        || value.is_instance_of::<PyUntypedArray>()
}

/// The items of a list or a tuple, if some are data.
fn items_with_data<'py>(value: &Bound<'py, PyAny>) -> Option<Vec<Bound<'py, PyAny>>> {
    if let Ok(tuple) = value.cast::<PyTuple>() {
        return tuple.iter().any(|item| is_data(&item)).then(|| tuple.iter().collect());
    }
    let list = value.cast::<PyList>().ok()?;
    list.iter().any(|item| is_data(&item)).then(|| list.iter().collect())
}

/// Refuses a body such as `x.sum`, which would use its array with no order.
pub(crate) fn check_body(body: &Bound<'_, PyAny>) -> PyResult<()> {
    if body.is_exact_instance_of::<PyFunction>() {
        return Ok(());
    }
    match body.getattr_opt(intern!(body.py(), "__self__"))? {
        Some(owner) if owner.is_instance_of::<PyUntypedArray>() => Err(PyTypeError::new_err(
            "a body cannot be an array's bound method; give the array as an argument, as in submit(np.ndarray.sum, read(x))",
        )),
        _ => Ok(()),
    }
}

/// The shape of the first grid among a launch's arguments.
pub(crate) fn first_shape<'py>(
    arguments: impl Iterator<Item = Bound<'py, PyAny>>,
) -> Option<Vec<usize>> {
    let mut all = arguments.flat_map(|own| items_with_data(&own).unwrap_or_else(|| vec![own]));
    all.find_map(|own| Some(own.cast_exact::<Projection>().ok()?.get().grid.get().shape.clone()))
}

impl Reader<'_> {
    /// Appends the parameters for a positional argument: one, or a point's coordinates.
    pub(crate) fn positional(
        &mut self,
        value: &Bound<'_, PyAny>,
        parameters: &mut SmallVec<[Parameter; 4]>,
    ) -> PyResult<()> {
        if self.dimensions > 0
            && value.cast_exact::<Marker>().is_ok_and(|own| *own.get() == Marker::Point)
        {
            parameters.extend((0..self.dimensions).rev().map(Parameter::Coordinate));
        } else {
            parameters.push(self.argument(value)?);
        }
        Ok(())
    }

    pub(crate) fn argument(&mut self, value: &Bound<'_, PyAny>) -> PyResult<Parameter> {
        let Some(items) = items_with_data(value) else { return self.item(value) };
        if !value.is_exact_instance_of::<PyList>() && !value.is_exact_instance_of::<PyTuple>() {
            let kind = value.get_type().name()?;
            return Err(PyTypeError::new_err(format!(
                "a {kind} has arrays or other data; give them in a plain list or tuple, or one by one"
            )));
        }
        let items = items.iter().map(|item| self.item(item)).collect::<PyResult<_>>()?;
        Ok(if value.is_exact_instance_of::<PyList>() {
            Parameter::List(items)
        } else {
            Parameter::Tuple(items)
        })
    }

    fn item(&mut self, value: &Bound<'_, PyAny>) -> PyResult<Parameter> {
        let py = value.py();
        if let Ok(access) = value.cast_exact::<Access>() {
            self.access(py, access.get())
        } else if let Ok(projection) = value.cast_exact::<Projection>() {
            self.projection(projection)
        } else if is_data(value) {
            self.access(py, &Access::new(value, Usage::Read)?)
        } else if let Ok(marker) = value.cast_exact::<Marker>() {
            match marker.get() {
                Marker::Iteration => Ok(Parameter::Iteration),
                Marker::Point => {
                    Err(PyTypeError::new_err("POINT must be a positional argument of a launch"))
                }
            }
        } else if value.is_exact_instance_of::<Grid>() {
            Err(PyTypeError::new_err(
                "a launch takes a grid's read(), write() or neighbour, and not the grid",
            ))
        } else {
            Ok(Parameter::Value(value.clone().unbind()))
        }
    }

    fn access(&mut self, py: Python<'_>, access: &Access) -> PyResult<Parameter> {
        let usage = access.usage;
        let mode = usage.mode().unwrap_or(AccessMode::Write);
        match &access.operand {
            Operand::Local(local) => {
                let (view, lease) = self.views.find(self.s, &local.memory())?;
                self.uses.views.push((view, usage));
                self.leases.push(lease);
                Ok(Parameter::Value(local.value.clone_ref(py)))
            }
            Operand::Result(_) if self.is_recording => Err(PyValueError::new_err(
                "a recorded task cannot take a future; give it the result",
            )),
            Operand::Result(promise) if Arc::ptr_eq(&promise.link, self.link) => {
                self.uses.add(&**promise, usage, promise.datum.access(mode));
                Ok(Parameter::Result { promise: Arc::clone(promise), usage })
            }
            Operand::Result(promise) if promise.is_settled() => {
                let result = promise.result(py)?;
                match usage {
                    Usage::Read if !result.is_instance_of::<PyUntypedArray>() => {
                        let operand = Operand::Local(crate::access::Local::new(result));
                        self.access(py, &Access { operand, usage })
                    }
                    _ => self.access(py, &Access::new(&result, usage)?),
                }
            }
            Operand::Result(_) => Err(PyValueError::new_err(
                "the future belongs to another scope, and its task has not ended",
            )),
            Operand::Shared(array) => {
                self.link.check_is(&array.get().link, "shared array")?;
                let index = self.uses.add(array.get(), usage, array.get().access(py, mode)?);
                Ok(Parameter::Shared { array: array.clone_ref(py), usage, index })
            }
            Operand::Reduction(reduction) => {
                self.link.check_is(reduction.link(), "reduction")?;
                if let Target::Local { view, .. } = reduction.target() {
                    self.uses.views.push((*view, Usage::Reduce));
                }
                let index = self.uses.add(
                    &**reduction,
                    usage,
                    DatumAccess::reducing_bytes(reduction.declared),
                );
                Ok(Parameter::Reduction { reduction: Arc::clone(reduction), index })
            }
        }
    }

    fn projection(&mut self, projection: &Bound<'_, Projection>) -> PyResult<Parameter> {
        let grid = projection.get().grid.get();
        self.link.check_is(&grid.link, "grid")?;
        if grid.shape.len() != self.dimensions {
            return Err(PyValueError::new_err(format!(
                "a grid of shape {:?} needs a launch of as many dimensions",
                grid.shape
            )));
        }
        let index = self.uses.projections.len();
        self.uses.projections.push(projection.clone().unbind());
        Ok(Parameter::Member { projection: projection.clone().unbind(), index })
    }
}
