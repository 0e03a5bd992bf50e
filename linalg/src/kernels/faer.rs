//! Kernels from faer.
#![forbid(unsafe_code)]

use std::ops::Range;

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{LltError, cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::matmul::matmul_with_conj;
use faer::linalg::triangular_solve as solve;
use faer::traits::ComplexField;
use faer::{Accum, Conj, MatMut, MatRef, Par};

use super::view::{View, ViewMut};
use super::{Diagonal, Op, Operand, Routines, Shape, Side};
use crate::Scalar;

/// A triangle is updated so many columns at a time.
const STRIP: usize = 16;

pub(crate) struct Faer;

fn operand<T>((op, view): Operand<'_, T>) -> (MatRef<'_, T>, Conj) {
    let conjugate = if op == Op::Adjoint { Conj::Yes } else { Conj::No };
    (if op == Op::Plain { view.matrix() } else { view.matrix().transpose() }, conjugate)
}

impl<T: Scalar + ComplexField> Routines<T> for Faer {
    fn multiply(
        &self,
        alpha: T,
        a: Operand<'_, T>,
        b: Operand<'_, T>,
        c: ViewMut<'_, T>,
        lower: bool,
    ) {
        let ((a, conj_a), (b, conj_b), mut c) = (operand(a), operand(b), c.matrix());
        let add = |c: MatMut<'_, T>, rows, cols| {
            let (a, b) = (a.get::<Range<_>, _>(rows, ..), b.get::<_, Range<_>>(.., cols));
            matmul_with_conj(c, Accum::Add, a, conj_a, b, conj_b, alpha, Par::Seq);
        };
        let (rows, cols) = c.shape();
        if !lower {
            return add(c, 0..rows, 0..cols);
        }
        // faer 0.24's own product into a triangle gives wrong entries for complex types.
        for strip in (0..cols).step_by(STRIP).map(|first| first..cols.min(first + STRIP)) {
            let mut square = [T::default(); STRIP * STRIP];
            let mut square = MatMut::from_column_major_slice_mut(
                &mut square[..strip.len().pow(2)],
                strip.len(),
                strip.len(),
            );
            let mut corner = c.as_mut().get_mut(strip.clone(), strip.clone());
            square.copy_from_triangular_lower(corner.as_ref());
            add(square.as_mut(), strip.clone(), strip.clone());
            corner.copy_from_triangular_lower(square.as_ref());
            add(c.as_mut().get_mut(strip.end.., strip.clone()), strip.end..rows, strip);
        }
    }

    fn solve(&self, shape: Shape, a: View<'_, T>, b: ViewMut<'_, T>) {
        let ((a, conjugate), b) = (operand((shape.op, a)), b.matrix());
        // `X A = B` is `Aᵀ Xᵀ = Bᵀ`.
        let (a, b) =
            if shape.side == Side::Left { (a, b) } else { (a.transpose(), b.transpose_mut()) };
        let solve = match (shape.acts_as_lower(), shape.diagonal) {
            (true, Diagonal::Stored) => solve::solve_lower_triangular_in_place_with_conj,
            (true, Diagonal::Unit) => solve::solve_unit_lower_triangular_in_place_with_conj,
            (false, Diagonal::Stored) => solve::solve_upper_triangular_in_place_with_conj,
            (false, Diagonal::Unit) => solve::solve_unit_upper_triangular_in_place_with_conj,
        };
        solve(a, conjugate, b, Par::Seq);
    }

    fn cholesky(&self, a: ViewMut<'_, T>) -> Result<(), usize> {
        let needed = cholesky_in_place_scratch::<T>(a.rows, Par::Seq, Default::default());
        let mut scratch = MemBuffer::new(needed);
        let stack = MemStack::new(&mut scratch);
        match cholesky_in_place(a.matrix(), Default::default(), Par::Seq, stack, Default::default())
        {
            Ok(_) => Ok(()),
            Err(LltError::NonPositivePivot { index }) => Err(index),
        }
    }
}
