//! The memory of a transfer.
#![forbid(unsafe_code)]

/// What is sent, or fetched into. The network holds it for as long as UCX may touch it.
pub trait Cargo {
    /// In how many segments the bytes to be sent lie.
    fn segments(&self) -> usize {
        1
    }

    /// One of them.
    fn segment(&self, index: usize) -> &[u8];

    /// Where what is fetched is to go.
    fn room(&mut self) -> &mut [u8];

    /// The size of all the segments.
    fn bytes(&self) -> usize {
        (0..self.segments()).map(|index| self.segment(index).len()).sum()
    }

    /// Appends them, end to end.
    fn pack(&self, out: &mut Vec<u8>) {
        (0..self.segments()).for_each(|index| out.extend_from_slice(self.segment(index)));
    }
}
