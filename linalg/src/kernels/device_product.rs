//! Describes one product of tiles for a device.
#![forbid(unsafe_code)]

use super::options::{Op, Triangle};

/// `c += alpha op(a) op(b)`, where `c` is `rows` by `cols`.
#[derive(Clone, Copy)]
pub(crate) struct DeviceProduct<T> {
    pub(crate) rows: usize,
    pub(crate) cols: usize,
    pub(crate) terms: usize,
    pub(crate) alpha: T,
    /// How `a` and `b` are used.
    pub(crate) ops: [Op; 2],
    /// The distance from one column to the next, in `a`, `b` and `c` as they are stored.
    pub(crate) strides: [usize; 3],
    /// The triangle of `c` that is changed, unless all of it is.
    pub(crate) written: Option<Triangle>,
}
