//! Kernels from faer.
#![forbid(unsafe_code)]

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{LltError, cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::matmul::triangular::{self, BlockStructure};
use faer::linalg::triangular_solve::{
    solve_lower_triangular_in_place, solve_upper_triangular_in_place,
};
use faer::traits::RealField;
use faer::{Accum, MatMut, MatRef, Par};

use super::{Op, Product, Routines, Side};
use crate::Scalar;

pub(crate) struct Faer;

/// `op(values)`, which is `rows × cols`.
fn operand<T>((op, values): (Op, &[T]), rows: usize, cols: usize) -> MatRef<'_, T> {
    match op {
        Op::Plain => MatRef::from_column_major_slice(values, rows, cols),
        Op::Transposed => MatRef::from_row_major_slice(values, rows, cols),
    }
}

fn minus_one<T: Scalar>() -> T {
    T::from_f64(-1.0)
}

impl<T: Scalar + RealField> Routines<T> for Faer {
    fn gemm(&self, Product { m, n, k }: Product, a: (Op, &[T]), b: (Op, &[T]), c: &mut [T]) {
        let (a, b, c) =
            (operand(a, m, k), operand(b, k, n), MatMut::from_column_major_slice_mut(c, m, n));
        faer::linalg::matmul::matmul(c, Accum::Add, a, b, minus_one(), Par::Seq);
    }

    fn syrk(&self, Product { m, n, k }: Product, a: &[T], c: &mut [T]) {
        let (a, c) = (operand((Op::Plain, a), m, k), MatMut::from_column_major_slice_mut(c, m, n));
        let (lower, whole) = (BlockStructure::TriangularLower, BlockStructure::Rectangular);
        triangular::matmul(
            c,
            lower,
            Accum::Add,
            a,
            whole,
            a.transpose(),
            whole,
            minus_one(),
            Par::Seq,
        );
    }

    fn trsm(&self, side: Side, Product { m, n, k }: Product, (op, l): (Op, &[T]), b: &mut [T]) {
        let (l, b) = (operand((Op::Plain, l), k, k), MatMut::from_column_major_slice_mut(b, m, n));
        // `X op(L) = B` is `op(L)ᵀ Xᵀ = Bᵀ`.
        let b = if side == Side::Left { b } else { b.transpose_mut() };
        if (side == Side::Left) == (op == Op::Plain) {
            solve_lower_triangular_in_place(l, b, Par::Seq);
        } else {
            solve_upper_triangular_in_place(l.transpose(), b, Par::Seq);
        }
    }

    fn potrf(&self, order: usize, a: &mut [T]) -> Result<(), usize> {
        let a = MatMut::from_column_major_slice_mut(a, order, order);
        let needed = cholesky_in_place_scratch::<T>(order, Par::Seq, Default::default());
        let mut scratch = MemBuffer::new(needed);
        let stack = MemStack::new(&mut scratch);
        match cholesky_in_place(a, Default::default(), Par::Seq, stack, Default::default()) {
            Ok(_) => Ok(()),
            Err(LltError::NonPositivePivot { index }) => Err(index),
        }
    }
}
