//! The dense solvers, on column-major arrays.

use std::ffi::{c_int, c_void};

use neardag::Runtime;
use neardag_linalg::system::{Method, RESIDUAL_LIMIT, Solution, Source, System, tile_for};
use neardag_linalg::{self as linalg, Backend, Complex, Kernels, Scalar};

use crate::enter::check_unlent;
use crate::loans::Intent;
use crate::runtime::find;
use crate::status::{
    Failure, NEARDAG_MATRIX, NEARDAG_NO_MEMORY, Result, checked_slice, entry_point, misuse,
    required,
};
use crate::types::neardag_runtime;

/// `float`.
pub const NEARDAG_FLOAT: c_int = 1;
/// `double`.
pub const NEARDAG_DOUBLE: c_int = 2;
/// Pairs of `float`, as `float _Complex` is.
pub const NEARDAG_COMPLEX_FLOAT: c_int = 3;
/// Pairs of `double`.
pub const NEARDAG_COMPLEX_DOUBLE: c_int = 4;

/// Cholesky if the matrix is Hermitian and that succeeds; else LU; and QR if it is not square, or pivot growth spoils LU.
pub const NEARDAG_ANY_METHOD: c_int = 0;
/// For a Hermitian positive definite matrix. Both its triangles must be there.
pub const NEARDAG_CHOLESKY: c_int = 1;
/// For a square matrix.
pub const NEARDAG_LU: c_int = 2;
/// For any matrix: the least squares of a tall system, and the least solution of a wide one.
pub const NEARDAG_QR: c_int = 3;

/// How a system was solved.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct neardag_solution {
    /// The method that was taken.
    pub method: c_int,
    /// The scaled residual, which is below 16.
    pub residual: f64,
    /// The logarithm of the determinant's absolute value; NaN unless the matrix is square.
    pub log_abs_det: f64,
    /// What the factorisation took.
    pub seconds: f64,
    /// Private. `neardag_accuracy` reads more from it.
    pub reserved: [u64; 8],
}

/// The words of a solution's `reserved` that hold the bits of its condition number and of its digits.
const CONDITION_WORD: usize = 0;
const DIGITS_WORD: usize = 1;

const METHODS: [(c_int, Method); 3] =
    [(NEARDAG_CHOLESKY, Method::Cholesky), (NEARDAG_LU, Method::Lu), (NEARDAG_QR, Method::Qr)];

/// The method that a code names, or `None` for any.
pub(crate) fn method_of(code: c_int) -> Result<Option<Method>> {
    let method = METHODS.iter().find(|own| own.0 == code).map(|own| own.1);
    if method.is_none() && code != NEARDAG_ANY_METHOD {
        return Err(misuse(format!("there is no method {code}")));
    }
    Ok(method)
}

pub(crate) fn no_such_scalar(code: c_int) -> Failure {
    misuse(format!("{code} is no type of scalar"))
}

/// A column-major array.
#[derive(Clone, Copy)]
struct Array {
    start: *const c_void,
    /// The distance between columns, in values.
    leading: usize,
}

impl Array {
    /// The values that a `rows` by `cols` matrix spans. `name` is for messages.
    fn checked<T>(self, rows: usize, cols: usize, name: &str) -> Result<*mut [T]> {
        debug_assert!(cols > 0);
        if self.leading < rows || !self.start.cast::<T>().is_aligned() {
            return Err(misuse(format!(
                "{name} needs {rows} rows and aligned values, and its leading dimension is {}",
                self.leading
            )));
        }
        checked_slice(
            self.start.cast(),
            (cols - 1).saturating_mul(self.leading).saturating_add(rows),
            name,
        )
    }
}

impl From<linalg::Error> for Failure {
    fn from(error: linalg::Error) -> Self {
        match error {
            linalg::Error::Runtime(error) => error.into(),
            linalg::Error::Shape(_) => misuse(error),
            linalg::Error::NoMemory(_) => Self::new(NEARDAG_NO_MEMORY, error),
            _ => Self::new(NEARDAG_MATRIX, error),
        }
    }
}

unsafe fn solve<T: Scalar>(
    rt: &Runtime,
    method: Option<Method>,
    [rows, cols, sides]: [usize; 3],
    a: Array,
    b: Array,
) -> Result<neardag_solution> {
    let matrix = a.checked::<T>(rows, cols, "a")?;
    let right = b.checked::<T>(rows.max(cols), sides, "b")?;
    check_unlent(a.start, matrix.len() * size_of::<T>(), Intent::Read)?;
    check_unlent(b.start, right.len() * size_of::<T>(), Intent::Write)?;
    let tile = tile_for::<T>(method, [rows, cols, sides], rt.workers());
    let solution = {
        // SAFETY: F1; nothing writes `a` in this block.
        let matrix = unsafe { &*matrix };
        // SAFETY: F1; nothing writes `b` in this block.
        let right = unsafe { &*right };
        let lda = a.leading;
        let ldb = b.leading;
        let of_a = |row: usize, col: usize| matrix[col * lda + row].to_complex();
        let of_b = |row: usize, col: usize| right[col * ldb + row].to_complex();
        let mut system = System::new(Source::Function(&of_a, "a"), rows, cols, tile);
        system.method = method;
        system.rhs = Some((Source::Function(&of_b, "b"), sides));
        system.solve(rt, Kernels::<T>::new(Backend::Auto, tile)?)?
    };
    if solution.residual.is_nan() {
        let cause = "the solution overflows or underflows; scale the system";
        return Err(Failure::new(NEARDAG_MATRIX, cause));
    }
    if solution.residual >= RESIDUAL_LIMIT {
        let Solution { residual, method, .. } = solution;
        let advice =
            if method == Method::Lu { "; against pivot growth, use NEARDAG_QR" } else { "" };
        let cause =
            format!("the residual is {residual:.2e}, so the solution is not to be trusted{advice}");
        return Err(Failure::new(NEARDAG_MATRIX, cause));
    }
    for ((row, col), value) in solution.x.entries().filter(|&((row, _), _)| row < cols) {
        // SAFETY: F1; the array has been checked for that many rows.
        unsafe { (*right)[col * b.leading + row] = value };
    }
    let method = METHODS
        .iter()
        .find(|(_, method)| *method == solution.method)
        .map_or(NEARDAG_ANY_METHOD, |(code, _)| *code);
    let mut reserved = [0; 8];
    reserved[CONDITION_WORD] = solution.condition.to_bits();
    reserved[DIGITS_WORD] = solution.digits.to_bits();
    Ok(neardag_solution {
        method,
        residual: solution.residual,
        log_abs_det: solution.log_abs_det.unwrap_or(f64::NAN),
        seconds: solution.seconds,
        reserved,
    })
}

/// Solves `A X = B` in this process, and checks the answer. `a` is `rows` by `cols`, and is left as it is. `b` has
/// `sides` columns, and room for the larger of `rows` and `cols` in each: on success `X` replaces it, and otherwise it is unchanged.
/// `lda` and `ldb` are the leading dimensions, in values. `solution` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_solve(
    runtime: *mut neardag_runtime,
    scalar: c_int,
    method: c_int,
    rows: usize,
    cols: usize,
    sides: usize,
    a: *const c_void,
    lda: usize,
    b: *mut c_void,
    ldb: usize,
    solution: *mut neardag_solution,
) -> c_int {
    entry_point(|| {
        let solve = match scalar {
            NEARDAG_FLOAT => solve::<f32>,
            NEARDAG_DOUBLE => solve::<f64>,
            NEARDAG_COMPLEX_FLOAT => solve::<Complex<f32>>,
            NEARDAG_COMPLEX_DOUBLE => solve::<Complex<f64>>,
            _ => return Err(no_such_scalar(scalar)),
        };
        let chosen = method_of(method)?;
        if [rows, cols, sides].contains(&0) {
            return Err(misuse(format!(
                "method {method} cannot solve a {rows} x {cols} system for {sides} right-hand sides"
            )));
        }
        let a = Array { start: a, leading: lda };
        let b = Array { start: b, leading: ldb };
        // SAFETY: F1.
        unsafe {
            let solved = solve(&*find(runtime)?, chosen, [rows, cols, sides], a, b)?;
            if !solution.is_null() {
                solution.write(solved);
            }
        }
        Ok(())
    })
}

/// Says how far the answer of `neardag_solve` can be trusted. `condition` gets an estimate of the condition number in the
/// 1-norm, once rows and columns have been scaled. `digits` gets about how many decimal digits of the answer's largest
/// entries are right; warn if they are few. Either may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_accuracy(
    solution: *const neardag_solution,
    condition: *mut f64,
    digits: *mut f64,
) -> c_int {
    entry_point(|| {
        // SAFETY: F1.
        let words = unsafe { required(solution, "the solution") }?.reserved;
        if words[CONDITION_WORD] == 0 {
            return Err(misuse("no call of neardag_solve has filled this solution"));
        }
        for (output, word) in [(condition, CONDITION_WORD), (digits, DIGITS_WORD)] {
            if !output.is_null() {
                // SAFETY: F1.
                unsafe { output.write(f64::from_bits(words[word])) };
            }
        }
        Ok(())
    })
}
