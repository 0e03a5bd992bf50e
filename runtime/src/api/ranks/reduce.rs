//! The call that declares a reduction across ranks, and the access that contributes to one.

use std::borrow::BorrowMut;

use neardag_comm::protocol::Need;

use super::access::SharedAccess;
use super::handle::{Shared, impl_handle};
use super::scope::SharedScope;
use crate::engines::ranks::codec::Shareable;
use crate::engines::ranks::reduction::{self, DeclaredReduction};
use crate::engines::ranks::shared_use::ResolvedSlots;
use crate::graph::reduction::{Reduce, Reduction};
use crate::kernel::access::{AccessList, Visitor};

/// A way of accumulating into a shared datum; see [`SharedScope::reduction`].
pub struct SharedReduction<'s, T: ?Sized> {
    target: Shared<'s, T>,
    /// Names the reduction on every rank.
    number: u32,
    /// The reduction into this rank's total.
    local: Reduction<'s, T>,
}

/// From [`SharedReduction::reduce`].
pub struct SharedReduce<'s, T: ?Sized>(SharedReduction<'s, T>);

impl<'s> SharedScope<'s, '_> {
    /// As [`Scope::reduction`](crate::Scope::reduction), for a shared datum. When that is next
    /// used, each rank's total goes to its owner, which merges them in the order of the ranks.
    ///
    /// Every rank must declare the same reductions in the same order.
    #[track_caller]
    pub fn reduction<T: ?Sized + Shareable, P: BorrowMut<T> + Send + 's>(
        self,
        target: Shared<'s, T>,
        identity: impl Fn() -> P + Send + Sync + 's,
        merge: impl Fn(&mut T, &T) + Send + Sync + 's,
    ) -> SharedReduction<'s, T> {
        // SAFETY: the scope ends within `'s`.
        let DeclaredReduction { number, local } =
            unsafe { reduction::declare(self.local.graph, &self.shared, identity, merge) };
        SharedReduction { target, number, local }
    }
}

impl<'s, T: ?Sized> SharedReduction<'s, T> {
    /// An access that gives the body a private `&mut T` to add to.
    #[inline]
    pub fn reduce(self) -> SharedReduce<'s, T> {
        SharedReduce(self)
    }
}

impl<T: ?Sized> AccessList for SharedReduce<'_, T> {
    #[inline(always)]
    fn each_access(&self, visitor: &mut impl Visitor) {
        self.0.target.visit(Need::Reduce(self.0.number), visitor);
    }
}

impl<'s, T: ?Sized + Shareable> SharedAccess<'s> for SharedReduce<'s, T> {
    type Local = Reduce<'s, T>;

    #[inline]
    fn localise(&self, _: &mut ResolvedSlots<'_>) -> Self::Local {
        self.0.local.reduce()
    }
}

impl_handle!(SharedReduce, SharedReduction);
