//! `neardag solve --format`, and the opening of the files that it bears on.

use std::fmt;
use std::path::Path;

use clap::ValueEnum;
use neardag_linalg::files::{InputFormat, MatrixFile, ReadError};

use crate::failure::Failure;

/// The values of `--format`.
#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum FormatName {
    /// A row, a column and a value on each line, counted from 0 or 1
    Triplets,
    /// A row of the matrix on each line, with any separator
    #[value(alias = "tsv")]
    Csv,
    /// Matrix Market
    #[value(alias = "mm", alias = "matrix-market")]
    Mtx,
    /// NumPy's .npy
    Npy,
    /// Octave's text
    Octave,
    /// Harwell-Boeing
    #[value(alias = "harwell-boeing")]
    Hb,
    /// Rutherford-Boeing
    #[value(alias = "rutherford-boeing")]
    Rb,
}

impl FormatName {
    fn format(self) -> InputFormat {
        match self {
            Self::Triplets => InputFormat::Triplets,
            Self::Csv => InputFormat::Csv,
            Self::Mtx => InputFormat::MatrixMarket,
            Self::Npy => InputFormat::Npy,
            Self::Octave => InputFormat::Octave,
            Self::Hb | Self::Rb => InputFormat::HarwellBoeing,
        }
    }
}

impl fmt::Display for FormatName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().expect("no format is hidden").get_name())
    }
}

/// Opens the matrix, in the format that is named or else in the one that its content tells.
pub(crate) fn open_matrix(path: &Path, name: Option<FormatName>) -> Result<MatrixFile, Failure> {
    let opened = match name {
        Some(name) => MatrixFile::open_as(path, name.format()),
        None => MatrixFile::open(path),
    };
    opened.map_err(|error| refusal(path, &error))
}

/// Opens the right-hand sides. `--format` does not apply to them, so a file that could be a table
/// or a list of triplets is read as a table. Triplets are then refused for their number of rows.
pub(crate) fn open_rhs(path: &Path) -> Result<MatrixFile, Failure> {
    MatrixFile::open_trusting_tables(path).map_err(|error| refusal(path, &error))
}

/// Says what is wrong with a file, and which values of `--format` would settle it.
fn refusal(path: &Path, error: &ReadError) -> Failure {
    let options: Vec<_> = FormatName::value_variants()
        .iter()
        .filter(|name| error.possible_formats().contains(&name.format()))
        .map(|name| format!("--format {name}"))
        .collect();
    let mut message = format!("{}: {error}", path.display());
    if !options.is_empty() {
        let purpose = if options.len() == 1 { "read it as it is" } else { "say which" };
        message += &format!("; to {purpose}, give {}", options.join(" or "));
    }
    Failure::input(message)
}
