//! C's descriptions of matrices and arrays, and the checks that make layouts of them.
#![forbid(unsafe_code)]

use std::ffi::c_void;

use neardag::internal::untyped::{Descriptor, Layout, Shape};

use crate::status::{Result, misuse};

/// An array of up to three dimensions, whose element (i, j, k) is `i * strides[0] + j * strides[1] + k * strides[2]`
/// elements after the first. Give a row-major array's dimensions in reverse.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct neardag_array {
    /// The first element.
    pub data: *mut c_void,
    /// The size of an element.
    pub element_bytes: usize,
    /// The number of elements along each dimension. An array that lacks a dimension has 1 there.
    pub extents: [usize; 3],
    /// In elements. Each must be at least the span of the dimensions before it, unless its extent is 1.
    pub strides: [usize; 3],
}

/// A column-major matrix, whose element (i, j) is `i + j * ld` elements after the first.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct neardag_matrix {
    /// The first element.
    pub data: *mut c_void,
    /// The number of rows.
    pub rows: usize,
    /// The number of columns.
    pub cols: usize,
    /// The leading dimension, which is at least 1. It may differ from task to task for a datum that travels.
    pub ld: usize,
}

/// No array may span more, so that sums of addresses and spans cannot overflow.
const MOST_BYTES: usize = isize::MAX as usize / 2;

impl neardag_array {
    /// No array at all.
    pub(crate) const NONE: Self =
        Self { data: std::ptr::null_mut(), element_bytes: 0, extents: [0; 3], strides: [0; 3] };

    pub(crate) fn of(Descriptor { first, layout: Layout { shape, strides } }: Descriptor) -> Self {
        let Shape { element_bytes, extents } = shape;
        Self {
            data: first.cast(),
            element_bytes,
            extents,
            strides: strides.map(|stride| stride / element_bytes),
        }
    }

    pub(crate) fn of_matrix(
        first: *mut c_void,
        [rows, cols, ld]: [usize; 3],
        element_bytes: usize,
    ) -> Result<Self> {
        if ld < rows {
            return Err(misuse(format!(
                "the leading dimension is {ld}, which is less than the {rows} rows"
            )));
        }
        Ok(Self {
            data: first,
            element_bytes,
            extents: [rows, cols, 1],
            strides: [1, ld, ld.saturating_mul(cols)],
        })
    }

    /// The array as a matrix, if it is one.
    pub(crate) fn as_matrix(&self) -> Option<neardag_matrix> {
        let Self { data, extents: [rows, cols, planes], strides: [step, ld, _], .. } = *self;
        if planes > 1 || rows > 1 && step != 1 {
            return None;
        }
        Some(neardag_matrix { data, rows, cols: cols * planes, ld: ld.max(rows).max(1) })
    }

    /// The array's size. Its pointer and its strides are not looked at.
    pub(crate) fn shape(&self) -> Result<Shape> {
        let Self { element_bytes, extents, .. } = *self;
        if element_bytes == 0 {
            return Err(misuse("an array's elements cannot have a size of zero"));
        }
        // An empty array's other extents count too, since they become strides.
        let bytes = extents
            .iter()
            .try_fold(element_bytes, |bytes, &extent| bytes.checked_mul(extent.max(1)));
        if bytes.is_none_or(|bytes| bytes > MOST_BYTES) {
            return Err(misuse(format!(
                "an array cannot have {extents:?} elements of {element_bytes} bytes"
            )));
        }
        Ok(Shape { element_bytes, extents })
    }

    /// Where the array's elements are.
    pub(crate) fn descriptor(&self) -> Result<Descriptor> {
        let shape = self.shape()?;
        if shape.bytes() == 0 {
            return Ok(Descriptor { first: self.data.cast(), layout: shape.packed() });
        }
        if self.data.is_null() {
            return Err(misuse("the memory is NULL"));
        }
        let mut strides = [0; 3];
        let mut span = shape.element_bytes;
        for (axis, place) in strides.iter_mut().enumerate() {
            let extent = shape.extents[axis];
            let given = self.strides[axis];
            let stride = given.saturating_mul(shape.element_bytes);
            if extent == 1 {
                // This stride leads nowhere, but a BLAS would still check it as a leading dimension.
                *place = if (span..=MOST_BYTES).contains(&stride) { stride } else { span };
                continue;
            }
            let least = span / shape.element_bytes;
            span = stride.saturating_mul(extent - 1).saturating_add(span);
            if given < least || span > MOST_BYTES {
                return Err(misuse(format!(
                    "dimension {axis} has the stride {}, but needs one from {least} upwards that stays in memory; give the \
                     dimensions from the fastest to the slowest, each running forwards",
                    given.cast_signed()
                )));
            }
            *place = stride;
        }
        Ok(Descriptor { first: self.data.cast(), layout: Layout { shape, strides } })
    }
}
