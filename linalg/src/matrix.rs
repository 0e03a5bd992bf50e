//! A matrix stored as square tiles, and its handles inside a scope.
#![forbid(unsafe_code)]

use std::ops::{Index, IndexMut, Range};

use neardag::{Buffer, Data, Runtime, Scope};

use crate::{Error, Scalar};

/// Tiles are limited in number because each has a record of about 250 bytes beside its values.
const MOST_TILES: usize = 1 << 24;

/// How a matrix is cut into tiles. The last in each direction may be smaller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Layout {
    pub(crate) rows: usize,
    pub(crate) cols: usize,
    pub(crate) tile: usize,
    pub(crate) tile_rows: usize,
    pub(crate) tile_cols: usize,
    /// The values from one column of tiles to the next.
    stride: usize,
}

impl Layout {
    /// The rows of the whole that the `i`th row of tiles covers.
    pub(crate) fn rows_of(self, i: usize) -> Range<usize> {
        i * self.tile..self.rows.min((i * self.tile).saturating_add(self.tile))
    }

    pub(crate) fn cols_of(self, j: usize) -> Range<usize> {
        Self { rows: self.cols, ..self }.rows_of(j)
    }

    #[track_caller]
    fn place(self, i: usize, j: usize) -> usize {
        assert!(i < self.tile_rows && j < self.tile_cols, "there is no tile ({i}, {j})");
        j * self.tile_rows + i
    }

    /// Where a tile lies among the values.
    #[track_caller]
    fn span(self, i: usize, j: usize) -> Range<usize> {
        self.place(i, j);
        let (rows, cols) = (self.rows_of(i), self.cols_of(j).len());
        j * self.stride + rows.start * cols..j * self.stride + rows.end * cols
    }

    /// Where an entry lies among the values.
    #[inline]
    #[track_caller]
    fn locate(self, row: usize, col: usize) -> usize {
        let Self { rows, cols, tile, .. } = self;
        assert!(row < rows && col < cols, "({row}, {col}) is outside a {rows} x {cols} matrix");
        let (i, j) = (row / tile, col / tile);
        self.span(i, j).start + col % tile * self.rows_of(i).len() + row % tile
    }
}

/// The distance between columns of tiles that hold `values` values each. It keeps each aligned,
/// and avoids a large power of two, which would put a row of tiles in the same cache sets.
fn stride(values: usize) -> usize {
    let aligned = values.saturating_add(31) / 32 * 32;
    aligned.saturating_add(if aligned.is_multiple_of(4096) { 1024 } else { 0 })
}

/// A dense matrix, stored as column-major tiles and indexed by `(row, column)`.
#[derive(Debug)]
pub struct TiledMatrix<T: Scalar> {
    pub(crate) layout: Layout,
    /// In one buffer, so that tiles of any size lie in huge pages.
    values: Buffer<T>,
}

impl<T: Scalar> TiledMatrix<T> {
    /// A matrix of zeros, in tiles of `tile` rows and columns.
    ///
    /// # Errors
    /// If `tile` is zero or makes over 2²⁴ tiles, or the memory cannot be had.
    pub fn zeros(rt: &Runtime, rows: usize, cols: usize, tile: usize) -> Result<Self, Error> {
        if tile == 0 {
            return Err(Error::Shape("the tile size must be at least 1".into()));
        }
        let (down, across) = (rows.div_ceil(tile), cols.div_ceil(tile));
        let stride = stride(rows.saturating_mul(tile.min(cols)));
        let layout = Layout { rows, cols, tile, tile_rows: down, tile_cols: across, stride };
        if down.saturating_mul(across) > MOST_TILES {
            return Err(Error::Shape(format!(
                "a tile size of {tile} cuts a {rows} x {cols} matrix into {down} x {across} tiles, \
                 and the most is {MOST_TILES}; choose a larger one"
            )));
        }
        Ok(Self { layout, values: rt.buffer(stride.saturating_mul(across))? })
    }

    /// A matrix whose entries are `entry(row, column)`, worked out by tasks.
    ///
    /// # Errors
    /// As [`zeros`](Self::zeros), or if `entry` panics.
    pub fn from_fn(
        rt: &Runtime,
        rows: usize,
        cols: usize,
        tile: usize,
        entry: impl Fn(usize, usize) -> T + Sync,
    ) -> Result<Self, Error> {
        let mut matrix = Self::zeros(rt, rows, cols, tile)?;
        let (layout, entry) = (matrix.layout, &entry);
        matrix.fill(rt, |i, j, values| {
            let rows = layout.rows_of(i);
            for (column, col) in values.chunks_mut(rows.len()).zip(layout.cols_of(j)) {
                column
                    .iter_mut()
                    .zip(rows.clone())
                    .for_each(|(value, row)| *value = entry(row, col));
            }
        })?;
        Ok(matrix)
    }

    /// A copy, made by tasks.
    ///
    /// # Errors
    /// If the memory cannot be had.
    pub fn duplicate(&self, rt: &Runtime) -> Result<Self, Error> {
        let mut copy = Self::zeros(rt, self.rows(), self.cols(), self.tile_size())?;
        copy.fill(rt, |i, j, values| values.copy_from_slice(self.tile(i, j)))?;
        Ok(copy)
    }

    /// Runs `fill(i, j, tile)` as a task for each tile.
    pub(crate) fn fill(
        &mut self,
        rt: &Runtime,
        fill: impl Fn(usize, usize, &mut [T]) + Sync,
    ) -> Result<(), Error> {
        let (down, fill) = (self.layout.tile_rows, &fill);
        Ok(rt.scope(|s| {
            for (t, tile) in self.lend(s).tiles.into_iter().enumerate() {
                s.task("fill").submit(tile.write(), move |tile| fill(t % down, t / down, tile));
            }
        })?)
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.layout.rows
    }

    /// The number of columns.
    pub fn cols(&self) -> usize {
        self.layout.cols
    }

    /// The rows and columns of a full tile.
    pub fn tile_size(&self) -> usize {
        self.layout.tile
    }

    /// The tile in the `i`th row and `j`th column of tiles.
    ///
    /// # Panics
    /// If there is none.
    #[track_caller]
    pub fn tile(&self, i: usize, j: usize) -> &[T] {
        &self.values[self.layout.span(i, j)]
    }

    /// Lends each tile to a scope.
    pub fn lend<'s>(&'s mut self, s: &'s Scope<'s, '_>) -> Tiles<'s, T> {
        let layout = self.layout;
        let columns = self.values.chunks_mut(layout.stride).zip(0..layout.tile_cols);
        let tiles = columns.flat_map(|(column, j)| {
            let cols = layout.cols_of(j).len();
            column[..layout.rows * cols].chunks_mut(layout.tile.saturating_mul(cols))
        });
        Tiles { layout, tiles: tiles.map(|tile| s.lend(tile)).collect() }
    }
}

impl<T: Scalar> Index<(usize, usize)> for TiledMatrix<T> {
    type Output = T;

    #[track_caller]
    fn index(&self, (row, col): (usize, usize)) -> &T {
        &self.values[self.layout.locate(row, col)]
    }
}

impl<T: Scalar> IndexMut<(usize, usize)> for TiledMatrix<T> {
    #[track_caller]
    fn index_mut(&mut self, (row, col): (usize, usize)) -> &mut T {
        &mut self.values[self.layout.locate(row, col)]
    }
}

/// A matrix that has been lent to the scope `'s`.
#[derive(Clone, Debug)]
pub struct Tiles<'s, T> {
    pub(crate) layout: Layout,
    tiles: Vec<Data<'s, [T]>>,
}

impl<'s, T> Tiles<'s, T> {
    /// The number of rows of tiles.
    pub fn tile_rows(&self) -> usize {
        self.layout.tile_rows
    }

    /// The number of columns of tiles.
    pub fn tile_cols(&self) -> usize {
        self.layout.tile_cols
    }

    /// The tile in the `i`th row and `j`th column of tiles, for the program's own tasks.
    ///
    /// # Panics
    /// If there is none.
    #[track_caller]
    pub fn tile(&self, i: usize, j: usize) -> Data<'s, [T]> {
        self.tiles[self.layout.place(i, j)]
    }
}
