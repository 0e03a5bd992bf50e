//! Arenas of pages, which recycle what they hand out.
//!
//! An arena is used under a lock, so it leaves all work on a block's pages to that block's holder.
//!
//! G1. A block is in one place: a free list, or the hands of the caller of `take`. A block that is
//!     not resident reads as zeros, and its chunk stays mapped until the arena is dropped.

use std::io;
use std::ptr::NonNull;

use rustc_hash::FxHashMap;

use crate::support::platform::{self, HUGE_PAGE_BYTES};

const CHUNK_BYTES: usize = 16 * HUGE_PAGE_BYTES;
/// Freed blocks keep their pages up to this many bytes in all. Further pages go back to the system.
const CACHED_BYTES: usize = 32 << 20;

/// Some whole pages.
#[derive(Clone, Copy)]
pub(crate) struct Pages {
    pub(crate) start: NonNull<u8>,
    pub(crate) bytes: usize,
}

// SAFETY: G1; the value is only an address, until the pages' one holder uses it.
unsafe impl Send for Pages {}
// SAFETY: G1; sharing the address gives no right to use the pages.
unsafe impl Sync for Pages {}

impl Pages {
    /// What a request for `bytes` takes: whole huge pages, or one of eight sizes per doubling.
    pub(crate) fn round(bytes: usize) -> Option<usize> {
        let sixteenth = bytes.checked_next_power_of_two()? / 16;
        let step = if bytes >= HUGE_PAGE_BYTES {
            HUGE_PAGE_BYTES
        } else {
            sixteenth.clamp(platform::page_bytes(), HUGE_PAGE_BYTES)
        };
        bytes.checked_next_multiple_of(step)
    }

    /// Makes the page at `offset` exist.
    ///
    /// # Safety
    /// The offset must be inside the pages, and no one may be using them (G1).
    pub(crate) unsafe fn touch(self, offset: usize) {
        // SAFETY: the caller's promise; unused pages hold zeros anyway.
        unsafe { self.start.add(offset).write_volatile(0) }
    }

    /// Zeroes the first `bytes`.
    ///
    /// # Safety
    /// The pages must have so many, and be the caller's alone (G1).
    pub(crate) unsafe fn zero(self, bytes: usize) {
        debug_assert!(bytes <= self.bytes);
        // SAFETY: the caller's promise.
        unsafe { self.start.write_bytes(0, bytes) }
    }

    pub(crate) fn range(self) -> std::ops::Range<usize> {
        self.start.addr().get()..self.start.addr().get() + self.bytes
    }
}

/// Pages that have been cut from an arena's chunk.
pub(crate) struct ArenaCut {
    pub(crate) pages: Pages,
    /// Whether the pages exist already, with the contents of an earlier use.
    pub(crate) is_resident: bool,
}

pub(crate) struct PageArena {
    /// Whether all the blocks stay on one zone, so that they can share huge pages, and a freed block
    /// can keep its pages for the next.
    for_one_zone: bool,
    chunks: Vec<Pages>,
    used_of_last: usize,
    /// The free blocks, by size.
    free: FxHashMap<usize, Vec<ArenaCut>>,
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
            free: FxHashMap::default(),
            cached_bytes: 0,
            blocks: 0,
        }
    }

    /// Whether the arena can give a block of `bytes`, and still have cut no more than `most` blocks.
    pub(crate) fn can_give(&self, bytes: usize, most: usize) -> bool {
        self.blocks < most || self.free.get(&bytes).is_some_and(|free| !free.is_empty())
    }

    /// A block of `bytes`, which must come from [`Pages::round`] and be under a huge page.
    /// `on_chunk` sees each new chunk before any of the chunk is used.
    pub(crate) fn take(
        &mut self,
        bytes: usize,
        on_chunk: impl FnOnce(Pages),
    ) -> io::Result<ArenaCut> {
        debug_assert!(bytes < HUGE_PAGE_BYTES);
        if let Some(block) = self.free.get_mut(&bytes).and_then(Vec::pop) {
            if block.is_resident {
                self.cached_bytes -= bytes;
            }
            return Ok(block);
        }
        if self.used_of_last + bytes > CHUNK_BYTES {
            let huge_bytes = if self.for_one_zone { CHUNK_BYTES } else { 0 };
            let chunk =
                Pages { start: platform::map(CHUNK_BYTES, huge_bytes)?, bytes: CHUNK_BYTES };
            on_chunk(chunk);
            self.chunks.push(chunk);
            self.used_of_last = 0;
        }
        // SAFETY: G1; the last chunk has room.
        let start = unsafe { self.chunks[self.chunks.len() - 1].start.add(self.used_of_last) };
        self.used_of_last += bytes;
        self.blocks += 1;
        Ok(ArenaCut { pages: Pages { start, bytes }, is_resident: false })
    }

    /// Takes a freed block back, unless its pages should first go back to the system. Returns whether
    /// it has.
    ///
    /// # Safety
    /// As for [`put_back`](Self::put_back), if the result is true.
    pub(crate) unsafe fn try_keep_resident(&mut self, pages: Pages) -> bool {
        let keeps = self.for_one_zone && self.cached_bytes + pages.bytes <= CACHED_BYTES;
        if keeps {
            // SAFETY: the caller's promise.
            unsafe { self.put_back(ArenaCut { pages, is_resident: true }) };
        }
        keeps
    }

    /// # Safety
    /// The block must come from this arena, never be used again, and be resident or read as zeros (G1).
    pub(crate) unsafe fn put_back(&mut self, block: ArenaCut) {
        if block.is_resident {
            self.cached_bytes += block.pages.bytes;
        }
        self.free.entry(block.pages.bytes).or_default().push(block);
    }
}

impl Drop for PageArena {
    fn drop(&mut self) {
        for chunk in &self.chunks {
            // SAFETY: G1; every buffer keeps its arena alive.
            unsafe { platform::unmap(chunk.start, chunk.bytes) };
        }
    }
}
