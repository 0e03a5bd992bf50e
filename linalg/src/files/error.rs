//! Says what is wrong with a file, and where.

use std::io;

/// What is wrong with a file. The message gives the line or the position, if the fault has one,
/// and the cause, but not the path.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct ReadError {
    message: String,
}

impl ReadError {
    /// A fault of the file as a whole.
    pub(super) fn new(cause: impl Into<String>) -> Self {
        Self { message: cause.into() }
    }

    /// A fault on a line, counting from one.
    pub(super) fn on_line(line: u64, cause: impl Into<String>) -> Self {
        Self::new(format!("line {line}: {}", cause.into()))
    }

    pub(super) fn io(error: io::Error) -> Self {
        Self::new(error.to_string())
    }
}

/// The start of some of the file's text, with control characters escaped.
pub(super) fn quote(text: &str) -> String {
    let start: String = text.chars().take(48).collect();
    format!("{start:?}{}", if start.len() < text.len() { "..." } else { "" })
}

/// Says that the value written as `text`, in a row and a column from zero, has a fault.
pub(super) fn bad_value(row: usize, col: usize, text: &str, fault: &str) -> String {
    format!("the value in row {}, column {}, {}, {fault}", row + 1, col + 1, quote(text))
}
