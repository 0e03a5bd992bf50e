//! Where matrices lie on the device. Every part is checked against its whole, which gives K1.
#![forbid(unsafe_code)]

use std::ffi::c_int;

use neardag::Plain;
use neardag::device::Slice;

use crate::kernels::view::Sizes;

/// The libraries run fastest on memory at such a multiple, and their workspaces need it.
const ALIGNMENT: usize = 256;

/// A part of one of a task's slices.
#[derive(Clone, Copy, Default)]
pub(crate) struct Memory {
    pub(super) address: u64,
    pub(super) bytes: usize,
}

impl Memory {
    pub(crate) fn of<T: Plain>(slice: Slice<'_, T>) -> Self {
        Self { address: slice.handle().0.addr().get() as u64, bytes: slice.len() * size_of::<T>() }
    }

    /// Cuts `bytes` off the front, and leaves the rest aligned.
    pub(super) fn take(&mut self, bytes: usize) -> Self {
        assert!(bytes <= self.bytes, "the task has declared too little scratch");
        let taken = Self { bytes, ..*self };
        let skipped = bytes.next_multiple_of(ALIGNMENT).min(self.bytes);
        *self = Self { address: self.address + skipped as u64, bytes: self.bytes - skipped };
        taken
    }

    pub(super) fn pointer<T>(self) -> *mut T {
        std::ptr::without_provenance_mut(self.address as usize)
    }

    /// The matrix of these sizes at the start, whose values have `value_bytes`.
    pub(crate) fn matrix(self, sizes: Sizes, value_bytes: usize) -> Matrix {
        let Sizes { rows, cols, stride } = sizes;
        assert!(rows <= stride && sizes.span() * value_bytes <= self.bytes, "a tile is too short");
        Matrix { address: self.address, rows, cols, stride: stride.max(1), value_bytes }
    }
}

/// A column-major matrix on the device.
#[derive(Clone, Copy)]
pub(crate) struct Matrix {
    pub(super) address: u64,
    pub(crate) rows: usize,
    pub(crate) cols: usize,
    pub(super) stride: usize,
    value_bytes: usize,
}

impl Matrix {
    /// The part with so many rows and columns, from the row `top` and the first column.
    pub(crate) fn part(self, top: usize, rows: usize, cols: usize) -> Self {
        assert!(top + rows <= self.rows && cols <= self.cols, "a part lies outside its matrix");
        Self { address: self.address + (top * self.value_bytes) as u64, rows, cols, ..self }
    }

    /// The largest square at the top left.
    pub(crate) fn square(self) -> Self {
        let order = self.rows.min(self.cols);
        self.part(0, order, order)
    }

    pub(super) fn pointer<T>(self) -> *mut T {
        std::ptr::without_provenance_mut(self.address as usize)
    }
}

/// A size as the libraries take it.
pub(super) fn int(size: usize) -> c_int {
    size.try_into().expect("a matrix on a device has fewer than 2³¹ rows and columns")
}
