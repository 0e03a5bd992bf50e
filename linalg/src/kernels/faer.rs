//! Kernels from faer.
#![forbid(unsafe_code)]

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{LltError, cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::matmul::triangular::{self, BlockStructure};
use faer::linalg::{matmul, triangular_solve as solve};
use faer::traits::ComplexField;
use faer::{Accum, Conj, MatRef, Par};

use super::view::{View, ViewMut};
use super::{Diagonal, Op, Operand, Routines, Shape, Side};
use crate::Scalar;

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
        let ((a, conj_a), (b, conj_b), c) = (operand(a), operand(b), c.matrix());
        if lower {
            let (lower, whole) = (BlockStructure::TriangularLower, BlockStructure::Rectangular);
            triangular::matmul_with_conj(
                c,
                lower,
                Accum::Add,
                a,
                whole,
                conj_a,
                b,
                whole,
                conj_b,
                alpha,
                Par::Seq,
            );
        } else {
            matmul::matmul_with_conj(c, Accum::Add, a, conj_a, b, conj_b, alpha, Par::Seq);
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
