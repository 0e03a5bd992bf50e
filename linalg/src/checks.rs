//! Checks on a problem, its factors and its solution. Each opens scopes of its own, on every rank.
#![forbid(unsafe_code)]

use std::sync::{Mutex, PoisonError};

use crate::entries::column_sizes;
use crate::norm::larger;
use crate::task::TaskSpec;
use crate::{Backend, Error, Home, Kernels, Norm, Op, Scalar, TiledMatrix, gemm, norm};

/// `‖b − Ax‖∞ / (n ε (‖A‖∞ ‖x‖∞ + ‖b‖∞))` for the worst column, where `A` is `op(a)` and `n` its longer
/// side. A stable solver stays under 16. For a tall `A` the numerator is `‖Aᴴ (b − Ax)‖∞ / ‖A‖₁`.
///
/// The result is NaN if a norm overflows. `b` is overwritten. `x` may have more rows than `A` has
/// columns.
///
/// # Errors
/// If the sizes do not fit, the memory cannot be had, or a rank is lost.
pub fn residual<'a, T: Scalar>(
    home: impl Into<Home<'a>>,
    (op, a): (Op, &mut TiledMatrix<T>),
    x: &mut TiledMatrix<T>,
    b: &mut TiledMatrix<T>,
) -> Result<f64, Error> {
    let home = Home { grid: a.grid, ..home.into() };
    let (rows, cols) = op.apply((a.rows(), a.cols()));
    // faer's kernels share no products with the automatic kernels whose result they judge.
    let kernels = Kernels::new(Backend::Faer, a.tile_size())?;
    let size_x = column_sizes(home, x, cols)?;
    let size_b = column_sizes(home, b, rows)?;
    let stored = norms(home, a)?;
    let norms =
        if op == Op::Plain { stored } else { Norms { one: stored.infinity, infinity: stored.one } };
    add_product(home, kernels, -1.0, (op, a), x, b)?;
    let errors = if rows > cols {
        b.change(home, |_, _, value| T::from_complex(value.to_complex() / norms.one))?;
        let mut normal = TiledMatrix::zeros(home, cols, b.cols(), b.tile_size())?;
        let back = if op == Op::Plain { Op::Adjoint } else { Op::Plain };
        add_product(home, kernels, 1.0, (back, a), b, &mut normal)?;
        column_sizes(home, &normal, cols)?
    } else {
        column_sizes(home, b, rows)?
    };
    // The error is divided in two steps, so that tiny entries do not underflow.
    let scaled = |(col, &error): (usize, &f64)| {
        let scale = norms.infinity * size_x[col] + size_b[col];
        match error {
            _ if !scale.is_finite() => f64::NAN,
            0.0 => 0.0,
            _ => error / scale / (rows.max(cols) as f64 * T::EPSILON),
        }
    };
    Ok(errors.iter().enumerate().map(scaled).fold(0.0, larger))
}

/// `b += alpha op(a) x`, where `x` may have more rows than are needed.
pub(crate) fn add_product<T: Scalar>(
    home: Home<'_>,
    kernels: Kernels<T>,
    alpha: f64,
    (op, a): (Op, &mut TiledMatrix<T>),
    x: &mut TiledMatrix<T>,
    b: &mut TiledMatrix<T>,
) -> Result<(), Error> {
    let (_, terms) = op.apply((a.rows(), a.cols()));
    home.scope(|s, _| {
        let x = x.lend(s);
        let x = x.corner(terms.min(x.rows()), x.cols());
        let alpha = T::from_f64(alpha);
        gemm(kernels, alpha, (op, &a.lend(s)), (Op::Plain, &x), T::from_f64(1.0), &b.lend(s))
    })
}

/// The largest sums of magnitudes in a column, and in a row.
#[derive(Clone, Copy)]
pub(crate) struct Norms {
    pub(crate) one: f64,
    pub(crate) infinity: f64,
}

pub(crate) fn norms<T: Scalar>(home: Home<'_>, a: &mut TiledMatrix<T>) -> Result<Norms, Error> {
    home.scope(|s, _| {
        let a = a.lend(s);
        let one = norm(Norm::One, &a)?;
        let infinity = norm(Norm::Infinity, &a)?;
        Ok(Norms { one: one.wait()?, infinity: infinity.wait()? })
    })
}

/// The magnitudes on the diagonal.
pub(crate) fn diagonal<T: Scalar>(home: Home<'_>, a: &TiledMatrix<T>) -> Result<Vec<f64>, Error> {
    home.combine(a.own_diagonal_sizes(), larger)
}

/// The row and column of an entry that is infinite or NaN.
pub(crate) fn non_finite<T: Scalar>(
    home: Home<'_>,
    a: &TiledMatrix<T>,
) -> Result<Option<[usize; 2]>, Error> {
    let own = a
        .entries()
        .filter(|(_, value)| !value.to_complex().is_finite())
        .map(|((row, col), _)| [row, col]);
    Ok(home.all_gather(Vec::from_iter(own.min()))?.into_iter().flatten().min())
}

/// Folds each row of a square matrix up to the diagonal with `merge`, from zero. `term` makes a
/// number of an entry's row, its column, its value, and the value of its mirror image.
fn fold_mirrored<T: Scalar>(
    home: Home<'_>,
    a: &mut TiledMatrix<T>,
    term: impl Fn(usize, usize, T, T) -> f64 + Sync,
    merge: fn(f64, f64) -> f64,
) -> Result<Vec<f64>, Error> {
    let layout = a.layout;
    let all = Mutex::new(vec![0.0; a.rows()]);
    home.scope(|s, _| {
        let a = a.lend(s);
        let throttle = s.memory_throttle(0);
        let all = &all;
        let term = &term;
        let pairs: std::collections::BTreeSet<_> =
            a.own_tiles().map(|(i, j)| (i.max(j), i.min(j))).collect();
        for (i, j) in pairs {
            if throttle.wait().is_break() {
                break;
            }
            let reads = vec![a.handle((i, j)), a.handle((j, i))];
            let rank = a.owner((i, j));
            s.submit_on_tiles(
                TaskSpec { name: "check", rank, reads, ..TaskSpec::default() },
                move |views| {
                    let below = layout.view((i, j), views.reads[0]);
                    let above = layout.view((j, i), views.reads[1]);
                    // `row` and `col` count in the whole matrix, and `r` and `c` in the tile `below`.
                    let mut own = Vec::with_capacity(below.rows);
                    for (r, row) in layout.rows_of(i).enumerate() {
                        let cols = layout.cols_of(j).take_while(|&col| col <= row);
                        let mut folded = 0.0;
                        for (c, (col, &image)) in cols.zip(above.column(r)).enumerate() {
                            let value = below.at(r, c);
                            folded = merge(folded, term(row, col, value, image));
                        }
                        own.push(folded);
                    }
                    let mut all = all.lock().unwrap_or_else(PoisonError::into_inner);
                    for (all, own) in all[layout.rows_of(i)].iter_mut().zip(own) {
                        *all = merge(*all, own);
                    }
                },
            );
            a.release((j, i));
        }
        Ok(())
    })?;
    home.combine(all.into_inner().unwrap_or_else(PoisonError::into_inner), merge)
}

/// The row and column of an entry that differs from its mirror image's conjugate by more than
/// rounding. Rounding is 64 ε of the larger of the entry and the geometric mean of its two
/// `diagonal` entries, which is the scale on which Cholesky's own errors fall.
pub(crate) fn asymmetry<T: Scalar>(
    home: Home<'_>,
    a: &mut TiledMatrix<T>,
    diagonal: &[f64],
) -> Result<Option<(usize, usize)>, Error> {
    let roots: Vec<_> = diagonal.iter().map(|entry| entry.sqrt()).collect();
    // An entry that differs gives its column from one, so that zero can mean that none does.
    let differs = |row: usize, col: usize, below: T, above: T| {
        let scale = below.magnitude().max(roots[row] * roots[col]);
        if (below - above.conjugate()).magnitude() > 64.0 * T::EPSILON * scale {
            col as f64 + 1.0
        } else {
            0.0
        }
    };
    let ends = fold_mirrored(home, a, differs, f64::max)?;
    Ok(ends
        .into_iter()
        .enumerate()
        .find(|(_, end)| *end > 0.0)
        .map(|(row, end)| (row, end as usize - 1)))
}

/// For each pivot of an LU factorisation, the size of what was subtracted to give it. Unlike the size
/// of its column, that size does not change when a row or a column is scaled.
pub(crate) fn cancelled<T: Scalar>(
    home: Home<'_>,
    lu: &mut TiledMatrix<T>,
) -> Result<Vec<f64>, Error> {
    fold_mirrored(
        home,
        lu,
        |row, col, l, u| if row == col { 0.0 } else { l.magnitude() * u.magnitude() },
        |a, b| a + b,
    )
}
