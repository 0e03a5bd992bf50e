//! A matrix inside a scope: its tiles' handles, their owners, and sending them to other ranks.
#![forbid(unsafe_code)]

use std::iter::StepBy;
use std::ops::Range;
use std::rc::Rc;

use neardag::ranks::{Collection, Shared};
use neardag::{AnyData, Data, Submit};

use crate::layout::{At, Layout};
use crate::site::MemoryThrottle;
use crate::task::TaskSpec;
use crate::{Error, Grid, Kernels, Op, Scalar, Site};

/// A matrix that has been lent to the scope `'s`.
#[derive(Clone, Debug)]
pub struct Tiles<'s, T> {
    pub(crate) site: Site<'s>,
    pub(crate) layout: Layout,
    pub(crate) grid: Grid,
    /// The rank whose tiles were lent.
    lender: usize,
    /// The number of tiles in a row of the stored matrix, of which these tiles may be a corner.
    tiles_per_row: usize,
    handles: Handles<'s, T>,
}

/// How a routine holds the tiles that it multiplies by.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Operands {
    AsStored,
    /// A tile from another rank is held twice: as a replica, and packed.
    Packed,
}

#[derive(Clone, Debug)]
enum Handles<'s, T> {
    Local(Rc<[Data<'s, [T]>]>),
    Shared(Collection<'s, [T]>),
}

impl<'s, T: Scalar> Tiles<'s, T> {
    /// Lends `own`, the tiles of the rank `lender`, to a scope.
    pub(crate) fn new(
        site: Site<'s>,
        layout: Layout,
        grid: Grid,
        lender: usize,
        own: impl Iterator<Item = (At, &'s mut [T])>,
    ) -> Self {
        let tiles_per_row = layout.tile_cols;
        let handles = match site.shared {
            None => Handles::Local(own.map(|(_, tile)| site.local.lend(tile)).collect()),
            Some(s) => {
                let at =
                    move |key: u64| (key as usize / tiles_per_row, key as usize % tiles_per_row);
                let tiles = s.slices(
                    "tile",
                    move |key| grid.owner(at(key)),
                    move |key| layout.len(at(key)),
                );
                // A grid that is too large has owners outside the scope. Nothing is lent then, and
                // every routine will refuse the matrix.
                if grid.size() <= s.size() {
                    for ((i, j), tile) in own {
                        tiles.lend((i * tiles_per_row + j) as u64, tile);
                    }
                }
                Handles::Shared(tiles)
            }
        };
        Self { site, layout, grid, lender, tiles_per_row, handles }
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.layout.rows
    }

    /// The number of columns.
    pub fn cols(&self) -> usize {
        self.layout.cols
    }

    /// The number of rows of tiles.
    pub fn tile_rows(&self) -> usize {
        self.layout.tile_rows
    }

    /// The number of columns of tiles.
    pub fn tile_cols(&self) -> usize {
        self.layout.tile_cols
    }

    /// The rows and columns of a full tile.
    pub fn tile_size(&self) -> usize {
        self.layout.tile
    }

    /// Every tile, row by row, in a scope of either kind.
    pub fn handles(&self) -> impl Iterator<Item = AnyData<'s, [T]>> {
        (0..self.tile_rows())
            .flat_map(move |i| (0..self.tile_cols()).map(move |j| self.handle((i, j))))
    }

    /// The top left corner, for a routine to work on alone.
    ///
    /// # Panics
    /// If the matrix is smaller.
    #[must_use]
    #[track_caller]
    pub fn corner(&self, rows: usize, cols: usize) -> Self {
        assert!(
            rows <= self.rows() && cols <= self.cols(),
            "{self} has no corner of {rows} x {cols}"
        );
        Self { layout: self.layout.corner(rows, cols), ..self.clone() }
    }

    /// The tile in the `i`th row and `j`th column of tiles, for the program's own tasks.
    ///
    /// # Panics
    /// If there is no such tile, or the scope is shared.
    #[track_caller]
    pub fn tile(&self, i: usize, j: usize) -> Data<'s, [T]> {
        self.handle((i, j)).local().expect("in a shared scope, use `shared_tile`")
    }

    /// The tile in the `i`th row and `j`th column of tiles, for the program's own tasks in a shared
    /// scope.
    ///
    /// # Panics
    /// If there is no such tile, or the scope is local.
    #[track_caller]
    pub fn shared_tile(&self, i: usize, j: usize) -> Shared<'s, [T]> {
        self.handle((i, j)).shared().expect("in a local scope, use `tile`")
    }

    #[inline]
    #[track_caller]
    pub(crate) fn handle(&self, at @ (i, j): At) -> AnyData<'s, [T]> {
        self.layout.check(at);
        match &self.handles {
            Handles::Local(tiles) => AnyData::Local(tiles[i * self.tiles_per_row + j]),
            Handles::Shared(tiles) => {
                AnyData::Shared(tiles.get((i * self.tiles_per_row + j) as u64))
            }
        }
    }

    /// The tiles of some rows, in the `j`th column.
    pub(crate) fn column(&self, rows: &[usize], j: usize) -> Vec<AnyData<'s, [T]>> {
        rows.iter().map(|&i| self.handle((i, j))).collect()
    }

    pub(crate) fn owner(&self, at: At) -> usize {
        self.grid.owner(at)
    }

    pub(crate) fn owns(&self, at: At) -> bool {
        self.owner(at) == self.site.rank()
    }

    pub(crate) fn own_rows(&self, rows: Range<usize>) -> StepBy<Range<usize>> {
        self.grid.own_rows(self.site.rank(), rows)
    }

    pub(crate) fn own_cols(&self, cols: Range<usize>) -> StepBy<Range<usize>> {
        self.grid.own_cols(self.site.rank(), cols)
    }

    pub(crate) fn own_tiles(&self) -> impl Iterator<Item = At> + use<T> {
        let cols = self.own_cols(0..self.tile_cols());
        self.own_rows(0..self.tile_rows()).flat_map(move |i| cols.clone().map(move |j| (i, j)))
    }

    /// A task that writes a tile, and runs on the tile's owner.
    pub(crate) fn spec(&self, name: &'static str, priority: usize, at: At) -> TaskSpec<'s, T> {
        TaskSpec {
            name,
            priority,
            rank: self.owner(at),
            writes: vec![self.handle(at)],
            ..TaskSpec::default()
        }
    }

    /// Sends a tile to some ranks, after which their tasks that read it concern nobody else. The
    /// tile's owner and each of them must call this, and any other rank may.
    pub(crate) fn share(&self, at: At, ranks: impl Iterator<Item = usize>) -> ReplicaGuard<'s, T> {
        let own = self.site.rank();
        let owns = self.owns(at);
        // The owner sends to every other rank in the list. Any other rank only receives.
        let mut ranks = ranks.filter(|&rank| owns != (rank == own)).peekable();
        if ranks.peek().is_none() {
            return ReplicaGuard(None);
        }
        for rank in ranks {
            self.copy_to(at, rank);
        }
        ReplicaGuard(Some((self.site, self.handle(at))))
    }

    /// Gives a rank a replica of a tile, if the tile is shared.
    pub(crate) fn copy_to(&self, at: At, rank: usize) {
        self.site.copy_to(self.handle(at), rank);
    }

    /// Frees the replicas of a tile. The tile's owner and the replicas' holders must call this.
    pub(crate) fn release(&self, at: At) {
        self.site.release(self.handle(at));
    }

    /// A throttle with room for the operands of one step of a routine that updates this matrix.
    pub(crate) fn throttle(&self, operands: Operands) -> MemoryThrottle<'s> {
        let Layout { rows, cols, tile, .. } = self.layout;
        let others = if self.grid.rows > 1 { cols / self.grid.cols + tile } else { 0 };
        let copies = 1 + usize::from(operands == Operands::Packed && self.grid.cols > 1);
        let values = (copies * (rows / self.grid.rows) + others).saturating_mul(tile);
        self.site.memory_throttle(values.saturating_mul(size_of::<T>()))
    }

    /// The rows and columns of `op` of this matrix.
    pub(crate) fn shape(&self, op: Op) -> (usize, usize) {
        op.apply((self.rows(), self.cols()))
    }

    /// Checks that the matrix is square, as `routine` needs.
    pub(crate) fn check_square(&self, routine: &str) -> Result<(), Error> {
        if self.rows() == self.cols() {
            return Ok(());
        }
        Err(Error::Shape(format!("{routine} needs a square matrix, not {self}")))
    }

    /// Whether both are the same lent matrix, or corners of it.
    pub(crate) fn is(&self, other: &Self) -> bool {
        match (&self.handles, &other.handles) {
            (Handles::Local(a), Handles::Local(b)) => Rc::ptr_eq(a, b),
            (Handles::Shared(a), Handles::Shared(b)) => a == b,
            _ => false,
        }
    }

    /// Checks that this matrix was lent to a scope of its own ranks, and that `other` has the same
    /// scope and tile size.
    pub(crate) fn check_beside(&self, other: &Self) -> Result<(), Error> {
        let own = self.site.rank();
        let ranks = self.site.size();
        let tiles = [self.layout.tile, other.layout.tile];
        let fault = if self.grid.size() > ranks || self.lender != own {
            format!(
                "rank {} of a {} grid has lent a matrix as rank {own} of {ranks}",
                self.lender, self.grid
            )
        } else if self.site.any() != other.site.any() {
            "the matrices have been lent to different scopes".into()
        } else if tiles[0] != tiles[1] {
            format!("the matrices have tiles of {} and of {}", tiles[0], tiles[1])
        } else {
            return Ok(());
        };
        Err(Error::Shape(fault))
    }

    /// Checks that a routine can write this matrix and read `operands`, and readies the scope for
    /// `kernels`.
    pub(crate) fn begin(&self, kernels: Kernels<T>, operands: &[&Self]) -> Result<(), Error> {
        for other in [self].iter().chain(operands) {
            other.check_beside(self)?;
            if other.grid != self.grid || other.grid.size() != self.site.size() {
                let grids = format!("{} and {}", other.grid, self.grid);
                let ranks = self.site.size();
                return Err(Error::Shape(format!(
                    "matrices on grids of {grids} cannot meet on {ranks} ranks"
                )));
            }
        }
        if operands.iter().any(|other| other.is(self)) {
            return Err(Error::Shape(
                "the matrix that is written cannot be another operand too".into(),
            ));
        }
        if kernels.uses_a_blas() {
            // The BLAS may have been loaded since the scope opened.
            self.site.local.limit_blas_threads();
        }
        if kernels.uses_openblas() {
            crate::kernels::openblas::make_room_for(
                self.site.workers() + self.site.spare_workers(),
            );
        }
        Ok(())
    }
}

impl<T> std::fmt::Display for Tiles<'_, T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} x {}", self.layout.rows, self.layout.cols)
    }
}

/// A tile's replicas, which are freed after the tasks that are submitted before this guard is
/// dropped.
#[must_use]
pub(crate) struct ReplicaGuard<'s, T: Scalar>(Option<(Site<'s>, AnyData<'s, [T]>)>);

impl<T: Scalar> Drop for ReplicaGuard<'_, T> {
    fn drop(&mut self) {
        if let Some((scope, tile)) = self.0 {
            scope.release(tile);
        }
    }
}
