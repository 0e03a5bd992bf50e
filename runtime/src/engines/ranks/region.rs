//! Finds a region of a slice among the slice's bytes.
#![forbid(unsafe_code)]

use neardag_comm::protocol::Region;

use crate::memory::strided::Strided;

/// A region of a slice, with the size of the slice's values.
#[derive(Clone, Copy)]
pub(super) struct SizedRegion {
    pub(super) region: Region,
    pub(super) value_bytes: usize,
}

impl SizedRegion {
    /// The size of all the runs together.
    pub(super) fn bytes(self) -> usize {
        self.region.len * self.region.runs * self.value_bytes
    }

    /// Where the last run ends, in the bytes of the whole slice.
    pub(super) fn end_bytes(self) -> usize {
        let Region { start, len, runs, stride } = self.region;
        (start + runs.saturating_sub(1) * stride + len).saturating_mul(self.value_bytes)
    }

    /// Copies the runs out of the bytes of the `whole` slice, end to end.
    pub(super) fn gather(self, whole: &[u8], into: &mut [u8]) {
        let run_bytes = self.region.len * self.value_bytes;
        for (index, into) in into.chunks_mut(run_bytes.max(1)).enumerate() {
            into.copy_from_slice(self.run(whole, index));
        }
    }

    /// As [`gather`](Self::gather), out of a whole that has gaps.
    pub(super) fn gather_strided(self, whole: &Strided, into: &mut [u8]) {
        for (index, into) in into.chunks_mut(self.region.len.max(1)).enumerate() {
            whole.gather(self.region.start + index * self.region.stride, into);
        }
    }

    /// One run, among the bytes of the `whole` slice.
    pub(super) fn run(self, whole: &[u8], index: usize) -> &[u8] {
        let Region { start, len, stride, .. } = self.region;
        &whole[(start + index * stride) * self.value_bytes..][..len * self.value_bytes]
    }
}
