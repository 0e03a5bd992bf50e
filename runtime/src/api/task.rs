//! The calls that submit a task.

use std::borrow::Cow;
use std::fmt;

use neardag_topology::{WorkerId, ZoneId};

use super::scope::Scope;
use crate::graph::access::{Access, Lend};
use crate::graph::draft::Draft;
use crate::kernel::spec::{Affinity, Spec};

impl<'s> Scope<'s, '_> {
    /// Submits a task, which runs once the earlier tasks that it depends on have finished.
    ///
    /// This waits if the window is full, and allocates nothing in steady state. A task that names
    /// one datum twice and writes it fails the scope; in a failed scope, tasks are dropped.
    ///
    /// ```
    /// let rt = neardag::Runtime::new()?;
    /// let mut a = 1;
    /// let mut b = 0;
    /// rt.scope(|s| {
    ///     let a = s.lend(&mut a);
    ///     let b = s.lend(&mut b);
    ///     s.submit(a.write(), |a| *a += 1);
    ///     s.submit((a.read(), b.write()), |(a, b)| *b = a * 10);
    /// })?;
    /// assert_eq!(b, 20);
    /// # Ok::<(), neardag::Error>(())
    /// ```
    #[inline]
    #[track_caller]
    pub fn submit<A: Access<'s>, F>(&'s self, access: A, body: F)
    where
        F: for<'t> FnOnce(<A as Lend<'t>>::View) + Send + 's,
    {
        self.task("").submit(access, body);
    }

    /// Submits a task that can fail, and thereby fail its section or else the scope.
    ///
    /// ```
    /// let rt = neardag::Runtime::new()?;
    /// let mut n = 0_u8;
    /// let result = rt.scope(|s| {
    ///     s.try_submit(s.lend(&mut n).write(), |n| "300".parse().map(|parsed| *n = parsed));
    /// });
    /// assert!(result.unwrap_err().downcast_ref::<std::num::ParseIntError>().is_some());
    /// # Ok::<(), neardag::Error>(())
    /// ```
    #[inline]
    #[track_caller]
    pub fn try_submit<A: Access<'s>, F, E>(&'s self, access: A, body: F)
    where
        F: for<'t> FnOnce(<A as Lend<'t>>::View) -> Result<(), E> + Send + 's,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        self.task("").try_submit(access, body);
    }

    /// Starts to describe a task with a name, which errors and policies see.
    #[inline]
    #[track_caller]
    pub fn task(&'s self, name: impl Into<Cow<'s, str>>) -> TaskBuilder<'s> {
        TaskBuilder { draft: self.draft(name) }
    }

    #[inline]
    #[track_caller]
    pub(crate) fn draft(&'s self, name: impl Into<Cow<'s, str>>) -> Draft<'s> {
        // SAFETY: T3; the scope ends within `'s`.
        unsafe { Draft::new(self.graph, Spec::named(name)) }
    }
}

/// A task that is being described; see [`Scope::task`].
#[must_use = "a task does nothing until it is submitted"]
pub struct TaskBuilder<'s> {
    pub(super) draft: Draft<'s>,
}

impl<'s> TaskBuilder<'s> {
    /// Among ready tasks, higher priorities run first. The default is zero, and is the cheapest.
    /// Nested scopes ignore priorities.
    #[inline]
    pub fn priority(self, priority: i64) -> Self {
        Self { draft: self.draft.priority(priority) }
    }

    /// An estimate of the task's work, in any unit, for policies that use one.
    #[inline]
    pub fn cost(self, cost: f64) -> Self {
        Self { draft: self.draft.cost(cost) }
    }

    /// Suggests a zone for the task, in place of the one that its data would give. Any worker may
    /// still steal it. A zone that does not exist fails the scope.
    pub fn near(self, zone: ZoneId) -> Self {
        Self { draft: self.draft.affinity(Affinity::Near(zone)) }
    }

    /// Lets only the workers of `zone` run the task, under any policy and before their other
    /// work. From then on the scope's opener runs no tasks, since it is not pinned.
    ///
    /// A zone without workers fails the scope, as does binding a task of a nested scope.
    pub fn bound_to(self, zone: ZoneId) -> Self {
        Self { draft: self.draft.affinity(Affinity::Bound(zone)) }
    }

    /// Lets only one worker run the task, and always on that worker's own thread; otherwise as
    /// [`bound_to`](Self::bound_to). Workers are numbered from zero, as [`worker`](crate::worker) gives them.
    pub fn on_worker(self, worker: usize) -> Self {
        Self { draft: self.draft.affinity(Affinity::Worker(WorkerId(worker))) }
    }

    /// As [`Scope::submit`].
    #[inline]
    pub fn submit<A: Access<'s>, F>(self, access: A, body: F)
    where
        F: for<'t> FnOnce(<A as Lend<'t>>::View) + Send + 's,
    {
        self.draft.submit(access, body);
    }

    /// As [`Scope::try_submit`].
    #[inline]
    pub fn try_submit<A: Access<'s>, F, E>(self, access: A, body: F)
    where
        F: for<'t> FnOnce(<A as Lend<'t>>::View) -> Result<(), E> + Send + 's,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        self.draft.submit(access, body);
    }
}

impl fmt::Debug for TaskBuilder<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TaskBuilder").field("name", &self.draft.spec.name).finish_non_exhaustive()
    }
}
