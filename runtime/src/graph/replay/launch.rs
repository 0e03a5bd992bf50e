//! Submits iterations of a recording, and links them to the tasks before and after.

use std::collections::VecDeque;
use std::ops::Range;

use super::plan::{Border, RecordedStep, ReplayPlan, is_at_rest};
use super::recording::Tape;
use crate::graph::reduction_state::ReductionPtr;
use crate::graph::space::HostUse;
use crate::graph::state::Graph;
use crate::graph::wait::{self, Until};
use crate::graph::{family, prepare, relations, submit};
use crate::kernel::access::{Mode, Use};
use crate::kernel::context::ExecutionContext;
use crate::kernel::machine::Machine;
use crate::kernel::node::TaskRef;
use crate::kernel::observer::ScopeEvent;
use crate::kernel::pool::{Pool, Unsealed};
use crate::kernel::recurrence::{Recurrence, Repeatable};
use crate::kernel::spec::Spec;
use crate::kernel::task::Flags;
use crate::support::arena::Stable;
use crate::support::error::{BoxError, Error};

/// A long replay is launched in stretches of about `STRETCH_RUNS` task runs, but of at least
/// `STRETCH_ITERATIONS` iterations. A failed scope must go through those that were launched, and a
/// launch costs about as much as two iterations.
const STRETCH_RUNS: u64 = 1 << 14;
const STRETCH_ITERATIONS: u64 = 64;
/// The window counts a stretch as one iteration, so it alone would let thousands be launched.
const STRETCHES_AHEAD: usize = 8;

/// Submits `times` more iterations of a recording of this very graph.
#[track_caller]
pub(crate) fn replay(graph: &Graph, tape: &Tape<'_>, times: u64) {
    let first = tape.iterations.get();
    tape.iterations.set(first.saturating_add(times));
    let replayed = try_replay(graph, tape, first..tape.iterations.get(), &Spec::of_call("replay"));
    graph.submitter.succeeded(replayed);
}

fn try_replay(
    graph: &Graph,
    tape: &Tape<'_>,
    mut iterations: Range<u64>,
    spec: &Spec<'_>,
) -> Result<(), Error> {
    let submitter = &graph.submitter;
    submitter.enter(spec.location)?;
    prepare::check_not_recording(graph, spec)?;
    submitter.scope().failures.check()?;
    if iterations.is_empty() || tape.tasks.is_empty() {
        return Ok(());
    }
    let mut plan = tape.plan.borrow_mut();
    let is_direct = graph.restrictions.are_none() && tape.data.iter().all(is_at_rest);
    let plan = match &mut *plan {
        Some(plan) if is_direct && plan.is_direct => plan,
        plan => {
            let leaves = settle(graph, &tape.data, spec)?;
            let key = |leaf: &Use| (leaf.slot, leaf.generation);
            plan.take_if(|plan| !plan.leaves.iter().map(key).eq(leaves.iter().map(key)));
            plan.get_or_insert_with(|| {
                ReplayPlan::new(&tape.tasks, leaves, |reduction| merging_task(graph, reduction))
            })
        }
    };
    let steps = plan.steps.len() as u64;
    let stretch_length = STRETCH_ITERATIONS.max(STRETCH_RUNS / steps);
    let mut ahead: VecDeque<Vec<TaskRef>> = VecDeque::new();
    while !iterations.is_empty() {
        if ahead.len() == STRETCHES_AHEAD {
            for task in ahead.pop_front().unwrap_or_default() {
                wait::until(submitter, Until::Finished(task))?;
            }
        }
        wait::for_room(submitter, steps)?;
        submitter.scope().failures.check()?;
        let stretch =
            iterations.start..iterations.end.min(iterations.start.saturating_add(stretch_length));
        iterations.start = stretch.end;
        let mut tasks = graph.spare.unsealed.take();
        make_stretch(graph, plan, stretch, &mut tasks);
        if !iterations.is_empty() {
            ahead.push_back(tasks.iter().map(|task| task.reference).collect());
        }
        for task in tasks.drain(..) {
            // SAFETY: `make_stretch` has filled the task.
            unsafe { submitter.seal(task) };
        }
        graph.spare.unsealed.set(tasks);
    }
    Ok(())
}

/// Checks a recording's data, brings them to rest, and returns their leaves.
fn settle(graph: &Graph, data: &[Use], spec: &Spec<'_>) -> Result<Vec<Use>, Error> {
    let subjects: Vec<_> = data.iter().map(|&used| family::subject(used)).collect();
    for (&used, &subject) in data.iter().zip(&subjects) {
        prepare::check(graph, &[used], spec)?;
        prepare::accesses(graph, &[Use { mode: Mode::Read, ..subject }], spec)?;
        if let Some(reduction) = relations::copy_of(used.slot)
            && !reduction.is_recorded.get()
        {
            let bytes = subject.slot.bytes().saturating_mul(reduction.copy_count as u64);
            prepare::wait_for_budget(graph, &|| bytes, spec)?;
            graph.submitter.scope().budget.charge(bytes);
            reduction.is_recorded.set(true);
        }
    }
    let mut leaves = Vec::new();
    family::resolve(&subjects, &mut leaves);
    for leaf in &leaves {
        graph.spaces.write_back(&graph.submitter, leaf.slot, HostUse::Write);
    }
    Ok(leaves)
}

/// Fills and links a recurring task for each step, and leaves those in `tasks`.
fn make_stretch(
    graph: &Graph,
    plan: &ReplayPlan<'_>,
    iterations: Range<u64>,
    tasks: &mut Vec<Unsealed>,
) {
    let submitter = &graph.submitter;
    let first_serial = submitter.pool.serial() + 1;
    for step in &plan.steps {
        tasks.push(Unsealed { edges: step.predecessors_within, ..submitter.pool.take() });
    }
    for (step, &Unsealed { task, .. }) in plan.steps.iter().zip(tasks.iter()) {
        let job = Recurrence::new(
            task,
            step.task.body,
            iterations.clone(),
            step.successors.iter().map(|&next| tasks[next].task),
            step.successors_within,
            step.predecessors,
        );
        let mut flags = Flags::RECURRING;
        flags.set(Flags::INTERNAL, step.internal);
        flags.set(Flags::TENDS_DATA, step.is_indirect);
        // SAFETY: T1, as the task is not sealed; T3, as the scope keeps recorded names and bodies.
        unsafe { task.fill(step.task.spec.clone(), flags, job) };
        if step.is_indirect {
            task.list_leaves(&step.leaves);
        }
        if step.internal {
            task.rare().answers_for.set(task.node.serial.get());
        }
        if !submitter.annotations.get().is_empty() {
            submit::annotate(graph, task);
        }
    }
    submitter.notify(|| ScopeEvent::ReplayMade {
        serials: first_serial..first_serial + tasks.len() as u64,
        iterations: iterations.end - iterations.start,
    });
    for border in &plan.borders {
        link_border(&submitter.pool, border, tasks);
    }
}

/// Enters the first and last accesses to a leaf in its history.
fn link_border(pool: &Pool, border: &Border, tasks: &mut [Unsealed]) {
    let history = &border.leaf.dependencies.history;
    history.close_commuters(pool);
    for &reader in &border.first_readers {
        tasks[reader].edges += history.follow_writer(tasks[reader].task.as_node(), pool);
    }
    if let Some((first, last)) = border.writers {
        tasks[first].edges += history.follow_all(tasks[first].task.as_node(), pool);
        history.set_writer(tasks[last].task.as_node());
    }
    for &reader in &border.last_readers {
        history.add_member(tasks[reader].task.as_node(), pool);
    }
}

fn merging_task<'s>(graph: &Graph, reduction: ReductionPtr) -> RecordedStep<'s> {
    let machine = graph.submitter.scope().machine;
    // SAFETY: the body borrows nothing.
    let body = unsafe { graph.hold(Merging { reduction, machine }) };
    RecordedStep {
        spec: Spec { location: reduction.location, ..Spec::named("merge") },
        body: body.map(|body| body as &(dyn Repeatable + 's)).for_tasks(),
        uses: reduction.merge_uses().collect(),
    }
}

struct Merging {
    reduction: ReductionPtr,
    machine: Stable<Machine>,
}

impl Repeatable for Merging {
    unsafe fn run(&self, _: &ExecutionContext, _: u64) -> Result<(), BoxError> {
        // SAFETY: the task holds the merge's uses.
        unsafe { self.reduction.merge(&self.machine.crew) };
        Ok(())
    }

    fn each_use(&self, visit: &mut dyn FnMut(Use)) {
        self.reduction.merge_uses().for_each(visit);
    }
}
