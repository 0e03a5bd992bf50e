//! Deals tiles over ranks, and says what one rank has to do in a factorisation.
#![forbid(unsafe_code)]

use std::iter::StepBy;
use std::ops::Range;

/// A grid of ranks, over which tiles are dealt block-cyclically.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    pub(crate) rows: usize,
    pub(crate) cols: usize,
}

/// One thing that a rank submits in a Cholesky factorisation. Tiles are `(row, column)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CholeskyStep {
    /// The panel of this column is next.
    Panel(usize),
    /// Factor a diagonal tile, or solve one below it.
    Finish((usize, usize)),
    /// The panel is finished, and is about to go to the ranks that update from it.
    Spread,
    /// A finished tile goes to a rank.
    Copy((usize, usize), usize),
    /// Update a tile from the panel of a column.
    Update((usize, usize), usize),
    /// A finished tile is no longer needed away from its owner.
    Release((usize, usize)),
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
        // Of two that are equally near, this takes the wider.
        let distance = |own: usize| ((own as f64 / (ranks / own) as f64).ln() - shape + 1e-9).abs();
        let all = (1..=ranks).filter(|&own| ranks.is_multiple_of(own));
        all.min_by(|&a, &b| distance(a).total_cmp(&distance(b)))
            .map_or(Self::of(1), |own| Self::new(own, ranks / own))
    }

    /// The number of ranks.
    pub fn size(self) -> usize {
        self.rows.saturating_mul(self.cols)
    }

    /// Those of some rows of tiles in which a rank has tiles.
    pub(crate) fn own_rows(self, rank: usize, rows: Range<usize>) -> StepBy<Range<usize>> {
        every(self.rows, rank / self.cols, if rank < self.size() { rows } else { 0..0 })
    }

    pub(crate) fn own_cols(self, rank: usize, cols: Range<usize>) -> StepBy<Range<usize>> {
        every(self.cols, rank % self.cols, cols)
    }

    /// The rank that owns a tile.
    pub fn owner(self, (i, j): (usize, usize)) -> usize {
        i % self.rows * self.cols + j % self.cols
    }

    /// The most tiles of one panel that a rank needs, when there are `tiles` a side.
    #[doc(hidden)]
    pub fn panel_tiles(self, tiles: usize) -> usize {
        tiles.div_ceil(self.rows) + tiles.div_ceil(self.cols) + 1
    }

    /// Visits what concerns `rank` in a right-looking factorisation of `tiles` tiles a side, and
    /// nothing else: every turn of an innermost loop is a visit.
    #[doc(hidden)]
    pub fn cholesky_steps(self, rank: usize, tiles: usize, mut visit: impl FnMut(CholeskyStep)) {
        use CholeskyStep::{Copy, Finish, Panel, Release, Spread, Update};
        let col = rank % self.cols;
        let rows_from = |i| self.own_rows(rank, i..tiles);
        let cols_from = |j| self.own_cols(rank, j..tiles);
        let last_row = rows_from(0).next_back();
        for k in 0..tiles {
            visit(Panel(k));
            let in_panel = k % self.cols == col;
            if self.owner((k, k)) == rank {
                visit(Finish((k, k)));
                (k + 1..tiles.min(k + self.rows))
                    .for_each(|i| visit(Copy((k, k), self.owner((i, k)))));
            } else if in_panel && last_row > Some(k) {
                visit(Copy((k, k), rank));
            }
            if in_panel {
                rows_from(k + 1).for_each(|i| visit(Finish((i, k))));
                visit(Release((k, k)));
            }
            visit(Spread);
            // Tile (i, k) updates row i of the rest, and column i. Each pair of ranks must go
            // through the panel in one order, so the two lists are merged.
            let first_used = if in_panel { Some(k + 1) } else { cols_from(k + 1).next() };
            let mut rows = rows_from(first_used.unwrap_or(tiles)).peekable();
            let mut cols = cols_from(k + 1).take_while(|&j| Some(j) <= last_row).peekable();
            let panel = std::iter::from_fn(move || {
                let next = *rows.peek().into_iter().chain(cols.peek()).min()?;
                rows.next_if_eq(&next).max(cols.next_if_eq(&next))
            });
            for i in panel.clone() {
                if self.owner((i, k)) != rank {
                    visit(Copy((i, k), rank));
                    continue;
                }
                let along = (k + 1..=i.min(k + self.cols)).map(|j| (i, j));
                let below = (i + 1..tiles.min(i + self.rows)).map(|below| (below, i));
                along
                    .chain(below)
                    .chain([(i, i)])
                    .for_each(|tile| visit(Copy((i, k), self.owner(tile))));
            }
            for j in cols_from(k + 1).take_while(|&j| Some(j) <= last_row) {
                rows_from(j).for_each(|i| visit(Update((i, j), k)));
            }
            panel.for_each(|i| visit(Release((i, k))));
        }
    }
}

/// The numbers in `range` that leave the remainder `own`.
fn every(period: usize, own: usize, range: Range<usize>) -> StepBy<Range<usize>> {
    (range.start + (own + period - range.start % period) % period..range.end).step_by(period)
}

impl std::fmt::Display for Grid {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} x {}", self.rows, self.cols)
    }
}
