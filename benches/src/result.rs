//! The result of any step of a benchmark. Errors are only ever printed, so any type serves.

pub(crate) type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;
