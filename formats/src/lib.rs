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
mod shape;
mod source;
mod symmetry;
mod triplet_sizes;
mod triplets;

pub use error::ReadError;
pub use input_format::InputFormat;
pub use read::MatrixFile;

/// The writers, which `neardag-linalg` offers as `files::Format`. Nothing here is promised.
#[doc(hidden)]
pub mod internal {
    pub use crate::output_format::{OutputFormat, UnknownExtension};
}
