//! The routines on matrices in their caller's own storage: column-major arrays as in LAPACK, or block-cyclic ones as in ScaLAPACK.
//!
//! A [`Storage`] describes a matrix, and borrows its array. [`InPlace`] has the routines.

mod distribution;
mod factors;
mod redistribute;
mod routines;
mod run;
mod stored;

pub use self::distribution::BlockCyclic;
pub use self::factors::Factors;
pub use self::routines::LuSwaps;
pub use self::run::InPlace;
pub use self::stored::{Storage, Stored, StoredMut};
