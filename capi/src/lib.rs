//! The C library. `include/neardag.h` is made from these items, and the other headers are built on it.
//!
//! `types` has the plain values that C passes. A `table` says what their handles stand for; each scope's
//! `state` has one, and a call finds that through `enter`. The public modules have the exported functions.
//!
//! F1. The caller keeps the header's terms: a pointer is null or valid for what it is said to point
//!     to, a string ends in a zero, and a callback has its declared type and does not unwind.
//! F2. Nothing that borrows a scope outlives that scope's state, except in what the scope keeps. So the
//!     scope's lifetime can be written `'static`; and since a table gives only its own scope's handles,
//!     the runtime's invariant UT1 holds.
#![expect(non_camel_case_types, reason = "these are C's names")]
#![expect(
    clippy::missing_safety_doc,
    reason = "F1 holds for every function, and the docs become the header"
)]

pub mod array;
pub mod buffer;
pub mod checkpoint;
mod collection;
pub mod data;
mod datum;
mod enter;
pub mod factors;
pub mod in_place;
pub mod lend;
pub mod lines;
mod loans;
pub mod moves;
mod names;
pub mod object;
mod options;
pub mod read;
pub mod reduction;
pub mod replay;
pub mod runtime;
pub mod scope;
pub mod section;
pub mod setup;
mod shapes;
pub mod shared;
pub mod solve;
pub mod split;
mod state;
pub mod statistics;
pub mod status;
mod table;
pub mod task;
pub mod types;
pub mod worker;
