//! The memory of a transfer.
#![forbid(unsafe_code)]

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

    /// The size of all the segments.
    fn bytes(&self) -> usize {
        (0..self.segments()).map(|index| self.segment(index).len()).sum()
    }

    /// Appends the segments to `out`, end to end.
    fn pack(&self, out: &mut Vec<u8>) {
        for index in 0..self.segments() {
            out.extend_from_slice(self.segment(index));
        }
    }
}
