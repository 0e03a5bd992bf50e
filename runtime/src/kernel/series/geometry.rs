//! The points of a range of up to three dimensions, and the way from one to another.
#![forbid(unsafe_code)]

use std::ops::Range;

pub(crate) const MOST_DIMENSIONS: usize = 3;

/// A point's place along each dimension. Those that a range lacks are zero.
pub(crate) type Coordinates = [usize; MOST_DIMENSIONS];

/// The sizes of a range that starts at zero. Points are numbered with the first coordinate fastest. It is
/// public only to be named by a sealed trait.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shape {
    /// The size along each axis. Sizes beyond `dimensions` are one.
    sizes: [usize; MOST_DIMENSIONS],
    dimensions: usize,
}

/// A point of a shape. It is public only to be named by a sealed trait.
#[derive(Clone, Copy, Debug)]
pub struct Position {
    pub(crate) coordinates: Coordinates,
    pub(crate) index: usize,
    /// How far the point can move along any dimension and stay inside.
    margin: usize,
}

impl Position {
    /// Whether no shift of this reach takes the point out of its shape.
    #[inline(always)]
    pub(crate) fn is_interior(&self, reach: usize) -> bool {
        self.margin >= reach
    }
}

impl Shape {
    /// The product of `sizes` must not overflow.
    pub(crate) fn new(sizes: &[usize]) -> Self {
        let padded = std::array::from_fn(|axis| sizes.get(axis).copied().unwrap_or(1));
        Self { sizes: padded, dimensions: sizes.len() }
    }

    pub(crate) fn sizes(&self) -> &[usize] {
        &self.sizes[..self.dimensions]
    }

    #[inline]
    pub(crate) fn points(&self) -> usize {
        self.sizes.iter().product()
    }

    #[inline]
    fn index(&self, [x, y, z]: Coordinates) -> usize {
        x + self.sizes[0] * (y + self.sizes[1] * z)
    }

    #[inline]
    pub(crate) fn position(&self, index: usize) -> Position {
        let [width, height, _] = self.sizes;
        if index < width {
            return self.position_at([index, 0, 0]);
        }
        self.position_at([index % width, index / width % height, index / width / height])
    }

    #[inline]
    pub(crate) fn position_at(&self, coordinates: Coordinates) -> Position {
        let margin_on =
            |axis: usize| coordinates[axis].min(self.sizes[axis] - 1 - coordinates[axis]);
        let margin = match self.dimensions {
            0 => 0,
            1 => margin_on(0),
            2 => margin_on(0).min(margin_on(1)),
            _ => margin_on(0).min(margin_on(1)).min(margin_on(2)),
        };
        Position { coordinates, index: self.index(coordinates), margin }
    }
}

/// A box of points: those of `shape`, moved to `corner`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Bounds {
    corner: Coordinates,
    pub(crate) shape: Shape,
}

impl Bounds {
    /// `None` if the points are too many to count.
    #[inline]
    pub(crate) fn new(ranges: &[Range<usize>]) -> Option<Self> {
        let sizes: Coordinates = std::array::from_fn(|axis| ranges.get(axis).map_or(1, Range::len));
        sizes.iter().try_fold(1_usize, |points, &size| points.checked_mul(size))?;
        let corner = std::array::from_fn(|axis| ranges.get(axis).map_or(0, |range| range.start));
        Some(Self { corner, shape: Shape { sizes, dimensions: ranges.len() } })
    }

    #[inline]
    pub(crate) fn is_inside(&self, shape: &Shape) -> bool {
        (0..MOST_DIMENSIONS)
            .all(|axis| self.corner[axis] + self.shape.sizes[axis] <= shape.sizes[axis])
    }

    #[inline]
    pub(crate) fn contains(&self, at: &Coordinates) -> bool {
        (0..MOST_DIMENSIONS)
            .all(|axis| at[axis].wrapping_sub(self.corner[axis]) < self.shape.sizes[axis])
    }

    /// The point of this number among the box's own.
    pub(crate) fn point(&self, index: usize) -> Position {
        let mut position = self.shape.position(index);
        for (at, corner) in position.coordinates.iter_mut().zip(self.corner) {
            *at += corner;
        }
        position
    }
}

/// What a shift gives where it would leave the shape.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Edge {
    /// Nothing.
    Absent,
    /// The nearest point on the edge.
    Clamped,
    /// The point that a periodic shape has there.
    Wrapped,
}

/// A move from each point of one shape to another.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shift {
    /// What the move adds to the index of a point that stays inside.
    pub(crate) stride: isize,
    /// The longest of the offsets.
    pub(crate) reach: usize,
    pub(crate) offsets: [isize; MOST_DIMENSIONS],
    pub(crate) edge: Edge,
}

impl PartialEq for Shift {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.stride == other.stride && self.offsets == other.offsets && self.edge == other.edge
    }
}

impl Shift {
    pub(crate) const NONE: Self =
        Self { stride: 0, reach: 0, offsets: [0; MOST_DIMENSIONS], edge: Edge::Absent };

    #[inline]
    pub(crate) fn new(shape: &Shape, offsets: &[isize], edge: Edge) -> Self {
        // A longer offset gives what one of these does.
        let offset = |axis: usize| {
            let size = shape.sizes[axis].max(1).cast_signed();
            let offset = offsets.get(axis).copied().unwrap_or(0);
            match edge {
                _ if offset.unsigned_abs() < size.cast_unsigned() => offset,
                Edge::Wrapped => offset % size,
                Edge::Absent | Edge::Clamped => offset.signum() * size,
            }
        };
        let offsets @ [x, y, z] = std::array::from_fn(offset);
        let [width, height, _] = shape.sizes.map(usize::cast_signed);
        let reach = x.unsigned_abs().max(y.unsigned_abs()).max(z.unsigned_abs());
        Self { stride: x + width * (y + height * z), reach, offsets, edge }
    }

    #[inline]
    pub(crate) fn is_none(&self) -> bool {
        self.reach == 0
    }

    /// The move back. It is not one for a clamped shift, which takes several points to one.
    pub(crate) fn reversed(&self) -> Self {
        Self { stride: -self.stride, offsets: self.offsets.map(|offset| -offset), ..*self }
    }

    /// The index of the point that `from` moves to.
    #[inline(always)]
    pub(crate) fn apply(&self, shape: &Shape, from: &Position) -> Option<usize> {
        if from.is_interior(self.reach) {
            Some(from.index.wrapping_add_signed(self.stride))
        } else {
            self.apply_near_edge(shape, from)
        }
    }

    #[inline(never)]
    fn apply_near_edge(&self, shape: &Shape, from: &Position) -> Option<usize> {
        let mut to = from.coordinates;
        for ((to, &offset), &size) in to.iter_mut().zip(&self.offsets).zip(shape.sizes()) {
            let moved = to.wrapping_add_signed(offset);
            *to = match self.edge {
                _ if moved < size => moved,
                Edge::Absent => return None,
                Edge::Clamped if offset < 0 => 0,
                Edge::Clamped => size - 1,
                Edge::Wrapped if offset < 0 => moved.wrapping_add(size),
                Edge::Wrapped => moved - size,
            };
        }
        Some(shape.index(to))
    }
}
