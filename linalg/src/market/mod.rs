//! Matrix Market files.
//!
//! [`Reader`] takes coordinate and array files whose field is real, integer or pattern, with any
//! symmetry. It accepts any letter case, any line ending, a byte-order mark, UTF-16, blank lines,
//! comments anywhere and Fortran's `D` exponents.
//!
//! ```
//! use neardag_linalg::market::Reader;
//!
//! let text = "%%MatrixMarket matrix coordinate real symmetric\n2 2 2\n1 1 4\n2 1 -1.5\n";
//! let reader = Reader::new(text.as_bytes())?;
//! let mut dense = [[0.0; 2]; 2];
//! reader.for_each(|row, col, value| dense[row][col] += value)?;
//! assert_eq!(dense, [[4.0, -1.5], [-1.5, 0.0]]);
//! # Ok::<(), neardag_linalg::market::ReadError>(())
//! ```
#![forbid(unsafe_code)]

mod lines;
mod read;

use std::io::{self, Write};

pub use lines::LONGEST_LINE;
pub use read::Reader;

use crate::{Scalar, TiledMatrix};

/// What is wrong with a file, and where.
#[derive(Debug, thiserror::Error)]
#[error("line {line}: {cause}")]
#[non_exhaustive]
pub struct ReadError {
    /// The line, from one.
    pub line: u64,
    /// What is wrong there.
    pub cause: String,
}

/// Writes a matrix in array format, with the digits that read back as the same values.
///
/// # Errors
/// If `out` does.
pub fn write<T: Scalar>(matrix: &TiledMatrix<T>, mut out: impl Write) -> io::Result<()> {
    writeln!(out, "%%MatrixMarket matrix array real general")?;
    writeln!(out, "{} {}", matrix.rows(), matrix.cols())?;
    for col in 0..matrix.cols() {
        (0..matrix.rows()).try_for_each(|row| writeln!(out, "{:e}", matrix[(row, col)].into()))?;
    }
    out.flush()
}
