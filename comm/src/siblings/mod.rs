//! The ranks of one host lend each other the cores that they leave idle.
//!
//! They share one `page`, which has a `core_word` for each of their cores. No task moves: a borrower runs
//! a thread of its own on the lender's core. Nobody ever waits for a sibling, so one that dies or stops
//! can at worst leave a core unused.

mod board;
mod core_word;
mod page;

pub use self::board::{Borrowed, SiblingCore, Siblings};
pub(crate) use self::page::create as create_page;
