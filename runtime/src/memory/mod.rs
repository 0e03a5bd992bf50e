//! Memory on zones: where pages come from, where they are, and how they move.
//!
//! `neardag_schedulers::placement` makes the decisions; this layer carries them out.

pub(crate) mod abilities;
mod allocation_table;
pub(crate) mod buffer;
pub(crate) mod contents;
pub(crate) mod locality;
mod moves;
mod pages;
pub(crate) mod payload;
mod spare_mappings;
pub(crate) mod spill;
mod steering;
pub(crate) mod strided;
pub(crate) mod zones;
#[cfg(test)]
mod zones_tests;
