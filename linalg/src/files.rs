//! Matrix files: the readers of [`neardag_formats`], which has their limits, and a writer of tiled matrices.
//!
//! [`MatrixFile`] reads Matrix Market, NumPy's `.npy`, CSV, Octave's text, Harwell-Boeing and
//! triplet lists. [`Format`] tells one of the first three from a name, and writes in it.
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
#![forbid(unsafe_code)]

use std::io::{self, Write};
use std::path::Path;

use neardag_formats::internal::OutputFormat;
pub use neardag_formats::{InputFormat, MatrixFile, ReadError};

/// How a matrix is written: as Matrix Market, `.npy` or CSV, each with or without gzip.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Format {
    pub(crate) output: OutputFormat,
}

impl Format {
    /// The format that a name asks for: `.mtx` or `.mm`, `.npy`, `.csv` or `.tsv`, in any letter
    /// case, and with gzip if `.gz` follows. No extension, as in `/dev/stdout`, is Matrix Market.
    ///
    /// # Errors
    /// If the name has any other extension. The message lists the known ones.
    pub fn of_name(path: &Path) -> Result<Self, crate::Error> {
        match OutputFormat::of_name(path) {
            Ok(output) => Ok(Self { output }),
            Err(unknown) => Err(crate::Error::Input(unknown.to_string())),
        }
    }

    /// Writes a matrix that this rank holds whole, so that it reads back exactly.
    ///
    /// # Errors
    /// If `out` fails.
    pub fn write_matrix<T: crate::Scalar>(
        self,
        matrix: &crate::TiledMatrix<T>,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let entry = |i, j| matrix[(i, j)].to_complex();
        self.output.write(matrix.rows(), matrix.cols(), T::IS_COMPLEX, false, &entry, out)
    }
}
