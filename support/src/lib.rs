//! Plumbing that several of neardag's crates share. It is a part of those, and promises nothing by itself.

mod sizes;
mod whole_file;

pub use sizes::parse_bytes;
pub use whole_file::WholeFile;
