//! A zeroed slice that the runtime allocated.
//!
//! B1. `start` points to `len` initialised values that this buffer alone owns, obtained as
//!     `Source::of` says for their layout.

use std::alloc::{self, Layout};
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use super::plain::Plain;
use crate::{Error, ErrorKind, platform};

/// Buffers never share a cache line, nor the pair of lines that processors fetch together.
const ALIGNMENT: usize = 128;
/// From this size on, a mapping of its own wastes at most 3% of a buffer.
const MAP_FROM_BYTES: usize = 128 << 10;
/// The alignment that every mapping has.
const SMALLEST_PAGE_BYTES: usize = 4096;

/// A zeroed slice from [`Runtime::buffer`](crate::Runtime::buffer). It derefs to `[T]`, and may
/// outlive the runtime.
pub struct Buffer<T: Plain> {
    start: NonNull<T>,
    len: usize,
}

// SAFETY: B1; it owns its values, which are `Send`.
unsafe impl<T: Plain> Send for Buffer<T> {}
// SAFETY: B1; a shared buffer gives only shared values, which are `Sync`.
unsafe impl<T: Plain> Sync for Buffer<T> {}

enum Source {
    Nothing,
    Heap(Layout),
    Mapping(usize),
}

impl Source {
    fn of<T>(len: usize) -> Option<Self> {
        let layout = Layout::array::<T>(len).ok()?.align_to(ALIGNMENT).ok()?.pad_to_align();
        Some(match layout.size() {
            0 => Self::Nothing,
            bytes @ MAP_FROM_BYTES.. if layout.align() <= SMALLEST_PAGE_BYTES => {
                Self::Mapping(bytes)
            }
            _ => Self::Heap(layout),
        })
    }
}

impl<T: Plain> Buffer<T> {
    pub(crate) fn zeroed(len: usize) -> Result<Self, Error> {
        let start = Source::of::<T>(len).and_then(|source| match source {
            Source::Nothing => Some(NonNull::dangling()),
            // SAFETY: the layout is not empty.
            Source::Heap(layout) => NonNull::new(unsafe { alloc::alloc_zeroed(layout) }.cast()),
            Source::Mapping(bytes) => platform::map(bytes).ok().map(NonNull::cast),
        });
        start.map(|start| Self { start, len }).ok_or_else(|| {
            let bytes = len as u128 * size_of::<T>() as u128;
            Error::new(ErrorKind::OutOfMemory, format_args!("cannot allocate {bytes} bytes"))
        })
    }

    /// The values, without borrowing them.
    pub(crate) fn as_raw(&self) -> *mut [T] {
        std::ptr::slice_from_raw_parts_mut(self.start.as_ptr(), self.len)
    }
}

impl<T: Plain> Drop for Buffer<T> {
    fn drop(&mut self) {
        match Source::of::<T>(self.len) {
            // SAFETY: B1.
            Some(Source::Heap(layout)) => unsafe {
                alloc::dealloc(self.start.as_ptr().cast(), layout)
            },
            // SAFETY: B1.
            Some(Source::Mapping(bytes)) => unsafe { platform::unmap(self.start.cast(), bytes) },
            Some(Source::Nothing) | None => {}
        }
    }
}

impl<T: Plain> Deref for Buffer<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: B1.
        unsafe { &*self.as_raw() }
    }
}

impl<T: Plain> DerefMut for Buffer<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: B1.
        unsafe { &mut *self.as_raw() }
    }
}

impl<T: Plain> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffer").field("len", &self.len).finish_non_exhaustive()
    }
}
