//! Declares a reduction, and gives the accesses that contribute to it.

use std::borrow::BorrowMut;
use std::cell::Cell;
use std::fmt;
use std::marker::PhantomData;
use std::panic::Location;

use neardag_topology::WorkerId;

use super::access::{Access, Lend};
use super::copies::{Contribute, WorkerCopies};
use super::handle::Data;
use super::reduction_state::{Merge, ReductionPtr, ReductionState};
use super::relations::{self, Traits};
use super::state::Graph;
use crate::kernel::access::{AccessList, Mode, Use, Visitor};
use crate::kernel::slot::SlotPtr;
use crate::support::arena::Stable;

/// Declares a reduction into `target`: a deterministic one if it is given a number of `lanes`.
///
/// # Safety
/// The scope of `graph` must end within `'s`.
#[track_caller]
pub(crate) unsafe fn declare<'s, T: ?Sized + Send + 's, P: BorrowMut<T> + Send + 's>(
    graph: &Graph,
    target: Data<'s, T>,
    lanes: Option<usize>,
    identity: impl Fn() -> P + Send + Sync + 's,
    merge: impl Fn(&mut T, &T) + Send + Sync + 's,
) -> Reduction<'s, T> {
    let copy_count = lanes.unwrap_or(graph.submitter.services.team.size());
    // SAFETY: the caller's promise.
    let copies = unsafe { graph.hold(WorkerCopies::new(copy_count, identity, merge)) };
    // SAFETY: A1; only the lifetime changes, and the scope keeps the copies until it has run all its tasks.
    let erased =
        unsafe { Stable::new(std::mem::transmute::<&dyn Merge, &dyn Merge>(&*copies.for_tasks())) };
    Reduction {
        state: add_state(graph, target.used(Mode::Write), lanes, copy_count, erased),
        copies: copies.map(|copies| copies as &(dyn Contribute<T> + 's)).for_tasks(),
        submitter: PhantomData,
    }
}

#[track_caller]
fn add_state(
    graph: &Graph,
    target: Use,
    lanes: Option<usize>,
    copy_count: usize,
    copies: Stable<dyn Merge>,
) -> ReductionPtr {
    let state = graph.reductions.states.add(ReductionState {
        target,
        copy_slots: (0..lanes.unwrap_or(1)).map(|_| graph.slots.never_used()).collect(),
        deterministic: lanes.is_some(),
        location: Location::caller(),
        copy_count,
        copies,
        next_slot: Cell::new(0),
        reserved: Cell::default(),
        is_open: Cell::new(false),
        section: Cell::new(0),
        newest_contributor: Cell::new(0),
        is_recorded: Cell::new(false),
        is_listed_as_direct: Cell::new(false),
    });
    for &slot in &state.copy_slots {
        relations::update(slot, |relations| relations.copy_of = Some(state));
        relations::add_traits(slot, Traits::COPY | Traits::CLOSED);
    }
    graph.reductions.all.borrow_mut().push(state);
    state
}

/// A way of accumulating into a datum, from [`Scope::reduction`](crate::Scope::reduction).
pub struct Reduction<'s, T: ?Sized> {
    state: ReductionPtr,
    copies: Stable<dyn Contribute<T> + 's>,
    /// Invariant in `'s`, and tied to the submitter's thread.
    submitter: PhantomData<*mut &'s ()>,
}

impl<'s, T: ?Sized> Reduction<'s, T> {
    /// An access that gives the body `&mut T`: a private copy to add its share to, which may
    /// already hold other tasks' shares.
    #[inline]
    pub fn reduce(self) -> Reduce<'s, T> {
        let index = self.state.next_slot.get();
        let slots = &self.state.copy_slots;
        self.state.next_slot.set(if index + 1 == slots.len() { 0 } else { index + 1 });
        Reduce {
            slot: slots[index],
            lane: self.state.deterministic.then_some(index as u32),
            copies: self.copies,
            invariant: PhantomData,
        }
    }
}

impl<T: ?Sized> Clone for Reduction<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: ?Sized> Copy for Reduction<'_, T> {}

impl<T: ?Sized> fmt::Debug for Reduction<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reduction").field("copies", &self.state.copy_count).finish_non_exhaustive()
    }
}

/// Access to a private copy, from [`Reduction::reduce`].
pub struct Reduce<'s, T: ?Sized> {
    slot: SlotPtr,
    lane: Option<u32>,
    copies: Stable<dyn Contribute<T> + 's>,
    invariant: PhantomData<fn(&'s ()) -> &'s ()>,
}

impl<T: ?Sized> AccessList for Reduce<'_, T> {
    #[inline(always)]
    fn each_access(&self, visitor: &mut impl Visitor) {
        let mode = if self.lane.is_some() { Mode::ReduceInOrder } else { Mode::Reduce };
        visitor.visit(Use { slot: self.slot, generation: 0, mode });
    }
}

impl<'t, T: ?Sized> Lend<'t> for Reduce<'_, T> {
    type View = &'t mut T;

    unsafe fn view(&'t self, worker: WorkerId) -> &'t mut T {
        // SAFETY: V1, with R1 or R2.
        unsafe { &mut *self.copies.copy(self.lane.map_or(worker.0, |lane| lane as usize)) }
    }
}

impl<'s, T: ?Sized + 's> Access<'s> for Reduce<'s, T> {}

impl<T: ?Sized> fmt::Debug for Reduce<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reduce").field("lane", &self.lane).finish_non_exhaustive()
    }
}
