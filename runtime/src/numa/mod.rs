//! Memory on zones: where pages come from, where they are, and how they move.
//!
//! `neardag_schedulers::placement` makes the decisions; this carries them out.

pub(crate) mod abilities;
mod books;
mod moves;
pub(crate) mod pages;
pub(crate) mod site;
pub(crate) mod steering;
pub(crate) mod zones;
