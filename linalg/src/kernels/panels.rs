//! LU and QR of a tall panel. Each halves its columns again and again, so that most of the work is in
//! products. Neither skips a column that is zero, as faer's would: a part of a panel often has one.
#![forbid(unsafe_code)]

use num_complex::Complex;

use super::columns::{Lanes, norm};
use super::faer::Faer;
use super::view::{View, ViewMut};
use super::{Kernels, Op, Shape};
use crate::Scalar;

/// A product with fewer columns than this is left to the library, which does not pack it.
const PACKS_FROM_COLS: usize = 24;

/// It is public only to be named by a sealed trait.
#[doc(hidden)]
pub trait Panels<T>: Send + Sync {
    fn lu(
        &self,
        kernels: Kernels<T>,
        a: ViewMut<'_, T>,
        pivots: bool,
    ) -> (Vec<usize>, Option<usize>)
    where
        T: Scalar;

    fn qr(&self, kernels: Kernels<T>, a: ViewMut<'_, T>, r: ViewMut<'_, T>, t: ViewMut<'_, T>)
    where
        T: Scalar;
}

impl<T: Lanes> Panels<T> for Faer {
    fn lu(
        &self,
        kernels: Kernels<T>,
        mut a: ViewMut<'_, T>,
        pivots: bool,
    ) -> (Vec<usize>, Option<usize>) {
        let mut swaps = vec![0; a.rows.min(a.cols)];
        lu(kernels, a.reborrow(), &mut swaps, pivots);
        let zero = a
            .values
            .iter()
            .step_by(a.stride + 1)
            .take(swaps.len())
            .position(|&pivot| pivot == T::default());
        (swaps, zero)
    }

    fn qr(&self, kernels: Kernels<T>, a: ViewMut<'_, T>, r: ViewMut<'_, T>, t: ViewMut<'_, T>) {
        qr(kernels, a, r, t);
    }
}

/// `c += alpha a b`.
fn multiply<T: Scalar>(
    kernels: Kernels<T>,
    alpha: f64,
    a: (Op, View<'_, T>),
    b: View<'_, T>,
    c: ViewMut<'_, T>,
) {
    let packing = kernels.packing.filter(|_| c.cols >= PACKS_FROM_COLS && a.0 == Op::Plain);
    super::Factor::new(packing, T::from_f64(alpha), (Op::Plain, b)).add(kernels, a, c, false);
}

fn product<T: Scalar>(kernels: Kernels<T>, a: (Op, View<'_, T>), b: View<'_, T>) -> Vec<T> {
    let (rows, _) = a.0.apply((a.1.rows, a.1.cols));
    let mut c = vec![T::default(); rows * b.cols];
    multiply(kernels, 1.0, a, b, ViewMut::of(&mut c, rows));
    c
}

/// Divides, even by a number whose reciprocal overflows.
fn divide<T: Scalar>(values: &mut [T], by: Complex<f64>) {
    let size = by.norm();
    let turn = by.conj() / by.norm();
    let reciprocal = T::from_complex(turn / size);
    if reciprocal.magnitude().is_normal() {
        values.iter_mut().for_each(|value| *value = *value * reciprocal);
    } else {
        values
            .iter_mut()
            .for_each(|value| *value = T::from_complex(value.to_complex() / size * turn));
    }
}

/// The place of the first of the largest values, by LAPACK's measure.
fn largest<T: Scalar>(values: &[T]) -> usize {
    const LANES: usize = 8;
    let size = |value: &T| value.to_complex().l1_norm();
    let (whole, rest) = values.as_chunks::<LANES>();
    let mut most = [0.0; LANES];
    for chunk in whole {
        most.iter_mut().zip(chunk).for_each(|(most, value)| {
            *most = if size(value) > *most { size(value) } else { *most }
        });
    }
    let most = rest.iter().map(size).chain(most).fold(0.0, f64::max);
    values.iter().position(|value| size(value) == most).unwrap_or(0)
}

fn swap_rows<T>(a: ViewMut<'_, T>, swaps: &[usize]) {
    a.columns().for_each(|column| {
        swaps.iter().enumerate().for_each(|(row, &other)| column.swap(row, other))
    });
}

/// Where to cut `count` columns, so that the kernels' registers divide the first part.
fn half(count: usize) -> usize {
    if count >= 48 { (count / 2).next_multiple_of(24) } else { count / 2 }
}

fn lu<T: Scalar>(kernels: Kernels<T>, a: ViewMut<'_, T>, swaps: &mut [usize], pivots: bool) {
    if a.cols == 1 {
        let column = &mut a.values[..a.rows];
        swaps[0] = if pivots { largest(column) } else { 0 };
        column.swap(0, swaps[0]);
        let pivot = column[0];
        if pivot != T::default() {
            divide(&mut column[1..], pivot.to_complex());
        }
        return;
    }
    // What is beyond the last row's pivot is all `U`.
    let cut = if a.cols > a.rows { a.rows } else { half(a.cols) };
    let (mut left, mut right) = a.split(cut);
    let (first, second) = swaps.split_at_mut(cut);
    lu(kernels, left.reborrow(), first, pivots);
    swap_rows(right.reborrow(), first);
    kernels.solve(Shape::WITH_L, left.as_view().square(), right.reborrow().above(cut));
    if !second.is_empty() {
        let u = right.as_view().columns().map(|column| &column[..cut]).collect::<Vec<_>>().concat();
        let left = left.below(cut);
        let mut right = right.below(cut);
        multiply(kernels, -1.0, (Op::Plain, left.as_view()), View::of(&u, cut), right.reborrow());
        lu(kernels, right, second, pivots);
        swap_rows(left, second);
        second.iter_mut().for_each(|row| *row += cut);
    }
}

/// Turns `x` into the `v` of a reflector `I − τ v vᴴ` whose adjoint leaves only its first entry. Returns
/// that entry, and `τ`.
fn reflector<T: Lanes>(x: &mut [T]) -> [T; 2] {
    let first = std::mem::replace(&mut x[0], T::from_f64(1.0)).to_complex();
    let rest = norm(&x[1..]);
    if rest == 0.0 && first.im == 0.0 {
        return [T::from_complex(first), T::default()];
    }
    let left = -first.norm().hypot(rest).copysign(first.re);
    divide(&mut x[1..], first - left);
    [left.into(), (left - first) / left].map(T::from_complex)
}

fn qr<T: Lanes>(kernels: Kernels<T>, a: ViewMut<'_, T>, r: ViewMut<'_, T>, t: ViewMut<'_, T>) {
    if a.cols == 1 {
        [r.values[0], t.values[0]] = reflector(&mut a.values[..a.rows]);
        return;
    }
    let (cut, is_wide) = if a.cols > a.rows { (a.rows, true) } else { (half(a.cols), false) };
    let (mut v1, mut a2) = a.split(cut);
    let (r1, mut r2) = r.split(cut);
    let (mut t1, mut t2) = t.split(cut);
    qr(kernels, v1.reborrow(), r1, t1.reborrow());
    let t1 = t1.as_view().square();
    let sums = product(kernels, (Op::Adjoint, v1.as_view()), a2.as_view());
    let scaled = product(kernels, (Op::Adjoint, t1), View::of(&sums, cut));
    multiply(kernels, -1.0, (Op::Plain, v1.as_view()), View::of(&scaled, cut), a2.reborrow());
    r2.reborrow().above(cut).copy_from(View { rows: cut, ..a2.as_view() });
    a2.reborrow().above(cut).columns().for_each(|column| column.fill(T::default()));
    if !is_wide {
        let v1 = v1.below(cut);
        let mut v2 = a2.below(cut);
        qr(kernels, v2.reborrow(), r2.below(cut), t2.reborrow().below(cut));
        let overlap = product(kernels, (Op::Adjoint, v1.as_view()), v2.as_view());
        let scaled = product(
            kernels,
            (Op::Plain, View::of(&overlap, cut)),
            t2.reborrow().below(cut).as_view().square(),
        );
        multiply(kernels, -1.0, (Op::Plain, t1), View::of(&scaled, cut), t2.above(cut));
    }
}
