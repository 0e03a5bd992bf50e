//! Describes a matrix apart from any format: its shape, and the callbacks that carry its entries.

use std::fmt;

use num_complex::Complex;

/// Takes an entry: its row and column, from zero, and its value.
pub(crate) type Add<'a> = dyn FnMut(usize, usize, Complex<f64>) + 'a;

/// Gives the entry in a row and a column.
pub(crate) type Entry<'a> = dyn Fn(usize, usize) -> Complex<f64> + 'a;

/// All that a file says of its matrix, but for the entries.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Shape {
    pub(crate) rows: usize,
    pub(crate) cols: usize,
    pub(crate) complex: bool,
    /// Whether the matrix is one column that is stored with one dimension.
    pub(crate) vector: bool,
}

impl Shape {
    /// The shape of a matrix that has two dimensions. An empty matrix is an error.
    pub(crate) fn new(rows: usize, cols: usize, complex: bool) -> Result<Self, String> {
        if rows == 0 || cols == 0 {
            return Err(format!("the matrix is empty: {rows} x {cols}"));
        }
        Ok(Self { rows, cols, complex, vector: false })
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} x {} {}", self.rows, self.cols, if self.complex { "complex" } else { "real" })
    }
}
