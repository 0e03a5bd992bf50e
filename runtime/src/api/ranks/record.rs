//! Records a graph over shared data, and submits it again and again.
#![forbid(unsafe_code)]

use std::borrow::Cow;
use std::fmt;

use neardag_topology::ZoneId;

use super::access::SharedAccess;
use super::scope::SharedScope;
use crate::api::any::recording::Recording;
use crate::api::any::scope::AnyScope;
use crate::api::any::submit::Submit;
use crate::api::any::task::{AnyTask, View};

/// Takes the tasks of a recording; see [`SharedScope::record`].
pub struct SharedRecorder<'s> {
    scope: AnyScope<'s, 's>,
}

/// A graph that can be run many times; see [`SharedScope::record`].
pub struct SharedRecording<'s>(Recording<'s>);

impl<'s> Submit<'s> for &SharedRecorder<'s> {
    #[inline]
    fn any<'a>(self) -> AnyScope<'a, 's>
    where
        Self: 'a,
    {
        self.scope
    }
}

impl<'s> SharedScope<'s, '_> {
    /// As [`Scope::record`](crate::Scope::record), over shared data. A rank must record each task
    /// that concerns it in any iteration.
    ///
    /// The first iteration is submitted as any tasks are. Its transfers are then planned, and later
    /// iterations reuse the plan and its buffers. The guide's page on ranks lists what prevents that.
    pub fn record(self, submit: impl FnOnce(&SharedRecorder<'s>)) -> SharedRecording<'s> {
        SharedRecording(self.any().record_with(|scope| submit(&SharedRecorder { scope })))
    }

    /// Submits `times` more iterations of a recording.
    #[track_caller]
    pub fn replay(self, recording: &SharedRecording<'s>, times: u64) {
        self.any().replay_times(&recording.0, times);
    }
}

impl<'s> SharedRecorder<'s> {
    /// Records a task, as [`SharedScope::submit`] would submit it. The body also gets the number
    /// of the iteration.
    #[track_caller]
    pub fn submit<A: SharedAccess<'s>, F>(&self, access: A, body: F)
    where
        F: for<'t> Fn(View<'s, 't, A>, u64) + Send + Sync + 's,
    {
        self.task("").submit(access, body);
    }

    /// Records a task that can fail.
    #[track_caller]
    pub fn try_submit<A: SharedAccess<'s>, F, E>(&self, access: A, body: F)
    where
        F: for<'t> Fn(View<'s, 't, A>, u64) -> Result<(), E> + Send + Sync + 's,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        self.task("").try_submit(access, body);
    }

    /// Starts to describe a task with a name.
    #[track_caller]
    pub fn task(&self, name: impl Into<Cow<'s, str>>) -> SharedRecordedTask<'_, 's> {
        SharedRecordedTask { task: Submit::task(self, name).on_one_rank() }
    }
}

/// A task that is being described for a recording; see [`SharedRecorder::task`].
#[derive(Debug)]
#[must_use = "a task is not recorded until it is submitted"]
pub struct SharedRecordedTask<'r, 's> {
    pub(in crate::api) task: AnyTask<'r, 's>,
}

impl<'s> SharedRecordedTask<'_, 's> {
    /// As [`AnyTask::priority`].
    pub fn priority(self, priority: i64) -> Self {
        Self { task: self.task.priority(priority) }
    }

    /// As [`AnyTask::cost`].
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

    /// As [`AnyTask::on_rank`].
    #[track_caller]
    pub fn on_rank(self, rank: usize) -> Self {
        Self { task: self.task.on_rank(rank) }
    }

    /// As [`SharedRecorder::submit`].
    pub fn submit<A: SharedAccess<'s>, F>(self, access: A, body: F)
    where
        F: for<'t> Fn(View<'s, 't, A>, u64) + Send + Sync + 's,
    {
        self.task.submit_numbered(access, body);
    }

    /// As [`SharedRecorder::try_submit`].
    pub fn try_submit<A: SharedAccess<'s>, F, E>(self, access: A, body: F)
    where
        F: for<'t> Fn(View<'s, 't, A>, u64) -> Result<(), E> + Send + Sync + 's,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        self.task.submit_numbered(access, body);
    }
}

impl fmt::Debug for SharedRecorder<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedRecorder").field("tasks", &self.scope.recorded_tasks()).finish()
    }
}

impl fmt::Debug for SharedRecording<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedRecording").field("tasks", &self.0.tasks()).finish()
    }
}
