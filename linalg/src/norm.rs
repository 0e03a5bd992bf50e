//! Norms of a matrix.
#![forbid(unsafe_code)]

use neardag::Ticket;
use neardag::ranks::SharedTicket;

use crate::parcel::Parcel;
use crate::site::{Handle, Job};
use crate::{Error, Scalar, Tiles};

/// Which norm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Norm {
    /// The largest sum of magnitudes in a column.
    One,
    /// The largest in a row.
    Infinity,
    /// The largest magnitude.
    Max,
    /// The root of the sum of all squared magnitudes. It overflows only if the result does.
    Frobenius,
}

/// The larger, or NaN if either is.
#[inline]
pub(crate) fn larger(a: f64, b: f64) -> f64 {
    if a.is_nan() || a > b { a } else { b }
}

impl Norm {
    /// Joins two parts of one line.
    fn within(self, a: f64, b: f64) -> f64 {
        match self {
            Self::One | Self::Infinity => a + b,
            _ => self.between(a, b),
        }
    }

    /// Joins two lines.
    fn between(self, a: f64, b: f64) -> f64 {
        if self == Self::Frobenius && !(a + b).is_nan() { a.hypot(b) } else { larger(a, b) }
    }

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
}

/// A norm that is being worked out.
#[derive(Debug)]
#[must_use = "the norm is worked out for nothing unless the ticket is redeemed"]
pub struct NormTicket<'s, T>(Fetched<'s, T>);

#[derive(Debug)]
enum Fetched<'s, T> {
    Local(Ticket<'s, Parcel<T>>),
    Shared(SharedTicket<'s, Parcel<T>>),
}

impl<T: Scalar> NormTicket<'_, T> {
    /// Waits for the norm, and for nothing that it does not depend on. It is NaN if an entry is.
    ///
    /// # Errors
    /// If the scope has failed.
    pub fn wait(self) -> Result<f64, Error> {
        let total = match self.0 {
            Fetched::Local(ticket) => ticket.wait()?,
            Fetched::Shared(ticket) => ticket.wait()?,
        };
        Ok(total.values.first().map_or(0.0, |value| value.magnitude()))
    }
}

/// Submits the tasks that work out a norm of `a` as it is now. Every rank gets it.
///
/// # Errors
/// If `a` has not been lent to a scope of its own ranks.
pub fn norm<'s, T: Scalar>(which: Norm, a: &Tiles<'s, T>) -> Result<NormTicket<'s, T>, Error> {
    a.check_beside(a)?;
    let site = a.site;
    let layout = a.layout;
    let parcels = a.site.parcels::<T>("norm");
    // A line is a row of tiles for the one norm that sums rows, and otherwise a column.
    let turn = move |(x, y)| if which == Norm::Infinity { (y, x) } else { (x, y) };
    let (length, lines) = turn((a.tile_rows(), a.tile_cols()));
    let (period, _) = turn((a.grid.rows, a.grid.cols));
    let total = parcels.get(lines, 0);
    for line in (0..lines).filter(|_| length > 0) {
        let part = |first: usize| {
            let rank = a.owner(turn((first, line)));
            let sums = parcels.get(line, rank);
            if rank == site.rank() {
                let tiles: Vec<_> =
                    (first..length).step_by(period).map(|other| turn((other, line))).collect();
                let reads = tiles.iter().map(|&at| a.handle(at)).collect();
                site.submit(
                    Job { name: "norm", rank, reads, parcels: vec![sums], ..Job::default() },
                    move |mut views| {
                        let across = if which == Norm::Infinity {
                            layout.rows_of(line)
                        } else {
                            layout.cols_of(line)
                        };
                        let mut sums = vec![0.0; across.len()];
                        let tiles = tiles
                            .into_iter()
                            .zip(views.reads)
                            .map(|(at, tile)| layout.view(at, tile));
                        for (col, column) in tiles.flat_map(|tile| tile.columns().enumerate()) {
                            match which {
                                Norm::Infinity => sums
                                    .iter_mut()
                                    .zip(column)
                                    .for_each(|(sum, value)| *sum += value.magnitude()),
                                _ => sums[col] = which.within(sums[col], which.of_column(column)),
                            }
                        }
                        // Whole lines are joined at once. A sum for each row of a tall matrix could
                        // otherwise wait in the parcels, and take as much memory as a column.
                        if length.min(period) == 1 {
                            sums = vec![sums.iter().fold(0.0, |a, &b| which.between(a, b))];
                        }
                        views.parcels[0].values = sums.into_iter().map(T::from_f64).collect();
                    },
                );
            }
            (rank, sums)
        };
        let (ranks, mut parcels): (Vec<_>, Vec<_>) = (0..length.min(period)).map(part).unzip();
        parcels.push(total);
        if site.rank() == 0 || ranks.contains(&site.rank()) {
            site.submit(Job { name: "norm", parcels, ..Job::default() }, move |mut views| {
                let Some((total, parts)) = views.parcels.split_last_mut() else { return };
                let sum = |place| {
                    parts
                        .iter()
                        .map(|part| T::magnitude(part.values[place]))
                        .fold(0.0, |a, b| which.within(a, b))
                };
                let sums = (0..parts[0].values.len())
                    .map(sum)
                    .chain(total.values.iter().map(|value| value.magnitude()));
                total.values = vec![T::from_f64(sums.fold(0.0, |a, b| which.between(a, b)))];
                parts.iter_mut().for_each(|part| **part = Parcel::default());
            });
        }
    }
    Ok(NormTicket(match (total, site.shared) {
        (Handle::Local(total), _) => Fetched::Local(site.local.fetch(total)),
        (Handle::Shared(total), s) => {
            Fetched::Shared(s.expect("only such a scope has shared data").fetch(total))
        }
    }))
}
