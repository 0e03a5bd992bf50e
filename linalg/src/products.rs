//! Products of matrices, and copies.
#![forbid(unsafe_code)]

use crate::layout::At;
use crate::task::TaskSpec;
use crate::tiles::Operands;
use crate::update::Update;
use crate::{Error, Kernels, Op, Scalar, Tiles};

/// Submits `C = alpha op(A) op(B) + beta C`. With a `beta` of zero, what `c` held does not matter.
///
/// # Errors
/// If the sizes, tile sizes or grids do not fit together, or `c` is an operand too.
pub fn gemm<'s, T: Scalar>(
    kernels: Kernels<T>,
    alpha: T,
    a: (Op, &Tiles<'s, T>),
    b: (Op, &Tiles<'s, T>),
    beta: T,
    c: &Tiles<'s, T>,
) -> Result<(), Error> {
    accumulate(
        Update { kernels, alpha, left: a, right: b, k: 0, c, lower: false, look_ahead: None },
        beta,
    )
}

/// Submits `C = alpha op(A) op(A)ᴴ + beta C`, in the lower triangle of `c` only. For a real type
/// this is the symmetric rank-k update, and for a complex one the Hermitian.
///
/// # Errors
/// As [`gemm`]; or if `op` is the transpose of a complex matrix, which is not Hermitian.
pub fn syrk<'s, T: Scalar>(
    kernels: Kernels<T>,
    alpha: f64,
    a @ (op, tiles): (Op, &Tiles<'s, T>),
    beta: f64,
    c: &Tiles<'s, T>,
) -> Result<(), Error> {
    if T::IS_COMPLEX && op == Op::Transposed {
        return Err(Error::Shape(
            "a Hermitian update takes a complex matrix or its adjoint".into(),
        ));
    }
    let alpha = T::from_f64(alpha);
    let right = (if op == Op::Plain { Op::Adjoint } else { Op::Plain }, tiles);
    accumulate(
        Update { kernels, alpha, left: a, right, k: 0, c, lower: true, look_ahead: None },
        T::from_f64(beta),
    )
}

/// Scales the target of `update` by `beta`, and then submits the update for every `k`.
fn accumulate<T: Scalar>(update: Update<'_, '_, T>, beta: T) -> Result<(), Error> {
    let Update { kernels, left, right, c, lower, .. } = update;
    c.begin(kernels, &[left.1, right.1])?;
    let (rows, terms) = left.1.shape(left.0);
    let (inner, cols) = right.1.shape(right.0);
    if (terms, rows, cols) != (inner, c.rows(), c.cols()) {
        return Err(Error::Shape(format!(
            "the product of {rows} x {terms} and {inner} x {cols} cannot go into {c}"
        )));
    }
    let layout = c.layout;
    let throttle = c.throttle(Operands::Packed);
    if beta != T::from_f64(1.0) {
        for at @ (i, j) in c.own_tiles().filter(|(i, j)| !lower || i >= j) {
            c.site.submit_on_tiles(c.spec("scale", 0, at), move |mut views| {
                for (col, column) in layout.view_mut(at, views.writes[0]).columns().enumerate() {
                    let first = if lower && i == j { col } else { 0 };
                    for value in column.iter_mut().skip(first) {
                        // A `beta` of zero must clear an infinity or a NaN too.
                        *value = if beta == T::default() { beta } else { beta * *value };
                    }
                }
            });
        }
    }
    for k in 0..terms.div_ceil(layout.tile) {
        if throttle.wait().is_break() {
            break;
        }
        Update { k, ..update }.submit(0..c.tile_rows(), 0..c.tile_cols());
    }
    Ok(())
}

/// Submits a copy of one matrix into another, which may be on another grid.
///
/// # Errors
/// If their sizes or tile sizes differ.
pub fn copy<'s, T: Scalar>(from: &Tiles<'s, T>, to: &Tiles<'s, T>) -> Result<(), Error> {
    from.check_beside(to)?;
    to.check_beside(from)?;
    if from.shape(Op::Plain) != to.shape(Op::Plain) {
        return Err(Error::Shape(format!("cannot copy {from} into {to}")));
    }
    if from.is(to) {
        return Ok(());
    }
    let source = from.layout;
    let target = to.layout;
    let throttle = to.site.memory_throttle(0);
    // Both owners of a tile submit its copy, and the set gives every rank the same order.
    let own: std::collections::BTreeSet<At> = from.own_tiles().chain(to.own_tiles()).collect();
    for at in own {
        if throttle.wait().is_break() {
            break;
        }
        let spec = TaskSpec { reads: vec![from.handle(at)], ..to.spec("copy", 0, at) };
        to.site.submit_on_tiles(spec, move |mut views| {
            target.view_mut(at, views.writes[0]).copy_from(source.view(at, views.reads[0]));
        });
        from.release(at);
    }
    Ok(())
}
