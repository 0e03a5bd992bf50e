//! The one model: a scope of any kind, a handle of either kind, and a task for them.

pub(crate) mod balance;
pub(crate) mod data;
pub(super) mod gather;
pub(crate) mod read;
pub(crate) mod recording;
pub(crate) mod reduction;
pub(crate) mod scope;
pub(crate) mod section;
pub(crate) mod submit;
pub(crate) mod task;
