//! Arenas of zeroed pages, which recycle what they hand out.
//!
//! G1. A block is in one place: a free list, or the hands of the caller of `take`. It is zeroed
//!     when it is handed out, and its chunk stays mapped until the arena is dropped.

use std::collections::HashMap;
use std::io;
use std::ptr::NonNull;

use crate::platform::{self, HUGE_PAGE_BYTES};

const CHUNK_BYTES: usize = 16 * HUGE_PAGE_BYTES;
/// Freed blocks keep their pages up to this much; beyond it the pages go back to the kernel.
const CACHED_BYTES: usize = 32 << 20;

/// Some whole pages.
#[derive(Clone, Copy)]
pub(crate) struct Pages {
    pub(crate) start: NonNull<u8>,
    pub(crate) bytes: usize,
}

// SAFETY: G1; it is only an address until its one holder uses it.
unsafe impl Send for Pages {}
// SAFETY: as above.
unsafe impl Sync for Pages {}

impl Pages {
    /// What a request for `bytes` takes: whole huge pages, or one of eight sizes per doubling.
    pub(crate) fn round(bytes: usize) -> Option<usize> {
        let step = (bytes.checked_next_power_of_two()? / 16)
            .clamp(platform::page_bytes(), HUGE_PAGE_BYTES);
        bytes.checked_next_multiple_of(if bytes >= HUGE_PAGE_BYTES {
            HUGE_PAGE_BYTES
        } else {
            step
        })
    }

    /// Makes the page at `offset` exist.
    ///
    /// # Safety
    /// The offset must be inside the pages, and no one may be using them (G1).
    pub(crate) unsafe fn touch(self, offset: usize) {
        // SAFETY: the caller's promise; unused pages hold zeros anyway.
        unsafe { self.start.add(offset).write_volatile(0) }
    }

    pub(crate) fn range(self) -> std::ops::Range<usize> {
        self.start.addr().get()..self.start.addr().get() + self.bytes
    }
}

pub(crate) struct PageArena {
    /// Whether all its blocks stay on one zone, so that they can share huge pages, and a freed one
    /// can keep its pages for the next.
    for_one_zone: bool,
    chunks: Vec<Pages>,
    used_of_last: usize,
    /// By size, the free blocks, each with whether it still has its old contents.
    free: HashMap<usize, Vec<(Pages, bool)>>,
    cached_bytes: usize,
    /// How many blocks have been cut from the chunks.
    blocks: usize,
}

impl PageArena {
    /// An arena for one zone, or one for blocks that are each placed, and may move, by themselves.
    pub(crate) fn new(for_one_zone: bool) -> Self {
        Self {
            for_one_zone,
            chunks: Vec::new(),
            used_of_last: CHUNK_BYTES,
            free: HashMap::new(),
            cached_bytes: 0,
            blocks: 0,
        }
    }

    /// Whether it can give a block of `bytes` and still have cut no more than `most`.
    pub(crate) fn can_give(&self, bytes: usize, most: usize) -> bool {
        self.blocks < most || self.free.get(&bytes).is_some_and(|free| !free.is_empty())
    }

    /// A block of `bytes`, from [`Pages::round`] and under a huge page, and whether its pages exist
    /// already. `on_chunk` sees each new chunk before any of it is used.
    pub(crate) fn take(
        &mut self,
        bytes: usize,
        on_chunk: impl FnOnce(Pages),
    ) -> io::Result<(Pages, bool)> {
        if let Some((block, dirty)) = self.free.get_mut(&bytes).and_then(Vec::pop) {
            if dirty {
                self.cached_bytes -= bytes;
                // SAFETY: G1; the block is ours again.
                unsafe { block.start.write_bytes(0, bytes) };
            }
            return Ok((block, dirty));
        }
        if self.used_of_last + bytes > CHUNK_BYTES {
            let chunk = Pages {
                start: platform::map(CHUNK_BYTES, usize::from(self.for_one_zone) * CHUNK_BYTES)?,
                bytes: CHUNK_BYTES,
            };
            on_chunk(chunk);
            self.chunks.push(chunk);
            self.used_of_last = 0;
        }
        // SAFETY: G1; the last chunk has room.
        let start = unsafe { self.chunks[self.chunks.len() - 1].start.add(self.used_of_last) };
        self.used_of_last += bytes;
        self.blocks += 1;
        Ok((Pages { start, bytes }, false))
    }

    /// # Safety
    /// `block` must come from this arena, and never be used again (G1).
    pub(crate) unsafe fn put_back(&mut self, block: Pages) {
        let keeps = self.for_one_zone && self.cached_bytes + block.bytes <= CACHED_BYTES;
        // SAFETY: the caller's promise.
        let dirty = keeps || !unsafe { platform::forget_pages(block.start, block.bytes) };
        self.cached_bytes += if dirty { block.bytes } else { 0 };
        self.free.entry(block.bytes).or_default().push((block, dirty));
    }
}

impl Drop for PageArena {
    fn drop(&mut self) {
        // SAFETY: G1; every buffer keeps its arena alive.
        self.chunks.iter().for_each(|chunk| unsafe { platform::unmap(chunk.start, chunk.bytes) });
    }
}
