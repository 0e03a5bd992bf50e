//! The kinds of data that a scope owns: scratch, values whose size can change, and adopted memory.

use std::ops::Range;
use std::sync::Arc;

use neardag_schedulers::internal::Place;
use neardag_topology::ZoneId;

use super::buffer::Buffer;
use super::payload::{Extent, Payload};
use super::zones::Zones;
use crate::kernel::slot::{AnyPointer, Contents};
use crate::support::arena::Stable;
use crate::support::boxed::Boxed;
use crate::support::error::Error;
use crate::support::plain::Plain;

/// Hides what `contents` borrows.
///
/// # Safety
/// The result must be dropped before those borrows end.
pub(crate) unsafe fn erase<'a>(contents: impl Contents + 'a) -> Box<dyn Contents> {
    // SAFETY: the caller's promise; only the lifetime changes.
    unsafe { std::mem::transmute::<Box<dyn Contents + 'a>, Box<dyn Contents>>(Box::new(contents)) }
}

/// A zeroed slice that takes no memory until its first writer starts.
pub(crate) struct Scratch<T: Plain> {
    pub(crate) zones: Stable<Arc<Zones>>,
    pub(crate) len: usize,
    pub(crate) buffer: Option<Buffer<T>>,
}

impl<T: Plain> Contents for Scratch<T> {
    fn first_place(&self) -> Option<Place> {
        self.buffer.as_ref().map(Buffer::first_place)
    }

    fn extent(&self) -> Option<Range<usize>> {
        let start = self.buffer.as_ref()?.as_raw().addr();
        Some(start..start + self.len * size_of::<T>())
    }

    fn prepare(&mut self, zone: ZoneId) -> Result<AnyPointer, Error> {
        let buffer = match &mut self.buffer {
            Some(buffer) => buffer,
            none => none.insert(Buffer::for_data(&self.zones, self.len, None, Some(zone))?),
        };
        Ok(AnyPointer::new(buffer.as_raw()))
    }

    fn renew(&mut self) {
        if let Some(buffer) = &self.buffer {
            // SAFETY: D2, as whoever can reach the contents excludes every view; zeros are a valid `Plain` value.
            unsafe { buffer.as_raw().cast::<T>().write_bytes(0, self.len) };
        }
    }

    fn release(&mut self) {
        self.buffer = None;
    }
}

pub(crate) fn payload_bytes<T: Payload>(value: &T) -> u64 {
    (size_of::<T>() as u64).saturating_add(value.heap_bytes() as u64)
}

/// A value whose size can change.
pub(crate) struct OwnedValue<T> {
    pub(crate) value: Boxed<T>,
    /// Gives the value as it was at first, if anything can.
    pub(crate) make_new: Option<fn() -> T>,
}

impl<T: Payload> Contents for OwnedValue<T> {
    fn prepare(&mut self, _: ZoneId) -> Result<AnyPointer, Error> {
        Ok(AnyPointer::new(self.value.as_raw()))
    }

    fn extent(&self) -> Option<Range<usize>> {
        let mut largest = Extent::new(self.value.as_raw(), size_of::<T>());
        // SAFETY: D2; whoever can reach the contents excludes every task that has a view.
        let value = unsafe { &*self.value.as_raw() };
        value.extents(&mut |extent| {
            if extent.bytes >= largest.bytes {
                largest = extent;
            }
        });
        Some(largest.address..largest.address.saturating_add(largest.bytes))
    }

    fn measure(&self) -> Option<u64> {
        // SAFETY: D2; whoever can reach the contents excludes every task that has a view.
        Some(payload_bytes(unsafe { &*self.value.as_raw() }))
    }

    fn renew(&mut self) {
        if let Some(make_new) = self.make_new {
            // SAFETY: D2; whoever can reach the contents excludes every task that has a view.
            unsafe { *self.value.as_raw() = make_new() };
        }
    }
}

/// Something that a scope keeps only because a datum lies in it.
pub(crate) struct Adopted<P> {
    _holder: Boxed<P>,
    datum: AnyPointer,
}

// SAFETY: BX1; the pointer is into what the holder owns.
unsafe impl<P: Send> Send for Adopted<P> {}

impl<P> Adopted<P> {
    pub(crate) fn new(holder: Boxed<P>, datum: AnyPointer) -> Self {
        Self { _holder: holder, datum }
    }
}

impl<P: Send> Contents for Adopted<P> {
    fn prepare(&mut self, _: ZoneId) -> Result<AnyPointer, Error> {
        Ok(self.datum)
    }
}
