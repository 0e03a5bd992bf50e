//! Checks on a problem and its solution. They use plain loops in `f64`, and so share no code with
//! the kernels that they judge.
#![forbid(unsafe_code)]

use neardag::Runtime;

use crate::{Error, Scalar, TiledMatrix};

/// The product `a x`.
///
/// # Errors
/// If the sizes do not fit, or as [`TiledMatrix::zeros`].
pub fn multiply<T: Scalar>(
    rt: &Runtime,
    a: &TiledMatrix<T>,
    x: &TiledMatrix<T>,
) -> Result<TiledMatrix<T>, Error> {
    let product = product(rt, a, x, |a| a)?;
    TiledMatrix::from_fn(rt, a.rows(), x.cols(), a.tile_size(), |i, j| T::from_f64(product[(i, j)]))
}

/// The product of `x` and the matrix whose entries are `entry` of those of `a`.
fn product<T: Scalar, X: Scalar>(
    rt: &Runtime,
    a: &TiledMatrix<T>,
    x: &TiledMatrix<X>,
    entry: impl Fn(f64) -> f64 + Sync,
) -> Result<TiledMatrix<f64>, Error> {
    if a.cols() != x.rows() {
        let sizes = format!("{} x {} by {} x {}", a.rows(), a.cols(), x.rows(), x.cols());
        return Err(Error::Shape(format!("cannot multiply {sizes}")));
    }
    let mut result = TiledMatrix::zeros(rt, a.rows(), x.cols(), a.tile_size())?;
    let layout = result.layout;
    result.fill(rt, |i, j, sums| {
        let rows = layout.rows_of(i).len();
        for k in 0..a.layout.tile_cols {
            for (sums, col) in sums.chunks_mut(rows).zip(layout.cols_of(j)) {
                for (column, inner) in a.tile(i, k).chunks(rows).zip(a.layout.cols_of(k)) {
                    let factor = x[(inner, col)].into();
                    sums.iter_mut()
                        .zip(column)
                        .for_each(|(sum, &a)| *sum += entry(a.into()) * factor);
                }
            }
        }
    })?;
    Ok(result)
}

/// The largest magnitude, or NaN if there is one.
fn largest(values: impl Iterator<Item = f64>) -> f64 {
    values.map(f64::abs).max_by(f64::total_cmp).unwrap_or(0.0)
}

/// `‖b − Ax‖∞ / (n ε (‖A‖∞ ‖x‖∞ + ‖b‖∞))`, for the worst column. A stable solver stays under 16.
///
/// # Errors
/// If the sizes do not fit, or the memory cannot be had.
pub fn residual<T: Scalar>(
    rt: &Runtime,
    a: &TiledMatrix<T>,
    x: &TiledMatrix<T>,
    b: &TiledMatrix<T>,
) -> Result<f64, Error> {
    let (rows, n) = (a.rows(), a.cols());
    if (b.rows(), b.cols()) != (rows, x.cols()) {
        let sizes = format!("{} x {}, not {rows} x {}", b.rows(), b.cols(), x.cols());
        return Err(Error::Shape(format!("the right-hand side is {sizes}")));
    }
    let ones = TiledMatrix::from_fn(rt, n, 1, a.tile_size(), |_, _| 1.0)?;
    let (ax, row_sums) = (product(rt, a, x, |a| a)?, product(rt, a, &ones, f64::abs)?);
    let norm_a = largest((0..rows).map(|i| row_sums[(i, 0)]));
    Ok(largest((0..b.cols()).map(|j| {
        let error = largest((0..rows).map(|i| b[(i, j)].into() - ax[(i, j)]));
        let norm = |m: &TiledMatrix<T>| largest((0..m.rows()).map(|i| m[(i, j)].into()));
        // Divided in two steps, so that tiny entries do not underflow.
        if error == 0.0 {
            0.0
        } else {
            error / (norm_a * norm(x) + norm(b)) / (n as f64 * T::EPSILON)
        }
    })))
}

/// An entry below the diagonal that differs from its mirror image by more than rounding, as
/// `(row, column)` from zero. Rounding here is 64 ε of the larger of the entry and the geometric
/// mean of its two diagonal entries, which is the scale on which Cholesky's own errors fall.
///
/// # Panics
/// If `a` is not square.
pub fn asymmetry<T: Scalar>(a: &TiledMatrix<T>) -> Option<(usize, usize)> {
    assert_eq!(a.rows(), a.cols(), "only a square matrix can be symmetric");
    let layout = a.layout;
    let roots: Vec<f64> = (0..a.rows()).map(|i| a[(i, i)].into().abs().sqrt()).collect();
    let mut tiles = (0..layout.tile_cols).flat_map(|j| (j..layout.tile_rows).map(move |i| (i, j)));
    tiles.find_map(|(i, j)| {
        let (rows, cols, lower, upper) =
            (layout.rows_of(i), layout.cols_of(j), a.tile(i, j), a.tile(j, i));
        let mut entries = cols.clone().flat_map(|col| rows.clone().map(move |row| (row, col)));
        entries.find(|&(row, col)| {
            let (r, c) = (row - rows.start, col - cols.start);
            let (below, above) =
                (lower[c * rows.len() + r].into(), upper[r * cols.len() + c].into());
            (below - above).abs() > 64.0 * T::EPSILON * below.abs().max(roots[row] * roots[col])
        })
    })
}
