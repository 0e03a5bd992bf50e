//! Projections: what gives each point of a launch its accesses.
#![forbid(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use super::member::{Branded, MemberAccess, Members, OfMember, ReadWithin};
use crate::api::ranks::access::SharedAccess;
use crate::engines::ranks::shared_use::ResolvedSlots;
use crate::graph::access::{Access, Binder, Read};
use crate::graph::handle::Data;
use crate::graph::launch::grid::{GridUse, Touches};
use crate::kernel::access::{AccessList, Use, Visitor, for_each_tuple};
use crate::kernel::series::geometry::{Coordinates, Position, Shape, Shift};

/// What each point of a launch over `D` dimensions touches: `()`, a projection from a [`Grid`](crate::Grid),
/// a [`whole`], or a tuple (of up to twelve), array, `Option` or `Vec` of those. This trait is sealed.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a list of projections in {D} dimensions",
    note = "give `grid.read()`, `grid.write()`, `grid.shifted([1])` or `whole(x.read())`, or a tuple, array, `Option` or `Vec` of those"
)]
pub trait Projection<'s, const D: usize>: AccessList + Clone + 's {
    /// The access list of one point.
    type Access: SharedAccess<'s>;

    #[doc(hidden)]
    type LocalProjection: LocalProjection<'s, Local = <Self::Access as SharedAccess<'s>>::Local>;

    #[doc(hidden)]
    fn at(&self, point: &Coordinates) -> Self::Access;

    /// Visits the grids. As an `AccessList` a projection has only its wholes.
    #[doc(hidden)]
    fn each_grid<'a>(&'a self, visit: &mut impl FnMut(Projected<'a>));

    /// The grids' members must have been found. `slots` are those of the shared wholes.
    #[doc(hidden)]
    fn bind(&self, slots: &mut ResolvedSlots<'_>, scope: Binder<'_>) -> Self::LocalProjection;
}

/// One use of a grid. It is public only to be named by a sealed trait.
#[derive(Clone, Copy)]
#[expect(missing_debug_implementations, reason = "no program can name it")]
pub struct Projected<'a> {
    pub(in crate::api) members: &'a Members,
    pub(in crate::api) used: GridUse<'a>,
}

/// A projection whose data are all local. It is public only to be named by a sealed trait.
pub trait LocalProjection<'s>: AccessList + Send + Sync + 's {
    type Local: Access<'s>;

    /// The greatest reach of the shifts.
    fn reach(&self) -> usize;

    /// `shape` is the grids', unless the point is interior for that reach.
    fn at(&self, point: &Position, shape: Option<&Shape>) -> Self::Local;
}

/// An access that every point has; see [`whole`].
#[derive(Clone, Copy, Debug)]
pub struct Whole<A>(A);

/// A projection that gives every point of a launch the same access list, such as `x.read()` or `total.reduce(Sum)`.
pub fn whole<'s, A: SharedAccess<'s>>(access: A) -> Whole<A> {
    Whole(access)
}

impl<A: AccessList> AccessList for Whole<A> {
    #[inline(always)]
    fn each_access(&self, visitor: &mut impl Visitor) {
        self.0.each_access(visitor);
    }
}

impl<'s, A: SharedAccess<'s>, const D: usize> Projection<'s, D> for Whole<A> {
    type Access = A;
    type LocalProjection = Whole<A::Local>;

    fn at(&self, _: &Coordinates) -> A {
        self.0.clone()
    }

    fn each_grid<'a>(&'a self, _: &mut impl FnMut(Projected<'a>)) {}

    fn bind(&self, slots: &mut ResolvedSlots<'_>, scope: Binder<'_>) -> Self::LocalProjection {
        let mut local = self.0.clone().localise(slots);
        local.bind(scope);
        Whole(local)
    }
}

impl<'s, L: Access<'s> + Clone> LocalProjection<'s> for Whole<L> {
    type Local = L;

    #[inline(always)]
    fn reach(&self) -> usize {
        0
    }

    #[inline(always)]
    fn at(&self, _: &Position, _: Option<&Shape>) -> L {
        self.0.clone()
    }
}

/// Gives each point one member of a [`Grid`](crate::Grid), with the access `L`.
#[derive(Clone)]
pub struct Member<L, const D: usize> {
    members: Arc<Members>,
    shift: Shift,
    range: Option<Range<usize>>,
    local: PhantomData<L>,
}

/// As a [`Member`], but it gives `None` beyond the grid's edge; see [`Grid::shifted`](crate::Grid::shifted).
#[derive(Clone)]
pub struct Neighbour<L, const D: usize>(pub(super) Member<L, D>);

impl<L, const D: usize> Member<L, D> {
    /// The members must have the type that `L` is an access to, and only a read may have a shift.
    #[inline]
    pub(super) fn new(members: &Arc<Members>, shift: Shift) -> Self {
        Self { members: Arc::clone(members), shift, range: None, local: PhantomData }
    }
}

impl<'s, T, const D: usize> Member<Read<'s, [T]>, D> {
    /// Gives the body only these values of the slice. A member on another rank sends only those.
    ///
    /// A range beyond a member fails that point's task.
    ///
    /// # Panics
    /// If the range ends before it starts.
    #[track_caller]
    pub fn range(self, range: Range<usize>) -> Member<ReadWithin<'s, T>, D> {
        assert!(range.start <= range.end, "the range {range:?} ends before it starts");
        Member { members: self.members, shift: self.shift, range: Some(range), local: PhantomData }
    }
}

impl<'s, T, const D: usize> Neighbour<Read<'s, [T]>, D> {
    /// As [`Member::range`].
    #[track_caller]
    pub fn range(self, range: Range<usize>) -> Neighbour<ReadWithin<'s, T>, D> {
        Neighbour(self.0.range(range))
    }
}

impl<'s, L: OfMember<'s>, const D: usize> Member<L, D> {
    #[inline(always)]
    fn find(&self, point: &Coordinates) -> Option<MemberAccess<Branded<'s, L>>> {
        let Members { targets, state, .. } = &*self.members;
        let position = state.shape.position_at(*point);
        let target = targets[self.shift.apply(&state.shape, &position)?];
        Some(match self.range.clone() {
            Some(range) => MemberAccess::within(target, targets[position.index], range),
            None => MemberAccess::new(target),
        })
    }

    #[inline]
    fn projected(&self) -> Projected<'_> {
        let touches = if L::WRITES { Touches::Write } else { Touches::Read(&self.shift) };
        Projected { members: &self.members, used: GridUse { grid: &self.members.state, touches } }
    }

    #[inline]
    fn bound(&self) -> LocalMember<L> {
        let members = Arc::clone(self.members.state.members());
        LocalMember { members, shift: self.shift, range: self.range.clone(), local: PhantomData }
    }
}

const STAYS_INSIDE: &str = "a clamped or wrapped shift stays inside its grid";

impl<'s, L: OfMember<'s>, const D: usize> Projection<'s, D> for Member<L, D> {
    type Access = MemberAccess<Branded<'s, L>>;
    type LocalProjection = LocalMember<L>;

    #[inline(always)]
    fn at(&self, point: &Coordinates) -> Self::Access {
        self.find(point).expect(STAYS_INSIDE)
    }

    #[inline]
    fn each_grid<'a>(&'a self, visit: &mut impl FnMut(Projected<'a>)) {
        visit(self.projected());
    }

    #[inline]
    fn bind(&self, _: &mut ResolvedSlots<'_>, _: Binder<'_>) -> Self::LocalProjection {
        self.bound()
    }
}

impl<'s, L: OfMember<'s>, const D: usize> Projection<'s, D> for Neighbour<L, D> {
    type Access = Option<MemberAccess<Branded<'s, L>>>;
    type LocalProjection = LocalNeighbour<L>;

    #[inline(always)]
    fn at(&self, point: &Coordinates) -> Self::Access {
        self.0.find(point)
    }

    #[inline]
    fn each_grid<'a>(&'a self, visit: &mut impl FnMut(Projected<'a>)) {
        visit(self.0.projected());
    }

    #[inline]
    fn bind(&self, _: &mut ResolvedSlots<'_>, _: Binder<'_>) -> Self::LocalProjection {
        LocalNeighbour(self.0.bound())
    }
}

/// A [`Member`] whose grid has been found to be local. It is public only to be named by a sealed trait.
pub struct LocalMember<L> {
    members: Arc<[Use]>,
    shift: Shift,
    range: Option<Range<usize>>,
    local: PhantomData<L>,
}

/// A [`Neighbour`] whose grid has been found to be local. It is public only to be named by a sealed trait.
pub struct LocalNeighbour<L>(LocalMember<L>);

impl<'s, L: OfMember<'s>> LocalMember<L> {
    #[inline(always)]
    fn find(&self, point: &Position, shape: Option<&Shape>) -> Option<L> {
        let index = match shape {
            _ if L::WRITES => point.index,
            Some(shape) => self.shift.apply(shape, point)?,
            None => point.index.wrapping_add_signed(self.shift.stride),
        };
        Some(L::of(Data::of(self.members[index]), self.range.clone()))
    }
}

impl<'s, L: OfMember<'s>> LocalProjection<'s> for LocalMember<L> {
    type Local = L;

    #[inline(always)]
    fn reach(&self) -> usize {
        self.shift.reach
    }

    #[inline(always)]
    fn at(&self, point: &Position, shape: Option<&Shape>) -> L {
        self.find(point, shape).expect(STAYS_INSIDE)
    }
}

impl<'s, L: OfMember<'s>> LocalProjection<'s> for LocalNeighbour<L> {
    type Local = Option<L>;

    #[inline(always)]
    fn reach(&self) -> usize {
        self.0.shift.reach
    }

    #[inline(always)]
    fn at(&self, point: &Position, shape: Option<&Shape>) -> Option<L> {
        self.0.find(point, shape)
    }
}

/// Gives the types that stand for a grid's members an empty list of wholes, and a `Debug`.
macro_rules! no_wholes {
    ($([$($generics:tt)*] $name:ident<$($argument:ident),*>;)*) => {$(
        impl<$($generics)*> AccessList for $name<$($argument),*> {
            #[inline(always)]
            fn each_access(&self, _: &mut impl Visitor) {}
        }

        impl<$($generics)*> std::fmt::Debug for $name<$($argument),*> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    )*};
}
no_wholes! {
    [L, const D: usize] Member<L, D>;
    [L, const D: usize] Neighbour<L, D>;
    [L] LocalMember<L>;
    [L] LocalNeighbour<L>;
}

macro_rules! tuple {
    ($($A:ident $i:tt)*) => {
        #[allow(unused_variables, clippy::unused_unit, reason = "the empty tuple")]
        const _: () = {
            impl<'s, $($A: Projection<'s, N>,)* const N: usize> Projection<'s, N> for ($($A,)*) {
                type Access = ($($A::Access,)*);
                type LocalProjection = ($($A::LocalProjection,)*);

                fn at(&self, point: &Coordinates) -> Self::Access {
                    ($(self.$i.at(point),)*)
                }

                #[inline]
                fn each_grid<'a>(&'a self, visit: &mut impl FnMut(Projected<'a>)) {
                    $(self.$i.each_grid(visit);)*
                }

                #[inline]
                fn bind(&self, slots: &mut ResolvedSlots<'_>, scope: Binder<'_>) -> Self::LocalProjection {
                    ($(self.$i.bind(slots, scope),)*)
                }
            }

            impl<'s, $($A: LocalProjection<'s>),*> LocalProjection<'s> for ($($A,)*) {
                type Local = ($($A::Local,)*);

                #[inline(always)]
                fn reach(&self) -> usize {
                    0_usize$(.max(self.$i.reach()))*
                }

                #[inline(always)]
                fn at(&self, point: &Position, shape: Option<&Shape>) -> Self::Local {
                    ($(self.$i.at(point, shape),)*)
                }
            }
        };
    };
}
for_each_tuple!(tuple);

/// `$map` makes a list like `$this`, with `$change` of each member.
macro_rules! collection {
    ([$($generics:tt)*] $list:ty => $access:ty, $bound:ty, $local:ty, |$this:ident, $change:ident| $map:expr) => {
        impl<'s, A: Projection<'s, D>, const D: usize, $($generics)*> Projection<'s, D> for $list {
            type Access = $access;
            type LocalProjection = $bound;

            fn at(&self, point: &Coordinates) -> Self::Access {
                let $this = self;
                let $change = |member: &A| member.at(point);
                $map
            }

            fn each_grid<'a>(&'a self, visit: &mut impl FnMut(Projected<'a>)) {
                for member in self.iter() {
                    member.each_grid(visit);
                }
            }

            fn bind(&self, slots: &mut ResolvedSlots<'_>, scope: Binder<'_>) -> Self::LocalProjection {
                let $this = self;
                let $change = |member: &A| member.bind(slots, scope);
                $map
            }
        }

        impl<'s, A: LocalProjection<'s>, $($generics)*> LocalProjection<'s> for $list {
            type Local = $local;

            #[inline(always)]
            fn reach(&self) -> usize {
                self.iter().map(A::reach).max().unwrap_or(0)
            }

            #[inline(always)]
            fn at(&self, point: &Position, shape: Option<&Shape>) -> Self::Local {
                let $this = self;
                let $change = |member: &A| member.at(point, shape);
                $map
            }
        }
    };
}
collection!([const N: usize] [A; N] => [A::Access; N], [A::LocalProjection; N], [A::Local; N], |list, change| {
    list.each_ref().map(change)
});
collection!([] Option<A> => Option<A::Access>, Option<A::LocalProjection>, Option<A::Local>, |list, change| {
    list.as_ref().map(change)
});
collection!([] Vec<A> => Vec<A::Access>, Vec<A::LocalProjection>, Vec<A::Local>, |list, change| {
    list.iter().map(change).collect()
});
