//! A scope from its opening to its end.

use std::panic::Location;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use crossbeam_utils::CachePadded;
use neardag_topology::WorkerId;

use super::services::Services;
use super::state::Graph;
use super::submitter::{Annotations, Phase, Submitter};
use super::{merge, wait};
use crate::kernel::observer::ScopeEvent;
use crate::kernel::scope_state::ScopeState;
use crate::memory::locality;
use crate::support::arena::Stable;
use crate::support::blas::BlasHold;
use crate::support::error::{Error, ErrorKind, catch, never_unwind};
use crate::support::float_mode::FloatMode;
use crate::support::sync::lock;
use crate::workers::caller_slot::Pace;
use crate::workers::nested::Source;
use crate::workers::worker::Worker;

/// The most finished blocks that a worker holds back. Beyond this, returning them costs nothing
/// that can be measured.
const LARGEST_BATCH: u64 = 32;

/// The graphs of scopes that have ended, which serve later ones with all that they have allocated.
pub(crate) struct SpareGraphs {
    /// A list for each worker's nested scopes, and a last one for all other threads.
    lists: Box<[CachePadded<GraphList>]>,
}

/// A graph is boxed because it is large, and goes in and out whole.
type GraphList = Mutex<Vec<Box<Graph>>>;

impl SpareGraphs {
    pub(crate) fn new(workers: usize) -> Self {
        Self { lists: (0..=workers).map(|_| CachePadded::default()).collect() }
    }

    #[inline]
    pub(super) fn take(&self, services: Stable<Services>, worker: Option<&Worker>) -> Box<Graph> {
        let reused = lock(self.list(worker)).pop();
        reused.unwrap_or_else(|| new_graph(services, None))
    }

    #[inline]
    pub(super) fn put_back(&self, graph: Box<Graph>, worker: Option<&Worker>) {
        lock(self.list(worker)).push(graph);
    }

    #[inline]
    fn list(&self, worker: Option<&Worker>) -> &GraphList {
        &self.lists[worker.map_or(self.lists.len() - 1, |worker| worker.id.0)]
    }
}

/// Opens a scope, calls `submit` in it, and returns once every task has finished or been skipped.
#[track_caller]
pub(crate) fn run(
    services: Stable<Services>,
    spare: &SpareGraphs,
    submit: &mut dyn FnMut(&Graph, &BlasHold),
) -> Result<(), Error> {
    services.team.machine.check_process()?;
    let location = Location::caller();
    Worker::with_current(&services.team, |worker| {
        let mut graph = spare.take(services, worker);
        open(&graph, worker);
        if worker.is_none() {
            take_place(&graph.submitter, Pace::Slow);
        }
        let blas = BlasHold::default();
        if worker.is_none() {
            blas.extend();
        }
        let submitted = catch(|| submit(&graph, &blas)).map_err(|panic| {
            let cause = format!("the closure of the scope opened at {location} panicked: {panic}");
            Error::new(ErrorKind::Panicked, cause)
        });
        if let Err(forked) = never_unwind(|| drain(&graph, submitted.as_ref().err())) {
            // The parent's threads may have held any of the graph's locks.
            std::mem::forget(graph);
            return Err(forked);
        }
        drop(blas);
        match worker {
            Some(worker) => services.team.nested.pop(worker.id),
            None => services.caller_slot.close(),
        }
        let result = close(&mut graph);
        spare.put_back(graph, worker);
        result.and(submitted)
    })
}

/// A graph for the expansions of `root`'s scopes, or else for scopes that the program opens.
#[cold]
pub(super) fn new_graph(
    services: Stable<Services>,
    root: Option<Stable<ScopeState>>,
) -> Box<Graph> {
    // SAFETY: A1; the machine is part of the services.
    let scope = Arc::new(ScopeState::new(unsafe { Stable::new(&services.team.machine) }, root));
    // All the workers together hold back at most a quarter of the window.
    let batch = services.window / (4 * services.team.size() as u64);
    scope.batch.store(batch.clamp(1, LARGEST_BATCH) as u32, Relaxed);
    lock(&services.scope_states).push(Arc::clone(&scope));
    Box::new(Graph::new(services, scope))
}

/// `worker` is the one whose task opens the scope, if the scope is nested.
#[inline]
pub(super) fn open(graph: &Graph, worker: Option<&Worker>) {
    let submitter = &graph.submitter;
    let scope = submitter.scope();
    let services = submitter.services;
    submitter.phase.set(Phase::Submitting);
    submitter.room_until.set(submitter.pool.submitted() + services.window);
    scope.budget.reset(services.budget_bytes);
    scope.set_float_mode(FloatMode::current());
    scope.nested.store(worker.is_some(), Relaxed);
    scope.ancestry.move_under(worker.and_then(Worker::ancestry));
    if let Some(worker) = worker {
        services.team.nested.push(worker.id, Source::Scope(scope));
        submitter.home.set(Some(worker.near));
    }
    submitter.notify(|| ScopeEvent::Opened { next_serial: submitter.pool.serial() + 1 });
}

/// Counts a scope that is not nested as open in the caller's slot, which must be told when it closes.
#[inline]
pub(super) fn take_place(submitter: &Submitter, pace: Pace) {
    let services = submitter.services;
    let nearest = services.team.worker_here().map(|worker| worker.0);
    submitter.home.set(services.caller_slot.open(nearest, pace).or(nearest).map(WorkerId));
}

/// Submits what the scope's data still need: their merges, and their return to the host.
pub(crate) fn submit_last_tasks(graph: &Graph) {
    merge::all(graph);
    graph.spaces.write_back_all(&graph.submitter);
}

/// Waits for every task, and drops what the scope owns.
pub(super) fn drain(graph: &Graph, panic: Option<&Error>) -> Result<(), Error> {
    let submitter = &graph.submitter;
    let scope = submitter.scope();
    scope.machine.check_process()?;
    if let Some(error) = panic {
        scope.failures.fail(error.clone());
    }
    end_submission(graph);
    wait::for_all(submitter)?;
    clear_drained(graph);
    scope.machine.nested_budget.leave(&scope.budget);
    Ok(())
}

/// Submits a scope's last tasks, and closes the gates that its histories have open.
#[inline]
pub(super) fn end_submission(graph: &Graph) {
    submit_last_tasks(graph);
    graph.slots.for_each(|slot| slot.dependencies.history.clear(&graph.submitter.pool));
}

/// Drops what a scope owns, once its every task has been returned.
#[inline]
pub(super) fn clear_drained(graph: &Graph) {
    let submitter = &graph.submitter;
    let scope = submitter.scope();
    // A stall report may still be reading the names that the scope's tasks borrowed.
    drop(lock(&scope.blocks));
    submitter.notify(|| ScopeEvent::Drained);

    let zones = &submitter.services.team.zones;
    if zones.are_several() {
        graph.slots.for_each(|slot| locality::leave(zones, slot));
    }
    submitter.phase.set(Phase::Ending);
    submitter.room_until.set(0);
    drop_contents(graph);
}

/// Drops what a scope with no task left owns, and empties its tables.
fn drop_contents(graph: &Graph) {
    let scope = graph.submitter.scope();
    let drop_value = |value: Box<dyn Send>| {
        if let Err(panic) = catch(|| drop(value)) {
            let cause = format!("dropping something that the scope owned panicked: {panic}");
            scope.failures.fail(Error::new(ErrorKind::Panicked, cause));
        }
    };
    graph.slots.for_each(|slot| {
        // SAFETY: D2; no task is left.
        if let Some(contents) = unsafe { slot.contents() }.take() {
            drop_value(contents);
        }
    });
    graph.recordings.drop_all(drop_value);
    if !(graph.held.is_empty() && graph.kept.is_empty()) {
        graph.held.drop_all(drop_value);
        graph.kept.drop_all(drop_value);
        graph.held.reset();
        graph.kept.reset();
    }
    // SAFETY: A1; no task is left, and nothing that holds a handle.
    unsafe { graph.slots.clear(&scope) };
    graph.reductions.open.borrow_mut().clear();
    graph.reductions.direct.borrow_mut().clear();
    if !graph.sections.is_empty() {
        graph.submitter.set_annotation(Annotations::SECTION, false);
    }
    graph.sections.reset();
    graph.young_series.borrow_mut().clear();
}

/// Readies a graph that has been drained for another scope, and gives the scope's result.
#[inline]
pub(super) fn close(graph: &mut Graph) -> Result<(), Error> {
    let submitter = &mut graph.submitter;
    let services = submitter.services;
    if submitter.pool.size() as u64 > 4 * services.window.max(LARGEST_BATCH) {
        // A large replay, or the readers of many data, went far beyond the window.
        submitter.pool.shrink();
    }
    submitter.reclaim_slot();
    submitter.scope().failures.conclude()
}
