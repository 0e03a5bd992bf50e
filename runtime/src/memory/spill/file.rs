//! The spill file, and the blocks that are cut from its mappings.
//!
//! SF1. A block is in one place: a free list, or the hands of the caller of `take`. A block in a free list
//!      reads as zeros. Every chunk stays mapped until the file is dropped.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError, RwLock};

use rustc_hash::FxHashMap;

use crate::memory::pages::Pages;
use crate::support::file_pages;
use crate::support::platform::{self, HUGE_PAGE_BYTES};
use crate::support::sync::lock;

/// The size of the first chunk. Each later one is at least as large as all before it, so there are few.
const LEAST_CHUNK_BYTES: usize = 32 * HUGE_PAGE_BYTES;

/// A part of the file that is mapped in one piece.
#[derive(Clone, Copy)]
struct Mapping {
    pages: Pages,
    offset: u64,
}

#[derive(Default)]
struct Blocks {
    /// What is left of the last chunk.
    rest: Option<Pages>,
    /// The length of all chunks.
    mapped_bytes: usize,
    /// By size.
    free: FxHashMap<usize, Vec<Pages>>,
}

pub(super) struct SpillFile {
    pub(super) file: File,
    /// By address.
    chunks: RwLock<BTreeMap<usize, Mapping>>,
    blocks: Mutex<Blocks>,
    /// The size of the blocks that have been taken. Relaxed: it is only a statistic.
    pub(super) taken_bytes: AtomicU64,
}

/// The size of the block for `bytes`: whole pages, and one of 32 sizes per doubling.
pub(super) fn block_bytes(bytes: usize) -> Option<usize> {
    bytes.checked_next_multiple_of(
        (bytes.checked_next_power_of_two()? / 64).max(platform::page_bytes()),
    )
}

impl SpillFile {
    pub(super) fn new(file: File) -> Self {
        Self {
            file,
            chunks: RwLock::default(),
            blocks: Mutex::default(),
            taken_bytes: AtomicU64::new(0),
        }
    }

    /// The part of the file that these addresses are mapped to, if they all are.
    pub(super) fn part_at(&self, addresses: &Range<usize>) -> Option<Range<u64>> {
        let chunks = self.chunks.read().unwrap_or_else(PoisonError::into_inner);
        let (&start, chunk) = chunks.range(..=addresses.start).next_back()?;
        let offset = |address: usize| chunk.offset + (address - start) as u64;
        (addresses.end <= chunk.pages.range().end)
            .then(|| offset(addresses.start)..offset(addresses.end))
    }

    fn part_of(&self, block: Pages) -> Range<u64> {
        self.part_at(&block.range()).expect("a block lies in a chunk")
    }

    /// A zeroed block of `bytes`, which must come from [`block_bytes`], with its room on the disk.
    pub(super) fn take(&self, bytes: usize) -> io::Result<Pages> {
        // Some file systems would first fill up, to the harm of their other users.
        if bytes >= LEAST_CHUNK_BYTES
            && bytes as u64 > file_pages::file_system(&self.file)?.free_bytes
        {
            return Err(io::Error::from_raw_os_error(libc::ENOSPC));
        }
        let block = self.cut(bytes)?;
        self.taken_bytes.fetch_add(bytes as u64, Relaxed);
        if let Err(cause) = file_pages::reserve(&self.file, self.part_of(block)) {
            // SAFETY: SF1; the block has not been handed out.
            unsafe { self.put_back(block) };
            return Err(cause);
        }
        Ok(block)
    }

    fn cut(&self, bytes: usize) -> io::Result<Pages> {
        let mut blocks = lock(&self.blocks);
        if let Some(block) = blocks.free.get_mut(&bytes).and_then(Vec::pop) {
            return Ok(block);
        }
        let rest = match blocks.rest.filter(|rest| rest.bytes >= bytes) {
            Some(rest) => rest,
            None => {
                let least = blocks.mapped_bytes.max(LEAST_CHUNK_BYTES);
                let chunk_bytes = bytes.next_multiple_of(HUGE_PAGE_BYTES).max(least);
                let offset = blocks.mapped_bytes as u64;
                let pages = Pages {
                    start: file_pages::map(&self.file, offset, chunk_bytes)?,
                    bytes: chunk_bytes,
                };
                let mut chunks = self.chunks.write().unwrap_or_else(PoisonError::into_inner);
                chunks.insert(pages.range().start, Mapping { pages, offset });
                blocks.mapped_bytes += chunk_bytes;
                pages
            }
        };
        // SAFETY: SF1; the chunk has room.
        let start = unsafe { rest.start.add(bytes) };
        blocks.rest = Some(Pages { start, bytes: rest.bytes - bytes });
        Ok(Pages { start: rest.start, bytes })
    }

    /// Gives a block's room back to the disk.
    ///
    /// # Safety
    /// The block must come from [`take`](Self::take), and never be used again (SF1).
    pub(super) unsafe fn put_back(&self, block: Pages) {
        let part = self.part_of(block);
        // SAFETY: the caller's promise.
        if unsafe { file_pages::punch(&self.file, part.clone()) }.is_err() {
            // Some file systems have no holes. A block that cannot be zeroed is not used again.
            if write_zeros(&self.file, part).is_err() {
                return;
            }
        }
        self.taken_bytes.fetch_sub(block.bytes as u64, Relaxed);
        lock(&self.blocks).free.entry(block.bytes).or_default().push(block);
    }
}

/// Zeroes as much of a part as the file has.
fn write_zeros(file: &File, part: Range<u64>) -> io::Result<()> {
    use std::os::unix::fs::FileExt;
    let zeros = vec![0; HUGE_PAGE_BYTES];
    let end = part.end.min(file.metadata()?.len());
    (part.start..end).step_by(zeros.len()).try_for_each(|offset| {
        file.write_all_at(&zeros[..zeros.len().min((end - offset) as usize)], offset)
    })
}

impl Drop for SpillFile {
    fn drop(&mut self) {
        for chunk in self.chunks.get_mut().unwrap_or_else(PoisonError::into_inner).values() {
            // SAFETY: SF1; every buffer keeps its file alive.
            unsafe { platform::unmap(chunk.pages.start, chunk.pages.bytes) };
        }
    }
}
