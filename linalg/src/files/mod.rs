//! Matrix files: Matrix Market, NumPy's `.npy` and CSV, each plain or compressed with gzip.
//!
//! [`MatrixFile`] tells the format from the content and streams the entries. [`Format`] tells it
//! from a name and writes. Text can have any line ending, a byte-order mark, UTF-16, blank lines
//! and Fortran's `D` exponents. What could be read in two ways is refused, with the fix.
//!
//! ```
//! use neardag_linalg::files::{Format, MatrixFile};
//!
//! let folder = tempfile::tempdir()?;
//! let path = folder.path().join("a.npy.gz");
//! let rows = [[4.0, -1.5], [2.0, 0.0]];
//! let a = neardag_linalg::TiledMatrix::from_fn(&neardag::Runtime::new()?, 2, 2, 2, |i, j| rows[i][j])?;
//! let mut out = std::fs::File::create(&path)?;
//! Format::of_name(&path)?.write_matrix::<f64>(&a, &mut out)?;
//!
//! let mut dense = [[0.0; 2]; 2];
//! MatrixFile::open(&path)?.for_each(&mut |i, j, value| dense[i][j] += value.re)?;
//! assert_eq!(dense, rows);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Limits
//! A line of text has at most 64 MiB and the header of a `.npy` file 64 KiB. The numbers of a CSV
//! file start within 100 lines, not counting comments and blank ones. Nothing is allocated by
//! the sizes that a file declares, so it is for the caller to refuse a matrix that is too large.
#![forbid(unsafe_code)]

mod csv;
mod error;
mod format;
mod lines;
mod market;
mod npy;
mod number;
mod read;
mod source;

use std::fmt;

use num_complex::Complex;

pub use error::ReadError;
pub use format::Format;
pub use read::MatrixFile;

/// Takes an entry: its row and column, from zero, and its value.
type Add<'a> = dyn FnMut(usize, usize, Complex<f64>) + 'a;

/// Gives the entry in a row and a column.
type Entry<'a> = dyn Fn(usize, usize) -> Complex<f64> + 'a;

/// All that a file says of its matrix, but for the entries.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Shape {
    rows: usize,
    cols: usize,
    complex: bool,
    /// One column, stored with one dimension.
    vector: bool,
}

impl Shape {
    fn nonempty(self) -> Result<Self, String> {
        if self.rows == 0 || self.cols == 0 {
            return Err(format!("the matrix is empty: {} x {}", self.rows, self.cols));
        }
        Ok(self)
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} x {} {}", self.rows, self.cols, if self.complex { "complex" } else { "real" })
    }
}
