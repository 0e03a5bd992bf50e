//! Swaps rows whose numbers the submitter does not know.
//!
//! The tasks are the same whatever the pivots are; only their payloads' sizes differ. In a column of
//! tiles, each rank puts its pivot rows in a payload. The rank of the top tile swaps with those
//! copies in place of the real rows, and the payloads then go back.

use std::cell::Cell;
use std::ops::Range;

use super::pivots::LentPivots;
use crate::cuda_task::CudaPart;
use crate::kernels::cuda::MOST_SWAPPED_TILES;
use crate::kernels::view::{Sizes, ViewMut};
use crate::kernels::{NARROW, OnDevice, prefetch};
use crate::layout::{At, Layout};
use crate::payload::RowPayload;
use crate::site::RowPayloads;
use crate::task::{TaskSpec, TileViews};
use crate::{Kernels, Op, Scalar, Side, Tiles};

/// Applies the swaps of some steps to some columns of tiles. The ranks that own those columns must
/// call it.
pub(super) fn swap_rows<'s, T: Scalar>(
    kernels: Kernels<T>,
    a: &Tiles<'s, T>,
    cols: Range<usize>,
    (pivots, steps): (&LentPivots<'s>, Range<usize>),
    payloads: RowPayloads<'s, T>,
    priority: impl Fn(usize) -> usize,
) {
    let layout = a.layout;
    let period = a.grid.rows;
    // With nobody to exchange rows with, one task takes all the steps.
    let at_once = if period == 1 { steps.len().max(1) } else { 1 };
    for (j, k) in a.own_cols(cols).flat_map(|j| steps.clone().step_by(at_once).map(move |k| (j, k)))
    {
        let tiles_from =
            |first| a.column(&(first..a.tile_rows()).step_by(period).collect::<Vec<_>>(), j);
        let spec = |name, first| TaskSpec {
            pivots: pivots.steps[k..k + at_once].to_vec(),
            ..a.spec(name, priority(j), (first, j))
        };
        // The first row of tiles of each other rank in this column of the grid.
        let others = (k + 1..a.tile_rows()).take(period - 1);
        let payload = |first| payloads.get(j, a.owner((first, j)));
        // This rank's first row of tiles, unless it has the top tile.
        let own = others.clone().find(|&first| a.owns((first, j)));
        if let Some(first) = own {
            let spec = TaskSpec {
                reads: tiles_from(first),
                writes: Vec::new(),
                payloads: vec![payload(first)],
                ..spec("pick rows", first)
            };
            a.site.submit_on_tiles(spec, move |views| {
                pick(Column { layout, period, first, j }, views)
            });
        }
        if own.is_some() || a.owns((k, j)) {
            let writes = if a.owns((k, j)) { tiles_from(k) } else { Vec::new() };
            let spec = TaskSpec {
                writes,
                payloads: others.clone().map(payload).collect(),
                ..spec("swap rows", k)
            };
            let swap = if at_once > 1 { permute } else { swap };
            let column = Column { layout, period, first: k, j };
            let suits_device =
                period == 1 && a.cols() >= NARROW && spec.writes.len() <= MOST_SWAPPED_TILES;
            let on_cuda =
                kernels.cuda().filter(|_| suits_device).map(|device| column.swap_on(device));
            a.site.submit_or_offload(spec, on_cuda, move |views| {
                swap(column, views);
                Ok(())
            });
        }
        if let Some(first) = own {
            let spec = TaskSpec {
                writes: tiles_from(first),
                payloads: vec![payload(first)],
                ..spec("put rows", first)
            };
            a.site.submit_on_tiles(spec, move |views| {
                put_back(Column { layout, period, first, j }, views)
            });
        }
    }
}

/// A rank's tiles in the `j`th column, from the row `first` down.
#[derive(Clone, Copy)]
struct Column {
    layout: Layout,
    /// The rows of the grid, and so the step from one of the rank's tiles to the next.
    period: usize,
    first: usize,
    j: usize,
}

/// Where a row is in one of a list of matrices.
#[derive(Clone, Copy)]
struct RowLocation {
    matrix: usize,
    row: usize,
}

impl Column {
    /// Where a row is among these tiles. For another rank's row, the error says how many rows of
    /// the grid further on that rank is.
    fn find(self, row: usize) -> Result<RowLocation, usize> {
        let i = row / self.layout.tile;
        match (i + self.period - self.first) % self.period {
            0 => Ok(RowLocation {
                matrix: (i - self.first) / self.period,
                row: row % self.layout.tile,
            }),
            further => Err(further),
        }
    }

    fn cols(self) -> usize {
        self.layout.cols_of(self.j).len()
    }

    fn places(self) -> impl Iterator<Item = At> {
        (self.first..).step_by(self.period).map(move |i| (i, self.j))
    }

    fn tiles_mut<T>(self, data: Vec<&mut [T]>) -> Vec<ViewMut<'_, T>> {
        self.places().zip(data).map(|(at, datum)| self.layout.view_mut(at, datum)).collect()
    }

    /// The device's way to make the swaps of a task's steps, if these tiles are all of their column.
    fn swap_on<'s>(self, device: OnDevice) -> CudaPart<'s> {
        CudaPart::new(device, 0, move |views| {
            let rows = Vec::from_iter(self.first..self.layout.tile_rows);
            let tiles = views.column(self.layout, &rows, self.j, &views.writes);
            Ok(views.cuda.swap_rows(&tiles, self.first * self.layout.tile, &views.pivots)?)
        })
    }

    /// Visits each value of those `rows` that these tiles have, column by column.
    fn visit(self, rows: &[usize], mut visit: impl FnMut(RowLocation, usize)) {
        let places: Vec<_> = rows.iter().filter_map(|&row| self.find(row).ok()).collect();
        for col in 0..self.cols() {
            places.iter().for_each(|&place| visit(place, col));
        }
    }
}

/// Copies this rank's pivot rows into its payload.
fn pick<T: Scalar>(column: Column, mut views: TileViews<'_, T>) {
    let tiles: Vec<_> =
        column.places().zip(views.reads).map(|(at, datum)| column.layout.view(at, datum)).collect();
    let RowPayload { rows, values } = &mut *views.payloads[0];
    rows.extend(views.pivots[0].iter().filter(|&&row| column.find(row).is_ok()));
    rows.sort_unstable();
    rows.dedup();
    column.visit(rows, |place, col| values.push(tiles[place.matrix].at(place.row, col)));
}

/// Copies the rows in a payload back to this rank's tiles, and empties the payload.
fn put_back<T: Scalar>(column: Column, mut views: TileViews<'_, T>) {
    let mut tiles = column.tiles_mut(views.writes);
    let RowPayload { rows, values } = std::mem::take(views.payloads[0]);
    let mut values = values.into_iter();
    column.visit(&rows, |place, col| {
        tiles[place.matrix].column_mut(col)[place.row] = values.next().unwrap_or_default()
    });
}

/// Swaps the rows of one step, on the rank of the top tile. Other ranks' rows are in the payloads.
fn swap<T: Scalar>(column: Column, TileViews { writes, payloads, pivots, .. }: TileViews<'_, T>) {
    let place = |row| {
        column.find(row).unwrap_or_else(|further| {
            let row =
                payloads[further - 1].rows.binary_search(&row).expect("its rank has picked it");
            RowLocation { matrix: writes.len() + further - 1, row }
        })
    };
    let top_row = column.first * column.layout.tile;
    let swaps =
        pivots.concat().into_iter().enumerate().filter(|&(row, other)| top_row + row != other);
    let swaps: Vec<_> = swaps.map(|(row, other)| (row, place(other))).collect();
    let cols = column.cols();
    let mut matrices = column.tiles_mut(writes);
    matrices.extend(payloads.into_iter().map(|RowPayload { rows, values }| {
        ViewMut::new(values, Sizes { rows: rows.len(), cols, stride: rows.len() })
    }));
    let mut parts: Vec<_> =
        matrices.into_iter().map(|matrix| (matrix.stride, matrix.columns())).collect();
    let mut columns = Vec::new();
    for _ in 0..cols {
        columns.clear();
        columns.extend(parts.iter_mut().filter_map(|(stride, rest)| {
            Some((*stride, Cell::from_mut(rest.next()?).as_slice_of_cells()))
        }));
        let top = columns[0].1;
        for &(row, RowLocation { matrix, row: other }) in &swaps {
            let (stride, values) = columns[matrix];
            let other = &values[other];
            // The pivot rows are in no cache, and no pattern leads to them.
            prefetch(other.as_ptr().wrapping_add(stride));
            other.set(top[row].replace(other.get()));
        }
    }
}

/// Swaps the rows of several steps, in a column of tiles that one rank has whole.
fn permute<T: Scalar>(column: Column, views: TileViews<'_, T>) {
    let top = column.first * column.layout.tile;
    let swaps = views.pivots.concat().into_iter().map(|other| other - top).enumerate();
    reorder_rows(column.tiles_mut(views.writes), swaps);
}

/// Makes some swaps among the rows of tiles below each other. Most rows move, so whole columns are copied.
fn reorder_rows<T: Scalar>(
    tiles: Vec<ViewMut<'_, T>>,
    swaps: impl Iterator<Item = (usize, usize)>,
) {
    let mut order: Vec<_> = (0..tiles.iter().map(|tile| tile.rows).sum::<usize>()).collect();
    swaps.for_each(|(row, other)| order.swap(row, other));
    let height = tiles[0].rows;
    let cols = tiles[0].cols;
    let mut tiles: Vec<_> = tiles.into_iter().map(ViewMut::columns).collect();
    let mut old = Vec::new();
    for _ in 0..cols {
        let parts: Vec<_> = tiles.iter_mut().filter_map(Iterator::next).collect();
        old.clear();
        parts.iter().for_each(|part| old.extend_from_slice(part));
        for (part, order) in parts.into_iter().zip(order.chunks(height)) {
            for (value, &row) in part.iter_mut().zip(order) {
                *value = old[row];
            }
        }
    }
}

/// Multiplies by `Pᵀ` on the left of `a`, or by `P` on its right: that is, makes all the swaps among its rows or its columns,
/// from the last to the first. Each task takes a whole line of tiles, on the rank of one of them.
pub(crate) fn undo_swaps<'s, T: Scalar>(a: &Tiles<'s, T>, side: Side, pivots: &LentPivots<'s>) {
    let layout = a.layout;
    let orient = if side == Side::Left { Op::Plain } else { Op::Transposed };
    let (length, lines) = orient.apply((a.tile_rows(), a.tile_cols()));
    for line in (0..lines).filter(|_| length > 0) {
        let tiles: Vec<_> = (0..length).map(|along| orient.apply((along, line))).collect();
        if !tiles.iter().any(|&at| a.owns(at)) {
            continue;
        }
        let spec = TaskSpec {
            writes: tiles.iter().map(|&at| a.handle(at)).collect(),
            pivots: pivots.steps.clone(),
            ..a.spec("undo swaps", 0, tiles[line % length])
        };
        a.site.submit_on_tiles(spec, move |views| {
            let swaps = views.pivots.concat().into_iter().enumerate().rev();
            let tiles =
                tiles.iter().zip(views.writes).map(|(&at, datum)| layout.view_mut(at, datum));
            if side == Side::Left {
                return reorder_rows(tiles.collect(), swaps);
            }
            let mut columns: Vec<_> = tiles.flat_map(ViewMut::columns).collect();
            for (col, other) in swaps {
                if let Ok([first, second]) = columns.get_disjoint_mut([col, other]) {
                    first.swap_with_slice(second);
                }
            }
        });
    }
}
