//! Submits iterations of a plan, and links them to the tasks before and after.

use std::cell::Ref;
use std::collections::VecDeque;
use std::ops::Range;

use super::plan::{Border, RecordedStep, ReplayPlan, StepKind, is_at_rest};
use super::resubmit::Renewing;
use super::tape::{Entry, Tape};
use crate::graph::reduction_state::Merger;
use crate::graph::space::HostUse;
use crate::graph::state::Graph;
use crate::graph::wait::{self, Until};
use crate::graph::{family, internal, prepare, relations, submit};
use crate::kernel::access::{Mode, Use};
use crate::kernel::context::ExecutionContext;
use crate::kernel::machine::Machine;
use crate::kernel::node::TaskRef;
use crate::kernel::observer::ScopeEvent;
use crate::kernel::pool::{Pool, Unsealed};
use crate::kernel::recurrence::{Recurrence, Repeatable};
use crate::kernel::slot::SlotPtr;
use crate::kernel::spec::Spec;
use crate::kernel::task::Flags;
use crate::support::arena::Stable;
use crate::support::error::{BoxError, Error};
use rustc_hash::FxHashMap;
use std::sync::atomic::Ordering::Relaxed;

/// A long replay is submitted in stretches of about `STRETCH_RUNS` task runs, but of at least
/// `STRETCH_ITERATIONS` iterations. A failed scope must go through those that were submitted, and a
/// stretch costs about as much as two iterations.
const STRETCH_RUNS: u64 = 1 << 14;
const STRETCH_ITERATIONS: u64 = 64;
/// The window counts a stretch as one iteration, so it alone would let thousands be submitted.
const STRETCHES_AHEAD: usize = 8;

/// A plan may have this many links for each access and leaf. Beyond that its tasks name wholes of many
/// parts, for which submitting has a shorter way.
const MOST_LINKS: usize = 32;

/// Brings a tape's data to rest, and gives its plan for their present leaves. The result is `None` if the
/// tape cannot be planned.
pub(super) fn current_plan<'t>(
    graph: &Graph,
    tape: &'t Tape,
    spec: &Spec<'_>,
) -> Result<Option<Ref<'t, ReplayPlan<'static>>>, Error> {
    if !tape.is_plannable.get() {
        return Ok(None);
    }
    let mut plan = tape.plan.borrow_mut();
    let is_direct = graph.is_unrestricted() && tape.data.iter().all(is_at_rest);
    if !(is_direct && plan.as_ref().is_some_and(|plan| plan.is_direct)) {
        let leaves = settle(graph, &tape.data, spec)?;
        let key = |leaf: &Use| (leaf.slot, leaf.generation);
        if !plan.as_ref().is_some_and(|plan| plan.leaves.iter().map(key).eq(leaves.iter().map(key)))
        {
            *plan = make_plan(graph, tape, leaves);
            tape.is_plannable.set(plan.is_some());
        }
    }
    drop(plan);
    Ok(Ref::filter_map(tape.plan.borrow(), Option::as_ref).ok())
}

/// `None` if the plan would be too large.
fn make_plan(graph: &Graph, tape: &Tape, leaves: Vec<Use>) -> Option<ReplayPlan<'static>> {
    let step = |entry: &Entry| match entry {
        Entry::Task(task) => Some(task.clone()),
        Entry::Renew(write) => {
            let spec = Spec::named("allocate");
            Some(own_step(tape, write.slot, spec, StepKind::Renewal, Renewing::of(*write)))
        }
        Entry::Release(_) => None,
        Entry::Call(_) | Entry::Resolvable(_) => unreachable!("a tape with a call is not planned"),
    };
    let tasks: Vec<_> = tape.entries.iter().filter_map(step).collect();
    let leaf_counts: FxHashMap<_, _> =
        tape.data.iter().map(|used| (used.slot, family::leaves(used.slot).len())).collect();
    let uses = || tasks.iter().flat_map(|task| &task.uses);
    let links: usize = uses().map(|used| leaf_counts[&used.slot]).sum();
    if links > MOST_LINKS * (uses().count() + leaves.len()) {
        return None;
    }
    let machine = graph.submitter.scope().machine;
    Some(ReplayPlan::new(tasks, leaves, |reduction| {
        let spec = Spec { location: reduction.location, ..Spec::named("merge") };
        let uses = reduction.merge_uses().collect();
        let merging = Merging { merger: reduction.merger(), uses, machine };
        own_step(tape, reduction.copy_slots[0], spec, StepKind::Merge, merging)
    }))
}

/// The runtime's own step for a temporary or for a reduction's first copy. The tape keeps it for later plans.
fn own_step(
    tape: &Tape,
    subject: SlotPtr,
    spec: Spec<'static>,
    kind: StepKind,
    body: impl Repeatable + 'static,
) -> RecordedStep<'static> {
    let make = || {
        let mut uses = Vec::new();
        body.each_use(&mut |used| uses.push(used));
        // SAFETY: TP2; the body borrows nothing.
        let body = unsafe { tape.held.add(body) };
        RecordedStep {
            spec,
            body: body.map(|body| body as &dyn Repeatable).for_tasks(),
            uses,
            kind,
        }
    };
    tape.own_steps.borrow_mut().entry(subject).or_insert_with(make).clone()
}

/// Submits iterations of a plan, and calls `begin` before each stretch of them.
pub(super) fn submit(
    graph: &Graph,
    plan: &ReplayPlan<'_>,
    mut iterations: Range<u64>,
    begin: &dyn Fn(Range<u64>) -> Result<(), Error>,
) -> Result<(), Error> {
    let submitter = &graph.submitter;
    let steps = plan.steps.len() as u64;
    let stretch_length = STRETCH_ITERATIONS.max(STRETCH_RUNS / steps.max(1));
    let mut ahead: VecDeque<Vec<TaskRef>> = VecDeque::new();
    while !iterations.is_empty() {
        if ahead.len() == STRETCHES_AHEAD && !submitter.scope().is_expansion() {
            for task in ahead.pop_front().unwrap_or_default() {
                wait::until(submitter, Until::Finished(task))?;
            }
        }
        wait::for_room(submitter, steps)?;
        submitter.scope().failures.check()?;
        let stretch =
            iterations.start..iterations.end.min(iterations.start.saturating_add(stretch_length));
        iterations.start = stretch.end;
        begin(stretch.clone())?;
        let mut tasks = graph.spare.unsealed.take();
        make_stretch(graph, plan, stretch, &mut tasks);
        if !iterations.is_empty() {
            ahead.push_back(tasks.iter().map(|task| task.reference).collect());
        }
        for task in tasks.drain(..) {
            // SAFETY: T1 and T2; `make_stretch` has filled the task.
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
            reduction.copy_slots[0].charged_bytes.store(bytes, Relaxed);
            reduction.is_recorded.set(true);
            family::list_as_reduced(subject.slot);
        }
    }
    let mut leaves = Vec::new();
    family::resolve(&subjects, &mut leaves);
    for leaf in &leaves {
        internal::ready_on_host(graph, leaf.slot, HostUse::of(leaf.mode));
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
        flags.set(Flags::INTERNAL, step.task.kind != StepKind::Task);
        flags.set(Flags::ALWAYS_RUNS, step.task.kind == StepKind::Renewal);
        flags.set(Flags::TENDS_DATA, step.is_indirect);
        // SAFETY: T1, as the task is not sealed; T3, as the scope keeps recorded names and bodies.
        unsafe { task.fill(step.task.spec.clone(), flags, job) };
        if step.is_indirect {
            task.list_leaves(&step.leaves);
        }
        match step.task.kind {
            StepKind::Merge => task.rare().answers_for.set(task.node.serial.get()),
            StepKind::Internal(executor) => task.set_executor(executor),
            StepKind::Task | StepKind::Renewal => {}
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

struct Merging {
    merger: Merger,
    uses: Vec<Use>,
    machine: Stable<Machine>,
}

impl Repeatable for Merging {
    unsafe fn run(&self, _: &ExecutionContext, _: u64) -> Result<(), BoxError> {
        // SAFETY: R1 and R2; the task holds the merge's uses, so no contributor is running.
        unsafe { self.merger.merge(&self.machine.crew) };
        Ok(())
    }

    fn each_use(&self, visit: &mut dyn FnMut(Use)) {
        self.uses.iter().copied().for_each(visit);
    }
}
