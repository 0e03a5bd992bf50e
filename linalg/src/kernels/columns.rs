//! SIMD kernels that work a column at a time, on tiles as they lie. They serve the products that are
//! too thin for the engine, and the small triangles at the bottom of a recursion.
#![forbid(unsafe_code)]

use num_complex::Complex;
use pulp::bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use pulp::{Arch, Simd, WithSimd};

use super::options::Op;
use super::view::{Operand, View, ViewMut};
use crate::Scalar;

/// A product adds this many columns of its left operand at a time, which is as many streams as a
/// processor prefetches well.
const STREAMS: usize = 8;
/// This many sums are kept in registers, to hide the latency of each.
const SUMS: usize = 4;

/// A scalar's operations on SIMD vectors.
pub(crate) trait Lanes: Scalar + Pod {
    type Vector<S: Simd>: Pod;

    fn splat<S: Simd>(simd: S, value: Self) -> Self::Vector<S>;
    /// Loads fewer values than a vector holds, and pads them with zeros.
    fn load_part<S: Simd>(simd: S, values: &[Self]) -> Self::Vector<S>;
    fn store_part<S: Simd>(simd: S, values: &mut [Self], vector: Self::Vector<S>);
    /// `a b + c`.
    fn mul_add<S: Simd>(simd: S, terms: [Self::Vector<S>; 3]) -> Self::Vector<S>;
    /// `conj(a) b + c`.
    fn conj_mul_add<S: Simd>(simd: S, terms: [Self::Vector<S>; 3]) -> Self::Vector<S>;
    fn plus<S: Simd>(simd: S, terms: [Self::Vector<S>; 2]) -> Self::Vector<S>;
    fn sum<S: Simd>(simd: S, vector: Self::Vector<S>) -> Self;
}

macro_rules! lanes {
    ($type:ty, $vector:ident, $splat:ident $load:ident $store:ident $mul_add:ident $conj_mul_add:ident $add:ident $sum:ident) => {
        impl Lanes for $type {
            type Vector<S: Simd> = S::$vector;

            #[inline(always)]
            fn splat<S: Simd>(simd: S, value: Self) -> S::$vector {
                simd.$splat(value)
            }

            #[inline(always)]
            fn load_part<S: Simd>(simd: S, values: &[Self]) -> S::$vector {
                simd.$load(values)
            }

            #[inline(always)]
            fn store_part<S: Simd>(simd: S, values: &mut [Self], vector: S::$vector) {
                simd.$store(values, vector);
            }

            #[inline(always)]
            fn mul_add<S: Simd>(simd: S, [a, b, c]: [S::$vector; 3]) -> S::$vector {
                simd.$mul_add(a, b, c)
            }

            #[inline(always)]
            fn conj_mul_add<S: Simd>(simd: S, [a, b, c]: [S::$vector; 3]) -> S::$vector {
                simd.$conj_mul_add(a, b, c)
            }

            #[inline(always)]
            fn plus<S: Simd>(simd: S, [a, b]: [S::$vector; 2]) -> S::$vector {
                simd.$add(a, b)
            }

            #[inline(always)]
            fn sum<S: Simd>(simd: S, vector: S::$vector) -> Self {
                simd.$sum(vector)
            }
        }
    };
}
lanes!(f32, f32s, splat_f32s partial_load_f32s partial_store_f32s mul_add_e_f32s mul_add_e_f32s add_f32s reduce_sum_f32s);
lanes!(f64, f64s, splat_f64s partial_load_f64s partial_store_f64s mul_add_e_f64s mul_add_e_f64s add_f64s reduce_sum_f64s);
lanes!(Complex<f32>, c32s, splat_c32s partial_load_c32s partial_store_c32s mul_add_e_c32s conj_mul_add_e_c32s add_c32s reduce_sum_c32s);
lanes!(Complex<f64>, c64s, splat_c64s partial_load_c64s partial_store_c64s mul_add_e_c64s conj_mul_add_e_c64s add_c64s reduce_sum_c64s);

/// The number of values in a SIMD vector.
pub(super) const fn lanes<T: Lanes, S: Simd>() -> usize {
    size_of::<T::Vector<S>>() / size_of::<T>()
}

/// One entry of an operand.
#[inline(always)]
pub(super) fn entry<T: Scalar>((op, view): Operand<'_, T>, row: usize, col: usize) -> T {
    let (row, col) = op.apply((row, col));
    let value = view.values[col * view.stride + row];
    if T::IS_COMPLEX && op == Op::Adjoint { value.conjugate() } else { value }
}

/// `column = (column + A weights) scale`, where the columns of `A` lie `stride` apart in `others`.
pub(super) struct Combine<'a, T> {
    pub(super) column: &'a mut [T],
    pub(super) others: &'a [T],
    pub(super) stride: usize,
    pub(super) weights: &'a [T],
    pub(super) scale: Option<T>,
}

impl<T: Lanes> Combine<'_, T> {
    #[inline]
    pub(super) fn run(self, arch: Arch) {
        arch.dispatch(self);
    }

    /// Updates `VECTORS` vectors of the column, from row `top` on.
    #[inline(always)]
    fn block<S: Simd, const VECTORS: usize>(&mut self, simd: S, top: usize) {
        let height = VECTORS * lanes::<T, S>();
        let own: &mut [T::Vector<S>] = cast_slice_mut(&mut self.column[top..top + height]);
        let mut sums = [Zeroable::zeroed(); VECTORS];
        sums.copy_from_slice(own);
        let mut start = top;
        for &weight in self.weights {
            let other: &[T::Vector<S>] = cast_slice(&self.others[start..start + height]);
            let weight = T::splat(simd, weight);
            for vector in 0..VECTORS {
                sums[vector] = T::mul_add(simd, [other[vector], weight, sums[vector]]);
            }
            start += self.stride;
        }
        for vector in 0..VECTORS {
            own[vector] = scaled(simd, sums[vector], self.scale);
        }
    }
}

#[inline(always)]
fn scaled<T: Lanes, S: Simd>(simd: S, vector: T::Vector<S>, scale: Option<T>) -> T::Vector<S> {
    match scale {
        Some(scale) => T::mul_add(simd, [vector, T::splat(simd, scale), Zeroable::zeroed()]),
        None => vector,
    }
}

impl<T: Lanes> WithSimd for Combine<'_, T> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        let rows = self.column.len();
        let lanes = lanes::<T, S>();
        let mut top = 0;
        while top + SUMS * lanes <= rows {
            self.block::<S, SUMS>(simd, top);
            top += SUMS * lanes;
        }
        if top + 2 * lanes <= rows {
            self.block::<S, 2>(simd, top);
            top += 2 * lanes;
        }
        if top + lanes <= rows {
            self.block::<S, 1>(simd, top);
            top += lanes;
        }
        if top < rows {
            let mut sum = T::load_part(simd, &self.column[top..]);
            for (term, &weight) in self.weights.iter().enumerate() {
                let other = T::load_part(simd, &self.others[term * self.stride..][top..rows]);
                sum = T::mul_add(simd, [other, T::splat(simd, weight), sum]);
            }
            T::store_part(simd, &mut self.column[top..], scaled(simd, sum, self.scale));
        }
    }
}

/// The sum of `conj(left[i]) right[i]`. The two slices must have one length.
pub(super) fn dot<T: Lanes>(arch: Arch, left: &[T], right: &[T]) -> T {
    struct Dot<'a, T>(&'a [T], &'a [T]);

    impl<T: Lanes> WithSimd for Dot<'_, T> {
        type Output = T;

        #[inline(always)]
        fn with_simd<S: Simd>(self, simd: S) -> T {
            let whole = self.0.len() / lanes::<T, S>() * lanes::<T, S>();
            let (left, left_rest) =
                cast_slice::<_, T::Vector<S>>(&self.0[..whole]).as_chunks::<SUMS>();
            let (right, right_rest) =
                cast_slice::<_, T::Vector<S>>(&self.1[..whole]).as_chunks::<SUMS>();
            let mut sums = [Zeroable::zeroed(); SUMS];
            for (left, right) in left.iter().zip(right) {
                for vector in 0..SUMS {
                    sums[vector] =
                        T::conj_mul_add(simd, [left[vector], right[vector], sums[vector]]);
                }
            }
            for (&left, &right) in left_rest.iter().zip(right_rest) {
                sums[0] = T::conj_mul_add(simd, [left, right, sums[0]]);
            }
            let left = T::load_part(simd, &self.0[whole..]);
            let right = T::load_part(simd, &self.1[whole..]);
            let [a, b, c, d] = sums;
            let b = T::conj_mul_add(simd, [left, right, b]);
            T::sum(simd, T::plus(simd, [T::plus(simd, [a, b]), T::plus(simd, [c, d])]))
        }
    }
    arch.dispatch(Dot(left, right))
}

/// `c += alpha a b`, for a left operand that is used as it is stored.
pub(super) fn add_columns<T: Lanes>(
    alpha: T,
    a: View<'_, T>,
    b: Operand<'_, T>,
    c: ViewMut<'_, T>,
) {
    let arch = Arch::new();
    let mut weights = [T::default(); STREAMS];
    for col in 0..c.cols {
        let column = &mut c.values[col * c.stride..][..c.rows];
        for first in (0..a.cols).step_by(STREAMS) {
            let weights = &mut weights[..STREAMS.min(a.cols - first)];
            for (term, weight) in weights.iter_mut().enumerate() {
                *weight = alpha * entry(b, first + term, col);
            }
            let others = &a.values[first * a.stride..];
            Combine { column, others, stride: a.stride, weights, scale: None }.run(arch);
        }
    }
}

/// `c += alpha a b`, for a left operand that is transposed.
pub(super) fn add_dots<T: Lanes>(
    alpha: T,
    (op, a): Operand<'_, T>,
    b: Operand<'_, T>,
    c: ViewMut<'_, T>,
) {
    let arch = Arch::new();
    // `dot` conjugates `a`; conjugating both `b` and the result undoes that.
    let undoes = T::IS_COMPLEX && op == Op::Transposed;
    let undo = |value: T| if undoes { value.conjugate() } else { value };
    let mut copy = Vec::new();
    for col in 0..c.cols {
        let right = if b.0 == Op::Plain && !undoes {
            b.1.column(col)
        } else {
            copy.resize(a.rows, T::default());
            for (term, value) in copy.iter_mut().enumerate() {
                *value = undo(entry(b, term, col));
            }
            &copy
        };
        for (row, sum) in c.values[col * c.stride..][..c.rows].iter_mut().enumerate() {
            *sum = *sum + alpha * undo(dot(arch, a.column(row), right));
        }
    }
}

/// The Euclidean norm, even of values whose squares overflow or vanish.
pub(super) fn norm<T: Lanes>(values: &[T]) -> f64 {
    let squares = dot(Arch::new(), values, values).to_complex().re;
    // Above ε⁴, the squares that vanished cannot have mattered, in either precision.
    if squares.is_finite() && squares > T::EPSILON.powi(4) {
        return squares.sqrt();
    }
    values.iter().fold(0.0, |norm, value| value.magnitude().hypot(norm))
}
