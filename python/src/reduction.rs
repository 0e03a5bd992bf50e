//! Reductions whose private copies are Python objects.
//!
//! PY10. The reducer keeps what a private copy's descriptor describes, for as long as the copy lasts.

use std::borrow::{Borrow, BorrowMut};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use neardag::internal::untyped::{Descriptor, Shape, Strided};
use neardag::{AnyReduction, Submit};
use numpy::PyUntypedArray;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use rustc_hash::FxHashMap;

use crate::array::{self, Bytes};
use crate::handles::{AnyOwnedScope, Datum, bytes_of};
use crate::link::{Link, Retired};
use crate::overlap::{Lease, ViewId};
use crate::shared::SharedArray;

/// What is reduced into.
pub(crate) enum Target {
    Local { value: Py<PyAny>, address: usize, view: ViewId, _lease: Lease },
    Shared(Py<SharedArray>),
}

/// What the runtime's functions have of a reduction.
struct Reducer {
    link: Arc<Link>,
    target: Target,
    /// Makes a private copy.
    start: Py<PyAny>,
    /// Adds its second argument to its first.
    merge: Py<PyAny>,
    /// By the address that the runtime knows each by.
    copies: Mutex<FxHashMap<usize, Py<PyAny>>>,
}

/// A declared reduction. It is merged and ended once the program and all tasks have let go.
pub(crate) struct Reduction {
    pub(crate) declared: AnyReduction<'static, Strided>,
    datum: Datum,
    reducer: Arc<Reducer>,
}

/// A copy as the runtime holds it. An array's bytes are its own, since they may go to another rank.
struct PrivateCopy {
    descriptor: Descriptor,
    reducer: Arc<Reducer>,
}

impl Borrow<Strided> for PrivateCopy {
    fn borrow(&self) -> &Strided {
        // SAFETY: PY10 gives the runtime's ST1; the descriptor is borrowed with `self`.
        unsafe { &*Strided::described_by(&raw const self.descriptor) }
    }
}

impl BorrowMut<Strided> for PrivateCopy {
    fn borrow_mut(&mut self) -> &mut Strided {
        // SAFETY: PY10 gives the runtime's ST1; the descriptor is borrowed mutably with `self`.
        unsafe { &mut *Strided::described_by(&raw mut self.descriptor) }
    }
}

impl Drop for PrivateCopy {
    fn drop(&mut self) {
        let copy = self.reducer.copies().remove(&self.descriptor.first.addr());
        self.reducer.link.retire(Retired::Objects(Box::new(copy)));
    }
}

impl Reducer {
    fn copies(&self) -> MutexGuard<'_, FxHashMap<usize, Py<PyAny>>> {
        self.copies.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Calls Python for the runtime, which takes a panic as the scope's failure and prints nothing.
    fn call<R>(&self, code: impl FnOnce(Python<'_>) -> PyResult<R>) -> R {
        let attempt = |py: Python<'_>| {
            code(py).map_err(|exception| {
                _ = exception.add_note(py, "in a reduction's own function");
                self.link.note_failure(py, &exception);
                exception.to_string()
            })
        };
        let result = Python::try_attach(attempt).unwrap_or_else(|| Err("Python is exiting".into()));
        result.unwrap_or_else(|cause| std::panic::resume_unwind(Box::new(cause)))
    }

    fn new_copy(self: &Arc<Self>, py: Python<'_>) -> PyResult<PrivateCopy> {
        let copy = self.start.bind(py).call0()?;
        let (first, bytes) = match copy.cast::<PyUntypedArray>() {
            Ok(array) => (array::data_of(array), array::bytes_in(array)),
            Err(_) => (copy.as_ptr().cast(), 1),
        };
        let is_target = matches!(&self.target, Target::Local { value, .. } if value.is(&copy));
        if is_target || self.copies().insert(first.addr(), copy.clone().unbind()).is_some() {
            return Err(PyValueError::new_err(
                "a reduction's identity must make a new object each time",
            ));
        }
        let descriptor = Descriptor { first, layout: Shape::of_bytes(bytes).packed() };
        Ok(PrivateCopy { descriptor, reducer: Arc::clone(self) })
    }

    /// The target or the private copy that has these bytes, unless they are the runtime's own.
    fn value_at<'py>(&self, py: Python<'py>, bytes: Bytes) -> Option<Bound<'py, PyAny>> {
        let copy = self.copies().get(&bytes.first.addr()).map(|copy| copy.bind(py).clone());
        copy.or_else(|| match &self.target {
            Target::Local { value, address, .. } if *address == bytes.first.addr() => {
                Some(value.bind(py).clone())
            }
            _ => None,
        })
    }

    fn merge(&self, py: Python<'_>, into: Bytes, from: Bytes) -> PyResult<()> {
        let copy_of = |bytes| match &self.target {
            Target::Shared(array) => array.get().form.copy_of(py, bytes),
            Target::Local { .. } => unreachable!("only ranks bring other copies"),
        };
        let from =
            self.value_at(py, from).map_or_else(|| copy_of(from).map(Bound::into_any), Ok)?;
        if let Some(into) = self.value_at(py, into) {
            return self.merge.call1(py, (into, from)).map(drop);
        }
        let copy = copy_of(into)?;
        self.merge.call1(py, (&copy, from))?;
        array::copy_back(&copy, into)
    }
}

impl Reduction {
    /// For a shared target, `start` must give C-contiguous arrays of its size. With `lanes`, the order is fixed.
    pub(crate) fn declare(
        (s, link): (AnyOwnedScope<'_>, &Arc<Link>),
        (target, datum): (Target, Datum),
        [start, merge]: [Py<PyAny>; 2],
        lanes: Option<usize>,
    ) -> Self {
        let link = Arc::clone(link);
        let reducer = Arc::new(Reducer { link, target, start, merge, copies: Mutex::default() });
        let [starter, merger] = [(); 2].map(|()| Arc::clone(&reducer));
        let start = move || starter.call(|py| starter.new_copy(py));
        let merge = move |into: &mut Strided, from: &Strided| {
            // SAFETY: PY6; both pointers are the runtime's, for the length of this call.
            let (into, from) = unsafe { (Bytes::of(into), Bytes::of(from)) };
            merger.call(|py| merger.merge(py, into, from));
        };
        let declared = match lanes {
            None => s.reduction(bytes_of(datum), start, merge),
            Some(lanes) => s.deterministic_reduction(bytes_of(datum), lanes, start, merge),
        };
        Self { declared, datum, reducer }
    }

    pub(crate) fn link(&self) -> &Arc<Link> {
        &self.reducer.link
    }

    pub(crate) fn target(&self) -> &Target {
        &self.reducer.target
    }

    /// The private copy that a task has been granted.
    pub(crate) fn copy_at<'py>(&self, py: Python<'py>, bytes: Bytes) -> Bound<'py, PyAny> {
        self.reducer.value_at(py, bytes).expect("a contribution goes to a private copy")
    }
}

impl Drop for Reduction {
    fn drop(&mut self) {
        let kept = Box::new(Arc::clone(&self.reducer));
        // Ranks would have to end a shared one together, so it lasts as long as its scope.
        if !self.datum.is_shared() {
            self.link().retire(Retired::Reduction(self.declared, self.datum, kept));
        }
    }
}
