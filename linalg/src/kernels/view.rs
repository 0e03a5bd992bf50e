//! A column-major matrix that is borrowed. Only its own entries are, and not the gaps between its columns, so
//! views of one array's row blocks can be used side by side.
//!
//! V1. For each column below `cols`, the `rows` values from `first + col * stride` on are valid for the view's
//!     lifetime, as a `&[T]` or a `&mut [T]` is. `stride` is at least `rows`, so no two columns overlap.

use std::marker::PhantomData;
use std::ops::Deref;

use super::options::Op;

/// A matrix, and how it enters a product.
pub(crate) type Operand<'a, T> = (Op, View<'a, T>);

/// What a view dereferences to, so that its sizes can be read and not changed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sizes {
    pub(crate) rows: usize,
    pub(crate) cols: usize,
    /// The distance from one column's start to the next.
    pub(crate) stride: usize,
}

impl Sizes {
    /// How many values there are from the first entry to the last.
    pub(crate) fn span(self) -> usize {
        if self.rows == 0 || self.cols == 0 {
            return 0;
        }
        (self.cols - 1).saturating_mul(self.stride).saturating_add(self.rows)
    }

    #[inline]
    #[track_caller]
    fn assert_within(self, len: usize) {
        assert!(
            self.rows <= self.stride && self.span() <= len,
            "{len} values cannot hold {self:?}"
        );
    }

    /// The sizes of the matrix of `rows` rows that has `len` values and no gaps.
    #[inline]
    #[track_caller]
    fn filling(len: usize, rows: usize) -> Self {
        assert!(len > 0 && len.is_multiple_of(rows), "{len} values are not a tile of {rows} rows");
        Self { rows, cols: len / rows, stride: rows }
    }
}

/// A matrix that is read.
#[derive(Debug)]
pub(crate) struct View<'a, T> {
    first: *const T,
    sizes: Sizes,
    borrow: PhantomData<&'a [T]>,
}

/// A matrix that is written.
#[derive(Debug)]
pub(crate) struct ViewMut<'a, T> {
    view: View<'a, T>,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: V1; it is a set of `&[T]`. A `ViewMut` also needs what its marker does.
unsafe impl<T: Sync> Send for View<'_, T> {}
// SAFETY: V1; a view is a set of `&[T]`, which can be shared if `T` is `Sync`.
unsafe impl<T: Sync> Sync for View<'_, T> {}

impl<T> Clone for View<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for View<'_, T> {}

impl<T> Deref for View<'_, T> {
    type Target = Sizes;

    #[inline(always)]
    fn deref(&self) -> &Sizes {
        &self.sizes
    }
}

impl<T> Deref for ViewMut<'_, T> {
    type Target = Sizes;

    #[inline(always)]
    fn deref(&self) -> &Sizes {
        &self.view.sizes
    }
}

impl<'a, T> View<'a, T> {
    /// # Safety
    /// V1, for reading.
    #[inline(always)]
    pub(crate) unsafe fn from_raw(first: *const T, sizes: Sizes) -> Self {
        // An empty matrix may come with any pointer, but even an empty slice needs an aligned one.
        let first = if sizes.rows == 0 { std::ptr::dangling() } else { first };
        let stride = if sizes.rows == 0 { 0 } else { sizes.stride };
        Self { first, sizes: Sizes { stride, ..sizes }, borrow: PhantomData }
    }

    #[inline]
    #[track_caller]
    pub(crate) fn new(values: &'a [T], sizes: Sizes) -> Self {
        sizes.assert_within(values.len());
        // SAFETY: V1 has just been checked.
        unsafe { Self::from_raw(values.as_ptr(), sizes) }
    }

    /// The matrix of `rows` rows that fills `values`, with no gaps.
    #[track_caller]
    pub(crate) fn of(values: &'a [T], rows: usize) -> Self {
        Self::new(values, Sizes::filling(values.len(), rows))
    }

    #[inline(always)]
    pub(crate) fn as_ptr(self) -> *const T {
        self.first
    }

    /// The block of `rows` by `cols` whose first entry is in `row` and `col`.
    #[inline(always)]
    pub(crate) fn part(self, (row, col): (usize, usize), (rows, cols): (usize, usize)) -> Self {
        assert!(
            row <= self.rows
                && rows <= self.rows - row
                && col <= self.cols
                && cols <= self.cols - col
        );
        let first = self.first.wrapping_add(row + col * self.stride);
        Self { first, sizes: Sizes { rows, cols, stride: self.stride }, ..self }
    }

    /// The largest square in the top left corner.
    pub(crate) fn square(self) -> Self {
        let order = self.rows.min(self.cols);
        self.part((0, 0), (order, order))
    }

    /// The rows before `row`.
    #[inline(always)]
    pub(crate) fn above(self, row: usize) -> Self {
        self.part((0, 0), (row, self.cols))
    }

    /// The rows from `row` on.
    #[inline(always)]
    pub(crate) fn below(self, row: usize) -> Self {
        self.part((row, 0), (self.rows - row, self.cols))
    }

    #[inline(always)]
    pub(crate) fn column(&self, col: usize) -> &'a [T] {
        assert!(col < self.cols);
        // SAFETY: V1.
        unsafe { std::slice::from_raw_parts(self.first.wrapping_add(col * self.stride), self.rows) }
    }

    #[inline(always)]
    pub(crate) fn columns(self) -> impl Iterator<Item = &'a [T]> {
        (0..self.cols).map(move |col| self.column(col))
    }

    #[inline(always)]
    pub(crate) fn at(&self, row: usize, col: usize) -> T
    where
        T: Copy,
    {
        self.column(col)[row]
    }

    pub(crate) fn diagonal(self) -> impl Iterator<Item = T> + use<'a, T>
    where
        T: Copy,
    {
        (0..self.rows.min(self.cols)).map(move |index| self.at(index, index))
    }
}

/// The part of an operand that has `size` rows and columns, from the entry `corner` on.
#[inline(always)]
pub(crate) fn part_of<T>(
    (op, view): Operand<'_, T>,
    corner: (usize, usize),
    size: (usize, usize),
) -> Operand<'_, T> {
    (op, view.part(op.apply(corner), op.apply(size)))
}

/// An operand's rows and columns.
#[inline(always)]
pub(crate) fn size_of_operand<T>((op, view): Operand<'_, T>) -> (usize, usize) {
    op.apply((view.rows, view.cols))
}

impl<'a, T> ViewMut<'a, T> {
    /// # Safety
    /// V1, for writing.
    #[inline(always)]
    pub(crate) unsafe fn from_raw(first: *mut T, sizes: Sizes) -> Self {
        // SAFETY: the caller's promise.
        Self { view: unsafe { View::from_raw(first, sizes) }, borrow: PhantomData }
    }

    #[inline]
    #[track_caller]
    pub(crate) fn new(values: &'a mut [T], sizes: Sizes) -> Self {
        sizes.assert_within(values.len());
        // SAFETY: V1 has just been checked.
        unsafe { Self::from_raw(values.as_mut_ptr(), sizes) }
    }

    /// The matrix of `rows` rows that fills `values`, with no gaps.
    #[track_caller]
    pub(crate) fn of(values: &'a mut [T], rows: usize) -> Self {
        let sizes = Sizes::filling(values.len(), rows);
        Self::new(values, sizes)
    }

    #[inline(always)]
    pub(crate) fn as_mut_ptr(&mut self) -> *mut T {
        self.view.first.cast_mut()
    }

    #[inline(always)]
    pub(crate) fn as_view(&self) -> View<'_, T> {
        self.view
    }

    #[inline(always)]
    pub(crate) fn reborrow(&mut self) -> ViewMut<'_, T> {
        ViewMut { view: self.view, borrow: PhantomData }
    }

    /// As [`View::part`].
    #[inline(always)]
    pub(crate) fn part(self, corner: (usize, usize), size: (usize, usize)) -> Self {
        Self { view: self.view.part(corner, size), ..self }
    }

    /// The rows before `row`.
    pub(crate) fn above(self, row: usize) -> Self {
        Self { view: self.view.above(row), ..self }
    }

    /// The rows from `row` on.
    pub(crate) fn below(self, row: usize) -> Self {
        Self { view: self.view.below(row), ..self }
    }

    /// The columns before `col`, and the rest.
    #[inline(always)]
    pub(crate) fn split(self, col: usize) -> (Self, Self) {
        let left = self.view.part((0, 0), (self.rows, col));
        let right = self.view.part((0, col), (self.rows, self.cols - col));
        (Self { view: left, ..self }, Self { view: right, ..self })
    }

    /// The rows before `row`, and the rest.
    #[inline(always)]
    pub(crate) fn split_rows(self, row: usize) -> (Self, Self) {
        (Self { view: self.view.above(row), ..self }, Self { view: self.view.below(row), ..self })
    }

    #[inline(always)]
    pub(crate) fn into_column(self, col: usize) -> &'a mut [T] {
        assert!(col < self.cols);
        let first = self.view.first.cast_mut().wrapping_add(col * self.stride);
        // SAFETY: V1.
        unsafe { std::slice::from_raw_parts_mut(first, self.rows) }
    }

    #[inline(always)]
    pub(crate) fn column_mut(&mut self, col: usize) -> &mut [T] {
        self.reborrow().into_column(col)
    }

    #[inline(always)]
    pub(crate) fn columns(self) -> impl Iterator<Item = &'a mut [T]> {
        // Each column is given out once, and V1 keeps them apart.
        (0..self.cols)
            .map(move |col| Self { view: self.view, borrow: PhantomData }.into_column(col))
    }

    pub(crate) fn fill(self, value: T)
    where
        T: Copy,
    {
        self.columns().for_each(|column| column.fill(value));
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
