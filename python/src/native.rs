//! Bodies that are C functions, which are called with no GIL.
//!
//! NA1. On Linux for x86-64 and AArch64, integers and pointers take one sequence of registers and then of
//!      stack words, and the first eight floating-point numbers take registers of their own. The caller cleans
//!      the stack. So any function with such parameters can be called as one that has more of each kind.

use std::ffi::c_int;
use std::sync::Arc;

use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::{PyOverflowError, PyTypeError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyCFunction, PyFunction};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::array;
use crate::grid::{Grid, Member};
use crate::origin::lasting_name;
use crate::parameter::{Occasion, Parameter};
use crate::reduction::Target;
use crate::shared::SharedArray;

const MOST_WORDS: usize = 16;
const MOST_FLOATS: usize = 8;

/// The type of one of a function's parameters.
enum Kind {
    Pointer(Pointee),
    Integer(std::ops::RangeInclusive<i128>),
    Float,
    Double,
}

/// What a pointer points to.
struct Pointee {
    /// `None` for `void *`.
    dtype: Option<Py<PyArrayDescr>>,
    /// Raises an exception for an array whose flags or shape do not suit.
    check: Option<Py<PyAny>>,
}

/// What `neardag._functions.describe` has found out about a function.
pub(crate) struct Signature {
    address: usize,
    kinds: Vec<Kind>,
    returns_status: bool,
    pub(crate) name: &'static str,
}

/// What a scope knows of its bodies. Each entry holds the object whose address is its key.
#[derive(Default)]
pub(crate) struct Signatures {
    native: FxHashMap<usize, (Py<PyAny>, Arc<Signature>)>,
    python_types: FxHashMap<usize, Py<PyAny>>,
}

/// As `Parameter` and `Description` in `neardag._functions`.
type ParameterDescription<'py> = (bool, Option<Bound<'py, PyArrayDescr>>, Option<Py<PyAny>>);
type Description<'py> = (usize, String, bool, Vec<ParameterDescription<'py>>);

impl Signatures {
    /// `None` for a Python callable.
    pub(crate) fn of(&mut self, body: &Bound<'_, PyAny>) -> PyResult<Option<Arc<Signature>>> {
        static DESCRIBE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        if body.is_exact_instance_of::<PyFunction>()
            || body.is_instance_of::<PyCFunction>()
            || self.python_types.contains_key(&body.get_type_ptr().addr())
        {
            return Ok(None);
        }
        if let Some((_, signature)) = self.native.get(&body.as_ptr().addr()) {
            return Ok(Some(Arc::clone(signature)));
        }
        let describe = DESCRIBE.import(body.py(), "neardag._functions", "describe")?;
        let Some(description) = describe.call1((body,))?.extract::<Option<Description<'_>>>()?
        else {
            self.python_types
                .insert(body.get_type_ptr().addr(), body.get_type().into_any().unbind());
            return Ok(None);
        };
        let signature = Arc::new(Signature::new(description)?);
        self.native.insert(body.as_ptr().addr(), (body.clone().unbind(), Arc::clone(&signature)));
        Ok(Some(signature))
    }
}

impl Signature {
    fn new((address, name, returns_status, parameters): Description<'_>) -> PyResult<Self> {
        let kind = |(is_pointer, dtype, check): ParameterDescription<'_>| {
            let Some(number) = dtype.as_ref().filter(|_| !is_pointer) else {
                return Kind::Pointer(Pointee { dtype: dtype.map(Bound::unbind), check });
            };
            match (number.kind(), 8 * number.itemsize()) {
                (b'f', 32) => Kind::Float,
                (b'f', _) => Kind::Double,
                (b'i', bits) => Kind::Integer(-(1 << (bits - 1))..=(1 << (bits - 1)) - 1),
                (_, bits) => Kind::Integer(0..=(1 << bits) - 1),
            }
        };
        let kinds: Vec<_> = parameters.into_iter().map(kind).collect();
        let floats = kinds.iter().filter(|own| matches!(own, Kind::Float | Kind::Double)).count();
        if floats > MOST_FLOATS || kinds.len() - floats > MOST_WORDS {
            return Err(PyTypeError::new_err(format!(
                "a native body can have {MOST_WORDS} integers and pointers, and {MOST_FLOATS} floating-point numbers"
            )));
        }
        Ok(Self { address, kinds, returns_status, name: lasting_name(&name) })
    }
}

/// A call whose arguments have been checked, and converted as far as they are known.
pub(crate) struct NativeCall {
    pub(crate) signature: Arc<Signature>,
    words: [usize; MOST_WORDS],
    floats: [f64; MOST_FLOATS],
    /// The place among the words, and among the parameters, of each argument that only a run knows.
    late: SmallVec<[(u8, u8); 8]>,
}

impl Pointee {
    /// The address of an array that suits. One that stands for its private copies may have gaps.
    fn check_array(&self, value: &Bound<'_, PyAny>, is_copied: bool) -> PyResult<usize> {
        let Ok(array) = value.cast::<PyUntypedArray>() else {
            let kind = value.get_type().name()?;
            return Err(PyTypeError::new_err(format!(
                "a pointer takes an array or None, and not {kind}"
            )));
        };
        self.check_type(&array.dtype())?;
        if self.dtype.is_some() && !is_copied && !(array.is_contiguous() && array.is_aligned()) {
            return Err(PyTypeError::new_err(
                "the array has gaps or is not aligned; a function that knows its strides can take it as void *",
            ));
        }
        if let Some(check) = &self.check {
            check.call1(value.py(), (array,))?;
        }
        Ok(array::data_of(array).expose_provenance())
    }

    fn check_type(&self, dtype: &Bound<'_, PyArrayDescr>) -> PyResult<()> {
        match self.dtype.as_ref().map(|own| own.bind(dtype.py())) {
            Some(wanted) if !dtype.is_equiv_to(wanted) => Err(PyTypeError::new_err(format!(
                "the function takes a pointer to {wanted}, and the array has {dtype}"
            ))),
            _ if dtype.has_object() => Err(PyTypeError::new_err("the array has Python objects")),
            _ => Ok(()),
        }
    }

    fn check_shared(&self, py: Python<'_>, SharedArray { form, .. }: &SharedArray) -> PyResult<()> {
        match self.check {
            Some(_) => self.check_array(form.empty(py)?.as_any(), false).map(drop),
            None => self.check_type(form.dtype.bind(py)),
        }
    }

    fn check_grid(&self, py: Python<'_>, Grid { members, suited_type, .. }: &Grid) -> PyResult<()> {
        let suits =
            |suited| self.check.is_none() && self.dtype.as_ref().is_none_or(|own| own.is(suited));
        if suited_type.get().is_some_and(suits) {
            return Ok(());
        }
        for member in members {
            match member {
                Member::Local { value, .. } => self.check_array(value.bind(py), false).map(drop)?,
                Member::Shared(array) => self.check_shared(py, array.get())?,
            }
        }
        if let Some(dtype) = &self.dtype {
            _ = suited_type.set(dtype.clone_ref(py));
        }
        Ok(())
    }
}

/// The word for an argument, or `None` if only a run knows it.
fn word_for(py: Python<'_>, parameter: &Parameter, kind: &Kind) -> PyResult<Option<usize>> {
    match (kind, parameter) {
        (Kind::Pointer(_), Parameter::Value(value)) if value.is_none(py) => Ok(Some(0)),
        (Kind::Pointer(to), Parameter::Value(value)) => {
            to.check_array(value.bind(py), false).map(Some)
        }
        (Kind::Pointer(to), Parameter::Shared { array, .. }) => {
            to.check_shared(py, array.get()).map(|()| None)
        }
        (Kind::Pointer(to), Parameter::Reduction { reduction, .. }) => match reduction.target() {
            Target::Local { value, .. } => to.check_array(value.bind(py), true).map(|_| None),
            Target::Shared(array) => to.check_shared(py, array.get()).map(|()| None),
        },
        (Kind::Pointer(to), Parameter::Member { projection, .. }) => {
            to.check_grid(py, projection.get().grid.get()).map(|()| None)
        }
        (Kind::Integer(range), Parameter::Value(value)) => match value.extract::<i128>(py)? {
            number if range.contains(&number) => Ok(Some(number as usize)),
            number => Err(PyOverflowError::new_err(format!("{number} does not fit its parameter"))),
        },
        (Kind::Integer(_), Parameter::Coordinate(_) | Parameter::Iteration) => Ok(None),
        _ => Err(unsuitable()),
    }
}

fn unsuitable() -> PyErr {
    PyTypeError::new_err(
        "a native body takes arrays for its pointers and numbers for the rest, and no future or list",
    )
}

impl NativeCall {
    pub(crate) fn new(
        py: Python<'_>,
        signature: Arc<Signature>,
        parameters: &[Parameter],
    ) -> PyResult<Self> {
        let Signature { kinds, name, .. } = &*signature;
        if parameters.len() != kinds.len() {
            let wanted = kinds.len();
            let given = parameters.len();
            return Err(PyTypeError::new_err(format!(
                "{name} takes {wanted} arguments, and not {given}"
            )));
        }
        let mut words = [0; MOST_WORDS];
        let mut floats = [0.0; MOST_FLOATS];
        let mut late = SmallVec::new();
        let mut next_word = 0;
        let mut next_float = 0;
        for (index, (parameter, kind)) in parameters.iter().zip(kinds).enumerate() {
            let mut convert = || -> PyResult<()> {
                if let Kind::Float | Kind::Double = kind {
                    let Parameter::Value(value) = parameter else { return Err(unsuitable()) };
                    let number: f64 = value.extract(py)?;
                    // A `float` lies in the low half of its register.
                    let narrow = f64::from_bits((number as f32).to_bits().into());
                    floats[next_float] = if matches!(kind, Kind::Float) { narrow } else { number };
                    next_float += 1;
                    return Ok(());
                }
                match word_for(py, parameter, kind)? {
                    Some(word) => words[next_word] = word,
                    None => late.push((next_word as u8, index as u8)),
                }
                next_word += 1;
                Ok(())
            };
            if let Err(error) = convert() {
                _ = error.add_note(py, format!("in argument {index} of {name}"));
                return Err(error);
            }
        }
        Ok(Self { signature, words, floats, late })
    }

    /// Calls the function, and gives its status: zero if it returns none.
    #[inline]
    pub(crate) fn run(&self, parameters: &[Parameter], occasion: Occasion<'_>) -> c_int {
        let mut words = self.words;
        for &(place, index) in &self.late {
            words[usize::from(place)] = match &parameters[usize::from(index)] {
                Parameter::Shared { index, .. } | Parameter::Reduction { index, .. } => {
                    occasion.whole(*index).first.expose_provenance()
                }
                Parameter::Member { projection, index } => match projection
                    .get()
                    .member_at(occasion.point)
                {
                    None => 0,
                    Some(Member::Local { address, .. }) => *address,
                    Some(Member::Shared(_)) => occasion.member(*index).first.expose_provenance(),
                },
                Parameter::Coordinate(axis) => occasion.point[*axis],
                Parameter::Iteration => occasion.iteration as usize,
                _ => unreachable!("`word_for` leaves no other kind to a run"),
            };
        }
        // SAFETY: NA1 and PY2. The program answers for its function, and for the types that it has declared.
        let status = unsafe { call(self.signature.address, words, self.floats) };
        if self.signature.returns_status { status } else { 0 }
    }
}

#[rustfmt::skip]
unsafe fn call(address: usize, w: [usize; MOST_WORDS], f: [f64; MOST_FLOATS]) -> c_int {
    type Function = unsafe extern "C" fn(
        usize, usize, usize, usize, usize, usize, usize, usize,
        usize, usize, usize, usize, usize, usize, usize, usize,
        f64, f64, f64, f64, f64, f64, f64, f64,
    ) -> c_int;
    const _: () = assert!(cfg!(any(target_arch = "x86_64", target_arch = "aarch64")), "NA1");
    // SAFETY: NA1; the program answers for its function, and for the types that it has declared.
    unsafe {
        std::mem::transmute::<*const (), Function>(std::ptr::with_exposed_provenance(address))(
            w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7],
            w[8], w[9], w[10], w[11], w[12], w[13], w[14], w[15],
            f[0], f[1], f[2], f[3], f[4], f[5], f[6], f[7],
        )
    }
}
