//! Swaps rows whose numbers the submitter does not know.
//!
//! The tasks are the same whatever the pivots are; only their payloads' sizes differ. In a column of
//! tiles, each rank puts its pivot rows in a payload. The rank of the top tile swaps with those
//! copies in place of the real rows, and the payloads then go back.

use std::ops::Range;

use super::pivots::LentPivots;
use crate::kernels::prefetch;
use crate::layout::Layout;
use crate::payload::RowPayload;
use crate::site::RowPayloads;
use crate::task::{TaskSpec, TileViews};
use crate::{Scalar, Tiles};

/// Applies the swaps of some steps to some columns of tiles. The ranks that own those columns must
/// call it.
pub(super) fn swap_rows<'s, T: Scalar>(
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
            a.site.submit_on_tiles(spec, move |views| {
                swap(Column { layout, period, first: k, j }, views)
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

/// Where a row starts in one of a list of buffers, and its stride there.
#[derive(Clone, Copy)]
struct RowLocation {
    buffer: usize,
    start: usize,
    stride: usize,
}

impl Column {
    /// Where a row is among these tiles. For another rank's row, the error says how many rows of
    /// the grid further on that rank is.
    fn find(self, row: usize) -> Result<RowLocation, usize> {
        let i = row / self.layout.tile;
        let start = row % self.layout.tile;
        match (i + self.period - self.first) % self.period {
            0 => Ok(RowLocation {
                buffer: (i - self.first) / self.period,
                start,
                stride: self.layout.stride(i),
            }),
            further => Err(further),
        }
    }

    /// Visits each value of those `rows` that these tiles have, column by column, as a tile and an
    /// index there.
    fn visit(self, rows: &[usize], mut visit: impl FnMut(usize, usize)) {
        let places: Vec<_> = rows.iter().filter_map(|&row| self.find(row).ok()).collect();
        for col in 0..self.layout.cols_of(self.j).len() {
            for place in &places {
                visit(place.buffer, place.start + col * place.stride);
            }
        }
    }
}

/// Copies this rank's pivot rows into its payload.
fn pick<T: Scalar>(column: Column, mut views: TileViews<'_, T>) {
    let RowPayload { rows, values } = &mut *views.payloads[0];
    rows.extend(views.pivots[0].iter().filter(|&&row| column.find(row).is_ok()));
    rows.sort_unstable();
    rows.dedup();
    column.visit(rows, |tile, place| values.push(views.reads[tile][place]));
}

/// Copies the rows in a payload back to this rank's tiles, and empties the payload.
fn put_back<T: Scalar>(column: Column, mut views: TileViews<'_, T>) {
    let RowPayload { rows, values } = std::mem::take(views.payloads[0]);
    let mut values = values.into_iter();
    column
        .visit(&rows, |tile, place| views.writes[tile][place] = values.next().unwrap_or_default());
}

/// Swaps the rows of one step, on the rank of the top tile. Other ranks' rows are in the payloads.
fn swap<T: Scalar>(
    column: Column,
    TileViews { writes: mut buffers, mut payloads, pivots, .. }: TileViews<'_, T>,
) {
    let place = |row| {
        column.find(row).unwrap_or_else(|further| {
            let rows = &payloads[further - 1].rows;
            let start = rows.binary_search(&row).expect("its rank has picked it");
            RowLocation { buffer: buffers.len() + further - 1, start, stride: rows.len() }
        })
    };
    let swaps = pivots.concat().into_iter().zip(column.first * column.layout.tile..);
    let swaps: Vec<_> = swaps.filter(|(a, b)| a != b).map(|(a, b)| (place(a), place(b))).collect();
    let mut buffers: Vec<&mut [T]> = buffers.iter_mut().map(|tile| &mut **tile).collect();
    buffers.extend(payloads.iter_mut().map(|payload| &mut payload.values[..]));
    for col in 0..column.layout.cols_of(column.j).len() {
        for (a, b) in &swaps {
            let [at_a, at_b] = [a, b].map(|place| place.start + col * place.stride);
            // The pivot rows are in no cache, and no pattern leads to them.
            if let Some(next) = buffers[a.buffer].get(at_a + a.stride) {
                prefetch(next);
            }
            let value = buffers[b.buffer][at_b];
            buffers[b.buffer][at_b] = std::mem::replace(&mut buffers[a.buffer][at_a], value);
        }
    }
}

/// Swaps the rows of several steps, in a column of tiles that one rank has whole. Most rows move,
/// so whole columns are copied.
fn permute<T: Scalar>(Column { layout, first, j, .. }: Column, mut views: TileViews<'_, T>) {
    let top = first * layout.tile;
    let mut order = (0..layout.rows - top).collect::<Vec<_>>();
    let mut old = Vec::new();
    for (row, other) in views.pivots.concat().into_iter().enumerate() {
        order.swap(row, other - top);
    }
    let mut tiles: Vec<_> = (first..)
        .zip(&mut views.writes)
        .map(|(i, tile)| layout.view_mut((i, j), tile).columns())
        .collect();
    for _ in layout.cols_of(j) {
        let parts: Vec<_> = tiles.iter_mut().filter_map(Iterator::next).collect();
        old.clear();
        for part in &parts {
            old.extend_from_slice(part);
        }
        for (part, order) in parts.into_iter().zip(order.chunks(layout.tile)) {
            for (value, &row) in part.iter_mut().zip(order) {
                *value = old[row];
            }
        }
    }
}
