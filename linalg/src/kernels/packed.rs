//! Packs tiles into the slivers that the kernels in `micro` read, and calls those kernels.
#![forbid(unsafe_code)]

use std::cell::RefCell;

use pulp::bytemuck::{cast_slice, cast_slice_mut};

use super::micro::{PackedProduct, PackedSolve, Real, sliver_shape};
use super::options::{Diagonal, Equation, Op, Side};
use super::view::{Operand, View, ViewMut};
use crate::scalar::{Scalar, compiled_once};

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
    fn add_packed(&self, left: &[T], right: &PackedRight, c: ViewMut<'_, T>, lower: bool);

    /// Solves a triangular equation in place of `b`, and returns whether it did. It declines if the
    /// unknowns are found from the last to the first, or a diagonal entry has no normal reciprocal.
    fn try_solve(&self, equation: Equation, a: View<'_, T>, b: &mut ViewMut<'_, T>) -> bool;

    /// `c += left right`. The left operand is packed block by block on the way.
    fn add(&self, left: Operand<'_, T>, right: &PackedRight, c: ViewMut<'_, T>, lower: bool);
}

/// A right operand that has been packed.
pub(crate) struct PackedRight {
    buffer: PackBuffer,
    /// The operand's rows, which are the terms of each sum.
    terms: usize,
}

/// Memory that a thread keeps from one product to the next, so that it is neither cleared nor cold.
struct PackBuffer(Vec<u64>);

thread_local! {
    /// The memory of this thread's dropped buffers.
    static SPARES: RefCell<Vec<Vec<u64>>> = const { RefCell::new(Vec::new()) };
}
/// The words in a cache line.
const LINE_WORDS: usize = 8;
/// The largest buffer that a thread keeps for reuse, which is enough for an automatic tile.
const MOST_KEPT_WORDS: usize = 1 << 18;

impl PackBuffer {
    fn new<T>(len: usize) -> Self {
        let mut words = SPARES.with_borrow_mut(Vec::pop).unwrap_or_default();
        words.resize(words.len().max((len * size_of::<T>()).div_ceil(8) + LINE_WORDS), 0);
        Self(words)
    }

    /// The index of the first word that starts a cache line.
    fn start(&self) -> usize {
        self.0.as_ptr().align_offset(8 * LINE_WORDS).min(LINE_WORDS)
    }

    fn values<T: Real>(&self) -> &[T] {
        cast_slice(&self.0[self.start()..])
    }

    fn values_mut<T: Real>(&mut self) -> &mut [T] {
        let start = self.start();
        cast_slice_mut(&mut self.0[start..])
    }
}

impl Drop for PackBuffer {
    fn drop(&mut self) {
        if self.0.len() <= MOST_KEPT_WORDS {
            SPARES.with_borrow_mut(|spares| spares.push(std::mem::take(&mut self.0)));
        }
    }
}

/// Cuts `scale` times a matrix, or its transpose, into slivers of `height` rows.
#[inline(always)]
fn pack<T: Scalar>(from: View<'_, T>, transposed: bool, scale: T, height: usize, into: &mut [T]) {
    let (rows, terms) = if transposed { (from.cols, from.rows) } else { (from.rows, from.cols) };
    for (sliver, top) in into.chunks_exact_mut(height * terms).zip((0..rows).step_by(height)) {
        let filled = height.min(rows - top);
        if filled < height {
            sliver.fill(T::default());
        }
        if transposed {
            for row in 0..filled {
                let places = sliver.chunks_exact_mut(height).zip(from.column(top + row));
                places.for_each(|(to, &value)| to[row] = scale * value);
            }
        } else if filled == height {
            for (to, column) in
                sliver.chunks_exact_mut(height).zip(from.values[top..].chunks(from.stride))
            {
                to.iter_mut().zip(&column[..height]).for_each(|(to, &value)| *to = scale * value);
            }
        } else {
            for (to, column) in sliver.chunks_exact_mut(height).zip(from.columns()) {
                to.iter_mut().zip(&column[top..]).for_each(|(to, &value)| *to = scale * value);
            }
        }
    }
}

/// Calls [`pack`] with a constant for each of the commonest heights, so that its loops are
/// unrolled.
fn pack_any<T: Scalar>(
    from: View<'_, T>,
    transposed: bool,
    scale: T,
    height: usize,
    into: &mut [T],
) {
    match height {
        6 => pack(from, transposed, scale, 6, into),
        8 => pack(from, transposed, scale, 8, into),
        _ => pack(from, transposed, scale, height, into),
    }
}

/// Undoes [`pack`].
#[inline(always)]
fn unpack<T: Scalar>(from: &[T], transposed: bool, height: usize, into: &mut ViewMut<'_, T>) {
    let terms = if transposed { into.rows } else { into.cols };
    for (column, col) in into.reborrow().columns().zip(0..) {
        if transposed {
            let sliver = from[col / height * height * terms..].chunks_exact(height);
            column.iter_mut().zip(sliver).for_each(|(to, from)| *to = from[col % height]);
        } else {
            for (to, sliver) in column.chunks_mut(height).zip(from.chunks_exact(height * terms)) {
                to.iter_mut()
                    .zip(&sliver[col * height..][..height])
                    .for_each(|(to, &from)| *to = from);
            }
        }
    }
}

/// Our own kernels on packed tiles, which only real types have.
pub(super) struct Packed;

compiled_once!(Packed, T => Option<&'static dyn Packing<T>>, [Some(&Packed), Some(&Packed), None, None]);

/// A left operand is packed this many rows at a time, which then stay in cache.
const BLOCK_ROWS: usize = 240;

impl<T: Real> Packing<T> for Packed {
    fn left_len(&self, rows: usize, terms: usize) -> usize {
        rows.next_multiple_of(sliver_shape::<T>().height) * terms
    }

    fn pack_left(&self, (op, a): Operand<'_, T>, into: &mut [T]) {
        pack_any(a, op != Op::Plain, T::from_f64(1.0), sliver_shape::<T>().height, into);
    }

    fn pack_right(&self, alpha: T, (op, b): Operand<'_, T>) -> PackedRight {
        let (terms, cols) = op.apply((b.rows, b.cols));
        let width = sliver_shape::<T>().width;
        let mut buffer = PackBuffer::new::<T>(cols.next_multiple_of(width) * terms);
        pack_any(b, op == Op::Plain, alpha, width, buffer.values_mut());
        PackedRight { buffer, terms }
    }

    fn add_packed(&self, left: &[T], right: &PackedRight, c: ViewMut<'_, T>, lower: bool) {
        let ViewMut { values: c, rows, cols, stride } = c;
        let terms = right.terms;
        PackedProduct { left, right: right.buffer.values(), c, stride, rows, cols, terms, lower }
            .add();
    }

    fn try_solve(&self, equation: Equation, a: View<'_, T>, b: &mut ViewMut<'_, T>) -> bool {
        let diagonal = a.values.iter().step_by(a.stride + 1).take(a.rows);
        let reciprocal = |entry: &T| {
            if equation.diagonal == Diagonal::Unit { 1.0 } else { entry.to_complex().re.recip() }
        };
        let reciprocals: Vec<_> = diagonal.map(reciprocal).map(T::from_f64).collect();
        if !equation.acts_as_lower()
            || !reciprocals.iter().all(|value| value.magnitude().is_normal())
        {
            return false;
        }
        // `A X = B` is `Xᵀ Aᵀ = Bᵀ`.
        let transposed = equation.side == Side::Left;
        let height = sliver_shape::<T>().height;
        let (rows, order) = if transposed { (b.cols, b.rows) } else { (b.rows, b.cols) };
        let op = if transposed == (equation.op == Op::Plain) { Op::Transposed } else { Op::Plain };
        let minus_u = self.pack_right(T::from_f64(-1.0), (op, a));
        let len = Packing::<T>::left_len(self, rows, order);
        let mut x = PackBuffer::new::<T>(len);
        let x = &mut x.values_mut()[..len];
        pack_any(b.as_view(), transposed, T::from_f64(1.0), height, x);
        PackedSolve { x, minus_u: minus_u.buffer.values(), reciprocals: &reciprocals }.solve();
        match height {
            8 => unpack(x, transposed, 8, b),
            _ => unpack(x, transposed, height, b),
        }
        true
    }

    fn add(
        &self,
        (op, a): Operand<'_, T>,
        right: &PackedRight,
        mut c: ViewMut<'_, T>,
        lower: bool,
    ) {
        // The kernel finds the diagonal from the top of `c`, so a triangle is one block.
        let block = if lower { c.rows } else { BLOCK_ROWS.min(c.rows) }.max(1);
        let mut packed = PackBuffer::new::<T>(Packing::<T>::left_len(self, block, right.terms));
        for top in (0..c.rows).step_by(block) {
            let rows = block.min(c.rows - top);
            let part = match op {
                Op::Plain => View { values: &a.values[top..], rows, ..a },
                _ => View { values: &a.values[top * a.stride..], cols: rows, ..a },
            };
            self.pack_left((op, part), packed.values_mut());
            self.add_packed(packed.values(), right, c.reborrow().below(top).above(rows), lower);
        }
    }
}
