//! Matrix files: Matrix Market, NumPy's `.npy`, CSV, Octave's text, Harwell-Boeing,
//! Rutherford-Boeing and triplet lists, each plain or compressed with gzip.
//!
//! [`MatrixFile`] tells the format from the content, or is given an [`InputFormat`], and streams
//! the entries. Text is UTF-8, or UTF-16 with a byte-order mark, and can have any line ending, blank
//! lines and Fortran's exponents. What could be read in two ways is refused, with the fix.
//!
//! ```
//! use neardag_formats::{InputFormat, MatrixFile};
//!
//! let file = tempfile::NamedTempFile::new()?;
//! std::fs::write(&file, "1 1 4\n2 1 2\n1 2 -1.5\n")?;
//!
//! let mut dense = [[0.0; 2]; 2];
//! let matrix = MatrixFile::open_as(file.path(), InputFormat::Triplets)?;
//! matrix.for_each(&mut |i, j, value| dense[i][j] += value.re)?;
//! assert_eq!(dense, [[4.0, -1.5], [2.0, 0.0]]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! `neardag_linalg::files` exports the same types, and writes matrices.
//!
//! # Limits
//! A line of text has at most 64 MiB and the header of a `.npy` file 64 KiB. The numbers of a table
//! start within 100 lines, not counting comments and blank ones. An Octave range has at most 2²⁴
//! values, and a Fortran format spans at most 4,096 columns. Nothing is allocated by the sizes that
//! a file declares, so it is for the caller to refuse a matrix that is too large.
#![forbid(unsafe_code)]

mod boeing;
mod csv;
mod detect;
mod error;
mod foreign;
mod input_format;
mod lines;
mod market;
mod npy;
mod number;
mod octave;
mod output_format;
mod read;
mod source;
mod symmetry;
mod triplets;

use std::fmt;

use num_complex::Complex;

pub use error::ReadError;
pub use input_format::InputFormat;
#[doc(hidden)]
pub use output_format::{OutputFormat, UnknownExtension};
pub use read::MatrixFile;

/// Takes an entry: its row and column, from zero, and its value.
type Add<'a> = dyn FnMut(usize, usize, Complex<f64>) + 'a;

/// Gives the entry in a row and a column.
type Entry<'a> = dyn Fn(usize, usize) -> Complex<f64> + 'a;

/// All that a file says of its matrix, but for the entries.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Shape {
    rows: usize,
    cols: usize,
    complex: bool,
    /// One column, stored with one dimension.
    vector: bool,
}

impl Shape {
    /// The shape of a matrix that has two dimensions, unless it is empty.
    fn new(rows: usize, cols: usize, complex: bool) -> Result<Self, String> {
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
