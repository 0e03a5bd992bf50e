//! The task builder of every kind of scope.

use std::fmt;
use std::marker::PhantomData;

use neardag_comm::Rank;
use neardag_topology::{WorkerId, ZoneId};

use super::scope::Route;
use crate::api::ranks::access::SharedAccess;
use crate::engines::ranks::operand::{ListedAccesses, names_shared_data};
use crate::engines::ranks::recording;
use crate::engines::ranks::shared_use::{ResolvedSlots, SlotList};
use crate::engines::ranks::task::{Resolution, SharedDraft};
use crate::graph::access::{Access, Lend, Outcome};
use crate::graph::draft::Draft;
use crate::graph::owner::Owner;
use crate::graph::replay::recording::OpenRecording;
use crate::graph::replay::resolver::Pass;
use crate::kernel::access::AccessList;
use crate::kernel::spec::Affinity;
use crate::support::arena::Stable;
use crate::support::error::BoxError;

/// What a body gets for the access list `A`.
pub(crate) type View<'s, 't, A> = <<A as SharedAccess<'s>>::Local as Lend<'t>>::View;

/// Marks an [`AnyTask`] that may go to a recording, whose body must therefore be fit to run many times.
#[derive(Clone, Copy, Debug)]
pub enum FnBody {}

/// Marks an [`AnyTask`] whose body runs once, and so may give away what it has captured.
#[derive(Clone, Copy, Debug)]
pub enum FnOnceBody {}

/// A kind of task that can have `F` as a deferred or a device body: any closure for an [`FnOnceBody`],
/// and one that is `Clone` for an [`FnBody`], since each iteration of a recording gets a clone. This
/// trait is sealed.
#[diagnostic::on_unimplemented(
    message = "this body must be `Clone`, because its task may go to a recording",
    note = "capture shared state in an `Arc`; or, if the task is never recorded, call `once()` on its builder"
)]
pub trait AcceptsBody<F>: Duplicates<F> {}

impl<F: Clone> AcceptsBody<F> for FnBody {}
impl<F> AcceptsBody<F> for FnOnceBody {}

/// Says how to copy a body, if that can be done. This trait is public only to seal [`AcceptsBody`].
pub trait Duplicates<F> {
    const DUPLICATE: Option<fn(&F) -> F>;
}

impl<F: Clone> Duplicates<F> for FnBody {
    const DUPLICATE: Option<fn(&F) -> F> = Some(F::clone);
}

impl<F> Duplicates<F> for FnOnceBody {
    const DUPLICATE: Option<fn(&F) -> F> = None;
}

/// A task that is being described, for a scope of any kind; see [`Submit::task`](crate::Submit::task).
#[derive(Clone)]
#[must_use = "a task does nothing until it is submitted"]
pub struct AnyTask<'a, 's, Body = FnBody> {
    pub(crate) draft: Draft<'s>,
    pub(crate) route: Route<'a>,
    pub(crate) ranks: Ranks,
    body: PhantomData<Body>,
}

/// Which ranks run a task.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Ranks {
    /// The one that its shared data give; or, if it has none, each that submits it.
    ByDataOrEach,
    /// The one that its shared data give; or, if it has none, rank 0.
    ByDataOrFirst,
    Chosen(Rank),
}

impl<'a, 's, Body> AnyTask<'a, 's, Body> {
    #[inline(always)]
    pub(crate) fn new(draft: Draft<'s>, route: Route<'a>, ranks: Ranks) -> Self {
        Self { draft, route, ranks, body: PhantomData }
    }

    /// As [`TaskBuilder::priority`](crate::TaskBuilder::priority).
    #[inline(always)]
    pub fn priority(self, priority: i64) -> Self {
        Self { draft: self.draft.priority(priority), ..self }
    }

    /// As [`TaskBuilder::cost`](crate::TaskBuilder::cost).
    #[inline(always)]
    pub fn cost(self, cost: f64) -> Self {
        Self { draft: self.draft.cost(cost), ..self }
    }

    /// As [`TaskBuilder::near`](crate::TaskBuilder::near). Every rank must have the zone.
    pub fn near(self, zone: ZoneId) -> Self {
        Self { draft: self.draft.affinity(Affinity::Near(zone)), ..self }
    }

    /// As [`TaskBuilder::bound_to`](crate::TaskBuilder::bound_to). Every rank must have the zone.
    pub fn bound_to(self, zone: ZoneId) -> Self {
        Self { draft: self.draft.affinity(Affinity::Bound(zone)), ..self }
    }

    /// As [`TaskBuilder::on_worker`](crate::TaskBuilder::on_worker). Every rank must have the worker.
    pub fn on_worker(self, worker: usize) -> Self {
        Self { draft: self.draft.affinity(Affinity::Worker(WorkerId(worker))), ..self }
    }

    /// Runs the task on this rank of the group. What it writes goes back to its owners. A local scope
    /// has only rank 0.
    ///
    /// # Panics
    /// If there is no such rank.
    #[inline(always)]
    #[track_caller]
    pub fn on_rank(self, rank: usize) -> Self {
        Self { ranks: Ranks::Chosen(self.route.checked_rank(rank)), ..self }
    }

    /// Has rank 0 alone run the task, if it has neither shared data nor a rank.
    pub(crate) fn on_one_rank(self) -> Self {
        Self { ranks: Ranks::ByDataOrFirst, ..self }
    }

    /// As [`SharedScope::concerns`](crate::ranks::SharedScope::concerns).
    pub fn concerns(&self, access: &impl SharedAccess<'s>) -> bool {
        !self.route.check(self.draft.graph, access, &self.draft.spec)
            || self.shared_draft(access).is_none_or(|shared| shared.concerns(access))
    }

    /// The task as a shared one, unless it is this rank's own.
    #[inline(always)]
    pub(in crate::api) fn shared_draft(
        &self,
        access: &impl AccessList,
    ) -> Option<SharedDraft<'_, 's>> {
        if self.ranks == Ranks::ByDataOrEach && !names_shared_data(access) {
            return None;
        }
        Some(SharedDraft {
            local: &self.draft,
            shared: self.route.shared?,
            chosen_rank: self.chosen_rank(),
        })
    }

    /// Does this rank's part in the task. If the task runs here, `run` is called to submit it.
    #[inline(always)]
    pub(crate) fn resolve<A: SharedAccess<'s>>(
        self,
        access: A,
        run: impl FnOnce(Draft<'s>, A::Local),
    ) {
        let _call = self.route.owner.map(Owner::submitting);
        if !self.route.check(self.draft.graph, &access, &self.draft.spec) {
            return;
        }
        let mut slots = SlotList::new();
        let later_steps =
            match self.shared_draft(&access).map(|shared| shared.resolve(&access, &mut slots)) {
                Some(Resolution::Dropped) => return,
                Some(Resolution::RunsHere(later_steps)) => later_steps,
                None => None,
            };
        run(self.draft, access.localise(&mut ResolvedSlots::new(&slots)));
        if let Some(later_steps) = later_steps {
            later_steps.take();
        }
    }

    /// As [`resolve`](Self::resolve), for accesses that several tasks are going to have. `run` gets the slots
    /// of the shared ones.
    #[inline]
    pub(crate) fn with_slots(
        &self,
        access: &impl AccessList,
        run: impl FnOnce(&mut ResolvedSlots<'_>),
    ) {
        if !self.route.check(self.draft.graph, access, &self.draft.spec) {
            return;
        }
        let mut slots = SlotList::new();
        let shared = self.shared_draft(access).filter(|_| names_shared_data(access));
        let later_steps = match shared.map(|shared| shared.resolve(access, &mut slots)) {
            Some(Resolution::Dropped) => return,
            Some(Resolution::RunsHere(later_steps)) => later_steps,
            None => None,
        };
        run(&mut ResolvedSlots::new(&slots));
        if let Some(later_steps) = later_steps {
            later_steps.take();
        }
    }

    /// Checks a task that `recording` is going to submit, and notes what it writes. Returns false if the scope fails.
    pub(crate) fn note_in(&self, recording: OpenRecording<'_>, access: &impl AccessList) -> bool {
        let listed = ListedAccesses::of(access);
        if !recording.accept(&listed.local, &self.draft.spec) {
            return false;
        }
        if let Some(shared) = self.route.shared {
            recording::note(shared, recording, &listed);
        }
        true
    }

    /// The task as each iteration of `recording` submits it. Its handles have been checked by then, and a
    /// replay is a call on the scope already.
    pub(crate) fn for_replay(self, recording: OpenRecording<'_>) -> AnyTask<'s, 's> {
        let mut draft = self.draft;
        draft.spec = recording.hold_name(draft.spec);
        AnyTask::new(draft, Route { shared: self.route.shared, ..Route::default() }, self.ranks)
    }

    /// The rank that the program has told the task to run on.
    #[inline(always)]
    pub(crate) fn chosen_rank(&self) -> Option<Rank> {
        if let Ranks::Chosen(rank) = self.ranks { Some(rank) } else { None }
    }

    /// Resolves the task, and has `run` submit it with `body`; or, inside a recording, with a clone in
    /// each iteration. `run` must hold only plain values.
    pub(crate) fn submit_cloning<A: SharedAccess<'s>, F: Send + 's>(
        self,
        access: A,
        body: F,
        duplicate: Option<fn(&F) -> F>,
        run: impl Fn(Draft<'s>, A::Local, F) + 's,
    ) {
        let Some((duplicate, recording)) = duplicate.zip(self.route.recording(self.draft.graph))
        else {
            return self.resolve(access, |draft, local| run(draft, local, body));
        };
        if !self.route.check(self.draft.graph, &access, &self.draft.spec) {
            return;
        }
        // SAFETY: TP2; the body outlives `'s`, and only the tape's entry uses it.
        let body = unsafe { recording.hold(body) };
        if !self.note_in(recording, &access) {
            return;
        }
        let task = self.for_replay(recording);
        let submit = move |_| {
            task.clone().resolve(access.clone(), |draft, local| {
                let clone = draft.graph.submitter.refusing_calls(|| duplicate(&body));
                run(draft, local, clone);
            });
        };
        // SAFETY: TP1; the graph and its shared side outlast its tapes. All else is handles, which outlive `'s`.
        unsafe { recording.add_call(Box::new(submit)) };
    }
}

impl<'a, 's> AnyTask<'a, 's, FnBody> {
    /// Lets the task have a body that can run only once. Inside a recording such a task fails the scope.
    #[inline(always)]
    pub fn once(self) -> AnyTask<'a, 's, FnOnceBody> {
        AnyTask::new(self.draft, self.route, self.ranks)
    }

    /// As [`Submit::submit`](crate::Submit::submit).
    #[inline]
    pub fn submit<A: SharedAccess<'s>, F>(self, access: A, body: F)
    where
        F: for<'t> Fn(View<'s, 't, A>) + Send + Sync + 's,
    {
        self.submit_numbered(access, move |views, _| body(views));
    }

    /// As [`Submit::try_submit`](crate::Submit::try_submit).
    #[inline]
    pub fn try_submit<A: SharedAccess<'s>, F, E>(self, access: A, body: F)
    where
        F: for<'t> Fn(View<'s, 't, A>) -> Result<(), E> + Send + Sync + 's,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        self.submit_numbered(access, move |views, _| body(views));
    }

    /// Submits a task whose body also gets the number of its iteration, which is zero outside a recording.
    #[inline]
    pub fn submit_numbered<A: SharedAccess<'s>, F, R: Outcome>(self, access: A, body: F)
    where
        F: for<'t> Fn(View<'s, 't, A>, u64) -> R + Send + Sync + 's,
    {
        match self.route.recording(self.draft.graph) {
            None => self
                .resolve(access, |draft, local| draft.submit(local, move |views| body(views, 0))),
            Some(recording) => self.record(recording, access, body),
        }
    }

    #[cold]
    #[inline(never)]
    fn record<A: SharedAccess<'s>, F, R: Outcome>(
        self,
        recording: OpenRecording<'_>,
        access: A,
        body: F,
    ) where
        F: for<'t> Fn(View<'s, 't, A>, u64) -> R + Send + Sync + 's,
    {
        if !self.route.check(self.draft.graph, &access, &self.draft.spec) {
            return;
        }
        if self.shared_draft(&access).is_none() {
            let local = access.localise(&mut ResolvedSlots::new(&SlotList::new()));
            return recording.add(self.draft, local, body);
        }
        let body = erase::<A, _>(move |views, iteration| body(views, iteration).into_result());
        // SAFETY: TP2; the body outlives `'s`, and only the tape's entry and its tasks use it.
        let body = unsafe { Stable::new(&**recording.hold(body)) };
        self.record_shared(recording, access, body);
    }

    /// Records a task of a local scope's recorder.
    pub(crate) fn record_local<A: Access<'s>, F, R: Outcome>(self, access: A, body: F)
    where
        F: for<'t> Fn(<A as Lend<'t>>::View, u64) -> R + Send + Sync + 's,
    {
        let recording =
            self.route.recording(self.draft.graph).expect("a recorder's recording is open");
        recording.add(self.draft, access, body);
    }

    /// This is compiled once for each type of access list, and not for each body.
    fn record_shared<A: SharedAccess<'s>>(
        self,
        recording: OpenRecording<'_>,
        access: A,
        body: Stable<ErasedBody<'s, A>>,
    ) {
        if !self.note_in(recording, &access) {
            return;
        }
        let task = self.for_replay(recording);
        let call = move |pass| {
            task.clone().resolve(access.clone(), |draft, local| match pass {
                Pass::Iteration(iteration) => {
                    draft.submit(local, move |views| body(views, iteration))
                }
                Pass::Resolving => {
                    OpenRecording::of_resolved(draft.graph).add(
                        draft,
                        local,
                        move |views, iteration| body(views, iteration),
                    );
                }
            });
        };
        // SAFETY: TP1; the graph and its shared side outlast its tapes. All else is handles, which outlive `'s`.
        unsafe { recording.add_resolvable(Box::new(call)) };
    }
}

type ErasedBody<'s, A> =
    dyn for<'t> Fn(View<'s, 't, A>, u64) -> Result<(), BoxError> + Send + Sync + 's;

fn erase<'s, A: SharedAccess<'s>, F>(body: F) -> Box<ErasedBody<'s, A>>
where
    F: for<'t> Fn(View<'s, 't, A>, u64) -> Result<(), BoxError> + Send + Sync + 's,
{
    Box::new(body)
}

impl<'s> AnyTask<'_, 's, FnOnceBody> {
    /// As [`Submit::submit`](crate::Submit::submit), with a body that runs once.
    #[inline]
    pub fn submit<A: SharedAccess<'s>, F>(self, access: A, body: F)
    where
        F: for<'t> FnOnce(View<'s, 't, A>) + Send + 's,
    {
        self.resolve(access, |draft, local| draft.submit(local, body));
    }

    /// As [`Submit::try_submit`](crate::Submit::try_submit), with a body that runs once.
    #[inline]
    pub fn try_submit<A: SharedAccess<'s>, F, E>(self, access: A, body: F)
    where
        F: for<'t> FnOnce(View<'s, 't, A>) -> Result<(), E> + Send + 's,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        self.resolve(access, |draft, local| draft.submit(local, body));
    }
}

impl<Body> fmt::Debug for AnyTask<'_, '_, Body> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AnyTask").field("name", &self.draft.spec.name).finish_non_exhaustive()
    }
}
