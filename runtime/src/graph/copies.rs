//! A reduction's private copies, and their merging. R1 and R2 are in `reduction_state`.

use std::borrow::BorrowMut;
use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::Range;

use neardag_topology::{Crew, Topology, VpId};
use smallvec::SmallVec;

use super::reduction_state::Merge;
use crate::kernel::slot::SlotPtr;
use crate::support::sanitizer;
use crate::support::sparse::Sparse;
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
    /// Only the cells of those who contribute are made, and only those of the last round are merged.
    cells: Sparse<UnsafeCell<Option<P>>>,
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
        Self { cells: Sparse::new(count), identity, merge, target: PhantomData }
    }

    /// Merges what `left` and `right` give.
    fn combine(
        &self,
        parallel: bool,
        left: impl FnOnce() -> Option<P> + Send,
        right: impl FnOnce() -> Option<P> + Send,
    ) -> Option<P> {
        match if parallel { join_here(left, right) } else { (left(), right()) } {
            (Some(mut left), Some(right)) => {
                (self.merge)(left.borrow_mut(), right.borrow());
                Some(left)
            }
            (left, right) => left.or(right),
        }
    }

    /// Merges `copies`, which are among `indices`, by halving those. Which copies meet therefore
    /// depends on their indices alone.
    fn fold(&self, copies: &mut [Taken<P>], indices: Range<usize>, parallel: bool) -> Option<P> {
        if copies.len() <= 1 {
            return copies.first_mut()?.copy.take();
        }
        let middle = indices.start + indices.len() / 2;
        let (left, right) = split_at_index(copies, middle);
        self.combine(
            parallel && !left.is_empty() && !right.is_empty(),
            || self.fold(left, indices.start..middle, parallel),
            || self.fold(right, middle..indices.end, parallel),
        )
    }

    /// Merges the `copies` of the workers in the neighbours `vps`: inside each of those, and then across them.
    fn fold_vps(
        &self,
        copies: &mut [Taken<P>],
        crew: &Crew,
        vps: &[VpId],
        parallel: bool,
    ) -> Option<P> {
        if copies.len() <= 1 {
            return copies.first_mut()?.copy.take();
        }
        if let &[only] = vps {
            return match &crew.topology().vp(only).children[..] {
                [] => {
                    self.fold(copies, copies[0].index..copies[copies.len() - 1].index + 1, parallel)
                }
                children => self.fold_vps(copies, crew, children, parallel),
            };
        }
        let (left_vps, right_vps) = vps.split_at(vps.len() / 2);
        let (left, right) = split_at_index(copies, crew.workers_in(right_vps[0]).start);
        self.combine(
            parallel && !left.is_empty() && !right.is_empty(),
            || self.fold_vps(left, crew, left_vps, parallel),
            || self.fold_vps(right, crew, right_vps, parallel),
        )
    }
}

/// A copy that is being merged.
struct Taken<P> {
    index: usize,
    copy: Option<P>,
}

/// Divides `copies`, which are in order, into those below `index` and the rest.
fn split_at_index<P>(copies: &mut [Taken<P>], index: usize) -> (&mut [Taken<P>], &mut [Taken<P>]) {
    copies.split_at_mut(copies.partition_point(|taken| taken.index < index))
}

impl<T: ?Sized, P, I, M> Merge for WorkerCopies<T, P, I, M>
where
    P: BorrowMut<T> + Send,
    I: Fn() -> P + Send + Sync,
    M: Fn(&mut T, &T) + Send + Sync,
{
    unsafe fn merge(&self, target: Option<SlotPtr>, crew: Option<&Crew>) {
        // All are taken out first, so that none is left for the next merge if this one panics.
        let mut copies = SmallVec::<[_; 8]>::new();
        self.cells.drain_used(&mut |index, cell| {
            // SAFETY: R1 and R2; the caller promises that no other task is using the copies.
            copies.push(Taken { index, copy: unsafe { (*cell.get()).take() } });
        });
        let Some(target) = target else { return };
        // ThreadSanitizer is not told of joins.
        let parallel = target.bytes() >= PARALLEL_MERGE_BYTES && !sanitizer::is_present();
        let total = match crew {
            Some(crew) => self.fold_vps(&mut copies, crew, &[Topology::MACHINE], parallel),
            None => self.fold(&mut copies, 0..self.cells.len(), parallel),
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
        let cell = self.cells.use_at(index);
        // SAFETY: R1 or R2 makes this copy the caller's alone.
        unsafe { &mut *cell.get() }.get_or_insert_with(&self.identity).borrow_mut()
    }
}
