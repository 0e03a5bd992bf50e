//! Some rows of a matrix, as they travel between ranks.
#![forbid(unsafe_code)]

use neardag::{Extent, Payload, Plain};

#[derive(Clone, Debug, Default)]
pub(crate) struct Parcel<T> {
    /// Their numbers in the whole matrix.
    pub(crate) rows: Vec<usize>,
    /// Column by column.
    pub(crate) values: Vec<T>,
}

impl<T: Plain> Payload for Parcel<T> {
    fn extents(&self, visit: &mut dyn FnMut(Extent)) {
        self.rows.extents(visit);
        self.values.extents(visit);
    }

    fn pack(&self, out: &mut Vec<u8>) {
        self.rows.pack(out);
        self.values.pack(out);
    }

    fn unpack(bytes: &mut &[u8]) -> Option<Self> {
        Some(Self { rows: Payload::unpack(bytes)?, values: Payload::unpack(bytes)? })
    }
}
