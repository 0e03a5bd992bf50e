//! The calls that submit a task to a shared scope.
#![forbid(unsafe_code)]

use std::borrow::Cow;
use std::fmt;

use neardag_comm::Rank;
use neardag_comm::protocol::{Need, Request};
use neardag_schedulers::Costs;
use smallvec::SmallVec;

use super::access::sealed::Claims as EachClaim;
use super::access::{Claim, Finder};
use super::dropped::DroppedWriter;
use super::mailbox::Weighed;
use super::steps::{Context, Part};
use super::{SharedAccess, SharedScope};
use crate::data::family;
use crate::error::Origin;
use crate::task::block::Spec;
use crate::{Error, ErrorKind, Lend, TaskBuilder};

type Claims = SmallVec<[Claim; 4]>;

/// What a body gets for the shared access list `A`.
pub(super) type View<'s, 't, A> = <<A as SharedAccess<'s>>::Local as Lend<'t>>::View;

/// A task that is being described; see [`SharedScope::task`].
#[derive(Clone)]
#[must_use = "a task does nothing until it is submitted"]
pub struct SharedTask<'s> {
    scope: SharedScope<'s, 's>,
    spec: Spec<'s>,
    rank: Option<Rank>,
}

impl<'s> SharedScope<'s, '_> {
    /// Submits a task. It runs on the owner of the first shared datum that it writes; or else of
    /// the first that it reads; or else of the first that it reduces; or else on rank 0.
    ///
    /// Every rank that it [concerns](Self::concerns) must submit it, in the same order and with the
    /// same name. The others drop it. The body never leaves its rank.
    #[track_caller]
    pub fn submit<A: SharedAccess<'s>, F>(self, access: A, body: F)
    where
        F: for<'t> FnOnce(View<'s, 't, A>) + Send + 's,
    {
        self.task("").submit(access, body);
    }

    /// Submits a task that can fail, and thereby fail the scope on every rank.
    #[track_caller]
    pub fn try_submit<A: SharedAccess<'s>, F, E>(self, access: A, body: F)
    where
        F: for<'t> FnOnce(View<'s, 't, A>) -> Result<(), E> + Send + 's,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        self.task("").try_submit(access, body);
    }

    /// Starts to describe a task with a name.
    #[track_caller]
    pub fn task(self, name: impl Into<Cow<'s, str>>) -> SharedTask<'s> {
        SharedTask { scope: self.narrowed(), spec: Spec::named(name), rank: None }
    }

    /// Whether this rank has anything to do for such a task, if it were submitted now. If not, the
    /// rank may leave it out.
    ///
    /// A task concerns the rank that runs it; the owner of each datum that it writes, or that its
    /// rank does not hold yet; those that hold a replica of what it changes; and those with
    /// contributions to what it uses.
    pub fn concerns(self, access: &impl SharedAccess<'s>) -> bool {
        self.task("").concerns(access)
    }
}

impl<'s> SharedTask<'s> {
    /// As [`TaskBuilder::priority`].
    pub fn priority(mut self, priority: i64) -> Self {
        self.spec.priority = priority;
        self
    }

    /// Runs the task on this rank of the group. What it writes goes back to its owners.
    ///
    /// # Panics
    /// If there is no such rank.
    #[track_caller]
    pub fn on_rank(self, rank: usize) -> Self {
        Self { rank: Some(self.scope.rank_of(rank)), ..self }
    }

    fn plan(&self, access: &dyn EachClaim) -> (Rank, Claims, SmallVec<[Request; 4]>) {
        let mut claims = Claims::new();
        access.each_claim(&mut |claim| claims.push(claim), &mut |_| {});
        let requests: SmallVec<[_; 4]> = claims.iter().map(|claim| claim.request).collect();
        let deciding = requests.iter().min_by_key(|request| match request.need {
            Need::Write => 0,
            Need::Read(_) => 1,
            Need::Reduce(_) => 2,
        });
        let owner = deciding.map(|request| self.scope.state.owner(request.datum, request.home));
        (self.rank.or(owner).unwrap_or(0), claims, requests)
    }

    /// As [`SharedScope::concerns`], for a task that may have been told its rank.
    pub fn concerns(&self, access: &impl SharedAccess<'s>) -> bool {
        self.concerns_erased(access)
    }

    fn concerns_erased(&self, access: &dyn EachClaim) -> bool {
        let (runner, claims, requests) = self.plan(access);
        let concerns = self.scope.state.replicas.borrow().concerns(runner, &requests);
        if !concerns {
            // The program will now leave the task out, and so `launch` will never see it.
            self.note_dropped(access, runner, &claims);
        }
        concerns
    }

    /// Remembers the local data that the task writes on `runner`, which is another rank.
    fn note_dropped(&self, access: &dyn EachClaim, runner: Rank, claims: &[Claim]) {
        let SharedScope { local, state } = self.scope;
        // With no shared data and no rank, nothing shows that the program meant one rank to run it.
        let runs_by_default = claims.is_empty() && self.rank.is_none();
        access.each_claim(&mut |_| {}, &mut |used| {
            if !used.mode.writes() || used.is_stale() {
                return;
            }
            let origin = state.origin(&self.spec).0;
            if !runs_by_default {
                let after_serial = local.graph.pool.serial();
                let writer = DroppedWriter { origin, runner, after_serial };
                state.dropped.borrow_mut().note_dropped(used, writer);
            } else if !used.slot.ledger.get(|unusual| {
                unusual.refusal.as_ref().is_some_and(|refusal| refusal.within.is_none())
            }) {
                family::refuse(used.slot, &missed_write(state.rank, &origin, runner).into());
            }
        });
    }

    /// Refuses a task that runs on this rank, if its local data lack another rank's write.
    fn check_local_data(&self, access: &dyn EachClaim) -> Result<(), Error> {
        let state = self.scope.state;
        let mut missed = None;
        access.each_claim(&mut |_| {}, &mut |used| {
            missed = missed.take().or(state.dropped.borrow_mut().note_run(used));
        });
        let Some(DroppedWriter { origin, runner, .. }) = missed else { return Ok(()) };
        let fault = missed_write(state.rank, &origin, runner);
        Err(Error::of_task(ErrorKind::Misuse, self.spec.origin(), fault))
    }

    /// As [`SharedScope::submit`].
    pub fn submit<A: SharedAccess<'s>, F>(self, access: A, body: F)
    where
        F: for<'t> FnOnce(View<'s, 't, A>) + Send + 's,
    {
        self.launch(&access, |task, local| task.submit(local, body));
    }

    /// As [`SharedScope::try_submit`].
    pub fn try_submit<A: SharedAccess<'s>, F, E>(self, access: A, body: F)
    where
        F: for<'t> FnOnce(View<'s, 't, A>) -> Result<(), E> + Send + 's,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        self.launch(&access, |task, local| task.try_submit(local, body));
    }

    /// Does this rank's part, and calls `run` if that includes the task itself.
    pub(crate) fn launch<A: SharedAccess<'s>>(
        self,
        access: &A,
        run: impl FnOnce(TaskBuilder<'s>, A::Local),
    ) {
        let mut run = Some(run);
        self.launch_erased(access, &mut |task, finder| {
            run.take().expect("a task runs once")(task, access.localise(finder));
        });
    }

    /// The part of [`launch`](Self::launch) that is compiled once, and not for each task.
    fn launch_erased(
        &self,
        access: &dyn EachClaim,
        run: &mut dyn FnMut(TaskBuilder<'s>, &Finder<'_>),
    ) {
        let ((runner, claims, requests), SharedScope { local, state }) =
            (self.plan(access), self.scope);
        if !local.graph.succeeded(local.graph.check_not_recording(&self.spec)) {
            return;
        }
        if runner != state.rank {
            self.note_dropped(access, runner, &claims);
        } else if state.size > 1 && !local.graph.succeeded(self.check_local_data(access)) {
            return;
        }
        if !state.replicas.borrow().concerns(runner, &requests) {
            return;
        }
        if names_a_changed_datum_twice(&requests) {
            let fault = "names one shared datum twice, and changes it";
            return local.graph.fail(Error::of_task(ErrorKind::Misuse, self.spec.origin(), fault));
        }
        let part = |Claim { request: Request { datum, home, need }, .. }| match need {
            Need::Read(Some(region)) => (datum, Part::Replica(Some(region))),
            _ if state.owner(datum, home) == state.rank => (datum, Part::Master),
            Need::Read(None) => (datum, Part::Replica(None)),
            _ => (datum, Part::Private),
        };
        let beside = || {
            let (mut shared, mut own) = (Weighed::new(), Weighed::new());
            let weighed = |slot: crate::data::slot::SlotPtr, writes| {
                (slot, Costs::weight(slot.bytes(), writes))
            };
            let found = |claim: Claim| {
                Some(weighed(
                    *state.slots.borrow().get(&part(claim))?,
                    claim.request.need == Need::Write,
                ))
            };
            access.each_claim(&mut |claim| shared.extend(found(claim)), &mut |used| {
                own.push(weighed(used.slot, used.mode.writes()))
            });
            shared.extend(own);
            shared
        };
        let find = |claim| state.slots.borrow()[&part(claim)];
        let mut run = || run(local.task_of(self.spec.clone()), &Finder(&find));
        let context = Context { spec: &self.spec, claims: &claims, beside: &beside };
        self.scope.carry_out(
            &context,
            &|replicas| replicas.handle_task(runner, &requests),
            &mut run,
        );
    }
}

fn missed_write(rank: Rank, writer: &Origin, runner: Rank) -> String {
    format!(
        "uses local data on rank {rank}, but {writer} wrote them only on rank {runner}; submit that \
         task to `local()`, so that every rank runs it, or make the data shared"
    )
}

fn names_a_changed_datum_twice(requests: &[Request]) -> bool {
    let mut sorted: SmallVec<[_; 8]> =
        requests.iter().map(|r| (r.datum, !matches!(r.need, Need::Read(_)))).collect();
    sorted.sort_unstable();
    sorted.windows(2).any(|pair| pair[0].0 == pair[1].0 && pair[1].1)
}

impl fmt::Debug for SharedTask<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedTask").field("name", &self.spec.name).finish_non_exhaustive()
    }
}
