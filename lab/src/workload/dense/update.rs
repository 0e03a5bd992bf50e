//! The update of the trailing matrix in one step of Cholesky or LU. Each tile of the step's column is packed once on
//! each rank, and one task updates a run of tiles below each other.

use rustc_hash::FxHashMap;

use super::matrix::Matrix;
use crate::workload::program::Handle;
use crate::workload::recipe::Routine;

const LONGEST_RUN: usize = 8;
/// Runs are shortened until each worker gets this many tasks.
const TASKS_PER_WORKER: usize = 6;

/// Submits step `k`'s update, whose operands every rank has. It is of about so many `tiles` in all.
pub(super) fn submit(a: &mut Matrix, k: usize, tiles: usize) {
    let packs = a.dense.packs;
    let is_lower = a.dense.routine != Routine::Lu;
    let longest = if packs {
        (tiles / a.ranks() / (TASKS_PER_WORKER * a.workers)).clamp(1, LONGEST_RUN)
    } else {
        1
    };
    // By rank and row.
    let mut packed = FxHashMap::<_, Handle>::default();
    for j in k + 1..a.tiles {
        let top = if is_lower { j } else { k + 1 };
        let right = a.tile(if is_lower { (j, k) } else { (k, j) });
        for first in (top..a.tiles).take(a.grid_rows) {
            let rank = a.owner((first, j));
            let rows: Vec<_> = a.rows_like(first).collect();
            for run in rows.chunks(longest) {
                let mut left = |i| {
                    if packs {
                        *packed.entry((rank, i)).or_insert_with(|| pack(a, rank, i, k))
                    } else {
                        a.tile((i, k))
                    }
                };
                let mut reads: Vec<_> = run.iter().map(|&i| left(i)).chain([right]).collect();
                reads.dedup();
                // Only half of a tile on the diagonal is updated.
                let height =
                    |&i: &usize| if is_lower && i == j { a.side(i) } else { 2.0 * a.side(i) };
                let flops = run.iter().map(height).sum::<f64>() * a.side(j) * a.side(k);
                let name = if is_lower && run == [j] { "syrk" } else { "gemm" };
                let work = a.computing(name, flops, a.priority(k, j == k + 1));
                a.submit(work, rank, &reads, &a.column(run.iter().copied(), j));
            }
        }
    }
}

fn pack(a: &mut Matrix, rank: u32, i: usize, k: usize) -> Handle {
    let bytes = a.bytes((i, k));
    let packed = a.program.scratch(rank, bytes);
    a.submit(
        a.copying("pack", bytes as f64, a.priority(k, true)),
        rank,
        &[a.tile((i, k))],
        &[packed],
    );
    packed
}
