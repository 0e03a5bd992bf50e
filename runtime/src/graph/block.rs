//! A rectangular part of a column-major matrix.
//!
//! K1. Column `j` of a block is the `rows` values at `start + j * stride`, for `j < cols`. A
//!     reference to the block is a reference of the same kind to those values, and to no others.

use std::fmt;
use std::ops::{Index, IndexMut};

use neardag_topology::ZoneId;

use crate::kernel::slot::{AnyPointer, Contents};
use crate::support::boxed::Boxed;
use crate::support::error::Error;

/// What a task sees of one part from [`Scope::split_matrix`](crate::Scope::split_matrix).
///
/// It is indexed by `(row, column)`, counted from its own corner. Like a slice it is unsized, so
/// that two tasks' blocks cannot be exchanged.
#[repr(C)]
pub struct Block<T> {
    shape: RawBlock<T>,
    _unsized: [()],
}

#[repr(C)]
pub(crate) struct RawBlock<T> {
    pub(crate) start: *mut T,
    pub(crate) rows: usize,
    pub(crate) cols: usize,
    pub(crate) stride: usize,
}

// SAFETY: K1; a shape gives access only as a block, which asks for what a slice would.
unsafe impl<T: Send> Send for RawBlock<T> {}
// SAFETY: K1.
unsafe impl<T: Sync> Sync for RawBlock<T> {}

/// Keeps a block's shape for its slot, as plain bytes, since `T` need not be `Send`.
pub(crate) struct ShapeHolder(Boxed<RawBlock<u8>>);

impl ShapeHolder {
    pub(crate) fn new<T>(shape: RawBlock<T>) -> Self {
        let RawBlock { start, rows, cols, stride } = shape;
        Self(Boxed::new(RawBlock { start: start.cast(), rows, cols, stride }))
    }

    /// A pointer to the shape as a `Block<T>`, whose layout is the same for every `T`.
    pub(crate) fn pointer(&self) -> AnyPointer {
        let tail = std::ptr::slice_from_raw_parts_mut(self.0.as_raw().cast::<()>(), 0);
        AnyPointer::new(tail as *mut Block<u8>)
    }
}

impl Contents for ShapeHolder {
    fn prepare(&mut self, _: ZoneId) -> Result<AnyPointer, Error> {
        Ok(self.pointer())
    }
}

impl<T> Block<T> {
    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.shape.rows
    }

    /// The number of columns.
    pub fn cols(&self) -> usize {
        self.shape.cols
    }

    /// The distance between the starts of two columns: a BLAS's leading dimension.
    pub fn stride(&self) -> usize {
        self.shape.stride
    }

    /// The first value. What lies between the columns belongs to other blocks.
    pub fn as_ptr(&self) -> *const T {
        self.shape.start
    }

    /// The first value. What lies between the columns belongs to other blocks.
    pub fn as_mut_ptr(&mut self) -> *mut T {
        self.shape.start
    }

    /// One column.
    ///
    /// # Panics
    /// If there is no such column.
    #[track_caller]
    pub fn col(&self, col: usize) -> &[T] {
        // SAFETY: K1.
        unsafe { &*self.raw_col(col) }
    }

    /// One column, to change.
    ///
    /// # Panics
    /// If there is no such column.
    #[track_caller]
    pub fn col_mut(&mut self, col: usize) -> &mut [T] {
        // SAFETY: K1.
        unsafe { &mut *self.raw_col(col) }
    }

    #[track_caller]
    fn raw_col(&self, col: usize) -> *mut [T] {
        let RawBlock { start, rows, cols, stride } = self.shape;
        assert!(col < cols, "column {col} is outside a block of {cols} columns");
        std::ptr::slice_from_raw_parts_mut(start.wrapping_add(col * stride), rows)
    }
}

impl<T> Index<(usize, usize)> for Block<T> {
    type Output = T;

    #[track_caller]
    fn index(&self, (row, col): (usize, usize)) -> &T {
        &self.col(col)[row]
    }
}

impl<T> IndexMut<(usize, usize)> for Block<T> {
    #[track_caller]
    fn index_mut(&mut self, (row, col): (usize, usize)) -> &mut T {
        &mut self.col_mut(col)[row]
    }
}

impl<T: fmt::Debug> fmt::Debug for Block<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries((0..self.cols()).map(|col| self.col(col))).finish()
    }
}
