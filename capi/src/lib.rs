//! The C library. `include/neardag.h` is made from these items, and the other headers are built on it.
//!
//! `types` has the plain values that C passes. A `table` says what their handles stand for, and each
//! `scope` has one. The other public modules have the exported functions.
//!
//! F1. The caller keeps the header's terms: a pointer is null or valid for what it is said to point
//!     to, a string ends in a zero, and a callback has its declared type and does not unwind.
//! F2. Nothing that borrows a scope outlives the callback that was given it, except in what that
//!     scope keeps. So the scope's lifetime can be written `'static`.
#![expect(non_camel_case_types, reason = "these are C's names")]
#![expect(
    clippy::missing_safety_doc,
    reason = "F1 holds for every function, and the docs become the header"
)]

pub mod buffer;
mod collection;
pub mod data;
mod loans;
mod options;
pub mod read;
pub mod replay;
pub mod runtime;
pub mod scope;
pub mod shared;
pub mod solve;
pub mod status;
mod table;
pub mod task;
pub mod types;
