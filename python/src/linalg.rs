//! The dense routines, in place on Fortran-ordered arrays. `neardag.linalg` gives them SciPy's conventions.
#![forbid(unsafe_code)]

use neardag_linalg::in_place::{InPlace, Storage, Stored, StoredMut};
use neardag_linalg::{Complex, Error, Op, Scalar, Triangle};
use numpy::{Element, PyArray2, PyArrayMethods, PyUntypedArrayMethods};
use pyo3::exceptions::{PyMemoryError, PyTypeError, PyValueError};
use pyo3::prelude::*;

use crate::error::exception_for;
use crate::runtime::Runtime;

pyo3::import_exception!(numpy.linalg, LinAlgError);

/// What is to be done. A routine reads its inputs, and replaces its output.
#[derive(Clone, Copy)]
enum Routine<'a> {
    Cholesky(Triangle),
    CholeskySolve(Triangle),
    Lu,
    LuSolve(Op, &'a [usize]),
    LuInverse(&'a [usize]),
    LeastSquares(Option<f64>),
}

/// What a routine has found beside its output.
#[derive(Default)]
struct Findings {
    swaps: Vec<usize>,
    zero_pivot: Option<usize>,
    rank: usize,
}

impl Routine<'_> {
    fn run<T: Scalar>(
        self,
        dense: InPlace<'_>,
        inputs: &[Stored<'_, T>],
        output: &mut StoredMut<'_, T>,
    ) -> Result<Findings, Error> {
        let mut found = Findings::default();
        match self {
            Self::Cholesky(triangle) => dense.cholesky(triangle, output)?,
            Self::CholeskySolve(triangle) => dense.cholesky_solve(triangle, inputs[0], output)?,
            Self::Lu => {
                let lu = dense.lu(output)?;
                (found.swaps, found.zero_pivot) = (lu.swaps, lu.zero_pivot);
            }
            Self::LuSolve(op, swaps) => dense.lu_solve((op, inputs[0]), swaps, output)?,
            Self::LuInverse(swaps) => dense.lu_inverse(output, swaps)?,
            Self::LeastSquares(tolerance) => {
                found.rank = dense.least_squares(inputs[0], inputs[1], tolerance, output)?;
            }
        }
        Ok(found)
    }

    fn on_arrays<T: Scalar + Element>(
        self,
        runtime: &Runtime,
        inputs: &[&Bound<'_, PyAny>],
        output: &Bound<'_, PyArray2<T>>,
    ) -> PyResult<Findings> {
        let mut borrowed = Vec::new();
        for input in inputs {
            let input = input.cast::<PyArray2<T>>()?;
            borrowed.push((storage_of(input)?, input.try_readonly()?));
        }
        let mut stored = Vec::new();
        for (storage, input) in &borrowed {
            stored.push(storage.of(input.as_slice()?).map_err(exception_for_dense)?);
        }
        let mut values = output.try_readwrite()?;
        let changed = storage_of(output)?.of_mut(values.as_slice_mut()?);
        let mut changed = changed.map_err(exception_for_dense)?;
        let run = |rt: &neardag::Runtime| self.run(InPlace::new(rt), &stored, &mut changed);
        runtime.detached(output.py(), run)?.map_err(exception_for_dense)
    }

    fn on_any_type(
        self,
        runtime: &Runtime,
        inputs: &[&Bound<'_, PyAny>],
        output: &Bound<'_, PyAny>,
    ) -> PyResult<Findings> {
        if let Ok(output) = output.cast() {
            self.on_arrays::<f64>(runtime, inputs, output)
        } else if let Ok(output) = output.cast() {
            self.on_arrays::<f32>(runtime, inputs, output)
        } else if let Ok(output) = output.cast() {
            self.on_arrays::<Complex<f64>>(runtime, inputs, output)
        } else {
            self.on_arrays::<Complex<f32>>(runtime, inputs, output.cast()?)
        }
    }
}

fn storage_of<T: Element>(array: &Bound<'_, PyArray2<T>>) -> PyResult<Storage> {
    let &[rows, cols] = array.shape() else { unreachable!("it has two dimensions") };
    if !array.is_fortran_contiguous() {
        return Err(PyTypeError::new_err("the matrix must be in Fortran order"));
    }
    Ok(Storage::column_major((rows, cols), rows.max(1)))
}

fn exception_for_dense(error: Error) -> PyErr {
    let message = error.to_string();
    match error {
        Error::Runtime(error) => exception_for(&error),
        Error::Shape(_) | Error::Input(_) => PyValueError::new_err(message),
        Error::NoMemory(_) => PyMemoryError::new_err(message),
        _ => LinAlgError::new_err(message),
    }
}

fn triangle(lower: bool) -> Triangle {
    if lower { Triangle::Lower } else { Triangle::Upper }
}

#[pyfunction]
fn cholesky(runtime: &Runtime, a: &Bound<'_, PyAny>, lower: bool) -> PyResult<()> {
    Routine::Cholesky(triangle(lower)).on_any_type(runtime, &[], a).map(drop)
}

#[pyfunction]
fn cholesky_solve(
    runtime: &Runtime,
    factor: &Bound<'_, PyAny>,
    lower: bool,
    b: &Bound<'_, PyAny>,
) -> PyResult<()> {
    Routine::CholeskySolve(triangle(lower)).on_any_type(runtime, &[factor], b).map(drop)
}

/// Gives the swaps, and the first pivot that is zero.
#[pyfunction]
fn lu(runtime: &Runtime, a: &Bound<'_, PyAny>) -> PyResult<(Vec<usize>, Option<usize>)> {
    Routine::Lu.on_any_type(runtime, &[], a).map(|found| (found.swaps, found.zero_pivot))
}

#[pyfunction]
fn lu_solve(
    runtime: &Runtime,
    factors: &Bound<'_, PyAny>,
    swaps: Vec<usize>,
    trans: usize,
    b: &Bound<'_, PyAny>,
) -> PyResult<()> {
    let op = [Op::Plain, Op::Transposed, Op::Adjoint].get(trans).copied();
    let op = op.ok_or_else(|| PyValueError::new_err("trans must be 0, 1 or 2"))?;
    Routine::LuSolve(op, &swaps).on_any_type(runtime, &[factors], b).map(drop)
}

#[pyfunction]
fn lu_inverse(runtime: &Runtime, factors: &Bound<'_, PyAny>, swaps: Vec<usize>) -> PyResult<()> {
    Routine::LuInverse(&swaps).on_any_type(runtime, &[], factors).map(drop)
}

/// Gives the rank.
#[pyfunction]
fn least_squares(
    runtime: &Runtime,
    a: &Bound<'_, PyAny>,
    b: &Bound<'_, PyAny>,
    tolerance: Option<f64>,
    x: &Bound<'_, PyAny>,
) -> PyResult<usize> {
    Routine::LeastSquares(tolerance).on_any_type(runtime, &[a, b], x).map(|found| found.rank)
}

pub(crate) fn add_to(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(cholesky, module)?)?;
    module.add_function(wrap_pyfunction!(cholesky_solve, module)?)?;
    module.add_function(wrap_pyfunction!(lu, module)?)?;
    module.add_function(wrap_pyfunction!(lu_solve, module)?)?;
    module.add_function(wrap_pyfunction!(lu_inverse, module)?)?;
    module.add_function(wrap_pyfunction!(least_squares, module)?)
}
