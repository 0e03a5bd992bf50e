//! Where the entries of a matrix are that ScaLAPACK's way has dealt over a grid of ranks.
#![forbid(unsafe_code)]

use std::ops::Range;

use crate::{Error, Grid};

/// How a matrix is dealt over a grid of ranks, as a ScaLAPACK descriptor says. Each pair is for rows and then for columns.
///
/// The rank in row `p` and column `q` of the grid is `p * columns + q`, as in a BLACS grid that is made by rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockCyclic {
    pub(super) grid: Grid,
    block: (usize, usize),
    source: (usize, usize),
    start: (usize, usize),
}

impl BlockCyclic {
    /// Blocks of so many rows and columns, `MB` and `NB`, of which rank 0 has the first.
    pub fn new(grid: Grid, block: (usize, usize)) -> Self {
        Self { grid, block, source: (0, 0), start: (0, 0) }
    }

    /// The row and the column of the grid that have the first block: `RSRC` and `CSRC`.
    #[must_use]
    pub fn with_source(self, source: (usize, usize)) -> Self {
        Self { source, ..self }
    }

    /// The matrix is a part of the one that is stored, and starts in this row and column: `IA − 1` and `JA − 1`.
    #[must_use]
    pub fn starting_at(self, start: (usize, usize)) -> Self {
        Self { start, ..self }
    }

    /// A matrix that is all on one rank.
    pub(super) fn whole() -> Self {
        Self::new(Grid::of(1), (1 << 30, 1 << 30))
    }

    pub(super) fn check(self, rank: usize) -> Result<(), Error> {
        let Self { grid, block, source, start } = self;
        if block.0 == 0 || block.1 == 0 || block.0.max(block.1).max(start.0).max(start.1) > 1 << 40
        {
            return Err(Error::Shape(format!(
                "a matrix cannot have blocks of {} x {} and start at {start:?}",
                block.0, block.1
            )));
        }
        if source.0 >= grid.rows || source.1 >= grid.cols || rank >= grid.size() {
            return Err(Error::Shape(format!(
                "a {grid} grid does not have both rank {rank} and the place {source:?}"
            )));
        }
        Ok(())
    }

    /// The blocks' size, if tiles of that size would be the blocks, on the same ranks.
    pub(super) fn square_block(self) -> Option<usize> {
        let (rows, cols) = self.block;
        (rows == cols && self.source == (0, 0) && self.start == (0, 0)).then_some(rows)
    }

    pub(super) fn axes(self) -> [Axis; 2] {
        let Self { grid, block, source, start } = self;
        [
            Axis { places: grid.rows, block: block.0, source: source.0, start: start.0 },
            Axis { places: grid.cols, block: block.1, source: source.1, start: start.1 },
        ]
    }

    /// The row and the column of the grid that a rank is in.
    pub(super) fn place_of(self, rank: usize) -> [usize; 2] {
        [rank / self.grid.cols, rank % self.grid.cols]
    }

    /// The rows and the columns of `rank`'s own array that belong to a matrix of this size.
    ///
    /// # Panics
    /// If a block is empty.
    #[doc(hidden)]
    pub fn local_part(self, rank: usize, (rows, cols): (usize, usize)) -> [Range<usize>; 2] {
        let [down, across] = self.axes();
        let [row, col] = self.place_of(rank);
        [down.stored(row, 0..rows), across.stored(col, 0..cols)]
    }

    /// The rows of a matrix with so many that `rank` has, in the order of its own array.
    ///
    /// # Panics
    /// If a block is empty.
    #[doc(hidden)]
    pub fn own_rows(self, rank: usize, rows: usize) -> impl Iterator<Item = usize> {
        self.axes()[0].runs(self.place_of(rank)[0], 0..rows).flatten()
    }
}

/// How the rows are dealt, or the columns. A *place* is a row or a column of the grid.
#[derive(Clone, Copy)]
pub(super) struct Axis {
    places: usize,
    block: usize,
    source: usize,
    start: usize,
}

impl Axis {
    /// How many of the stored matrix's indices `place` has before the matrix's `index`.
    fn count_before(self, place: usize, index: usize) -> usize {
        let index = self.start + index;
        let cycle = self.block * self.places;
        let own_start =
            (place + self.places - self.source % self.places) % self.places * self.block;
        index / cycle * self.block + (index % cycle).saturating_sub(own_start).min(self.block)
    }

    /// Where `place` keeps its part of some indices.
    pub(super) fn stored(self, place: usize, indices: Range<usize>) -> Range<usize> {
        self.count_before(place, indices.start)..self.count_before(place, indices.end)
    }

    /// The blocks that have some of `indices`.
    fn blocks(self, indices: &Range<usize>) -> Range<usize> {
        (self.start + indices.start) / self.block..(self.start + indices.end).div_ceil(self.block)
    }

    /// The places that have some of `indices`.
    pub(super) fn places_of(self, indices: Range<usize>) -> impl Iterator<Item = usize> + Clone {
        self.blocks(&indices)
            .take(self.places)
            .map(move |block| (block + self.source) % self.places)
    }

    /// The runs of `indices` that `place` has.
    pub(super) fn runs(
        self,
        place: usize,
        indices: Range<usize>,
    ) -> impl Iterator<Item = Range<usize>> + Clone {
        let own =
            self.blocks(&indices).filter(move |block| (block + self.source) % self.places == place);
        let bound = move |block: usize| {
            (block * self.block).saturating_sub(self.start).clamp(indices.start, indices.end)
        };
        own.map(move |block| bound(block)..bound(block + 1))
    }
}
