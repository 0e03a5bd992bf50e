//! The range that a launch covers.
#![forbid(unsafe_code)]

use std::ops::Range;

/// The points of a launch. It comes from sizes, as `[nx, ny]` or a grid's `shape()`; or from ranges, as
/// `[1..nx, 0..ny]` or, in one dimension, `1..n`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Domain<const D: usize>(pub(super) [Range<usize>; D]);

impl<const D: usize> From<[usize; D]> for Domain<D> {
    fn from(sizes: [usize; D]) -> Self {
        Self(sizes.map(|size| 0..size))
    }
}

impl<const D: usize> From<[Range<usize>; D]> for Domain<D> {
    fn from(ranges: [Range<usize>; D]) -> Self {
        Self(ranges)
    }
}

impl From<Range<usize>> for Domain<1> {
    fn from(range: Range<usize>) -> Self {
        Self([range])
    }
}
