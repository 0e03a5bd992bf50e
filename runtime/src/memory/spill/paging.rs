//! A runtime's spill folder: it gives buffers their blocks, and carries out what the pager decides.
//!
//! Whoever makes a segment leave takes it out of the process, which is quick. Writing it to the disk, and
//! reading ahead, are left to two threads. A buffer may outlive those, and the kernel then does both unasked.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Condvar, Mutex, OnceLock, PoisonError};

use smallvec::SmallVec;

use super::file::{SpillFile, block_bytes};
use super::pager::Pager;
pub(crate) use super::pager::Ticket;
use super::stats::DiskStats;
use crate::memory::pages::Pages;
use crate::support::error::{Error, ErrorKind};
use crate::support::file_pages::{self, Writing};
use crate::support::platform::{self, HUGE_PAGE_BYTES};
use crate::support::sync::lock;

/// A budget has at least this many segments, unless that would make them smaller than [`SMALLEST_SEGMENT`].
const LEAST_SEGMENTS: u64 = 64;
/// The kernel maps this much around a fault.
const SMALLEST_SEGMENT: usize = 64 << 10;
/// Freed blocks stay in memory for the next buffer of their size, up to this share of the budget.
const CACHED_SHARE: u64 = 4;
/// The most of them that stay, in bytes and in blocks.
const MOST_CACHED_BYTES: u64 = 64 << 20;
const MOST_CACHED: usize = 256;
/// The writer lets this many segments be on their way to the disk.
const WRITES_IN_FLIGHT: usize = 16;

/// Some segments, and whether their user may change them.
#[derive(Clone)]
pub(crate) struct Segments {
    numbers: Range<usize>,
    writes: bool,
}

struct State {
    pager: Pager,
    /// Freed blocks, oldest first. Their segments are pinned, since writing them out would be a waste.
    cached: VecDeque<Pages>,
    cached_bytes: u64,
    /// The segments that have left memory, and are yet to be written.
    unwritten: VecDeque<usize>,
    is_reader_waiting: bool,
    is_shut: bool,
}

pub(crate) struct Spill {
    folder: PathBuf,
    file: SpillFile,
    pub(crate) budget_bytes: u64,
    segment_bytes: usize,
    state: Mutex<State>,
    can_read: Condvar,
    can_write: Condvar,
    /// Set for good once a write has failed, since nobody can tell whose data it has lost.
    fault: OnceLock<Error>,
    fork_generation: u64,
}

impl Spill {
    /// Makes the file, for data of which `budget_bytes` may be in memory. Beside it, the result says
    /// whether the folder itself is in memory.
    pub(crate) fn open(folder: &Path, budget_bytes: u64) -> io::Result<(Self, bool)> {
        let file = file_pages::create_nameless(folder)?;
        let file_system = file_pages::file_system(&file)?;
        let smallest = SMALLEST_SEGMENT.max(platform::page_bytes());
        let wanted = (budget_bytes / LEAST_SEGMENTS).clamp(smallest as u64, HUGE_PAGE_BYTES as u64);
        let segment_bytes = 1 << wanted.ilog2();
        let state = State {
            pager: Pager::new((budget_bytes / segment_bytes as u64) as usize),
            cached: VecDeque::new(),
            cached_bytes: 0,
            unwritten: VecDeque::new(),
            is_reader_waiting: false,
            is_shut: false,
        };
        let spill = Self {
            folder: folder.into(),
            file: SpillFile::new(file),
            budget_bytes,
            segment_bytes,
            state: Mutex::new(state),
            can_read: Condvar::new(),
            can_write: Condvar::new(),
            fault: OnceLock::new(),
            fork_generation: platform::fork_generation(),
        };
        Ok((spill, file_system.is_in_memory))
    }

    /// In a forked child a lock may be held for ever, and the file's blocks are still the parent's.
    fn is_forked(&self) -> bool {
        self.fork_generation != platform::fork_generation()
    }

    /// A zeroed block of at least `bytes`.
    pub(crate) fn allocate(&self, bytes: usize) -> Result<Pages, Error> {
        let refusal = |cause: io::Error| {
            let folder = self.folder.display();
            let held = self.file.taken_bytes.load(Relaxed);
            let cause = format!(
                "the spill folder {folder} cannot take {bytes} bytes beside the {held} that it has: {cause}"
            );
            Error::new(ErrorKind::Disk, cause)
        };
        let size = block_bytes(bytes).ok_or_else(|| refusal(io::ErrorKind::FileTooLarge.into()))?;
        let mut state = lock(&self.state);
        let place = state.cached.iter().rposition(|block| block.bytes == size);
        let Some(block) = place.and_then(|place| state.cached.remove(place)) else {
            drop(state);
            let once_more = |_| {
                self.trim_cache(0);
                self.file.take(size)
            };
            return self.file.take(size).or_else(once_more).map_err(refusal);
        };
        state.cached_bytes -= size as u64;
        drop(state);
        // SAFETY: SF1; the block is ours.
        unsafe { block.zero(bytes) };
        self.end(&[self.segments_in(block.range(), true)]);
        Ok(block)
    }

    /// # Safety
    /// The block must come from [`allocate`](Self::allocate), and never be used again (SF1).
    pub(crate) unsafe fn release(&self, block: Pages) {
        if self.is_forked() {
            return;
        }
        let most_bytes = MOST_CACHED_BYTES.min(self.budget_bytes / CACHED_SHARE);
        if block.bytes as u64 > most_bytes {
            // SAFETY: the caller's promise.
            return unsafe { self.file.put_back(block) };
        }
        self.update(|state| {
            for segment in self.segments_in(block.range(), true).numbers {
                state.pager.pin(segment, true);
            }
            state.cached.push_back(block);
            state.cached_bytes += block.bytes as u64;
        });
        self.trim_cache(most_bytes);
    }

    /// Gives the oldest freed blocks back to the disk, until no more than `most_bytes` are cached.
    fn trim_cache(&self, most_bytes: u64) {
        let surplus = || {
            let mut state = lock(&self.state);
            if state.cached_bytes <= most_bytes && state.cached.len() <= MOST_CACHED {
                return None;
            }
            let block = state.cached.pop_front()?;
            state.cached_bytes -= block.bytes as u64;
            Some(block)
        };
        while let Some(block) = surplus() {
            // SAFETY: SF1; nobody holds a cached block.
            unsafe { self.file.put_back(block) };
            self.end(&[self.segments_in(block.range(), true)]);
        }
    }

    fn segments_in(&self, addresses: Range<usize>, writes: bool) -> Segments {
        Segments {
            numbers: addresses.start / self.segment_bytes
                ..addresses.end.div_ceil(self.segment_bytes),
            writes,
        }
    }

    /// The segments that these addresses lie in, if they lie in the file.
    pub(crate) fn segments_of(&self, addresses: Range<usize>, writes: bool) -> Option<Segments> {
        self.file.part_at(&addresses).filter(|part| !part.is_empty())?;
        Some(self.segments_in(addresses, writes))
    }

    fn addresses_of(&self, segment: usize) -> Range<usize> {
        segment * self.segment_bytes..(segment + 1) * self.segment_bytes
    }

    /// Changes the state, and sets going whatever the change asks for.
    fn update<R>(&self, change: impl FnOnce(&mut State) -> R) -> R {
        let mut state = lock(&self.state);
        let result = change(&mut state);
        let evictions: SmallVec<[_; 8]> =
            std::iter::from_fn(|| state.pager.poll_eviction()).collect();
        if state.is_reader_waiting && state.pager.next_to_read().is_some() {
            state.is_reader_waiting = false;
            self.can_read.notify_one();
        }
        drop(state);
        for eviction in &evictions {
            // SAFETY: SF1; the pager has only segments from `segments_in`, and chunks are made of whole segments.
            unsafe { file_pages::page_out(self.addresses_of(eviction.segment)) };
        }
        if evictions.iter().any(|eviction| eviction.is_dirty) {
            let mut state = lock(&self.state);
            if !state.is_shut {
                let dirty = evictions.iter().filter(|eviction| eviction.is_dirty);
                state.unwritten.extend(dirty.map(|eviction| eviction.segment));
                self.can_write.notify_one();
            }
        }
        result
    }

    /// The task with `ticket` will use these segments.
    pub(crate) fn expect(&self, ticket: Ticket, all: &[Segments]) {
        self.update(|state| each_segment(all, |segment, _| state.pager.expect(segment, ticket)));
    }

    /// A use of the segments `used` begins, in place of those that its task was `expected` to use.
    /// [`end`](Self::end) must follow.
    pub(crate) fn begin(&self, expected: Option<(Ticket, &[Segments])>, used: &[Segments]) {
        let missing = self.update(|state| {
            let mut missing = SmallVec::<[usize; 8]>::new();
            each_segment(used, |segment, writes| {
                if state.pager.pin(segment, writes) {
                    missing.push(segment);
                }
            });
            if let Some((ticket, all)) = expected {
                each_segment(all, |segment, _| state.pager.withdraw(segment, ticket));
            }
            missing
        });
        // One call for a segment costs less than a fault for each page. A task whose data exceed the budget
        // is left to its faults, as it may well not touch them all.
        if missing.len() as u64 <= self.budget_bytes / self.segment_bytes as u64 {
            for segment in missing {
                file_pages::page_in(self.addresses_of(segment));
            }
        }
    }

    pub(crate) fn end(&self, used: &[Segments]) {
        self.update(|state| each_segment(used, |segment, _| state.pager.unpin(segment)));
    }

    /// Counts these addresses as in memory, for a use that is not a task's and is about to happen.
    #[cold]
    pub(crate) fn touch(&self, addresses: Range<usize>, writes: bool) {
        if !self.is_forked()
            && let Some(segments) = self.segments_of(addresses, writes)
        {
            let used = [segments];
            self.begin(None, &used);
            // Were they to leave at once, their user would bring them back uncounted.
            let mut state = lock(&self.state);
            each_segment(&used, |segment, _| state.pager.unpin(segment));
        }
    }

    /// Reads segments ahead of their tasks, until [`shut`](Self::shut).
    pub(crate) fn serve_as_reader(&self) {
        loop {
            let mut state = lock(&self.state);
            while state.pager.next_to_read().is_none() && !state.is_shut {
                state.is_reader_waiting = true;
                state = self.can_read.wait(state).unwrap_or_else(PoisonError::into_inner);
            }
            if state.is_shut {
                return;
            }
            drop(state);
            if let Some(segment) = self.update(|state| state.pager.start_reading()) {
                file_pages::page_in(self.addresses_of(segment));
                self.update(|state| state.pager.unpin(segment));
            }
        }
    }

    /// Writes out the changed segments that have left memory, until [`shut`](Self::shut). The kernel can then
    /// give their pages to others without waiting.
    pub(crate) fn serve_as_writer(&self) {
        let mut in_flight = VecDeque::new();
        loop {
            let is_idle = |state: &mut State| state.unwritten.is_empty() && !state.is_shut;
            let waited = self.can_write.wait_while(lock(&self.state), is_idle);
            let mut state = waited.unwrap_or_else(PoisonError::into_inner);
            let Some(segment) = state.unwritten.pop_front().filter(|_| !state.is_shut) else {
                return;
            };
            // If the disk falls behind, a segment may have come back, to be changed again.
            if state.pager.is_resident(segment) {
                continue;
            }
            drop(state);
            let part =
                self.file.part_at(&self.addresses_of(segment)).expect("a segment lies in a chunk");
            self.write_out(part.clone(), Writing::Start);
            in_flight.push_back(part);
            if in_flight.len() > WRITES_IN_FLIGHT
                && let Some(oldest) = in_flight.pop_front()
            {
                self.write_out(oldest, Writing::Await);
            }
        }
    }

    fn write_out(&self, part: Range<u64>, writing: Writing) {
        if let Err(cause) = file_pages::write_out(&self.file.file, part, writing) {
            let folder = self.folder.display();
            let cause = format!(
                "a write to the spill folder {folder} has failed, so data may be lost: {cause}"
            );
            self.fault.get_or_init(|| Error::new(ErrorKind::Disk, cause));
        }
    }

    /// Why the data cannot be trusted, if that is known.
    pub(crate) fn known_fault(&self) -> Option<&Error> {
        self.fault.get()
    }

    /// As [`known_fault`](Self::known_fault), after asking the kernel, which also writes unasked.
    pub(crate) fn fault(&self) -> Option<&Error> {
        // No page lies there, so nothing is waited for.
        self.write_out(1 << 62..(1 << 62) + 1, Writing::Await);
        self.known_fault()
    }

    /// Tells the reader and the writer to end.
    pub(crate) fn shut(&self) {
        lock(&self.state).is_shut = true;
        self.can_read.notify_all();
        self.can_write.notify_all();
    }

    pub(crate) fn stats(&self) -> DiskStats {
        let counts = lock(&self.state).pager.counts;
        let bytes = |segments: usize| segments as u64 * self.segment_bytes as u64;
        DiskStats {
            budget_bytes: self.budget_bytes,
            resident_bytes: bytes(counts.resident),
            peak_bytes: bytes(counts.peak),
            file_bytes: self.file.taken_bytes.load(Relaxed),
            spill_bytes: bytes(counts.evicted),
            written_bytes: bytes(counts.written),
            read_ahead_bytes: bytes(counts.read_ahead),
            missed_bytes: bytes(counts.missed),
        }
    }
}

fn each_segment(all: &[Segments], mut visit: impl FnMut(usize, bool)) {
    for Segments { numbers, writes } in all {
        numbers.clone().for_each(|segment| visit(segment, *writes));
    }
}
