//! The calls that record a graph.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use neardag_topology::ZoneId;

use super::scope::Scope;
use crate::graph::access::{Access, Lend};
use crate::graph::draft::Draft;
use crate::graph::replay::launch;
use crate::graph::replay::recording::{OpenRecording, Tape};
use crate::kernel::spec::Affinity;

/// A graph that can be run many times; see [`Scope::record`].
pub struct Recording<'s> {
    tape: Tape<'s>,
    invariant: PhantomData<*mut &'s ()>,
}

impl Recording<'_> {
    /// The number of tasks in one iteration.
    pub fn tasks(&self) -> usize {
        self.tape.len()
    }

    /// How many iterations have been submitted, which is the number of the next.
    pub fn iterations(&self) -> u64 {
        self.tape.iterations.get()
    }
}

impl fmt::Debug for Recording<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recording").field("tasks", &self.tasks()).finish_non_exhaustive()
    }
}

impl<'s, 'env> Scope<'s, 'env> {
    /// Captures the tasks that `submit` gives the recorder, without running them, for
    /// [`replay`](Self::replay). A body takes its views and the number of the iteration.
    ///
    /// If no task has a priority, those on or near the critical path get one, from their
    /// [costs](RecordedTask::cost). Commuting tasks run in their recorded order. Reductions are
    /// merged in every iteration. The bodies are kept until the scope ends.
    ///
    /// `submit` may make data, but the scope fails if it is given a task, a replay or a section
    /// meanwhile, or is asked for a datum that a recorded task writes.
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
        let recorder = Recorder { scope: self, open: OpenRecording::on(self.graph) };
        submit(&recorder);
        Recording { tape: recorder.open.finish(), invariant: PhantomData }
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
        launch::replay(self.graph, &recording.tape, times);
    }
}

/// Takes the tasks of a recording; see [`Scope::record`].
pub struct Recorder<'s, 'env> {
    scope: &'s Scope<'s, 'env>,
    open: OpenRecording<'s>,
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
        // Every replay can then borrow the name.
        let name: &'s str = match name.into() {
            Cow::Borrowed(name) => name,
            Cow::Owned(name) => self.scope.keep(name),
        };
        RecordedTask { recorder: self, draft: self.scope.draft(name) }
    }
}

impl fmt::Debug for Recorder<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recorder").field("tasks", &self.open.len()).finish()
    }
}

/// A task that is being described for a recording; see [`Recorder::task`].
#[must_use = "a task is not recorded until it is submitted"]
pub struct RecordedTask<'r, 's, 'env> {
    recorder: &'r Recorder<'s, 'env>,
    draft: Draft<'s>,
}

impl<'s> RecordedTask<'_, 's, '_> {
    /// As [`TaskBuilder::priority`](crate::TaskBuilder::priority). One priority other than zero
    /// turns the automatic ones off for the whole recording.
    pub fn priority(self, priority: i64) -> Self {
        Self { draft: self.draft.priority(priority), ..self }
    }

    /// The task's length on the critical path, where a task without a cost counts as one.
    pub fn cost(self, cost: f64) -> Self {
        Self { draft: self.draft.cost(cost), ..self }
    }

    /// As [`TaskBuilder::near`](crate::TaskBuilder::near).
    pub fn near(self, zone: ZoneId) -> Self {
        Self { draft: self.draft.affinity(Affinity::Near(zone)), ..self }
    }

    /// As [`TaskBuilder::bound_to`](crate::TaskBuilder::bound_to).
    pub fn bound_to(self, zone: ZoneId) -> Self {
        Self { draft: self.draft.affinity(Affinity::Bound(zone)), ..self }
    }

    /// As [`Recorder::submit`].
    pub fn submit<A: Access<'s>, F>(self, access: A, body: F)
    where
        F: for<'t> Fn(<A as Lend<'t>>::View, u64) + Send + Sync + 's,
    {
        self.recorder.open.add(self.draft, access, body);
    }

    /// As [`Recorder::try_submit`].
    pub fn try_submit<A: Access<'s>, F, E>(self, access: A, body: F)
    where
        F: for<'t> Fn(<A as Lend<'t>>::View, u64) -> Result<(), E> + Send + Sync + 's,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        self.recorder.open.add(self.draft, access, body);
    }
}

impl fmt::Debug for RecordedTask<'_, '_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RecordedTask").field("name", &self.draft.spec.name).finish_non_exhaustive()
    }
}
