//! Deals tiles over ranks, and over a rank's zones.
#![forbid(unsafe_code)]

use std::iter::StepBy;
use std::ops::Range;

use neardag::ZoneId;

/// A grid of ranks, over which tiles are dealt block-cyclically.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    pub(crate) rows: usize,
    pub(crate) cols: usize,
}

impl Grid {
    /// A grid of at least one row and one column.
    pub fn new(rows: usize, cols: usize) -> Self {
        Self { rows: rows.max(1), cols: cols.max(1) }
    }

    /// The squarest grid of `ranks` ranks. It is rather wide than tall, which spares LU row exchanges.
    pub fn of(ranks: usize) -> Self {
        let rows = (1..=ranks.isqrt()).rfind(|&rows| ranks.is_multiple_of(rows)).unwrap_or(1);
        Self::new(rows, ranks / rows)
    }

    /// The grid of `ranks` ranks whose shape is nearest that of a matrix.
    pub fn like(ranks: usize, rows: usize, cols: usize) -> Self {
        let shape = (rows.max(1) as f64 / cols.max(1) as f64).ln();
        // Of two grids that are equally near, the small offset picks the wider.
        let distance = |own: usize| ((own as f64 / (ranks / own) as f64).ln() - shape + 1e-9).abs();
        let all = (1..=ranks).filter(|&own| ranks.is_multiple_of(own));
        all.min_by(|&a, &b| distance(a).total_cmp(&distance(b)))
            .map_or(Self::of(1), |own| Self::new(own, ranks / own))
    }

    /// The number of ranks.
    pub fn size(self) -> usize {
        self.rows.saturating_mul(self.cols)
    }

    /// The rows of tiles, among `rows`, in which `rank` has tiles.
    pub(crate) fn own_rows(self, rank: usize, rows: Range<usize>) -> StepBy<Range<usize>> {
        every(self.rows, rank / self.cols, if rank < self.size() { rows } else { 0..0 })
    }

    /// The columns of tiles, among `cols`, in which `rank` has tiles.
    pub(crate) fn own_cols(self, rank: usize, cols: Range<usize>) -> StepBy<Range<usize>> {
        every(self.cols, rank % self.cols, cols)
    }

    /// The rank that owns a tile.
    pub fn owner(self, (i, j): (usize, usize)) -> usize {
        i % self.rows * self.cols + j % self.cols
    }
}

/// The numbers in `range` that leave the remainder `own` when they are divided by `period`.
fn every(period: usize, own: usize, range: Range<usize>) -> StepBy<Range<usize>> {
    (range.start + (own + period - range.start % period) % period..range.end).step_by(period)
}

impl std::fmt::Display for Grid {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} x {}", self.rows, self.cols)
    }
}

/// The zone of tile `(i, j)` when tiles are dealt over the squarest grid of `zones`.
pub(crate) fn zone_of_tile(zones: &[ZoneId], i: usize, j: usize) -> ZoneId {
    let cols = (1..=zones.len().isqrt())
        .rfind(|&cols| zones.len().is_multiple_of(cols))
        .expect("there is a zone");
    let rows = zones.len() / cols;
    zones[i % rows + j % cols * rows]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn four_zones_take_tiles_two_by_two() {
        let zones = [0, 1, 2, 3].map(ZoneId);
        let tiles = [(0, 0), (1, 0), (0, 1), (3, 3)];
        assert_eq!(tiles.map(|(i, j)| zone_of_tile(&zones, i, j).0), [0, 1, 2, 3]);
    }
}
