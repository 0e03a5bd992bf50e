//! What a scope owns of a datum: its memory, made when first needed and measured after writes.

use super::slot::AnyPointer;
use crate::numa::site::Site;
use crate::{Buffer, Error, Extent, Payload, Plain};

pub(crate) trait Contents: Send {
    /// Readies the datum for a writer, and returns where it is.
    fn prepare(&mut self, site: &Site) -> Result<AnyPointer, Error>;

    /// The largest run of the datum's memory, which stands for where it lies.
    fn extent(&self) -> Option<Extent> {
        None
    }

    /// Whether that run is the whole datum, and asking for it runs none of users' code.
    fn is_contiguous(&self) -> bool {
        false
    }

    /// The datum's size now, if a write can change it. This may run users' code.
    fn measure(&self) -> Option<u64> {
        None
    }
}

/// Hides what `contents` borrows.
///
/// # Safety
/// The result must be dropped before those borrows end.
pub(crate) unsafe fn erase<'a>(contents: impl Contents + 'a) -> Box<dyn Contents> {
    // SAFETY: only the lifetime changes, and the caller answers for that.
    unsafe { std::mem::transmute::<Box<dyn Contents + 'a>, Box<dyn Contents>>(Box::new(contents)) }
}

/// A zeroed slice that takes no memory until its first writer starts.
pub(crate) struct Scratch<T: Plain> {
    pub(crate) len: usize,
    pub(crate) buffer: Option<Buffer<T>>,
}

impl<T: Plain> Contents for Scratch<T> {
    fn is_contiguous(&self) -> bool {
        true
    }

    fn extent(&self) -> Option<Extent> {
        Some(Extent::new(self.buffer.as_ref()?.as_raw().cast::<T>(), self.len * size_of::<T>()))
    }

    fn prepare(&mut self, site: &Site) -> Result<AnyPointer, Error> {
        let buffer = match &mut self.buffer {
            Some(buffer) => buffer,
            none => none.insert(Buffer::zeroed(&site.zones, self.len, None, Some(site.zone))?),
        };
        Ok(AnyPointer::new(buffer.as_raw()))
    }
}

/// A value in an allocation of its own. Unlike a `Box`, this can be moved and borrowed without
/// disturbing a pointer to the value.
pub(crate) struct Boxed<T> {
    value: *mut T,
}

// SAFETY: it owns the value, as a `Box` would.
unsafe impl<T: Send> Send for Boxed<T> {}

impl<T> Boxed<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { value: Box::into_raw(Box::new(value)) }
    }

    pub(crate) fn as_raw(&self) -> *mut T {
        self.value
    }
}

pub(crate) fn payload_bytes<T: Payload>(value: &T) -> u64 {
    (size_of::<T>() as u64).saturating_add(value.heap_bytes() as u64)
}

impl<T: Payload> Contents for Boxed<T> {
    fn prepare(&mut self, _: &Site) -> Result<AnyPointer, Error> {
        Ok(AnyPointer::new(self.value))
    }

    fn extent(&self) -> Option<Extent> {
        let mut largest = Extent::new(self.value, size_of::<T>());
        // SAFETY: as in `measure`.
        unsafe { &*self.value }
            .extents(&mut |e| largest = std::cmp::max_by_key(largest, e, |e| e.bytes));
        Some(largest)
    }

    fn measure(&self) -> Option<u64> {
        // SAFETY: D2; whoever can reach the contents excludes every task that has a view.
        Some(payload_bytes(unsafe { &*self.value }))
    }
}

impl<T> Drop for Boxed<T> {
    fn drop(&mut self) {
        // SAFETY: the pointer came from `Box::into_raw`.
        drop(unsafe { Box::from_raw(self.value) });
    }
}
