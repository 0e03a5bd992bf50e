//! What the factorisations of a tall panel share. Each halves its columns again and again, so that most of the work
//! is in products, whose rows idle workers may take.
#![forbid(unsafe_code)]

use super::options::{Op, Pattern};
use super::parallel::in_row_blocks;
use super::right_operand::RightOperand;
use super::set::Kernels;
use super::view::{View, ViewMut};
use crate::Scalar;

/// A product with fewer columns than this is left to the library, which does not pack it.
const PACKS_FROM_COLS: usize = 24;

/// `c -= a b`, for a tall `a` and `c`.
pub(super) fn subtract_tall<T: Scalar>(
    kernels: Kernels<T>,
    a: View<'_, T>,
    b: View<'_, T>,
    c: ViewMut<'_, T>,
) {
    let packing = kernels.packing.filter(|_| c.cols >= PACKS_FROM_COLS);
    let right = RightOperand::new(packing, T::from_f64(-1.0), (Op::Plain, b));
    in_row_blocks(c, 0, b.rows * b.cols, &|top, c| {
        right.add(kernels, (Op::Plain, a.part((top, 0), (c.rows, a.cols))), c, Pattern::FULL);
    });
}

/// Where to cut `count` columns, so that the kernels' registers divide the first part.
pub(super) fn half(count: usize) -> usize {
    match count {
        48.. => (count / 2).next_multiple_of(24),
        16.. => (count / 2).next_multiple_of(8),
        _ => count / 2,
    }
}
