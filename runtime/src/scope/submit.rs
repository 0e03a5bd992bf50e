//! The calls that submit a task.

use std::borrow::Cow;
use std::fmt;

use super::Scope;
use super::graph::Graph;
use crate::data::access::Once;
use crate::task::block::{Spec, flag};
use crate::{Access, Lend, ZoneId};

impl<'s> Scope<'s, '_> {
    /// Submits a task, which runs once the earlier tasks that it depends on have finished.
    ///
    /// This waits if the window is full, and allocates nothing in steady state. A task that names
    /// one datum twice and writes it fails the scope; in a failed scope, tasks are dropped.
    ///
    /// ```
    /// let rt = neardag::Runtime::new()?;
    /// let (mut a, mut b) = (1, 0);
    /// rt.scope(|s| {
    ///     let (a, b) = (s.lend(&mut a), s.lend(&mut b));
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
        self.task_of(Spec::named(name))
    }

    #[inline]
    pub(crate) fn task_of(&'s self, spec: Spec<'s>) -> TaskBuilder<'s> {
        TaskBuilder { graph: self.graph, spec, invariant: Default::default() }
    }
}

/// A task that is being described; see [`Scope::task`].
#[must_use = "a task does nothing until it is submitted"]
pub struct TaskBuilder<'s> {
    pub(crate) graph: &'s Graph,
    pub(crate) spec: Spec<'s>,
    invariant: std::marker::PhantomData<*mut &'s ()>,
}

impl<'s> TaskBuilder<'s> {
    /// Among ready tasks, higher priorities run first. The default is zero, and is the cheapest.
    /// Nested scopes ignore priorities.
    #[inline]
    pub fn priority(mut self, priority: i64) -> Self {
        self.spec.priority = priority;
        self
    }

    /// An estimate of the task's work, in any unit, for policies that use one.
    #[inline]
    pub fn cost(mut self, cost: f64) -> Self {
        self.spec.cost = Some(cost);
        self
    }

    /// Suggests a zone for the task, in place of the one that its data would give. Any worker may
    /// still steal it. A zone that does not exist fails the scope.
    pub fn near(mut self, zone: ZoneId) -> Self {
        self.graph.steer(&mut self.spec, zone, flag::HINTED);
        self
    }

    /// Lets only the workers of `zone` run the task, under any policy and before their other
    /// work. From then on the scope's opener runs no tasks, since it is not pinned.
    ///
    /// A zone without workers fails the scope, as does binding a task of a nested scope.
    pub fn bound_to(mut self, zone: ZoneId) -> Self {
        self.graph.steer(&mut self.spec, zone, flag::BOUND);
        self
    }

    /// As [`Scope::submit`].
    #[inline]
    pub fn submit<A: Access<'s>, F>(self, access: A, body: F)
    where
        F: for<'t> FnOnce(<A as Lend<'t>>::View) + Send + 's,
    {
        // SAFETY: T3; all three outlive `'s`.
        unsafe { self.graph.submit(self.spec, Once { access, body }) }
    }

    /// As [`Scope::try_submit`].
    #[inline]
    pub fn try_submit<A: Access<'s>, F, E>(self, access: A, body: F)
    where
        F: for<'t> FnOnce(<A as Lend<'t>>::View) -> Result<(), E> + Send + 's,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        // SAFETY: T3; all three outlive `'s`.
        unsafe { self.graph.submit(self.spec, Once { access, body }) }
    }
}

impl fmt::Debug for TaskBuilder<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TaskBuilder").field("name", &self.spec.name).finish_non_exhaustive()
    }
}
