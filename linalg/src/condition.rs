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
        // Merges `size` of each entry by row, or by column.
        let by_line =
            |len, size: &dyn Fn(usize, usize, f64) -> (usize, f64), merge: fn(f64, f64) -> f64| {
                let mut lines = vec![0.0; len];
                a.entries().for_each(|((row, col), value)| {
                    let (line, size) = size(row, col, value.magnitude());
                    lines[line] = merge(lines[line], size);
                });
                let all = home.combine(lines, merge)?;
                Ok::<Vec<_>, Error>(
                    all.into_iter().map(|size| if size > 0.0 { size } else { 1.0 }).collect(),
                )
            };
        let rows = if scales_rows {
            by_line(a.rows(), &|row, _, size| (row, size), larger)?
        } else {
            vec![1.0; a.rows()]
        };
        let cols = by_line(a.cols(), &|row, col, size| (col, size / rows[row]), larger)?;
        let sums = [a.rows(), a.cols()].into_iter().enumerate().map(|(side, len)| {
            let sums = by_line(
                len,
                &|row, col, size| ([row, col][side], size / rows[row] / cols[col]),
                |a, b| a + b,
            )?;
            Ok(sums.into_iter().fold(0.0, larger).sqrt())
        });
        let norm = sums.product::<Result<f64, Error>>()?;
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
