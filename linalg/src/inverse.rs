//! The inverses of a triangle, and of a matrix from its factors. Each is made in place, in steps that go
//! down the diagonal as a factorisation's do, so that each stage can start while the last is still running.
#![forbid(unsafe_code)]

use crate::kernels::Equation;
use crate::kernels::view::{View, ViewMut};
use crate::lu::undo_swaps;
use crate::products::make_diagonal_real;
use crate::tiles::Operands;
use crate::triangular::{multiply_line, on_line, solve_line};
use crate::update::Update;
use crate::{Diagonal, Error, Kernels, LentPivots, Op, Scalar, Side, Tiles, Triangle};

/// Submits the inversion of a triangle of `a`, which its inverse replaces.
///
/// # Errors
/// If `a` is not square. If its diagonal has a zero, a task fails with [`Error::Singular`], and so fails its section or the scope.
pub fn trtri<T: Scalar>(
    kernels: Kernels<T>,
    shape @ (triangle, diagonal): (Triangle, Diagonal),
    a: &Tiles<'_, T>,
) -> Result<(), Error> {
    a.begin(kernels, &[])?;
    a.check_square("an inverse")?;
    let layout = a.layout;
    let steps = a.tile_rows();
    let throttle = a.throttle(Operands::Packed);
    // A lower triangle's later tiles lie below the diagonal tile, and its earlier ones on the left.
    let [later_side, earlier_side] = if triangle == Triangle::Lower {
        [Side::Right, Side::Left]
    } else {
        [Side::Left, Side::Right]
    };
    let equation = |side| Equation { side, triangle, diagonal, op: Op::Plain };
    for k in 0..steps {
        if throttle.wait().is_break() {
            break;
        }
        let later = equation(later_side);
        let solve_and_negate = move |a: View<'_, T>, mut b: ViewMut<'_, T>| {
            kernels.solve(later, a, b.reborrow());
            b.columns().for_each(|column| column.iter_mut().for_each(|value| *value = -*value));
        };
        on_line(("trsm", solve_and_negate), later_side, (a, k), a, k + 1..steps, |_| 0);
        let update = Update {
            k,
            ..Update::new(kernels, T::from_f64(1.0), (Op::Plain, a), (Op::Plain, a), a)
        };
        match triangle {
            Triangle::Lower => update.submit(k + 1..steps, 0..k),
            Triangle::Upper => update.submit(0..k, k + 1..steps),
        }
        solve_line(kernels, equation(earlier_side), (a, k), a, 0..k, |_| 0);
        if a.owns((k, k)) {
            a.site.try_submit_on_tiles(a.spec("trtri", 0, (k, k)), move |mut views| {
                let inverted = kernels.triangles().invert(
                    kernels,
                    shape,
                    layout.view_mut((k, k), views.writes[0]),
                );
                inverted.map_err(|col| Error::Singular { col: k * layout.tile + col })
            });
        }
    }
    Ok(())
}

/// Replaces the `written` part of `a` by `U L`. Each factor is `op` of one of its triangles.
fn multiply_triangles<T: Scalar>(
    kernels: Kernels<T>,
    forms @ [upper, lower]: [Equation; 2],
    written: Option<Triangle>,
    a: &Tiles<'_, T>,
) {
    let layout = a.layout;
    let throttle = a.throttle(Operands::Packed);
    let update = Update::new(kernels, T::from_f64(1.0), (upper.op, a), (lower.op, a), a);
    for k in 0..a.tile_rows() {
        if throttle.wait().is_break() {
            break;
        }
        Update { k, part: written, ..update }.submit(0..k, 0..k);
        if written != Some(Triangle::Upper) {
            multiply_line(kernels, upper, (a, k), a, 0..k);
        }
        if written != Some(Triangle::Lower) {
            multiply_line(kernels, lower, (a, k), a, 0..k);
        }
        if a.owns((k, k)) {
            a.site.submit_on_tiles(a.spec("lauum", 0, (k, k)), move |mut views| {
                kernels.triangles().multiply_both(
                    kernels,
                    forms,
                    written,
                    layout.view_mut((k, k), views.writes[0]),
                );
            });
        }
    }
}

/// Submits the inverse of a matrix whose factor from [`cholesky`](crate::cholesky) is in `a`. The inverse's lower triangle replaces that.
///
/// # Errors
/// As [`trtri`].
pub fn cholesky_inverse<T: Scalar>(kernels: Kernels<T>, a: &Tiles<'_, T>) -> Result<(), Error> {
    cholesky_inverse_in(kernels, Triangle::Lower, a)
}

/// As [`cholesky_inverse`], in either triangle.
pub(crate) fn cholesky_inverse_in<T: Scalar>(
    kernels: Kernels<T>,
    triangle: Triangle,
    a: &Tiles<'_, T>,
) -> Result<(), Error> {
    trtri(kernels, (triangle, Diagonal::Stored), a)?;
    let [first, second] = if triangle == Triangle::Lower {
        [Op::Adjoint, Op::Plain]
    } else {
        [Op::Plain, Op::Adjoint]
    };
    let form = |side, op| Equation { side, triangle, diagonal: Diagonal::Stored, op };
    multiply_triangles(
        kernels,
        [form(Side::Left, first), form(Side::Right, second)],
        Some(triangle),
        a,
    );
    make_diagonal_real(a);
    Ok(())
}

/// Submits the inverse of a matrix whose factors from [`lu`](crate::lu) are in `a` and `pivots`. The inverse replaces `a`.
///
/// # Errors
/// As [`trtri`]; or if the pivots were made for another matrix.
pub fn lu_inverse<'s, T: Scalar>(
    kernels: Kernels<T>,
    a: &Tiles<'s, T>,
    pivots: &LentPivots<'s>,
) -> Result<(), Error> {
    pivots.check(a)?;
    let forms = [
        Equation { side: Side::Left, ..Equation::WITH_U },
        Equation { side: Side::Right, ..Equation::WITH_L },
    ];
    for Equation { triangle, diagonal, .. } in forms {
        trtri(kernels, (triangle, diagonal), a)?;
    }
    multiply_triangles(kernels, forms, None, a);
    undo_swaps(a, Side::Right, pivots);
    Ok(())
}
