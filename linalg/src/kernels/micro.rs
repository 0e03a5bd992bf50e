//! Products and triangular solves on packed tiles of real numbers, in SIMD registers.
//!
//! The left tile is cut into slivers of a few vectors' height, and the right into slivers of a few
//! columns. Each sliver is stored in the order in which it is read, and padded with zeros. Every
//! entry's sum is taken in one order, so the result does not depend on the vectors' width.
#![forbid(unsafe_code)]

use std::ops::AddAssign;

use pulp::bytemuck::{Zeroable, cast_slice, cast_slice_mut};
use pulp::{Arch, Simd, WithSimd};

use super::columns::{Lanes, lanes};

/// This many terms of a right sliver stay in the first-level cache while the left slivers go by.
const MOST_TERMS: usize = 384;
/// This much of the left tile stays in the second-level cache while the right slivers go by.
const BLOCK_BYTES: usize = 256 << 10;

/// A type whose products are packed.
pub(crate) trait Real: Lanes + AddAssign {}
impl Real for f32 {}
impl Real for f64 {}

/// A left sliver's height in vectors, and a right one's width. The sums fill three quarters of the
/// registers. With 3 × 4 in place of 2 × 6, the compiler spills one, and halves the rate.
const fn register_block<S: Simd>() -> [usize; 2] {
    if S::REGISTER_COUNT >= 32 { [3, 8] } else { [2, 6] }
}

/// The sizes of slivers, in values.
#[derive(Clone, Copy)]
pub(super) struct SliverShape {
    /// The rows of a left sliver.
    pub(super) height: usize,
    /// The columns of a right sliver.
    pub(super) width: usize,
}

/// The sizes of slivers on this processor.
pub(super) fn sliver_shape<T: Real>() -> SliverShape {
    struct Ask<T>(std::marker::PhantomData<T>);
    impl<T: Real> WithSimd for Ask<T> {
        type Output = SliverShape;

        fn with_simd<S: Simd>(self, _: S) -> SliverShape {
            let [vectors, width] = register_block::<S>();
            SliverShape { height: vectors * lanes::<T, S>(), width }
        }
    }
    Arch::new().dispatch(Ask::<T>(std::marker::PhantomData))
}

/// `c += left right`, where `c` is `rows × cols`, and the sums have `terms` terms.
pub(crate) struct PackedProduct<'a, T> {
    pub(crate) left: &'a [T],
    pub(crate) right: &'a [T],
    pub(crate) c: &'a mut [T],
    pub(crate) stride: usize,
    pub(crate) rows: usize,
    pub(crate) cols: usize,
    pub(crate) terms: usize,
    /// Whether to leave alone what is above the diagonal.
    pub(crate) lower: bool,
}

/// Runs a kernel with the shape of sums that the instruction set's registers hold.
macro_rules! in_registers {
    ($kernel:ident) => {
        impl<T: Real> WithSimd for $kernel<'_, T> {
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

impl<T: Real> PackedProduct<'_, T> {
    pub(crate) fn add(self) {
        Arch::new().dispatch(self);
    }

    #[inline(always)]
    fn run<S: Simd, const VECTORS: usize, const COLS: usize>(self, simd: S) {
        let Self { left, right, c, stride, rows, cols, terms, lower } = self;
        let height = VECTORS * lanes::<T, S>();
        // Terms and rows are cut into blocks of about equal size that fit their caches.
        let depth = terms.div_ceil(terms.div_ceil(MOST_TERMS).max(1)).max(1);
        let blocks = (rows * depth * size_of::<T>()).div_ceil(BLOCK_BYTES).max(1);
        let block = rows.div_ceil(blocks).next_multiple_of(height).max(1);
        for (first, top) in
            (0..terms).step_by(depth).flat_map(|k| (0..rows).step_by(block).map(move |i| (k, i)))
        {
            let depth = depth.min(terms - first);
            for j in (0..cols).step_by(COLS) {
                let right = &right[j * terms + first * COLS..][..depth * COLS];
                for i in (top..rows.min(top + block)).step_by(height) {
                    if lower && i + height <= j {
                        continue;
                    }
                    let left = &left[i * terms + first * height..][..depth * height];
                    let c = &mut c[j * stride + i..];
                    // A whole block lies within `c`, and for a triangle on or below its diagonal.
                    let whole =
                        i + height <= rows && j + COLS <= cols && (!lower || i + 1 >= j + COLS);
                    if whole {
                        for col in 0..COLS {
                            let part = &c[col * stride..][..height];
                            part.iter()
                                .step_by(64 / size_of::<T>())
                                .chain(part.last())
                                .for_each(prefetch);
                        }
                    }
                    let sums = sums::<T, S, VECTORS, COLS>(simd, cast_slice(left), right);
                    if whole {
                        for (col, sums) in sums.iter().enumerate() {
                            let c: &mut [T::Vector<S>] =
                                cast_slice_mut(&mut c[col * stride..][..height]);
                            for (c, &sum) in c.iter_mut().zip(sums) {
                                *c = T::plus(simd, [*c, sum]);
                            }
                        }
                        continue;
                    }
                    // The braces make a copy, so that only the copy needs an address, and the sums
                    // themselves can stay in registers.
                    for (col, sums) in { sums }.iter().enumerate().take(cols - j) {
                        let skipped = if lower { (j + col).saturating_sub(i) } else { 0 };
                        let c = c[col * stride..].iter_mut().take(rows - i);
                        c.zip(cast_slice(sums)).skip(skipped).for_each(|(c, &sum)| *c += sum);
                    }
                }
            }
        }
    }
}

/// Solves `X U = B` for an upper triangle. `x` is packed as a left operand, and holds `B` at first.
pub(crate) struct PackedSolve<'a, T> {
    pub(crate) x: &'a mut [T],
    /// `−U`, packed as a right operand. Only what is above its diagonal is read.
    pub(crate) minus_u: &'a [T],
    /// The reciprocals of the diagonal of `U`.
    pub(crate) reciprocals: &'a [T],
}

in_registers!(PackedSolve);

impl<T: Real> PackedSolve<'_, T> {
    pub(crate) fn solve(self) {
        Arch::new().dispatch(self);
    }

    #[inline(always)]
    fn run<S: Simd, const VECTORS: usize, const COLS: usize>(self, simd: S) {
        let Self { x, minus_u, reciprocals } = self;
        let zero = Zeroable::zeroed();
        let order = reciprocals.len();
        for sliver in cast_slice_mut::<_, T::Vector<S>>(x).chunks_exact_mut(VECTORS * order) {
            for j in (0..order).step_by(COLS) {
                let (known, unknown) = sliver.split_at_mut(j * VECTORS);
                let (above, corner) = minus_u[j * order..][..order * COLS].split_at(j * COLS);
                let mut sums = sums::<T, S, VECTORS, COLS>(simd, known, above);
                let unknown = unknown.as_chunks_mut::<VECTORS>().0;
                let corner = corner.as_chunks::<COLS>().0;
                for col in 0..COLS {
                    let Some(x) = unknown.get_mut(col) else { break };
                    let reciprocal = T::splat(simd, reciprocals[j + col]);
                    for (vector, x) in x.iter_mut().enumerate() {
                        *x = T::mul_add(
                            simd,
                            [T::plus(simd, [*x, sums[col][vector]]), reciprocal, zero],
                        );
                        for (sums, &u) in sums.iter_mut().zip(&corner[col]).skip(col + 1) {
                            sums[vector] = T::mul_add(simd, [*x, T::splat(simd, u), sums[vector]]);
                        }
                    }
                }
            }
        }
    }
}

/// Starts to fetch a value that will soon be needed.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables, reason = "no safe instruction"))]
pub(crate) fn prefetch<T>(value: &T) {
    #[cfg(target_arch = "x86_64")]
    if let Some(sse) = pulp::core_arch::x86::Sse::try_new() {
        sse._mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(std::ptr::from_ref(value).cast());
    }
}

/// The product of a left sliver and a right sliver, as columns of vectors.
#[inline(always)]
fn sums<T: Real, S: Simd, const VECTORS: usize, const COLS: usize>(
    simd: S,
    left: &[T::Vector<S>],
    right: &[T],
) -> [[T::Vector<S>; VECTORS]; COLS] {
    let mut sums = [[Zeroable::zeroed(); VECTORS]; COLS];
    for (left, right) in left.as_chunks::<VECTORS>().0.iter().zip(right.as_chunks::<COLS>().0) {
        for (sums, &right) in sums.iter_mut().zip(right) {
            let right = T::splat(simd, right);
            for (sum, &left) in sums.iter_mut().zip(left) {
                *sum = T::mul_add(simd, [left, right, *sum]);
            }
        }
    }
    sums
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Most machines that run the tests have no vectors so wide, and so take the other shape.
    #[test]
    fn the_shape_for_many_registers_gives_the_product_on_emulated_vectors() {
        let rows = 53;
        let cols = 50;
        let terms = 400;
        let stride = 55;
        let entry = |line: usize, term: usize| ((7 * line + 3 * term) % 11) as f64;
        let pack = |lines: usize, height: usize| -> Vec<f64> {
            let value = |at: usize| {
                entry(at / (height * terms) * height + at % height, at / height % terms)
            };
            (0..lines.next_multiple_of(height) * terms).map(value).collect()
        };
        for lower in [false, true] {
            let left = &pack(rows, 24);
            let right = &pack(cols, 8);
            let mut c = vec![1.0; stride * cols];
            PackedProduct { left, right, c: &mut c, stride, rows, cols, terms, lower }
                .run::<_, 3, 8>(pulp::Scalar512b);
            for (found, (i, j)) in c.into_iter().zip((0..).map(|at| (at % stride, at / stride))) {
                let terms = if i < rows && (i >= j || !lower) { terms } else { 0 };
                assert_eq!(found, 1.0 + (0..terms).map(|k| entry(i, k) * entry(j, k)).sum::<f64>());
            }
        }
    }
}
