//! A reduction's private copies, and their merging. R1 and R2 are in `reduction_state`.

use std::borrow::BorrowMut;
use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::sync::Mutex;

use crossbeam_utils::CachePadded;
use neardag_topology::{Crew, Topology, VpId};
use smallvec::SmallVec;

use super::reduction_state::Merge;
use crate::kernel::slot::SlotPtr;
use crate::support::sanitizer;
use crate::support::sync::lock;
use crate::workers::join::join_here;

/// Copies from this size on are merged in parallel: a merge then takes longer than a steal.
const PARALLEL_MERGE_BYTES: u64 = 64 << 10;

/// The part of a reduction that a contributor needs.
pub(super) trait Contribute<T: ?Sized>: Sync {
    /// # Safety
    /// The copy must be the caller's alone (R1, R2).
    unsafe fn copy(&self, index: usize) -> *mut T;
}

pub(super) struct WorkerCopies<T: ?Sized, P, I, M> {
    cells: Box<[CachePadded<UnsafeCell<Option<P>>>]>,
    identity: I,
    merge: M,
    target: PhantomData<fn(&mut T)>,
}

// SAFETY: R1 and R2 give each copy one user at a time.
unsafe impl<T: ?Sized, P: Send, I: Sync, M: Sync> Sync for WorkerCopies<T, P, I, M> {}

impl<T: ?Sized, P, I, M> WorkerCopies<T, P, I, M>
where
    P: BorrowMut<T> + Send,
    I: Fn() -> P + Send + Sync,
    M: Fn(&mut T, &T) + Send + Sync,
{
    pub(super) fn new(count: usize, identity: I, merge: M) -> Self {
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
        let workers = crew.workers_in(vp);
        let children = &crew.topology().vp(vp).children;
        if workers.len() <= 1 || children.is_empty() {
            return self.fold_cells(&cells[workers], parallel);
        }
        self.fold(children, parallel, &|&child| self.fold_vp(cells, crew, child, parallel))
    }
}

impl<T: ?Sized, P, I, M> Merge for WorkerCopies<T, P, I, M>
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
        if let Some(total) = total {
            // SAFETY: D3, and the caller's promise.
            (self.merge)(unsafe { &mut *target.pointer() }, total.borrow());
        }
    }
}

impl<T: ?Sized, P, I, M> Contribute<T> for WorkerCopies<T, P, I, M>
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
