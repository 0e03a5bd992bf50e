//! A scope that a group of ranks has in common: what it offers beside tasks.
#![forbid(unsafe_code)]

use std::borrow::BorrowMut;
use std::fmt;

use super::handle::{Shared, SharedRead};
use super::reduce::SharedReduction;
use crate::api::any::data::{AnyData, LocalOrShared, Target};
use crate::api::any::read::AnyTicket;
use crate::api::any::scope::{AnyScope, Route};
use crate::api::any::submit::Submit;
use crate::api::scope::Scope;
use crate::engines::ranks::codec::Shareable;
use crate::engines::ranks::lifetime::Stay;
use crate::engines::ranks::shared_graph::SharedGraph;
use crate::graph::reduction::Lanes;
use crate::support::arena::Stable;
use crate::support::error::Error;

/// One graph that a group of ranks submits and runs; see [`Group::scope`](super::Group::scope).
///
/// It is a small `Copy` value that stays on the submitter's thread. [`Submit`] has its further methods.
#[derive(Clone, Copy)]
pub struct SharedScope<'s, 'env: 's> {
    pub(super) local: &'s Scope<'s, 'env>,
    pub(super) shared: Stable<SharedGraph>,
}

impl<'s, 'env> SharedScope<'s, 'env> {
    /// As [`Scope::narrowed`].
    pub fn narrowed(self) -> SharedScope<'s, 's> {
        SharedScope { local: self.local.narrowed(), shared: self.shared }
    }

    /// This rank's own side of the scope: for local data and tasks, the budget, and cancelling,
    /// which ends the scope on every rank.
    pub fn local(self) -> &'s Scope<'s, 'env> {
        self.local
    }

    /// This rank's number in the group.
    #[inline]
    pub fn rank(self) -> usize {
        self.shared.rank as usize
    }

    /// The number of ranks in the group.
    #[inline]
    pub fn size(self) -> usize {
        self.shared.size as usize
    }

    /// The rank that owns a datum now.
    pub fn owner<T: ?Sized>(self, data: Shared<'s, T>) -> usize {
        self.shared.owner(data.target) as usize
    }

    /// Gives a rank a replica, as a task there that reads it would. Until the datum is changed or
    /// released, that rank's reads concern nobody else. It concerns the ranks that such a task would.
    ///
    /// # Panics
    /// If there is no such rank.
    #[track_caller]
    pub fn copy_to<T: ?Sized>(self, read: SharedRead<'s, T>, rank: usize) {
        self.any().copy_operand_to(read.operand(), rank);
    }

    /// Gives every rank a replica, along a tree. Every rank must call this.
    ///
    /// Tasks on all ranks could read the datum without it, but its owner would then talk to each of them.
    #[track_caller]
    pub fn broadcast<T: ?Sized>(self, read: SharedRead<'s, T>) {
        self.any().broadcast_operand(read.operand());
    }

    /// Frees every replica of a datum, each after its last use. Otherwise one stays until the
    /// datum is changed. This concerns its owner and the ranks that hold one.
    #[track_caller]
    pub fn release<T: ?Sized>(self, data: Shared<'s, T>) {
        self.any().release_target(Target::Shared(data.target));
    }

    /// Makes another rank a datum's owner, for the tasks that are submitted from now on. It goes
    /// back when the scope ends, unlike with [`Submit::move_for_good`]. Every rank must call this.
    ///
    /// # Panics
    /// If there is no such rank.
    #[track_caller]
    pub fn move_to<T: ?Sized>(self, data: Shared<'s, T>, rank: usize) {
        self.any().move_target(Target::Shared(data.target), rank, Stay::UntilTheEnd);
    }

    /// As [`Scope::reduction`], for a shared datum. When that is next used, the ranks' totals are merged
    /// into it, in the order of the ranks.
    ///
    /// Every rank must declare the same reductions in the same order.
    #[track_caller]
    pub fn reduction<T: ?Sized + Shareable, P: BorrowMut<T> + Send + 's>(
        self,
        target: Shared<'s, T>,
        identity: impl Fn() -> P + Send + Sync + 's,
        merge: impl Fn(&mut T, &T) + Send + Sync + 's,
    ) -> SharedReduction<'s, T> {
        match self.any().declare(AnyData::Shared(target), Lanes::PER_WORKER, identity, merge).0 {
            LocalOrShared::Shared(reduction) => reduction,
            LocalOrShared::Local(_) => unreachable!("the target is shared"),
        }
    }

    /// As [`Scope::inspect`], on every rank. Every rank must call it. It returns only once it is
    /// known that no rank has left out a task that the value might depend on.
    ///
    /// # Errors
    /// If the scope has failed on any rank.
    #[track_caller]
    pub fn inspect<T: ?Sized + Shareable, R>(
        self,
        data: Shared<'s, T>,
        look: impl FnOnce(&T) -> R,
    ) -> Result<R, Error> {
        self.any().inspect_data(AnyData::Shared(data), look)
    }

    /// As [`Scope::fetch`], on every rank: it does not wait. Every rank must call it.
    #[track_caller]
    pub fn fetch<T: ?Sized + Shareable + ToOwned<Owned: Send>>(
        self,
        data: Shared<'s, T>,
    ) -> SharedTicket<'s, T::Owned> {
        SharedTicket(self.any().fetch_data(AnyData::Shared(data)))
    }

    /// As [`Scope::throttle`]. This rank's replicas count among the scope's own data.
    #[track_caller]
    pub fn throttle(self, bytes: u64) {
        self.local.throttle(bytes);
    }
}

impl fmt::Debug for SharedScope<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SharedScope(rank {} of {})", self.rank(), self.size())
    }
}

/// A copy of a shared datum that is on its way; see [`SharedScope::fetch`].
#[derive(Debug)]
#[must_use = "the copy is made for nothing unless the ticket is redeemed"]
pub struct SharedTicket<'s, T>(AnyTicket<'s, 's, T>);

impl<T> SharedTicket<'_, T> {
    /// Waits for the copy, and for every rank to have asked for it.
    ///
    /// # Errors
    /// If the scope has failed on any rank.
    #[track_caller]
    pub fn wait(self) -> Result<T, Error> {
        self.0.wait()
    }
}

impl<'s> Submit<'s> for SharedScope<'s, '_> {
    #[inline(always)]
    fn any<'a>(self) -> AnyScope<'a, 's>
    where
        Self: 'a,
    {
        AnyScope::new(self.local, Route { shared: Some(self.shared), ..Route::default() })
    }
}
