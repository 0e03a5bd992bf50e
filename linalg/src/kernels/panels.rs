//! LU and QR of a tall panel. Each halves its columns again and again, so that most of the work is in
//! products. Neither skips a column that is zero, as faer's would: a part of a panel often has one.
#![forbid(unsafe_code)]

use num_complex::Complex;

use super::columns::{Lanes, norm};
use super::options::{Equation, Op};
use super::right_operand::RightOperand;
use super::set::Kernels;
use super::view::{View, ViewMut};
use crate::scalar::{Scalar, compiled_once};

/// A product with fewer columns than this is left to the library, which does not pack it.
const PACKS_FROM_COLS: usize = 24;

/// Whether the LU of a panel exchanges rows.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RowSwaps {
    /// Each pivot is the largest entry that is left in its column.
    PartialPivoting,
    /// The pivot rows are in place already.
    None,
}

/// What the LU of a panel gives, beside the factors.
pub(crate) struct PanelLu {
    /// For each row in phase, the row that it was swapped with.
    pub(crate) swaps: Vec<usize>,
    /// The first column whose pivot is zero.
    pub(crate) zero_pivot: Option<usize>,
}

impl<T: Scalar> Kernels<T> {
    /// Factors a panel in place as `P A = L U`.
    pub(crate) fn lu(self, a: ViewMut<'_, T>, row_swaps: RowSwaps) -> PanelLu {
        T::look_up::<Recursive>().lu(self, a, row_swaps)
    }

    /// Factors a panel as `(I − V T Vᴴ) R`. `V`, with its ones and zeros, replaces the first columns of
    /// `a`. `r` and `t` must be zeros, with a row for each reflector.
    pub(crate) fn qr(self, a: ViewMut<'_, T>, r: ViewMut<'_, T>, t: ViewMut<'_, T>) {
        T::look_up::<Recursive>().qr(self, a, r, t);
    }
}

/// The factorisations of a panel, behind a vtable so that they are compiled only in this crate.
trait Panels<T: Scalar> {
    fn lu(&self, kernels: Kernels<T>, a: ViewMut<'_, T>, row_swaps: RowSwaps) -> PanelLu;
    fn qr(&self, kernels: Kernels<T>, a: ViewMut<'_, T>, r: ViewMut<'_, T>, t: ViewMut<'_, T>);
}

/// The recursive factorisations in this file.
struct Recursive;

compiled_once!(Recursive, T => &'static dyn Panels<T>, &Recursive);

impl<T: Lanes> Panels<T> for Recursive {
    fn lu(&self, kernels: Kernels<T>, mut a: ViewMut<'_, T>, row_swaps: RowSwaps) -> PanelLu {
        let mut swaps = vec![0; a.rows.min(a.cols)];
        lu(kernels, a.reborrow(), &mut swaps, row_swaps);
        let zero_pivot = a
            .values
            .iter()
            .step_by(a.stride + 1)
            .take(swaps.len())
            .position(|&pivot| pivot == T::default());
        PanelLu { swaps, zero_pivot }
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
    let packs = c.cols >= PACKS_FROM_COLS && a.0 == Op::Plain;
    let packing = if packs { kernels.packing } else { None };
    RightOperand::new(packing, T::from_f64(alpha), (Op::Plain, b)).add(kernels, a, c, false);
}

/// `a b`, as a new column-major matrix.
fn product<T: Scalar>(kernels: Kernels<T>, a: (Op, View<'_, T>), b: View<'_, T>) -> Vec<T> {
    let (rows, _) = a.0.apply((a.1.rows, a.1.cols));
    let mut c = vec![T::default(); rows * b.cols];
    multiply(kernels, 1.0, a, b, ViewMut::of(&mut c, rows));
    c
}

/// Divides each value, even by a number whose reciprocal overflows.
fn divide<T: Scalar>(values: &mut [T], by: Complex<f64>) {
    let size = by.norm();
    let phase = by.conj() / by.norm();
    let reciprocal = T::from_complex(phase / size);
    if reciprocal.magnitude().is_normal() {
        for value in values {
            *value = *value * reciprocal;
        }
    } else {
        for value in values {
            *value = T::from_complex(value.to_complex() / size * phase);
        }
    }
}

/// The index of the first of the largest values, by LAPACK's measure: `|re| + |im|`.
fn largest<T: Scalar>(values: &[T]) -> usize {
    const LANES: usize = 8;
    let size = |value: &T| value.to_complex().l1_norm();
    let (whole, rest) = values.as_chunks::<LANES>();
    // Independent maxima let the compiler use vectors.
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
    for column in a.columns() {
        for (row, &other) in swaps.iter().enumerate() {
            column.swap(row, other);
        }
    }
}

/// Where to cut `count` columns, so that the kernels' registers divide the first part.
fn half(count: usize) -> usize {
    if count >= 48 { (count / 2).next_multiple_of(24) } else { count / 2 }
}

/// Factors `a` in place, and fills `swaps` with each row's partner.
fn lu<T: Scalar>(kernels: Kernels<T>, a: ViewMut<'_, T>, swaps: &mut [usize], row_swaps: RowSwaps) {
    if a.cols == 1 {
        let column = &mut a.values[..a.rows];
        swaps[0] = if row_swaps == RowSwaps::PartialPivoting { largest(column) } else { 0 };
        column.swap(0, swaps[0]);
        let pivot = column[0];
        if pivot != T::default() {
            divide(&mut column[1..], pivot.to_complex());
        }
        return;
    }
    // The columns of a wide panel that lie beyond the last row's pivot are all part of `U`.
    let cut = if a.cols > a.rows { a.rows } else { half(a.cols) };
    let (mut left, mut right) = a.split(cut);
    let (first, second) = swaps.split_at_mut(cut);
    lu(kernels, left.reborrow(), first, row_swaps);
    swap_rows(right.reborrow(), first);
    kernels.solve(Equation::WITH_L, left.as_view().square(), right.reborrow().above(cut));
    if !second.is_empty() {
        // `U` shares its columns with the rows that it updates, so it is copied.
        let u = right.as_view().columns().map(|column| &column[..cut]).collect::<Vec<_>>().concat();
        let left = left.below(cut);
        let mut right = right.below(cut);
        multiply(kernels, -1.0, (Op::Plain, left.as_view()), View::of(&u, cut), right.reborrow());
        lu(kernels, right, second, row_swaps);
        swap_rows(left, second);
        for row in second.iter_mut() {
            *row += cut;
        }
    }
}

/// The scalars of a Householder reflector `I − τ v vᴴ`.
struct Householder<T> {
    /// The only entry that the reflector's adjoint leaves of its column: a diagonal entry of `R`.
    diagonal: T,
    tau: T,
}

/// Turns `x` into the `v` of a reflector whose adjoint leaves only the first entry of `x`.
fn reflector<T: Lanes>(x: &mut [T]) -> Householder<T> {
    let first = std::mem::replace(&mut x[0], T::from_f64(1.0)).to_complex();
    let rest = norm(&x[1..]);
    if rest == 0.0 && first.im == 0.0 {
        return Householder { diagonal: T::from_complex(first), tau: T::default() };
    }
    let left = -first.norm().hypot(rest).copysign(first.re);
    divide(&mut x[1..], first - left);
    Householder { diagonal: T::from_f64(left), tau: T::from_complex((left - first) / left) }
}

fn qr<T: Lanes>(kernels: Kernels<T>, a: ViewMut<'_, T>, r: ViewMut<'_, T>, t: ViewMut<'_, T>) {
    if a.cols == 1 {
        let Householder { diagonal, tau } = reflector(&mut a.values[..a.rows]);
        r.values[0] = diagonal;
        t.values[0] = tau;
        return;
    }
    let is_wide = a.cols > a.rows;
    let cut = if is_wide { a.rows } else { half(a.cols) };
    let (mut v1, mut a2) = a.split(cut);
    let (r1, mut r2) = r.split(cut);
    let (mut t1, mut t2) = t.split(cut);
    qr(kernels, v1.reborrow(), r1, t1.reborrow());
    let t1 = t1.as_view().square();
    // Apply the left half's reflectors to the right half: `A₂ −= V₁ T₁ᴴ V₁ᴴ A₂`.
    let sums = product(kernels, (Op::Adjoint, v1.as_view()), a2.as_view());
    let scaled = product(kernels, (Op::Adjoint, t1), View::of(&sums, cut));
    multiply(kernels, -1.0, (Op::Plain, v1.as_view()), View::of(&scaled, cut), a2.reborrow());
    r2.reborrow().above(cut).copy_from(View { rows: cut, ..a2.as_view() });
    for column in a2.reborrow().above(cut).columns() {
        column.fill(T::default());
    }
    if !is_wide {
        let v1 = v1.below(cut);
        let mut v2 = a2.below(cut);
        qr(kernels, v2.reborrow(), r2.below(cut), t2.reborrow().below(cut));
        // Join the two halves' reflectors: `T₁₂ = −T₁ V₁ᴴ V₂ T₂`.
        let overlap = product(kernels, (Op::Adjoint, v1.as_view()), v2.as_view());
        let scaled = product(
            kernels,
            (Op::Plain, View::of(&overlap, cut)),
            t2.reborrow().below(cut).as_view().square(),
        );
        multiply(kernels, -1.0, (Op::Plain, t1), View::of(&scaled, cut), t2.above(cut));
    }
}
