//! Predicts the most memory that a solve takes on a rank, and chooses tiles that waste little of it.
//!
//! The figures are floating-point numbers, since a file may declare any size.

use neardag::Runtime;
use neardag::device::DeviceStats;

use super::description::System;
use super::method::Method;
use super::scaling::ROWS_AT_ONCE;
use super::source::Source;
use crate::tree::GROUP_TILES;
use crate::{Grid, Home, Op, Scalar, automatic_tile};

/// The side of the smallest tile that is worth a task and a record.
const SMALLEST_TILE: usize = 96;
/// What a matrix and a scope keep about each tile, beside its values: about 500 were measured.
const TILE_RECORD_BYTES: f64 = 640.0;
/// Freed tiles that the runtime keeps, a file's buffers, and code that has yet to be paged in.
const FIXED_BYTES: f64 = 40.0 * MIB;
/// A worker's stack, heap and packed tiles, and its part of the window of tasks.
const WORKER_BYTES: f64 = 6.0 * MIB;
/// What even the smallest solve takes.
const LEAST_BYTES: f64 = 8.0 * MIB;
const MIB: f64 = (1 << 20) as f64;
const PAGE_BYTES: f64 = 4096.0;

/// A tile size for solving a system of `rows` by `cols` with `sides` right-hand sides, in scalars of type `T`, on
/// `workers` in all. The `method` is the [`System`]'s.
///
/// Unlike [`automatic_tile`], it allows for thin matrices, and for complex QR, whose panels cost more and so
/// favour smaller tiles. The size is a hint for speed, and may differ between releases.
///
/// ```
/// use neardag_linalg::Complex;
/// use neardag_linalg::system::{Method, tile_for};
///
/// for order in [97, 1000, 100_000] {
///     let real = tile_for::<f64>(Some(Method::Qr), [order, order, 1], 8);
///     let complex = tile_for::<Complex<f64>>(Some(Method::Qr), [order, order, 1], 8);
///     assert!(0 < complex && complex < real && real <= order);
/// }
/// ```
pub fn tile_for<T: Scalar>(
    method: Option<Method>,
    [rows, cols, sides]: [usize; 3],
    workers: usize,
) -> usize {
    let tile = tile_for_shape([rows, cols, sides], workers);
    let is_qr = Method::starts_with_qr(method, rows, cols);
    if T::IS_COMPLEX && is_qr && rows.min(cols) > SMALLEST_TILE {
        // About three quarters measures best. The size stays a multiple of 48, as `automatic_tile`'s is.
        (3 * tile / 4) / 48 * 48
    } else {
        tile
    }
}

fn tile_for_shape([rows, cols, sides]: [usize; 3], workers: usize) -> usize {
    let short = rows.min(cols);
    let long = rows.max(cols);
    // If all the matrices are thin, their tiles are made longer, so that each still has enough entries.
    let thickness = short.max(sides).min(long).max(1);
    let lengthened = SMALLEST_TILE * (SMALLEST_TILE / thickness).max(1);
    automatic_tile(short, workers).max(lengthened).min(long.max(sides))
}

/// As [`tile_for`], for one of so many `ranks`, with its devices if it has any.
///
/// cuBLAS nears its peak on tiles of 2048, but each device needs a dozen tiles a side to stay busy. That rule
/// has not been tuned on a GPU. A device is also to have room for the three tiles of each task that it runs at a time.
#[doc(hidden)]
pub fn tile_for_devices<T: Scalar>(
    rt: &Runtime,
    ranks: usize,
    method: Option<Method>,
    [rows, cols, sides]: [usize; 3],
) -> usize {
    // Below this, a task takes far longer to start on a device than to run.
    const SMALLEST: usize = 16;
    let workers = rt.workers() * ranks;
    let devices = rt.stats().devices;
    if devices.is_empty() {
        return tile_for::<T>(method, [rows, cols, sides], workers);
    }
    let mut tile = tile_for_shape([rows, cols, sides], workers);
    if devices.iter().any(|device| device.interface == "cuda") {
        let aim = rows.min(cols) as f64 / (12.0 * ((devices.len() * ranks) as f64).sqrt());
        let large = 256 * (aim / 256.0).round().clamp(2.0, 8.0) as usize;
        tile = tile.max(large).min(rows.max(cols).max(sides));
    }
    let fitting = |device: &DeviceStats| {
        (device.capacity_bytes as usize / (3 * device.permits * size_of::<T>()))
            .isqrt()
            .max(SMALLEST)
    };
    devices.iter().map(fitting).fold(tile, usize::min)
}

/// Works out the memory that tiles take on one rank.
#[derive(Clone, Copy)]
struct Footprint {
    grid: Grid,
    rank: usize,
    tile: f64,
    scalar_bytes: f64,
}

impl Footprint {
    /// What a tile takes: the heap aligns a small one, and the runtime has eight sizes of block per doubling.
    fn tile_bytes(self, rows: f64, cols: f64) -> f64 {
        let bytes = rows * cols * self.scalar_bytes;
        if bytes == 0.0 {
            return 0.0;
        }
        let step = if bytes < PAGE_BYTES {
            256.0
        } else if bytes < 2.0 * MIB {
            (bytes.log2().ceil().exp2() / 16.0).max(PAGE_BYTES)
        } else {
            PAGE_BYTES
        };
        (bytes / step).ceil() * step + TILE_RECORD_BYTES
    }

    /// How many of `size` rows or columns fall to the `own`th of `period` ranks.
    fn extent(self, size: f64, period: usize, own: usize) -> f64 {
        let round = self.tile * period as f64;
        let rest = size % round - self.tile * own as f64;
        (size / round).floor() * self.tile + rest.clamp(0.0, self.tile)
    }

    /// What this rank's share of a matrix takes.
    fn share_bytes(self, rows: f64, cols: f64) -> f64 {
        let rows = self.extent(rows, self.grid.rows, self.rank / self.grid.cols);
        let cols = self.extent(cols, self.grid.cols, self.rank % self.grid.cols);
        self.whole_bytes(rows, cols)
    }

    /// What a matrix takes on a rank that has all of it.
    fn whole_bytes(self, rows: f64, cols: f64) -> f64 {
        let line = |height: f64| {
            (cols / self.tile).floor() * self.tile_bytes(height, self.tile)
                + self.tile_bytes(height, cols % self.tile)
        };
        (rows / self.tile).floor() * line(self.tile) + line(rows % self.tile)
    }
}

/// A bound on what solving `system` adds to this rank's memory, with scalars of `scalar_bytes`. If the
/// solution is `gathered`, the bound includes rank 0's copy.
pub fn peak_bytes(system: &System<'_>, home: Home<'_>, scalar_bytes: usize, gathered: bool) -> f64 {
    let footprint = Footprint {
        grid: system.grid(home),
        rank: home.rank(),
        tile: system.tile.max(1) as f64,
        scalar_bytes: scalar_bytes as f64,
    };
    let long = system.long() as f64;
    let short = system.short() as f64;
    let sides = system.sides() as f64;
    let workers = home.rt.workers() as f64;
    let ranks = home.ranks() as f64;

    let matrix = footprint.share_bytes(long, short);
    // The right-hand sides and the solution; and for least squares, the normal equations' residual.
    let short_copies = if long > short && system.op() == Op::Plain { 2.0 } else { 1.0 };
    let solution =
        footprint.share_bytes(long, sides) + short_copies * footprint.share_bytes(short, sides);
    // Each row's scale, the probes, and vectors that every rank combines with every other's.
    let combined = short + sides + long.min(ROWS_AT_ONCE as f64);
    let vectors = 4.0 * long + 512.0 * short + 8.0 * combined * (5.0 + 3.0 * ranks);
    let unknowns = system.cols as f64;
    let is_gatherer = gathered && footprint.rank == 0 && ranks > 1.0;
    let copy = if is_gatherer { footprint.whole_bytes(unknowns, sides) } else { 0.0 };
    let workspace = system.workspace_bytes(footprint, workers);
    let mut data = matrix + solution + workspace + vectors + copy;
    let tile_bytes = long.min(footprint.tile) * short.min(footprint.tile) * footprint.scalar_bytes;
    if let Some(disk) = home.rt.stats().disk.filter(|_| tile_bytes >= PAGE_BYTES) {
        // Only a panel's copy and the replicas of other ranks' tiles must be in memory, beside the budget.
        let panels = 4.0 * footprint.whole_bytes(long, short.min(footprint.tile));
        let records = long * short / footprint.tile.powi(2) / ranks * TILE_RECORD_BYTES;
        data = data.min(disk.budget_bytes as f64 + workspace.min(panels) + records + vectors);
    }
    // A small system neither fills the runtime's caches nor keeps many workers busy.
    data + (FIXED_BYTES + workers * WORKER_BYTES).min(LEAST_BYTES + 4.0 * data)
}

impl System<'_> {
    /// What the most demanding of the methods that may be tried holds beside the matrices.
    fn workspace_bytes(&self, footprint: Footprint, workers: f64) -> f64 {
        let long = self.long() as f64;
        let short = self.short() as f64;
        let sides = self.sides() as f64;
        let tile = footprint.tile;
        let width = short.min(tile);
        let group = GROUP_TILES as f64;
        let grid_rows = footprint.grid.rows as f64;
        let is_spread = footprint.grid.size() > 1;

        let tile_rows = (long / tile).ceil();
        let tiles = tile_rows * ((short / tile).ceil() + (sides / tile).ceil());
        let busy = workers.min(tiles);
        let one_tile = footprint.tile_bytes(long.min(tile), short.max(sides).min(tile));
        let panel = footprint.whole_bytes((tile_rows / grid_rows).ceil() * tile.min(long), width);
        // Two steps' worth of packed tiles; and as much again of replicas, with the rows that they meet.
        let mut operands = 0.0;
        if short > tile || sides >= crate::kernels::NARROW as f64 {
            operands += 2.0 * panel;
        }
        if footprint.grid.cols > 1 {
            operands += 2.0 * panel;
        }
        if is_spread {
            let row =
                footprint.whole_bytes(width, (short + sides) / footprint.grid.cols as f64 + width);
            operands += 4.0 * row + 2.0 * group * one_tile;
        }
        let products = operands + 2.0 * busy * one_tile;

        let lu = {
            // A panel is factored in a copy, on one rank, which first receives the others' tiles.
            let copies = if is_spread { 3.0 } else { 2.0 };
            copies * footprint.whole_bytes(long, width)
        };
        let qr = {
            let groups = (tile_rows / grid_rows / (group - 1.0)).ceil() + 2.0 + grid_rows.log2();
            let rows = if tile_rows > 1.0 { groups.ceil() * grid_rows * tile } else { long };
            let stacked = footprint.whole_bytes(long.min(group * tile), width);
            let panels = workers.min((tile_rows / group).ceil() + 1.0);
            // A group's reflectors are packed twice over, as they are and as their adjoint.
            let packed = if short > tile || sides > tile { 2.0 } else { 0.0 };
            footprint.share_bytes(rows, short) + (panels + packed) * stacked + 4.0 * busy * one_tile
        };
        let is_definite = matches!(self.matrix, Source::Sample(crate::Sample::PositiveDefinite(_)));
        products
            + match self.method {
                _ if long > short => qr,
                Some(Method::Cholesky) => 0.0,
                None if is_definite => 0.0,
                Some(Method::Lu) => lu,
                Some(Method::Qr) => qr,
                None => lu + qr,
            }
    }
}
