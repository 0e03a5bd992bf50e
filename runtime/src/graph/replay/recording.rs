//! Collects the tasks of a recording.

use std::cell::{Cell, RefCell};

use super::plan::{RecordedStep, ReplayPlan};
use crate::graph::access::{Access, BodyResult, Lend};
use crate::graph::draft::Draft;
use crate::graph::prepare;
use crate::graph::state::Graph;
use crate::kernel::access::Use;
use crate::kernel::context::ExecutionContext;
use crate::kernel::recurrence::Repeatable;
use crate::support::error::BoxError;

/// A finished recording of the scope `'s`.
pub(crate) struct Tape<'s> {
    pub(super) tasks: Vec<RecordedStep<'s>>,
    /// Each datum that the tasks name, once, with its strongest mode.
    pub(super) data: Vec<Use>,
    pub(super) plan: RefCell<Option<ReplayPlan<'s>>>,
    /// How many iterations have been submitted.
    pub(crate) iterations: Cell<u64>,
}

impl Tape<'_> {
    pub(crate) fn len(&self) -> usize {
        self.tasks.len()
    }
}

/// While this lives, its graph refuses what would be mistaken for a part of a recording.
pub(crate) struct OpenRecording<'s> {
    graph: &'s Graph,
    /// How many recordings were open already.
    depth: usize,
    tasks: RefCell<Vec<RecordedStep<'s>>>,
}

impl<'s> OpenRecording<'s> {
    pub(crate) fn on(graph: &'s Graph) -> Self {
        graph.submitter.room_until.set(0);
        let mut recordings = graph.restrictions.recordings.borrow_mut();
        recordings.push(Vec::new());
        Self { graph, depth: recordings.len() - 1, tasks: RefCell::default() }
    }

    pub(crate) fn depth(&self) -> usize {
        self.depth
    }

    pub(crate) fn len(&self) -> usize {
        self.tasks.borrow().len()
    }

    /// Notes an access of a recorded task, so that the submitter cannot read what that is to write.
    pub(crate) fn note(&self, used: Use) {
        if used.mode.writes() {
            self.graph.restrictions.recordings.borrow_mut()[self.depth].push(used);
        }
    }

    /// Records a task. `draft` must have a borrowed name, so that each replay can copy it for nothing.
    pub(crate) fn add<A: Access<'s>, F, R: BodyResult>(&self, draft: Draft<'s>, access: A, body: F)
    where
        F: for<'t> Fn(<A as Lend<'t>>::View, u64) -> R + Send + Sync + 's,
    {
        let Draft { graph, spec, .. } = draft;
        let mut uses = Vec::new();
        access.each_use(&mut |used| uses.push(used));
        if !graph.submitter.succeeded(prepare::check_alone(graph, &uses, &spec)) {
            return;
        }
        for &used in &uses {
            self.note(used);
        }
        // SAFETY: the accesses and the body outlive `'s`, within which a draft's scope ends.
        let body = unsafe { graph.hold(Repeated { access, body }) };
        let body = body.map(|body| body as &(dyn Repeatable + 's)).for_tasks();
        self.tasks.borrow_mut().push(RecordedStep { spec, body, uses });
    }

    pub(crate) fn finish(self) -> Tape<'s> {
        let tasks = self.tasks.take();
        let mut data: Vec<_> = tasks.iter().flat_map(|task| &task.uses).copied().collect();
        data.sort_unstable_by_key(|used| {
            (used.slot.address(), used.generation, std::cmp::Reverse(used.mode))
        });
        data.dedup_by_key(|used| (used.slot, used.generation));
        Tape { tasks, data, plan: RefCell::new(None), iterations: Cell::new(0) }
    }
}

impl Drop for OpenRecording<'_> {
    fn drop(&mut self) {
        self.graph.restrictions.recordings.borrow_mut().pop();
    }
}

struct Repeated<A, F> {
    access: A,
    body: F,
}

impl<A, F, R: BodyResult> Repeatable for Repeated<A, F>
where
    A: for<'t> Lend<'t> + Send + Sync,
    F: for<'t> Fn(<A as Lend<'t>>::View, u64) -> R + Send + Sync,
{
    unsafe fn run(&self, context: &ExecutionContext, iteration: u64) -> Result<(), BoxError> {
        context.visit(&self.access);
        // SAFETY: V1 is the caller's promise.
        (self.body)(unsafe { self.access.view(context.worker) }, iteration).into_result()
    }

    fn each_use(&self, mut visit: &mut dyn FnMut(Use)) {
        self.access.each_use(&mut visit);
    }
}
