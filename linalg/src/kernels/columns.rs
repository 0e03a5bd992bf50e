//! SIMD kernels that work a column at a time, on tiles as they lie. They serve the products that are
//! too thin for the engine, and the small triangles at the bottom of a recursion.
#![forbid(unsafe_code)]

use num_complex::Complex;
use pulp::bytemuck::{Zeroable, cast_slice, cast_slice_mut};
use pulp::{Arch, Simd, WithSimd};

use super::lanes::{Lanes, lanes};
use super::options::Op;
use super::view::{Operand, View, ViewMut};
use crate::Scalar;

/// A product adds this many columns of its left operand at a time, which is as many streams as a
/// processor prefetches well.
const STREAMS: usize = 8;
/// This many sums are kept in registers, to hide the latency of each.
const SUMS: usize = 4;

/// One entry of an operand.
#[inline(always)]
pub(super) fn entry<T: Scalar>((op, view): Operand<'_, T>, row: usize, col: usize) -> T {
    let (row, col) = op.apply((row, col));
    let value = view.at(row, col);
    if T::IS_COMPLEX && op == Op::Adjoint { value.conjugate() } else { value }
}

/// `1 / value`, even for a complex value whose squared magnitude overflows or vanishes.
pub(super) fn reciprocal<T: Lanes>(value: T) -> T {
    let value = value.to_complex();
    if !T::IS_COMPLEX {
        return T::from_f64(value.re.recip());
    }
    T::from_complex(if value.norm_sqr().is_normal() { value.inv() } else { value.finv() })
}

/// Whether multiplying by this reciprocal is as good as dividing.
pub(super) fn is_usable<T: Lanes>(reciprocal: T) -> bool {
    reciprocal.to_complex().l1_norm().is_normal()
}

/// Divides each value, even by a number whose reciprocal overflows or vanishes.
pub(super) fn divide<T: Scalar>(values: &mut [T], by: Complex<f64>) {
    let size = by.norm();
    let phase = if size == 0.0 || size.is_infinite() { Complex::ONE } else { by.conj() / size };
    let reciprocal = T::from_complex(phase / size);
    if reciprocal.magnitude().is_normal() {
        Arch::new().dispatch(
            #[inline(always)]
            || values.iter_mut().for_each(|value| *value = *value * reciprocal),
        );
    } else {
        for value in values {
            *value = T::from_complex(value.to_complex() / size * phase);
        }
    }
}

/// `column = (column + others weights) scale`.
pub(super) struct Combine<'a, T> {
    pub(super) column: &'a mut [T],
    pub(super) others: View<'a, T>,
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
        for (other, &weight) in
            self.others.part((top, 0), (height, self.weights.len())).columns().zip(self.weights)
        {
            let other: &[T::Vector<S>] = cast_slice(other);
            let weight = T::splat(simd, weight);
            for vector in 0..VECTORS {
                sums[vector] = T::mul_add(simd, [other[vector], weight, sums[vector]]);
            }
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
                let other = T::load_part(simd, &self.others.column(term)[top..rows]);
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
    for (col, column) in c.columns().enumerate() {
        for first in (0..a.cols).step_by(STREAMS) {
            let weights = &mut weights[..STREAMS.min(a.cols - first)];
            for (term, weight) in weights.iter_mut().enumerate() {
                *weight = alpha * entry(b, first + term, col);
            }
            let others = a.part((0, first), (a.rows, weights.len()));
            Combine { column, others, weights, scale: None }.run(arch);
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
    for (col, column) in c.columns().enumerate() {
        let right = if b.0 == Op::Plain && !undoes {
            b.1.column(col)
        } else {
            copy.resize(a.rows, T::default());
            for (term, value) in copy.iter_mut().enumerate() {
                *value = undo(entry(b, term, col));
            }
            &copy
        };
        for (row, sum) in column.iter_mut().enumerate() {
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

/// `aᴴ b`, for operands with long columns, as a new column-major matrix.
pub(super) fn inner_products<T: Lanes>(a: View<'_, T>, b: View<'_, T>) -> Vec<T> {
    struct Products<'a, T>(View<'a, T>, View<'a, T>);

    impl<T: Lanes> Products<'_, T> {
        /// Works on blocks of `M` columns of the one and `N` of the other. A short block repeats its last column.
        #[inline(always)]
        fn run<S: Simd, const M: usize, const N: usize>(self, simd: S) -> Vec<T> {
            let Self(a, b) = self;
            let whole = a.rows / lanes::<T, S>() * lanes::<T, S>();
            let mut c = vec![T::default(); a.cols * b.cols];
            for (i, j) in
                (0..b.cols).step_by(N).flat_map(|j| (0..a.cols).step_by(M).map(move |i| (i, j)))
            {
                let left: [_; M] =
                    std::array::from_fn(|own| a.column((i + own).min(a.cols - 1)).split_at(whole));
                let right: [_; N] =
                    std::array::from_fn(|own| b.column((j + own).min(b.cols - 1)).split_at(whole));
                let mut sums = [[Zeroable::zeroed(); M]; N];
                for term in 0..whole / lanes::<T, S>() {
                    for (sums, right) in sums.iter_mut().zip(right) {
                        let right = cast_slice(right.0)[term];
                        for (sum, left) in sums.iter_mut().zip(left) {
                            *sum = T::conj_mul_add(simd, [cast_slice(left.0)[term], right, *sum]);
                        }
                    }
                }
                for (col, (sums, right)) in (j..b.cols).zip({ sums }.into_iter().zip(right)) {
                    for (row, (sum, left)) in (i..a.cols).zip(sums.into_iter().zip(left)) {
                        let rest = [T::load_part(simd, left.1), T::load_part(simd, right.1), sum];
                        c[col * a.cols + row] = T::sum(simd, T::conj_mul_add(simd, rest));
                    }
                }
            }
            c
        }
    }

    impl<T: Lanes> WithSimd for Products<'_, T> {
        type Output = Vec<T>;

        #[inline(always)]
        fn with_simd<S: Simd>(self, simd: S) -> Vec<T> {
            if S::REGISTER_COUNT >= 32 {
                self.run::<S, 4, 3>(simd)
            } else {
                self.run::<S, 2, 3>(simd)
            }
        }
    }

    assert_eq!(a.rows, b.rows);
    if a.cols == 1 {
        return b.columns().map(|column| dot(Arch::new(), a.column(0), column)).collect();
    }
    Arch::new().dispatch(Products(a, b))
}

/// Copies an operand, which may be transposed, into a matrix of its size.
pub(crate) fn copy_operand<T: Scalar>(from: Operand<'_, T>, mut to: ViewMut<'_, T>) {
    const BLOCK: usize = 8;
    if from.0 == Op::Plain {
        return to.copy_from(from.1);
    }
    for top in (0..to.rows).step_by(BLOCK) {
        let size = (BLOCK.min(to.rows - top), to.cols);
        for (col, column) in to.reborrow().part((top, 0), size).columns().enumerate() {
            for (row, value) in column.iter_mut().enumerate() {
                *value = entry(from, top + row, col);
            }
        }
    }
}
