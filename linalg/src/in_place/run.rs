//! Runs a routine on its caller's matrices: where they lie if they are in one process, and otherwise on copies in tiles.

use super::redistribute::{gather, scatter};
use super::stored::{Storage, Stored, StoredMut};
use crate::layout::Layout;
use crate::{
    Backend, Error, Grid, Home, Kernels, LentPivots, Pivots, Scalar, Site, TiledMatrix, Tiles,
    Triangle, automatic_tile,
};

/// Runs routines on matrices in their caller's storage, as LAPACK and ScaLAPACK do. Each call waits for its result.
///
/// In one process, tasks work on the caller's array itself. On a grid of ranks, each matrix is copied into tiles, whose
/// size need not be that of its blocks, and the result is copied back only if the routine succeeds. Every rank must make the same calls.
///
/// ```
/// use neardag_linalg::Triangle;
/// use neardag_linalg::in_place::{InPlace, Storage};
///
/// let rt = neardag::Runtime::new()?;
/// let mut values = [4.0, f64::NAN, 2.0, 10.0];
/// let mut a = Storage::column_major((2, 2), 2).of_mut(&mut values)?;
/// InPlace::new(&rt).cholesky(Triangle::Upper, &mut a)?;
/// assert_eq!([values[0], values[2], values[3]], [2.0, 1.0, 3.0]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct InPlace<'h> {
    pub(super) home: Home<'h>,
    backend: Backend,
    tile: Option<usize>,
}

/// A matrix that a routine reads, or its triangle.
pub(super) type Input<'a, T> = (Stored<'a, T>, Option<Triangle>);

/// The matrix that a routine changes.
pub(super) struct Output<'a, 'b, T> {
    pub(super) matrix: &'a mut StoredMut<'b, T>,
    pub(super) part: Option<Triangle>,
}

/// A routine's matrices in its scope.
pub(super) struct Lent<'s, T: Scalar> {
    pub(super) kernels: Kernels<T>,
    pub(super) inputs: Vec<Tiles<'s, T>>,
    pub(super) output: Tiles<'s, T>,
    /// The pivots; or those of no matrix, if the routine has none.
    pub(super) pivots: LentPivots<'s>,
}

/// What a routine does about row swaps. They are those of its first input or, if it has none, of its output.
#[derive(Clone, Copy)]
pub(super) enum Swaps<'a> {
    None,
    Chooses,
    Takes(&'a [usize]),
}

type Routine<'a, T> = &'a dyn for<'s> Fn(&Lent<'s, T>) -> Result<(), Error>;

impl<'h> InPlace<'h> {
    /// Pass `&Runtime` for matrices in this process, or the `&Group` that they are dealt over.
    pub fn new(home: impl Into<Home<'h>>) -> Self {
        Self { home: home.into(), backend: Backend::Auto, tile: None }
    }

    /// Whose kernels to use.
    #[must_use]
    pub fn backend(self, backend: Backend) -> Self {
        Self { backend, ..self }
    }

    /// The size of the tiles that tasks work on, in place of an automatic one.
    #[must_use]
    pub fn tile(self, tile: usize) -> Self {
        Self { tile: Some(tile), ..self }
    }

    /// Checks that some matrices are dealt over these ranks. Gives their home, their tile size and its kernels.
    pub(super) fn plan<T: Scalar>(
        self,
        all: &[Storage],
    ) -> Result<(Home<'h>, usize, Kernels<T>), Error> {
        let grid = all[0].distribution.grid;
        let rank = self.home.rank();
        let ranks = self.home.ranks();
        if let Some(misfit) =
            all.iter().find(|own| own.distribution.grid.size() != ranks || own.rank != rank)
        {
            return Err(Error::Shape(format!(
                "rank {rank} of {ranks} has been given the part of rank {} on a {} grid",
                misfit.rank, misfit.distribution.grid
            )));
        }
        let order = all.iter().map(|own| own.rows.min(own.cols)).max().unwrap_or(0);
        let longest = all.iter().map(|own| own.rows.max(own.cols)).max().unwrap_or(0);
        let tile = match self.tile {
            Some(tile) => tile,
            None => {
                // The ranks may have different numbers of workers, and must agree on the tile.
                let workers = self.home.all_gather(self.home.rt.workers())?.into_iter().sum();
                // A thin matrix needs few tiles too.
                let good = automatic_tile(order.max(longest / 16).max(96), workers);
                // With tiles that are its blocks, a matrix stays on its ranks.
                all[0]
                    .distribution
                    .square_block()
                    .filter(|block| ranks > 1 && (good * 2 / 3..=good * 2).contains(block))
                    .unwrap_or(good)
            }
        };
        Ok((Home { grid, ..self.home }, tile, Kernels::new(self.backend, tile)?))
    }

    /// Submits a routine, and waits for it. Returns its pivots.
    pub(super) fn run<T: Scalar>(
        self,
        inputs: &[Input<'_, T>],
        output: Output<'_, '_, T>,
        swaps: Swaps<'_>,
        routine: Routine<'_, T>,
    ) -> Result<Pivots, Error> {
        let storages: Vec<_> =
            inputs.iter().map(|input| input.0.storage).chain([output.matrix.storage]).collect();
        let (home, tile, kernels) = self.plan(&storages)?;
        let pivoted = Layout::new(storages[0].rows, storages[0].cols, tile)?;
        let mut pivots = match swaps {
            Swaps::None => Pivots::for_layout(pivoted.corner(0, 0)),
            Swaps::Chooses => Pivots::for_layout(pivoted),
            Swaps::Takes(swaps) => Pivots::given(swaps, pivoted)?,
        };
        let Output { matrix, part } = output;
        let ran = if home.ranks() == 1 {
            home.scope(|s, _| {
                // SAFETY: L1; the matrices are borrowed beyond the scope's end, and a routine writes only its output.
                let lend = |matrix| unsafe { lend_in_place(s, matrix, tile) };
                let inputs = inputs.iter().map(|input| lend(input.0)).collect::<Result<_, _>>()?;
                routine(&Lent {
                    kernels,
                    inputs,
                    output: lend(matrix.as_stored())?,
                    pivots: pivots.lend(s),
                })
            })
        } else {
            let mut copies = storages
                .iter()
                .map(|own| TiledMatrix::zeros(home, own.rows, own.cols, tile))
                .collect::<Result<Vec<_>, _>>();
            let copies = all_have(home, &mut copies)?;
            let sources: Vec<_> =
                inputs.iter().copied().chain([(matrix.as_stored(), part)]).collect();
            home.scope(|s, _| {
                let mut inputs: Vec<_> = copies.iter_mut().map(|copy| copy.lend(s)).collect();
                sources
                    .iter()
                    .zip(&inputs)
                    .for_each(|(&(matrix, part), tiles)| scatter(matrix, part, tiles));
                let output = inputs.pop().expect("the output comes last");
                routine(&Lent { kernels, inputs, output, pivots: pivots.lend(s) })
            })
            .and_then(|()| store(home, &mut copies[inputs.len()], part, matrix))
        };
        ran.map(|()| pivots).map_err(|error| cause_on_every_rank(home, error))
    }

    /// The first zero on a matrix's diagonal, on any rank.
    pub(super) fn zero_on_diagonal<T: Scalar>(
        self,
        a: Stored<'_, T>,
    ) -> Result<Option<usize>, Error> {
        let all = self.home.all_gather(a.own_zero_on_diagonal().unwrap_or(usize::MAX))?;
        Ok(all.into_iter().min().filter(|&col| col < usize::MAX))
    }
}

/// # Safety
/// L1 of `layout`.
unsafe fn lend_in_place<'s, T: Scalar>(
    site: Site<'s>,
    matrix: Stored<'_, T>,
    tile: usize,
) -> Result<Tiles<'s, T>, Error> {
    // SAFETY: the caller's promise.
    let layout = unsafe { Layout::in_place(matrix.own, tile) }?;
    let places = (0..layout.tile_rows).flat_map(|i| (0..layout.tile_cols).map(move |j| (i, j)));
    Ok(Tiles::new(site, layout, Grid::of(1), 0, places.map(|at| (at, Default::default()))))
}

/// What this rank has allocated, unless any rank has failed to.
pub(super) fn all_have<'a, R>(
    home: Home<'_>,
    own: &'a mut Result<R, Error>,
) -> Result<&'a mut R, Error> {
    let causes = home.all_gather(own.as_ref().err().map(Error::to_string).unwrap_or_default())?;
    match causes.into_iter().enumerate().find(|(_, cause)| !cause.is_empty()) {
        Some((rank, cause)) if !matches!(own, Err(Error::Shape(_))) => {
            Err(Error::NoMemory(format!("on rank {rank}: {cause}")))
        }
        _ => own.as_mut().map_err(|error| error.clone()),
    }
}

/// A caller's matrix, or the tiles of one triangle, as a new tiled matrix.
pub(super) fn load<T: Scalar>(
    home: Home<'_>,
    (from, part): Input<'_, T>,
    tile: usize,
) -> Result<TiledMatrix<T>, Error> {
    let Storage { rows, cols, .. } = from.storage;
    let mut to = TiledMatrix::zeros(home, rows, cols, tile);
    let own = all_have(home, &mut to)?;
    home.scope(|s, _| {
        scatter(from, part, &own.lend(s));
        Ok(())
    })?;
    to
}

/// Copies a tiled matrix, or the tiles of one triangle, to a caller's storage.
pub(super) fn store<T: Scalar>(
    home: Home<'_>,
    from: &mut TiledMatrix<T>,
    part: Option<Triangle>,
    to: &mut StoredMut<'_, T>,
) -> Result<(), Error> {
    home.scope(|s, _| {
        gather(&from.lend(s), part, to);
        Ok(())
    })
}

/// The error of the task that has failed a scope, if that is about the matrix. Only that task's rank has it as a value.
pub(super) fn cause_on_every_rank(home: Home<'_>, error: Error) -> Error {
    let Error::Runtime(failure) = &error else { return error };
    if failure.kind() != neardag::ErrorKind::Failed {
        return error;
    }
    let own = match failure.downcast_ref() {
        Some(&Error::NotPositiveDefinite { row }) => [row, usize::MAX],
        Some(&Error::Singular { col }) => [usize::MAX, col],
        _ => [usize::MAX; 2],
    };
    match home.all_gather(own).map(|all| all.into_iter().min()) {
        Ok(Some([row, _])) if row < usize::MAX => Error::NotPositiveDefinite { row },
        Ok(Some([_, col])) if col < usize::MAX => Error::Singular { col },
        _ => error,
    }
}
