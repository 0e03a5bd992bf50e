//! Calls of the platform, which know nothing of tasks.

pub(crate) mod float_mode;
pub(crate) mod foreign;
pub(crate) mod overflow;
pub(crate) mod sanitizer;
pub(crate) mod stack;
