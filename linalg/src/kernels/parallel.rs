//! Shares the work on a tall panel with any workers that are idle.
#![forbid(unsafe_code)]

use neardag::internal::join_here;

use super::view::{Sizes, ViewMut};
use super::workspace::Workspace;
use crate::Scalar;

/// A part with fewer multiplications than this, which take some 10 µs, is not worth another worker's while.
const LEAST_WORK: usize = 1 << 19;
/// Rows are cut at multiples of this, which every kernel's registers divide.
const ROW_STEP: usize = 48;

/// Where to cut `rows` that each take `row_work` multiplications, if they are worth cutting. It does not depend on
/// the number of workers, so results repeat.
fn cut(rows: usize, row_work: usize) -> Option<usize> {
    (rows >= 8 * ROW_STEP && rows * row_work >= 2 * LEAST_WORK)
        .then(|| (rows / 2).next_multiple_of(ROW_STEP))
}

/// Calls `work` for blocks of rows of `c`, each with the number of its first row.
pub(super) fn in_row_blocks<T: Scalar>(
    c: ViewMut<'_, T>,
    top: usize,
    row_work: usize,
    work: &(dyn Fn(usize, ViewMut<'_, T>) + Sync),
) {
    let Some(cut) = cut(c.rows, row_work) else { return work(top, c) };
    let (above, below) = c.split_rows(cut);
    join_here(
        || in_row_blocks(above, top, row_work, work),
        || in_row_blocks(below, top + cut, row_work, work),
    );
}

/// The sum of what `part` gives for blocks of `rows` rows, each as its first row and its number of rows.
pub(super) fn sum_over_row_blocks<T: Scalar>(
    (top, rows): (usize, usize),
    row_work: usize,
    part: &(dyn Fn(usize, usize) -> Vec<T> + Sync),
) -> Vec<T> {
    // Each block has its own result to clear and add, so these blocks are longer.
    let Some(cut) = cut(rows / 2, row_work).map(|cut| 2 * cut) else { return part(top, rows) };
    let (mut sum, other) = join_here(
        || sum_over_row_blocks((top, cut), row_work, part),
        || sum_over_row_blocks((top + cut, rows - cut), row_work, part),
    );
    sum.iter_mut().zip(other).for_each(|(sum, other)| *sum = *sum + other);
    sum
}

/// Copies tiles that lie below each other into one matrix, or back.
fn copy_tiles<T: Scalar>(
    stacked: ViewMut<'_, T>,
    tiles: &mut [ViewMut<'_, T>],
    copy: fn(ViewMut<'_, T>, ViewMut<'_, T>),
) {
    if let [tile] = tiles {
        return copy(stacked, tile.reborrow());
    }
    let (upper, lower) = tiles.split_at_mut(tiles.len() / 2);
    let (above, below) = stacked.split_rows(upper.iter().map(|tile| tile.rows).sum());
    join_here(|| copy_tiles(above, upper, copy), || copy_tiles(below, lower, copy));
}

/// Calls `work` with one matrix that has the values of some tiles below each other, and then copies them back.
pub(crate) fn stacked<T: Scalar, R>(
    tiles: &mut [ViewMut<'_, T>],
    work: impl FnOnce(ViewMut<'_, T>) -> R,
) -> R {
    let rows = tiles.iter().map(|tile| tile.rows).sum::<usize>();
    // An odd number of cache lines keeps a row's values in different cache sets.
    let line = 64 / size_of::<T>();
    let sizes = Sizes { rows, cols: tiles[0].cols, stride: (rows.div_ceil(line) | 1) * line };
    let mut workspace = Workspace::new::<T>(sizes.span());
    let mut panel = ViewMut::new(workspace.values_mut(), sizes);
    copy_tiles(panel.reborrow(), tiles, |panel, tile| panel.copy_from(tile.as_view()));
    let result = work(panel.reborrow());
    copy_tiles(panel, tiles, |panel, tile| tile.copy_from(panel.as_view()));
    result
}
