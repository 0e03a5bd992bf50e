//! Buffers for what arrives. They are kept per zone, are not zeroed again, and are registered with
//! the network once.
//!
//! Q1. A buffer that the pool counts may be registered, and is freed only by `take` once it has come
//!     back, or after the network has gone.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex};

use neardag_comm::{Cargo, Network};
use neardag_topology::ZoneId;
use rustc_hash::FxHashMap;

use super::landing::buffer_on;
use crate::core::Core;
use crate::sync::lock;
use crate::{Buffer, Error};

/// The most that the pool holds, in use or not. Further buffers are made and freed one by one.
const MOST_BYTES: usize = 32 << 20;
/// Sizes are rounded up to the first of these, or if they are larger, to the second. Smaller data
/// are copied by every transport, and so need no registration.
const SMALL_BYTES: usize = 256;
const PAGE_BYTES: usize = 4 << 10;

/// By zone and size, the buffers that have come back; the last is the likeliest to be in a cache.
type Shelves = Mutex<FxHashMap<(ZoneId, usize), Vec<Buffer<u8>>>>;

#[derive(Default)]
pub(super) struct Pool {
    shelves: Arc<Shelves>,
    bytes: usize,
}

/// The first bytes of a buffer, which goes back to its pool if it has one.
pub(super) struct Landed {
    buffer: Option<Buffer<u8>>,
    bytes: usize,
    home: Option<(Arc<Shelves>, ZoneId)>,
}

impl Pool {
    /// Room for `bytes`, which may hold anything.
    pub(super) fn take<C: Cargo>(
        &mut self,
        core: &Core,
        network: &mut Network<C>,
        zone: ZoneId,
        bytes: usize,
    ) -> Result<Landed, Error> {
        if bytes > MOST_BYTES {
            return buffer_on(core, zone, bytes).map(Landed::from);
        }
        let unit = if bytes < PAGE_BYTES { SMALL_BYTES } else { PAGE_BYTES };
        let (size, home) =
            (bytes.max(1).next_multiple_of(unit), Some((Arc::clone(&self.shelves), zone)));
        let mut shelves = lock(&self.shelves);
        if let Some(buffer) = shelves.get_mut(&(zone, size)).and_then(Vec::pop) {
            return Ok(Landed { buffer: Some(buffer), bytes, home });
        }
        shelves.retain(|_, shelf| {
            while let Some(other) = shelf.pop_if(|_| self.bytes + size > MOST_BYTES) {
                self.bytes -= other.len();
                // SAFETY: Q1; it has come back, so the network has let go of it.
                unsafe { network.unregister(other.as_raw()) };
            }
            !shelf.is_empty()
        });
        drop(shelves);
        if self.bytes + size > MOST_BYTES {
            return buffer_on(core, zone, bytes).map(Landed::from);
        }
        let buffer = buffer_on(core, zone, size)?;
        self.bytes += size;
        if size >= PAGE_BYTES {
            // SAFETY: Q1.
            unsafe { network.register(buffer.as_raw()) };
        }
        Ok(Landed { buffer: Some(buffer), bytes, home })
    }
}

impl From<Buffer<u8>> for Landed {
    fn from(buffer: Buffer<u8>) -> Self {
        Self { bytes: buffer.len(), buffer: Some(buffer), home: None }
    }
}

impl Landed {
    fn buffer(&self) -> &Buffer<u8> {
        self.buffer.as_ref().expect("it is there until the drop")
    }

    pub(super) fn zone(&self) -> Option<ZoneId> {
        self.buffer().zone()
    }

    /// The first byte, without borrowing it.
    pub(super) fn start(&self) -> *mut u8 {
        self.buffer().as_raw().cast()
    }
}

impl Deref for Landed {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.buffer()[..self.bytes]
    }
}

impl DerefMut for Landed {
    fn deref_mut(&mut self) -> &mut [u8] {
        self.buffer.as_mut().map_or(&mut [], |buffer| &mut buffer[..self.bytes])
    }
}

impl Drop for Landed {
    fn drop(&mut self) {
        if let Some(((shelves, zone), buffer)) = self.home.take().zip(self.buffer.take()) {
            lock(&shelves).entry((zone, buffer.len())).or_default().push(buffer);
        }
    }
}
