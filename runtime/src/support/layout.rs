//! Where the elements of an array of up to three dimensions lie in memory.
#![forbid(unsafe_code)]

use std::ops::Range;

/// The size of an array, wherever its elements are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Shape {
    /// The size of an element.
    pub element_bytes: usize,
    /// The number of elements along each dimension. In *packed order* the first dimension is the fastest.
    pub extents: [usize; 3],
}

/// A shape with its strides. Each stride must be at least the span of the dimensions before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Layout {
    /// The array's size.
    pub shape: Shape,
    /// The bytes from one element to the next along each dimension.
    pub strides: [usize; 3],
}

/// A box of an array's elements.
#[derive(Clone, Copy, Debug)]
pub struct Tile {
    /// The coordinates of its first element.
    pub corner: [usize; 3],
    /// The tile's own size.
    pub shape: Shape,
}

/// A layout as runs of adjacent bytes, which are as long as they can be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Runs {
    /// The length of each run.
    pub run_bytes: usize,
    /// How many runs there are along each dimension.
    pub counts: [usize; 3],
    /// The bytes from one run to the next. A dimension with one run has zero.
    pub strides: [usize; 3],
}

impl Shape {
    /// So many bytes in a row.
    #[inline]
    pub fn of_bytes(bytes: usize) -> Self {
        Self { element_bytes: 1, extents: [bytes, 1, 1] }
    }

    /// The size of all the elements together.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.extents.iter().fold(self.element_bytes, |bytes, &extent| bytes.saturating_mul(extent))
    }

    /// The layout with no gaps.
    #[inline]
    pub fn packed(self) -> Layout {
        let column = self.element_bytes * self.extents[0];
        Layout { shape: self, strides: [self.element_bytes, column, column * self.extents[1]] }
    }

    /// How many [tiles](Self::tiles) there are along each dimension.
    pub fn tile_counts(self, tile: [usize; 3]) -> [usize; 3] {
        std::array::from_fn(|axis| self.extents[axis].div_ceil(tile[axis]))
    }

    /// Divides the array into boxes of `tile`, none of whose extents may be zero. The boxes come in packed order, and
    /// the last along each dimension may be smaller.
    pub fn tiles(self, tile: [usize; 3]) -> impl Iterator<Item = Tile> {
        let [down, across, deep] = self.tile_counts(tile);
        (0..down * across * deep).map(move |index| {
            let place = [index % down, index / down % across, index / down / across];
            let corner: [usize; 3] = std::array::from_fn(|axis| place[axis] * tile[axis]);
            let extents =
                std::array::from_fn(|axis| tile[axis].min(self.extents[axis] - corner[axis]));
            Tile { corner, shape: Self { extents, ..self } }
        })
    }
}

impl Layout {
    /// The bytes from the first element to the one at `coordinates`.
    pub fn offset_of(&self, coordinates: [usize; 3]) -> usize {
        coordinates.iter().zip(self.strides).map(|(coordinate, stride)| coordinate * stride).sum()
    }

    /// The bytes from the start of the first element to the end of the last.
    pub fn span(&self) -> usize {
        if self.shape.bytes() == 0 {
            return 0;
        }
        self.offset_of(self.shape.extents.map(|extent| extent - 1)) + self.shape.element_bytes
    }

    /// Whether there are no gaps between the elements.
    pub fn is_contiguous(&self) -> bool {
        self.span() == self.shape.bytes()
    }

    /// The layout's bytes, as runs. An empty array has one run of no bytes.
    pub fn runs(&self) -> Runs {
        let mut runs = Runs { run_bytes: self.shape.bytes(), counts: [1; 3], strides: [0; 3] };
        if self.is_contiguous() {
            return runs;
        }
        runs.run_bytes = self.shape.element_bytes;
        let mut dimensions = 0;
        for (extent, stride) in self.shape.extents.into_iter().zip(self.strides) {
            if dimensions == 0 && (extent == 1 || stride == runs.run_bytes) {
                runs.run_bytes *= extent;
            } else if extent > 1 {
                runs.counts[dimensions] = extent;
                runs.strides[dimensions] = stride;
                dimensions += 1;
            }
        }
        runs
    }
}

impl Runs {
    /// Calls `visit` for each stretch of memory that has some of the bytes `packed`, in order. It gets the stretch's
    /// offset from the first element, and its place among those bytes.
    pub(crate) fn each_stretch(
        &self,
        packed: Range<usize>,
        mut visit: impl FnMut(usize, Range<usize>),
    ) {
        if packed.is_empty() {
            return;
        }
        let Self { run_bytes, counts: [down, across, _], strides } = *self;
        let first_run = packed.start / run_bytes;
        let [mut x, mut y, mut z] =
            [first_run % down, first_run / down % across, first_run / down / across];
        let mut skipped = packed.start % run_bytes;
        let mut done = 0;
        while done < packed.len() {
            let len = (run_bytes - skipped).min(packed.len() - done);
            visit(x * strides[0] + y * strides[1] + z * strides[2] + skipped, done..done + len);
            done += len;
            skipped = 0;
            x += 1;
            if x == down {
                x = 0;
                y += 1;
            }
            if y == across {
                y = 0;
                z += 1;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stretches_of_any_range_are_its_bytes_in_packed_order() {
        let mut random = fastrand::Rng::with_seed(23);
        for _ in 0..2000 {
            let element_bytes = random.usize(1..4);
            let extents = [(); 3].map(|()| random.usize(1..5));
            let mut least = element_bytes;
            let strides = extents.map(|extent| {
                let stride = least + random.usize(0..2) * random.usize(0..5);
                least += (extent - 1) * stride;
                stride
            });
            let layout = Layout { shape: Shape { element_bytes, extents }, strides };
            let starts = layout.shape.tiles([1; 3]).map(|element| layout.offset_of(element.corner));
            let expected: Vec<_> = starts.flat_map(|start| start..start + element_bytes).collect();
            assert_eq!(layout.span(), least);

            let start = random.usize(0..expected.len());
            let range = start..random.usize(start..=expected.len());
            let mut found = Vec::new();
            layout.runs().each_stretch(range.clone(), |offset, place| {
                assert_eq!(place.start, found.len());
                found.extend(offset..offset + place.len());
            });
            assert_eq!(found, expected[range], "{layout:?}");
        }
    }
}
