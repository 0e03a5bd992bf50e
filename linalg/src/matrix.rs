//! A matrix stored as square tiles, and its handles inside a scope.
#![forbid(unsafe_code)]

use std::ops::{Index, IndexMut, Range};

use neardag::policy::placement::block_cyclic;
use neardag::{Buffer, Data, Placement, Runtime, Scope};

use crate::{Error, Scalar};

/// Tiles are limited in number because each has a record of about 300 bytes beside its values.
const MOST_TILES: usize = 1 << 24;

/// How a matrix is cut into tiles. The last in each direction may be smaller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Layout {
    pub(crate) rows: usize,
    pub(crate) cols: usize,
    pub(crate) tile: usize,
    pub(crate) tile_rows: usize,
    pub(crate) tile_cols: usize,
}

impl Layout {
    pub(crate) fn new(rows: usize, cols: usize, tile: usize) -> Result<Self, Error> {
        if tile == 0 {
            return Err(Error::Shape("the tile size must be at least 1".into()));
        }
        let (down, across) = (rows.div_ceil(tile), cols.div_ceil(tile));
        if down.saturating_mul(across) > MOST_TILES {
            return Err(Error::Shape(format!(
                "a tile size of {tile} cuts a {rows} x {cols} matrix into {down} x {across} tiles, \
                 and the most is {MOST_TILES}; choose a larger one"
            )));
        }
        Ok(Self { rows, cols, tile, tile_rows: down, tile_cols: across })
    }

    /// The rows of the whole that the `i`th row of tiles covers.
    pub(crate) fn rows_of(self, i: usize) -> Range<usize> {
        i * self.tile..self.rows.min((i * self.tile).saturating_add(self.tile))
    }

    pub(crate) fn cols_of(self, j: usize) -> Range<usize> {
        Self { rows: self.cols, ..self }.rows_of(j)
    }

    #[track_caller]
    pub(crate) fn place(self, i: usize, j: usize) -> usize {
        assert!(i < self.tile_rows && j < self.tile_cols, "there is no tile ({i}, {j})");
        i * self.tile_cols + j
    }

    /// The tile that holds an entry, and its place there.
    #[inline]
    #[track_caller]
    fn locate(self, row: usize, col: usize) -> (usize, usize) {
        let Self { rows, cols, tile, .. } = self;
        assert!(row < rows && col < cols, "({row}, {col}) is outside a {rows} x {cols} matrix");
        let (i, j) = (row / tile, col / tile);
        (i * self.tile_cols + j, col % tile * self.rows_of(i).len() + row % tile)
    }
}

/// A dense matrix, stored as column-major tiles and indexed by `(row, column)`.
#[derive(Debug)]
pub struct TiledMatrix<T: Scalar> {
    pub(crate) layout: Layout,
    /// Row by row, so that the inputs of a tile's updates lie together.
    tiles: Vec<Buffer<T>>,
}

impl<T: Scalar> TiledMatrix<T> {
    /// A matrix of zeros, in tiles of `tile` rows and columns.
    ///
    /// Under the default placement, tiles are dealt block-cyclically over a grid of the zones.
    /// Under any other, each is placed as a buffer.
    ///
    /// # Errors
    /// If `tile` is zero or makes over 2²⁴ tiles, or the memory cannot be had.
    pub fn zeros(rt: &Runtime, rows: usize, cols: usize, tile: usize) -> Result<Self, Error> {
        let layout @ Layout { tile_rows: down, tile_cols: across, .. } =
            Layout::new(rows, cols, tile)?;
        let tile = |(i, j)| {
            let len = layout.rows_of(i).len().saturating_mul(layout.cols_of(j).len());
            match rt.placement() {
                // Every step of a factorisation then has work on every zone.
                Placement::Auto => {
                    rt.buffer_placed(len, Placement::Zone(block_cyclic(rt.zones(), i, j)))
                }
                _ => rt.buffer(len),
            }
        };
        let tiles = (0..down * across).map(|t| (t / across, t % across)).map(tile);
        Ok(Self { layout, tiles: tiles.collect::<Result<_, _>>()? })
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
        let (across, fill) = (self.layout.tile_cols, &fill);
        Ok(rt.scope(|s| {
            for (t, tile) in self.lend(s).tiles.into_iter().enumerate() {
                s.task("fill").submit(tile.write(), move |tile| fill(t / across, t % across, tile));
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
        &self.tiles[self.layout.place(i, j)]
    }

    /// The tiles, row by row.
    pub(crate) fn tiles_mut(&mut self) -> impl Iterator<Item = &mut [T]> {
        self.tiles.iter_mut().map(|tile| &mut tile[..])
    }

    /// Lends each tile to a scope.
    pub fn lend<'s>(&'s mut self, s: &'s Scope<'s, '_>) -> Tiles<'s, T> {
        let tiles = self.tiles.iter_mut().map(|tile| s.lend(&mut tile[..])).collect();
        Tiles { layout: self.layout, tiles }
    }
}

impl<T: Scalar> Index<(usize, usize)> for TiledMatrix<T> {
    type Output = T;

    #[track_caller]
    fn index(&self, (row, col): (usize, usize)) -> &T {
        let (tile, place) = self.layout.locate(row, col);
        &self.tiles[tile][place]
    }
}

impl<T: Scalar> IndexMut<(usize, usize)> for TiledMatrix<T> {
    #[track_caller]
    fn index_mut(&mut self, (row, col): (usize, usize)) -> &mut T {
        let (tile, place) = self.layout.locate(row, col);
        &mut self.tiles[tile][place]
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
