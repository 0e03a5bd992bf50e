//! How a matrix is cut into tiles, and where a tile's values are.
//!
//! L1. A layout with an `array` is that of a caller's matrix of `T`, which is borrowed for as long as its scope lasts, and
//!     mutably if any task writes it. Each tile's datum is an empty slice, which only orders the tasks. So whoever passes
//!     a tile's datum has the right to that tile's part of the array.

use std::ops::Range;

use crate::Error;
use crate::kernels::view::{Sizes, View, ViewMut};

/// Tiles are limited in number because each has a record of about 300 bytes beside its values.
const MOST_TILES: usize = 1 << 24;

/// A tile's row and column among the tiles.
pub(crate) type At = (usize, usize);

/// A tile size for a matrix whose shorter side is `order`, on `workers` workers in all.
///
/// Large tiles run the kernels fastest, but the workers need enough of them to stay busy through the
/// last steps. The first loss falls as `1 / tile`, and the second grows as `workers × tile / order`, so their sum is least at a
/// multiple of `√(order / workers)`; on two workers, 6.4 measures best. But `15 √workers` tiles a side are always enough.
/// The size is from 96 to 384, and a multiple of 48, which the kernels' registers divide, and whose columns fall in different cache sets.
pub fn automatic_tile(order: usize, workers: usize) -> usize {
    let workers = workers.max(1) as f64;
    let balanced = 6.4 * (order as f64 / workers).sqrt();
    let aim = balanced.max(order as f64 / (15.0 * workers.sqrt()));
    (48 * (aim / 48.0).round().clamp(2.0, 8.0) as usize).min(order).max(1)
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
    /// The column-major array that has the tiles, unless their data do.
    array: Option<Array>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Array {
    /// The exposed address of the first entry.
    address: usize,
    stride: usize,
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
        Ok(Self {
            rows,
            cols,
            tile,
            tile_rows: down,
            tile_cols: across,
            stored_rows: rows,
            array: None,
        })
    }

    /// The layout of tiles that stay in a caller's matrix.
    ///
    /// # Safety
    /// L1 must hold for every use of the result.
    pub(crate) unsafe fn in_place<T>(matrix: View<'_, T>, tile: usize) -> Result<Self, Error> {
        let array = Array { address: matrix.as_ptr().expose_provenance(), stride: matrix.stride };
        Ok(Self { array: Some(array), ..Self::new(matrix.rows, matrix.cols, tile)? })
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

    #[inline]
    pub(crate) fn sizes(self, (i, j): At) -> Sizes {
        let stride = self.array.map_or_else(|| self.stride(i), |array| array.stride);
        Sizes { rows: self.rows_of(i).len(), cols: self.cols_of(j).len(), stride }
    }

    #[inline]
    fn first_in<T>(self, array: Array, at @ (i, j): At) -> *mut T {
        self.check(at);
        std::ptr::with_exposed_provenance_mut::<T>(array.address)
            .wrapping_add((i + j * array.stride) * self.tile)
    }

    /// A tile as a matrix, given its datum.
    #[inline]
    pub(crate) fn view<T>(self, at: At, datum: &[T]) -> View<'_, T> {
        match self.array {
            // SAFETY: L1.
            Some(array) => unsafe { View::from_raw(self.first_in(array, at), self.sizes(at)) },
            None => View::new(datum, self.sizes(at)),
        }
    }

    #[inline]
    pub(crate) fn view_mut<T>(self, at: At, datum: &mut [T]) -> ViewMut<'_, T> {
        match self.array {
            // SAFETY: L1.
            Some(array) => unsafe { ViewMut::from_raw(self.first_in(array, at), self.sizes(at)) },
            None => ViewMut::new(datum, self.sizes(at)),
        }
    }
}
