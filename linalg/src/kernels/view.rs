//! A column-major matrix in a slice.
#![forbid(unsafe_code)]

use super::options::Op;

/// A matrix, and how it enters a product.
pub(crate) type Operand<'a, T> = (Op, View<'a, T>);

/// A matrix that is read. Its columns start `stride` values apart.
#[derive(Clone, Copy, Debug)]
pub(crate) struct View<'a, T> {
    pub(crate) values: &'a [T],
    pub(crate) rows: usize,
    pub(crate) cols: usize,
    pub(crate) stride: usize,
}

/// A matrix that is written. Its columns start `stride` values apart.
#[derive(Debug)]
pub(crate) struct ViewMut<'a, T> {
    pub(crate) values: &'a mut [T],
    pub(crate) rows: usize,
    pub(crate) cols: usize,
    pub(crate) stride: usize,
}

impl<'a, T> View<'a, T> {
    /// The matrix of `rows` rows that fills `values`, with no gaps.
    #[track_caller]
    pub(crate) fn of(values: &'a [T], rows: usize) -> Self {
        let fits = !values.is_empty() && values.len().is_multiple_of(rows);
        assert!(fits, "{} values are not a tile of {rows} rows", values.len());
        Self { values, rows, cols: values.len() / rows, stride: rows }
    }

    /// The largest square in the top left corner.
    pub(crate) fn square(self) -> Self {
        Self { rows: self.rows.min(self.cols), cols: self.rows.min(self.cols), ..self }
    }

    pub(crate) fn column(&self, col: usize) -> &'a [T] {
        &self.values[col * self.stride..][..self.rows]
    }

    pub(crate) fn columns(self) -> impl Iterator<Item = &'a [T]> {
        (0..self.cols).map(move |col| self.column(col))
    }

    /// Panics unless the slice holds every column, and the columns do not overlap.
    pub(super) fn assert_whole(&self) {
        let end = self
            .cols
            .checked_sub(1)
            .map_or(Some(0), |last| last.checked_mul(self.stride)?.checked_add(self.rows));
        assert!(self.rows <= self.stride && end.is_some_and(|end| end <= self.values.len()));
    }
}

impl<'a, T> ViewMut<'a, T> {
    /// The matrix of `rows` rows that fills `values`, with no gaps.
    #[track_caller]
    pub(crate) fn of(values: &'a mut [T], rows: usize) -> Self {
        let cols = View::of(values, rows).cols;
        Self { values, rows, cols, stride: rows }
    }

    pub(crate) fn as_view(&self) -> View<'_, T> {
        View { values: self.values, rows: self.rows, cols: self.cols, stride: self.stride }
    }

    pub(crate) fn reborrow(&mut self) -> ViewMut<'_, T> {
        ViewMut { values: self.values, rows: self.rows, cols: self.cols, stride: self.stride }
    }

    pub(crate) fn columns(self) -> impl Iterator<Item = &'a mut [T]> {
        self.values
            .chunks_mut(self.stride)
            .take(self.cols)
            .map(move |column| &mut column[..self.rows])
    }

    /// The columns before `col`, and the rest.
    pub(super) fn split(self, col: usize) -> (Self, Self) {
        let (left, right) = self.values.split_at_mut(self.values.len().min(col * self.stride));
        (
            Self { values: left, cols: col, ..self },
            Self { values: right, cols: self.cols - col, ..self },
        )
    }

    /// The rows from `row` on.
    pub(super) fn below(self, row: usize) -> Self {
        Self { values: &mut self.values[row..], rows: self.rows - row, ..self }
    }

    /// The rows before `row`.
    pub(super) fn above(self, row: usize) -> Self {
        Self { rows: row, ..self }
    }

    pub(crate) fn copy_from(self, from: View<'_, T>)
    where
        T: Copy,
    {
        for (to, from) in self.columns().zip(from.columns()) {
            to.copy_from_slice(from);
        }
    }
}

/// Copies some tiles below each other into one matrix, and calls `work` with that matrix and with
/// the tiles.
pub(crate) fn stack<'a, T: Copy + Default, R>(
    tiles: &mut [ViewMut<'a, T>],
    work: impl FnOnce(ViewMut<'_, T>, &mut [ViewMut<'a, T>]) -> R,
) -> R {
    let rows = tiles.iter().map(|tile| tile.rows).sum::<usize>();
    let cols = tiles[0].cols;
    // An odd number of cache lines keeps a row's values in different cache sets.
    let line = 64 / size_of::<T>();
    let stride = (rows.div_ceil(line) | 1) * line;
    let mut values = Vec::with_capacity(stride * cols);
    for col in 0..cols {
        for tile in tiles.iter() {
            values.extend_from_slice(tile.as_view().column(col));
        }
        values.resize((col + 1) * stride, T::default());
    }
    work(ViewMut { values: &mut values, rows, cols, stride }, tiles)
}

/// Copies what [`stack`] made back to its tiles.
pub(crate) fn unstack<T: Copy>(mut stacked: View<'_, T>, tiles: &mut [ViewMut<'_, T>]) {
    for tile in tiles {
        let part = View { rows: tile.rows, ..stacked };
        tile.reborrow().copy_from(part);
        stacked.values = &stacked.values[tile.rows..];
    }
}
