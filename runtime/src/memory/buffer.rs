//! A zeroed slice that the runtime allocated.
//!
//! B1. `start` points to `len` initialised values that this buffer alone owns, from `source`.
//! B2. Whatever its `T`, a buffer starts with its values' address and size, and has no interior mutability there.

use std::alloc::{self, Layout};
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::Arc;

use neardag_schedulers::SMALLEST_LOCATED_BYTES;
use neardag_schedulers::internal::Place;
use neardag_schedulers::placement::Placement;
use neardag_topology::ZoneId;

use super::pages::Pages;
use super::payload::Extent;
use super::zones::{HeldPages, Zones};
use crate::support::error::{Error, ErrorKind};
use crate::support::plain::Plain;
use crate::support::{platform, sanitizer};

/// Buffers never share a cache line, nor the pair of lines that processors fetch together.
pub(crate) const ALIGNMENT: usize = 128;

/// A zeroed slice from [`Runtime::buffer`](crate::Runtime::buffer). It derefs to `[T]`, and may
/// outlive the runtime.
#[repr(C)]
pub struct Buffer<T: Plain> {
    start: NonNull<T>,
    /// The values' size, next to their address; see `Extent::of_value`.
    bytes: usize,
    len: usize,
    source: Backing,
}

// SAFETY: B1; a buffer owns its values, which are `Send`.
unsafe impl<T: Plain> Send for Buffer<T> {}
// SAFETY: B1; a shared buffer gives only shared values, which are `Sync`.
unsafe impl<T: Plain> Sync for Buffer<T> {}

impl<T: Plain> std::panic::UnwindSafe for Buffer<T> {}
impl<T: Plain> std::panic::RefUnwindSafe for Buffer<T> {}

enum Backing {
    Nothing,
    /// A block that holds the values at its first aligned address.
    Heap(NonNull<u8>, Layout),
    Zone(Arc<Zones>, HeldPages),
    /// A block of these zones' spill file.
    Spill(Arc<Zones>, Pages),
}

impl<T: Plain> Buffer<T> {
    /// `own` is the buffer's own placement, and `writer` the zone of the task that needs the buffer.
    pub(crate) fn zeroed(
        zones: &Arc<Zones>,
        len: usize,
        own: Option<Placement>,
        writer: Option<ZoneId>,
    ) -> Result<Self, Error> {
        Self::allocate(Some(zones), len, own, writer).ok_or_else(|| Self::refusal(len))
    }

    /// As [`zeroed`](Self::zeroed), for the program's own data, which lie in the spill folder if there is one.
    #[inline]
    pub(crate) fn for_data(
        zones: &Arc<Zones>,
        len: usize,
        own: Option<Placement>,
        writer: Option<ZoneId>,
    ) -> Result<Self, Error> {
        let Some(spill) = &zones.spill else { return Self::zeroed(zones, len, own, writer) };
        let bytes = Layout::array::<T>(len).map_err(|_| Self::refusal(len))?.size();
        if (bytes as u64) < SMALLEST_LOCATED_BYTES || align_of::<T>() > platform::page_bytes() {
            return Self::zeroed(zones, len, own, writer);
        }
        let block = spill.allocate(bytes)?;
        sanitizer::acquire(Arc::as_ptr(zones).addr());
        Ok(Self {
            start: block.start.cast(),
            bytes,
            len,
            source: Backing::Spill(Arc::clone(zones), block),
        })
    }

    /// Says that the program is about to use the buffer outside any task. With a
    /// [spill folder](crate::Builder::spill_folder), that brings the buffer into memory and makes other data
    /// leave. The buffer can be used without this, but its pages then go uncounted.
    #[inline]
    pub fn page_in(&self) {
        if let Backing::Spill(zones, block) = &self.source {
            zones.page_in(|| block.range(), false);
        }
    }

    /// A buffer from the process's allocator, which no runtime places.
    pub(crate) fn unplaced(len: usize) -> Result<Self, Error> {
        Self::allocate(None, len, None, None).ok_or_else(|| Self::refusal(len))
    }

    fn refusal(len: usize) -> Error {
        let bytes = len as u128 * size_of::<T>() as u128;
        Error::new(ErrorKind::OutOfMemory, format_args!("cannot allocate {bytes} bytes"))
    }

    /// The memory that the buffer came from, unless it is too small to be placed.
    pub(crate) fn zones(&self) -> Option<&Arc<Zones>> {
        match &self.source {
            Backing::Zone(zones, _) | Backing::Spill(zones, _) => Some(zones),
            Backing::Nothing | Backing::Heap(..) => None,
        }
    }

    fn allocate(
        zones: Option<&Arc<Zones>>,
        len: usize,
        own: Option<Placement>,
        writer: Option<ZoneId>,
    ) -> Option<Self> {
        let layout = Layout::array::<T>(len).ok()?.align_to(ALIGNMENT).ok()?;
        let bytes = layout.size();
        if bytes == 0 {
            return Some(Self { start: NonNull::dangling(), bytes, len, source: Backing::Nothing });
        }
        if let Some(zones) = zones
            && bytes as u64 >= SMALLEST_LOCATED_BYTES
            && layout.align() <= platform::page_bytes()
        {
            let lease = zones.allocate(bytes, own, writer)?;
            // The pages may have been another buffer's, and ThreadSanitizer sees no `free` of them.
            sanitizer::acquire(Arc::as_ptr(zones).addr());
            let start = lease.pages.start.cast();
            return Some(Self {
                start,
                bytes,
                len,
                source: Backing::Zone(Arc::clone(zones), lease),
            });
        }
        // Aligning by hand inside a larger block costs a fifth of what `posix_memalign` does.
        let padded = layout.pad_to_align().size().checked_add(layout.align())?;
        let block_layout = Layout::array::<u8>(padded).ok()?;
        // SAFETY: the layout is not empty. The block has `bytes` after its first aligned address, and
        // zeros are valid for a `Plain` type (B1).
        unsafe {
            let block = NonNull::new(alloc::alloc(block_layout))?;
            let start = block.add(block.addr().get().wrapping_neg() % layout.align());
            start.write_bytes(0, bytes);
            Some(Self {
                start: start.cast(),
                bytes,
                len,
                source: Backing::Heap(block, block_layout),
            })
        }
    }

    /// The zone that the buffer lies on, by the runtime's own records.
    ///
    /// The result is `None` for a buffer that is under a page, lies on several zones, or waits for its
    /// first writer; and for every buffer if there is only one zone, or a spill folder.
    pub fn zone(&self) -> Option<ZoneId> {
        let Backing::Zone(zones, _) = &self.source else { return None };
        if !zones.are_several() {
            return None;
        }
        let start = self.start.addr().get();
        zones.locate(start..start + size_of_val::<[T]>(self)).zone()
    }

    /// Where the buffer was put when it was allocated. Asking takes no lock.
    pub(crate) fn first_place(&self) -> Place {
        if let Backing::Zone(_, lease) = &self.source { lease.first_place } else { Place::UNKNOWN }
    }

    /// The values, without borrowing them.
    pub(crate) fn as_raw(&self) -> *mut [T] {
        std::ptr::slice_from_raw_parts_mut(self.start.as_ptr(), self.len)
    }
}

impl Extent {
    /// Where the values of a datum are: in the datum itself or, for a [`Buffer`], in its memory.
    #[inline]
    pub(crate) fn of_value<T: ?Sized>(value: &T) -> Self {
        let start = std::ptr::from_ref(value).cast::<u8>();
        // A type that need not be `'static` can be told only by its name. The compiler folds the test.
        let buffer = std::any::type_name::<Buffer<u8>>().strip_suffix("u8>").unwrap_or("?");
        let name = std::any::type_name::<T>();
        if size_of_val(value) == size_of::<Buffer<u8>>() && name.starts_with(buffer) {
            // SAFETY: B2; the type's name and size show the value to be a buffer.
            let [address, bytes] = unsafe { start.cast::<[usize; 2]>().read() };
            return Self { address, bytes };
        }
        Self::new(start, size_of_val(value))
    }
}

impl<T: Plain> Drop for Buffer<T> {
    fn drop(&mut self) {
        match &self.source {
            // SAFETY: B1.
            Backing::Heap(block, layout) => unsafe { alloc::dealloc(block.as_ptr(), *layout) },
            Backing::Zone(zones, lease) => {
                sanitizer::release(Arc::as_ptr(zones).addr());
                // SAFETY: B1.
                unsafe { zones.release(lease) }
            }
            Backing::Spill(zones, block) => {
                sanitizer::release(Arc::as_ptr(zones).addr());
                // SAFETY: B1.
                unsafe { zones.spill.as_ref().expect("the block came from there").release(*block) }
            }
            Backing::Nothing => {}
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
