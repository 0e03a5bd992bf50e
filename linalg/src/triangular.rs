//! Solving with a triangular matrix, and multiplying by one.
#![forbid(unsafe_code)]

use std::ops::Range;

use crate::cuda_task::CudaPart;
use crate::kernels::view::{View, ViewMut};
use crate::kernels::{Equation, NARROW};
use crate::layout::At;
use crate::task::TaskSpec;
use crate::tiles::Operands;
use crate::update::Update;
use crate::{Diagonal, Error, Kernels, Op, Scalar, Side, Tiles, Triangle};

/// Submits the solution of `op(A) X = B`, or of `X op(A) = B`, for a triangle of `a`. `X` replaces `b`.
///
/// As in a BLAS, a zero on the diagonal gives infinities.
///
/// # Errors
/// If `a` is not square, or the sizes, tile sizes or grids do not fit together.
pub fn trsm<'s, T: Scalar>(
    kernels: Kernels<T>,
    side: Side,
    (triangle, diagonal): (Triangle, Diagonal),
    (op, a): (Op, &Tiles<'s, T>),
    b: &Tiles<'s, T>,
) -> Result<(), Error> {
    let equation = Equation { side, triangle, diagonal, op };
    let all = check(kernels, side, a, b)?;
    let throttle = b.throttle(Operands::Packed);
    for (k, rest) in steps(equation, a) {
        if throttle.wait().is_break() {
            break;
        }
        solve_line(kernels, equation, (a, k), b, all.clone(), |_| 1);
        spread_line(kernels, -1.0, equation, (a, k), b, (rest, all.clone()));
    }
    Ok(())
}

/// Submits `B = op(A) B`, or `B = B op(A)`, for a triangle of `a`.
///
/// # Errors
/// As [`trsm`].
pub fn trmm<'s, T: Scalar>(
    kernels: Kernels<T>,
    side: Side,
    (triangle, diagonal): (Triangle, Diagonal),
    (op, a): (Op, &Tiles<'s, T>),
    b: &Tiles<'s, T>,
) -> Result<(), Error> {
    let form = Equation { side, triangle, diagonal, op };
    let all = check(kernels, side, a, b)?;
    let throttle = b.throttle(Operands::Packed);
    // A product's steps undo those of a solve, and so come in reverse.
    for (k, rest) in steps(form, a).rev() {
        if throttle.wait().is_break() {
            break;
        }
        spread_line(kernels, 1.0, form, (a, k), b, (rest, all.clone()));
        multiply_line(kernels, form, (a, k), b, all.clone());
    }
    Ok(())
}

/// Checks that a triangle fits on one side of `b`, and gives the columns or rows of tiles along the other.
fn check<'s, T: Scalar>(
    kernels: Kernels<T>,
    side: Side,
    a: &Tiles<'s, T>,
    b: &Tiles<'s, T>,
) -> Result<Range<usize>, Error> {
    b.begin(kernels, &[a])?;
    check_fit(side, a, b)
}

/// As [`check`], for the sizes alone.
pub(crate) fn check_fit<T: Scalar>(
    side: Side,
    a: &Tiles<'_, T>,
    b: &Tiles<'_, T>,
) -> Result<Range<usize>, Error> {
    if a.rows() != a.cols() || a.rows() != if side == Side::Left { b.rows() } else { b.cols() } {
        return Err(Error::Shape(format!("the matrix is {a}, but the right-hand side is {b}")));
    }
    Ok(0..if side == Side::Left { b.tile_cols() } else { b.tile_rows() })
}

/// Each step of a solve: its diagonal tile, and the rows or columns of tiles that are still unknown after it.
fn steps<T: Scalar>(
    equation: Equation,
    a: &Tiles<'_, T>,
) -> impl DoubleEndedIterator<Item = (usize, Range<usize>)> {
    let count = a.tile_rows();
    (0..count).map(move |step| {
        if equation.acts_as_lower() {
            (step, step + 1..count)
        } else {
            (count - 1 - step, 0..count - 1 - step)
        }
    })
}

/// Adds the product of the `k`th line of `b` and of the triangle, times `sign`, to the lines `rest` of `b`, `along` their length.
fn spread_line<'s, T: Scalar>(
    kernels: Kernels<T>,
    sign: f64,
    Equation { side, op, .. }: Equation,
    (a, k): (&Tiles<'s, T>, usize),
    b: &Tiles<'s, T>,
    (rest, along): (Range<usize>, Range<usize>),
) {
    let update =
        |left, right| Update { k, ..Update::new(kernels, T::from_f64(sign), left, right, b) };
    match side {
        Side::Left => update((op, a), (Op::Plain, b)).submit(rest, along),
        Side::Right => update((Op::Plain, b), (op, a)).submit(along, rest),
    }
}

/// Solves with the `k`th diagonal tile of `a`, in some tiles of the `k`th row of `b`; or of its `k`th
/// column, if the triangle is on the right. Every rank may call it.
pub(crate) fn solve_line<'s, T: Scalar>(
    kernels: Kernels<T>,
    equation: Equation,
    (a, k): (&Tiles<'s, T>, usize),
    b: &Tiles<'s, T>,
    line: Range<usize>,
    priority: impl Fn(usize) -> usize,
) {
    each_on_line(equation.side, (a, k), b, line, |other, at| {
        solve_tile(kernels, equation, (a, k), (b, at), priority(other));
    });
}

/// Solves with the `k`th diagonal tile of `a` in one tile of `b`. This rank must have both.
pub(crate) fn solve_tile<'s, T: Scalar>(
    kernels: Kernels<T>,
    equation: Equation,
    (a, k): (&Tiles<'s, T>, usize),
    (b, at): (&Tiles<'s, T>, At),
    priority: usize,
) {
    let a_layout = a.layout;
    let b_layout = b.layout;
    // The updates of a few columns stay on the CPU, and so do their solves.
    let on_cuda = kernels.cuda().filter(|_| b.cols() >= NARROW).map(|device| {
        CudaPart::new(device, 0, move |views| {
            let triangle = views.tile(a_layout, (k, k), views.reads[0]).square();
            Ok(views.cuda.solve(equation, triangle, views.tile(b_layout, at, views.writes[0]))?)
        })
    });
    let spec = TaskSpec { reads: vec![a.handle((k, k))], ..b.spec("trsm", priority, at) };
    b.site.submit_or_offload(spec, on_cuda, move |mut views| {
        let triangle = a_layout.view((k, k), views.reads[0]).square();
        kernels.solve(equation, triangle, b_layout.view_mut(at, views.writes[0]));
        Ok(())
    });
}

/// Shares the `k`th diagonal tile of `a` with the owners of some tiles in a line of `b`, and visits this
/// rank's: each with its place along the line, and its position.
fn each_on_line<'s, T: Scalar>(
    side: Side,
    (a, k): (&Tiles<'s, T>, usize),
    b: &Tiles<'s, T>,
    line: Range<usize>,
    visit: impl Fn(usize, At),
) {
    let at = |other| -> At { if side == Side::Left { (k, other) } else { (other, k) } };
    let _replicas =
        a.share((k, k), line.clone().take(b.grid.size()).map(|other| b.owner(at(other))));
    for other in line.filter(|&other| b.owns(at(other))) {
        visit(other, at(other));
    }
}

/// As [`solve_line`], but it multiplies by the tile.
pub(crate) fn multiply_line<'s, T: Scalar>(
    kernels: Kernels<T>,
    form: Equation,
    (a, k): (&Tiles<'s, T>, usize),
    b: &Tiles<'s, T>,
    line: Range<usize>,
) {
    let multiply =
        move |a: View<'_, T>, b: ViewMut<'_, T>| kernels.triangles().multiply(kernels, form, a, b);
    on_line(("trmm", multiply), form.side, (a, k), b, line, |_| 0);
}

/// As [`solve_line`], for any kernel that takes a diagonal tile and changes another.
pub(crate) fn on_line<'s, T: Scalar>(
    (name, kernel): (&'static str, impl Fn(View<'_, T>, ViewMut<'_, T>) + Copy + Send + Sync + 's),
    side: Side,
    (a, k): (&Tiles<'s, T>, usize),
    b: &Tiles<'s, T>,
    line: Range<usize>,
    priority: impl Fn(usize) -> usize,
) {
    let a_layout = a.layout;
    let b_layout = b.layout;
    each_on_line(side, (a, k), b, line, |other, at| {
        let spec = TaskSpec { reads: vec![a.handle((k, k))], ..b.spec(name, priority(other), at) };
        b.site.submit_on_tiles(spec, move |mut views| {
            kernel(
                a_layout.view((k, k), views.reads[0]).square(),
                b_layout.view_mut(at, views.writes[0]),
            );
        });
    });
}
