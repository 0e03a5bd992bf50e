//! Norms of a matrix.
#![forbid(unsafe_code)]

use neardag::{AnyTicket, Submit};

use crate::kernels::view::View;
use crate::payload::RowPayload;
use crate::task::TaskSpec;
use crate::{Error, Scalar, Tiles};

/// Which norm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Norm {
    /// The largest sum of magnitudes in a column.
    One,
    /// The largest sum of magnitudes in a row.
    Infinity,
    /// The largest magnitude.
    Max,
    /// The root of the sum of all squared magnitudes. It overflows only if the result does.
    Frobenius,
}

/// The larger number, or NaN if either is.
#[inline]
pub(crate) fn larger(a: f64, b: f64) -> f64 {
    if a.is_nan() || a > b { a } else { b }
}

impl Norm {
    /// Joins the results for two parts of one row or column.
    fn within(self, a: f64, b: f64) -> f64 {
        match self {
            Self::One | Self::Infinity => a + b,
            _ => self.between(a, b),
        }
    }

    /// Joins the results for two whole rows or columns.
    fn between(self, a: f64, b: f64) -> f64 {
        if self == Self::Frobenius && !(a + b).is_nan() { a.hypot(b) } else { larger(a, b) }
    }

    /// The result for a part of a column. The root of squares is scaled, so that it does not
    /// overflow.
    fn of_column<T: Scalar>(self, column: &[T]) -> f64 {
        let magnitudes = || column.iter().map(|value| value.magnitude());
        match (self, magnitudes().fold(0.0, larger)) {
            (Self::One, _) => magnitudes().sum(),
            (Self::Frobenius, most) if most > 0.0 && most.is_finite() => {
                most * magnitudes().map(|size| (size / most).powi(2)).sum::<f64>().sqrt()
            }
            (_, most) => most,
        }
    }

    /// The results for some tiles of one line: one for each row if the norm sums rows, and
    /// otherwise one for each column.
    fn of_tiles<T: Scalar>(self, tiles: &[View<'_, T>]) -> Vec<f64> {
        let count = if self == Self::Infinity { tiles[0].rows } else { tiles[0].cols };
        let mut sums = vec![0.0; count];
        for tile in tiles {
            for (col, column) in tile.columns().enumerate() {
                if self == Self::Infinity {
                    for (sum, value) in sums.iter_mut().zip(column) {
                        *sum += value.magnitude();
                    }
                } else {
                    sums[col] = self.within(sums[col], self.of_column(column));
                }
            }
        }
        sums
    }

    /// Joins the ranks' results for one line into the `total` so far, and frees them.
    fn join<T: Scalar>(self, parts: &mut [&mut RowPayload<T>], total: &mut RowPayload<T>) {
        let across_ranks = |index: usize| {
            let sizes = parts.iter().map(|part| part.values[index].magnitude());
            sizes.fold(0.0, |a, b| self.within(a, b))
        };
        let so_far = total.values.iter().map(|value| value.magnitude());
        let sums = (0..parts[0].values.len()).map(across_ranks).chain(so_far);
        total.values = vec![T::from_f64(sums.fold(0.0, |a, b| self.between(a, b)))];
        for part in parts {
            **part = RowPayload::default();
        }
    }
}

/// A norm that is being worked out.
#[derive(Debug)]
#[must_use = "the norm is worked out for nothing unless the ticket is redeemed"]
pub struct NormTicket<'s, T>(AnyTicket<'s, 's, RowPayload<T>>);

impl<T: Scalar> NormTicket<'_, T> {
    /// Waits for the norm, and for nothing that it does not depend on. The norm is NaN if an entry
    /// is.
    ///
    /// # Errors
    /// If the scope has failed.
    pub fn wait(self) -> Result<f64, Error> {
        let total = self.0.wait()?;
        Ok(total.values.first().map_or(0.0, |value| value.magnitude()))
    }
}

/// Submits the tasks that work out a norm of `a` as it is now. Every rank gets the norm.
///
/// # Errors
/// If `a` has not been lent to a scope of its own ranks.
pub fn norm<'s, T: Scalar>(which: Norm, a: &Tiles<'s, T>) -> Result<NormTicket<'s, T>, Error> {
    a.check_beside(a)?;
    let site = a.site;
    let layout = a.layout;
    let payloads = a.site.payloads::<T>("norm");
    // A line is a row of tiles for the one norm that sums rows, and otherwise a column. `orient`
    // turns a position along a line, and the line's number, into a row and a column, or back.
    let orient = move |(x, y)| if which == Norm::Infinity { (y, x) } else { (x, y) };
    let (length, lines) = orient((a.tile_rows(), a.tile_cols()));
    let (period, _) = orient((a.grid.rows, a.grid.cols));
    let ranks_per_line = length.min(period);
    let total = payloads.get(lines, 0);
    let filled_lines = if length > 0 { lines } else { 0 };
    for line in 0..filled_lines {
        // Each rank that has tiles in the line sums them into a payload of its own.
        let mut parts = Vec::new();
        let mut takes_part = false;
        for first in 0..ranks_per_line {
            let rank = a.owner(orient((first, line)));
            let part = payloads.get(line, rank);
            parts.push(part);
            if rank != site.rank() {
                continue;
            }
            takes_part = true;
            let tiles: Vec<_> =
                (first..length).step_by(period).map(|other| orient((other, line))).collect();
            // A task's data are all in memory at once, and a whole line could be much of a spill folder's budget.
            let most_tiles = if site.local.spill_budget().is_some() { 1 } else { tiles.len() };
            for piece in tiles.chunks(most_tiles) {
                let ends_line = ranks_per_line == 1 && piece.last() == tiles.last();
                let piece = piece.to_vec();
                let reads = piece.iter().map(|&at| a.handle(at)).collect();
                let payloads = vec![part];
                let spec = TaskSpec { name: "norm", rank, reads, payloads, ..TaskSpec::default() };
                site.submit_on_tiles(spec, move |mut views| {
                    let tiles = piece.iter().copied().zip(views.reads);
                    let tiles: Vec<_> = tiles.map(|(at, tile)| layout.view(at, tile)).collect();
                    let mut sums = which.of_tiles(&tiles);
                    for (sum, earlier) in sums.iter_mut().zip(&views.payloads[0].values) {
                        *sum = which.within(*sum, earlier.magnitude());
                    }
                    // A rank that has the whole line joins its sums at once. A sum for each row of a tall
                    // matrix could otherwise wait in the payloads, and take as much memory as a column.
                    if ends_line {
                        sums = vec![sums.iter().fold(0.0, |a, &b| which.between(a, b))];
                    }
                    views.payloads[0].values = sums.into_iter().map(T::from_f64).collect();
                });
            }
        }
        // Rank 0 joins the parts into the total.
        if site.rank() == 0 || takes_part {
            parts.push(total);
            site.submit_on_tiles(
                TaskSpec { name: "norm", payloads: parts, ..TaskSpec::default() },
                move |mut views| {
                    let Some((total, parts)) = views.payloads.split_last_mut() else { return };
                    which.join(parts, total);
                },
            );
        }
    }
    Ok(NormTicket(site.fetch(total)))
}
