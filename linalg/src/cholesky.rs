//! The Cholesky factorisation, and solving with it.
#![forbid(unsafe_code)]

use std::ops::Range;

use neardag::Submit;

use crate::cholesky_steps::{CholeskyStep, cholesky_steps};
use crate::cuda_task::CudaPart;
use crate::kernels::Equation;
use crate::kernels::Op::{Adjoint, Plain};
use crate::layout::Layout;
use crate::tiles::Operands;
use crate::triangular::{solve_line, solve_tile};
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
    } else if let Some(room) = Room::if_short(kernels, a) {
        in_blocks(kernels, a, room);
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

/// Submits the factorisation of the `k`th diagonal tile, which this rank must own.
fn submit_factor<T: Scalar>(
    kernels: Kernels<T>,
    triangle: Triangle,
    a: &Tiles<'_, T>,
    k: usize,
    priority: usize,
) {
    let layout = a.layout;
    // A status, and a workspace that should be enough for the library.
    let scratch_values = layout.tile * layout.tile + 64;
    let on_cuda = kernels.cuda().map(|device| {
        CudaPart::new(device, scratch_values, move |views| {
            match views.cuda.cholesky(triangle, views.tile(layout, (k, k), views.writes[0]))? {
                Some(row) => {
                    Err(Error::NotPositiveDefinite { row: layout.rows_of(k).start + row }.into())
                }
                None => Ok(()),
            }
        })
    });
    a.site.submit_or_offload(a.spec("potrf", priority, (k, k)), on_cuda, move |mut views| {
        factor_tile(kernels, triangle, layout, k, views.writes[0])
    });
}

/// The memory that a factorisation has to work in, counted in tiles.
#[derive(Clone, Copy)]
struct Room {
    tiles: usize,
    /// How many columns of other tiles are held while a block is updated: those in use and the next, on
    /// each device; or one as it is stored, and two packed.
    other_columns: usize,
}

impl Room {
    /// The room in the devices or within a spill folder's budget, if one rank has the matrix, and its
    /// triangle does not fit there.
    fn if_short<T: Scalar>(kernels: Kernels<T>, a: &Tiles<'_, T>) -> Option<Self> {
        let (bytes, other_columns) = match kernels.device {
            Some(device) => (
                device.capacity_bytes.saturating_mul(device.count.into()),
                2 * device.count as usize,
            ),
            None => (a.site.local.spill_budget()?, 3),
        };
        let tile_bytes = a.tile_size().saturating_pow(2).saturating_mul(size_of::<T>());
        let tiles = (bytes / tile_bytes as u64) as usize;
        let needed = a.tile_rows() * (a.tile_rows() + 1) / 2;
        (a.grid.size() == 1 && tiles < needed).then_some(Self { tiles, other_columns })
    }

    /// Cuts `steps` columns of a triangle into blocks that each fit, or are one column wide.
    fn blocks(self, steps: usize) -> Vec<Range<usize>> {
        let mut blocks = Vec::<Range<usize>>::new();
        let mut left = 0;
        for col in 0..steps {
            let height = steps - col;
            match blocks.last_mut() {
                Some(block) if height <= left => block.end += 1,
                _ => {
                    blocks.push(col..col + 1);
                    left = self.tiles.saturating_sub(self.other_columns * height);
                }
            }
            left = left.saturating_sub(height);
        }
        blocks
    }
}

/// Submits a factorisation that finishes one block of columns before it touches the next. So a tile need be
/// written out only once, where a right-looking factorisation would write it in every step.
fn in_blocks<T: Scalar>(kernels: Kernels<T>, a: &Tiles<'_, T>, room: Room) {
    let steps = a.tile_rows();
    let throttle = a.throttle(Operands::Packed);
    let update = Update::new(kernels, T::from_f64(-1.0), (Plain, a), (Adjoint, a), a);
    for block in room.blocks(steps) {
        // A later block's first updates are ready early, and must not crowd this block out.
        let floor = 2 * steps * (steps - block.end);
        for k in 0..block.end {
            if block.contains(&k) {
                let urgency = floor + critical_priority(steps, k);
                submit_factor(kernels, Triangle::Lower, a, k, urgency);
                solve_line(kernels, Equation::CHOLESKY, (a, k), a, k + 1..steps, |_| urgency);
            }
            if throttle.wait().is_break() {
                return;
            }
            let first = block.start.max(k + 1);
            let look_ahead = Some(LookAhead { floor, ..LookAhead::after(k, steps) });
            Update { k, part: Some(Triangle::Lower), look_ahead, ..update }
                .submit(first..steps, first..block.end);
        }
    }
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
        CholeskyStep::Finish((i, k)) if i == k => {
            submit_factor(kernels, Triangle::Lower, a, k, critical_priority(steps, k));
        }
        CholeskyStep::Finish(at @ (_, k)) => {
            solve_tile(kernels, Equation::CHOLESKY, (a, k), (a, at), critical_priority(steps, k));
        }
        CholeskyStep::Update(at, k) => {
            let alpha = T::from_f64(-1.0);
            let look_ahead = Some(LookAhead::after(k, steps));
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
    let steps = a.tile_rows();
    let throttle = a.throttle(Operands::Packed);
    let update = Update::new(kernels, T::from_f64(-1.0), (Adjoint, a), (Plain, a), a);
    for k in 0..steps {
        let urgency = critical_priority(steps, k);
        if a.owns((k, k)) {
            submit_factor(kernels, Triangle::Upper, a, k, urgency);
        }
        solve_line(kernels, WITH_ADJOINT, (a, k), a, k + 1..steps, |_| urgency);
        if throttle.wait().is_break() {
            break;
        }
        let look_ahead = Some(LookAhead::after(k, steps));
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
