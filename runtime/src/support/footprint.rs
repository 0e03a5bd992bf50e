//! The addresses that an array occupies, and whether two arrays share any.
#![forbid(unsafe_code)]

use std::ops::Range;

use super::layout::{Layout, Runs, Shape};

/// A set of addresses, as runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Footprint {
    /// The first address.
    pub start: usize,
    /// Where the others are.
    pub runs: Runs,
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

impl Footprint {
    /// The addresses of an array that begins at `start`.
    pub fn new(start: usize, layout: &Layout) -> Self {
        Self { start, runs: layout.runs() }
    }

    /// Adjacent addresses.
    pub fn of_bytes(start: usize, bytes: usize) -> Self {
        Self::new(start, &Shape::of_bytes(bytes).packed())
    }

    /// Whether there is no address.
    pub fn is_empty(&self) -> bool {
        self.runs.run_bytes == 0
    }

    /// From the first address to just after the last.
    pub fn span(&self) -> Range<usize> {
        let Runs { run_bytes, counts, strides } = self.runs;
        let last_run: usize =
            counts.iter().zip(strides).map(|(count, stride)| (count - 1) * stride).sum();
        self.start..self.start.saturating_add(last_run + run_bytes)
    }

    /// All runs start at one remainder of this number. It is zero if there is only one run.
    pub(crate) fn period(&self) -> usize {
        self.runs.strides.into_iter().fold(0, greatest_common_divisor)
    }

    /// The first run that ends after `address`.
    fn run_beyond(&self, address: usize) -> Option<Range<usize>> {
        let Runs { run_bytes, counts, strides } = self.runs;
        if address >= self.span().end {
            return None;
        }
        // From the slowest dimension down, take the first slab that ends after the address.
        let mut start = self.start;
        let mut slab_span = self.span().len();
        for (count, stride) in counts.into_iter().zip(strides).rev().filter(|&(count, _)| count > 1)
        {
            slab_span -= (count - 1) * stride;
            start += (address + 1).saturating_sub(start + slab_span).div_ceil(stride) * stride;
        }
        Some(start..start + run_bytes)
    }

    /// Whether the runs of the two start so far apart, within their common period, that they cannot meet.
    fn is_out_of_phase_with(&self, other: &Self) -> bool {
        let period = greatest_common_divisor(self.period(), other.period());
        if period == 0 {
            return false;
        }
        let ahead = (other.start % period + period - self.start % period) % period;
        ahead >= self.runs.run_bytes && period - ahead >= other.runs.run_bytes
    }

    /// Whether some address is in both.
    pub fn overlaps(&self, other: &Self) -> bool {
        let [own, theirs] = [self.span(), other.span()];
        if own.start.max(theirs.start) >= own.end.min(theirs.end)
            || self.is_out_of_phase_with(other)
        {
            return false;
        }
        // Each in turn skips the runs that end before the other's next begins.
        let mut address = other.start;
        while let Some(own) = self.run_beyond(address)
            && let Some(theirs) = other.run_beyond(own.start)
        {
            if theirs.start < own.end {
                return true;
            }
            address = theirs.start;
        }
        false
    }
}
