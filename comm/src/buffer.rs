//! The memory of a transfer.
//!
//! B1. A `DeviceRange` is only an address, which the host never follows. `new` states the terms of its use.

use std::ptr::NonNull;

/// Bytes in a device's memory, which only UCX may touch.
#[derive(Clone, Copy, Debug)]
pub struct DeviceRange {
    pub(crate) start: NonNull<u8>,
    pub(crate) bytes: usize,
}

// SAFETY: B1, on any thread.
unsafe impl Send for DeviceRange {}

impl DeviceRange {
    /// # Safety
    /// The range may be given to a network only by a [`TransferBuffer`] that keeps the memory, and keeps
    /// others from any use that conflicts with the transfer. The network must know the type of the memory.
    pub unsafe fn new(start: NonNull<u8>, bytes: usize) -> Self {
        Self { start, bytes }
    }

    /// The size of the range.
    pub fn bytes(self) -> usize {
        self.bytes
    }
}

/// What is sent, or fetched into. The network holds the buffer for as long as UCX may touch it.
pub trait TransferBuffer {
    /// In how many segments the bytes to be sent lie.
    fn segments(&self) -> usize {
        1
    }

    /// One segment of the bytes to be sent.
    fn segment(&self, index: usize) -> &[u8];

    /// Where fetched bytes are to go.
    fn room(&mut self) -> &mut [u8];

    /// Where the bytes are or are to go, if that is on a device. There is then one segment, and neither
    /// it nor the room is asked for.
    fn on_device(&self) -> Option<DeviceRange> {
        None
    }

    /// The size of all the segments.
    fn bytes(&self) -> usize {
        let on_host = || (0..self.segments()).map(|index| self.segment(index).len()).sum();
        self.on_device().map_or_else(on_host, DeviceRange::bytes)
    }

    /// Appends the segments to `out`, end to end.
    fn pack(&self, out: &mut Vec<u8>) {
        for index in 0..self.segments() {
            out.extend_from_slice(self.segment(index));
        }
    }
}
