//! The Cholesky factorisation, and solving with it.
#![forbid(unsafe_code)]

use neardag::Submit;

use crate::cholesky_steps::{CholeskyStep, cholesky_steps};
use crate::kernels::Equation;
use crate::kernels::Op::{Adjoint, Plain};
use crate::layout::Layout;
use crate::task::TaskSpec;
use crate::tiles::Operands;
use crate::triangular::solve_line;
use crate::update::{LookAhead, Update, critical_priority};
use crate::{Diagonal, Error, Kernels, Scalar, Side, Tiles, Triangle, trsm};

/// Submits the factorisation `A = L Lᴴ` of a Hermitian positive definite matrix.
///
/// Only the lower triangle of `a` is read, and `L` replaces it. For given kernels and tile size,
/// the factor is the same bit for bit on any number of workers and ranks.
///
/// # Errors
/// If `a` is not square. If it is not positive definite, a task fails with
/// [`Error::NotPositiveDefinite`], and so fails its section or the scope.
pub fn cholesky<T: Scalar>(kernels: Kernels<T>, a: &Tiles<'_, T>) -> Result<(), Error> {
    cholesky_in(kernels, Triangle::Lower, a)
}

/// As [`cholesky`], in either triangle. An upper one gives `A = Uᴴ U`.
pub(crate) fn cholesky_in<T: Scalar>(
    kernels: Kernels<T>,
    triangle: Triangle,
    a: &Tiles<'_, T>,
) -> Result<(), Error> {
    a.begin(kernels, &[])?;
    a.check_square("Cholesky")?;
    if triangle == Triangle::Upper {
        upper(kernels, a);
    } else if a.site.shared.is_none() && kernels.packing().is_none() && kernels.device.is_none() {
        left_looking(kernels, a);
    } else {
        right_looking(kernels, a);
    }
    Ok(())
}

fn factor_tile<T: Scalar>(
    kernels: Kernels<T>,
    triangle: Triangle,
    layout: Layout,
    k: usize,
    tile: &mut [T],
) -> Result<(), Error> {
    let refusal = |row| Error::NotPositiveDefinite { row: layout.rows_of(k).start + row };
    kernels.triangles().cholesky(kernels, triangle, layout.view_mut((k, k), tile)).map_err(refusal)
}

/// Submits a left-looking factorisation straight to a local scope. It has the least overhead, which
/// counts for small tiles.
fn left_looking<T: Scalar>(kernels: Kernels<T>, a: &Tiles<'_, T>) {
    let s = a.site.local.any();
    let tiles = a.tile_rows();
    // The bodies capture these two by one reference, so that each body fits in its task's block.
    let captured = a.site.local.keep((kernels, a.layout));
    // Tiles are finished column by column, so that each one's updates form a chain that keeps it
    // in cache. The critical path runs through each column's last updates and its solves, and the
    // earlier the column and the nearer the diagonal, the longer the path ahead.
    for (i, j) in (0..tiles).flat_map(|j| (j..tiles).map(move |i| (i, j))) {
        if s.has_failed() {
            break;
        }
        let target = a.tile(i, j).write();
        let urgency = (2 * tiles - i - j) as i64;
        for k in 0..j {
            let priority = if k + 1 == j { urgency } else { 0 };
            let left = a.tile(i, k).read();
            let right = a.tile(j, k).read();
            if i == j {
                s.task("syrk").priority(priority).submit((left, target), move |(left, c)| {
                    let (kernels, layout) = captured;
                    kernels.subtract_square(layout.view((i, k), left), layout.view_mut((i, j), c));
                });
            } else {
                s.task("gemm").priority(priority).submit(
                    (left, right, target),
                    move |(l, r, c)| {
                        let (kernels, layout) = captured;
                        let l = (Plain, layout.view((i, k), l));
                        let r = (Adjoint, layout.view((j, k), r));
                        kernels.subtract(l, r, layout.view_mut((i, j), c));
                    },
                );
            }
        }
        if i == j {
            s.task("potrf").priority(urgency).try_submit(target, move |c| {
                factor_tile(captured.0, Triangle::Lower, captured.1, j, c)
            });
        } else {
            s.task("trsm").priority(urgency).submit(
                (a.tile(j, j).read(), target),
                move |(l, c)| {
                    let (kernels, layout) = captured;
                    kernels.solve(
                        Equation::CHOLESKY,
                        layout.view((j, j), l),
                        layout.view_mut((i, j), c),
                    );
                },
            );
        }
    }
}

/// Submits this rank's part of a right-looking factorisation, which suits many ranks, packed tiles
/// and a device.
fn right_looking<T: Scalar>(kernels: Kernels<T>, a: &Tiles<'_, T>) {
    let site = a.site;
    let layout = a.layout;
    let grid = a.grid;
    let steps = a.tile_rows();
    let throttle = a.throttle(Operands::Packed);
    // The update of the current step. Dropping it submits its last run, which must come before the
    // next panel, and before its operands are released.
    let mut runs = None;
    let mut goes_on = true;
    cholesky_steps(grid, site.rank(), steps, |step| match step {
        _ if !goes_on => {}
        CholeskyStep::Panel(_) => runs = None,
        CholeskyStep::Spread => goes_on = throttle.wait().is_continue(),
        CholeskyStep::Copy(at, rank) => a.copy_to(at, rank),
        CholeskyStep::Release(at) => {
            runs = None;
            a.release(at);
        }
        CholeskyStep::Finish(at @ (i, k)) if i == k => {
            let spec = a.spec("potrf", critical_priority(steps, k), at);
            site.try_submit_on_tiles(spec, move |mut views| {
                factor_tile(kernels, Triangle::Lower, layout, k, views.writes[0])
            });
        }
        CholeskyStep::Finish(at @ (_, k)) => {
            let spec = TaskSpec {
                reads: vec![a.handle((k, k))],
                ..a.spec("trsm", critical_priority(steps, k), at)
            };
            site.submit_on_tiles(spec, move |mut views| {
                kernels.solve(
                    Equation::CHOLESKY,
                    layout.view((k, k), views.reads[0]),
                    layout.view_mut(at, views.writes[0]),
                );
            });
        }
        CholeskyStep::Update(at, k) => {
            let alpha = T::from_f64(-1.0);
            let look_ahead = Some(LookAhead { steps, next_col: k + 1 });
            let update = Update {
                kernels,
                alpha,
                left: (Plain, a),
                right: (Adjoint, a),
                k,
                c: a,
                part: Some(Triangle::Lower),
                look_ahead,
            };
            runs.get_or_insert_with(|| update.in_runs((steps - k).pow(2) / 2 / grid.size()))
                .add(at);
        }
    });
}

/// Submits this rank's part of a right-looking factorisation of an upper triangle.
fn upper<T: Scalar>(kernels: Kernels<T>, a: &Tiles<'_, T>) {
    const WITH_ADJOINT: Equation =
        Equation { side: Side::Left, triangle: Triangle::Upper, ..Equation::CHOLESKY };
    let layout = a.layout;
    let steps = a.tile_rows();
    let throttle = a.throttle(Operands::Packed);
    let update = Update::new(kernels, T::from_f64(-1.0), (Adjoint, a), (Plain, a), a);
    for k in 0..steps {
        let urgency = critical_priority(steps, k);
        if a.owns((k, k)) {
            a.site.try_submit_on_tiles(a.spec("potrf", urgency, (k, k)), move |mut views| {
                factor_tile(kernels, Triangle::Upper, layout, k, views.writes[0])
            });
        }
        solve_line(kernels, WITH_ADJOINT, (a, k), a, k + 1..steps, |_| urgency);
        if throttle.wait().is_break() {
            break;
        }
        let look_ahead = Some(LookAhead { steps, next_col: k + 1 });
        Update { k, part: Some(Triangle::Upper), look_ahead, ..update }
            .submit(k + 1..steps, k + 1..steps);
    }
}

/// Submits the solution of `L Lᴴ X = B`, where `l` comes from [`cholesky`]. `X` replaces `b`.
///
/// # Errors
/// As [`trsm`].
pub fn cholesky_solve<'s, T: Scalar>(
    kernels: Kernels<T>,
    l: &Tiles<'s, T>,
    b: &Tiles<'s, T>,
) -> Result<(), Error> {
    cholesky_solve_in(kernels, Triangle::Lower, l, b)
}

/// As [`cholesky_solve`], with the factor in either triangle.
pub(crate) fn cholesky_solve_in<'s, T: Scalar>(
    kernels: Kernels<T>,
    triangle: Triangle,
    factor: &Tiles<'s, T>,
    b: &Tiles<'s, T>,
) -> Result<(), Error> {
    let ops = if triangle == Triangle::Lower { [Plain, Adjoint] } else { [Adjoint, Plain] };
    ops.into_iter()
        .try_for_each(|op| trsm(kernels, Side::Left, (triangle, Diagonal::Stored), (op, factor), b))
}
