//! Solving with a triangular matrix.
#![forbid(unsafe_code)]

use std::ops::Range;

use crate::kernels::Equation;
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
    b.begin(kernels, &[a])?;
    if a.rows() != a.cols() || a.rows() != if side == Side::Left { b.rows() } else { b.cols() } {
        return Err(Error::Shape(format!("the matrix is {a}, but the right-hand side is {b}")));
    }
    let equation = Equation { side, triangle, diagonal, op };
    let steps = a.tile_rows();
    let throttle = b.throttle(Operands::Packed);
    let forward = equation.acts_as_lower();
    for step in 0..steps {
        if throttle.wait().is_break() {
            break;
        }
        let k = if forward { step } else { steps - 1 - step };
        // The rows or columns of tiles that are still unknown after this step.
        let rest = if forward { k + 1..steps } else { 0..k };
        let alpha = T::from_f64(-1.0);
        let all = if side == Side::Left { b.tile_cols() } else { b.tile_rows() };
        solve_line(kernels, equation, (a, k), b, 0..all, |_| 1);
        let update = Update {
            kernels,
            alpha,
            left: (op, a),
            right: (Op::Plain, b),
            k,
            c: b,
            lower: false,
            look_ahead: None,
        };
        match side {
            Side::Left => update.submit(rest, 0..all),
            Side::Right => {
                Update { left: update.right, right: update.left, ..update }.submit(0..all, rest)
            }
        }
    }
    Ok(())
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
    let at = |other| -> At { if equation.side == Side::Left { (k, other) } else { (other, k) } };
    let _replicas =
        a.share((k, k), line.clone().take(b.grid.size()).map(|other| b.owner(at(other))));
    let a_layout = a.layout;
    let b_layout = b.layout;
    for (other, at) in line.map(|other| (other, at(other))).filter(|&(_, at)| b.owns(at)) {
        let spec =
            TaskSpec { reads: vec![a.handle((k, k))], ..b.spec("trsm", priority(other), at) };
        b.site.submit_on_tiles(spec, move |mut views| {
            let triangle = a_layout.view((k, k), views.reads[0]).square();
            kernels.solve(equation, triangle, b_layout.view_mut(at, views.writes[0]));
        });
    }
}
