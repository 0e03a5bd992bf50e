//! The graphs of `neardag_linalg`'s factorisations, with their order and priorities. A test compares each with the
//! trace of the real routine, on one rank and on several.

mod cholesky;
mod lu;
mod matrix;
mod qr;
mod update;

use self::matrix::Matrix;
use super::graph::TaskGraph;
use super::recipe::{Dense, Layout, Routine};
use crate::Error;
use crate::limits::check_size;

pub(super) fn build(dense: Dense, layout: Layout) -> Result<TaskGraph, Error> {
    let is_cholesky = dense.routine == Routine::Cholesky;
    let tiles = u128::from(dense.order.div_ceil(dense.tile));
    let updates = tiles * (tiles + 1) * (tiles + 2) / if is_cholesky { 6 } else { 3 };
    // A quick refusal, by the least that the graph could have. One task updates up to sixteen tiles.
    let least_tasks =
        if dense.packs || dense.routine == Routine::Qr { updates / 16 } else { updates };
    check_size(least_tasks, 3 * updates)?;
    let mut a = Matrix::new(dense, layout, is_cholesky);
    match dense.routine {
        Routine::Cholesky if !dense.packs && layout.ranks == 1 => cholesky::left_looking(&mut a),
        Routine::Cholesky => cholesky::right_looking(&mut a)?,
        Routine::Lu => lu::factor(&mut a)?,
        Routine::Qr => qr::factor(&mut a)?,
    }
    a.program.finish()
}
