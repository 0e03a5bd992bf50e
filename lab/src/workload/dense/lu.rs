//! LU with partial pivoting. Pivot rows are taken to lie evenly among the ranks of a column.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::matrix::{Matrix, VALUE_BYTES};
use super::update;
use crate::Error;
use crate::workload::program::Handle;

#[derive(Default)]
struct Swaps {
    /// By step and rank, that rank's copy of the pivots.
    pivots: Vec<Vec<Handle>>,
    /// By column of tiles and rank, the pivot rows that the rank lends to the owner of the top tile.
    lent_rows: FxHashMap<(usize, u32), Handle>,
}

pub(super) fn factor(a: &mut Matrix) -> Result<(), Error> {
    let tiles = a.tiles;
    let mut swaps = Swaps::default();
    for k in 0..tiles {
        swaps.pivots.push(factor_panel(a, k));
        a.throttle(true);
        for j in k + 1..tiles {
            swaps.apply(a, k..k + 1, j, a.priority(k, j == k + 1));
        }
        let diagonal = a.tile((k, k));
        a.share(diagonal, (k + 1..tiles).take(a.grid_cols).map(|j| (k, j)));
        for j in k + 1..tiles {
            let flops = a.side(k) * a.side(k) * a.side(j);
            a.submit_on(a.computing("trsm", flops, a.priority(k, j == k + 1)), &[diagonal], (k, j));
        }
        a.program.release(diagonal);
        let rest = k + 1..tiles;
        for i in rest.clone() {
            a.share(a.tile((i, k)), rest.clone().take(a.grid_cols).map(|j| (i, j)));
        }
        for j in rest.clone() {
            a.share(a.tile((k, j)), rest.clone().take(a.grid_rows).map(|i| (i, j)));
        }
        update::submit(a, k, rest.len().pow(2));
        for at in rest.clone().map(|j| (k, j)).chain(rest.map(|i| (i, k))) {
            a.program.release(a.tile(at));
        }
        a.program.check_size()?;
    }
    // The swaps to the left of each panel come last. With nobody to exchange rows with, one task takes all of a column's.
    for j in 0..tiles - 1 {
        if a.grid_rows == 1 {
            swaps.apply(a, j + 1..tiles, j, 0);
        } else {
            (j + 1..tiles).for_each(|k| swaps.apply(a, k..k + 1, j, 0));
        }
        a.program.check_size()?;
    }
    Ok(())
}

/// One task factors the whole column. Returns each rank's copy of its pivots.
fn factor_panel(a: &mut Matrix, k: usize) -> Vec<Handle> {
    let priority = a.priority(k, true);
    let pivot_bytes = a.side(k) as u64 * size_of::<usize>() as u64;
    let chosen = a.program.datum(a.owner((k, k)), pivot_bytes);
    let height: f64 = (k..a.tiles).map(|i| a.side(i)).sum();
    let flops = (height - a.side(k) / 3.0) * a.side(k) * a.side(k);
    let writes = [a.column(k..a.tiles, k), vec![chosen]].concat();
    a.submit(a.computing("getrf", flops, priority), a.owner((k, k)), &[], &writes);
    a.program.broadcast(chosen);
    let ranks = 0..a.ranks() as u32;
    let copy_on = |rank| {
        let own = a.program.datum(rank, pivot_bytes);
        a.submit(a.copying("pivots", pivot_bytes as f64, priority), rank, &[chosen], &[own]);
        own
    };
    let copies = ranks.map(copy_on).collect();
    a.program.release(chosen);
    copies
}

impl Swaps {
    /// Applies the swaps of some steps to the `j`th column of tiles.
    fn apply(&mut self, a: &mut Matrix, steps: Range<usize>, j: usize, priority: usize) {
        let k = steps.start;
        let pivots_on =
            |rank: u32| self.pivots[steps.clone()].iter().map(move |all| all[rank as usize]);
        let row_bytes = a.side(j) * VALUE_BYTES as f64;
        let lent_bytes = row_bytes * f64::from(a.dense.tile) / a.grid_rows as f64;
        // For each other rank in this column of the grid: the rank, its tiles, and its pivot rows.
        let mut others = Vec::new();
        for first in (k + 1..a.tiles).take(a.grid_rows - 1) {
            let rank = a.owner((first, j));
            let lent = *self
                .lent_rows
                .entry((j, rank))
                .or_insert_with(|| a.program.datum(rank, lent_bytes as u64));
            others.push((rank, a.column(a.rows_like(first), j), lent));
        }
        for (rank, tiles, lent) in &others {
            let reads: Vec<_> = tiles.iter().copied().chain(pivots_on(*rank)).collect();
            a.submit(a.copying("pick rows", lent_bytes, priority), *rank, &reads, &[*lent]);
        }
        let top = a.owner((k, j));
        let swapped_bytes = 2.0 * row_bytes * steps.clone().map(|step| a.side(step)).sum::<f64>();
        let mut writes = a.column(a.rows_like(k), j);
        writes.extend(others.iter().map(|&(.., lent)| lent));
        let pivots: Vec<_> = pivots_on(top).collect();
        a.submit(a.copying("swap rows", swapped_bytes, priority), top, &pivots, &writes);
        for (rank, mut writes, lent) in others {
            writes.push(lent);
            let pivots: Vec<_> = pivots_on(rank).collect();
            a.submit(a.copying("put rows", lent_bytes, priority), rank, &pivots, &writes);
        }
    }
}
