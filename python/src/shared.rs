//! Arrays that every rank can name.

use std::sync::Arc;

use neardag::internal::untyped::{self, AccessMode, Lent};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PySlice, PyTuple};

use crate::array::{self, Array, Form};
use crate::handles::{AnyOwnedScope, Datum, DatumAccess, NoValue};
use crate::link::Link;
use crate::overlap::Views;

/// The runtime's side of `neardag.Arrays`.
#[pyclass(frozen, module = "neardag._core")]
pub(crate) struct Collection {
    pub(crate) link: Arc<Link>,
    pub(crate) collection: untyped::Collection<NoValue>,
}

/// One array of a collection; or, for reading, a slice of its first axis.
#[pyclass(frozen, module = "neardag")]
pub(crate) struct SharedArray {
    pub(crate) link: Arc<Link>,
    pub(crate) datum: Datum,
    pub(crate) form: Form,
    /// The memory of the master copy, on its owner.
    pub(crate) master: Option<Py<PyUntypedArray>>,
    /// Where a slice starts in the whole, in bytes.
    start: Option<usize>,
    /// The rank that has the master copy.
    #[pyo3(get)]
    owner: usize,
}

fn bytes_in(py: Python<'_>, form: &Form) -> PyResult<usize> {
    let item = form.dtype.bind(py).itemsize();
    let bytes = form.shape.iter().try_fold(item, |bytes, &extent| bytes.checked_mul(extent));
    bytes.ok_or_else(|| PyValueError::new_err("the array is too large"))
}

impl Collection {
    /// The array of a key, which must be asked for only once. Its owner must give the `master` copy.
    pub(crate) fn member(
        &self,
        py: Python<'_>,
        (s, views): (AnyOwnedScope<'_>, &mut Views),
        (key, owner): (u64, usize),
        form: Form,
        master: Option<Array<'_>>,
    ) -> PyResult<SharedArray> {
        use numpy::PyUntypedArrayMethods;
        let bytes = bytes_in(py, &form)?;
        if form.dtype.bind(py).has_object() {
            return Err(PyTypeError::new_err("Python objects cannot go between ranks"));
        }
        let datum = self.collection.get(key, owner as u32, bytes, 0);
        if let Some(master) = &master {
            if array::bytes_in(master) != bytes
                || !master.is_c_contiguous()
                || !array::is_writeable(master)
            {
                return Err(PyValueError::new_err(
                    "a shared array must be C-contiguous and writeable",
                ));
            }
            let lease = views.reserve(s, &array::memory_of(master))?;
            let memory = std::ptr::slice_from_raw_parts_mut(array::data_of(master), bytes);
            // SAFETY: PY1 and PY2; the guard keeps the memory, and no local task can name it.
            unsafe {
                s.lend_shared_untyped(datum, Lent::Bytes(memory), (master.clone().unbind(), lease));
            }
        }
        let master = master.map(Bound::unbind);
        Ok(SharedArray { link: Arc::clone(&self.link), datum, form, master, start: None, owner })
    }
}

impl SharedArray {
    pub(crate) fn access(&self, py: Python<'_>, mode: AccessMode) -> PyResult<DatumAccess> {
        let Some(start) = self.start else { return Ok(self.datum.access(mode)) };
        self.check_whole(mode == AccessMode::Read)?;
        let rows = self.datum.read_runs(start, bytes_in(py, &self.form)?, 1, 0);
        Ok(rows.expect("a slice lies within its array"))
    }

    /// Refuses a slice, unless it is `allowed`.
    pub(crate) fn check_whole(&self, allowed: bool) -> PyResult<()> {
        if self.start.is_some() && !allowed {
            return Err(PyValueError::new_err(
                "a slice of a shared array can only be read by a task",
            ));
        }
        Ok(())
    }
}

#[pymethods]
impl SharedArray {
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.form.shape)
    }

    #[getter]
    fn dtype(&self, py: Python<'_>) -> Py<PyArrayDescr> {
        self.form.dtype.clone_ref(py)
    }

    /// Some rows, of which alone another rank is sent a copy.
    fn __getitem__(&self, rows: &Bound<'_, PySlice>) -> PyResult<Self> {
        let py = rows.py();
        let mut form = Form { shape: self.form.shape.clone(), dtype: self.dtype(py) };
        let rows = rows.indices(form.shape.first().map_or(0, |&extent| extent as isize))?;
        if rows.step != 1 || rows.slicelength == 0 {
            return Err(PyValueError::new_err(
                "a slice of a shared array must have adjacent rows, and at least one",
            ));
        }
        let row_bytes = bytes_in(py, &form)? / form.shape[0];
        form.shape[0] = rows.slicelength;
        let start = Some(self.start.unwrap_or(0) + rows.start as usize * row_bytes);
        Ok(Self { link: Arc::clone(&self.link), form, master: None, start, ..*self })
    }
}
