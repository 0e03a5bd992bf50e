//! Submits iterations of a recording, and links them to the tasks before and after.

use std::collections::VecDeque;
use std::ops::Range;

use super::plan::{Border, Plan};
use super::record::{Node, Recording};
use super::recurrence::{Recurrence, Repeatable};
use crate::arena::Stable;
use crate::core::Core;
use crate::data::family;
use crate::data::reduction::ReductionPtr;
use crate::data::slot::{Mode, Use};
use crate::error::BoxError;
use crate::numa::site::Site;
use crate::scope::graph::Graph;
use crate::scope::wait::Until;
use crate::task::block::{Spec, TaskPtr, TaskRef, flag};
use crate::{Error, Scope};

/// A long replay is launched in stretches of about this many task runs, but of at least this many
/// iterations. A failed scope must go through those that were launched, and a launch costs about
/// as much as two iterations.
const STRETCH_RUNS: u64 = 1 << 14;
const STRETCH_ITERATIONS: u64 = 64;
/// The window counts a stretch as one iteration, so it would let thousands be launched.
const STRETCHES_AHEAD: usize = 8;

impl<'s> Scope<'s, '_> {
    /// Submits `times` more iterations of a recording; see [`record`](Self::record).
    ///
    /// The result is that of submitting its tasks again and again. Iterations overlap each other
    /// and other tasks as far as their data allow. One call for many iterations is cheapest, as
    /// workers then run them with no help from the submitter.
    #[track_caller]
    pub fn replay(&'s self, recording: &Recording<'s>, times: u64) {
        let spec = Spec::of_call("replay");
        let first = recording.iterations.replace(recording.iterations.get().saturating_add(times));
        self.graph.succeeded(self.try_replay(recording, first..recording.iterations.get(), &spec));
    }

    fn try_replay(
        &'s self,
        recording: &Recording<'s>,
        mut iterations: Range<u64>,
        spec: &Spec<'s>,
    ) -> Result<(), Error> {
        let graph = self.graph;
        graph.enter(spec.location)?;
        graph.check_not_recording(spec)?;
        graph.shared.failures.check()?;
        if iterations.is_empty() || recording.nodes.is_empty() {
            return Ok(());
        }
        if graph.watching.get() {
            recording
                .nodes
                .iter()
                .for_each(|node| graph.observe(&|visit| node.body.each_use(visit)));
            // A single pass, such as a start-up step, may show only some of the pattern.
            if iterations.end - iterations.start > 1 {
                graph.place_learned();
            }
        }
        let mut plan = recording.plan.borrow_mut();
        let usual = graph.restrictions.get() == 0
            && recording.data.iter().all(|used| used.slot.ledger.is_usual(used.generation));
        let plan = match &mut *plan {
            Some(plan) if usual && plan.usual => plan,
            plan => {
                let leaves = settle(graph, &recording.data, spec)?;
                let key = |leaf: &Use| (leaf.slot, leaf.generation);
                plan.take_if(|plan| !plan.leaves.iter().map(key).eq(leaves.iter().map(key)));
                plan.get_or_insert_with(|| {
                    Plan::new(&recording.nodes, leaves, |reduction| self.merge_node(reduction))
                })
            }
        };
        let steps = plan.steps.len() as u64;
        let mut launched: VecDeque<Vec<TaskRef>> = VecDeque::new();
        while !iterations.is_empty() {
            if launched.len() == STRETCHES_AHEAD {
                launched
                    .pop_front()
                    .into_iter()
                    .flatten()
                    .try_for_each(|task| graph.wait(Until::Finished(task)))?;
            }
            graph.make_room(steps)?;
            graph.shared.failures.check()?;
            let stretch = STRETCH_ITERATIONS.max(STRETCH_RUNS / steps);
            let end = iterations.end.min(iterations.start.saturating_add(stretch));
            let stretch = std::mem::replace(&mut iterations.start, end)..end;
            let mut tasks = Vec::new();
            launch(graph, plan, stretch, (!iterations.is_empty()).then_some(&mut tasks));
            launched.extend((!tasks.is_empty()).then_some(tasks));
        }
        Ok(())
    }

    fn merge_node(&'s self, reduction: ReductionPtr) -> Node<'s> {
        let body = self.hold(Merging { reduction, core: self.graph.shared.core });
        let body = body.map(|body| body as &(dyn Repeatable + 's)).for_tasks();
        let spec = Spec { location: reduction.location, ..Spec::named("merge") };
        Node { spec, body, uses: reduction.merge_uses().collect() }
    }
}

/// Checks a recording's data, brings them to rest, and returns their leaves.
fn settle(graph: &Graph, data: &[Use], spec: &Spec<'_>) -> Result<Vec<Use>, Error> {
    let subjects: Vec<_> = data.iter().map(|&used| family::subject(used)).collect();
    for (&used, &subject) in data.iter().zip(&subjects) {
        graph.check(&[used], spec)?;
        graph.prepare(&[Use { mode: Mode::Read, ..subject }], spec)?;
        let reduction = used.slot.ledger.get(|unusual| unusual.lane_of);
        if let Some(reduction) = reduction.filter(|reduction| !reduction.recorded.get()) {
            let bytes = subject.slot.bytes().saturating_mul(reduction.copy_count as u64);
            graph.wait_for_budget(|| bytes, spec)?;
            graph.shared.budget.charge(bytes);
            reduction.recorded.set(true);
        }
    }
    let mut leaves = Vec::new();
    family::resolve(&subjects, &mut leaves);
    for leaf in &leaves {
        graph.recall(leaf.slot, Mode::Write);
        graph.set_commuting(leaf.slot, false, true);
    }
    Ok(leaves)
}

/// Submits one stretch, and lists its tasks in `launched` if there is one.
fn launch(
    graph: &Graph,
    plan: &Plan<'_>,
    iterations: Range<u64>,
    launched: Option<&mut Vec<TaskRef>>,
) {
    let mut tasks = graph.launching.take();
    graph.mark_launch(plan.steps.len());
    tasks.extend(plan.steps.iter().map(|s| (graph.pool.take(graph.shared), s.predecessors_within)));
    let in_section = graph.restrictions.get() > 0;
    for (step, &(task, _)) in plan.steps.iter().zip(&tasks) {
        let mut spec = step.node.spec.clone();
        if in_section {
            spec.priority = graph.offset(spec.priority);
        }
        let successors = step.successors.iter().map(|&next| tasks[next].0);
        let (within, predecessors) = (step.successors_within, step.predecessors);
        let job = Recurrence::new(
            task,
            step.node.body,
            iterations.clone(),
            successors,
            within,
            predecessors,
        );
        // SAFETY: T1, as the task is not sealed; T3, as the scope keeps recorded names and bodies.
        unsafe { task.fill(spec, job) };
        task.add_flags(flag::RECURRING | if step.internal { flag::INTERNAL } else { 0 });
        if step.careful || in_section {
            graph.describe(task, step.leaves.iter().copied(), graph.enrol(task));
            task.rare().answers_for.set(task.serial.get());
        }
    }
    plan.borders.iter().for_each(|border| link_border(graph, border, &mut tasks));
    if let Some(launched) = launched {
        launched.extend(tasks.iter().map(|&(task, _)| TaskRef::new(task)));
    }
    tasks.drain(..).for_each(|(task, edges)| graph.seal(task, edges));
    graph.launching.set(tasks);
}

/// Enters the first and last accesses to a leaf in its history, counting the edges per task.
fn link_border(graph: &Graph, border: &Border, tasks: &mut [(TaskPtr, u32)]) {
    let history = &border.leaf.ledger.history;
    for &reader in &border.first_readers {
        tasks[reader].1 += history.follow_writer(tasks[reader].0, graph);
    }
    if let Some((first, last)) = border.writers {
        tasks[first].1 += history.follow_all(tasks[first].0, graph);
        history.set_writer(tasks[last].0);
    }
    border.last_readers.iter().for_each(|&reader| history.add_reader(tasks[reader].0, graph));
}

struct Merging {
    reduction: ReductionPtr,
    core: Stable<Core>,
}

impl Repeatable for Merging {
    unsafe fn run(&self, _: &Site, _: u64) -> Result<(), BoxError> {
        // SAFETY: its node holds the merge's uses.
        unsafe { self.reduction.merge(&self.core.crew) };
        Ok(())
    }

    fn each_use(&self, visit: &mut dyn FnMut(Use)) {
        self.reduction.merge_uses().for_each(visit);
    }
}
