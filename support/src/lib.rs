//! Plumbing that several of neardag's crates share. It is a part of those, and promises nothing by itself.

mod figures;
mod sizes;
mod variables;
mod whole_file;

pub use figures::{bytes_text, number_text, seconds_text};
pub use sizes::parse_bytes;
pub use variables::variable;
pub use whole_file::WholeFile;
