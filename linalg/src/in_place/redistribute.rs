//! Copies a caller's matrix into tiles, which may be of another size and on other ranks; and back.
//!
//! The entries of one tile that one rank stores are a *piece*. Dealing keeps the order of rows and of columns, so a piece is one
//! block of that rank's array. A piece whose tile is on another rank travels as a datum of its own.
#![forbid(unsafe_code)]

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use neardag::{AnyData, Submit};

use super::distribution::Axis;
use super::stored::{Storage, Stored, StoredMut};
use crate::kernels::view::{View, ViewMut};
use crate::layout::{At, Layout};
use crate::task::TaskSpec;
use crate::{Scalar, Tiles, Triangle};

/// So many bytes of pieces may be on their way from a rank or to it.
const TRAVELLING_BYTES: usize = 8 << 20;

#[derive(Clone, Copy)]
struct Piece {
    axes: [Axis; 2],
    /// The row and the column of the grid that the storing rank is in.
    place: [usize; 2],
    layout: Layout,
    at: At,
}

impl Piece {
    fn new(storage: Storage, layout: Layout, at: At, rank: usize) -> Self {
        Self {
            axes: storage.distribution.axes(),
            place: storage.distribution.place_of(rank),
            layout,
            at,
        }
    }

    /// The tile's rows or columns in the whole matrix.
    fn indices(self, axis: usize) -> Range<usize> {
        if axis == 0 { self.layout.rows_of(self.at.0) } else { self.layout.cols_of(self.at.1) }
    }

    /// The piece's rows or columns among those of the matrix that its rank stores.
    fn stored(self, axis: usize) -> Range<usize> {
        let first = self.axes[axis].stored(self.place[axis], 0..0).start;
        let own = self.axes[axis].stored(self.place[axis], self.indices(axis));
        own.start - first..own.end - first
    }

    fn size(self) -> (usize, usize) {
        (self.stored(0).len(), self.stored(1).len())
    }

    /// The piece's runs of rows or columns in its tile.
    fn runs(self, axis: usize) -> impl Iterator<Item = Range<usize>> {
        let first = self.indices(axis).start;
        self.axes[axis]
            .runs(self.place[axis], self.indices(axis))
            .map(move |run| run.start - first..run.end - first)
    }

    fn copy_to_tile<T: Scalar>(self, piece: View<'_, T>, mut tile: ViewMut<'_, T>) {
        let runs: Vec<_> = self.runs(0).collect();
        for (mut from, col) in piece.columns().zip(self.runs(1).flatten()) {
            let to = tile.column_mut(col);
            for run in &runs {
                to[run.clone()]
                    .copy_from_slice(from.split_off(..run.len()).expect("the runs fill the piece"));
            }
        }
    }

    fn copy_from_tile<T: Scalar>(self, tile: View<'_, T>, piece: ViewMut<'_, T>) {
        let runs: Vec<_> = self.runs(0).collect();
        for (mut to, col) in piece.columns().zip(self.runs(1).flatten()) {
            let from = tile.column(col);
            for run in &runs {
                to.split_off_mut(..run.len())
                    .expect("the runs fill the piece")
                    .copy_from_slice(&from[run.clone()]);
            }
        }
    }
}

/// The ranks that store some of a tile.
fn ranks_storing(storage: Storage, layout: Layout, (i, j): At) -> impl Iterator<Item = usize> {
    let [down, across] = storage.distribution.axes();
    let cols = across.places_of(layout.cols_of(j));
    down.places_of(layout.rows_of(i))
        .flat_map(move |p| cols.clone().map(move |q| p * storage.distribution.grid.cols + q))
}

/// Every tile that has some of a triangle, or else every tile, column by column.
fn tiles_of(layout: Layout, part: Option<Triangle>) -> impl Iterator<Item = At> {
    let all = (0..layout.tile_cols).flat_map(move |j| (0..layout.tile_rows).map(move |i| (i, j)));
    all.filter(move |&at| part.is_none_or(|part| part.has(at)))
}

/// Submits the copy of a matrix, or of the tiles of one triangle, into `to`. Every rank must call it.
pub(super) fn scatter<'s, T: Scalar>(
    from: Stored<'s, T>,
    part: Option<Triangle>,
    to: &Tiles<'s, T>,
) {
    let Tiles { site, layout, .. } = *to;
    let throttle = site.memory_throttle(TRAVELLING_BYTES);
    for at in tiles_of(layout, part) {
        let owner = to.owner(at);
        for rank in ranks_storing(from.storage, layout, at) {
            let piece = Piece::new(from.storage, layout, at, rank);
            let (rows, cols) = piece.size();
            let own =
                move || from.own.part((piece.stored(0).start, piece.stored(1).start), (rows, cols));
            if rank == owner {
                if rank == site.rank() {
                    site.submit_on_tiles(to.spec("to tiles", 0, at), move |mut views| {
                        piece.copy_to_tile(own(), layout.view_mut(at, views.writes[0]));
                    });
                }
                continue;
            }
            let sent = site.scratch_on(rank, rows * cols);
            if rank == site.rank() {
                let spec = TaskSpec {
                    name: "to tiles",
                    priority: 1,
                    rank,
                    writes: vec![sent],
                    ..TaskSpec::default()
                };
                site.submit_on_tiles(spec, move |mut views| {
                    ViewMut::of(views.writes[0], rows).copy_from(own())
                });
            }
            if rank == site.rank() || owner == site.rank() {
                site.submit_on_tiles(
                    TaskSpec { reads: vec![sent], ..to.spec("to tiles", 0, at) },
                    move |mut views| {
                        piece.copy_to_tile(
                            View::of(views.reads[0], rows),
                            layout.view_mut(at, views.writes[0]),
                        );
                    },
                );
            }
            site.discard(sent);
        }
        if throttle.wait().is_break() {
            break;
        }
    }
}

/// Submits the copy of a matrix, or of the tiles of one triangle, back to its caller's storage. Every rank must call it.
pub(super) fn gather<'s, T: Scalar>(
    from: &Tiles<'s, T>,
    part: Option<Triangle>,
    to: &'s mut StoredMut<'_, T>,
) {
    let Tiles { site, layout, .. } = *from;
    let storage = to.storage;
    let own = to.own.reborrow();
    let throttle = site.memory_throttle(TRAVELLING_BYTES);
    let mut blocks = own_pieces(storage, layout, own);
    for at in tiles_of(layout, part) {
        let owner = from.owner(at);
        for rank in ranks_storing(storage, layout, at) {
            let piece = Piece::new(storage, layout, at, rank);
            let (rows, cols) = piece.size();
            let sent =
                if rank == owner { None } else { Some(site.scratch_on::<T>(owner, rows * cols)) };
            let reading = |rank, datum: AnyData<'s, [T]>| TaskSpec {
                name: "from tiles",
                rank,
                reads: vec![datum],
                ..TaskSpec::default()
            };
            if let Some(sent) = sent.filter(|_| owner == site.rank()) {
                let spec =
                    TaskSpec { priority: 1, writes: vec![sent], ..reading(owner, from.handle(at)) };
                site.submit_on_tiles(spec, move |mut views| {
                    piece.copy_from_tile(
                        layout.view(at, views.reads[0]),
                        ViewMut::of(views.writes[0], rows),
                    );
                });
            }
            if rank == site.rank() || owner == site.rank() {
                // Only the storing rank runs this task, and has its block. The lock is never contended.
                let block = Mutex::new(
                    blocks[at.1 * layout.tile_rows + at.0].take_if(|_| rank == site.rank()),
                );
                let spec = reading(rank, sent.unwrap_or_else(|| from.handle(at)));
                site.submit_on_tiles(spec, move |views| {
                    let Some(block) = block.lock().unwrap_or_else(PoisonError::into_inner).take()
                    else {
                        return;
                    };
                    if rank == owner {
                        piece.copy_from_tile(layout.view(at, views.reads[0]), block);
                    } else {
                        block.copy_from(View::of(views.reads[0], rows));
                    }
                });
            }
            if let Some(sent) = sent {
                site.discard(sent);
            }
        }
        if throttle.wait().is_break() {
            break;
        }
    }
}

/// Cuts this rank's entries into a block for each tile, column by column. Most may be empty.
fn own_pieces<T>(
    storage: Storage,
    layout: Layout,
    mut rest: ViewMut<'_, T>,
) -> Vec<Option<ViewMut<'_, T>>> {
    let size = |at| Piece::new(storage, layout, at, storage.rank).size();
    let mut blocks = Vec::new();
    for j in 0..layout.tile_cols {
        let mut column;
        (column, rest) = rest.split(size((0, j)).1);
        for i in 0..layout.tile_rows {
            let block;
            (block, column) = column.split_rows(size((i, j)).0);
            blocks.push(Some(block));
        }
    }
    blocks
}
