//! QR, whose panels are reduced along a tree: each rank's tiles in groups, and then the ranks in pairs.

use super::matrix::{Matrix, VALUE_BYTES};
use crate::Error;

/// A rank reduces this many of its tiles at once.
const GROUP_TILES: usize = 16;

pub(super) fn factor(a: &mut Matrix) -> Result<(), Error> {
    for k in 0..a.tiles {
        let firsts: Vec<_> = (k..a.tiles).take(a.grid_rows).collect();
        for &first in &firsts {
            let own: Vec<_> = a.rows_like(first).collect();
            for group in own.chunks(GROUP_TILES) {
                reduce(a, k, group);
            }
            merge(a, k, own.into_iter().step_by(GROUP_TILES).collect(), GROUP_TILES);
        }
        merge(a, k, firsts, 2);
        a.program.check_size()?;
    }
    Ok(())
}

/// Reduces the triangles in `rows` to the first, level by level, in groups of `size`.
fn merge(a: &mut Matrix, k: usize, mut rows: Vec<usize>, size: usize) {
    while rows.len() > 1 {
        for group in rows.chunks(size).filter(|group| group.len() > 1) {
            reduce(a, k, group);
        }
        rows = rows.into_iter().step_by(size).collect();
    }
}

/// Factors one group of the `k`th column, and applies its reflectors to the columns on the right.
fn reduce(a: &mut Matrix, k: usize, rows: &[usize]) {
    let top = rows[0];
    let width = a.side(k);
    let height: f64 = rows.iter().map(|&i| a.side(i)).sum();
    let bytes = f64::from(a.dense.tile) * width * VALUE_BYTES as f64;
    let reflector = a.program.datum(a.owner((top, k)), bytes as u64);
    let panel = a.column(rows.iter().copied(), k);
    // The factorisation takes two thirds of this, and the reflectors' triangle the rest.
    let flops = (3.0 * height - width).max(height) * width * width;
    let writes = [&panel[..], &[reflector]].concat();
    a.submit(a.computing("geqrt", flops, a.priority(k, true)), a.owner((top, k)), &[], &writes);

    a.throttle(false);
    let shared = [&panel[1..], &[reflector]].concat();
    for &handle in &shared {
        a.share(handle, (k + 1..a.tiles).take(a.grid_cols).map(|j| (top, j)));
    }
    let reads = [&[reflector], &panel[1..]].concat();
    let is_in_one_grid_row = rows.iter().all(|i| i % a.grid_rows == top % a.grid_rows);
    // For each column of the grid, what its rank has packed for several tasks to share.
    let mut packed = vec![None; a.grid_cols];
    for j in k + 1..a.tiles {
        let rank = a.owner((top, j));
        let priority = a.priority(k, j == k + 1);
        let own = &mut packed[j % a.grid_cols];
        if own.is_none() && a.dense.packs && is_in_one_grid_row && j + a.grid_cols < a.tiles {
            let bytes = (2.0 * height + width) * width * VALUE_BYTES as f64;
            let scratch = *own.insert(a.program.scratch(rank, bytes as u64));
            a.submit(a.copying("pack", bytes, priority), rank, &reads, &[scratch]);
        }
        let work = a.computing("apply", 4.0 * height * width * a.side(j), priority);
        let reads = if own.is_some() { own.as_slice() } else { &reads };
        a.submit(work, rank, reads, &a.column(rows.iter().copied(), j));
    }
    for handle in shared {
        a.program.release(handle);
    }
}
