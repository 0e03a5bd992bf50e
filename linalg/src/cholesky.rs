//! The Cholesky factorisation, and solving with it.
#![forbid(unsafe_code)]

use std::ops::Range;

use neardag::Scope;

use crate::kernels::Op::{Plain, Transposed};
use crate::kernels::{Op, Side};
use crate::matrix::Layout;
use crate::{Error, Kernels, Scalar, TiledMatrix, Tiles};

/// A tile size for a matrix of `order` on `workers` workers.
///
/// Large tiles run the kernels fastest, but the workers need enough of them to stay busy through
/// the last steps. So this aims at `7 √workers` tiles a side, in multiples of 16 from 64 to 480,
/// and evens them out so that the last is not a sliver. It avoids multiples of 128, whose columns
/// fall in the same cache sets.
pub fn automatic_tile(order: usize, workers: usize) -> usize {
    let aim = (order as f64 / (7.0 * (workers.max(1) as f64).sqrt())).clamp(64.0, 480.0);
    let tiles = (order as f64 / aim).ceil().max(1.0) as usize;
    let tile = order.div_ceil(tiles).next_multiple_of(16);
    (tile + if tile.is_multiple_of(128) { 16 } else { 0 }).min(order).max(1)
}

/// How many tasks [`cholesky`] submits for a matrix of `tiles` tiles a side.
pub fn cholesky_tasks(tiles: u64) -> u64 {
    tiles * (tiles + 1) * (tiles + 2) / 6
}

/// Submits the factorisation `A = L Lᵀ` of a symmetric positive definite matrix.
///
/// Only the lower triangle of `a` is read, and `L` replaces it. For given kernels and tile size,
/// the factor is the same bit for bit on any number of workers.
///
/// # Errors
/// If `a` is not square. If it is not positive definite, a task fails with
/// [`Error::NotPositiveDefinite`], and so fails its section or the scope.
pub fn cholesky<'s, T: Scalar>(
    s: &'s Scope<'s, '_>,
    kernels: Kernels<T>,
    a: &Tiles<'s, T>,
) -> Result<(), Error> {
    let (layout, tiles) = (a.layout, begin(s, kernels, a.layout)?);
    // Tiles are finished column by column, so that each one's updates form a chain that keeps it
    // in cache. The critical path runs through each column's last updates and its solves, and the
    // earlier the column and the nearer the diagonal, the longer the path ahead.
    for j in 0..tiles {
        for i in j..tiles {
            if s.has_failed() {
                return Ok(());
            }
            let (rows, target) = (layout.rows_of(i).len(), a.tile(i, j).write());
            let urgency = (2 * tiles - i - j) as i64;
            for k in 0..j {
                let priority = if k + 1 == j { urgency } else { 0 };
                let (left, right) = (a.tile(i, k).read(), a.tile(j, k).read());
                if i == j {
                    let task = s.task("syrk").priority(priority);
                    task.submit((left, target), move |(left, c)| kernels.syrk(rows, left, c));
                } else {
                    s.task("gemm").priority(priority).submit(
                        (left, right, target),
                        move |(l, r, c)| {
                            kernels.gemm(rows, (Plain, l), (Transposed, r), c);
                        },
                    );
                }
            }
            if i == j {
                let first = layout.rows_of(i).start;
                s.task("potrf").priority(urgency).try_submit(target, move |c| {
                    kernels
                        .potrf(rows, c)
                        .map_err(|row| Error::NotPositiveDefinite { row: first + row })
                });
            } else {
                s.task("trsm").priority(urgency).submit(
                    (a.tile(j, j).read(), target),
                    move |(l, c)| {
                        kernels.trsm(Side::Right, rows, (Transposed, l), c);
                    },
                );
            }
        }
    }
    Ok(())
}

/// Submits the solution of `L Lᵀ X = B`, where `l` comes from [`cholesky`]. `X` replaces `b`.
///
/// The forward sweep starts as soon as the first column of `L` is there.
///
/// # Errors
/// If `l` is not square, or `b` has other rows or another tile size.
pub fn cholesky_solve<'s, T: Scalar>(
    s: &'s Scope<'s, '_>,
    kernels: Kernels<T>,
    l: &Tiles<'s, T>,
    b: &Tiles<'s, T>,
) -> Result<(), Error> {
    let layout = l.layout;
    for (op, k, rest) in sweeps(s, kernels, layout, b.layout)? {
        for j in 0..b.tile_cols() {
            let (rows, solved) = (layout.rows_of(k).len(), b.tile(k, j));
            let task = s.task("solve trsm").priority(1);
            task.submit((l.tile(k, k).read(), solved.write()), move |(l, b)| {
                kernels.trsm(Side::Left, rows, (op, l), b);
            });
            for i in rest.clone() {
                let (rows, factor) = (layout.rows_of(i).len(), l.tile(i.max(k), i.min(k)));
                let task = s.task("solve gemm").priority((i.abs_diff(k) == 1).into());
                task.submit(
                    (factor.read(), solved.read(), b.tile(i, j).write()),
                    move |(l, x, b)| {
                        kernels.gemm(rows, (op, l), (Plain, x), b);
                    },
                );
            }
        }
    }
    Ok(())
}

/// Checks a solve, and gives each step's form of `L`, its row of tiles, and the rows that it updates.
pub(crate) fn sweeps<T: Scalar>(
    s: &Scope<'_, '_>,
    kernels: Kernels<T>,
    l: Layout,
    b: Layout,
) -> Result<impl Iterator<Item = (Op, usize, Range<usize>)> + use<T>, Error> {
    let tiles = begin(s, kernels, l)?;
    if (b.rows, b.tile) != (l.rows, l.tile) {
        return Err(Error::Shape(format!(
            "the matrix has {} rows in tiles of {}, but the right-hand side has {} in tiles of {}",
            l.rows, l.tile, b.rows, b.tile
        )));
    }
    let forward = (0..tiles).map(move |k| (Plain, k, k + 1..tiles));
    Ok(forward.chain((0..tiles).rev().map(|k| (Transposed, k, 0..k))))
}

/// Readies the scope for `kernels`, and returns the tiles a side of a square matrix.
pub(crate) fn begin<T: Scalar>(
    s: &Scope<'_, '_>,
    kernels: Kernels<T>,
    layout: Layout,
) -> Result<usize, Error> {
    let Layout { rows, cols, .. } = layout;
    if rows != cols {
        return Err(Error::Shape(format!("Cholesky needs a square matrix, not {rows} x {cols}")));
    }
    if kernels.use_openblas() {
        // It may have been loaded since the scope opened.
        s.limit_blas_threads();
    }
    Ok(layout.tile_rows)
}

/// The natural logarithm of the determinant of `L Lᵀ`, where `l` comes from [`cholesky`].
pub fn log_determinant<T: Scalar>(l: &TiledMatrix<T>) -> f64 {
    2.0 * (0..l.rows().min(l.cols())).map(|i| l[(i, i)].into().ln()).sum::<f64>()
}
