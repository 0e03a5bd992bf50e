//! Matrices whose tiles are dealt over the ranks of a group, and Cholesky on them.
#![forbid(unsafe_code)]

use neardag::Buffer;
use neardag::ranks::{Collection, Group, Shared, SharedScope};

use crate::grid::{CholeskyStep, Grid};
use crate::kernels::Op::{Plain, Transposed};
use crate::kernels::Side;
use crate::matrix::Layout;
use crate::{Error, Kernels, Scalar, TiledMatrix};

/// How many panels' replicas a rank may hold when it starts on the next.
const PANELS_AHEAD: usize = 2;

/// A matrix of which each rank holds its own tiles.
#[derive(Debug)]
pub struct SpreadMatrix<T: Scalar> {
    layout: Layout,
    /// Whether it has only the tiles on and below the diagonal.
    lower: bool,
    tiles: Vec<((usize, usize), Buffer<T>)>,
}

/// A [`SpreadMatrix`] that has been lent to the shared scope `'s`.
#[derive(Clone, Copy, Debug)]
pub struct SpreadTiles<'s, T> {
    layout: Layout,
    tiles: Collection<'s, [T]>,
}

fn all_tiles(layout: Layout, lower: bool) -> impl Iterator<Item = (usize, usize)> {
    let all = (0..layout.tile_rows).flat_map(move |i| (0..layout.tile_cols).map(move |j| (i, j)));
    all.filter(move |(i, j)| !lower || i >= j)
}

impl<'s, T: Scalar> SpreadTiles<'s, T> {
    fn new(s: SharedScope<'s, '_>, name: &str, layout: Layout, grid: Grid) -> Self {
        let tile =
            move |key: u64| (key as usize / layout.tile_cols, key as usize % layout.tile_cols);
        let len = move |key| layout.rows_of(tile(key).0).len() * layout.cols_of(tile(key).1).len();
        Self { layout, tiles: s.slices(name, move |key| grid.owner(tile(key)), len) }
    }

    fn lend(self, (i, j): (usize, usize), values: &'s mut [T]) {
        self.tiles.lend(self.layout.place(i, j) as u64, values);
    }

    /// The tile in the `i`th row and `j`th column of tiles, for the program's own tasks.
    ///
    /// # Panics
    /// If there is none.
    #[track_caller]
    pub fn tile(self, (i, j): (usize, usize)) -> Shared<'s, [T]> {
        self.tiles.get(self.layout.place(i, j) as u64)
    }
}

impl<T: Scalar> SpreadMatrix<T> {
    /// Deals out a matrix that rank 0 has; with `lower`, only the tiles that [`spread_cholesky`]
    /// uses. The other ranks pass `None`.
    ///
    /// # Errors
    /// If rank 0 has no matrix, a rank has no memory for its tiles, or one is lost.
    pub fn scatter(
        group: &Group<'_>,
        whole: Option<&mut TiledMatrix<T>>,
        lower: bool,
    ) -> Result<Self, Error> {
        let sizes =
            whole.as_ref().map_or([0; 3], |whole| [whole.rows(), whole.cols(), whole.tile_size()]);
        let [rows, cols, tile] = group.all_gather(sizes)?[0];
        let (layout, grid) = (Layout::new(rows, cols, tile)?, Grid::of(group.size()));
        let allocate = |(i, j)| {
            Ok(((i, j), group.runtime().buffer(layout.rows_of(i).len() * layout.cols_of(j).len())?))
        };
        let own = all_tiles(layout, lower).filter(|&tile| grid.owner(tile) == group.rank());
        let mut spread =
            Self { layout, lower, tiles: own.map(allocate).collect::<Result<_, Error>>()? };
        spread.copy(group, whole, true).map(|()| spread)
    }

    /// Collects the tiles on rank 0. The other ranks get `None`.
    ///
    /// # Errors
    /// If rank 0 has no memory for them, or a rank is lost.
    pub fn gather(&mut self, group: &Group<'_>) -> Result<Option<TiledMatrix<T>>, Error> {
        let Layout { rows, cols, tile, .. } = self.layout;
        let mut whole = (group.rank() == 0)
            .then(|| TiledMatrix::zeros(group.runtime(), rows, cols, tile))
            .transpose()?;
        self.copy(group, whole.as_mut(), false).map(|()| whole)
    }

    fn copy(
        &mut self,
        group: &Group<'_>,
        whole: Option<&mut TiledMatrix<T>>,
        outward: bool,
    ) -> Result<(), Error> {
        let (layout, lower, tile_bytes) =
            (self.layout, self.lower, self.layout.tile.pow(2) * size_of::<T>());
        Ok(group.scope(|s| {
            let (spread, on_first) =
                (self.lend(s), SpreadTiles::new(s, "whole", layout, Grid::of(1)));
            let given =
                whole.filter(|_| s.rank() == 0).into_iter().flat_map(|whole| whole.tiles_mut());
            all_tiles(layout, false)
                .zip(given)
                .for_each(|(tile, values)| on_first.lend(tile, values));
            let (from, to) = if outward { (on_first, spread) } else { (spread, on_first) };
            for tile in all_tiles(layout, lower) {
                s.task("deal")
                    .submit((from.tile(tile).read(), to.tile(tile).write()), |(from, to)| {
                        to.copy_from_slice(from)
                    });
                s.release(from.tile(tile));
                s.throttle((16 * tile_bytes).max(1 << 20) as u64);
            }
        })?)
    }

    /// Lends this rank's tiles to a scope of the group that it was dealt over.
    pub fn lend<'s>(&'s mut self, s: SharedScope<'s, '_>) -> SpreadTiles<'s, T> {
        let tiles = SpreadTiles::new(s, "tile", self.layout, Grid::of(s.size()));
        self.tiles.iter_mut().for_each(|(tile, values)| tiles.lend(*tile, values));
        tiles
    }

    /// As [`log_determinant`](crate::log_determinant), on every rank, and the same on any number.
    ///
    /// # Errors
    /// If a rank is lost.
    pub fn log_determinant(&self, group: &Group<'_>) -> Result<f64, Error> {
        let diagonal =
            self.tiles.iter().filter(|((i, j), _)| i == j).flat_map(|((i, _), values)| {
                let rows = self.layout.rows_of(*i);
                rows.clone()
                    .zip(values.iter().step_by(rows.len() + 1))
                    .map(|(row, &pivot)| [row as f64, pivot.into()])
            });
        let mut all = group.all_gather(diagonal.collect::<Vec<_>>())?.concat();
        all.sort_by(|a, b| a[0].total_cmp(&b[0]));
        Ok(2.0 * all.iter().map(|[_, pivot]| pivot.ln()).sum::<f64>())
    }
}

/// As [`cholesky`](crate::cholesky), on many ranks, with the same factor bit for bit if all have the
/// same kernels. A rank submits only what concerns it, and holds three panels of others' tiles at most.
///
/// # Errors
/// If `a` is not square.
pub fn spread_cholesky<'s, T: Scalar>(
    s: SharedScope<'s, '_>,
    kernels: Kernels<T>,
    a: SpreadTiles<'s, T>,
) -> Result<(), Error> {
    let (layout, grid) = (a.layout, Grid::of(s.size()));
    let tiles = crate::cholesky::begin(s.local(), kernels, layout)?;
    let panel_bytes = grid.panel_tiles(tiles) * layout.tile.pow(2) * size_of::<T>();
    let urgency = |(i, j): (usize, usize)| (2 * tiles - i - j) as i64;
    grid.cholesky_steps(s.rank(), tiles, |step| match step {
        CholeskyStep::Panel(_) => s.throttle((PANELS_AHEAD * panel_bytes) as u64),
        CholeskyStep::Copy(tile, rank) => s.copy_to(a.tile(tile).read(), rank),
        CholeskyStep::Release(tile) => s.release(a.tile(tile)),
        CholeskyStep::Finish(tile @ (i, j)) if i == j => {
            let rows = layout.rows_of(i);
            s.task("potrf").priority(urgency(tile)).try_submit(a.tile(tile).write(), move |c| {
                kernels
                    .potrf(rows.len(), c)
                    .map_err(|row| Error::NotPositiveDefinite { row: rows.start + row })
            });
        }
        CholeskyStep::Finish(tile @ (i, j)) => {
            let (rows, access) =
                (layout.rows_of(i).len(), (a.tile((j, j)).read(), a.tile(tile).write()));
            s.task("trsm")
                .priority(urgency(tile))
                .submit(access, move |(l, c)| kernels.trsm(Side::Right, rows, (Transposed, l), c));
        }
        CholeskyStep::Update(tile @ (i, j), k) => {
            let (rows, priority) =
                (layout.rows_of(i).len(), if k + 1 == j { urgency(tile) } else { 0 });
            let access = (a.tile((i, k)).read(), a.tile((j, k)).read(), a.tile(tile).write());
            s.task(if i == j { "syrk" } else { "gemm" }).priority(priority).submit(
                access,
                move |(l, r, c)| {
                    if i == j {
                        kernels.syrk(rows, l, c)
                    } else {
                        kernels.gemm(rows, (Plain, l), (Transposed, r), c)
                    }
                },
            );
        }
    });
    Ok(())
}

/// As [`cholesky_solve`](crate::cholesky_solve), on many ranks. The tiles of `l` stay where they
/// are, and those of `b` go to them, which suits a few right-hand sides.
///
/// # Errors
/// If `l` is not square, or `b` has other rows or another tile size.
pub fn spread_cholesky_solve<'s, T: Scalar>(
    s: SharedScope<'s, '_>,
    kernels: Kernels<T>,
    l: SpreadTiles<'s, T>,
    b: SpreadTiles<'s, T>,
) -> Result<(), Error> {
    let layout = l.layout;
    for (op, k, rest) in crate::cholesky::sweeps(s.local(), kernels, layout, b.layout)? {
        for j in 0..b.layout.tile_cols {
            let at = |name, factor| s.task(name).on_rank(s.owner(factor));
            let (rows, diagonal, solved) =
                (layout.rows_of(k).len(), l.tile((k, k)), b.tile((k, j)));
            at("solve trsm", diagonal)
                .priority(1)
                .submit((diagonal.read(), solved.write()), move |(l, b)| {
                    kernels.trsm(Side::Left, rows, (op, l), b)
                });
            for i in rest.clone() {
                let (rows, factor) = (layout.rows_of(i).len(), l.tile((i.max(k), i.min(k))));
                let access = (factor.read(), solved.read(), b.tile((i, j)).write());
                at("solve gemm", factor)
                    .submit(access, move |(l, x, b)| kernels.gemm(rows, (op, l), (Plain, x), b));
            }
            s.release(solved);
        }
    }
    Ok(())
}
