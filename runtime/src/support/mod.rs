//! The lowest layer: calls of the platform, and small containers. Nothing here knows of tasks.

pub(crate) mod arena;
pub(crate) mod blas;
pub(crate) mod boxed;
pub(crate) mod error;
pub(crate) mod file_pages;
pub(crate) mod float_mode;
pub(crate) mod footprint;
pub(crate) mod footprint_map;
pub(crate) mod foreign;
pub(crate) mod held;
pub(crate) mod layout;
pub(crate) mod overflow;
pub(crate) mod plain;
pub(crate) mod platform;
pub(crate) mod registry;
pub(crate) mod sanitizer;
pub(crate) mod source_line;
pub(crate) mod sparse;
pub(crate) mod stack;
pub(crate) mod sync;
pub(crate) mod variables;
pub(crate) mod warnings;
