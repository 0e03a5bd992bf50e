//! The calls that submit a task to a shared scope.
#![forbid(unsafe_code)]

use std::borrow::Cow;
use std::fmt;

use neardag_topology::ZoneId;

use super::access::SharedAccess;
use super::scope::SharedScope;
use crate::api::any::scope::Route;
use crate::api::any::task::{AnyTask, FnOnceBody, Ranks, View};

/// A task that is being described; see [`SharedScope::task`].
#[derive(Clone)]
#[must_use = "a task does nothing until it is submitted"]
pub struct SharedTask<'s> {
    pub(in crate::api) task: AnyTask<'s, 's, FnOnceBody>,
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

    /// Submits a task that can fail, and thereby fail its section, or else the scope on every rank.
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
        let route = Route { shared: Some(self.shared), ..Route::default() };
        SharedTask { task: AnyTask::new(self.local.draft(name), route, Ranks::ByDataOrFirst) }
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
    /// As [`AnyTask::priority`].
    #[inline]
    pub fn priority(self, priority: i64) -> Self {
        Self { task: self.task.priority(priority) }
    }

    /// As [`AnyTask::cost`].
    #[inline]
    pub fn cost(self, cost: f64) -> Self {
        Self { task: self.task.cost(cost) }
    }

    /// As [`AnyTask::near`].
    pub fn near(self, zone: ZoneId) -> Self {
        Self { task: self.task.near(zone) }
    }

    /// As [`AnyTask::bound_to`].
    pub fn bound_to(self, zone: ZoneId) -> Self {
        Self { task: self.task.bound_to(zone) }
    }

    /// As [`AnyTask::on_worker`].
    pub fn on_worker(self, worker: usize) -> Self {
        Self { task: self.task.on_worker(worker) }
    }

    /// Runs the task on this rank of the group. What it writes goes back to its owners.
    ///
    /// # Panics
    /// If there is no such rank.
    #[track_caller]
    #[inline]
    pub fn on_rank(self, rank: usize) -> Self {
        Self { task: self.task.on_rank(rank) }
    }

    /// As [`SharedScope::concerns`], for a task that may have been told its rank.
    pub fn concerns(&self, access: &impl SharedAccess<'s>) -> bool {
        self.task.concerns(access)
    }

    /// As [`SharedScope::submit`].
    #[inline]
    pub fn submit<A: SharedAccess<'s>, F>(self, access: A, body: F)
    where
        F: for<'t> FnOnce(View<'s, 't, A>) + Send + 's,
    {
        self.task.submit(access, body);
    }

    /// As [`SharedScope::try_submit`].
    #[inline]
    pub fn try_submit<A: SharedAccess<'s>, F, E>(self, access: A, body: F)
    where
        F: for<'t> FnOnce(View<'s, 't, A>) -> Result<(), E> + Send + 's,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        self.task.try_submit(access, body);
    }
}

impl fmt::Debug for SharedTask<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = &self.task.draft.spec.name;
        f.debug_struct("SharedTask").field("name", name).finish_non_exhaustive()
    }
}
