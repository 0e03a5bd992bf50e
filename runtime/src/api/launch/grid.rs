//! Data that are laid over the points of a range.
#![forbid(unsafe_code)]

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use super::member::Members;
use super::projection::{Member, Neighbour};
use crate::api::any::data::Handle;
use crate::graph::access::{Read, Write};
use crate::graph::handle::Data;
use crate::kernel::series::geometry::{Edge, MOST_DIMENSIONS, Shape, Shift};

/// The most members of a grid.
pub const MOST_MEMBERS: usize = 1 << 31;

/// A datum of type `T` for each point of a range in `D` dimensions, for [launches](crate::AnyTask::launch) to
/// project from. The data are its *members*, and ordinary tasks can go on using their handles.
///
/// Make one grid for a set of data, and clone it if need be: the grid remembers their launches, so that
/// the next need not visit them.
pub struct Grid<'s, T: ?Sized, const D: usize = 1> {
    members: Arc<Members>,
    invariant: PhantomData<Data<'s, T>>,
}

impl<'s, T: ?Sized + 's> Grid<'s, T> {
    /// A grid of one dimension, such as the parts of a split.
    ///
    /// # Panics
    /// If there are over 2³¹ members.
    #[track_caller]
    pub fn new(members: impl IntoIterator<Item: Handle<'s, T>>) -> Self {
        let members: Vec<_> = members.into_iter().collect();
        Self::with_shape([members.len()], members)
    }
}

impl<'s, T: ?Sized + 's, const D: usize> Grid<'s, T, D> {
    /// A grid of one, two or three dimensions. `members` come with the first coordinate fastest.
    ///
    /// # Panics
    /// If the shape has another number of points, or over 2³¹.
    #[track_caller]
    pub fn with_shape(shape: [usize; D], members: impl IntoIterator<Item: Handle<'s, T>>) -> Self {
        const { assert!(D >= 1 && D <= MOST_DIMENSIONS, "a grid has one, two or three dimensions") };
        let targets: Box<[_]> = members.into_iter().map(|member| member.any().target()).collect();
        let points = shape.iter().try_fold(1_usize, |points, &size| points.checked_mul(size));
        let count = targets.len();
        assert!(points == Some(count), "{count} members do not fill a grid of shape {shape:?}");
        assert!(count <= MOST_MEMBERS, "a grid has at most {MOST_MEMBERS} members, not {count}");
        let shape = Shape::new(&shape);
        Self { members: Arc::new(Members::new(targets, shape)), invariant: PhantomData }
    }

    /// The number of members along each dimension.
    pub fn shape(&self) -> [usize; D] {
        std::array::from_fn(|axis| self.members.state.shape.sizes()[axis])
    }

    /// Gives each point `&T`, to its own member.
    #[inline]
    pub fn read(&self) -> Member<Read<'s, T>, D> {
        Member::new(&self.members, Shift::NONE)
    }

    /// Gives each point `&mut T`, to its own member.
    #[inline]
    pub fn write(&self) -> Member<Write<'s, T>, D> {
        Member::new(&self.members, Shift::NONE)
    }

    /// Gives each point `Option<&T>`, to the member at `offset` from it. That is `None` beyond the edge.
    #[inline]
    pub fn shifted(&self, offset: [isize; D]) -> Neighbour<Read<'s, T>, D> {
        Neighbour(self.read_at(offset, Edge::Absent))
    }

    /// Gives each point `&T`, to the member at `offset` from it, or else to the nearest on the edge.
    #[inline]
    pub fn clamped(&self, offset: [isize; D]) -> Member<Read<'s, T>, D> {
        self.read_at(offset, Edge::Clamped)
    }

    /// Gives each point `&T`, to the member at `offset` from it, in a grid that is periodic.
    #[inline]
    pub fn wrapped(&self, offset: [isize; D]) -> Member<Read<'s, T>, D> {
        self.read_at(offset, Edge::Wrapped)
    }

    #[inline]
    fn read_at(&self, offset: [isize; D], edge: Edge) -> Member<Read<'s, T>, D> {
        // No point projects from an empty grid, whose other sizes could overflow.
        if self.members.targets.is_empty() {
            return self.read();
        }
        Member::new(&self.members, Shift::new(&self.members.state.shape, &offset, edge))
    }
}

impl<T: ?Sized, const D: usize> Clone for Grid<'_, T, D> {
    fn clone(&self) -> Self {
        Self { members: Arc::clone(&self.members), invariant: PhantomData }
    }
}

impl<T: ?Sized, const D: usize> fmt::Debug for Grid<'_, T, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Grid")
            .field("shape", &self.members.state.shape.sizes())
            .finish_non_exhaustive()
    }
}
