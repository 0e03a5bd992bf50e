//! Grids, and which of their members each point of a launch gets.
#![forbid(unsafe_code)]

use std::sync::{Arc, OnceLock};

use neardag::internal::untyped::{self, Edge, Side};
use numpy::PyArrayDescr;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::access::{self, Local};
use crate::array;
use crate::handles::{AnyOwnedScope, NoValue};
use crate::link::Link;
use crate::overlap::{Lease, Usage, ViewId, Views};
use crate::shared::SharedArray;

/// Three sizes, coordinates or offsets, in the runtime's order: NumPy's last axis comes first.
pub(crate) fn reversed<T: Copy>(axes: &[T], beyond: T) -> [T; 3] {
    std::array::from_fn(|axis| axes.iter().rev().nth(axis).copied().unwrap_or(beyond))
}

pub(crate) enum Member {
    Local {
        value: Py<PyAny>,
        read_only: Py<PyAny>,
        /// For a native body: where an array's first element is.
        address: usize,
        view: ViewId,
        _lease: Lease,
    },
    Shared(Py<SharedArray>),
}

/// A datum for each point of a range in one, two or three dimensions.
#[pyclass(frozen, module = "neardag")]
pub(crate) struct Grid {
    pub(crate) link: Arc<Link>,
    pub(crate) shape: Vec<usize>,
    /// In C order.
    pub(crate) members: Vec<Member>,
    /// The type of pointer that all members have been found to suit.
    pub(crate) suited_type: OnceLock<Py<PyArrayDescr>>,
    /// Set once all members have been found fit to be written.
    is_writeable: OnceLock<()>,
    grid: untyped::Grid<NoValue>,
}

/// An argument of a launch that gives each point one member of a grid.
#[pyclass(frozen, module = "neardag")]
pub(crate) struct Projection {
    pub(crate) grid: Py<Grid>,
    pub(crate) side: Side,
}

impl Grid {
    pub(crate) fn new(
        (s, link, views): (AnyOwnedScope<'_>, &Arc<Link>, &mut Views),
        shape: Vec<usize>,
        values: &[Bound<'_, PyAny>],
    ) -> PyResult<Self> {
        if !(1..=3).contains(&shape.len()) || shape.iter().product::<usize>() != values.len() {
            return Err(PyValueError::new_err(
                "a grid has one, two or three dimensions, and no holes",
            ));
        }
        let mut members = Vec::with_capacity(values.len());
        let mut data = Vec::with_capacity(values.len());
        for value in values {
            if let Ok(shared) = value.cast_exact::<SharedArray>() {
                link.check_is(&shared.get().link, "shared array")?;
                shared.get().check_whole(false)?;
                data.push(shared.get().datum);
                members.push(Member::Shared(shared.clone().unbind()));
                continue;
            }
            access::check(value, Usage::Read)?;
            let (view, _lease) = views.find(s, &Local::new(value.clone()).memory())?;
            data.push(views.datum(view));
            members.push(Member::Local {
                value: value.clone().unbind(),
                read_only: array::read_only(value)?.unbind(),
                address: value.cast().map_or(0, |own| array::data_of(own).expose_provenance()),
                view,
                _lease,
            });
        }
        let grid = untyped::Grid::new(&reversed(&shape, 1), &data);
        Ok(Self {
            link: Arc::clone(link),
            shape,
            members,
            suited_type: OnceLock::new(),
            is_writeable: OnceLock::new(),
            grid,
        })
    }

    fn neighbour(this: Bound<'_, Self>, offset: &[isize], edge: Edge) -> PyResult<Projection> {
        let dimensions = this.get().shape.len();
        if offset.len() != dimensions || offset.iter().any(|own| i32::try_from(*own).is_err()) {
            return Err(PyValueError::new_err(format!(
                "the grid has {dimensions} dimensions, and needs an offset of 32 bits for each"
            )));
        }
        let side = Side::Read { offset: reversed(offset, 0), edge, range: None };
        Ok(Projection { grid: this.unbind(), side })
    }
}

#[pymethods]
impl Grid {
    #[getter(shape)]
    fn shape_tuple<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.shape)
    }

    /// Each point reads its own member.
    fn read(this: Bound<'_, Self>) -> PyResult<Projection> {
        let offset = vec![0; this.get().shape.len()];
        Self::neighbour(this, &offset, Edge::Absent)
    }

    /// Each point may change its own member.
    fn write(this: Bound<'_, Self>) -> PyResult<Projection> {
        let Self { members, is_writeable, .. } = this.get();
        if is_writeable.get().is_none() {
            for member in members {
                if let Member::Local { value, .. } = member {
                    access::check(value.bind(this.py()), Usage::Write)?;
                }
            }
            _ = is_writeable.set(());
        }
        Ok(Projection { grid: this.unbind(), side: Side::Write })
    }

    /// Each point reads the member at `offset` from its own, or gets `None` beyond the edge.
    #[pyo3(signature = (*offset))]
    fn shifted(this: Bound<'_, Self>, offset: Vec<isize>) -> PyResult<Projection> {
        Self::neighbour(this, &offset, Edge::Absent)
    }

    /// As `shifted`, with the nearest member beyond the edge.
    #[pyo3(signature = (*offset))]
    fn clamped(this: Bound<'_, Self>, offset: Vec<isize>) -> PyResult<Projection> {
        Self::neighbour(this, &offset, Edge::Clamped)
    }

    /// As `shifted`, in a periodic grid.
    #[pyo3(signature = (*offset))]
    fn wrapped(this: Bound<'_, Self>, offset: Vec<isize>) -> PyResult<Projection> {
        Self::neighbour(this, &offset, Edge::Wrapped)
    }
}

impl Projection {
    pub(crate) fn usage(&self) -> Usage {
        if matches!(self.side, Side::Write) { Usage::Write } else { Usage::Read }
    }

    pub(crate) fn for_runtime(&self) -> untyped::Member<NoValue> {
        self.grid.get().grid.project(self.side.clone())
    }

    /// The member that a point gets.
    #[inline]
    pub(crate) fn member_at(&self, point: [usize; 3]) -> Option<&Member> {
        let Grid { shape, members, .. } = self.grid.get();
        let (offset, edge) = match self.side {
            Side::Write => ([0; 3], Edge::Absent),
            Side::Read { offset, edge, .. } => (offset, edge),
        };
        let mut index = 0;
        for (&size, axis) in shape.iter().zip((0..shape.len()).rev()) {
            let place = point[axis] as isize + offset[axis];
            let size = size as isize;
            let place = match edge {
                _ if (0..size).contains(&place) => place,
                Edge::Absent => return None,
                Edge::Clamped => place.clamp(0, size - 1),
                Edge::Wrapped => place.rem_euclid(size),
            };
            index = index * size + place;
        }
        Some(&members[index as usize])
    }
}
