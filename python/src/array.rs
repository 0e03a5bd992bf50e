//! Where a NumPy array's elements are, and copies to and from the runtime's own memory.
//!
//! PY5. An `Array` is a reference to a live NumPy array, on a thread that is attached.
//! PY6. A `Bytes` comes from a pointer that the runtime has given to a task or a merge, and is used only while that
//!      runs.

use neardag::internal::untyped::{Descriptor, Layout, Shape, Strided, View};
use numpy::npyffi::{_PyArray_GET_ITEM_DATA, NPY_ARRAY_WRITEABLE, PyArrayObject_fields};
use numpy::{PY_ARRAY_API, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use smallvec::SmallVec;

use crate::handles::Granted;

pub(crate) type Array<'py> = Bound<'py, PyUntypedArray>;

fn fields_of(array: &Array<'_>) -> *mut PyArrayObject_fields {
    // SAFETY: PY5, so the pointer is that of a live array.
    unsafe { _PyArray_GET_ITEM_DATA(array.as_array_ptr()) }
}

/// The address of the element whose indices are all zero.
pub(crate) fn data_of(array: &Array<'_>) -> *mut u8 {
    // SAFETY: PY5, so the array's fields can be read.
    unsafe { (*fields_of(array)).data.cast() }
}

pub(crate) fn bytes_in(array: &Array<'_>) -> usize {
    array.len() * array.dtype().itemsize()
}

pub(crate) fn is_writeable(array: &Array<'_>) -> bool {
    // SAFETY: PY5, so the array's fields can be read.
    unsafe { (*fields_of(array)).flags & NPY_ARRAY_WRITEABLE != 0 }
}

/// A read-only view if `value` is an array, and otherwise `value` itself.
pub(crate) fn read_only<'py>(value: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    let py = value.py();
    let Some(array) = value.cast::<PyUntypedArray>().ok().filter(|own| is_writeable(own)) else {
        return Ok(value.clone());
    };
    let null = std::ptr::null_mut();
    // SAFETY: PY5; the call takes a live array, and gives a new one that nobody else has yet.
    unsafe {
        let view = PY_ARRAY_API.PyArray_View(py, array.as_array_ptr(), null, null.cast());
        let view = Bound::from_owned_ptr_or_err(py, view)?;
        (*fields_of(view.cast_unchecked())).flags &= !NPY_ARRAY_WRITEABLE;
        Ok(view)
    }
}

/// The memory that stands for a value: an array's elements, or the first byte of any other object.
pub(crate) fn memory_of(value: &Bound<'_, PyAny>) -> Descriptor {
    match value.cast::<PyUntypedArray>() {
        Ok(array) => elements_of(array),
        Err(_) => Descriptor { first: value.as_ptr().cast(), layout: Shape::of_bytes(1).packed() },
    }
}

/// A layout that has all of an array's elements. It has some gaps too if the array has over three dimensions
/// with gaps between them, or dimensions that interleave.
fn elements_of(array: &Array<'_>) -> Descriptor {
    if array.is_empty() {
        return Descriptor { first: std::ptr::dangling_mut(), layout: Shape::of_bytes(0).packed() };
    }
    let mut first = data_of(array);
    let mut axes = SmallVec::<[(usize, usize); 4]>::new();
    for (&extent, &stride) in array.shape().iter().zip(array.strides()) {
        if extent > 1 && stride != 0 {
            first = first.wrapping_offset(stride.min(0) * (extent as isize - 1));
            axes.push((stride.unsigned_abs(), extent));
        }
    }
    axes.sort_unstable();
    let mut span = array.dtype().itemsize();
    let mut run_bytes = span;
    // The stride and the extent of each dimension that has gaps, the fastest first.
    let mut outer = SmallVec::<[(usize, usize); 4]>::new();
    for (stride, extent) in axes {
        let inner_span = span;
        span += stride * (extent - 1);
        match outer.last_mut() {
            Some((last_stride, count)) if stride == *last_stride * *count => *count *= extent,
            Some(_) if stride >= inner_span => outer.push((stride, extent)),
            None if stride > inner_span => outer.push((stride, extent)),
            _ => {
                outer.clear();
                run_bytes = span;
            }
        }
        if outer.len() > 3 {
            let (stride, extent) = outer.remove(0);
            run_bytes += stride * (extent - 1);
        }
    }
    let axis = |index: usize| outer.get(index).copied().unwrap_or((span, 1));
    let shape = Shape { element_bytes: run_bytes, extents: [0, 1, 2].map(|index| axis(index).1) };
    Descriptor { first, layout: Layout { shape, strides: [0, 1, 2].map(|index| axis(index).0) } }
}

/// Adjacent bytes that a running task or a merge may use.
#[derive(Clone, Copy)]
pub(crate) struct Bytes {
    pub(crate) first: *mut u8,
    pub(crate) len: usize,
}

impl Bytes {
    /// # Safety
    /// The pointer must be one that the runtime has given, and the result be used only while that may be.
    pub(crate) unsafe fn of(strided: *const Strided) -> Self {
        // SAFETY: the caller's promise.
        let Descriptor { first, layout } = unsafe { Strided::locate(strided) };
        Self { first, len: layout.shape.bytes() }
    }

    /// The bytes of one of a task's accesses.
    pub(crate) fn granted(granted: Granted<'_>, index: usize) -> Self {
        let View::Bytes(strided, _) = granted.view(index) else {
            unreachable!("the caller leaves absent neighbours out, and there are no values");
        };
        // SAFETY: PY6; the task is running.
        unsafe { Self::of(strided) }
    }
}

/// The shape and the type of an array that travels between ranks.
pub(crate) struct Form {
    pub(crate) shape: Vec<usize>,
    pub(crate) dtype: Py<numpy::PyArrayDescr>,
}

impl Form {
    pub(crate) fn empty<'py>(&self, py: Python<'py>) -> PyResult<Array<'py>> {
        static EMPTY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let empty = EMPTY.import(py, "numpy", "empty")?;
        Ok(empty.call1((&self.shape, &self.dtype))?.cast_into()?)
    }

    /// A new array that has a copy of `bytes` (PY3).
    pub(crate) fn copy_of<'py>(&self, py: Python<'py>, bytes: Bytes) -> PyResult<Array<'py>> {
        let copy = self.empty(py)?;
        assert!(bytes_in(&copy) == bytes.len, "a shared array has the size of its form");
        // SAFETY: PY6, so the bytes may be read; and the array is new and of their size.
        unsafe { data_of(&copy).copy_from_nonoverlapping(bytes.first, bytes.len) };
        Ok(copy)
    }
}

/// Writes back what [`Form::copy_of`] gave. The task must be allowed to write `bytes`.
pub(crate) fn copy_back(copy: &Array<'_>, bytes: Bytes) -> PyResult<()> {
    if bytes_in(copy) != bytes.len || !copy.is_c_contiguous() {
        let shape = copy.getattr(intern!(copy.py(), "shape"))?;
        let cause = format!("a body has resized a shared array, to {shape}");
        return Err(pyo3::exceptions::PyValueError::new_err(cause));
    }
    // SAFETY: PY6, and the task may write the bytes; the array's size and layout have just been checked.
    unsafe { bytes.first.copy_from_nonoverlapping(data_of(copy), bytes.len) };
    Ok(())
}
