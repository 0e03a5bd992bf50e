//! The calls that submit a task to a shared scope.
#![forbid(unsafe_code)]

use std::borrow::Cow;
use std::fmt;

use super::access::SharedAccess;
use super::scope::SharedScope;
use crate::api::task::TaskBuilder;
use crate::engines::ranks::shared_use::{ResolvedSlots, SlotList};
use crate::engines::ranks::task::{Resolution, SharedDraft};
use crate::graph::access::Lend;

/// What a body gets for the shared access list `A`.
pub(super) type View<'s, 't, A> = <<A as SharedAccess<'s>>::Local as Lend<'t>>::View;

/// A task that is being described; see [`SharedScope::task`].
#[derive(Clone)]
#[must_use = "a task does nothing until it is submitted"]
pub struct SharedTask<'s> {
    draft: SharedDraft<'s>,
}

impl<'s> SharedScope<'s, '_> {
    /// Submits a task. It runs on the owner of the first shared datum that it writes; or else of
    /// the first that it reads; or else of the first that it reduces; or else on rank 0.
    ///
    /// Every rank that it [concerns](Self::concerns) must submit it, in the same order and with the
    /// same name. The others drop it. The body never leaves its rank.
    #[track_caller]
    #[inline]
    pub fn submit<A: SharedAccess<'s>, F>(self, access: A, body: F)
    where
        F: for<'t> FnOnce(View<'s, 't, A>) + Send + 's,
    {
        self.task("").submit(access, body);
    }

    /// Submits a task that can fail, and thereby fail the scope on every rank.
    #[track_caller]
    #[inline]
    pub fn try_submit<A: SharedAccess<'s>, F, E>(self, access: A, body: F)
    where
        F: for<'t> FnOnce(View<'s, 't, A>) -> Result<(), E> + Send + 's,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        self.task("").try_submit(access, body);
    }

    /// Starts to describe a task with a name.
    #[track_caller]
    #[inline]
    pub fn task(self, name: impl Into<Cow<'s, str>>) -> SharedTask<'s> {
        let local = self.local.draft(name);
        SharedTask { draft: SharedDraft { local, shared: self.shared, chosen_rank: None } }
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
    #[inline]
    pub fn priority(mut self, priority: i64) -> Self {
        self.draft.local = self.draft.local.priority(priority);
        self
    }

    /// Runs the task on this rank of the group. What it writes goes back to its owners.
    ///
    /// # Panics
    /// If there is no such rank.
    #[track_caller]
    #[inline]
    pub fn on_rank(mut self, rank: usize) -> Self {
        self.draft.chosen_rank = Some(self.draft.shared.checked_rank(rank));
        self
    }

    /// As [`SharedScope::concerns`], for a task that may have been told its rank.
    pub fn concerns(&self, access: &impl SharedAccess<'s>) -> bool {
        self.draft.concerns(access)
    }

    /// As [`SharedScope::submit`].
    #[inline]
    pub fn submit<A: SharedAccess<'s>, F>(self, access: A, body: F)
    where
        F: for<'t> FnOnce(View<'s, 't, A>) + Send + 's,
    {
        self.launch(&access, |task, local| task.submit(local, body));
    }

    /// As [`SharedScope::try_submit`].
    #[inline]
    pub fn try_submit<A: SharedAccess<'s>, F, E>(self, access: A, body: F)
    where
        F: for<'t> FnOnce(View<'s, 't, A>) -> Result<(), E> + Send + 's,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        self.launch(&access, |task, local| task.try_submit(local, body));
    }

    /// Does this rank's part in the task. If the task runs here, `run` is called to submit it.
    #[inline(always)]
    pub(in crate::api) fn launch<A: SharedAccess<'s>>(
        self,
        access: &A,
        run: impl FnOnce(TaskBuilder<'s>, A::Local),
    ) {
        let mut slots = SlotList::new();
        let Resolution::RunsHere(later_steps) = self.draft.resolve(access, &mut slots) else {
            return;
        };
        let local_access = access.localise(&mut ResolvedSlots::new(&slots));
        run(TaskBuilder { draft: self.draft.local }, local_access);
        if let Some(later_steps) = later_steps {
            later_steps.take();
        }
    }
}

impl fmt::Debug for SharedTask<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = &self.draft.local.spec.name;
        f.debug_struct("SharedTask").field("name", name).finish_non_exhaustive()
    }
}
