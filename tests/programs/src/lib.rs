//! Seeded random programs, each with the result that it gives when its tasks run in submission order.
//!
//! The tests run a few of each kind, and the soak runs them for as long as it lasts.

pub mod any_scope;
pub mod device;
pub mod grids;
pub mod local;
mod racing;
pub mod resumable;
pub mod shared;
pub mod spilled;
