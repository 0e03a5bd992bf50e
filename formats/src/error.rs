//! Says what is wrong with a file, and where.

use std::io;

use crate::InputFormat;

/// What is wrong with a file. The message gives the line or the position, if the fault has one,
/// and the cause, but not the path.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct ReadError {
    message: String,
    possible_formats: &'static [InputFormat],
}

impl ReadError {
    /// The formats that the file could be in, if it was refused only because its content does not
    /// tell. [`MatrixFile::open_as`](crate::MatrixFile::open_as) takes any of them.
    pub fn possible_formats(&self) -> &[InputFormat] {
        self.possible_formats
    }

    pub(crate) fn with_possible_formats(self, possible_formats: &'static [InputFormat]) -> Self {
        Self { possible_formats, ..self }
    }

    /// A fault of the file as a whole.
    pub(crate) fn new(cause: impl Into<String>) -> Self {
        Self { message: cause.into(), possible_formats: &[] }
    }

    /// A fault on a line, counting from one.
    pub(crate) fn on_line(line: u64, cause: impl Into<String>) -> Self {
        Self::new(format!("line {line}: {}", cause.into()))
    }

    pub(crate) fn io(error: io::Error) -> Self {
        Self::new(error.to_string())
    }
}

/// The start of some of the file's text, with control characters escaped.
pub(crate) fn quote(text: &str) -> String {
    let start: String = text.chars().take(48).collect();
    format!("{start:?}{}", if start.len() < text.len() { "..." } else { "" })
}

/// Says that the value written as `text`, in a row and a column from zero, has a fault.
pub(crate) fn bad_value(row: usize, col: usize, text: &str, fault: &str) -> String {
    format!("the value in row {}, column {}, {}, {fault}", row + 1, col + 1, quote(text))
}
