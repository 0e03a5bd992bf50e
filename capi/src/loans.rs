//! Tracks the memory that has been lent to a scope, to refuse what the borrow checker would.
#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ops::Range;
use std::sync::Arc;

use neardag::Buffer;

use crate::buffer::{self, Remainder};
use crate::status::{Result, checked_slice, misuse};

/// What is going to be done with some memory.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Intent {
    Read,
    Write,
}

/// Ranges of addresses that do not overlap, as the end of each by its start.
#[derive(Default)]
struct Ranges(BTreeMap<usize, usize>);

impl Ranges {
    /// The last range that overlaps `range`.
    fn overlapping(&self, range: &Range<usize>) -> Option<Range<usize>> {
        let (&start, &end) = self.0.range(..range.end).next_back()?;
        (end > range.start).then_some(start..end)
    }

    /// Adds a range, merged with any that it overlaps.
    fn insert(&mut self, mut range: Range<usize>) {
        while let Some(other) = self.overlapping(&range) {
            self.0.remove(&other.start);
            range = range.start.min(other.start)..range.end.max(other.end);
        }
        self.0.insert(range.start, range.end);
    }
}

/// The memory that has been lent to a scope.
#[derive(Default)]
pub(crate) struct Loans {
    writable: Ranges,
    read_only: Ranges,
    /// The buffers that loans lie in. Holding them makes `neardag_free` refuse them.
    buffers: BTreeMap<usize, Arc<Buffer<u8>>>,
}

impl Loans {
    /// Whether using `bytes` bytes from the address `start` could race with the scope's tasks.
    pub(crate) fn conflicts(&self, start: usize, bytes: usize, intent: Intent) -> bool {
        if bytes == 0 {
            return false;
        }
        let range = start..start.saturating_add(bytes);
        self.writable.overlapping(&range).is_some()
            || intent == Intent::Write && self.read_only.overlapping(&range).is_some()
    }

    /// Records a loan, which must not conflict with another, and returns its memory as a slice.
    pub(crate) fn add(
        &mut self,
        memory: *const c_void,
        bytes: usize,
        intent: Intent,
    ) -> Result<*mut [u8]> {
        let slice = checked_slice(memory.cast::<u8>(), bytes, "the memory")?;
        if bytes == 0 {
            return Ok(slice);
        }
        let start = memory.addr();
        if let Some(Remainder { buffer, bytes: left }) = buffer::containing(start) {
            if bytes > left {
                return Err(misuse(format!(
                    "{bytes} bytes are lent where their buffer has {left}"
                )));
            }
            self.buffers.insert(Arc::as_ptr(&buffer).addr(), buffer);
        }
        let ranges = match intent {
            Intent::Read => &mut self.read_only,
            Intent::Write => &mut self.writable,
        };
        ranges.insert(start..start.saturating_add(bytes));
        Ok(slice)
    }
}
