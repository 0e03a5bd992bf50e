//! Cholesky's two orders of submission.

use super::matrix::{Matrix, Work};
use super::update;
use crate::Error;

fn factoring(a: &Matrix, k: usize, priority: usize) -> Work {
    a.computing("potrf", a.side(k) * a.side(k) * a.side(k) / 3.0, priority)
}

fn solving(a: &Matrix, i: usize, k: usize, priority: usize) -> Work {
    a.computing("trsm", a.side(i) * a.side(k) * a.side(k), priority)
}

pub(super) fn right_looking(a: &mut Matrix) -> Result<(), Error> {
    let tiles = a.tiles;
    for k in 0..tiles {
        let diagonal = a.tile((k, k));
        let priority = a.priority(k, true);
        a.submit_on(factoring(a, k, priority), &[], (k, k));
        a.share(diagonal, (k + 1..tiles).take(a.grid_rows).map(|i| (i, k)));
        for i in k + 1..tiles {
            a.submit_on(solving(a, i, k, priority), &[diagonal], (i, k));
        }
        a.program.release(diagonal);
        a.throttle(true);
        // Tile (i, k) updates row i of the rest, and column i.
        for i in k + 1..tiles {
            let along = (k + 1..=i).take(a.grid_cols).map(|j| (i, j));
            let below = (i + 1..tiles).take(a.grid_rows - 1).map(|below| (below, i));
            a.share(a.tile((i, k)), along.chain(below).chain([(i, i)]));
        }
        update::submit(a, k, (tiles - k).pow(2) / 2);
        for i in k + 1..tiles {
            a.program.release(a.tile((i, k)));
        }
        a.program.check_size()?;
    }
    Ok(())
}

/// Tiles are finished column by column. Only the last update of each is urgent.
pub(super) fn left_looking(a: &mut Matrix) {
    for j in 0..a.tiles {
        for i in j..a.tiles {
            let urgency = 2 * a.tiles - i - j;
            for k in 0..j {
                let priority = if k + 1 == j { urgency } else { 0 };
                let flops = a.side(i) * a.side(j) * a.side(k);
                let operands = [a.tile((i, k)), a.tile((j, k))];
                if i == j {
                    a.submit_on(a.computing("syrk", flops, priority), &operands[..1], (i, j));
                } else {
                    a.submit_on(a.computing("gemm", 2.0 * flops, priority), &operands, (i, j));
                }
            }
            if i == j {
                a.submit_on(factoring(a, j, urgency), &[], (j, j));
            } else {
                a.submit_on(solving(a, i, j, urgency), &[a.tile((j, j))], (i, j));
            }
        }
    }
}
