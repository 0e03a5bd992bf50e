//! Packs tiles for `micro`, and multiplies by a tile that is packed or not.
#![forbid(unsafe_code)]

use std::cell::RefCell;

use pulp::bytemuck::{cast_slice, cast_slice_mut};

use super::micro::{Product, Real, Solve, slivers};
use super::view::{View, ViewMut};
use super::{Diagonal, Kernels, NARROW, Op, Operand, Shape, Side};
use crate::Scalar;

/// It is public only to be named by a sealed trait.
#[doc(hidden)]
pub trait Packing<T>: Send + Sync {
    /// How many values a left operand of this size has when it is packed.
    fn left_len(&self, rows: usize, terms: usize) -> usize;
    fn pack_left(&self, a: Operand<'_, T>, into: &mut [T]);
    fn pack_right(&self, alpha: T, b: Operand<'_, T>) -> Scratch;
    fn add_packed(&self, left: &[T], right: (&Scratch, usize), c: ViewMut<'_, T>, lower: bool);
    /// Returns whether it could: it solves only from the first unknown on, and multiplies by reciprocals.
    fn solve(&self, shape: Shape, a: View<'_, T>, b: &mut ViewMut<'_, T>) -> bool;
    /// Packs the left operand as it goes.
    fn add(&self, left: Operand<'_, T>, right: (&Scratch, usize), c: ViewMut<'_, T>, lower: bool);
}

/// Memory that a thread keeps from one product to the next, so that it is neither cleared nor cold.
#[derive(Debug)]
pub struct Scratch(Vec<u64>);

thread_local! {
    static SPARES: RefCell<Vec<Vec<u64>>> = const { RefCell::new(Vec::new()) };
}
const LINE_WORDS: usize = 8;
/// No more is kept than an automatic tile needs.
const MOST_KEPT_WORDS: usize = 1 << 18;

impl Scratch {
    fn new<T>(len: usize) -> Self {
        let mut words = SPARES.with_borrow_mut(Vec::pop).unwrap_or_default();
        words.resize(words.len().max((len * size_of::<T>()).div_ceil(8) + LINE_WORDS), 0);
        Self(words)
    }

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

impl Drop for Scratch {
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
        (filled < height).then(|| sliver.fill(T::default()));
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

/// The same, with code of its own for the commonest heights.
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

pub(crate) struct Packed;

/// A left operand is packed so many rows at a time, which then stay in cache.
const BLOCK_ROWS: usize = 240;

impl<T: Real> Packing<T> for Packed {
    fn left_len(&self, rows: usize, terms: usize) -> usize {
        rows.next_multiple_of(slivers::<T>()[0]) * terms
    }

    fn pack_left(&self, (op, a): Operand<'_, T>, into: &mut [T]) {
        pack_any(a, op != Op::Plain, T::from_f64(1.0), slivers::<T>()[0], into);
    }

    fn pack_right(&self, alpha: T, (op, b): Operand<'_, T>) -> Scratch {
        let (terms, cols) = op.apply((b.rows, b.cols));
        let [_, width] = slivers::<T>();
        let mut packed = Scratch::new::<T>(cols.next_multiple_of(width) * terms);
        pack_any(b, op == Op::Plain, alpha, width, packed.values_mut());
        packed
    }

    fn add_packed(
        &self,
        left: &[T],
        (right, terms): (&Scratch, usize),
        c: ViewMut<'_, T>,
        lower: bool,
    ) {
        let ViewMut { values: c, rows, cols, stride } = c;
        Product { left, right: right.values(), c, stride, rows, cols, terms, lower }.add();
    }

    fn solve(&self, shape: Shape, a: View<'_, T>, b: &mut ViewMut<'_, T>) -> bool {
        let diagonal = a.values.iter().step_by(a.stride + 1).take(a.rows);
        let reciprocal = |entry: &T| {
            if shape.diagonal == Diagonal::Unit { 1.0 } else { entry.to_complex().re.recip() }
        };
        let reciprocals: Vec<_> = diagonal.map(reciprocal).map(T::from_f64).collect();
        if !shape.acts_as_lower() || !reciprocals.iter().all(|value| value.magnitude().is_normal())
        {
            return false;
        }
        // `A X = B` is `Xᵀ Aᵀ = Bᵀ`.
        let turned = shape.side == Side::Left;
        let [height, _] = slivers::<T>();
        let (rows, order) = if turned { (b.cols, b.rows) } else { (b.rows, b.cols) };
        let op = if turned == (shape.op == Op::Plain) { Op::Transposed } else { Op::Plain };
        let minus_u = self.pack_right(T::from_f64(-1.0), (op, a));
        let len = Packing::<T>::left_len(self, rows, order);
        let mut x = Scratch::new::<T>(len);
        let x = &mut x.values_mut()[..len];
        pack_any(b.as_view(), turned, T::from_f64(1.0), height, x);
        Solve { x, minus_u: minus_u.values(), reciprocals: &reciprocals }.solve();
        match height {
            8 => unpack(x, turned, 8, b),
            _ => unpack(x, turned, height, b),
        }
        true
    }

    fn add(
        &self,
        (op, a): Operand<'_, T>,
        right @ (_, terms): (&Scratch, usize),
        mut c: ViewMut<'_, T>,
        lower: bool,
    ) {
        let block = if lower { c.rows } else { BLOCK_ROWS.min(c.rows) }.max(1);
        let mut packed = Scratch::new::<T>(Packing::<T>::left_len(self, block, terms));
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

/// The right operand of some products, with its factor.
pub(crate) enum Factor<'a, T: 'static> {
    Plain(T, Operand<'a, T>),
    Packed(&'static dyn Packing<T>, Scratch, usize),
}

impl<'a, T: Scalar> Factor<'a, T> {
    pub(crate) fn new(
        packing: Option<&'static dyn Packing<T>>,
        alpha: T,
        right: Operand<'a, T>,
    ) -> Self {
        let (terms, _) = right.0.apply((right.1.rows, right.1.cols));
        packing.map_or(Self::Plain(alpha, right), |packing| {
            Self::Packed(packing, packing.pack_right(alpha, right), terms)
        })
    }

    /// The same, unless it is too narrow to be worth packing.
    pub(crate) fn if_wide(kernels: Kernels<T>, alpha: T, right: Operand<'a, T>) -> Self {
        let (_, cols) = right.0.apply((right.1.rows, right.1.cols));
        Self::new(kernels.packing.filter(|_| cols >= NARROW), alpha, right)
    }

    /// Adds `left` times this to `c`.
    pub(crate) fn add(
        &self,
        kernels: Kernels<T>,
        left: Operand<'_, T>,
        c: ViewMut<'_, T>,
        lower: bool,
    ) {
        match self {
            Self::Plain(alpha, right) => kernels.library.multiply(*alpha, left, *right, c, lower),
            Self::Packed(packing, right, terms) => packing.add(left, (right, *terms), c, lower),
        }
    }

    /// The same, if both have been packed.
    pub(crate) fn add_packed(&self, left: &[T], c: ViewMut<'_, T>, lower: bool) {
        let Self::Packed(packing, right, terms) = self else { unreachable!("the kernels pack") };
        packing.add_packed(left, (right, *terms), c, lower);
    }
}
