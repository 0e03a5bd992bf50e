//! Some rows of a matrix, as they travel between ranks.
#![forbid(unsafe_code)]

use neardag::{Extent, Payload, Plain};

/// A datum that holds row numbers and values, and whose size only its tasks know.
#[derive(Clone, Debug, Default)]
pub(crate) struct RowPayload<T> {
    /// The rows' numbers in the whole matrix.
    pub(crate) rows: Vec<usize>,
    /// The rows' values, column by column.
    pub(crate) values: Vec<T>,
}

impl<T: Plain> Payload for RowPayload<T> {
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
