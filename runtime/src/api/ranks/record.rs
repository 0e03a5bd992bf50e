//! Records a graph over shared data, and submits it again and again.
#![forbid(unsafe_code)]

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::fmt;

use super::access::SharedAccess;
use super::scope::SharedScope;
use super::task::{SharedTask, View};
use crate::engines::ranks::recording::OpenSharedRecording;

/// Submits one recorded task, given the number of the iteration.
type Resubmit<'s> = Box<dyn Fn(u64) + 's>;

/// Takes the tasks of a recording; see [`SharedScope::record`].
pub struct SharedRecorder<'s> {
    scope: SharedScope<'s, 's>,
    open: OpenSharedRecording<'s>,
    tasks: RefCell<Vec<Resubmit<'s>>>,
}

/// A graph that can be run many times; see [`SharedScope::record`].
pub struct SharedRecording<'s> {
    tasks: Vec<Resubmit<'s>>,
    iterations: Cell<u64>,
}

impl<'s> SharedScope<'s, '_> {
    /// As [`Scope::record`](crate::Scope::record), over shared data. A rank must record each task
    /// that concerns it in any iteration.
    ///
    /// Each iteration has replicas of its own, so its dependencies are inferred afresh: a replay
    /// here costs what submitting does.
    pub fn record(self, submit: impl FnOnce(&SharedRecorder<'s>)) -> SharedRecording<'s> {
        let open = OpenSharedRecording::on(self.local.graph, self.shared);
        let recorder = SharedRecorder { scope: self.narrowed(), open, tasks: RefCell::default() };
        submit(&recorder);
        SharedRecording { tasks: recorder.tasks.into_inner(), iterations: Cell::new(0) }
    }

    /// Submits `times` more iterations of a recording.
    pub fn replay(self, recording: &SharedRecording<'s>, times: u64) {
        let first = recording.iterations.get();
        let end = first.saturating_add(times);
        recording.iterations.set(end);
        for iteration in first..end {
            if self.local.has_failed() {
                break;
            }
            for resubmit in &recording.tasks {
                resubmit(iteration);
            }
        }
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
        SharedRecordedTask { recorder: self, task: self.scope.task(name) }
    }
}

/// A task that is being described for a recording; see [`SharedRecorder::task`].
#[derive(Debug)]
#[must_use = "a task is not recorded until it is submitted"]
pub struct SharedRecordedTask<'r, 's> {
    recorder: &'r SharedRecorder<'s>,
    task: SharedTask<'s>,
}

impl<'s> SharedRecordedTask<'_, 's> {
    /// As [`SharedTask::priority`].
    pub fn priority(self, priority: i64) -> Self {
        Self { task: self.task.priority(priority), ..self }
    }

    /// As [`SharedTask::on_rank`].
    #[track_caller]
    pub fn on_rank(self, rank: usize) -> Self {
        Self { task: self.task.on_rank(rank), ..self }
    }

    /// As [`SharedRecorder::submit`].
    pub fn submit<A: SharedAccess<'s>, F>(self, access: A, body: F)
    where
        F: for<'t> Fn(View<'s, 't, A>, u64) + Send + Sync + 's,
    {
        self.try_submit(access, move |views, iteration| {
            body(views, iteration);
            Ok::<_, std::convert::Infallible>(())
        });
    }

    /// As [`SharedRecorder::try_submit`].
    pub fn try_submit<A: SharedAccess<'s>, F, E>(self, access: A, body: F)
    where
        F: for<'t> Fn(View<'s, 't, A>, u64) -> Result<(), E> + Send + Sync + 's,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        let Self { recorder, task } = self;
        recorder.open.note(&access);
        let body = recorder.scope.local.hold(body).for_tasks();
        recorder.tasks.borrow_mut().push(Box::new(move |iteration| {
            task.clone().launch(&access, |task, local| {
                task.try_submit(local, move |views| body(views, iteration))
            });
        }));
    }
}

impl fmt::Debug for SharedRecorder<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedRecorder").field("tasks", &self.tasks.borrow().len()).finish()
    }
}

impl fmt::Debug for SharedRecording<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedRecording").field("tasks", &self.tasks.len()).finish()
    }
}
