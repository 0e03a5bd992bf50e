//! Products of matrices, and copies.
#![forbid(unsafe_code)]

use crate::kernels::{copy_operand, rows_in};
use crate::layout::At;
use crate::task::TaskSpec;
use crate::tiles::Operands;
use crate::update::Update;
use crate::{Error, Kernels, Op, Scalar, Tiles, Triangle};

/// Submits `C = alpha op(A) op(B) + beta C`. With a factor of zero, what its matrices hold does not matter.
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
    accumulate(Update::new(kernels, alpha, a, b, c), beta)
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
    let update = Update { part: Some(Triangle::Lower), ..Update::new(kernels, alpha, a, right, c) };
    accumulate(update, T::from_f64(beta))
}

/// Calls `change` with each column of some of this rank's tiles, after the tile's place and the column's number in it.
pub(crate) fn change_columns<'s, T: Scalar>(
    a: &Tiles<'s, T>,
    name: &'static str,
    tiles: impl Iterator<Item = At>,
    change: impl Fn(At, usize, &mut [T]) + Copy + Send + Sync + 's,
) {
    let layout = a.layout;
    for at in tiles {
        a.site.submit_on_tiles(a.spec(name, 0, at), move |mut views| {
            for (col, column) in layout.view_mut(at, views.writes[0]).columns().enumerate() {
                change(at, col, column);
            }
        });
    }
}

/// Multiplies `a` or one triangle by `factor`. A factor of zero clears an infinity or a NaN too.
pub(crate) fn scale<T: Scalar>(a: &Tiles<'_, T>, part: Option<Triangle>, factor: T) {
    if factor == T::from_f64(1.0) {
        return;
    }
    let tiles = a.own_tiles().filter(|&at| part.is_none_or(|part| part.has(at)));
    change_columns(a, "scale", tiles, move |(i, j), col, column| {
        let rows = rows_in(part.filter(|_| i == j), col, 0..column.len());
        if factor == T::default() {
            column[rows].fill(factor);
        } else {
            column[rows].iter_mut().for_each(|value| *value = factor * *value);
        }
    });
}

/// Drops the imaginary parts of a Hermitian matrix's diagonal, as a BLAS does.
pub(crate) fn make_diagonal_real<T: Scalar>(a: &Tiles<'_, T>) {
    let tiles = (0..a.layout.steps()).map(|k| (k, k)).filter(|&at| T::IS_COMPLEX && a.owns(at));
    change_columns(a, "scale", tiles, |_, col, column| {
        column[col] = T::from_f64(column[col].to_complex().re)
    });
}

/// Scales the target of `update` by `beta`, and then submits the update for every `k`.
pub(crate) fn accumulate<T: Scalar>(update: Update<'_, '_, T>, beta: T) -> Result<(), Error> {
    let Update { kernels, left, right, c, part, .. } = update;
    c.begin(kernels, &[left.1, right.1])?;
    let (rows, terms) = left.1.shape(left.0);
    let (inner, cols) = right.1.shape(right.0);
    if (terms, rows, cols) != (inner, c.rows(), c.cols()) {
        return Err(Error::Shape(format!(
            "the product of {rows} x {terms} and {inner} x {cols} cannot go into {c}"
        )));
    }
    let throttle = c.throttle(Operands::Packed);
    scale(c, part, beta);
    let terms = if update.alpha == T::default() { 0 } else { terms };
    for k in 0..terms.div_ceil(c.layout.tile) {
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
    copy_as((Op::Plain, from), to)
}

/// As [`copy`], of `op` of a matrix. A matrix cannot be transposed into itself.
pub(crate) fn copy_as<'s, T: Scalar>(
    (op, from): (Op, &Tiles<'s, T>),
    to: &Tiles<'s, T>,
) -> Result<(), Error> {
    from.check_beside(to)?;
    to.check_beside(from)?;
    if from.shape(op) != to.shape(Op::Plain) {
        return Err(Error::Shape(format!("cannot copy {from} into {to}")));
    }
    if from.is(to) {
        return Ok(());
    }
    let source = from.layout;
    let target = to.layout;
    let throttle = to.site.memory_throttle(0);
    // Both owners of a tile submit its copy, and the set gives every rank the same order.
    let own: std::collections::BTreeSet<At> =
        from.own_tiles().map(|at| op.apply(at)).chain(to.own_tiles()).collect();
    for at in own {
        if throttle.wait().is_break() {
            break;
        }
        let spec = TaskSpec { reads: vec![from.handle(op.apply(at))], ..to.spec("copy", 0, at) };
        to.site.submit_on_tiles(spec, move |mut views| {
            copy_operand(
                (op, source.view(op.apply(at), views.reads[0])),
                target.view_mut(at, views.writes[0]),
            );
        });
        from.release(op.apply(at));
    }
    Ok(())
}
