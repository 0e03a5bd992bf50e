//! The sizes of a matrix's entries, whatever its scalar type.
//!
//! Code that needs no more than these sizes is compiled once, and not for each type in each crate.
#![forbid(unsafe_code)]

use std::ops::Range;

use crate::layout::Layout;
use crate::norm::larger;
use crate::{Complex, Error, Home, Scalar, TiledMatrix};

/// Powers of two, one for each row or for each column. An empty list stands for zeros.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Exponents(pub(crate) Vec<i16>);

impl Exponents {
    #[inline]
    pub(crate) fn at(&self, index: usize) -> i32 {
        self.0.get(index).map_or(0, |&exponent| exponent.into())
    }

    pub(crate) fn are_zeros(&self) -> bool {
        self.0.iter().all(|&exponent| exponent == 0)
    }

    pub(crate) fn negated(&self) -> Self {
        Self(self.0.iter().map(|exponent| -exponent).collect())
    }

    pub(crate) fn sum(&self) -> f64 {
        self.0.iter().map(|&exponent| f64::from(exponent)).sum()
    }

    pub(crate) fn least(&self) -> i32 {
        self.0.iter().copied().min().unwrap_or(0).into()
    }

    pub(crate) fn greatest(&self) -> i32 {
        self.0.iter().copied().max().unwrap_or(0).into()
    }
}

/// `⌊log₂ size⌋`, which is −∞ for zero. Infinity and NaN give 1024.
#[inline]
pub(crate) fn exponent(size: f64) -> f64 {
    match (size.to_bits() >> 52) as i32 & 0x7ff {
        0 if size == 0.0 => f64::NEG_INFINITY,
        0 => f64::from(size.to_bits().ilog2()) - 1074.0,
        biased => f64::from(biased - 1023),
    }
}

/// `value × 2^exponent`, even if that power of two is itself beyond the range of `f64`.
#[inline]
fn times_power_of_two(mut value: Complex<f64>, mut exponent: i32) -> Complex<f64> {
    while exponent != 0 {
        let step = exponent.clamp(-1022, 1023);
        value *= f64::from_bits(((step + 1023) as u64) << 52);
        exponent -= step;
    }
    value
}

/// Takes the rows and the column of a part of a column, and the magnitudes there.
pub(crate) type VisitSizes<'a> = dyn FnMut(Range<usize>, usize, &[f64]) + 'a;

/// A tiled matrix of any scalar type.
pub(crate) trait Entries {
    fn layout(&self) -> Layout;

    /// Visits the magnitudes of this rank's entries in `rows`, a part of a column at a time.
    fn visit_sizes(&self, rows: Range<usize>, visit: &mut VisitSizes<'_>);

    /// Multiplies each entry by the powers of two of its row and its column.
    fn scale(&mut self, home: Home<'_>, rows: &Exponents, cols: &Exponents) -> Result<(), Error>;
}

impl<T: Scalar> Entries for TiledMatrix<T> {
    fn layout(&self) -> Layout {
        self.layout
    }

    fn visit_sizes(&self, rows: Range<usize>, visit: &mut VisitSizes<'_>) {
        let mut sizes = Vec::new();
        for (own, col, values) in self.columns() {
            let part = own.start.max(rows.start)..own.end.min(rows.end);
            if part.is_empty() {
                continue;
            }
            let values = &values[part.start - own.start..part.end - own.start];
            sizes.clear();
            sizes.extend(values.iter().map(|value| value.magnitude()));
            visit(part, col, &sizes);
        }
    }

    fn scale(&mut self, home: Home<'_>, rows: &Exponents, cols: &Exponents) -> Result<(), Error> {
        if rows.are_zeros() && cols.are_zeros() {
            return Ok(());
        }
        self.change_columns(home, &|own, col, values| {
            for (value, row) in values.iter_mut().zip(own) {
                let exponent = rows.at(row) + cols.at(col);
                *value = T::from_complex(times_power_of_two(value.to_complex(), exponent));
            }
        })
    }
}

/// The largest magnitude in the first `rows` of each column.
pub(crate) fn column_sizes(
    home: Home<'_>,
    a: &dyn Entries,
    rows: usize,
) -> Result<Vec<f64>, Error> {
    let mut largest = vec![0.0; a.layout().cols];
    a.visit_sizes(0..rows, &mut |_, col, sizes| {
        largest[col] = sizes.iter().copied().fold(largest[col], larger);
    });
    home.combine(largest, larger)
}

/// Folds the magnitudes on and above the diagonal of each column with `merge`, from zero.
pub(crate) fn fold_upper_columns(
    home: Home<'_>,
    a: &dyn Entries,
    merge: fn(f64, f64) -> f64,
) -> Result<Vec<f64>, Error> {
    let cols = a.layout().cols;
    let mut folded = vec![0.0; cols];
    a.visit_sizes(0..cols, &mut |rows, col, sizes| {
        let upper = sizes.iter().take((col + 1).saturating_sub(rows.start));
        folded[col] = upper.copied().fold(folded[col], merge);
    });
    home.combine(folded, merge)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exponents_and_powers_of_two_reach_from_the_least_subnormal_to_the_greatest_number() {
        let least = f64::from_bits(1);
        let sizes = [0.0, least, 3.0 * least, f64::MIN_POSITIVE, 0.75, 1.0, f64::MAX];
        let expected = [f64::NEG_INFINITY, -1074.0, -1073.0, -1022.0, -1.0, 0.0, 1023.0];
        assert_eq!(sizes.map(exponent), expected);
        let greatest = times_power_of_two(least.into(), 2097);
        assert_eq!(greatest.re, 2_f64.powi(1023));
        assert_eq!(times_power_of_two(greatest, -2097).re, least);
    }
}
