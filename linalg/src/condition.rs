//! Tells whether a matrix is singular to working precision.
//!
//! No test on the pivots does: rounding errors from earlier columns can leave a large one. So this
//! solves with a few random right-hand sides, whose solutions grow with the inverse's norm. Rows and
//! columns are first scaled to a largest entry of one, since their units are no fault of the matrix.
#![forbid(unsafe_code)]

use crate::norm::larger;
use crate::{Error, Home, Op, Sample, Scalar, TiledMatrix};

/// One alone could be nearly orthogonal to the direction that matters.
const PROBES: usize = 4;
/// With a condition above this over ε, hardly a digit of a solution is right.
const LIMIT: f64 = 0.1;

/// What the estimate needs of a matrix before it is factored.
pub(crate) struct Condition {
    /// The scales of the equations and of the unknowns.
    equations: Vec<f64>,
    unknowns: Vec<f64>,
    /// A bound on the scaled matrix's norm.
    norm: f64,
}

impl Condition {
    /// For the system with `op` of `a`. Scaling rows changes least squares, so that is left to the caller.
    pub(crate) fn before<T: Scalar>(
        home: Home<'_>,
        (op, a): (Op, &TiledMatrix<T>),
        scales_rows: bool,
    ) -> Result<Self, Error> {
        let scales = |largest| -> Result<Vec<_>, Error> {
            let all = home.combine(largest, f64::max)?.into_iter();
            Ok(all.map(|size| if size > 0.0 { size } else { 1.0 }).collect())
        };
        let (mut rows, mut cols) = (vec![0.0; a.rows()], vec![0.0; a.cols()]);
        for (own, _, values) in a.columns().filter(|_| scales_rows) {
            rows[own]
                .iter_mut()
                .zip(values)
                .for_each(|(most, value)| *most = value.magnitude().max(*most));
        }
        let rows = scales(rows)?;
        for (own, col, values) in a.columns() {
            let sizes =
                values.iter().zip(&rows[own]).map(|(value, scale)| value.magnitude() / scale);
            cols[col] = sizes.fold(cols[col], f64::max);
        }
        let (cols, mut sums) = (scales(cols)?, [vec![0.0; a.rows()], vec![0.0; a.cols()]]);
        for (own, col, values) in a.columns() {
            let [by_row, by_col] = &mut sums;
            let sizes = values
                .iter()
                .zip(&rows[own.clone()])
                .map(|(value, scale)| value.magnitude() / scale / cols[col]);
            by_col[col] += sizes
                .zip(&mut by_row[own])
                .map(|(size, sum)| {
                    *sum += size;
                    size
                })
                .sum::<f64>();
        }
        let root =
            |sums| Ok(home.combine(sums, |a, b| a + b)?.into_iter().fold(0.0, f64::max).sqrt());
        let norm = sums.into_iter().map(root).product::<Result<f64, Error>>()?;
        let (equations, unknowns) = if op == Op::Plain { (rows, cols) } else { (cols, rows) };
        Ok(Self { equations, unknowns, norm })
    }

    /// `solve` replaces right-hand sides by their solutions, with the `factors`.
    pub(crate) fn is_singular<T: Scalar>(
        &self,
        home: Home<'_>,
        factors: &mut TiledMatrix<T>,
        solve: impl FnOnce(&mut TiledMatrix<T>, &mut TiledMatrix<T>) -> Result<(), Error>,
    ) -> Result<bool, Error> {
        let entry = |row: usize, col| {
            let random = 2.0 * Sample::General(0).entry::<f64>(0, row, col);
            T::from_f64(self.equations.get(row).map_or(0.0, |scale| scale * random))
        };
        let mut probes =
            TiledMatrix::from_fn(home, factors.rows(), PROBES, factors.tile_size(), entry)?;
        solve(factors, &mut probes)?;
        let scaled = |((row, _), value): ((usize, usize), T)| {
            Some(value.magnitude() * self.unknowns.get(row)?)
        };
        let growth =
            home.combine(vec![probes.entries().filter_map(scaled).fold(0.0, larger)], larger)?[0];
        Ok(growth.is_nan() || growth * self.norm * T::EPSILON > LIMIT)
    }
}
