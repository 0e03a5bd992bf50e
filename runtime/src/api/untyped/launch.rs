//! Grids and projections whose number and kinds are known only as the program runs.

use std::fmt;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::Arc;

use neardag_comm::protocol::Region;

use super::access::{Access, Datum, IS_NARROWED, LocalAccess, Value, mode_bits};
use super::list::{LocalList, Storage};
use crate::api::any::data::Target;
use crate::api::launch::member::Members;
use crate::api::launch::projection::{LocalProjection, Projected, Projection};
use crate::api::ranks::access::SharedAccess;
use crate::engines::ranks::operand::Intent;
use crate::engines::ranks::shared_use::ResolvedSlots;
use crate::graph::access::Binder;
use crate::graph::launch::grid::{GridUse, Touches};
use crate::kernel::access::{AccessList, Mode, Use, Visitor};
use crate::kernel::series::geometry::{Coordinates, Edge, Position, Shape, Shift};

/// As a typed [`Grid`](crate::Grid).
pub struct Grid<V> {
    members: Arc<Members>,
    bits: MemberBits,
    value: PhantomData<fn() -> V>,
}

/// The flags and the tag of each member.
#[derive(Clone)]
enum MemberBits {
    Same(u64),
    Each(Arc<[u64]>),
}

impl MemberBits {
    #[inline(always)]
    fn of(&self, index: usize) -> u64 {
        match self {
            Self::Same(bits) => *bits,
            Self::Each(all) => all[index],
        }
    }
}

/// Which member of a grid a point gets, and what it does with it.
#[derive(Clone, Debug)]
pub enum Side {
    /// The point writes its own member.
    Write,
    /// The point reads the member at `offset` from its own: all of it, or a range of its bytes.
    Read {
        /// The offset along each axis. Axes beyond the grid's dimensions are ignored.
        offset: [isize; 3],
        /// What an offset that leaves the grid gives.
        edge: Edge,
        /// Only a grid of bytes that have no tag may have one.
        range: Option<Range<usize>>,
    },
}

impl<V: Value> Grid<V> {
    /// `shape` must have one to three sizes, whose product is the number of `members`.
    pub fn new(shape: &[usize], members: &[Datum<V>]) -> Self {
        assert!(shape.iter().product::<usize>() == members.len(), "the members must fill the grid");
        let first_bits = members.first().map_or(0, |first| first.bits);
        let bits = if members.iter().all(|member| member.bits == first_bits) {
            MemberBits::Same(first_bits)
        } else {
            MemberBits::Each(members.iter().map(|member| member.bits).collect())
        };
        let targets = members.iter().map(|member| member.target).collect();
        Self {
            members: Arc::new(Members::new(targets, Shape::new(shape))),
            bits,
            value: PhantomData,
        }
    }

    /// A projection from the grid.
    pub fn project(&self, side: Side) -> Member<V> {
        let (mode, shift, range) = match side {
            Side::Write => (Mode::Write, Shift::NONE, None),
            // No point projects from an empty grid, whose other sizes could overflow.
            Side::Read { .. } if self.members.targets.is_empty() => (Mode::Read, Shift::NONE, None),
            Side::Read { offset, edge, range } => {
                let shape = &self.members.state.shape;
                (Mode::Read, Shift::new(shape, &offset[..shape.sizes().len()], edge), range)
            }
        };
        Member {
            members: Arc::clone(&self.members),
            bits: self.bits.clone(),
            mode,
            shift,
            range,
            value: PhantomData,
        }
    }
}

/// Gives each point one member of a [`Grid`].
pub struct Member<V> {
    members: Arc<Members>,
    bits: MemberBits,
    mode: Mode,
    shift: Shift,
    range: Option<Range<usize>>,
    value: PhantomData<fn() -> V>,
}

impl<V: Value> Member<V> {
    fn at(&self, point: &Coordinates) -> Access<V> {
        let Members { targets, state, .. } = &*self.members;
        let position = state.shape.position_at(*point);
        let Some(index) = self.shift.apply(&state.shape, &position) else {
            return LocalAccess::ABSENT.into();
        };
        let target = targets[index];
        let bits = self.bits.of(index) | mode_bits(self.mode);
        match (&self.range, target, targets[position.index]) {
            (None, ..) if self.mode == Mode::Write => Access::new(target, Intent::Write, bits),
            (None, ..) => Access::new(target, Intent::Read(None), bits),
            // A range is a copy, which a member with the point's own home does not need.
            (Some(range), Target::Shared(shared), Target::Shared(own))
                if shared.home != own.home && range.end <= shared.len =>
            {
                let region = Region { start: range.start, len: range.len(), runs: 1, stride: 0 };
                Access::new(target, Intent::Read(Some(region)), bits)
            }
            (Some(_), ..) => Access::new(target, Intent::Read(None), bits | IS_NARROWED),
        }
    }
}

/// What each point of a launch touches: a member of each of some grids, and then some wholes.
pub struct Projections<V> {
    members: Vec<Member<V>>,
    wholes: Vec<Access<V>>,
}

impl<V: Value> Projections<V> {
    /// # Safety
    /// UT1; and each grid must have as many dimensions as the launch.
    pub unsafe fn new(members: Vec<Member<V>>, wholes: Vec<Access<V>>) -> Self {
        Self { members, wholes }
    }
}

impl<V: Value> AccessList for Projections<V> {
    #[inline]
    fn each_access(&self, visitor: &mut impl Visitor) {
        self.wholes.each_access(visitor);
    }
}

impl<V: Value, const D: usize> Projection<'static, D> for Projections<V> {
    type Access = PointAccesses<V>;
    type LocalProjection = BoundProjections<V>;

    fn at(&self, point: &Coordinates) -> PointAccesses<V> {
        let members = self.members.iter().map(|member| member.at(point));
        PointAccesses(members.chain(self.wholes.iter().copied()).collect())
    }

    fn each_grid<'a>(&'a self, visit: &mut impl FnMut(Projected<'a>)) {
        for Member { members, mode, shift, .. } in &self.members {
            let touches = if mode.writes() { Touches::Write } else { Touches::Read(shift) };
            visit(Projected { members, used: GridUse { grid: &members.state, touches } });
        }
    }

    fn bind(
        &self,
        slots: &mut ResolvedSlots<'_>,
        Binder(graph): Binder<'_>,
    ) -> BoundProjections<V> {
        let bound = |member: &Member<V>| BoundMember {
            uses: Arc::clone(member.members.state.members()),
            bits: member.bits.clone(),
            own_bits: mode_bits(member.mode) | if member.range.is_some() { IS_NARROWED } else { 0 },
            shift: member.shift,
        };
        let mut wholes: Vec<_> = self.wholes.iter().map(|whole| whole.localise(slots)).collect();
        wholes.iter_mut().for_each(|whole| whole.bind_to_lane(graph));
        BoundProjections { members: self.members.iter().map(bound).collect(), wholes }
    }
}

/// The accesses of one point. It is public only to be named by a sealed trait.
pub struct PointAccesses<V>(Vec<Access<V>>);

impl<V: Value> AccessList for PointAccesses<V> {
    #[inline]
    fn each_access(&self, visitor: &mut impl Visitor) {
        self.0.each_access(visitor);
    }
}

impl<V: Value> SharedAccess<'static> for PointAccesses<V> {
    type Local = LocalList<PointStorage<V>>;

    fn localise(self, slots: &mut ResolvedSlots<'_>) -> Self::Local {
        let mut storage = PointStorage::with_room(self.0.len());
        for (place, access) in storage.room().iter_mut().zip(&self.0) {
            place.write(access.localise(slots));
        }
        LocalList(storage)
    }
}

/// A stencil of seven points with its output fits in line.
const POINT_ROOM: usize = 8;

/// The local accesses of one point. It is public only to be named by a sealed trait.
///
/// UT3. Whoever makes one fills all its [`room`](Self::room) before anything else uses it.
pub struct PointStorage<V> {
    len: usize,
    few: [MaybeUninit<LocalAccess<V>>; POINT_ROOM],
    /// In place of `few`, if those are too few.
    many: Option<Box<[MaybeUninit<LocalAccess<V>>]>>,
}

impl<V: Value> PointStorage<V> {
    #[inline(always)]
    fn with_room(len: usize) -> Self {
        let many = if len > POINT_ROOM { Some(Box::new_uninit_slice(len)) } else { None };
        Self { len, few: [MaybeUninit::uninit(); POINT_ROOM], many }
    }

    #[inline(always)]
    fn room(&mut self) -> &mut [MaybeUninit<LocalAccess<V>>] {
        match &mut self.many {
            Some(many) => many,
            None => &mut self.few[..self.len],
        }
    }
}

impl<V: Value> Storage for PointStorage<V> {
    type Value = V;
    const HAS_GAPS: bool = true;

    #[inline(always)]
    fn accesses(&self) -> &[LocalAccess<V>] {
        let first = self.many.as_deref().unwrap_or(&self.few).as_ptr();
        // SAFETY: UT3.
        unsafe { std::slice::from_raw_parts(first.cast(), self.len) }
    }

    fn accesses_mut(&mut self) -> &mut [LocalAccess<V>] {
        // SAFETY: UT3.
        unsafe { std::slice::from_raw_parts_mut(self.room().as_mut_ptr().cast(), self.len) }
    }
}

struct BoundMember {
    uses: Arc<[Use]>,
    bits: MemberBits,
    own_bits: u64,
    shift: Shift,
}

/// [`Projections`] whose data have all been found to be local. It is public only to be named by a sealed trait.
pub struct BoundProjections<V> {
    members: Vec<BoundMember>,
    wholes: Vec<LocalAccess<V>>,
}

impl<V: Value> AccessList for BoundProjections<V> {
    fn each_access(&self, visitor: &mut impl Visitor) {
        self.wholes.iter().for_each(|whole| visitor.visit(whole.used()));
    }
}

impl<V: Value> LocalProjection<'static> for BoundProjections<V> {
    type Local = LocalList<PointStorage<V>>;

    fn reach(&self) -> usize {
        self.members.iter().map(|member| member.shift.reach).max().unwrap_or(0)
    }

    #[inline(always)]
    fn at(&self, point: &Position, shape: Option<&Shape>) -> Self::Local {
        let mut storage = PointStorage::with_room(self.members.len() + self.wholes.len());
        let (for_members, for_wholes) = storage.room().split_at_mut(self.members.len());
        for (place, BoundMember { uses, bits, own_bits, shift }) in
            for_members.iter_mut().zip(&self.members)
        {
            let index = match shape {
                Some(shape) => shift.apply(shape, point),
                None => Some(point.index.wrapping_add_signed(shift.stride)),
            };
            place.write(index.map_or(LocalAccess::ABSENT, |index| {
                LocalAccess::new(uses[index], bits.of(index) | own_bits)
            }));
        }
        for (place, &whole) in for_wholes.iter_mut().zip(&self.wholes) {
            place.write(whole);
        }
        LocalList(storage)
    }
}

/// Makes each type `Clone` and `Debug` whatever its `V` is, which deriving would not.
macro_rules! clone_fields {
    ($($name:ident { $($field:tt)* })*) => {$(
        impl<V> Clone for $name<V> {
            fn clone(&self) -> Self {
                Self { $($field: self.$field.clone()),* }
            }
        }

        impl<V> fmt::Debug for $name<V> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    )*};
}
clone_fields! {
    Grid { members bits value }
    Member { members bits mode shift range value }
    Projections { members wholes }
    PointAccesses { 0 }
    PointStorage { len few many }
}

impl<V> fmt::Debug for BoundProjections<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BoundProjections").finish_non_exhaustive()
    }
}
