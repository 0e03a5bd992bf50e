//! A scope that a group of ranks has in common: what it offers beside tasks.

use std::fmt;

use neardag_comm::Rank;
use neardag_comm::protocol::{Need, Replicas, Request};

use super::access::Claim;
use super::mailbox::{Command, Purpose, Weighed};
use super::steps::{Context, Part, State};
use super::{Shareable, Shared, SharedRead};
use crate::arena::Stable;
use crate::data::slot::SlotPtr;
use crate::scope::READS_RECORDED;
use crate::scope::wait::Until;
use crate::task::block::{Spec, TaskRef};
use crate::{Data, Error, ErrorKind, Scope, Ticket};

/// One graph that a group of ranks submits and runs; see [`Group::scope`](super::Group::scope).
///
/// It is a small `Copy` value that stays on the submitter's thread.
#[derive(Clone, Copy)]
pub struct SharedScope<'s, 'env: 's> {
    pub(super) local: &'s Scope<'s, 'env>,
    pub(super) state: Stable<State>,
}

impl<'s, 'env> SharedScope<'s, 'env> {
    /// As [`Scope::narrowed`].
    pub fn narrowed(self) -> SharedScope<'s, 's> {
        SharedScope { local: self.local.narrowed(), state: self.state }
    }

    /// This rank's own side of the scope: for local data and tasks, the budget, and cancelling,
    /// which ends the scope on every rank.
    pub fn local(self) -> &'s Scope<'s, 'env> {
        self.local
    }

    /// This rank's number in the group.
    pub fn rank(self) -> usize {
        self.state.rank as usize
    }

    /// The number of ranks in the group.
    pub fn size(self) -> usize {
        self.state.size as usize
    }

    #[track_caller]
    pub(super) fn rank_of(self, rank: usize) -> Rank {
        assert!(rank < self.size(), "there is no rank {rank} in a group of {}", self.size());
        rank as Rank
    }

    /// The rank that owns a datum now.
    pub fn owner<T: ?Sized>(self, data: Shared<'s, T>) -> usize {
        let request = data.claim(Need::Write).request;
        self.state.owner(request.datum, request.home) as usize
    }

    /// Carries out what `decide` makes of one claim.
    fn tend(self, spec: &Spec<'_>, claim: Claim, decide: &dyn Fn(&mut Replicas)) {
        self.carry_out(
            &Context { spec, claims: &[claim], beside: &Weighed::new },
            decide,
            &mut || {},
        );
    }

    /// Gives a rank a replica, as a task there that reads it would. Until the datum is changed or
    /// released, that rank's reads concern nobody else. It concerns the ranks that such a task would.
    ///
    /// # Panics
    /// If there is no such rank.
    #[track_caller]
    pub fn copy_to<T: ?Sized>(self, read: SharedRead<'s, T>, rank: usize) {
        let (claim, rank) = (read.0.claim(Need::Read(read.1)), self.rank_of(rank));
        let copy = |replicas: &mut Replicas| {
            replicas.handle_copy(claim.request.datum, claim.request.home, read.1, rank)
        };
        self.tend(&Spec::of_call("copy_to"), claim, &copy);
    }

    /// Frees every replica of a datum, each after its last use. Otherwise one stays until the
    /// datum is changed. This concerns its owner and the ranks that hold one.
    #[track_caller]
    pub fn release<T: ?Sized>(self, data: Shared<'s, T>) {
        let claim = data.claim(Need::Write);
        self.tend(&Spec::of_call("release"), claim, &|replicas| {
            replicas.handle_release(claim.request.datum)
        });
    }

    /// Makes another rank a datum's owner, for the tasks that are submitted from now on. It goes
    /// back when the scope ends. Every rank must call this.
    ///
    /// # Panics
    /// If there is no such rank.
    #[track_caller]
    pub fn move_to<T: ?Sized>(self, data: Shared<'s, T>, rank: usize) {
        let (claim, to) = (data.claim(Need::Write), self.rank_of(rank));
        if to == self.state.rank {
            self.make_master(claim);
        }
        let request = claim.request;
        self.tend(&Spec::of_call("move_to"), claim, &|replicas| {
            replicas.handle_move(request.datum, request.home, to)
        });
    }

    /// Gives every rank a replica, and then checks that all have submitted alike so far.
    fn read_out<T: ?Sized>(
        self,
        spec: &Spec<'_>,
        data: Shared<'s, T>,
    ) -> Result<(Data<'s, T>, Option<TaskRef>), Error> {
        let (slot, checkpoint) = self.replicate(spec, data.claim(Need::Read(None)))?;
        Ok((Data::new(slot), checkpoint))
    }

    fn replicate(self, spec: &Spec<'_>, claim: Claim) -> Result<(SlotPtr, Option<TaskRef>), Error> {
        let State { rank, size, .. } = &*self.state;
        let Request { datum, home, .. } = claim.request;
        let owns = self.state.owner(datum, home) == *rank;
        if self.state.recorded_writes.borrow().iter().any(|&(_, written)| written == datum) {
            self.local.graph.fail(Error::of_task(ErrorKind::Misuse, spec.origin(), READS_RECORDED));
        }
        let readers = if owns { 0..*size } else { *rank..rank + 1 };
        self.tend(spec, claim, &|replicas| {
            readers.clone().for_each(|reader| replicas.handle_copy(datum, home, None, reader))
        });
        self.local.graph.admit(spec.location)?;
        let slot = self.state.slots.borrow()
            [&(datum, if owns { Part::Master } else { Part::Replica(None) })];
        Ok((slot, self.errand(Purpose::Checkpoint { last: false }, None)))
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
        let (local, checkpoint) = self.read_out(&Spec::of_call("inspect"), data)?;
        checkpoint.map_or(Ok(()), |task| self.local.graph.wait(Until::Finished(task)))?;
        self.local.inspect(local, look)
    }

    /// As [`Scope::fetch`], on every rank: it does not wait. Every rank must call it.
    #[track_caller]
    pub fn fetch<T: ?Sized + Shareable + ToOwned<Owned: Send>>(
        self,
        data: Shared<'s, T>,
    ) -> SharedTicket<'s, T::Owned> {
        let parts = self.read_out(&Spec::of_call("fetch"), data);
        SharedTicket {
            scope: self.narrowed(),
            parts: parts.map(|(local, checkpoint)| (self.local.fetch(local), checkpoint)),
        }
    }

    /// As [`Scope::throttle`]. This rank's replicas count among the scope's own data.
    #[track_caller]
    pub fn throttle(self, bytes: u64) {
        self.local.throttle(bytes);
    }

    /// Does what is left when the program has submitted its last task.
    #[track_caller]
    pub(super) fn end(self) {
        let graph = self.local.graph;
        let context =
            Context { spec: &Spec::named("the scope's end"), claims: &[], beside: &Weighed::new };
        self.carry_out(&context, &Replicas::handle_end, &mut || {});
        graph.merge_all();
        graph.recall_all();
        if self.errand(Purpose::Checkpoint { last: true }, None).is_some() {
            _ = graph.wait(Until::Returned(graph.submitted() - 1));
            self.state.post(Command::Drained);
        }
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
pub struct SharedTicket<'s, T> {
    scope: SharedScope<'s, 's>,
    parts: Result<(Ticket<'s, T>, Option<TaskRef>), Error>,
}

impl<T> SharedTicket<'_, T> {
    /// Waits for the copy, and for every rank to have asked for it.
    ///
    /// # Errors
    /// If the scope has failed on any rank.
    #[track_caller]
    pub fn wait(self) -> Result<T, Error> {
        let ((ticket, checkpoint), graph) = (self.parts?, self.scope.local.graph);
        graph.enter(std::panic::Location::caller())?;
        checkpoint.map_or(Ok(()), |task| graph.wait(Until::Finished(task)))?;
        graph.shared.failures.check()?;
        ticket.wait()
    }
}
