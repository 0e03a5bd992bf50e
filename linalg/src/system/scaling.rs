//! Equilibration: chooses powers of two that bring a matrix's rows and columns to one size.
//!
//! Units are no fault of a matrix, so it is scaled before it is factored and judged. A power of two
//! adds no rounding error. Everything here works on exponents, so nothing overflows on the way.

use crate::entries::{Entries, Exponents, exponent};
use crate::{Error, Home, Op};

/// Rows or columns whose exponents are this close together are left alone, much as LAPACK leaves
/// those within a factor of ten.
const HARMLESS_SPREAD: i32 = 3;
/// Sizes this near to one are far from underflow and overflow, even when squared in `f32`.
const HARMLESS_EXPONENT: i32 = 20;
/// Ranks combine what they know of about this many rows at a time, as a tall matrix has very many.
pub(super) const ROWS_AT_ONCE: usize = 1 << 16;

/// What the rows and the columns of the stored matrix are multiplied by.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Scaling {
    pub(super) rows: Exponents,
    pub(super) cols: Exponents,
}

impl Scaling {
    /// Brings a diagonal with these magnitudes near to one, and keeps the matrix Hermitian.
    pub(super) fn symmetric(diagonal: &[f64]) -> Self {
        let whole = inverses(diagonal.iter().map(|&size| exponent(size)));
        if is_harmless(&whole) {
            return Self::default();
        }
        let halves = Exponents(whole.0.iter().map(|exponent| exponent.div_euclid(2)).collect());
        Self { rows: halves.clone(), cols: halves }
    }

    /// Scales only the columns, since scaling the rows would change a least-squares problem.
    pub(super) fn of_columns(home: Home<'_>, a: &dyn Entries) -> Result<Self, Error> {
        let cols = balance_columns(home, a, &Exponents::default())?;
        Ok(if is_harmless(&cols) { Self::default() } else { Self { cols, ..Self::default() } })
    }

    /// Balances the rows as they are once the columns have been scaled by `start`, and then the columns.
    pub(super) fn starting_from(
        home: Home<'_>,
        a: &dyn Entries,
        start: &Exponents,
    ) -> Result<Self, Error> {
        let rows = balance_rows(home, a, start)?;
        let cols = balance_columns(home, a, &rows)?;
        Ok(Self { rows, cols })
    }

    /// The scalings to try on a square matrix, the most promising first. There is at least one.
    ///
    /// Rows first is LAPACK's order. It flattens the rest of every row that meets one huge column, and
    /// columns first has the opposite fault. Both leave entries of at most one, so the better is the
    /// one that leaves the larger determinant.
    pub(super) fn candidates(home: Home<'_>, a: &dyn Entries) -> Result<Vec<Self>, Error> {
        let rows = balance_rows(home, a, &Exponents::default())?;
        let cols = balance_columns(home, a, &Exponents::default())?;
        if is_harmless(&rows) && is_harmless(&cols) {
            return Ok(vec![Self::default()]);
        }
        let rows_first = Self { cols: balance_columns(home, a, &rows)?, rows };
        let cols_first = Self::starting_from(home, a, &cols)?;
        let mut candidates = vec![rows_first, cols_first];
        if candidates[1].log_det() > candidates[0].log_det() {
            candidates.reverse();
        }
        candidates.dedup();
        Ok(candidates)
    }

    /// The natural logarithm of what a square matrix's determinant is multiplied by.
    pub(super) fn log_det(&self) -> f64 {
        (self.rows.sum() + self.cols.sum()) * std::f64::consts::LN_2
    }

    /// What the equations are multiplied by, if the system's matrix is `op` of the stored one.
    pub(super) fn equations(&self, op: Op) -> &Exponents {
        if op == Op::Plain { &self.rows } else { &self.cols }
    }

    /// What the scaled system's unknowns are multiplied by, to give those of the system itself.
    pub(super) fn unknowns(&self, op: Op) -> &Exponents {
        if op == Op::Plain { &self.cols } else { &self.rows }
    }
}

/// Whether a scaling is so even and so mild that it is not worth applying.
fn is_harmless(exponents: &Exponents) -> bool {
    let least = exponents.least();
    let greatest = exponents.greatest();
    greatest - least <= HARMLESS_SPREAD && greatest.max(-least) <= HARMLESS_EXPONENT
}

/// The powers that bring rows or columns with these exponents to one. A row or column of zeros is
/// left alone.
fn inverses(tops: impl IntoIterator<Item = f64>) -> Exponents {
    Exponents(tops.into_iter().map(|top| if top.is_finite() { -top as i16 } else { 0 }).collect())
}

/// The exponent of each column's largest entry, once the `rows` have been scaled.
pub(super) fn column_tops(
    home: Home<'_>,
    a: &dyn Entries,
    rows: &Exponents,
) -> Result<Vec<f64>, Error> {
    let mut tops = vec![f64::NEG_INFINITY; a.layout().cols];
    a.visit_sizes(0..a.layout().rows, &mut |own, col, sizes| {
        let scaled = own.zip(sizes).map(|(row, &size)| exponent(size) + f64::from(rows.at(row)));
        tops[col] = scaled.fold(tops[col], f64::max);
    });
    home.combine(tops, f64::max)
}

/// The powers that bring each column's largest entry to one, once the `rows` have been scaled.
fn balance_columns(home: Home<'_>, a: &dyn Entries, rows: &Exponents) -> Result<Exponents, Error> {
    Ok(inverses(column_tops(home, a, rows)?))
}

/// The powers that bring each row's largest entry to one, once the `cols` have been scaled.
pub(super) fn balance_rows(
    home: Home<'_>,
    a: &dyn Entries,
    cols: &Exponents,
) -> Result<Exponents, Error> {
    let rows = a.layout().rows;
    let mut all = Vec::with_capacity(rows);
    for first in (0..rows).step_by(ROWS_AT_ONCE) {
        let batch = first..rows.min(first + ROWS_AT_ONCE);
        let mut tops = vec![f64::NEG_INFINITY; batch.len()];
        a.visit_sizes(batch, &mut |own, col, sizes| {
            let shift = f64::from(cols.at(col));
            for (top, &size) in tops[own.start - first..].iter_mut().zip(sizes) {
                *top = top.max(exponent(size) + shift);
            }
        });
        all.extend(inverses(home.combine(tops, f64::max)?).0);
    }
    Ok(Exponents(all))
}

/// Scales the `rows` of right-hand sides or of a solution, and returns the further power of two that
/// each column was given to keep it from underflow, and its exponents below `highest`.
pub(super) fn scale_within_range(
    home: Home<'_>,
    sides: &mut dyn Entries,
    rows: &Exponents,
    highest: f64,
) -> Result<Exponents, Error> {
    // A column is lowered no further than it must be, or its small entries could underflow.
    let excess = |top: f64| {
        if top < -f64::from(HARMLESS_EXPONENT) { top } else { (top - highest).max(0.0) }
    };
    let shifts = inverses(column_tops(home, sides, rows)?.into_iter().map(excess));
    sides.scale(home, rows, &shifts)?;
    Ok(shifts)
}
