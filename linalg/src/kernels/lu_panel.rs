//! LU of a tall panel. It does not skip a column that is zero, as faer's would: a part of a panel often has one.
#![forbid(unsafe_code)]

use pulp::Arch;

use super::columns::{Combine, divide};
use super::lanes::Lanes;
use super::options::Equation;
use super::panel::{half, subtract_tall};
use super::set::Kernels;
use super::view::ViewMut;
use crate::scalar::{Scalar, compiled_once};

/// Up to this many columns are factored one by one.
const FEW_COLS: usize = 8;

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
    /// For each row in turn, the row that it was swapped with.
    pub(crate) swaps: Vec<usize>,
    /// The first column whose pivot is zero.
    pub(crate) zero_pivot: Option<usize>,
}

struct Recursive;

compiled_once!(Recursive, T => fn(Kernels<T>, ViewMut<'_, T>, &mut [usize], RowSwaps), factor);

impl<T: Scalar> Kernels<T> {
    /// Factors a panel in place as `P A = L U`.
    pub(crate) fn lu(self, mut a: ViewMut<'_, T>, row_swaps: RowSwaps) -> PanelLu {
        let mut swaps = vec![0; a.rows.min(a.cols)];
        T::look_up::<Recursive>()(self, a.reborrow(), &mut swaps, row_swaps);
        PanelLu {
            swaps,
            zero_pivot: a.as_view().diagonal().position(|pivot| pivot == T::default()),
        }
    }
}

/// The index of the first of the largest values, by LAPACK's measure: `|re| + |im|`.
#[inline(always)]
fn largest<T: Scalar>(values: &[T]) -> usize {
    const RUN: usize = 64;
    // The bits of numbers that are not negative are in their order, and the compiler uses vectors for a maximum of integers.
    let size = |value: &T| {
        let value = value.to_complex();
        if T::IS_COMPLEX { value.l1_norm() } else { value.re.abs() }.to_bits() as i64
    };
    let mut best = (0, 0);
    for (run, values) in values.chunks(RUN).enumerate() {
        let most = values.iter().map(size).fold(0, i64::max);
        if most > best.0 {
            best = (most, run * RUN);
        }
    }
    best.1 + values[best.1..].iter().position(|value| size(value) == best.0).unwrap_or(0)
}

fn swap_rows<T>(a: ViewMut<'_, T>, first: usize, swaps: &[usize]) {
    for column in a.columns() {
        for (row, &other) in (first..).zip(swaps) {
            column.swap(row, other);
        }
    }
}

/// Factors a few columns. Each takes all its updates at once, just before its pivot is chosen.
fn factor_by_columns<T: Lanes>(mut a: ViewMut<'_, T>, swaps: &mut [usize], row_swaps: RowSwaps) {
    let arch = Arch::new();
    let mut weights = [T::default(); FEW_COLS];
    for col in 0..a.cols {
        let (before, rest) = a.reborrow().split(col);
        let before = before.as_view();
        let (above, below) = rest.into_column(0).split_at_mut(col);
        for (row, value) in above.iter_mut().enumerate() {
            *value = (0..row).fold(*value, |sum, term| sum + before.at(row, term) * weights[term]);
            weights[row] = -*value;
        }
        Combine { column: below, others: before.below(col), weights: &weights[..col], scale: None }
            .run(arch);
        let pivots = row_swaps == RowSwaps::PartialPivoting;
        swaps[col] = col
            + if pivots {
                arch.dispatch(
                    #[inline(always)]
                    || largest(below),
                )
            } else {
                0
            };
        swap_rows(a.reborrow(), col, &swaps[col..=col]);
        let (pivot, below) = a.column_mut(col)[col..].split_first_mut().expect("the panel is tall");
        if *pivot != T::default() {
            divide(below, pivot.to_complex());
        }
    }
}

/// Factors `a` in place, and fills `swaps` with each row's partner.
fn factor<T: Lanes>(
    kernels: Kernels<T>,
    a: ViewMut<'_, T>,
    swaps: &mut [usize],
    row_swaps: RowSwaps,
) {
    if a.cols <= FEW_COLS.min(a.rows) {
        return factor_by_columns(a, swaps, row_swaps);
    }
    // The columns of a wide panel that lie beyond the last row's pivot are all part of `U`.
    let cut = if a.cols > a.rows { a.rows } else { half(a.cols) };
    let (mut left, mut right) = a.split(cut);
    let (first, second) = swaps.split_at_mut(cut);
    factor(kernels, left.reborrow(), first, row_swaps);
    swap_rows(right.reborrow(), 0, first);
    let (mut u, mut rest) = right.split_rows(cut);
    kernels.solve(Equation::WITH_L, left.as_view().square(), u.reborrow());
    if !second.is_empty() {
        let left = left.below(cut);
        subtract_tall(kernels, left.as_view(), u.as_view(), rest.reborrow());
        factor(kernels, rest, second, row_swaps);
        swap_rows(left, 0, second);
        second.iter_mut().for_each(|row| *row += cut);
    }
}
