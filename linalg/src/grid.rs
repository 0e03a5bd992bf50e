//! Deals tiles over ranks, and says what one rank has to do in a factorisation.
#![forbid(unsafe_code)]

/// A grid of ranks, over which tiles are dealt block-cyclically.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    rows: usize,
    cols: usize,
}

/// One thing that a rank submits in a Cholesky factorisation. Tiles are `(row, column)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CholeskyStep {
    /// The panel of this column is next.
    Panel(usize),
    /// Factor a diagonal tile, or solve one below it.
    Finish((usize, usize)),
    /// A finished tile goes to a rank.
    Copy((usize, usize), usize),
    /// Update a tile from the panel of a column.
    Update((usize, usize), usize),
    /// A finished tile is no longer needed away from its owner.
    Release((usize, usize)),
}

impl Grid {
    /// The squarest grid of `ranks` ranks, at least one.
    pub fn of(ranks: usize) -> Self {
        let cols = (1..=ranks.isqrt()).rfind(|&cols| ranks.is_multiple_of(cols)).unwrap_or(1);
        Self { rows: ranks.max(1) / cols, cols }
    }

    /// The rank that owns a tile.
    pub fn owner(self, (i, j): (usize, usize)) -> usize {
        i % self.rows * self.cols + j % self.cols
    }

    /// The most tiles of one panel that a rank needs, when there are `tiles` a side.
    pub fn panel_tiles(self, tiles: usize) -> usize {
        tiles.div_ceil(self.rows) + tiles.div_ceil(self.cols) + 1
    }

    /// Visits what concerns `rank` in a right-looking factorisation of `tiles` tiles a side, and
    /// nothing else: every turn of an innermost loop is a visit.
    pub fn cholesky_steps(self, rank: usize, tiles: usize, mut visit: impl FnMut(CholeskyStep)) {
        use CholeskyStep::{Copy, Finish, Panel, Release, Update};
        let (row, col) = (rank / self.cols, rank % self.cols);
        let from = |first: usize, own: usize, period: usize| {
            (first + (own + period - first % period) % period..tiles).step_by(period)
        };
        let (rows_from, cols_from) = (|i| from(i, row, self.rows), |j| from(j, col, self.cols));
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
