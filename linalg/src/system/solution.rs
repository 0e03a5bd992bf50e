//! What a solve gives back.

use super::method::Method;
use crate::{Error, Scalar, TiledMatrix};

/// A [residual](crate::residual) passes below this, as in LAPACK's and HPL's own tests.
pub const RESIDUAL_LIMIT: f64 = 16.0;

/// A system's solution, and how it was found.
#[derive(Debug)]
#[non_exhaustive]
pub struct Solution<T: Scalar> {
    /// `X` is the first rows of this matrix, as many as `A` has columns.
    pub x: TiledMatrix<T>,
    /// The method that gave the solution.
    pub method: Method,
    /// For a square matrix, why the method before this one was passed over: Cholesky for LU, or LU for QR.
    pub passed_over: Option<Error>,
    /// What the factorisation took.
    pub seconds: f64,
    /// The scaled system's [`residual`](crate::residual). It is NaN if `X` is beyond the range of `T`.
    pub residual: f64,
    /// For a square matrix, the natural logarithm of the determinant's absolute value.
    pub log_abs_det: Option<f64>,
    /// An estimate of the condition number in the 1-norm, once rows and columns have been scaled as for
    /// the factorisation. If the matrix is not square, it is that of the factor `R`.
    pub condition: f64,
    /// About how many decimal digits are right in the largest entries of each column of `X`. It allows
    /// for the condition, the scaling and underflow, and is usually too low rather than too high.
    pub digits: f64,
}
