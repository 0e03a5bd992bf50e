//! Lists what one rank has to submit in a Cholesky factorisation, without submitting anything.
#![forbid(unsafe_code)]

use crate::Grid;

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

/// Visits what concerns `rank` in a right-looking factorisation of `tiles` tiles a side, and
/// nothing else: every iteration of an innermost loop is a visit.
pub fn cholesky_steps(grid: Grid, rank: usize, tiles: usize, mut visit: impl FnMut(CholeskyStep)) {
    use CholeskyStep::{Copy, Finish, Panel, Release, Spread, Update};
    let col = rank % grid.cols;
    let rows_from = |i| grid.own_rows(rank, i..tiles);
    let cols_from = |j| grid.own_cols(rank, j..tiles);
    let last_row = rows_from(0).next_back();
    for k in 0..tiles {
        visit(Panel(k));
        let in_panel = k % grid.cols == col;
        if grid.owner((k, k)) == rank {
            visit(Finish((k, k)));
            for i in k + 1..tiles.min(k + grid.rows) {
                visit(Copy((k, k), grid.owner((i, k))));
            }
        } else if in_panel && last_row > Some(k) {
            visit(Copy((k, k), rank));
        }
        if in_panel {
            for i in rows_from(k + 1) {
                visit(Finish((i, k)));
            }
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
            if grid.owner((i, k)) != rank {
                visit(Copy((i, k), rank));
                continue;
            }
            // One period of the grid along the row, and one down the column, reach every rank
            // that reads the tile.
            let along = (k + 1..=i.min(k + grid.cols)).map(|j| (i, j));
            let below = (i + 1..tiles.min(i + grid.rows)).map(|below| (below, i));
            for tile in along.chain(below).chain([(i, i)]) {
                visit(Copy((i, k), grid.owner(tile)));
            }
        }
        for j in cols_from(k + 1).take_while(|&j| Some(j) <= last_row) {
            for i in rows_from(j) {
                visit(Update((i, j), k));
            }
        }
        for i in panel {
            visit(Release((i, k)));
        }
    }
}
