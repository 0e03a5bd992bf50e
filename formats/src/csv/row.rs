//! A row of a table, as it is handed to whoever reads the table.

use num_complex::Complex;

/// A row of a table, without its label.
#[derive(Clone, Copy)]
pub(crate) struct Row<'a> {
    /// The row's place among the rows, from zero.
    pub(crate) index: usize,
    /// The number of the row's line, from one.
    pub(crate) line: u64,
    pub(crate) values: &'a [Complex<f64>],
    /// How many values, from the first on, have neither a decimal mark nor an exponent.
    pub(crate) leading_in_digits: usize,
}

/// Takes a row, or says what is wrong with it.
pub(super) type TakeRow<'a> = dyn FnMut(Row) -> Result<(), String> + 'a;
