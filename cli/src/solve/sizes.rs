//! The sizes of a system, which rank 0 finds and tells the other ranks.

use neardag::ranks::Group;

use crate::failure::Failure;

#[derive(Clone, Copy, Default)]
pub(super) struct Sizes {
    pub(super) rows: usize,
    pub(super) cols: usize,
    pub(super) rhs_cols: usize,
    pub(super) tile: usize,
    /// Whether the matrix or the right-hand sides are complex.
    pub(super) is_complex: bool,
}

impl Sizes {
    /// Rank 0's sizes. Every rank must call this method.
    pub(super) fn of_rank_zero(self, world: &Group<'_>) -> Result<Self, Failure> {
        let own = [self.rows, self.cols, self.rhs_cols, self.tile, self.is_complex.into()];
        let [rows, cols, rhs_cols, tile, is_complex] = world.all_gather(own)?[0];
        Ok(Self { rows, cols, rhs_cols, tile, is_complex: is_complex == 1 })
    }
}
