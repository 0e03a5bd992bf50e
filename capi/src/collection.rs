//! What the handles of shared data stand for.
#![forbid(unsafe_code)]

use std::ffi::c_int;

use neardag::ranks::{self, Shared, SharedRead};

/// A collection, with the program's functions for the owner and the size of a key's datum.
#[derive(Clone, Copy)]
pub(crate) struct Collection {
    pub(crate) data: ranks::Collection<'static, [u8]>,
    pub(crate) owner: &'static (dyn Fn(u64) -> c_int + Sync),
    pub(crate) bytes: &'static (dyn Fn(u64) -> usize + Sync),
}

/// `runs` runs of `bytes` bytes of a datum, the first at `start` and each `stride` after the last.
#[derive(Clone, Copy)]
pub(crate) struct Region {
    pub(crate) start: usize,
    pub(crate) bytes: usize,
    pub(crate) runs: usize,
    pub(crate) stride: usize,
}

impl Region {
    /// An access that reads this region of `datum`.
    pub(crate) fn of(self, datum: Shared<'static, [u8]>) -> SharedRead<'static, [u8]> {
        datum.read_runs(self.start..self.start + self.bytes, self.runs, self.stride)
    }
}

/// One whole datum of a collection.
pub(crate) struct SharedDatum {
    pub(crate) collection: Collection,
    pub(crate) data: Shared<'static, [u8]>,
    pub(crate) bytes: usize,
}
