//! A square matrix whose tiles are dealt block-cyclically over the squarest grid of ranks.

use std::iter::StepBy;
use std::ops::Range;

use crate::workload::program::{Handle, Program, Task};
use crate::workload::recipe::{Dense, Layout};

/// A tile's row and column.
pub(super) type At = (usize, usize);

pub(super) const VALUE_BYTES: usize = 8;

pub(super) struct Matrix {
    pub(super) program: Program,
    pub(super) dense: Dense,
    /// The workers of each rank.
    pub(super) workers: usize,
    /// The tiles along a side.
    pub(super) tiles: usize,
    pub(super) grid_rows: usize,
    pub(super) grid_cols: usize,
    /// By row of tiles.
    handles: Vec<Vec<Handle>>,
}

/// What a task does, beside its data.
#[derive(Clone, Copy)]
pub(super) struct Work {
    pub(super) name: &'static str,
    pub(super) seconds: f64,
    pub(super) priority: usize,
}

impl Matrix {
    pub(super) fn new(dense: Dense, Layout { ranks, workers }: Layout, is_lower: bool) -> Self {
        let count = ranks as usize;
        let grid_rows =
            (1..=count.isqrt()).rev().find(|&rows| count.is_multiple_of(rows)).unwrap_or(1);
        let mut a = Self {
            program: Program::new(ranks),
            dense,
            workers,
            tiles: dense.order.div_ceil(dense.tile) as usize,
            grid_rows,
            grid_cols: count / grid_rows,
            handles: Vec::new(),
        };
        for i in 0..a.tiles {
            let cols = 0..if is_lower { i + 1 } else { a.tiles };
            let row = cols.map(|j| a.program.datum(a.owner((i, j)), a.bytes((i, j)))).collect();
            a.handles.push(row);
        }
        a
    }

    pub(super) fn ranks(&self) -> usize {
        self.grid_rows * self.grid_cols
    }

    pub(super) fn owner(&self, (i, j): At) -> u32 {
        (i % self.grid_rows * self.grid_cols + j % self.grid_cols) as u32
    }

    pub(super) fn tile(&self, (i, j): At) -> Handle {
        self.handles[i][j]
    }

    pub(super) fn column(&self, rows: impl IntoIterator<Item = usize>, j: usize) -> Vec<Handle> {
        rows.into_iter().map(|i| self.tile((i, j))).collect()
    }

    /// The rows of the `i`th row of tiles, which are as many as the columns of the `i`th column.
    pub(super) fn side(&self, i: usize) -> f64 {
        let Dense { order, tile, .. } = self.dense;
        f64::from(tile.min(order - i as u32 * tile))
    }

    pub(super) fn bytes(&self, (i, j): At) -> u64 {
        (VALUE_BYTES as f64 * self.side(i) * self.side(j)) as u64
    }

    /// The rows of tiles from `first` on that lie in the same row of the grid.
    pub(super) fn rows_like(&self, first: usize) -> StepBy<Range<usize>> {
        (first..self.tiles).step_by(self.grid_rows)
    }

    pub(super) fn computing(&self, name: &'static str, flops: f64, priority: usize) -> Work {
        Work { name, seconds: flops / self.dense.flops, priority }
    }

    /// The work of reading and writing so many bytes.
    pub(super) fn copying(&self, name: &'static str, bytes: f64, priority: usize) -> Work {
        Work { name, seconds: 2.0 * bytes / self.dense.bytes_moved, priority }
    }

    /// The priority of a task of step `k`. One that the next step waits for is above all others.
    pub(super) fn priority(&self, k: usize, is_critical: bool) -> usize {
        self.tiles - k + if is_critical { self.tiles } else { 0 }
    }

    pub(super) fn submit(
        &mut self,
        Work { name, seconds, priority }: Work,
        rank: u32,
        reads: &[Handle],
        writes: &[Handle],
    ) {
        self.program.submit(&Task { name, seconds, priority, rank, reads, writes });
    }

    /// Submits a task that writes one tile, on its owner.
    pub(super) fn submit_on(&mut self, work: Work, reads: &[Handle], at: At) {
        self.submit(work, self.owner(at), reads, &[self.tile(at)]);
    }

    /// Gives the owners of some tiles a replica.
    pub(super) fn share(&mut self, handle: Handle, readers: impl IntoIterator<Item = At>) {
        for at in readers {
            self.program.copy_to(handle, self.owner(at));
        }
    }

    /// Holds each submitter back while it has more than one step's operands, which it may hold `packed` too.
    pub(super) fn throttle(&mut self, packed: bool) {
        const LEAST_BYTES: usize = 4 << 20;
        let [order, tile] = [self.dense.order, self.dense.tile].map(|size| size as usize);
        let from_row = if self.grid_rows > 1 { order / self.grid_cols + tile } else { 0 };
        let from_column = order / self.grid_rows * if packed && self.grid_cols > 1 { 2 } else { 1 };
        self.program
            .throttle(((from_row + from_column) * tile * VALUE_BYTES).max(LEAST_BYTES) as u64);
    }
}
