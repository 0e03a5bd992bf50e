//! Recognises the indices and the size line of a triplet list.
//!
//! Both the reader of lists and the reader of tables need this: a table that looks like a list is
//! refused.

use num_complex::Complex;

use crate::csv::Row;

/// The largest row or column. Every index is then exact as a double, and no sum of two overflows.
pub(crate) const LARGEST_INDEX: f64 = u32::MAX as f64;

/// What a size line declares.
#[derive(Clone, Copy)]
pub(crate) struct DeclaredSizes {
    pub(crate) rows: usize,
    pub(crate) cols: usize,
    pub(crate) entries: usize,
}

impl DeclaredSizes {
    /// What a first line would declare, if it can be a size line.
    pub(crate) fn of(row: Row) -> Option<Self> {
        // `3 3 5.0` sets its value apart from its indices. `3.0 3.0 5.0` does not: a program that
        // saves the list as one array writes the sizes in that way, and pads them to four columns
        // with 0.
        if row.leading_in_digits == 2 {
            return None;
        }
        let (&[rows, cols, entries] | &[rows, cols, entries, Complex::ZERO]) = row.values else {
            return None;
        };
        let positive = |value| as_index(value).filter(|&size| size > 0);
        Some(Self { rows: positive(rows)?, cols: positive(cols)?, entries: positive(entries)? })
    }
}

/// The row or column that a value is, if it is a whole number that can be one.
pub(crate) fn as_index(value: Complex<f64>) -> Option<usize> {
    let is_index =
        value.im == 0.0 && value.re.fract() == 0.0 && (0.0..=LARGEST_INDEX).contains(&value.re);
    if is_index { Some(value.re as usize) } else { None }
}
