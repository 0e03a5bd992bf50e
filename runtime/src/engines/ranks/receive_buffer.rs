//! Buffers for the data that arrive. They are cached by zone, are not zeroed again, and are registered
//! with the network once.
//!
//! Q1. A buffer that the cache counts may be registered with the network. It is freed only by `take`,
//!     once it has come back to the cache, or after the network has gone.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex};

use neardag_comm::{Network, TransferBuffer};
use neardag_schedulers::placement::Placement;
use neardag_topology::ZoneId;
use rustc_hash::FxHashMap;

use crate::memory::buffer::Buffer;
use crate::memory::zones::Zones;
use crate::support::error::Error;
use crate::support::sync::lock;

/// The most that the cache counts, in use or not. Further buffers are made and freed one by one.
const MOST_BYTES: usize = 32 << 20;
/// A size below a page is rounded up to a multiple of this.
const SMALL_BYTES: usize = 256;
/// Larger sizes are rounded up to whole pages. Smaller data are copied by every transport, and so need
/// no registration.
const PAGE_BYTES: usize = 4 << 10;

/// By zone and size, the buffers that have come back. The last is the likeliest to be in a CPU's cache.
type FreeLists = Mutex<FxHashMap<(ZoneId, usize), Vec<Buffer<u8>>>>;

#[derive(Default)]
pub(super) struct ReceiveBufferCache {
    free: Arc<FreeLists>,
    /// The size of all the cache's buffers, in use or not.
    counted_bytes: usize,
}

/// Room for one datum: the first `bytes` of a buffer.
pub(super) struct ReceiveBuffer {
    /// `None` only while this is being dropped.
    buffer: Option<Buffer<u8>>,
    bytes: usize,
    /// Where the buffer goes back to, if it came from the cache.
    origin: Option<CacheEntry>,
}

struct CacheEntry {
    free: Arc<FreeLists>,
    zone: ZoneId,
}

fn allocate(zones: &Arc<Zones>, zone: ZoneId, bytes: usize) -> Result<Buffer<u8>, Error> {
    Buffer::zeroed(zones, bytes, Some(Placement::Zone(zone)), None)
}

impl ReceiveBufferCache {
    /// Room for `bytes` on `zone`, which may hold anything.
    pub(super) fn take(
        &mut self,
        zones: &Arc<Zones>,
        network: &mut Network<impl TransferBuffer>,
        zone: ZoneId,
        bytes: usize,
    ) -> Result<ReceiveBuffer, Error> {
        if bytes > MOST_BYTES {
            return ReceiveBuffer::uncached(zones, zone, bytes);
        }
        let unit = if bytes < PAGE_BYTES { SMALL_BYTES } else { PAGE_BYTES };
        let size = bytes.max(1).next_multiple_of(unit);
        let reused = lock(&self.free).get_mut(&(zone, size)).and_then(Vec::pop);
        let buffer = match reused {
            Some(buffer) => buffer,
            None => {
                self.evict_down_to(MOST_BYTES - size, network);
                if self.counted_bytes + size > MOST_BYTES {
                    return ReceiveBuffer::uncached(zones, zone, bytes);
                }
                let buffer = allocate(zones, zone, size)?;
                self.counted_bytes += size;
                if size >= PAGE_BYTES {
                    // SAFETY: Q1; the cache now counts the buffer.
                    unsafe { network.register(buffer.as_raw()) };
                }
                buffer
            }
        };
        let origin = Some(CacheEntry { free: Arc::clone(&self.free), zone });
        Ok(ReceiveBuffer { buffer: Some(buffer), bytes, origin })
    }

    /// Frees buffers that have come back, until the cache counts at most `bytes` or has none to free.
    fn evict_down_to(&mut self, bytes: usize, network: &mut Network<impl TransferBuffer>) {
        lock(&self.free).retain(|_, list| {
            while let Some(evicted) = list.pop_if(|_| self.counted_bytes > bytes) {
                self.counted_bytes -= evicted.len();
                // SAFETY: Q1; the buffer has come back, so no transfer uses it.
                unsafe { network.unregister(evicted.as_raw()) };
            }
            !list.is_empty()
        });
    }
}

impl ReceiveBuffer {
    /// A zeroed buffer that is freed when it is dropped.
    pub(super) fn uncached(zones: &Arc<Zones>, zone: ZoneId, bytes: usize) -> Result<Self, Error> {
        Ok(Self { buffer: Some(allocate(zones, zone, bytes)?), bytes, origin: None })
    }

    fn buffer(&self) -> &Buffer<u8> {
        self.buffer.as_ref().expect("the buffer is there until the drop")
    }

    pub(super) fn zone(&self) -> Option<ZoneId> {
        self.buffer().zone()
    }

    /// A pointer to the first byte, made without borrowing the bytes.
    pub(super) fn start(&self) -> *mut u8 {
        self.buffer().as_raw().cast()
    }
}

impl Deref for ReceiveBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.buffer()[..self.bytes]
    }
}

impl DerefMut for ReceiveBuffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.buffer.as_mut().expect("the buffer is there until the drop")[..self.bytes]
    }
}

impl Drop for ReceiveBuffer {
    fn drop(&mut self) {
        if let Some(CacheEntry { free, zone }) = &self.origin
            && let Some(buffer) = self.buffer.take()
        {
            lock(free).entry((*zone, buffer.len())).or_default().push(buffer);
        }
    }
}
