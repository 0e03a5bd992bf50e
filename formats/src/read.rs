//! Opens a file in the right format, and reads it as often as asked.

use std::path::Path;

use num_complex::Complex;

use crate::shape::Shape;
use crate::source::Source;
use crate::{InputFormat, ReadError};
use crate::{boeing, csv, detect, market, npy, octave, output_format, triplets};

/// A matrix in a file, whose sizes are known and whose entries can be read repeatedly.
#[derive(Debug)]
pub struct MatrixFile {
    source: Source,
    decoding: Decoding,
    shape: Shape,
}

/// The format, with whatever else only the whole file could tell.
#[derive(Clone, Copy, Debug)]
enum Decoding {
    Csv,
    Triplets(triplets::Numbering),
    Market,
    Npy,
    Octave,
    Boeing,
}

impl MatrixFile {
    /// Opens a file, tells its format from its content, and reads what it takes to know the sizes:
    /// the header, or all of a table or an Octave file.
    ///
    /// What is read from a pipe is kept in a temporary file that has no name.
    ///
    /// # Errors
    /// If the file cannot be read, the part that is read is malformed, or the matrix is empty. A
    /// table that looks like a list of triplets is refused too; see
    /// [`ReadError::possible_formats`].
    pub fn open(path: &Path) -> Result<Self, ReadError> {
        Self::open_by_content(path, csv::Lookalikes::Refuse)
    }

    /// As [`open`](Self::open), but a table is always the matrix itself, even if it looks like a
    /// list of triplets. This suits a caller that knows what sizes to expect, and checks them.
    ///
    /// # Errors
    /// If the file cannot be read, the part that is read is malformed, or the matrix is empty.
    pub fn open_trusting_tables(path: &Path) -> Result<Self, ReadError> {
        Self::open_by_content(path, csv::Lookalikes::Accept)
    }

    /// As [`open`](Self::open), for a file that is known to be in `format`. A full matrix under
    /// Octave's header may be named a CSV table.
    ///
    /// # Errors
    /// If the file cannot be read, its header announces another format, the part that is read is
    /// malformed, or the matrix is empty.
    pub fn open_as(path: &Path, format: InputFormat) -> Result<Self, ReadError> {
        let source = Source::open(path)?;
        if let Some(announced) = detect::announced(&source, detect::ForeignText::Ignore)?
            && announced != format
            && !(format == InputFormat::Csv
                && announced == InputFormat::Octave
                && octave::Keywords::read(&mut source.lines()?)?.describe_table())
        {
            return Err(ReadError::new(format!(
                "by its header this is {}, not {}",
                announced.description(),
                format.description()
            )));
        }
        Self::new(source, format, csv::Lookalikes::Accept)
    }

    fn open_by_content(path: &Path, lookalikes: csv::Lookalikes) -> Result<Self, ReadError> {
        let source = Source::open(path)?;
        let format = match detect::announced(&source, detect::ForeignText::Refuse)? {
            Some(format) => format,
            // Without its banner, a Matrix Market file would pass for a table.
            None if output_format::names_market(path) => InputFormat::MatrixMarket,
            None => InputFormat::Csv,
        };
        Self::new(source, format, lookalikes)
    }

    fn new(
        source: Source,
        format: InputFormat,
        lookalikes: csv::Lookalikes,
    ) -> Result<Self, ReadError> {
        let (decoding, shape) = match format {
            InputFormat::Csv => (Decoding::Csv, csv::measure(source.lines()?, lookalikes)?),
            InputFormat::Triplets => {
                let numbering = triplets::Numbering::find(source.lines()?)?;
                (Decoding::Triplets(numbering), numbering.shape)
            }
            InputFormat::MatrixMarket => {
                (Decoding::Market, market::Reader::new(source.lines()?)?.shape)
            }
            InputFormat::Npy => (Decoding::Npy, npy::Reader::new(source.pass()?)?.shape),
            InputFormat::Octave => {
                // A second variable is found now, before the caller is misled by the first's sizes.
                let reader = octave::Reader::new(source.lines()?)?;
                let shape = reader.shape;
                reader.read(&mut |_, _, _| {})?;
                (Decoding::Octave, shape)
            }
            InputFormat::HarwellBoeing => (Decoding::Boeing, boeing::Reader::new(&source)?.shape()),
        };
        // Comments such as `# rows: 3` above a table reveal a file that has been cut short.
        if matches!(format, InputFormat::Csv | InputFormat::Triplets) {
            octave::Keywords::read(&mut source.lines()?)?.check_sizes(shape)?;
        }
        Ok(Self { source, decoding, shape })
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
    /// This method may be called any number of times, from any threads, and streams: memory holds a
    /// few lines, and the indices of a permutation matrix. Every index is within the sizes and
    /// every value is finite.
    ///
    /// # Errors
    /// If an entry is malformed, out of range or not finite, there are too few or too many, or the
    /// sizes have changed since the file was opened. What `add` was given is then to be dropped.
    pub fn for_each(
        &self,
        add: &mut dyn FnMut(usize, usize, Complex<f64>),
    ) -> Result<(), ReadError> {
        let source = &self.source;
        // A table that has grown since it was opened shows that only at its end. Until then,
        // entries beyond the sizes must be kept from `add`.
        let mut add_within = |row, col, value| {
            if row < self.rows() && col < self.cols() {
                add(row, col, value);
            }
        };
        match self.decoding {
            Decoding::Csv => self.check_unchanged(csv::read(source.lines()?, &mut add_within)?),
            Decoding::Triplets(numbering) => {
                let now = numbering.read(source.lines()?, &mut add_within)?;
                self.check_unchanged(now.shape)?;
                if now != numbering {
                    return Err(ReadError::new("the file's numbering changed while it was open"));
                }
                Ok(())
            }
            Decoding::Market => {
                let reader = market::Reader::new(source.lines()?)?;
                self.check_unchanged(reader.shape)?;
                reader.read(add)
            }
            Decoding::Npy => {
                let reader = npy::Reader::new(source.pass()?)?;
                self.check_unchanged(reader.shape)?;
                reader.read(add)
            }
            Decoding::Octave => {
                let reader = octave::Reader::new(source.lines()?)?;
                self.check_unchanged(reader.shape)?;
                reader.read(add)
            }
            Decoding::Boeing => {
                let reader = boeing::Reader::new(source)?;
                self.check_unchanged(reader.shape())?;
                reader.read(add)
            }
        }
    }

    /// Refuses a file whose shape is no longer the one that it had when it was opened.
    fn check_unchanged(&self, now: Shape) -> Result<(), ReadError> {
        let was = self.shape;
        if now != was {
            return Err(ReadError::new(format!(
                "the file changed while open, from {was} to {now}"
            )));
        }
        Ok(())
    }
}
