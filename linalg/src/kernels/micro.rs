//! Products and triangular solves on the packed tiles of `slivers`, in SIMD registers.
//!
//! Every entry's sum is taken in one order, so a product does not depend on the vectors' width or the caches' sizes.
#![forbid(unsafe_code)]

use std::ops::Range;

use pulp::bytemuck::{Zeroable, cast_slice, cast_slice_mut};
use pulp::{Arch, Simd, WithSimd};

use super::lanes::{Lanes, lanes, prefetch};
use super::options::{Pattern, Side, Triangle, rows_in};
use super::slivers::register_block;
use super::view::ViewMut;

/// So many real terms of a right sliver stay in the first-level cache while the left slivers go by.
pub(super) const MOST_TERMS: usize = 384;
/// The size of a core's second-level cache, where hwloc gives none.
const USUAL_CACHE_BYTES: u64 = 512 << 10;

/// How much of a left operand stays in the second-level cache while the right slivers and the result go by.
pub(super) fn block_bytes() -> usize {
    neardag::internal::worker_cache_bytes().unwrap_or(USUAL_CACHE_BYTES) as usize / 2
}

/// `c += left right`, where the sums have `terms` terms.
pub(super) struct PackedProduct<'a, T> {
    pub(super) left: &'a [T],
    pub(super) right: &'a [T],
    pub(super) c: ViewMut<'a, T>,
    pub(super) terms: usize,
    pub(super) pattern: Pattern,
    /// How many rows of the pattern lie above `c` and `left`.
    pub(super) rows_above: usize,
}

/// Runs a kernel with the shape of sums that the instruction set's registers hold.
macro_rules! in_registers {
    ($kernel:ident) => {
        impl<T: Lanes> WithSimd for $kernel<'_, T> {
            type Output = ();

            #[inline(always)]
            fn with_simd<S: Simd>(self, simd: S) {
                if const { register_block::<S>()[1] == 8 } {
                    self.run::<S, 3, 8>(simd)
                } else {
                    self.run::<S, 2, 6>(simd)
                }
            }
        }
    };
}
in_registers!(PackedProduct);

/// The part of `terms` that is not all zeros, for a block of the result.
#[inline(always)]
fn terms_for(
    pattern: Pattern,
    rows: &Range<usize>,
    cols: &Range<usize>,
    terms: Range<usize>,
) -> Range<usize> {
    match pattern.triangular {
        None => terms,
        Some((Side::Left, Triangle::Lower)) => terms.start..terms.end.min(rows.end),
        Some((Side::Left, Triangle::Upper)) => terms.start.max(rows.start)..terms.end,
        Some((Side::Right, Triangle::Lower)) => terms.start.max(cols.start)..terms.end,
        Some((Side::Right, Triangle::Upper)) => terms.start..terms.end.min(cols.end),
    }
}

impl<T: Lanes> PackedProduct<'_, T> {
    pub(super) fn add(self) {
        Arch::new().dispatch(self);
    }

    #[inline(always)]
    fn run<S: Simd, const VECTORS: usize, const COLS: usize>(self, simd: S) {
        let Self { left, right, mut c, terms, pattern, rows_above } = self;
        let rows = c.rows;
        let cols = c.cols;
        let height = VECTORS * lanes::<T, S>();
        // Terms and rows are cut into blocks of about equal size that fit their caches.
        let depth = terms.div_ceil((terms * T::PARTS).div_ceil(MOST_TERMS).max(1)).max(1);
        let blocks = (rows * depth * T::PARTS * size_of::<T>()).div_ceil(block_bytes()).max(1);
        let block = rows.div_ceil(blocks).next_multiple_of(height).max(1);
        for (first, top) in
            (0..terms).step_by(depth).flat_map(|k| (0..rows).step_by(block).map(move |i| (k, i)))
        {
            for j in (0..cols).step_by(COLS) {
                for i in (top..rows.min(top + block)).step_by(height) {
                    let own_rows = rows_above + i..rows_above + rows.min(i + height);
                    let own_terms = terms_for(
                        pattern,
                        &own_rows,
                        &(j..j + COLS),
                        first..terms.min(first + depth),
                    );
                    let written = |col| rows_in(pattern.written, col, own_rows.clone());
                    let counts = [written(j).len(), written(j + COLS - 1).len()];
                    if own_terms.is_empty() || counts == [0; 2] {
                        continue;
                    }
                    let left = &left[(i * terms + own_terms.start * height) * T::PARTS..];
                    let left = cast_slice(&left[..own_terms.len() * height * T::PARTS]);
                    let right = cast_slice(
                        &right[j * terms + own_terms.start * COLS..][..own_terms.len() * COLS],
                    );
                    if counts == [height; 2] && j + COLS <= cols {
                        add_block::<T, S, VECTORS, COLS>(
                            simd,
                            left,
                            right,
                            c.reborrow().part((i, j), (height, COLS)),
                        );
                        continue;
                    }
                    let sums = sums::<T, S, VECTORS, COLS>(simd, left, right);
                    for (col, sums) in (j..cols).zip(&sums) {
                        let own = written(col);
                        let sums = &cast_slice::<_, T>(sums)[own.start - own_rows.start..];
                        let column =
                            &mut c.column_mut(col)[own.start - rows_above..own.end - rows_above];
                        column.iter_mut().zip(sums).for_each(|(c, &sum)| *c = *c + sum);
                    }
                }
            }
        }
    }
}

/// Adds the product of two slivers to a block that fills the registers.
#[inline(always)]
fn add_block<T: Lanes, S: Simd, const VECTORS: usize, const COLS: usize>(
    simd: S,
    left: &[T::Vector<S>],
    right: &[T::Real],
    c: ViewMut<'_, T>,
) {
    for column in c.as_view().columns() {
        for value in column.iter().step_by(64 / size_of::<T>()).chain(column.last()) {
            prefetch(value);
        }
    }
    for (column, sums) in c.columns().zip(sums::<T, S, VECTORS, COLS>(simd, left, right)) {
        for (c, sum) in cast_slice_mut::<_, T::Vector<S>>(column).iter_mut().zip(sums) {
            *c = T::plus(simd, [*c, sum]);
        }
    }
}

/// Solves `X U = B` for an upper triangle. `x` is one left sliver, and holds `B` at first.
pub(super) struct PackedSolve<'a, T> {
    pub(super) x: &'a mut [T],
    /// `−U`, packed as a right operand. Only what is above its diagonal is used.
    pub(super) minus_u: &'a [T],
    /// The reciprocals of the diagonal of `U`.
    pub(super) reciprocals: &'a [T],
}

in_registers!(PackedSolve);

impl<T: Lanes> PackedSolve<'_, T> {
    pub(super) fn solve(self) {
        Arch::new().dispatch(self);
    }

    #[inline(always)]
    fn run<S: Simd, const VECTORS: usize, const COLS: usize>(self, simd: S) {
        let Self { x, minus_u, reciprocals } = self;
        let zero = Zeroable::zeroed();
        let unit =
            T::splat(simd, T::from_parts([0.0, 1.0].map(<T::Real as crate::Scalar>::from_f64)));
        let order = reciprocals.len();
        let x = cast_slice_mut::<_, T::Vector<S>>(x);
        for j in (0..order).step_by(COLS) {
            let (known, unknown) = x.split_at_mut(j * VECTORS * T::PARTS);
            let (above, corner) = minus_u[j * order..][..order * COLS].split_at(j * COLS);
            let mut sums = sums::<T, S, VECTORS, COLS>(simd, known, cast_slice(above));
            let unknown = unknown.as_chunks_mut::<VECTORS>().0;
            let corner = cast_slice::<_, T::Real>(corner).as_chunks::<COLS>().0;
            // A loop of this length is not always unrolled, and its sums would then leave the registers.
            macro_rules! for_each_column {
                ($($col:literal)*) => {$(
                    if $col < COLS && j + $col < order {
                        let reciprocal = T::splat(simd, reciprocals[j + $col]);
                        let mut solved = unknown[$col * T::PARTS];
                        for (x, &sum) in solved.iter_mut().zip(&sums[$col % COLS]) {
                            *x = T::mul_add(simd, [T::plus(simd, [*x, sum]), reciprocal, zero]);
                        }
                        for part in $col * T::PARTS..($col + 1) * T::PARTS {
                            unknown[part] = solved;
                            for later in $col + 1..COLS {
                                for (sum, &x) in sums[later].iter_mut().zip(&solved) {
                                    *sum = T::add_scaled(simd, corner[part][later], [x, *sum]);
                                }
                            }
                            solved.iter_mut().for_each(|x| *x = T::mul_add(simd, [*x, unit, zero]));
                        }
                    }
                )*};
            }
            for_each_column!(0 1 2 3 4 5 6 7);
        }
    }
}

/// The product of a left sliver and a right sliver, as columns of vectors.
#[inline(always)]
fn sums<T: Lanes, S: Simd, const VECTORS: usize, const COLS: usize>(
    simd: S,
    left: &[T::Vector<S>],
    right: &[T::Real],
) -> [[T::Vector<S>; VECTORS]; COLS] {
    let mut sums = [[Zeroable::zeroed(); VECTORS]; COLS];
    for (left, right) in left.as_chunks::<VECTORS>().0.iter().zip(right.as_chunks::<COLS>().0) {
        for (sums, &right) in sums.iter_mut().zip(right) {
            for (sum, &left) in sums.iter_mut().zip(left) {
                *sum = T::add_scaled(simd, right, [left, *sum]);
            }
        }
    }
    sums
}

#[cfg(test)]
mod tests {
    use num_complex::Complex;

    use super::super::options::Op;
    use super::super::slivers::Pack;
    use super::super::view::{Sizes, View};
    use super::*;

    const ROWS: usize = 53;
    const COLS: usize = 50;
    const TERMS: usize = 400;

    /// Whole numbers, so that every sum is exact.
    fn entry<T: Lanes>(line: usize, term: usize) -> T {
        T::from_complex(Complex::new(
            ((7 * line + 3 * term) % 11) as f64,
            ((line + term) % 3) as f64,
        ))
    }

    fn packed<T: Lanes, S: Simd>(simd: S, side: Side, lines: usize) -> Vec<T> {
        let values: Vec<T> = (0..lines * TERMS).map(|at| entry(at % lines, at / lines)).collect();
        let op = if side == Side::Left { Op::Plain } else { Op::Transposed };
        let mut into = vec![T::default(); 4 * lines * TERMS];
        let operand = (op, View::of(&values, lines));
        simd.vectorize(Pack { side, scale: T::from_f64(1.0), operand, into: &mut into });
        into
    }

    fn check<T: Lanes, S: Simd>(simd: S) {
        let left = &packed::<T, S>(simd, Side::Left, ROWS);
        let right = &packed::<T, S>(simd, Side::Right, COLS);
        let stride = ROWS + 2;
        for written in [None, Some(Triangle::Lower), Some(Triangle::Upper)] {
            let mut values = vec![T::from_f64(1.0); stride * COLS];
            let c = ViewMut::new(&mut values, Sizes { rows: ROWS, cols: COLS, stride });
            let pattern = Pattern::writing(written);
            simd.vectorize(PackedProduct { left, right, c, terms: TERMS, pattern, rows_above: 0 });
            for (found, (i, j)) in
                values.into_iter().zip((0..).map(|at| (at % stride, at / stride)))
            {
                let terms = if rows_in(written, j, 0..ROWS).contains(&i) { TERMS } else { 0 };
                let sum = (0..terms)
                    .fold(T::from_f64(1.0), |sum, k| sum + entry::<T>(i, k) * entry(j, k));
                assert_eq!(found, sum);
            }
        }
    }

    fn check_each_type<S: Simd>(simd: S) {
        check::<f32, S>(simd);
        check::<f64, S>(simd);
        check::<Complex<f32>, S>(simd);
        check::<Complex<f64>, S>(simd);
    }

    /// The routines' tests reach only the widest vectors of the machine that runs them.
    #[test]
    fn narrower_vectors_give_the_product_too() {
        check_each_type(pulp::Scalar);
        #[cfg(target_arch = "x86_64")]
        if let Some(avx2) = pulp::x86::V3::try_new() {
            check_each_type(avx2);
        }
    }

    /// Most machines that run the tests have no vectors so wide, and so take the other shape.
    #[test]
    fn the_shape_for_many_registers_gives_the_product_on_emulated_vectors() {
        let pack = |lines: usize, height: usize| -> Vec<f64> {
            let value = |at: usize| {
                entry::<f64>(at / (height * TERMS) * height + at % height, at / height % TERMS)
            };
            (0..lines.next_multiple_of(height) * TERMS).map(value).collect()
        };
        let mut values = vec![0.0; ROWS * COLS];
        let c = ViewMut::of(&mut values, ROWS);
        PackedProduct {
            left: &pack(ROWS, 24),
            right: &pack(COLS, 8),
            c,
            terms: TERMS,
            pattern: Pattern::FULL,
            rows_above: 0,
        }
        .run::<_, 3, 8>(pulp::Scalar512b);
        for (at, found) in values.into_iter().enumerate() {
            assert_eq!(
                found,
                (0..TERMS)
                    .map(|k| entry::<f64>(at % ROWS, k) * entry::<f64>(at / ROWS, k))
                    .sum::<f64>()
            );
        }
    }
}
