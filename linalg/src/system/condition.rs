//! Estimates from a matrix's factors how near it is to singular, and how many digits a solution has.
//!
//! No test on the pivots tells either: rounding errors from earlier columns can leave a large
//! pivot. So this module solves with a few random right-hand sides, the probes, whose solutions
//! grow with the inverse.

use super::method::Method;
use super::problem::{PROBES, Problem};
use super::scaling::{balance_rows, column_tops};
use crate::entries::{Entries, Exponents, exponent};
use crate::norm::larger;
use crate::{Complex, Error, Home, Op, Sample};

/// Scaling the unknowns is worth another factorisation if their responses differ by this power of two.
const UNEVEN_SPREAD: i32 = 8;

/// An entry of the probes, from −1 to 1.
fn random(row: usize, probe: usize) -> f64 {
    2.0 * Sample::General(0).entry::<f64>(0, row, probe)
}

/// The solutions for the probes.
pub(super) struct Response(Vec<[Complex<f64>; PROBES]>);

impl Response {
    pub(super) fn of(problem: &mut dyn Problem) -> Result<Self, Error> {
        problem.probe(Op::Plain, &|row, probe| random(row, probe).into()).map(Self)
    }

    /// Each unknown's largest magnitude.
    fn sizes(&self) -> impl Iterator<Item = f64> {
        self.0.iter().map(|row| row.iter().map(|value| value.norm()).fold(0.0, larger))
    }

    /// The largest magnitude, which is infinite or NaN if a pivot is zero.
    pub(super) fn largest(&self) -> f64 {
        self.sizes().fold(0.0, larger)
    }

    /// A lower bound on the inverse's 1-norm, which is seldom far off: one step of Hager's method.
    pub(super) fn inverse_norm(&self, problem: &mut dyn Problem) -> Result<f64, Error> {
        let sign = |row: usize, probe: usize| {
            let value = self.0[row][probe];
            if value.norm() > 0.0 { value / value.norm() } else { Complex::ONE }
        };
        Ok(Self(problem.probe(Op::Adjoint, &sign)?).largest())
    }

    /// A scaling of the columns, in place of `present`, under which all unknowns respond alike; or
    /// `None` if they do already, or the response has overflowed.
    ///
    /// With the rows balanced anew, such a scaling is a step of the power method on `|A⁻¹| |A|`,
    /// whose Perron vector gives the least condition of any scaling (Bauer's theorem).
    pub(super) fn better_columns(&self, present: &Exponents) -> Option<Exponents> {
        if !self.sizes().all(f64::is_normal) {
            return None;
        }
        let mut columns = Exponents(self.sizes().map(|size| exponent(size) as i16).collect());
        if columns.greatest() - columns.least() < UNEVEN_SPREAD {
            return None;
        }
        for (col, exponent) in columns.0.iter_mut().enumerate() {
            *exponent += present.at(col) as i16;
        }
        Some(columns)
    }
}

/// The power of two by which a solution's rounding errors exceed ε of its largest entry, once its
/// `unknowns` are scaled back. `tops` has the exponent of that entry for each right-hand side.
///
/// The `condition` bounds the errors of the scaled unknowns. An unknown that was small among those may
/// be large among the real ones, and then so is its error.
pub(super) fn lost_bits(
    home: Home<'_>,
    problem: &mut dyn Problem,
    method: Method,
    condition: f64,
    unknowns: &Exponents,
    tops: &[f64],
) -> Result<f64, Error> {
    let scaled_tops = column_tops(home, problem.solution(), &Exponents::default())?;
    let widest = f64::from(unknowns.greatest());
    // A column of zeros gives NaN, which `max` passes over.
    let magnified = scaled_tops.iter().zip(tops).map(|(scaled, top)| scaled + widest - top);
    let magnified = magnified.fold(0.0, f64::max);
    let bound = condition.log2() + magnified;
    // The errors of QR reach every equation, so the bound is the best that can be said of it.
    if method == Method::Qr || magnified < f64::from(UNEVEN_SPREAD) {
        return Ok(bound);
    }
    // The bound is far too large if the large unknowns hardly touch the small, as with a penalty on
    // the diagonal. So follow errors of the size that the factors make, |L| |U| |x|, through a solve.
    let relative = tops.iter().map(|&top| if top.is_finite() { -top as i16 } else { 0 });
    let sizes = balance_rows(home, problem.solution(), &Exponents(relative.collect()))?.negated();
    let greatest = sizes.greatest();
    let sizes: Vec<_> = sizes.0.iter().map(|&own| 2_f64.powi(i32::from(own) - greatest)).collect();
    let errors = through_factors(home, problem.matrix(), method, &sizes)?;
    let error = |row: usize, probe: usize| (errors[row] * random(row, probe)).into();
    let response = Response(problem.probe(Op::Plain, &error)?);
    let unscaled = |(row, size): (usize, f64)| size.log2() + f64::from(unknowns.at(row) + greatest);
    let followed = response.sizes().enumerate().map(unscaled).fold(condition.log2(), larger);
    Ok(bound.min(followed))
}

/// `|L| |U| sizes`, with the factors of LU or Cholesky.
fn through_factors(
    home: Home<'_>,
    factors: &dyn Entries,
    method: Method,
    sizes: &[f64],
) -> Result<Vec<f64>, Error> {
    let order = sizes.len();
    let mut upper = vec![0.0; order];
    factors.visit_sizes(0..order, &mut |rows, col, entries| {
        for (row, entry) in rows.zip(entries) {
            if method == Method::Lu && row <= col {
                upper[row] += entry * sizes[col];
            } else if method == Method::Cholesky && row >= col {
                upper[col] += entry * sizes[row];
            }
        }
    });
    let upper = home.combine(upper, |a, b| a + b)?;
    let mut both = vec![0.0; order];
    factors.visit_sizes(0..order, &mut |rows, col, entries| {
        for (row, &entry) in rows.zip(entries).filter(|&(row, _)| row >= col) {
            let is_unit = method == Method::Lu && row == col;
            both[row] += if is_unit { upper[col] } else { entry * upper[col] };
        }
    });
    home.combine(both, |a, b| a + b)
}
