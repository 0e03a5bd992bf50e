//! The accesses that contribute to a reduction across ranks.
#![forbid(unsafe_code)]

use super::access::SharedAccess;
use super::handle::{Shared, impl_handle};
use crate::engines::ranks::codec::Shareable;
use crate::engines::ranks::operand::{Intent, SharedRecipe};
use crate::engines::ranks::shared_use::ResolvedSlots;
use crate::graph::handle::Data;
use crate::graph::operator::Reducible;
use crate::graph::reduction::{Lanes, Recipe, Reduce, Reduction};
use crate::kernel::access::{AccessList, Visitor};

/// A way of accumulating into a shared datum; see [`SharedScope::reduction`](super::SharedScope::reduction).
pub struct SharedReduction<'s, T: ?Sized> {
    pub(crate) target: Shared<'s, T>,
    /// Names the reduction on every rank.
    pub(crate) number: u32,
    pub(crate) lanes: Lanes,
}

impl<'s, T: ?Sized> SharedReduction<'s, T> {
    pub(crate) fn new(target: Shared<'s, T>, number: u32, lanes: Lanes) -> Self {
        Self { target, number, lanes }
    }

    /// An access that gives the body a private `&mut T` to add to.
    #[inline]
    pub fn reduce(self) -> SharedReduce<'s, T> {
        SharedReduce { target: self.target, how: How::Declared(self.number), lanes: self.lanes }
    }
}

impl<'s, T: ?Sized + Shareable> Shared<'s, T> {
    /// As [`Data::reduce`]. When the datum is next used, the ranks' totals are merged into it, in the order
    /// of the ranks.
    #[inline]
    pub fn reduce<O: 'static>(self, _operator: O) -> SharedReduce<'s, T>
    where
        T: Reducible<O>,
    {
        SharedReduce { target: self, how: How::by::<T, O>(), lanes: Lanes::PER_WORKER }
    }

    /// As [`Data::reduce_in_lanes`]. The result is the same, bit for bit, whenever the same tasks run on
    /// the same ranks.
    ///
    /// # Panics
    /// Unless `lanes` is from 1 to 65,536.
    #[inline]
    #[track_caller]
    pub fn reduce_in_lanes<O: 'static>(self, _operator: O, lanes: usize) -> SharedReduce<'s, T>
    where
        T: Reducible<O>,
    {
        SharedReduce { target: self, how: How::by::<T, O>(), lanes: Lanes::of(lanes) }
    }
}

/// From [`Shared::reduce`] or [`SharedReduction::reduce`].
pub struct SharedReduce<'s, T: ?Sized> {
    target: Shared<'s, T>,
    how: How,
    lanes: Lanes,
}

#[derive(Clone, Copy)]
enum How {
    Declared(u32),
    Operator { across_ranks: &'static SharedRecipe, within_rank: &'static Recipe },
}

impl How {
    #[inline]
    fn by<T: ?Sized + Shareable + Reducible<O>, O: 'static>() -> Self {
        Self::Operator {
            across_ranks: SharedRecipe::of::<T, O>(),
            within_rank: Recipe::of::<T, O>(),
        }
    }
}

impl<T: ?Sized> AccessList for SharedReduce<'_, T> {
    #[inline(always)]
    fn each_access(&self, visitor: &mut impl Visitor) {
        let intent = match self.how {
            How::Declared(number) => Intent::Reduce(number),
            How::Operator { across_ranks, .. } => Intent::ReduceBy(across_ranks),
        };
        self.target.visit(intent, visitor);
    }
}

impl<'s, T: ?Sized + Shareable> SharedAccess<'s> for SharedReduce<'s, T> {
    type Local = Reduce<'s, T>;

    #[inline]
    fn localise(self, slots: &mut ResolvedSlots<'_>) -> Self::Local {
        let slot = slots.take_next();
        match self.how {
            How::Declared(_) => Reduction::of(slot, self.lanes).reduce(),
            How::Operator { within_rank, .. } => {
                Reduce::by(Data::new(slot), within_rank, self.lanes)
            }
        }
    }
}

impl_handle!(SharedReduce, SharedReduction);
