//! Tells a file's format from its content, and reads it as often as asked.

use std::path::Path;

use num_complex::Complex;

use super::lines::Lines;
use super::source::{Pass, Source};
use super::{ReadError, Shape, csv, format, market, npy};

/// Files that are taken for matrices but are not read: where their mark is, the mark, and advice.
const FOREIGN: [(usize, &[u8], &str); 8] = [
    (0, b"PK\x03\x04", "a zip archive, such as .npz or .xlsx; save one matrix as .npy or CSV"),
    (257, b"ustar", "a tar archive; unpack it and name the matrix inside"),
    (4, b"1AY&SY", "compressed with bzip2; unpack it, or use gzip"),
    (0, b"\xfd7zXZ", "compressed with xz; unpack it, or use gzip"),
    (0, b"\x28\xb5\x2f\xfd", "compressed with zstd; unpack it, or use gzip"),
    (0, b"\x1f\x8b", "compressed with gzip twice; unpack it once"),
    (0, b"\x89HDF", "in HDF5 format; save the matrix as .npy, Matrix Market or CSV"),
    (10, b" MAT-file", "in MATLAB's format; save the matrix as Matrix Market or CSV"),
];

/// A matrix in a file, whose sizes are known and whose entries can be read repeatedly.
#[derive(Debug)]
pub struct MatrixFile {
    source: Source,
    /// The name promises Matrix Market, so text without a banner is not taken for CSV.
    named_market: bool,
    shape: Shape,
}

enum Reader<'a> {
    Market(market::Reader<'a>),
    Npy(npy::Reader<'a>),
    Csv(Lines<'a>),
}

impl MatrixFile {
    /// Opens a file and reads what it takes to know the sizes: the header, or all of a CSV file.
    ///
    /// What is read from a pipe is kept in a temporary file that has no name.
    ///
    /// # Errors
    /// If the file cannot be read, that part of it is malformed, or the matrix is empty.
    pub fn open(path: &Path) -> Result<Self, ReadError> {
        let source = Source::open(path).map_err(ReadError::io)?;
        let named_market = format::names_market(path);
        let shape = match Reader::new(&source, named_market)? {
            Reader::Market(reader) => reader.shape,
            Reader::Npy(reader) => reader.shape,
            Reader::Csv(lines) => csv::read(lines, &mut |_, _, _| {})?,
        };
        Ok(Self { source, named_market, shape })
    }

    /// The number of rows, at least one.
    pub fn rows(&self) -> usize {
        self.shape.rows
    }

    /// The number of columns, at least one.
    pub fn cols(&self) -> usize {
        self.shape.cols
    }

    /// Whether the values are written as complex ones, even if every imaginary part is zero.
    pub fn is_complex(&self) -> bool {
        self.shape.complex
    }

    /// Whether the file is a `.npy` array of one dimension, which is read as a column.
    pub fn is_vector(&self) -> bool {
        self.shape.vector
    }

    /// Calls `add(row, column, value)`, counting from zero, for each entry and for the mirror
    /// image that symmetry implies. An entry can come more than once, and is then to be summed.
    ///
    /// It may be called any number of times, from any threads, and streams in bounded memory.
    /// Every index is within the sizes and every value is finite.
    ///
    /// # Errors
    /// If an entry is malformed, out of range or not finite, there are too few or too many, or the
    /// sizes have changed since the file was opened. What `add` was given is then to be dropped.
    pub fn for_each(
        &self,
        add: &mut dyn FnMut(usize, usize, Complex<f64>),
    ) -> Result<(), ReadError> {
        match Reader::new(&self.source, self.named_market)? {
            Reader::Market(reader) => self.unchanged(reader.shape).and_then(|()| reader.read(add)),
            Reader::Npy(reader) => self.unchanged(reader.shape).and_then(|()| reader.read(add)),
            Reader::Csv(lines) => self.unchanged(csv::read(lines, &mut |row, col, value| {
                if row < self.rows() && col < self.cols() {
                    add(row, col, value);
                }
            })?),
        }
    }

    fn unchanged(&self, now: Shape) -> Result<(), ReadError> {
        let was = self.shape;
        if now != was {
            return Err(ReadError::new(format!(
                "the file changed while open, from {was} to {now}"
            )));
        }
        Ok(())
    }
}

impl<'a> Reader<'a> {
    fn new(source: &'a Source, named_market: bool) -> Result<Self, ReadError> {
        let Pass { start, input, bytes } = source.pass().map_err(ReadError::io)?;
        if start.starts_with(npy::MAGIC) {
            return npy::Reader::new(input, bytes).map(Self::Npy);
        }
        for (at, mark, what) in FOREIGN {
            // Text can have "mustard" anywhere, but it has no zero byte beside it.
            let is_text = at > 128 && !start.contains(&0);
            if start.get(at..at + mark.len()) == Some(mark) && !is_text {
                return Err(ReadError::new(format!("the file is {what}")));
            }
        }
        let mut lines = Lines::new(&start, input);
        if !lines.advance()? {
            return Err(lines.error("the file is empty"));
        }
        if named_market || market::is_banner(lines.text()) {
            return market::Reader::new(lines).map(Self::Market);
        }
        Ok(Self::Csv(lines))
    }
}
