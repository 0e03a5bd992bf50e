//! The calls that record a graph.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use neardag_topology::ZoneId;

use super::any::recording::Recording;
use super::any::scope::AnyScope;
use super::any::submit::Submit;
use super::any::task::AnyTask;
use super::scope::Scope;
use crate::graph::access::{Access, Lend};

impl<'s, 'env> Scope<'s, 'env> {
    /// Captures the tasks that `submit` gives the recorder, without running them, for
    /// [`replay`](Self::replay). A body takes its views and the number of the iteration.
    ///
    /// If no task has a priority, those on or near the critical path get one, from their
    /// [costs](RecordedTask::cost). Commuting tasks run in their recorded order. Reductions are
    /// merged in every iteration.
    ///
    /// `submit` may make data. Scratch data that it also discards are zeros again in each iteration. The
    /// scope fails if its own `submit` is called meanwhile, if it is given a replay or a section, or if it is
    /// asked for a datum that a recorded task writes.
    ///
    /// ```
    /// let rt = neardag::Runtime::new()?;
    /// let mut a = 0;
    /// let mut sum = 0;
    /// rt.scope(|s| {
    ///     let a = s.lend(&mut a);
    ///     let sum = s.lend(&mut sum);
    ///     let step = s.record(|r| {
    ///         r.submit(a.write(), |a, iteration| *a = iteration);
    ///         r.submit((a.read(), sum.write()), |(a, sum), _| *sum += a);
    ///     });
    ///     s.replay(&step, 3); // iterations 0, 1 and 2
    ///     s.submit(sum.write(), |sum| *sum *= 10);
    ///     s.replay(&step, 2); // iterations 3 and 4
    /// })?;
    /// assert_eq!(sum, 37);
    /// # Ok::<(), neardag::Error>(())
    /// ```
    pub fn record(&'s self, submit: impl FnOnce(&Recorder<'s, 'env>)) -> Recording<'s> {
        self.any().record_with(|scope| submit(&Recorder { scope, env: PhantomData }))
    }
}

impl<'s> Scope<'s, '_> {
    /// Submits `times` more iterations of a recording; see [`record`](Self::record).
    ///
    /// The result is that of submitting its tasks again and again. Iterations overlap each other
    /// and other tasks as far as their data allow. One call for many iterations is cheapest, as
    /// workers then run them with no help from the submitter.
    #[track_caller]
    pub fn replay(&'s self, recording: &Recording<'s>, times: u64) {
        self.any().replay_times(recording, times);
    }
}

/// Takes the tasks of a recording; see [`Scope::record`].
pub struct Recorder<'s, 'env> {
    scope: AnyScope<'s, 's>,
    env: PhantomData<&'s Scope<'s, 'env>>,
}

impl<'s> Submit<'s> for &Recorder<'s, '_> {
    #[inline]
    fn any<'a>(self) -> AnyScope<'a, 's>
    where
        Self: 'a,
    {
        self.scope
    }
}

impl<'s, 'env> Recorder<'s, 'env> {
    /// Records a task, as [`Scope::submit`] would submit it.
    #[track_caller]
    pub fn submit<A: Access<'s>, F>(&self, access: A, body: F)
    where
        F: for<'t> Fn(<A as Lend<'t>>::View, u64) + Send + Sync + 's,
    {
        self.task("").submit(access, body);
    }

    /// Records a task that can fail, as [`Scope::try_submit`] would submit it.
    #[track_caller]
    pub fn try_submit<A: Access<'s>, F, E>(&self, access: A, body: F)
    where
        F: for<'t> Fn(<A as Lend<'t>>::View, u64) -> Result<(), E> + Send + Sync + 's,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        self.task("").try_submit(access, body);
    }

    /// Starts to describe a task with a name.
    #[track_caller]
    pub fn task(&self, name: impl Into<Cow<'s, str>>) -> RecordedTask<'_, 's, 'env> {
        RecordedTask { task: Submit::task(self, name), recorder: PhantomData }
    }
}

impl fmt::Debug for Recorder<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recorder").field("tasks", &self.scope.recorded_tasks()).finish()
    }
}

/// A task that is being described for a recording; see [`Recorder::task`].
#[must_use = "a task is not recorded until it is submitted"]
pub struct RecordedTask<'r, 's, 'env> {
    pub(super) task: AnyTask<'r, 's>,
    recorder: PhantomData<&'r Recorder<'s, 'env>>,
}

impl<'s> RecordedTask<'_, 's, '_> {
    /// As [`TaskBuilder::priority`](crate::TaskBuilder::priority). One priority other than zero
    /// turns the automatic ones off for the whole recording.
    pub fn priority(self, priority: i64) -> Self {
        Self { task: self.task.priority(priority), ..self }
    }

    /// The task's length on the critical path, where a task without a cost counts as one.
    pub fn cost(self, cost: f64) -> Self {
        Self { task: self.task.cost(cost), ..self }
    }

    /// As [`TaskBuilder::near`](crate::TaskBuilder::near).
    pub fn near(self, zone: ZoneId) -> Self {
        Self { task: self.task.near(zone), ..self }
    }

    /// As [`TaskBuilder::bound_to`](crate::TaskBuilder::bound_to).
    pub fn bound_to(self, zone: ZoneId) -> Self {
        Self { task: self.task.bound_to(zone), ..self }
    }

    /// As [`TaskBuilder::on_worker`](crate::TaskBuilder::on_worker).
    pub fn on_worker(self, worker: usize) -> Self {
        Self { task: self.task.on_worker(worker), ..self }
    }

    /// As [`Recorder::submit`].
    pub fn submit<A: Access<'s>, F>(self, access: A, body: F)
    where
        F: for<'t> Fn(<A as Lend<'t>>::View, u64) + Send + Sync + 's,
    {
        self.task.record_local(access, body);
    }

    /// As [`Recorder::try_submit`].
    pub fn try_submit<A: Access<'s>, F, E>(self, access: A, body: F)
    where
        F: for<'t> Fn(<A as Lend<'t>>::View, u64) -> Result<(), E> + Send + Sync + 's,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        self.task.record_local(access, body);
    }
}

impl fmt::Debug for RecordedTask<'_, '_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RecordedTask")
            .field("name", &self.task.draft.spec.name)
            .finish_non_exhaustive()
    }
}
