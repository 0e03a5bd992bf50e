//! The memory that the runtime hands out, and the traits of what it may hold.

pub(crate) mod buffer;
pub(crate) mod payload;
pub(crate) mod plain;
