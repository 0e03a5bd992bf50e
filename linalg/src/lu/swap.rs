//! Swaps rows whose numbers the submitter does not know.
//!
//! The tasks are the same whatever the pivots are; only their parcels' sizes differ. In a column of
//! tiles, each rank puts its pivot rows in a parcel. The rank of the top tile swaps with those in
//! place of the real rows, and the parcels then go back.

use std::ops::Range;

use super::LentPivots;
use crate::kernels::prefetch;
use crate::layout::Layout;
use crate::parcel::Parcel;
use crate::site::{Job, Parcels, Views};
use crate::{Scalar, Tiles};

/// Applies the swaps of some steps to some columns of tiles. The ranks that own those must call it.
pub(super) fn swap_rows<'s, T: Scalar>(
    a: &Tiles<'s, T>,
    cols: Range<usize>,
    (pivots, steps): (&LentPivots<'s>, Range<usize>),
    parcels: Parcels<'s, T>,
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
        let job = |name, first| Job {
            pivots: pivots.steps[k..k + at_once].to_vec(),
            ..a.job(name, priority(j), (first, j))
        };
        let others = (k + 1..a.tile_rows()).take(period - 1);
        let parcel = |first| parcels.get(j, a.owner((first, j)));
        let own = others.clone().find(|&first| a.owns((first, j)));
        if let Some(first) = own {
            let job = Job {
                reads: tiles_from(first),
                writes: Vec::new(),
                parcels: vec![parcel(first)],
                ..job("pick rows", first)
            };
            a.site.submit(job, move |views| pick(Column { layout, period, first, j }, views));
        }
        if own.is_some() || a.owns((k, j)) {
            let writes = if a.owns((k, j)) { tiles_from(k) } else { Vec::new() };
            let job = Job {
                writes,
                parcels: others.clone().map(parcel).collect(),
                ..job("swap rows", k)
            };
            let swap = if at_once > 1 { permute } else { swap };
            a.site.submit(job, move |views| swap(Column { layout, period, first: k, j }, views));
        }
        if let Some(first) = own {
            let job = Job {
                writes: tiles_from(first),
                parcels: vec![parcel(first)],
                ..job("put rows", first)
            };
            a.site.submit(job, move |views| put_back(Column { layout, period, first, j }, views));
        }
    }
}

/// A rank's tiles in the `j`th column, from the row `first` down.
#[derive(Clone, Copy)]
struct Column {
    layout: Layout,
    period: usize,
    first: usize,
    j: usize,
}

/// Where a row starts in one of a list of buffers, and its stride there.
#[derive(Clone, Copy)]
struct Place {
    buffer: usize,
    start: usize,
    stride: usize,
}

impl Column {
    /// The place of a row among these tiles; or else, how many rows of the grid further on it is.
    fn find(self, row: usize) -> Result<Place, usize> {
        let i = row / self.layout.tile;
        let start = row % self.layout.tile;
        match (i + self.period - self.first) % self.period {
            0 => Ok(Place {
                buffer: (i - self.first) / self.period,
                start,
                stride: self.layout.stride(i),
            }),
            further => Err(further),
        }
    }

    /// Visits each value of some of its rows, column by column, as a tile and a place there.
    fn visit(self, rows: &[usize], mut visit: impl FnMut(usize, usize)) {
        let places: Vec<_> = rows.iter().filter_map(|&row| self.find(row).ok()).collect();
        for col in 0..self.layout.cols_of(self.j).len() {
            places.iter().for_each(|place| visit(place.buffer, place.start + col * place.stride));
        }
    }
}

fn pick<T: Scalar>(column: Column, mut views: Views<'_, T>) {
    let Parcel { rows, values } = &mut *views.parcels[0];
    rows.extend(views.pivots[0].iter().filter(|&&row| column.find(row).is_ok()));
    rows.sort_unstable();
    rows.dedup();
    column.visit(rows, |tile, place| values.push(views.reads[tile][place]));
}

fn put_back<T: Scalar>(column: Column, mut views: Views<'_, T>) {
    let Parcel { rows, values } = std::mem::take(views.parcels[0]);
    let mut values = values.into_iter();
    column
        .visit(&rows, |tile, place| views.writes[tile][place] = values.next().unwrap_or_default());
}

fn swap<T: Scalar>(
    column: Column,
    Views { writes: mut buffers, mut parcels, pivots, .. }: Views<'_, T>,
) {
    let place = |row| {
        column.find(row).unwrap_or_else(|further| {
            let rows = &parcels[further - 1].rows;
            let start = rows.binary_search(&row).expect("its rank has picked it");
            Place { buffer: buffers.len() + further - 1, start, stride: rows.len() }
        })
    };
    let swaps = pivots.concat().into_iter().zip(column.first * column.layout.tile..);
    let swaps: Vec<_> = swaps.filter(|(a, b)| a != b).map(|(a, b)| (place(a), place(b))).collect();
    let mut buffers: Vec<&mut [T]> = buffers.iter_mut().map(|tile| &mut **tile).collect();
    buffers.extend(parcels.iter_mut().map(|parcel| &mut parcel.values[..]));
    for col in 0..column.layout.cols_of(column.j).len() {
        for (a, b) in &swaps {
            let [at_a, at_b] = [a, b].map(|place| place.start + col * place.stride);
            // The pivot rows are in no cache, and no pattern leads to them.
            buffers[a.buffer].get(at_a + a.stride).inspect(|&next| prefetch(next));
            let value = buffers[b.buffer][at_b];
            buffers[b.buffer][at_b] = std::mem::replace(&mut buffers[a.buffer][at_a], value);
        }
    }
}

/// The same for several steps, and no parcels. Most rows move, so it copies whole columns.
fn permute<T: Scalar>(Column { layout, first, j, .. }: Column, mut views: Views<'_, T>) {
    let top = first * layout.tile;
    let mut order = (0..layout.rows - top).collect::<Vec<_>>();
    let mut old = Vec::new();
    views
        .pivots
        .concat()
        .into_iter()
        .enumerate()
        .for_each(|(row, other)| order.swap(row, other - top));
    let mut tiles: Vec<_> = (first..)
        .zip(&mut views.writes)
        .map(|(i, tile)| layout.view_mut((i, j), tile).columns())
        .collect();
    for _ in layout.cols_of(j) {
        let parts: Vec<_> = tiles.iter_mut().filter_map(Iterator::next).collect();
        old.clear();
        parts.iter().for_each(|part| old.extend_from_slice(part));
        for (part, order) in parts.into_iter().zip(order.chunks(layout.tile)) {
            part.iter_mut().zip(order).for_each(|(value, &row)| *value = old[row]);
        }
    }
}
