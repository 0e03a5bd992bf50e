//! The order in which the tiles of a panel are reduced to one, for QR and for tournament pivoting.
#![forbid(unsafe_code)]

use std::ops::Range;

/// A rank reduces this many of its tiles at once. They then fit a last-level cache, and merging the
/// results adds a sixteenth to the work.
pub(crate) const GROUP_TILES: usize = 16;

/// Some rows of tiles that are reduced together, into the first.
pub(crate) struct TileGroup {
    pub(crate) rows: Vec<usize>,
    /// Whether the group's tiles are the panel's own, and not the results of earlier groups.
    pub(crate) is_leaf: bool,
    /// How many earlier groups have their first tile in the same row of the grid.
    pub(crate) ordinal: usize,
}

/// The groups that reduce `rows` to their first, on a grid with `period` rows. Each rank reduces its
/// own tiles, and then ranks meet in pairs.
pub(crate) fn groups(rows: Range<usize>, period: usize) -> Vec<TileGroup> {
    let mut groups = Vec::new();
    let mut counts = vec![0; period];
    // Reduces `left` to its first row, in levels of groups of `size`.
    let mut reduce = |mut left: Vec<usize>, size: usize, mut is_leaf: bool| {
        // A lone leaf must still be factored, but a lone result needs no merging.
        while is_leaf || left.len() > 1 {
            for rows in left.chunks(size).filter(|rows| is_leaf || rows.len() > 1) {
                let count = &mut counts[rows[0] % period];
                groups.push(TileGroup { rows: rows.to_vec(), is_leaf, ordinal: *count });
                *count += 1;
            }
            left = left.into_iter().step_by(size).collect();
            is_leaf = false;
        }
    };
    for first in rows.clone().take(period) {
        reduce((first..rows.end).step_by(period).collect(), GROUP_TILES, true);
    }
    reduce(rows.take(period).collect(), 2, false);
    groups
}

/// A bound on the groups that one row of the grid has in any panel of a matrix with `tile_rows`.
/// The first panel has the most of each kind.
pub(crate) fn most_groups(tile_rows: usize, period: usize) -> usize {
    groups(0..tile_rows, period).iter().map(|group| group.ordinal + 1).max().unwrap_or(0)
}
