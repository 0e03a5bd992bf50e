//! The lock-free protocols. Each file argues its own case and depends only on `sync`, so that
//! `tests/loom` can check the very code that ships.

pub(crate) mod edges;
pub(crate) mod latch;
pub(crate) mod milestone;
pub(crate) mod nap;
pub(crate) mod page;
pub(crate) mod parker;
pub(crate) mod returns;
pub(crate) mod sleep;
