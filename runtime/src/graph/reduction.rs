//! Declares a reduction, and gives the accesses that contribute to it.
//!
//! R3. Each copy slot points to its reduction's copies, as a `dyn Contribute<T>` for the target's `T`.
//!     The first owns them, and is retired together with the others.

use std::any::TypeId;
use std::borrow::BorrowMut;
use std::cell::Cell;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use neardag_topology::WorkerId;

use super::access::{Access, Binder, Lend};
use super::copies::{Contribute, WorkerCopies};
use super::handle::Data;
use super::merge;
use super::operator::Reducible;
use super::reduction_state::{Identity, Merge, ReductionPtr, ReductionState};
use super::relations::{self, Traits};
use super::state::Graph;
use crate::kernel::access::{AccessList, Mode, Use, Visitor};
use crate::kernel::slot::{AnyPointer, Contents, SlotPtr};
use crate::memory::contents::{self, Adopted};
use crate::support::arena::Stable;
use crate::support::boxed::Boxed;
use crate::support::source_line::SourceLine;

/// The most copies of a deterministic reduction.
pub const MOST_LANES: usize = 1 << 16;

/// How many copies a deterministic reduction has; or zero for a copy per worker.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Lanes(u32);

impl Lanes {
    pub(crate) const PER_WORKER: Self = Self(0);

    /// # Panics
    /// Unless `count` is from 1 to 65,536.
    #[track_caller]
    pub(crate) fn of(count: usize) -> Self {
        assert!((1..=MOST_LANES).contains(&count), "lanes must be 1 to {MOST_LANES}, not {count}");
        Self(count as u32)
    }
}

/// Declares a reduction into `target`. If the functions capture nothing, and the target has a
/// reduction with the same ones, that one serves again.
///
/// # Safety
/// The scope of `graph` must end within `'s`.
#[track_caller]
pub(crate) unsafe fn declare<'s, T, P, I, M>(
    graph: &Graph,
    target: Data<'s, T>,
    lanes: Lanes,
    identity: I,
    merge: M,
) -> Reduction<'s, T>
where
    T: ?Sized + Send + 's,
    P: BorrowMut<T> + Send + 's,
    I: Fn() -> P + Send + Sync + 's,
    M: Fn(&mut T, &T) + Send + Sync + 's,
{
    let target = target.used(Mode::Write);
    let functions = stateless_functions::<I, M>();
    if let Some(known) = functions.and_then(|functions| find(target, functions, lanes)) {
        if known.deterministic {
            // The result must be that of a new reduction, bit for bit.
            merge::restart(graph, &known);
        }
        return Reduction::of(known.copy_slots[0], lanes);
    }
    // SAFETY: the caller's promise; the handle shows the target to be a `T`.
    let state = unsafe { add(graph, target, functions, lanes, identity, merge) };
    Reduction::of(state.copy_slots[0], lanes)
}

/// Names a pair of functions, if any two values of their types must do the same.
pub(crate) fn stateless_functions<I, M>() -> Option<TypeId> {
    if size_of::<(I, M)>() == 0 { Some(typeid::of::<(I, M)>()) } else { None }
}

/// The reduction into `target` that has these functions and lanes.
fn find(target: Use, functions: TypeId, Lanes(lanes): Lanes) -> Option<ReductionPtr> {
    if target.is_stale() {
        return None;
    }
    let wanted = Some(Identity { functions, lanes });
    relations::get(target.slot, |own| {
        let mut reusable = own.reductions.iter().take_while(|known| known.identity.is_some());
        reusable.find(|known| known.identity == wanted).cloned()
    })
}

/// # Safety
/// The target must be a `T`, and what the functions borrow must outlive the scope.
#[track_caller]
unsafe fn add<'s, T: ?Sized + Send + 's, P: BorrowMut<T> + Send + 's>(
    graph: &Graph,
    target: Use,
    functions: Option<TypeId>,
    lanes: Lanes,
    identity: impl Fn() -> P + Send + Sync + 's,
    merge: impl Fn(&mut T, &T) + Send + Sync + 's,
) -> ReductionPtr {
    let workers = graph.submitter.services.team.machine.worker_numbers();
    let copy_count = if lanes == Lanes::PER_WORKER { workers } else { lanes.0 as usize };
    let copies = Boxed::new(WorkerCopies::new(copy_count, identity, merge));
    let raw = copies.as_raw();
    let pointer = AnyPointer::new(raw as *mut (dyn Contribute<T> + 's));
    // SAFETY: R3; only lifetimes change, and the scope drops its slots' contents before it ends.
    let (merger, contents) = unsafe {
        let merger = Stable::new(std::mem::transmute::<&dyn Merge, &dyn Merge>(&*raw));
        (merger, contents::erase(Adopted::new(copies, pointer)))
    };
    let copies = ErasedCopies { count: copy_count, pointer, merger, contents };
    add_state(graph, target, functions, lanes, copies)
}

/// Whether some reduction into `target` is deterministic.
pub(crate) fn has_deterministic(target: SlotPtr) -> bool {
    relations::reductions_into(target).iter().any(|reduction| reduction.deterministic)
}

struct ErasedCopies {
    count: usize,
    pointer: AnyPointer,
    merger: Stable<dyn Merge>,
    contents: Box<dyn Contents>,
}

#[track_caller]
fn add_state(
    graph: &Graph,
    target: Use,
    functions: Option<TypeId>,
    Lanes(lanes): Lanes,
    copies: ErasedCopies,
) -> ReductionPtr {
    let state = Arc::new(ReductionState {
        target,
        copy_slots: (0..lanes.max(1)).map(|_| graph.new_slot(0)).collect(),
        deterministic: lanes > 0,
        identity: functions.map(|functions| Identity { functions, lanes }),
        location: SourceLine::caller(),
        copy_count: copies.count,
        copies: copies.merger,
        next_slot: Cell::new(0),
        reserved: Cell::default(),
        is_open: Cell::new(false),
        section: Cell::new(0),
        newest_contributor: Cell::new(0),
        is_recorded: Cell::new(false),
        is_listed_as_open: Cell::new(false),
        is_listed_as_direct: Cell::new(false),
    });
    for &slot in &state.copy_slots {
        // SAFETY: D2, as no task names the slot; R3 gives D3.
        unsafe { slot.point_to(copies.pointer) };
        relations::update(slot, |relations| relations.copy_of = Some(Arc::clone(&state)));
        relations::add_traits(slot, Traits::COPY | Traits::CLOSED);
    }
    // SAFETY: D2, as no task names the slot.
    unsafe { *state.copy_slots[0].contents() = Some(copies.contents) };
    // A stale handle's slot may be another datum's. Its reduction is refused when it is used.
    if !target.is_stale() {
        relations::update(target.slot, |own| match functions {
            Some(_) => own.reductions.push_front(Arc::clone(&state)),
            None => own.reductions.push_back(Arc::clone(&state)),
        });
        relations::add_traits(target.slot, Traits::TARGET);
    }
    state
}

/// An operator and a target's type, with both erased.
pub(crate) struct Recipe {
    pub(crate) operator: fn() -> TypeId,
    /// Adds the reduction. The target must be of the recipe's type.
    add: unsafe fn(&Graph, Use, Lanes) -> ReductionPtr,
}

impl Recipe {
    pub(crate) const fn of<T: ?Sized + Reducible<O>, O: 'static>() -> &'static Self {
        &Self {
            operator: TypeId::of::<O>,
            add: |graph, target, lanes| {
                let bytes = target.slot.bytes();
                let identity = move || T::empty_partial(bytes);
                // SAFETY: D3 and T3; the caller answers for the type, and the functions borrow nothing.
                unsafe {
                    add(graph, target, Some(TypeId::of::<O>()), lanes, identity, T::accumulate)
                }
            },
        }
    }
}

/// A way of accumulating into a datum, from [`Scope::reduction`](crate::Scope::reduction).
pub struct Reduction<'s, T: ?Sized> {
    /// The first copy slot.
    slot: SlotPtr,
    generation: u32,
    pub(crate) lanes: Lanes,
    invariant: PhantomData<Invariant<'s, T>>,
}

type Invariant<'s, T> = fn(&'s (), *mut T) -> &'s ();

impl<'s, T: ?Sized> Reduction<'s, T> {
    /// `slot` must be the first copy slot of a reduction into a `T`, which has these `lanes`.
    #[inline]
    pub(crate) fn of(slot: SlotPtr, lanes: Lanes) -> Self {
        Self { slot, generation: slot.dependencies.generation(), lanes, invariant: PhantomData }
    }

    /// A handle that is stale from the start, for a target that the scope cannot have.
    pub(crate) fn refused(target: Data<'s, T>) -> Self {
        // No slot reaches this generation. A lane has to be chosen, so the access is never direct.
        Self {
            slot: target.slot(),
            generation: u32::MAX - 1,
            lanes: Lanes(1),
            invariant: PhantomData,
        }
    }

    /// A write of the first copy slot.
    pub(crate) fn used(self) -> Use {
        Use { slot: self.slot, generation: self.generation, mode: Mode::Write }
    }

    /// An access that gives the body `&mut T`: a private copy to add its share to, which may
    /// already hold other tasks' shares.
    #[inline]
    pub fn reduce(self) -> Reduce<'s, T> {
        let Self { slot, generation, lanes, invariant } = self;
        let copy = if lanes == Lanes::PER_WORKER { CopyOf::Worker } else { CopyOf::NextLane };
        Reduce { slot, generation, copy, invariant }
    }
}

impl<'s, T: ?Sized> Data<'s, T> {
    /// An access that gives the body `&mut T`: a private copy to add its share to, as `operator`
    /// would. Consecutive contributors run at the same time, and their shares are merged into the
    /// datum when that is next used.
    ///
    /// ```
    /// use neardag::{Max, Sum};
    ///
    /// let mut total = 0;
    /// let mut largest = 0;
    /// neardag::Runtime::new()?.scope(|s| {
    ///     let total = s.lend(&mut total);
    ///     let largest = s.lend(&mut largest);
    ///     for i in 1..=10 {
    ///         s.submit((total.reduce(Sum), largest.reduce(Max)), move |(total, largest)| {
    ///             *total += i;
    ///             *largest = i.max(*largest);
    ///         });
    ///     }
    /// })?;
    /// assert_eq!((total, largest), (55, 10));
    /// # Ok::<(), neardag::Error>(())
    /// ```
    #[inline]
    pub fn reduce<O: 'static>(self, _operator: O) -> Reduce<'s, T>
    where
        T: Reducible<O>,
    {
        Reduce::by(self, Recipe::of::<T, O>(), Lanes::PER_WORKER)
    }

    /// As [`reduce`](Self::reduce), with the same result, bit for bit, on any number of workers; see
    /// [`Scope::deterministic_reduction`](crate::Scope::deterministic_reduction).
    ///
    /// # Panics
    /// Unless `lanes` is from 1 to 65,536.
    #[inline]
    #[track_caller]
    pub fn reduce_in_lanes<O: 'static>(self, _operator: O, lanes: usize) -> Reduce<'s, T>
    where
        T: Reducible<O>,
    {
        Reduce::by(self, Recipe::of::<T, O>(), Lanes::of(lanes))
    }
}

/// Which private copy an access gets. The last two become one of the first two when its task is submitted.
#[derive(Clone, Copy)]
enum CopyOf {
    Worker,
    Lane(u32),
    /// The access names the first copy slot of a deterministic reduction.
    NextLane,
    /// The access names the target.
    Operator(&'static Recipe, Lanes),
}

/// Access to a private copy, from [`Data::reduce`] or [`Reduction::reduce`].
pub struct Reduce<'s, T: ?Sized> {
    slot: SlotPtr,
    generation: u32,
    copy: CopyOf,
    invariant: PhantomData<Invariant<'s, T>>,
}

impl<'s, T: ?Sized> Reduce<'s, T> {
    /// `recipe` must be for `T`.
    #[inline]
    pub(crate) fn by(target: Data<'s, T>, recipe: &'static Recipe, lanes: Lanes) -> Self {
        let Use { slot, generation, .. } = target.used(Mode::Write);
        Self { slot, generation, copy: CopyOf::Operator(recipe, lanes), invariant: PhantomData }
    }
}

/// Finds the copy for an access that has none yet. The result is `None` if the access is stale, and
/// so is going to be refused.
///
/// # Safety
/// An operator's recipe must be for the type of the datum that is `named`.
#[inline(never)]
unsafe fn choose_copy(graph: &Graph, named: Use, copy: CopyOf) -> Option<(SlotPtr, CopyOf)> {
    if named.is_stale() {
        return None;
    }
    let CopyOf::Operator(recipe, lanes) = copy else {
        return relations::get(named.slot, |own| own.copy_of.as_deref().map(next_copy));
    };
    let wanted = Some(Identity { functions: (recipe.operator)(), lanes: lanes.0 });
    // Most data have one reduction, which is then found without touching a reference count.
    let newest = relations::get(named.slot, |own| {
        own.reductions
            .front()
            .filter(|known| known.identity == wanted)
            .map(|known| next_copy(known))
    });
    newest.or_else(|| {
        let known = find(named, (recipe.operator)(), lanes);
        // SAFETY: the caller's promise.
        let state = known.unwrap_or_else(|| unsafe { (recipe.add)(graph, named, lanes) });
        Some(next_copy(&state))
    })
}

#[inline]
fn next_copy(state: &ReductionState) -> (SlotPtr, CopyOf) {
    if !state.deterministic {
        return (state.copy_slots[0], CopyOf::Worker);
    }
    let lane = state.next_slot.get();
    state.next_slot.set(if lane + 1 == state.copy_slots.len() { 0 } else { lane + 1 });
    (state.copy_slots[lane], CopyOf::Lane(lane as u32))
}

/// The copy slot and the lane for the next access to the deterministic reduction whose first copy slot is
/// `named`; or `None` if that is stale.
pub(crate) fn next_lane(graph: &Graph, named: Use) -> Option<(SlotPtr, u32)> {
    // SAFETY: R3; `NextLane` has no operator, and so no recipe whose type could be wrong.
    match unsafe { choose_copy(graph, named, CopyOf::NextLane) }? {
        (slot, CopyOf::Lane(lane)) => Some((slot, lane)),
        _ => None,
    }
}

/// The private copy of a worker or a lane.
///
/// # Safety
/// `slot` must be a copy slot of a reduction into a `T` (R3), and the copy must be the caller's (R1, R2).
#[inline(always)]
pub(crate) unsafe fn private_copy<T: ?Sized>(slot: SlotPtr, index: usize) -> *mut T {
    // SAFETY: the caller's promise.
    unsafe { (*slot.pointer::<dyn Contribute<T>>()).copy(index) }
}

/// Gives back the lane that an access has been bound to, since no task is going to have that access.
pub(super) fn unbind_lane(copy: SlotPtr) {
    if let Some(state) = relations::copy_of(copy) {
        state.next_slot.update(|next| next.checked_sub(1).unwrap_or(state.copy_slots.len() - 1));
    }
}

impl<T: ?Sized> AccessList for Reduce<'_, T> {
    #[inline(always)]
    fn each_access(&self, visitor: &mut impl Visitor) {
        let mode = match self.copy {
            CopyOf::Worker => Mode::Reduce,
            CopyOf::Lane(_) | CopyOf::NextLane => Mode::ReduceInOrder,
            CopyOf::Operator(..) => Mode::Write,
        };
        visitor.visit(Use { slot: self.slot, generation: self.generation, mode });
    }
}

impl<'t, T: ?Sized> Lend<'t> for Reduce<'_, T> {
    type View = &'t mut T;

    #[inline]
    unsafe fn view(&'t self, worker: WorkerId) -> &'t mut T {
        let index = match self.copy {
            CopyOf::Worker => worker.0,
            CopyOf::Lane(lane) => lane as usize,
            CopyOf::NextLane | CopyOf::Operator(..) => unreachable!("a task's accesses are bound"),
        };
        // SAFETY: V1 and R3, with R1 or R2.
        unsafe { &mut *private_copy(self.slot, index) }
    }
}

impl<'s, T: ?Sized + 's> Access<'s> for Reduce<'s, T> {
    #[inline(always)]
    fn bind(&mut self, Binder(graph): Binder<'_>) {
        if matches!(self.copy, CopyOf::Worker | CopyOf::Lane(_)) {
            return;
        }
        let named = Use { slot: self.slot, generation: self.generation, mode: Mode::Write };
        // SAFETY: R3; `by` was given a recipe for `T`.
        if let Some((slot, copy)) = unsafe { choose_copy(graph, named, self.copy) } {
            self.slot = slot;
            self.generation = slot.dependencies.generation();
            self.copy = copy;
        }
    }
}

macro_rules! impl_handle {
    ($($name:ident)*) => {$(
        impl<T: ?Sized> Clone for $name<'_, T> {
            fn clone(&self) -> Self {
                *self
            }
        }

        impl<T: ?Sized> Copy for $name<'_, T> {}

        impl<T: ?Sized> fmt::Debug for $name<'_, T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    )*};
}
impl_handle!(Reduction Reduce);
