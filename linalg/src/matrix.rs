//! A matrix stored as square tiles, of which each rank holds its own.
#![forbid(unsafe_code)]

use std::ops::{Index, IndexMut, Range};

use neardag::{Buffer, Placement};

use crate::grid::zone_of_tile;
use crate::layout::{At, Layout};
use crate::payload::RowPayload;
use crate::scalar::compiled_once;
use crate::{Complex, Error, Grid, Home, Scalar, Site, Tiles};

/// Entries are sent to their ranks this many at a time.
const BATCH_ENTRIES: usize = 1 << 16;

/// Whether more batches of entries follow.
#[derive(Clone, Copy, PartialEq)]
enum Feed {
    Continues,
    Ended,
}

/// Takes the rows and the column of a part of a column, and the values there.
type ChangeColumn<'a, T> = dyn Fn(Range<usize>, usize, &mut [T]) + Sync + 'a;

/// A dense matrix, stored as column-major tiles that are dealt block-cyclically over a [`Grid`].
///
/// It is indexed by `(row, column)`, which panics for another rank's entry.
#[derive(Debug)]
pub struct TiledMatrix<T: Scalar> {
    pub(crate) layout: Layout,
    pub(crate) grid: Grid,
    pub(crate) rank: usize,
    /// This rank's tiles, row by row, so that the inputs of a tile's updates lie together.
    tiles: Vec<(At, Buffer<T>)>,
    /// How many of this rank's tiles are in a row.
    tiles_per_row: usize,
}

/// Where an entry is stored.
struct Location {
    /// The index of its tile among this rank's.
    tile: usize,
    /// The entry's index in its tile.
    offset: usize,
}

/// The functions behind [`TiledMatrix::complex_entry`].
struct EntryReader;

compiled_once!(
    EntryReader,
    T => fn(&TiledMatrix<T>, usize, usize) -> Complex<f64>,
    |matrix, row, col| matrix[(row, col)].to_complex()
);

impl<T: Scalar> TiledMatrix<T> {
    /// A matrix of zeros, in tiles of `tile` rows and columns.
    ///
    /// Under the default placement, a rank's tiles are dealt block-cyclically over a grid of its
    /// zones. Under any other, each is placed as a buffer.
    ///
    /// # Errors
    /// If `tile` is zero or makes over 2²⁴ tiles, the grid is not the size of its group, or the
    /// memory cannot be had.
    pub fn zeros<'a>(
        home: impl Into<Home<'a>>,
        rows: usize,
        cols: usize,
        tile: usize,
    ) -> Result<Self, Error> {
        let home = home.into();
        if home.grid.size() != home.ranks() {
            return Err(Error::Shape(format!(
                "a {} grid cannot have {} ranks",
                home.grid,
                home.ranks()
            )));
        }
        Self::allocate(home, Layout::new(rows, cols, tile)?)
    }

    fn allocate(home: Home<'_>, layout: Layout) -> Result<Self, Error> {
        let Home { rt, grid, .. } = home;
        let rank = home.rank();
        let cols = grid.own_cols(rank, 0..layout.tile_cols);
        let own = grid
            .own_rows(rank, 0..layout.tile_rows)
            .flat_map(|i| cols.clone().map(move |j| (i, j)));
        let tile = |at @ (i, j): At| match rt.placement() {
            // Every step of a factorisation then has work on every zone.
            Placement::Auto => {
                let zone = zone_of_tile(rt.zones(), i / grid.rows, j / grid.cols);
                Ok((at, rt.buffer_placed(layout.len(at), Placement::Zone(zone))?))
            }
            _ => Ok((at, rt.buffer(layout.len(at))?)),
        };
        let tiles = own.map(tile).collect::<Result<_, Error>>()?;
        Ok(Self { layout, grid, rank, tiles, tiles_per_row: cols.len() })
    }

    /// A matrix whose entries are `entry(row, column)`.
    ///
    /// # Errors
    /// As [`zeros`](Self::zeros), or if `entry` panics.
    pub fn from_fn<'a>(
        home: impl Into<Home<'a>>,
        rows: usize,
        cols: usize,
        tile: usize,
        entry: impl Fn(usize, usize) -> T + Sync,
    ) -> Result<Self, Error> {
        let home = home.into();
        let mut matrix = Self::zeros(home, rows, cols, tile)?;
        matrix.change(home, |row, col, _| entry(row, col))?;
        Ok(matrix)
    }

    /// Replaces each of this rank's entries by `entry(row, column, old)`, in tasks.
    ///
    /// # Errors
    /// If `entry` panics.
    pub fn change<'a>(
        &mut self,
        home: impl Into<Home<'a>>,
        entry: impl Fn(usize, usize, T) -> T + Sync,
    ) -> Result<(), Error> {
        self.change_columns(home.into(), &|rows, col, values| {
            for (value, row) in values.iter_mut().zip(rows) {
                *value = entry(row, col, *value);
            }
        })
    }

    /// Changes each column of this rank's tiles, in tasks. This is not generic over `change`, so that
    /// its scope and its task are compiled once for each scalar type.
    pub(crate) fn change_columns(
        &mut self,
        home: Home<'_>,
        change: &ChangeColumn<'_, T>,
    ) -> Result<(), Error> {
        let layout = self.layout;
        Ok(home.rt.scope(|s| {
            for &mut ((i, j), ref mut tile) in &mut self.tiles {
                s.task("fill").submit(s.lend(&mut tile[..]).write(), move |values| {
                    for (column, col) in values.chunks_mut(layout.stride(i)).zip(layout.cols_of(j))
                    {
                        change(layout.rows_of(i), col, column);
                    }
                });
            }
        })?)
    }

    /// A copy.
    ///
    /// # Errors
    /// If the memory cannot be had.
    pub fn duplicate<'a>(&self, home: impl Into<Home<'a>>) -> Result<Self, Error> {
        let mut copy = Self::allocate(Home { grid: self.grid, ..home.into() }, self.layout)?;
        for ((_, to), (_, from)) in copy.tiles.iter_mut().zip(&self.tiles) {
            from.page_in();
            to.page_in();
            to.copy_from_slice(from);
        }
        Ok(copy)
    }

    /// Adds the entries that `feed` gives, as row, column and value. `feed` is called on rank 0
    /// only, which passes them on to their owners as they come.
    ///
    /// # Errors
    /// [`Error::Input`] on every rank, if `feed` fails or gives an entry outside the matrix.
    pub fn add_entries<'a>(
        &mut self,
        home: impl Into<Home<'a>>,
        feed: impl FnOnce(&mut dyn FnMut(usize, usize, T)) -> Result<(), String>,
    ) -> Result<(), Error> {
        let home = home.into();
        // A batch's `rows` has the row and the column of each of its values.
        let mut batches = vec![RowPayload::default(); home.ranks()];
        let mut count = 0;
        let mut outside = None;
        // `add` cannot fail, so a failure to send is kept until `feed` has returned.
        let mut sent = Ok(Feed::Continues);
        let mut add = |row: usize, col: usize, value| {
            let Layout { rows, cols, tile, .. } = self.layout;
            if row >= rows || col >= cols {
                outside = Some((row, col));
                return;
            }
            let batch = &mut batches[self.grid.owner((row / tile, col / tile))];
            batch.rows.extend([row, col]);
            batch.values.push(value);
            count += 1;
            if count % BATCH_ENTRIES == 0 {
                if sent.is_ok() {
                    sent = self.scatter_batches(home, &mut batches, Feed::Continues);
                }
                batches.fill(RowPayload::default());
            }
        };
        let fed = if home.rank() == 0 { feed(&mut add) } else { Ok(()) };
        sent?;
        // Rank 0 sends its last batches here. Every other rank receives all of its batches here.
        while self.scatter_batches(home, &mut batches, Feed::Ended)? == Feed::Continues {}
        let outside = outside.map(|(row, col)| format!("there is no row {row}, column {col}"));
        let fault = home.all_gather(fed.err().or(outside).unwrap_or_default())?.swap_remove(0);
        if fault.is_empty() { Ok(()) } else { Err(Error::Input(fault)) }
    }

    /// Adds rank 0's batches, each on its rank. Every rank gets back the `state` that rank 0 gave.
    fn scatter_batches(
        &mut self,
        home: Home<'_>,
        batches: &mut [RowPayload<T>],
        state: Feed,
    ) -> Result<Feed, Error> {
        let add = |matrix: &mut Self, batch: &RowPayload<T>| {
            let mut last_tile = None;
            for (&[row, col], &value) in batch.rows.as_chunks().0.iter().zip(&batch.values) {
                let Location { tile, offset } = matrix.locate((row, col));
                let values = &mut matrix.tiles[tile].1;
                if last_tile.replace(tile) != Some(tile) {
                    values.page_in();
                }
                values[offset] = values[offset] + value;
            }
        };
        let Some(group) = home.group else {
            add(self, &batches[0]);
            return Ok(state);
        };
        let mut is_last = state == Feed::Ended;
        if is_last {
            // A row without its column marks the end.
            for batch in batches.iter_mut() {
                batch.rows.push(0);
            }
        }
        group.scope(|s| {
            let all = s.values::<RowPayload<T>>("entries", |_| 0);
            let own = s.local().lend(self);
            let is_last = s.local().lend(&mut is_last);
            for (rank, batch) in batches.iter_mut().enumerate() {
                if s.rank() == 0 {
                    all.lend(rank as u64, batch);
                } else if s.rank() != rank {
                    continue;
                }
                let access = (all.get(rank as u64).read(), own.write(), is_last.write());
                s.task("add entries").on_rank(rank).submit(access, move |(batch, own, is_last)| {
                    add(own, batch);
                    *is_last = batch.rows.len() % 2 == 1;
                });
            }
        })?;
        Ok(if is_last { Feed::Ended } else { Feed::Continues })
    }

    /// The whole matrix, on rank 0 alone. The others get `None`.
    ///
    /// # Errors
    /// If rank 0 has no memory for it, or a rank is lost.
    pub fn gather<'a>(&mut self, home: impl Into<Home<'a>>) -> Result<Option<Self>, Error> {
        let home = home.into();
        let mut whole = Self::allocate(Home { grid: Grid::of(1), ..home }, self.layout)?;
        home.scope(|s, _| crate::copy(&self.lend(s), &whole.lend(s)))?;
        Ok((home.rank() == 0).then_some(whole))
    }

    /// The entry in a row and a column, through code that is optimised even if the caller is not.
    pub(crate) fn complex_entry(&self, row: usize, col: usize) -> Complex<f64> {
        T::look_up::<EntryReader>()(self, row, col)
    }

    /// The magnitudes of the diagonal's entries, on every rank.
    pub(crate) fn diagonal_sizes(&self, home: Home<'_>) -> Result<Vec<f64>, Error> {
        home.combine(self.own_diagonal_sizes(), |a, b| a + b)
    }

    /// The magnitudes of the diagonal's entries, with zeros for those of other ranks.
    pub(crate) fn own_diagonal_sizes(&self) -> Vec<f64> {
        let mut sizes = vec![0.0; self.rows().min(self.cols())];
        for ((i, _), tile) in self.tiles.iter().filter(|((i, j), _)| i == j) {
            tile.page_in();
            let values = tile.iter().step_by(self.layout.stride(*i) + 1);
            let rows = self.layout.rows_of(*i).take(self.layout.cols_of(*i).len());
            rows.zip(values).for_each(|(k, value)| sizes[k] = value.magnitude());
        }
        sizes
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

    /// The grid that the tiles are dealt over.
    pub fn grid(&self) -> Grid {
        self.grid
    }

    /// The index of a tile among this rank's, if this rank has it.
    #[inline]
    fn tile_index(&self, (i, j): At) -> Option<usize> {
        let index = i / self.grid.rows * self.tiles_per_row + j / self.grid.cols;
        let (at, _) = self.tiles.get(index)?;
        (*at == (i, j)).then_some(index)
    }

    /// The tile in the `i`th row and `j`th column of tiles, if this rank has it.
    pub fn tile(&self, i: usize, j: usize) -> Option<&[T]> {
        Some(&self.tiles[self.tile_index((i, j))?].1)
    }

    /// Each column of this rank's tiles, with its rows and its column in the whole.
    pub(crate) fn columns(&self) -> impl Iterator<Item = (Range<usize>, usize, &[T])> {
        let layout = self.layout;
        self.tiles.iter().flat_map(move |&((i, j), ref tile)| {
            tile.page_in();
            let columns = layout.cols_of(j).zip(tile.chunks(layout.stride(i)));
            columns.map(move |(col, values)| (layout.rows_of(i), col, values))
        })
    }

    /// This rank's entries, each with its row and column.
    pub fn entries(&self) -> impl Iterator<Item = ((usize, usize), T)> {
        self.columns().flat_map(|(rows, col, values)| {
            rows.map(move |row| (row, col)).zip(values.iter().copied())
        })
    }

    /// Lends this rank's tiles to a scope: a local one, or one of the group that they are dealt over.
    /// Every rank must lend the same matrices in the same order.
    pub fn lend<'s>(&'s mut self, s: impl Into<Site<'s>>) -> Tiles<'s, T> {
        let own = self.tiles.iter_mut().map(|(at, tile)| (*at, &mut tile[..]));
        Tiles::new(s.into(), self.layout, self.grid, self.rank, own)
    }

    /// Finds an entry, and panics unless this rank has it.
    #[inline]
    #[track_caller]
    fn locate(&self, (row, col): (usize, usize)) -> Location {
        let Layout { rows, cols, tile, .. } = self.layout;
        assert!(row < rows && col < cols, "({row}, {col}) is outside a {rows} x {cols} matrix");
        let Some(index) = self.tile_index((row / tile, col / tile)) else {
            panic!("({row}, {col}) is on another rank")
        };
        Location { tile: index, offset: col % tile * self.layout.stride(row / tile) + row % tile }
    }
}

impl<T: Scalar> Index<(usize, usize)> for TiledMatrix<T> {
    type Output = T;

    #[track_caller]
    fn index(&self, at: (usize, usize)) -> &T {
        let Location { tile, offset } = self.locate(at);
        &self.tiles[tile].1[offset]
    }
}

impl<T: Scalar> IndexMut<(usize, usize)> for TiledMatrix<T> {
    #[track_caller]
    fn index_mut(&mut self, at: (usize, usize)) -> &mut T {
        let Location { tile, offset } = self.locate(at);
        &mut self.tiles[tile].1[offset]
    }
}
