//! The LU factorisation, and solving with it. docs/linear-algebra.md describes a step.
#![forbid(unsafe_code)]

mod panel;
mod pivots;
mod swap;
mod tournament;

pub use self::pivots::{LentPivots, Pivots};

pub(crate) use self::panel::ZeroPivot;
use self::panel::factor_panel;
use self::swap::swap_rows;
pub(crate) use self::swap::undo_swaps;
use crate::kernels::Equation;
use crate::tiles::Operands;
use crate::triangular::solve_line;
use crate::update::{LookAhead, Update, critical_priority, trailing_priority};
use crate::{Error, Kernels, Op, Scalar, Side, Tiles, trsm};

/// How the pivot rows of a column of tiles are chosen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pivoting {
    /// Each pivot is the largest entry in its column, as in LAPACK. One task does the whole column
    /// of tiles, with the help of any workers that are idle.
    #[default]
    Partial,
    /// Groups of tiles propose rows, and the proposals meet along a tree. That runs in parallel and
    /// moves less, and is nearly as stable in practice.
    Tournament,
}

/// Submits the factorisation `P A = L U` of a matrix of any shape. `L`, without its unit diagonal, and
/// `U` replace `a`.
///
/// # Errors
/// If the pivots were made for another matrix. If a pivot is exactly zero, a task fails with
/// [`Error::Singular`], and so fails its section or the scope.
pub fn lu<'s, T: Scalar>(
    kernels: Kernels<T>,
    pivoting: Pivoting,
    a: &Tiles<'s, T>,
    pivots: &LentPivots<'s>,
) -> Result<(), Error> {
    factor(kernels, pivoting, ZeroPivot::Fails, a, pivots)
}

/// Does the work of [`lu`].
pub(crate) fn factor<'s, T: Scalar>(
    kernels: Kernels<T>,
    pivoting: Pivoting,
    zero_pivot: ZeroPivot,
    a: &Tiles<'s, T>,
    pivots: &LentPivots<'s>,
) -> Result<(), Error> {
    a.begin(kernels, &[])?;
    pivots.check(a)?;
    let steps = a.layout.steps();
    let throttle = a.throttle(Operands::Packed);
    let rows = a.tile_rows();
    let cols = a.tile_cols();
    let proposals = a.site.payloads("pivots");
    let swapped = a.site.payloads("pivot rows");
    for k in 0..steps {
        let urgency =
            |j| if j <= k + 1 { critical_priority(steps, k) } else { trailing_priority(steps, k) };
        if pivoting == Pivoting::Partial {
            factor_panel(kernels, zero_pivot, (a, k), pivots, proposals);
        } else {
            pivots.publish(k, tournament::choose(kernels, a, k, proposals), urgency(k));
            swap_rows(kernels, a, k..k + 1, (pivots, k..k + 1), swapped, urgency);
            tournament::factor_diagonal(kernels, a, k);
            solve_line(kernels, Equation::WITH_U, (a, k), a, k + 1..rows, |_| urgency(k));
        }
        if throttle.wait().is_break() {
            return Ok(());
        }
        swap_rows(kernels, a, k + 1..cols, (pivots, k..k + 1), swapped, urgency);
        solve_line(kernels, Equation::WITH_L, (a, k), a, k + 1..cols, urgency);
        let alpha = T::from_f64(-1.0);
        let operand = (Op::Plain, a);
        let look_ahead = Some(LookAhead::after(k, steps));
        Update { k, look_ahead, ..Update::new(kernels, alpha, operand, operand, a) }
            .submit(k + 1..rows, k + 1..cols);
    }
    // The swaps to the left of each panel come last. Nothing waits for them, and each column then
    // takes all its swaps while it is in a cache.
    for j in a.own_cols(0..steps) {
        swap_rows(kernels, a, j..j + 1, (pivots, j + 1..steps), swapped, |_| 0);
    }
    Ok(())
}

/// Submits the solution of `A X = B`, where `a` and `pivots` come from [`lu`]. `X` replaces `b`.
///
/// # Errors
/// If `a` is not square, or the sizes, tile sizes or grids do not fit together.
pub fn lu_solve<'s, T: Scalar>(
    kernels: Kernels<T>,
    a: &Tiles<'s, T>,
    pivots: &LentPivots<'s>,
    b: &Tiles<'s, T>,
) -> Result<(), Error> {
    lu_solve_as(kernels, (Op::Plain, a), pivots, b)
}

/// As [`lu_solve`], for `op(A) X = B`.
pub(crate) fn lu_solve_as<'s, T: Scalar>(
    kernels: Kernels<T>,
    (op, a): (Op, &Tiles<'s, T>),
    pivots: &LentPivots<'s>,
    b: &Tiles<'s, T>,
) -> Result<(), Error> {
    b.begin(kernels, &[a])?;
    pivots.check(a)?;
    if a.rows() != a.cols() || a.rows() != b.rows() {
        return Err(Error::Shape(format!("the matrix is {a}, but the right-hand side is {b}")));
    }
    let solve = |Equation { triangle, diagonal, .. }| {
        trsm(kernels, Side::Left, (triangle, diagonal), (op, a), b)
    };
    if op == Op::Plain {
        swap_rows(
            kernels,
            b,
            0..b.tile_cols(),
            (pivots, 0..a.tile_rows()),
            b.site.payloads("pivot rows"),
            |_| 0,
        );
        solve(Equation::WITH_L)?;
        solve(Equation::WITH_U)
    } else {
        solve(Equation::WITH_U)?;
        solve(Equation::WITH_L)?;
        undo_swaps(b, Side::Left, pivots);
        Ok(())
    }
}
