//! Reducing access: private copies of a datum, and their merging.
//!
//! A reduction has slots of its own, its *lanes*, which stand for its copies. A contributing task
//! uses a lane and not the target, so it does not wait for the target's writer. The merging task
//! writes every lane and the target.
//!
//! R1. An unordered reduction has one lane, which contributors share, and a copy per worker. A
//!     worker runs one of a scope's tasks at a time, so its copy is that task's alone.
//! R2. A deterministic reduction has a copy per lane, and contributors write their lane.

use std::borrow::BorrowMut;
use std::cell::{Cell, UnsafeCell};
use std::fmt;
use std::marker::PhantomData;
use std::sync::Mutex;

use crossbeam_utils::CachePadded;
use neardag_topology::{Crew, Topology, VpId, WorkerId};
use smallvec::SmallVec;

use super::access::{Access, Lend, sealed::Uses};
use super::slot::{Mode, SlotPtr, Use};
use crate::arena::Stable;
use crate::scope::held::Held;
use crate::support::sanitizer;
use crate::sync::lock;
use crate::worker::join::join_here;

pub(crate) type ReductionPtr = Stable<ReductionState>;

/// Copies from this size on are merged in parallel: a merge then takes longer than a steal.
const PARALLEL_MERGE_BYTES: u64 = 64 << 10;

/// A reduction, without its types.
pub(crate) struct ReductionState {
    /// A write of the datum that the copies are merged into.
    pub(crate) target: Use,
    pub(crate) lanes: Vec<SlotPtr>,
    pub(crate) deterministic: bool,
    /// Where it was declared.
    pub(crate) location: &'static std::panic::Location<'static>,
    pub(crate) copy_count: usize,
    pub(crate) copies: Stable<dyn Merge>,
    /// The submitter's alone (D1), like the cells below: how many accesses have been made.
    pub(crate) accesses: Cell<usize>,
    /// How many copies, and how many bytes, are reserved in the budget since the last merge.
    pub(crate) reserved: Cell<(usize, u64)>,
    /// Whether contributions await a merge.
    pub(crate) open: Cell<bool>,
    /// Which section made those contributions, or zero; and the newest one's serial number.
    pub(crate) contributors: Cell<(u64, u64)>,
    /// Whether a recording has reserved all the copies for good.
    pub(crate) recorded: Cell<bool>,
}

// SAFETY: D1 for the cells; the rest is `Sync`.
unsafe impl Sync for ReductionState {}

impl ReductionState {
    /// The accesses of the merging task.
    pub(crate) fn merge_uses(&self) -> impl Iterator<Item = Use> {
        // A lane's slot lasts as long as the scope, so its first generation is its only one.
        let lane = |&slot| Use { slot, generation: 0, mode: Mode::Write };
        self.lanes.iter().map(lane).chain([self.target])
    }

    /// What one more contribution adds to the budget: a copy, until there is one of each.
    pub(crate) fn next_copy_bytes(&self) -> u64 {
        let all_reserved = self.recorded.get() || self.reserved.get().0 == self.copy_count;
        if all_reserved { 0 } else { self.target.slot.bytes() }
    }

    /// Merges the copies into the target.
    ///
    /// # Safety
    /// The caller must be a task that holds [`merge_uses`](Self::merge_uses).
    pub(crate) unsafe fn merge(&self, crew: &Crew) {
        // SAFETY: the caller's promise.
        unsafe { self.copies.merge(Some(self.target.slot), (!self.deterministic).then_some(crew)) };
    }
}

pub(crate) trait Merge: Send + Sync {
    /// Empties every copy, into `target` if there is one, along the tree of `crew` or else in a fixed order.
    ///
    /// # Safety
    /// No other task may be using the copies or the target.
    unsafe fn merge(&self, target: Option<SlotPtr>, crew: Option<&Crew>);
}

/// The part of a reduction that a contributor needs.
trait Contribute<T: ?Sized>: Sync {
    /// # Safety
    /// The copy must be the caller's alone (R1, R2).
    unsafe fn copy(&self, index: usize) -> *mut T;
}

pub(crate) struct Copies<T: ?Sized, P, I, M> {
    cells: Box<[CachePadded<UnsafeCell<Option<P>>>]>,
    identity: I,
    merge: M,
    target: PhantomData<fn(&mut T)>,
}

// SAFETY: R1 and R2 give each copy one user at a time.
unsafe impl<T: ?Sized, P: Send, I: Sync, M: Sync> Sync for Copies<T, P, I, M> {}

impl<T: ?Sized, P, I, M> Copies<T, P, I, M>
where
    P: BorrowMut<T> + Send,
    I: Fn() -> P + Send + Sync,
    M: Fn(&mut T, &T) + Send + Sync,
{
    pub(crate) fn new(count: usize, identity: I, merge: M) -> Self {
        let cells = (0..count).map(|_| CachePadded::new(UnsafeCell::new(None))).collect();
        Self { cells, identity, merge, target: PhantomData }
    }

    /// Merges what `leaf` gives for each of `items`, pairwise.
    fn fold<X: Sync>(
        &self,
        items: &[X],
        parallel: bool,
        leaf: &(impl Fn(&X) -> Option<P> + Sync),
    ) -> Option<P> {
        let (left, right) = match items {
            [] => return None,
            [only] => return leaf(only),
            _ => items.split_at(items.len() / 2),
        };
        let left = || self.fold(left, parallel, leaf);
        let right = || self.fold(right, parallel, leaf);
        match if parallel { join_here(left, right) } else { (left(), right()) } {
            (Some(mut left), Some(right)) => {
                (self.merge)(left.borrow_mut(), right.borrow());
                Some(left)
            }
            (left, right) => left.or(right),
        }
    }

    fn fold_cells(&self, cells: &[Mutex<Option<P>>], parallel: bool) -> Option<P> {
        self.fold(cells, parallel, &|cell| lock(cell).take())
    }

    /// Merges the copies inside each child of `vp` before it merges across them.
    fn fold_vp(
        &self,
        cells: &[Mutex<Option<P>>],
        crew: &Crew,
        vp: VpId,
        parallel: bool,
    ) -> Option<P> {
        let (workers, children) = (crew.workers_in(vp), &crew.topology().vp(vp).children);
        if workers.len() <= 1 || children.is_empty() {
            return self.fold_cells(&cells[workers], parallel);
        }
        self.fold(children, parallel, &|&child| self.fold_vp(cells, crew, child, parallel))
    }
}

impl<T: ?Sized, P, I, M> Merge for Copies<T, P, I, M>
where
    P: BorrowMut<T> + Send,
    I: Fn() -> P + Send + Sync,
    M: Fn(&mut T, &T) + Send + Sync,
{
    unsafe fn merge(&self, target: Option<SlotPtr>, crew: Option<&Crew>) {
        // All are taken out first, so that none is left for the next merge if this one panics.
        // SAFETY: the caller's promise.
        let cells = self.cells.iter().map(|cell| Mutex::new(unsafe { (*cell.get()).take() }));
        let cells: SmallVec<[_; 16]> = cells.collect();
        let Some(target) = target else { return };
        // ThreadSanitizer is not told of joins.
        let parallel = target.bytes() >= PARALLEL_MERGE_BYTES && !sanitizer::is_present();
        let total = match crew {
            Some(crew) => self.fold_vp(&cells, crew, Topology::MACHINE, parallel),
            None => self.fold_cells(&cells, parallel),
        };
        // SAFETY: D3, and the caller's promise.
        total.inspect(|total| (self.merge)(unsafe { &mut *target.pointer() }, (*total).borrow()));
    }
}

impl<T: ?Sized, P, I, M> Contribute<T> for Copies<T, P, I, M>
where
    P: BorrowMut<T> + Send,
    I: Fn() -> P + Sync,
    M: Sync,
{
    unsafe fn copy(&self, index: usize) -> *mut T {
        // SAFETY: the caller's promise.
        unsafe { &mut *self.cells[index].get() }.get_or_insert_with(&self.identity).borrow_mut()
    }
}

/// A way of accumulating into a datum, from [`Scope::reduction`](crate::Scope::reduction).
pub struct Reduction<'s, T: ?Sized> {
    state: ReductionPtr,
    copies: Stable<dyn Contribute<T> + 's>,
    /// Invariant in `'s`, and tied to the submitter's thread.
    submitter: PhantomData<*mut &'s ()>,
}

impl<'s, T: ?Sized> Reduction<'s, T> {
    pub(crate) fn new<P, I, M>(state: ReductionPtr, copies: Held<Copies<T, P, I, M>>) -> Self
    where
        Copies<T, P, I, M>: 's,
        P: BorrowMut<T> + Send,
        I: Fn() -> P + Sync,
        M: Sync,
    {
        let copies = copies.map(|copies| copies as &(dyn Contribute<T> + 's)).for_tasks();
        Self { state, copies, submitter: PhantomData }
    }

    /// An access that gives the body `&mut T`: a private copy to add its share to, which may
    /// already hold other tasks' shares.
    pub fn reduce(self) -> Reduce<'s, T> {
        let turn = self.state.accesses.replace(self.state.accesses.get().wrapping_add(1));
        let lane = turn % self.state.lanes.len();
        Reduce {
            slot: self.state.lanes[lane],
            lane: self.state.deterministic.then_some(lane as u32),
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

impl<T: ?Sized> Uses for Reduce<'_, T> {
    fn each_use(&self, visit: &mut impl FnMut(Use)) {
        let mode = if self.lane.is_some() { Mode::Lane } else { Mode::Share };
        visit(Use { slot: self.slot, generation: 0, mode });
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
