//! Declares reductions, and submits their merges when the target is next needed.

use std::borrow::BorrowMut;
use std::cell::Cell;

use super::Scope;
use super::graph::Graph;
use super::shared::Refund;
use crate::arena::Stable;
use crate::data::family;
use crate::data::reduction::{Copies, Merge, ReductionPtr, ReductionState};
use crate::data::slot::{Mode, Slot, SlotPtr, Use};
use crate::task::block::flag;
use crate::{Data, Reduction};

/// The most copies of a deterministic reduction.
const MOST_LANES: usize = 1 << 16;

impl<'s> Scope<'s, '_> {
    /// Declares how tasks can accumulate into `target` at the same time.
    ///
    /// Each worker adds to a private copy, which `identity` makes. When the target is next used,
    /// or the scope ends, `merge(into, from)` combines the copies, nearest first, and adds the
    /// total to the target. It must be associative and commutative. A copy is a `T` or, for a
    /// slice, a `Vec`; it counts against the budget at the target's size.
    ///
    /// The declaration lasts until the scope ends, and can be used for any number of rounds.
    ///
    /// ```
    /// let rt = neardag::Runtime::new()?;
    /// let mut counts = [0_u32; 4];
    /// rt.scope(|s| {
    ///     let histogram = s.reduction(
    ///         s.lend(&mut counts[..]),
    ///         || vec![0; 4],
    ///         |into, from| into.iter_mut().zip(from).for_each(|(a, b)| *a += b),
    ///     );
    ///     for i in 0..100 {
    ///         s.submit(histogram.reduce(), move |counts| counts[i % 4] += 1);
    ///     }
    /// })?;
    /// assert_eq!(counts, [25; 4]);
    /// # Ok::<(), neardag::Error>(())
    /// ```
    #[track_caller]
    pub fn reduction<T: ?Sized + Send + 's, P: BorrowMut<T> + Send + 's>(
        &'s self,
        target: Data<'s, T>,
        identity: impl Fn() -> P + Send + Sync + 's,
        merge: impl Fn(&mut T, &T) + Send + Sync + 's,
    ) -> Reduction<'s, T> {
        self.declare_reduction(target, None, identity, merge)
    }

    /// As [`reduction`](Self::reduction), but with the same result, bit for bit, on any number of
    /// workers and under any policy.
    ///
    /// Contributions go to `lanes` copies in turn, each in submission order, and the copies are
    /// merged in a fixed order. So at most `lanes` contributors run at once.
    ///
    /// ```
    /// let sum_on = |workers| {
    ///     let mut sum = 0.0_f64;
    ///     neardag::Runtime::builder().workers(workers).build()?.scope(|s| {
    ///         let sum = s.deterministic_reduction(s.lend(&mut sum), 8, || 0.0, |a, b| *a += b);
    ///         for i in 1..1000 {
    ///             s.submit(sum.reduce(), move |sum| *sum += 1.0 / f64::from(i));
    ///         }
    ///     })?;
    ///     Ok::<_, neardag::Error>(sum.to_bits())
    /// };
    /// assert_eq!(sum_on(1)?, sum_on(3)?);
    /// # Ok::<(), neardag::Error>(())
    /// ```
    ///
    /// # Panics
    /// Unless `lanes` is from 1 to 65,536.
    #[track_caller]
    pub fn deterministic_reduction<T: ?Sized + Send + 's, P: BorrowMut<T> + Send + 's>(
        &'s self,
        target: Data<'s, T>,
        lanes: usize,
        identity: impl Fn() -> P + Send + Sync + 's,
        merge: impl Fn(&mut T, &T) + Send + Sync + 's,
    ) -> Reduction<'s, T> {
        assert!((1..=MOST_LANES).contains(&lanes), "lanes must be 1 to {MOST_LANES}, not {lanes}");
        self.declare_reduction(target, Some(lanes), identity, merge)
    }

    #[track_caller]
    fn declare_reduction<T: ?Sized + Send + 's, P: BorrowMut<T> + Send + 's>(
        &'s self,
        target: Data<'s, T>,
        lanes: Option<usize>,
        identity: impl Fn() -> P + Send + Sync + 's,
        merge: impl Fn(&mut T, &T) + Send + Sync + 's,
    ) -> Reduction<'s, T> {
        let graph = self.graph;
        let copy_count = lanes.unwrap_or(self.workers());
        let copies = self.hold(Copies::new(copy_count, identity, merge));
        let state = graph.reduction_states.add(ReductionState {
            target: target.used(Mode::Write),
            lanes: (0..lanes.unwrap_or(1)).map(|_| graph.slots.add(Slot::new())).collect(),
            deterministic: lanes.is_some(),
            copy_count,
            // SAFETY: A1; the scope keeps the copies until it has run all its tasks.
            copies: unsafe {
                Stable::new(std::mem::transmute::<&dyn Merge, &dyn Merge>(&*copies.for_tasks()))
            },
            accesses: Cell::new(0),
            reserved: Cell::new((0, 0)),
            open: Cell::new(false),
            contributors: Cell::default(),
            location: std::panic::Location::caller(),
            recorded: Cell::new(false),
        });
        for lane in &state.lanes {
            lane.ledger.update(|unusual| unusual.lane_of = Some(state));
        }
        graph.reductions.borrow_mut().push(state);
        Reduction::new(state, copies)
    }
}

impl Graph {
    /// Readies `reduction` for one more contribution, for which the budget has room.
    pub(super) fn open_reduction(&self, reduction: ReductionPtr) {
        // A failed contribution spoils all the copies, so each section starts with fresh ones.
        let section = self.section_number();
        if reduction.contributors.get().0 != section {
            self.merge(reduction);
        }
        reduction.contributors.set((section, self.pool.serial() + 1));
        if !reduction.open.get() {
            self.settle(Use { mode: Mode::Read, ..reduction.target });
            for leaf in family::leaves(reduction.target.slot) {
                leaf.ledger.update(|unusual| unusual.reducing = Some(reduction));
            }
            reduction.open.set(true);
        }
        let bytes = reduction.next_copy_bytes();
        if bytes > 0 {
            self.shared.budget.charge(bytes);
            reduction.reserved.update(|(copies, total)| (copies + 1, total + bytes));
        }
    }

    /// Submits the merges that any part of `slot` awaits.
    pub(super) fn merge_into(&self, slot: SlotPtr) {
        for leaf in family::leaves(slot) {
            leaf.ledger.get(|unusual| unusual.reducing).inspect(|&reduction| self.merge(reduction));
        }
    }

    /// Submits the merge of `reduction`, if it awaits one.
    pub(super) fn merge(&self, reduction: ReductionPtr) {
        if !reduction.open.replace(false) {
            return;
        }
        for leaf in family::leaves(reduction.target.slot) {
            leaf.ledger.update(|unusual| unusual.reducing = None);
        }
        let mut leaves = Vec::new();
        family::resolve(&reduction.merge_uses().collect::<Vec<_>>(), &mut leaves);
        let refund = Refund(self.shared, reduction.reserved.take().1);
        let (section, newest) = reduction.contributors.get();
        let answers_for = if section == 0 { newest } else { 0 };
        self.merge_chore(reduction.location, answers_for, &leaves, move || {
            let refund = refund;
            // SAFETY: this task holds the merge's uses.
            unsafe { reduction.merge(&refund.0.core.crew) };
        });
    }

    /// Merges early, to free their copies, if the reductions that allow it hold over `bytes`.
    pub(super) fn merge_copies_above(&self, bytes: u64) -> bool {
        let reductions = self.reductions.borrow();
        let unordered = || reductions.iter().filter(|reduction| !reduction.deterministic);
        let over = unordered().map(|reduction| reduction.reserved.get().1).sum::<u64>() > bytes;
        if over {
            unordered().for_each(|&reduction| self.merge(reduction));
        }
        over
    }

    /// Drops the copies that a failure left unmerged in the reductions that touch `slot`'s family.
    pub(super) fn reset_reductions(&self, slot: SlotPtr) {
        let root = |slot| family::ancestors(slot).last().map_or(slot, |(whole, _)| whole);
        for &reduction in self.reductions.borrow().iter() {
            if !reduction.target.is_stale() && root(reduction.target.slot) == root(slot) {
                self.merge(reduction);
                let lanes = reduction.lanes.iter().map(|&lane| Use::of(lane, Mode::Write));
                self.chore("recover", flag::ALWAYS, lanes, move || {
                    reduction.lanes.iter().for_each(|lane| lane.set_spoiled_by(None));
                    // SAFETY: this task writes every lane, and leaves the target alone.
                    unsafe { reduction.copies.merge(None, None) };
                });
            }
        }
    }
}
