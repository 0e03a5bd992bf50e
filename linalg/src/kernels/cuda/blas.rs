//! Products and triangular solves, from cuBLAS.

use cudarc::cublas::sys::{
    self, cublasDiagType_t, cublasFillMode_t, cublasOperation_t, cublasSideMode_t,
};
use neardag::device::Error;

use super::libraries::{Cuda, check_blas};
use super::matrix::{Matrix, int};
use super::precision::{Precision, by_precision};
use crate::Complex;
use crate::kernels::options::{Diagonal, Equation, Op, Side, Triangle};

/// A matrix, and how it enters a product.
type Operand = (Op, Matrix);

fn fill_mode(triangle: Triangle) -> cublasFillMode_t {
    match triangle {
        Triangle::Lower => cublasFillMode_t::CUBLAS_FILL_MODE_LOWER,
        Triangle::Upper => cublasFillMode_t::CUBLAS_FILL_MODE_UPPER,
    }
}

/// The side and the diagonal of a form, once the triangle `a` has been found to fit beside `b`.
fn side_and_diagonal(form: Equation, a: Matrix, b: Matrix) -> (cublasSideMode_t, cublasDiagType_t) {
    let (side, order) = match form.side {
        Side::Left => (cublasSideMode_t::CUBLAS_SIDE_LEFT, b.rows),
        Side::Right => (cublasSideMode_t::CUBLAS_SIDE_RIGHT, b.cols),
    };
    assert_eq!((a.rows, a.cols), (order, order), "a triangle does not fit its other operand");
    match form.diagonal {
        Diagonal::Stored => (side, cublasDiagType_t::CUBLAS_DIAG_NON_UNIT),
        Diagonal::Unit => (side, cublasDiagType_t::CUBLAS_DIAG_UNIT),
    }
}

impl Cuda<'_, '_> {
    fn operation(&self, op: Op) -> cublasOperation_t {
        match op {
            Op::Plain => cublasOperation_t::CUBLAS_OP_N,
            Op::Adjoint if self.precision.is_complex() => cublasOperation_t::CUBLAS_OP_C,
            Op::Transposed | Op::Adjoint => cublasOperation_t::CUBLAS_OP_T,
        }
    }

    /// `c += alpha op(a) op(b)`. If only a triangle of `c` is `written`, that is Hermitian, and one operand
    /// must be plain and the other an adjoint.
    pub(crate) fn multiply(
        &self,
        alpha: Complex<f64>,
        (op_a, a): Operand,
        (op_b, b): Operand,
        c: Matrix,
        written: Option<Triangle>,
    ) -> Result<(), Error> {
        let (rows, terms) = op_a.apply((a.rows, a.cols));
        assert!(
            rows == c.rows && op_b.apply((b.rows, b.cols)) == (terms, c.cols),
            "operands do not fit"
        );
        let alpha = self.precision.store(alpha);
        let one = self.precision.store(1.0);
        let Some(triangle) = written else {
            // SAFETY: K1 and K2; the sizes fit, and the scalars are read before the call returns.
            #[rustfmt::skip]
            let status = unsafe { by_precision!(
                self.precision,
                [sys::cublasSgemm_v2, sys::cublasDgemm_v2, sys::cublasCgemm_v2, sys::cublasZgemm_v2],
                self.blas, self.operation(op_a), self.operation(op_b), int(c.rows), int(c.cols), int(terms),
                alpha.pointer(), a.pointer(), int(a.stride), b.pointer(), int(b.stride),
                one.pointer(), c.pointer(), int(c.stride),
            ) };
            return check_blas(status, "gemm");
        };
        assert!(
            c.rows == c.cols
                && matches!([op_a, op_b], [Op::Plain, Op::Adjoint] | [Op::Adjoint, Op::Plain])
        );
        // SAFETY: K1 and K2; the sizes fit, and the scalars are read before the call returns.
        #[rustfmt::skip]
        let status = unsafe { by_precision!(
            self.precision,
            [sys::cublasSsyrkx, sys::cublasDsyrkx, sys::cublasCherkx, sys::cublasZherkx],
            self.blas, fill_mode(triangle), self.operation(op_a), int(c.rows), int(terms),
            alpha.pointer(), a.pointer(), int(a.stride), b.pointer(), int(b.stride),
            one.pointer(), c.pointer(), int(c.stride),
        ) };
        check_blas(status, "syrkx")
    }

    /// Solves an equation with a triangle of `a`. The solution replaces `b`.
    pub(crate) fn solve(&self, equation: Equation, a: Matrix, b: Matrix) -> Result<(), Error> {
        let (side, diagonal) = side_and_diagonal(equation, a, b);
        let one = self.precision.store(1.0);
        // SAFETY: K1 and K2; the sizes fit, and the scalar is read before the call returns.
        #[rustfmt::skip]
        let status = unsafe { by_precision!(
            self.precision,
            [sys::cublasStrsm_v2, sys::cublasDtrsm_v2, sys::cublasCtrsm_v2, sys::cublasZtrsm_v2],
            self.blas, side, fill_mode(equation.triangle), self.operation(equation.op), diagonal,
            int(b.rows), int(b.cols), one.pointer(), a.pointer(), int(a.stride), b.pointer(), int(b.stride),
        ) };
        check_blas(status, "trsm")
    }

    /// `b = op(A) b`, or `b = b op(A)`, for a triangle of `a`.
    pub(crate) fn multiply_by_triangle(
        &self,
        form: Equation,
        a: Matrix,
        b: Matrix,
    ) -> Result<(), Error> {
        let (side, diagonal) = side_and_diagonal(form, a, b);
        let one = self.precision.store(1.0);
        // SAFETY: K1 and K2; the sizes fit, and the scalar is read before the call returns. cuBLAS works in place if
        // its result is its second operand.
        #[rustfmt::skip]
        let status = unsafe { by_precision!(
            self.precision,
            [sys::cublasStrmm_v2, sys::cublasDtrmm_v2, sys::cublasCtrmm_v2, sys::cublasZtrmm_v2],
            self.blas, side, fill_mode(form.triangle), self.operation(form.op), diagonal,
            int(b.rows), int(b.cols), one.pointer(), a.pointer(), int(a.stride),
            b.pointer(), int(b.stride), b.pointer(), int(b.stride),
        ) };
        check_blas(status, "trmm")
    }
}
