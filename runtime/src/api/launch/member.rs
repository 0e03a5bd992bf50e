//! A grid's members without their type, and the access that one point has to one of them.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use neardag_comm::protocol::{Datum, Region};
use neardag_topology::WorkerId;
use rustc_hash::FxHashSet;

use crate::api::any::data::Target;
use crate::api::any::scope::Route;
use crate::api::ranks::access::SharedAccess;
use crate::engines::ranks::launch::{are_at_home, known_slot};
use crate::engines::ranks::operand::{Intent, Operand};
use crate::engines::ranks::shared_use::ResolvedSlots;
use crate::graph::access::{Access, Lend, Read, Write};
use crate::graph::handle::Data;
use crate::graph::launch::attach;
use crate::graph::launch::grid::GridState;
use crate::graph::state::Graph;
use crate::kernel::access::{AccessList, Mode, Use, Visitor};
use crate::kernel::series::geometry::Shape;

pub(in crate::api) struct Members {
    pub(in crate::api) targets: Box<[Target]>,
    /// The shared data that the targets are, or are parts of.
    pub(super) shared: FxHashSet<Datum>,
    /// The id of a shared scope, if every target is a shared datum of that scope.
    pub(super) only_scope: Option<u64>,
    pub(in crate::api) state: Arc<GridState>,
}

impl Members {
    pub(in crate::api) fn new(targets: Box<[Target]>, shape: Shape) -> Self {
        let datum = |target: &Target| match target {
            Target::Local(_) => None,
            Target::Shared(target) => Some(target.datum),
        };
        let shared = targets.iter().filter_map(datum).collect();
        let scope_of = |target: &Target| match target {
            Target::Local(_) => None,
            Target::Shared(target) => Some(target.scope),
        };
        let first_scope = targets.first().and_then(scope_of);
        let only_scope =
            first_scope.filter(|_| targets.iter().all(|target| scope_of(target) == first_scope));
        Self { targets, shared, only_scope, state: Arc::new(GridState::new(shape)) }
    }

    /// Whether each member has a slot in this scope, which is all that an access to it needs.
    #[inline]
    pub(super) fn are_local(&self, graph: &Graph, route: Route<'_>) -> bool {
        let is_member = |datum: &Datum| self.shared.contains(datum);
        if !self.shared.is_empty()
            && !route.shared.is_some_and(|own| are_at_home(graph, &own, is_member))
        {
            return false;
        }
        let read = |&target: &Target| match target {
            Target::Local(used) => Some(Use { mode: Mode::Read, ..used }),
            Target::Shared(target) => {
                let shared = route
                    .shared
                    .filter(|own| !graph.submitter.is_owned.get() || own.id == target.scope)?;
                Some(Use::of(known_slot(&shared, target)?, Mode::Read))
            }
        };
        attach::find_members(graph, &self.state, || self.targets.iter().map(read).collect())
    }
}

/// An access to a member that may be shared. `L` is what it becomes where its task runs. It is public only to
/// be named by a sealed trait.
pub struct MemberAccess<L> {
    target: Target,
    /// For a slice that is read, the values that the body sees.
    range: Option<Range<usize>>,
    /// Whether only those values are fetched.
    is_cut: bool,
    local: PhantomData<L>,
}

impl<L> MemberAccess<L> {
    /// The target must have the type that `L` is an access to.
    pub(super) fn new(target: Target) -> Self {
        Self { target, range: None, is_cut: false, local: PhantomData }
    }

    /// As [`new`](Self::new), for a range of a slice. `own` is the grid's member at the point itself. A range is
    /// a copy, which a member with the same home does not need.
    pub(super) fn within(target: Target, own: Target, range: Range<usize>) -> Self {
        let is_cut = matches!((target, own), (Target::Shared(target), Target::Shared(own))
            if target.home != own.home && range.end <= target.len);
        Self { target, range: Some(range), is_cut, local: PhantomData }
    }

    #[inline]
    fn visit(&self, mode: Mode, visitor: &mut impl Visitor) {
        let region = |range: &Range<usize>| Region {
            start: range.start,
            len: range.len(),
            runs: 1,
            stride: 0,
        };
        match self.target {
            Target::Local(used) => visitor.visit(Use { mode, ..used }),
            Target::Shared(target) => {
                let read = Intent::Read(self.range.as_ref().filter(|_| self.is_cut).map(region));
                let intent = if mode == Mode::Write { Intent::Write } else { read };
                visitor.visit_unresolved(&Operand { target, intent });
            }
        }
    }

    #[inline]
    fn data<'s, T: ?Sized>(&self, slots: &mut ResolvedSlots<'_>) -> Data<'s, T> {
        match self.target {
            Target::Local(used) => Data::of(used),
            Target::Shared(_) => Data::new(slots.take_next()),
        }
    }
}

impl<L> Clone for MemberAccess<L> {
    fn clone(&self) -> Self {
        Self { range: self.range.clone(), ..*self }
    }
}

impl<L> fmt::Debug for MemberAccess<L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemberAccess").finish_non_exhaustive()
    }
}

/// A local access to a member. It is public only to be named by a sealed trait.
pub trait OfMember<'s>: Access<'s> + Clone {
    const WRITES: bool;
    type Value: ?Sized;

    fn of(data: Data<'s, Self::Value>, range: Option<Range<usize>>) -> Self;
}

// A grid's handles have shown their type to be `Send` and `Sync`.
impl<'s, T: ?Sized + 's> OfMember<'s> for Read<'s, T> {
    const WRITES: bool = false;
    type Value = T;

    #[inline(always)]
    fn of(data: Data<'s, T>, _: Option<Range<usize>>) -> Self {
        Self(data)
    }
}

impl<'s, T: ?Sized + 's> OfMember<'s> for Write<'s, T> {
    const WRITES: bool = true;
    type Value = T;

    #[inline(always)]
    fn of(data: Data<'s, T>, _: Option<Range<usize>>) -> Self {
        Self(data)
    }
}

impl<'s, T: 's> OfMember<'s> for ReadWithin<'s, T> {
    const WRITES: bool = false;
    type Value = [T];

    #[inline(always)]
    fn of(data: Data<'s, [T]>, range: Option<Range<usize>>) -> Self {
        Self { read: Read(data), range }
    }
}

impl<'s, L: OfMember<'s>> AccessList for MemberAccess<Branded<'s, L>> {
    #[inline]
    fn each_access(&self, visitor: &mut impl Visitor) {
        self.visit(if L::WRITES { Mode::Write } else { Mode::Read }, visitor);
    }
}

impl<'s, L: OfMember<'s>> SharedAccess<'s> for MemberAccess<Branded<'s, L>> {
    type Local = L;

    #[inline]
    fn localise(self, slots: &mut ResolvedSlots<'_>) -> L {
        L::of(self.data(slots), self.range.filter(|_| !self.is_cut))
    }
}

pub(super) type Branded<'s, L> = (&'s (), L);

/// A read that gives the body a range of a slice, or else all of it. It is public only to be named by a sealed trait.
pub struct ReadWithin<'s, T> {
    read: Read<'s, [T]>,
    range: Option<Range<usize>>,
}

impl<T> AccessList for ReadWithin<'_, T> {
    #[inline(always)]
    fn each_access(&self, visitor: &mut impl Visitor) {
        self.read.each_access(visitor);
    }
}

impl<'t, T> Lend<'t> for ReadWithin<'_, T> {
    type View = &'t [T];

    #[inline]
    unsafe fn view(&'t self, worker: WorkerId) -> &'t [T] {
        // SAFETY: V1 is the caller's promise.
        let all = unsafe { self.read.view(worker) };
        let Some(range) = &self.range else { return all };
        all.get(range.clone()).unwrap_or_else(|| {
            panic!("a projection's range {range:?} reaches beyond a member of {} values", all.len())
        })
    }
}

impl<'s, T: 's> Access<'s> for ReadWithin<'s, T> {}

impl<T> Clone for ReadWithin<'_, T> {
    fn clone(&self) -> Self {
        Self { read: self.read, range: self.range.clone() }
    }
}

impl<T> fmt::Debug for ReadWithin<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReadWithin").field("range", &self.range).finish_non_exhaustive()
    }
}
