//! The steps of a Cholesky factorisation, for the benchmarks' peers, which order them themselves.
//!
//! A tile is a column-major slice with no gaps. Each function panics if the lengths do not fit
//! together. Outside a scope, OpenBLAS's kernels use as many threads as the host has set.
#![forbid(unsafe_code)]

use super::options::{Equation, Op};
use super::set::Kernels;
use super::view::{View, ViewMut};
use crate::Scalar;

/// `c -= a bᴴ`, where `c` has `rows` rows.
pub fn gemm<T: Scalar>(kernels: Kernels<T>, rows: usize, a: &[T], b: &[T], c: &mut [T]) {
    let c = ViewMut::of(c, rows);
    kernels.subtract((Op::Plain, View::of(a, rows)), (Op::Adjoint, View::of(b, c.cols)), c);
}

/// `c -= a aᴴ` in the lower triangle of `c`, whose order is `order`.
pub fn syrk<T: Scalar>(kernels: Kernels<T>, order: usize, a: &[T], c: &mut [T]) {
    kernels.subtract_square(View::of(a, order), ViewMut::of(c, order));
}

/// Solves `X Lᴴ = B` in place of `b`, which has `rows` rows.
pub fn trsm<T: Scalar>(kernels: Kernels<T>, rows: usize, l: &[T], b: &mut [T]) {
    let b = ViewMut::of(b, rows);
    kernels.solve(Equation::CHOLESKY, View::of(l, b.cols), b);
}

/// Factors the lower triangle of `a`, whose order is `order`, as `L Lᴴ`.
///
/// # Errors
/// The row, from zero, of the first pivot that is not positive and finite.
pub fn potrf<T: Scalar>(kernels: Kernels<T>, order: usize, a: &mut [T]) -> Result<(), usize> {
    kernels.cholesky(ViewMut::of(a, order))
}
