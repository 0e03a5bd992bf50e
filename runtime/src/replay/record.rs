//! The calls that record a graph.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::fmt;
use std::marker::PhantomData;

use super::plan::Plan;
use super::recurrence::Repeatable;
use crate::arena::Stable;
use crate::data::access::Outcome;
use crate::data::slot::Use;
use crate::error::BoxError;
use crate::numa::site::Site;
use crate::scope::graph::Graph;
use crate::task::block::{Spec, flag};
use crate::{Access, Lend, Scope, ZoneId};

/// One recorded task.
#[derive(Clone)]
pub(super) struct Node<'s> {
    pub(super) spec: Spec<'s>,
    pub(super) body: Stable<dyn Repeatable + 's>,
    pub(super) uses: Vec<Use>,
}

/// A graph that can be run many times; see [`Scope::record`].
pub struct Recording<'s> {
    pub(super) nodes: Vec<Node<'s>>,
    /// Each datum that the nodes name, once, with its strongest mode.
    pub(super) data: Vec<Use>,
    pub(super) plan: RefCell<Option<Plan<'s>>>,
    pub(super) iterations: Cell<u64>,
    invariant: PhantomData<*mut &'s ()>,
}

impl Recording<'_> {
    /// The number of tasks in one iteration.
    pub fn tasks(&self) -> usize {
        self.nodes.len()
    }

    /// How many iterations have been submitted, which is the number of the next.
    pub fn iterations(&self) -> u64 {
        self.iterations.get()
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
    /// let (mut a, mut sum) = (0, 0);
    /// rt.scope(|s| {
    ///     let (a, sum) = (s.lend(&mut a), s.lend(&mut sum));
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
        let open = OpenRecording::on(self.graph);
        let recorder = Recorder { scope: self, depth: open.depth, nodes: RefCell::default() };
        submit(&recorder);
        drop(open);
        let nodes = recorder.nodes.into_inner();
        let mut data: Vec<_> = nodes.iter().flat_map(|node| &node.uses).copied().collect();
        data.sort_unstable_by_key(|used| {
            (used.slot.address(), used.generation, std::cmp::Reverse(used.mode))
        });
        data.dedup_by_key(|used| (used.slot, used.generation));
        let (plan, iterations) = Default::default();
        Recording { nodes, data, plan, iterations, invariant: PhantomData }
    }
}

/// While this lives, its graph refuses what would be mistaken for a part of a recording.
pub(crate) struct OpenRecording<'s> {
    graph: &'s Graph,
    /// Its place in `Graph::recordings`.
    pub(crate) depth: usize,
}

impl<'s> OpenRecording<'s> {
    pub(crate) fn on(graph: &'s Graph) -> Self {
        graph.restrictions.update(|count| count + 1);
        let mut recordings = graph.recordings.borrow_mut();
        recordings.push(Vec::new());
        Self { graph, depth: recordings.len() - 1 }
    }
}

impl Drop for OpenRecording<'_> {
    fn drop(&mut self) {
        self.graph.recordings.borrow_mut().pop();
        self.graph.restrictions.update(|count| count - 1);
    }
}

/// Takes the tasks of a recording; see [`Scope::record`].
pub struct Recorder<'s, 'env> {
    scope: &'s Scope<'s, 'env>,
    depth: usize,
    nodes: RefCell<Vec<Node<'s>>>,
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
        let name = match name.into() {
            Cow::Borrowed(name) => name,
            Cow::Owned(name) => self.scope.keep(name),
        };
        RecordedTask { recorder: self, spec: Spec::named(name) }
    }
}

impl fmt::Debug for Recorder<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recorder").field("tasks", &self.nodes.borrow().len()).finish()
    }
}

/// A task that is being described for a recording; see [`Recorder::task`].
#[must_use = "a task is not recorded until it is submitted"]
pub struct RecordedTask<'r, 's, 'env> {
    recorder: &'r Recorder<'s, 'env>,
    spec: Spec<'s>,
}

impl<'s> RecordedTask<'_, 's, '_> {
    /// As [`TaskBuilder::priority`](crate::TaskBuilder::priority). One priority other than zero
    /// turns the automatic ones off for the whole recording.
    pub fn priority(mut self, priority: i64) -> Self {
        self.spec.priority = priority;
        self
    }

    /// The task's length on the critical path, where a task without a cost counts as one.
    pub fn cost(mut self, cost: f64) -> Self {
        self.spec.cost = Some(cost);
        self
    }

    /// As [`TaskBuilder::near`](crate::TaskBuilder::near).
    pub fn near(mut self, zone: ZoneId) -> Self {
        self.recorder.scope.graph.steer(&mut self.spec, zone, flag::HINTED);
        self
    }

    /// As [`TaskBuilder::bound_to`](crate::TaskBuilder::bound_to).
    pub fn bound_to(mut self, zone: ZoneId) -> Self {
        self.recorder.scope.graph.steer(&mut self.spec, zone, flag::BOUND);
        self
    }

    /// As [`Recorder::submit`].
    pub fn submit<A: Access<'s>, F>(self, access: A, body: F)
    where
        F: for<'t> Fn(<A as Lend<'t>>::View, u64) + Send + Sync + 's,
    {
        self.record(Repeated { access, body });
    }

    /// As [`Recorder::try_submit`].
    pub fn try_submit<A: Access<'s>, F, E>(self, access: A, body: F)
    where
        F: for<'t> Fn(<A as Lend<'t>>::View, u64) -> Result<(), E> + Send + Sync + 's,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        self.record(Repeated { access, body });
    }

    fn record(self, body: impl Repeatable + 's) {
        let (Recorder { scope, depth, nodes }, spec) = (self.recorder, self.spec);
        let mut uses = Vec::new();
        body.each_use(&mut |used| uses.push(used));
        if scope.graph.succeeded(scope.graph.check_alone(&uses, &spec)) {
            let writes = uses.iter().filter(|used| used.mode.writes());
            scope.graph.recordings.borrow_mut()[*depth].extend(writes);
            let body = scope.hold(body).map(|body| body as &(dyn Repeatable + 's)).for_tasks();
            nodes.borrow_mut().push(Node { spec, body, uses });
        }
    }
}

impl fmt::Debug for RecordedTask<'_, '_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RecordedTask").field("name", &self.spec.name).finish_non_exhaustive()
    }
}

struct Repeated<A, F> {
    access: A,
    body: F,
}

impl<A, F, R: Outcome> Repeatable for Repeated<A, F>
where
    A: for<'t> Lend<'t> + Send + Sync,
    F: for<'t> Fn(<A as Lend<'t>>::View, u64) -> R + Send + Sync,
{
    unsafe fn run(&self, site: &Site, iteration: u64) -> Result<(), BoxError> {
        site.visit(&self.access);
        // SAFETY: V1 is the caller's promise.
        (self.body)(unsafe { self.access.view(site.worker) }, iteration).into_result()
    }

    fn each_use(&self, mut visit: &mut dyn FnMut(Use)) {
        self.access.each_use(&mut visit);
    }
}
