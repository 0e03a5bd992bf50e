//! Launches: grids, the projections that give each point its accesses, and the call that submits.

pub(crate) mod grid;
mod member;
pub(crate) mod projection;
pub(crate) mod submit;
