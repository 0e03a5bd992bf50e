//! Solving with a triangular matrix.
#![forbid(unsafe_code)]

use std::ops::Range;

use crate::kernels::Shape;
use crate::layout::At;
use crate::site::Job;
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
    let shape = Shape { side, triangle, diagonal, op };
    let steps = a.tile_rows();
    let allowance = b.allowance(true);
    let forward = shape.acts_as_lower();
    for step in (0..steps).take_while(|_| allowance.wait()) {
        let (k, rest) =
            if forward { (step, step + 1..steps) } else { (steps - 1 - step, 0..steps - 1 - step) };
        let alpha = T::from_f64(-1.0);
        let all = if side == Side::Left { b.tile_cols() } else { b.tile_rows() };
        solve_line(kernels, shape, (a, k), b, 0..all, |_| 1);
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
    shape: Shape,
    (a, k): (&Tiles<'s, T>, usize),
    b: &Tiles<'s, T>,
    line: Range<usize>,
    priority: impl Fn(usize) -> usize,
) {
    let at = |other| -> At { if shape.side == Side::Left { (k, other) } else { (other, k) } };
    let _loan = a.share((k, k), line.clone().take(b.grid.size()).map(|other| b.owner(at(other))));
    let layouts = [a.layout, b.layout];
    for (other, at) in line.map(|other| (other, at(other))).filter(|&(_, at)| b.owns(at)) {
        let job = Job { reads: vec![a.handle((k, k))], ..b.job("trsm", priority(other), at) };
        b.site.submit(job, move |mut views| {
            let triangle = layouts[0].view((k, k), views.reads[0]).square();
            kernels.solve(shape, triangle, layouts[1].view_mut(at, views.writes[0]));
        });
    }
}
