//! Names the formats that are read.

/// A format that [`MatrixFile`](crate::MatrixFile) reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum InputFormat {
    /// A table with a row of the matrix on each line, whatever separates its cells.
    Csv,
    /// A table with a row, a column and a value on each line. It is never told from the content.
    Triplets,
    /// Matrix Market, with coordinates or as an array.
    MatrixMarket,
    /// NumPy's `.npy`.
    Npy,
    /// One variable, as Octave's `save -text` writes it.
    Octave,
    /// Harwell-Boeing, or its successor Rutherford-Boeing.
    HarwellBoeing,
}

impl InputFormat {
    /// What a file in this format is called in a message.
    pub(crate) fn description(self) -> &'static str {
        match self {
            Self::Csv => "a CSV table",
            Self::Triplets => "a list of triplets",
            Self::MatrixMarket => "a Matrix Market file",
            Self::Npy => "a .npy file",
            Self::Octave => "an Octave text file",
            Self::HarwellBoeing => "a Harwell-Boeing or Rutherford-Boeing file",
        }
    }
}
