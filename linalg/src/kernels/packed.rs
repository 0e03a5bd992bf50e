//! Products and solves of whole tiles, by `slivers` and the kernels in `micro`.
#![forbid(unsafe_code)]

use super::columns::{entry, is_usable, reciprocal};
use super::lanes::Lanes;
use super::micro::{PackedProduct, PackedSolve, block_bytes};
use super::options::{Diagonal, Equation, Op, Pattern, Side};
use super::slivers::{Pack, Unpack, packed_len};
use super::view::{Operand, View, ViewMut, part_of, size_of_operand};
use super::workspace::{Temporary, Workspace};
use crate::scalar::compiled_once;

/// Packing does not pay for a product with fewer columns than this.
pub(crate) const NARROW: usize = 6;

/// Products and solves on packed tiles.
pub(crate) trait Packing<T>: Send + Sync {
    /// How many values a left operand of this size has when it is packed.
    fn left_len(&self, rows: usize, terms: usize) -> usize;

    /// Packs a left operand into a slice of at least [`left_len`](Self::left_len) values.
    fn pack_left(&self, a: Operand<'_, T>, into: &mut [T]);

    /// Packs `alpha b` as a right operand.
    fn pack_right(&self, alpha: T, b: Operand<'_, T>) -> PackedRight;

    /// `c += left right`, where both operands are packed.
    fn add_packed(&self, left: &[T], right: &PackedRight, c: ViewMut<'_, T>, pattern: Pattern);

    /// `c += left right`. The left operand is packed block by block on the way.
    fn add(&self, left: Operand<'_, T>, right: &PackedRight, c: ViewMut<'_, T>, pattern: Pattern);

    /// Solves a triangular equation in place of `b`, and returns whether it did. It declines if a diagonal
    /// entry has no normal reciprocal.
    fn try_solve(&self, equation: Equation, a: View<'_, T>, b: &mut ViewMut<'_, T>) -> bool;
}

/// A right operand that has been packed.
pub(crate) struct PackedRight {
    workspace: Workspace,
    /// The operand's rows, which are the terms of each sum.
    terms: usize,
}

/// Our own kernels on packed tiles.
pub(super) struct Packed;

compiled_once!(Packed, T => &'static dyn Packing<T>, &Packed);

/// Reverses the order of the runs of `len` values.
fn reverse_runs<T>(values: &mut [T], len: usize) {
    let (front, back) = values.split_at_mut(values.len() / len / 2 * len);
    for (early, late) in front.chunks_exact_mut(len).zip(back.rchunks_exact_mut(len)) {
        early.swap_with_slice(late);
    }
}

impl<T: Lanes> Packing<T> for Packed {
    fn left_len(&self, rows: usize, terms: usize) -> usize {
        packed_len::<T>(Side::Left, rows, terms)
    }

    fn pack_left(&self, operand: Operand<'_, T>, into: &mut [T]) {
        Pack { side: Side::Left, scale: T::from_f64(1.0), operand, into }.run();
    }

    fn pack_right(&self, alpha: T, operand: Operand<'_, T>) -> PackedRight {
        let (terms, cols) = size_of_operand(operand);
        let mut workspace = Workspace::new::<T>(packed_len::<T>(Side::Right, cols, terms));
        Pack { side: Side::Right, scale: alpha, operand, into: workspace.values_mut() }.run();
        PackedRight { workspace, terms }
    }

    fn add_packed(&self, left: &[T], right: &PackedRight, c: ViewMut<'_, T>, pattern: Pattern) {
        let PackedRight { workspace, terms } = right;
        PackedProduct { left, right: workspace.values(), c, terms: *terms, pattern, rows_above: 0 }
            .add();
    }

    fn add(
        &self,
        left: Operand<'_, T>,
        right: &PackedRight,
        mut c: ViewMut<'_, T>,
        pattern: Pattern,
    ) {
        let terms = right.terms;
        let right = right.workspace.values();
        // Every sliver's height divides 48.
        let fitting = block_bytes() / 2 / (terms * T::PARTS * size_of::<T>());
        let block = (fitting / 48 * 48).max(48).min(c.rows);
        let mut packed = Workspace::new::<T>(packed_len::<T>(Side::Left, block, terms));
        for top in (0..c.rows).step_by(block) {
            let size = (block.min(c.rows - top), c.cols);
            self.pack_left(part_of(left, (top, 0), (size.0, terms)), packed.values_mut());
            let c = c.reborrow().part((top, 0), size);
            PackedProduct { left: packed.values(), right, c, terms, pattern, rows_above: top }
                .add();
        }
    }

    fn try_solve(&self, equation: Equation, a: View<'_, T>, b: &mut ViewMut<'_, T>) -> bool {
        // `A X = B` is `Xᵀ Aᵀ = Bᵀ`, and `Aᴴ X = B` is `Xᴴ A = Bᴴ`.
        let (b_op, a_op) = match (equation.side, equation.op) {
            (Side::Right, op) => (Op::Plain, op),
            (Side::Left, Op::Plain) => (Op::Transposed, Op::Transposed),
            (Side::Left, op) => (op, Op::Plain),
        };
        let of_diagonal = |index| match equation.diagonal {
            Diagonal::Unit => T::from_f64(1.0),
            Diagonal::Stored => reciprocal(entry((a_op, a), index, index)),
        };
        let mut reciprocals: Vec<_> = (0..a.rows).map(of_diagonal).collect();
        if !reciprocals.iter().copied().all(is_usable) {
            return false;
        }

        // Unknowns that are found from the last to the first are put in reverse order.
        let is_reversed = !equation.acts_as_lower();
        let order = a.rows;
        let minus_one = T::from_f64(-1.0);
        let minus_u = if is_reversed {
            reciprocals.reverse();
            let mut reversed = Temporary::new(order, order);
            for (to, col) in reversed.view_mut().columns().zip((0..order).rev()) {
                to.iter_mut().zip(a.column(col).iter().rev()).for_each(|(to, &value)| *to = value);
            }
            self.pack_right(minus_one, (a_op, reversed.view()))
        } else {
            self.pack_right(minus_one, (a_op, a))
        };

        let term_len = packed_len::<T>(Side::Left, 1, 1);
        let height = term_len / T::PARTS;
        let mut x = Workspace::new::<T>(term_len * order);
        let x = x.values_mut();
        let (lines, _) = b_op.apply((b.rows, b.cols));
        for top in (0..lines).step_by(height) {
            let own = b
                .reborrow()
                .part(b_op.apply((top, 0)), b_op.apply((height.min(lines - top), order)));
            self.pack_left((b_op, own.as_view()), x);
            if is_reversed {
                reverse_runs(x, term_len);
            }
            PackedSolve { x, minus_u: minus_u.workspace.values(), reciprocals: &reciprocals }
                .solve();
            if is_reversed {
                reverse_runs(x, term_len);
            }
            Unpack { sliver: x, op: b_op, into: own }.run();
        }
        true
    }
}
