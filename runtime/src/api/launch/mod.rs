//! Launches: grids, the projections that give each point its accesses, and the call that submits.

pub(crate) mod domain;
pub(crate) mod grid;
pub(super) mod member;
mod points;
pub(crate) mod projection;
mod submit;
