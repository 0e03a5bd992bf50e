//! ScaLAPACK's descriptor of a matrix.

use std::ffi::c_int;

use neardag_linalg::Grid;
use neardag_linalg::in_place::{BlockCyclic, Storage};

/// The descriptor that ScaLAPACK's routines take; and the PBLAS's, which also gives the size of the first block.
const BLOCK_CYCLIC: c_int = 1;
const WITH_FIRST_BLOCK: c_int = 2;

/// A descriptor, with the part of its matrix that a call names. Each pair is for rows and then for columns.
#[derive(Clone, Copy)]
pub(crate) struct Descriptor {
    pub(crate) context: c_int,
    is_standard: bool,
    whole: (usize, usize),
    pub(crate) block: (usize, usize),
    source: (usize, usize),
    pub(crate) start: (usize, usize),
    leading: c_int,
}

impl Descriptor {
    /// Reads a descriptor. Gives `None` for one that is wrong on every rank, and for a matrix that is replicated or has
    /// a first block of its own size.
    ///
    /// # Safety
    /// `words` must point to a descriptor.
    pub(crate) unsafe fn read(
        words: *const c_int,
        start: (usize, usize),
        size: (usize, usize),
    ) -> Option<Self> {
        // SAFETY: the caller's promise; the first word says how many follow.
        let word = |index| unsafe { words.add(index).read() };
        let pair = |index| {
            Some((usize::try_from(word(index)).ok()?, usize::try_from(word(index + 1)).ok()?))
        };
        let blocks_at = match word(0) {
            BLOCK_CYCLIC => 4,
            WITH_FIRST_BLOCK if pair(4) == pair(6) => 6,
            _ => return None,
        };
        let whole = pair(2)?;
        let block = pair(blocks_at)?;
        let is_inside = start.0 + size.0 <= whole.0 && start.1 + size.1 <= whole.1;
        (is_inside && block.0 > 0 && block.1 > 0).then_some(Self {
            context: word(1),
            is_standard: word(0) == BLOCK_CYCLIC,
            whole,
            block,
            source: pair(blocks_at + 2)?,
            start,
            leading: word(blocks_at + 4),
        })
    }

    /// Whether ScaLAPACK's factorisations accept the matrix: its blocks are square, and it starts at the corner of one.
    pub(crate) fn suits_a_factorisation(self) -> bool {
        self.is_standard
            && self.block.0 == self.block.1
            && self.start.0.is_multiple_of(self.block.0)
            && self.start.1.is_multiple_of(self.block.1)
    }

    /// Whether ScaLAPACK's solves accept these right-hand sides for a `matrix`: each row is on the same row of the grid in both.
    pub(crate) fn suits_a_solve_with(self, matrix: Self, grid_rows: usize) -> bool {
        let first_owner = |own: Self| (own.start.0 / own.block.0 + own.source.0) % grid_rows;
        self.is_standard
            && self.block.0 == matrix.block.0
            && self.start.0.is_multiple_of(self.block.0)
            && first_owner(self) == first_owner(matrix)
    }

    pub(crate) fn distribution(self, grid: Grid) -> BlockCyclic {
        BlockCyclic::new(grid, self.block).with_source(self.source).starting_at(self.start)
    }

    /// Where `rank` has its part of a matrix of `size`; or `None` if the descriptor does not suit the grid, or this rank's array.
    pub(crate) fn storage(self, size: (usize, usize), grid: Grid, rank: usize) -> Option<Storage> {
        let leading = usize::try_from(self.leading).ok().filter(|&leading| leading > 0)?;
        let distribution = self.distribution(grid);
        let whole =
            Storage::block_cyclic(self.whole, leading, distribution.starting_at((0, 0)), rank);
        whole.required_len::<f32>().ok()?;
        Some(Storage::block_cyclic(size, leading, distribution, rank))
    }
}
