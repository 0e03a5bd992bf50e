//! How a matrix is cut into tiles.
#![forbid(unsafe_code)]

use std::ops::Range;

use crate::Error;
use crate::kernels::view::{View, ViewMut};

/// Tiles are limited in number because each has a record of about 300 bytes beside its values.
const MOST_TILES: usize = 1 << 24;

/// A tile's row and column among the tiles.
pub(crate) type At = (usize, usize);

/// A tile size for a matrix whose shorter side is `order`, on `workers` workers in all.
///
/// Large tiles run the kernels fastest, but the workers need enough of them to stay busy through the
/// last steps. So this aims at `15 √workers` tiles a side, from 96 to 336. It gives a multiple of 48,
/// which the kernels' registers divide, and whose columns fall in different cache sets.
pub fn automatic_tile(order: usize, workers: usize) -> usize {
    let aim = order as f64 / (15.0 * (workers.max(1) as f64).sqrt());
    (48 * (aim / 48.0).round().clamp(2.0, 7.0) as usize).min(order).max(1)
}

/// The sizes of a matrix and of its tiles. The last tile in each direction may be smaller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Layout {
    pub(crate) rows: usize,
    pub(crate) cols: usize,
    /// The rows and columns of a full tile.
    pub(crate) tile: usize,
    /// The number of rows of tiles.
    pub(crate) tile_rows: usize,
    /// The number of columns of tiles.
    pub(crate) tile_cols: usize,
    /// The rows of the matrix that is stored, of which this layout may cover the top left corner.
    stored_rows: usize,
}

impl Layout {
    pub(crate) fn new(rows: usize, cols: usize, tile: usize) -> Result<Self, Error> {
        if tile == 0 {
            return Err(Error::Shape("the tile size must be at least 1".into()));
        }
        let down = rows.div_ceil(tile);
        let across = cols.div_ceil(tile);
        if down.saturating_mul(across) > MOST_TILES {
            return Err(Error::Shape(format!(
                "a tile size of {tile} cuts a {rows} x {cols} matrix into {down} x {across} tiles, \
                 and the most is {MOST_TILES}; choose a larger one"
            )));
        }
        Ok(Self { rows, cols, tile, tile_rows: down, tile_cols: across, stored_rows: rows })
    }

    /// The layout of the top left corner, which must fit.
    pub(crate) fn corner(self, rows: usize, cols: usize) -> Self {
        debug_assert!(rows <= self.rows && cols <= self.cols);
        let tile_rows = rows.div_ceil(self.tile);
        let tile_cols = cols.div_ceil(self.tile);
        Self { rows, cols, tile_rows, tile_cols, ..self }
    }

    /// What the `index`th tile covers of a side of length `of`.
    fn part(self, index: usize, of: usize) -> Range<usize> {
        index * self.tile..of.min((index * self.tile).saturating_add(self.tile))
    }

    /// The rows of the whole that the `i`th row of tiles covers.
    pub(crate) fn rows_of(self, i: usize) -> Range<usize> {
        self.part(i, self.rows)
    }

    /// The columns of the whole that the `j`th column of tiles covers.
    pub(crate) fn cols_of(self, j: usize) -> Range<usize> {
        self.part(j, self.cols)
    }

    /// The distance from one column to the next, in the `i`th row of tiles.
    pub(crate) fn stride(self, i: usize) -> usize {
        self.part(i, self.stored_rows).len()
    }

    /// The number of values in a tile.
    pub(crate) fn len(self, (i, j): At) -> usize {
        self.stride(i).saturating_mul(self.cols_of(j).len())
    }

    /// The number of steps in a factorisation.
    pub(crate) fn steps(self) -> usize {
        self.tile_rows.min(self.tile_cols)
    }

    /// Panics unless the matrix has a tile in this row and column.
    #[track_caller]
    pub(crate) fn check(self, (i, j): At) {
        assert!(i < self.tile_rows && j < self.tile_cols, "there is no tile ({i}, {j})");
    }

    /// A tile's values as a matrix.
    pub(crate) fn view<T>(self, (i, j): At, values: &[T]) -> View<'_, T> {
        View {
            values,
            rows: self.rows_of(i).len(),
            cols: self.cols_of(j).len(),
            stride: self.stride(i),
        }
    }

    pub(crate) fn view_mut<T>(self, at: At, values: &mut [T]) -> ViewMut<'_, T> {
        let View { rows, cols, stride, .. } = self.view(at, values);
        ViewMut { values, rows, cols, stride }
    }
}
