//! The description of a built-in graph whose tasks depend on the machine.

use crate::Graph;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Recipe {
    Dense(Dense),
    Steps(Steps),
}

/// The factorisation of a square matrix of doubles.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Dense {
    pub(super) routine: Routine,
    pub(super) order: u32,
    pub(super) tile: u32,
    /// Whether the kernels multiply by packed tiles. If not, Cholesky on one rank looks left.
    pub(super) packs: bool,
    /// What a core does in a second.
    pub(super) flops: f64,
    pub(super) bytes_moved: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Routine {
    Cholesky,
    Lu,
    Qr,
}

/// A pattern of `neardag bench`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Steps {
    pub(super) graph: Graph,
    /// The size of each buffer.
    pub(super) bytes: u64,
    /// A task takes `seconds`, and `seconds_per_access` for each of its buffers.
    pub(super) seconds: f64,
    pub(super) seconds_per_access: f64,
}

/// What a built-in graph is made for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Layout {
    pub(crate) ranks: u32,
    /// The workers of each rank.
    pub(crate) workers: usize,
}
