//! A scope from its opening to its end.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Scope;
use super::graph::{Graph, Phase};
use super::shared::Shared;
use super::wait::Until;
use crate::arena::Stable;
use crate::core::Core;
use crate::error::{catch, never_unwind};
use crate::support::float_mode::FloatMode;
use crate::support::sanitizer;
use crate::sync::lock;
use crate::worker::Worker;
use crate::worker::nest::Nest;
use crate::{Error, ErrorKind};

/// The most finished blocks that a worker holds back. Beyond this, returning them costs nothing
/// that can be measured.
const LARGEST_BATCH: u64 = 32;

/// Opens a scope, runs `submit` in it, and returns once every task has finished or been skipped.
#[track_caller]
pub(crate) fn run<'env, R>(
    core: Stable<Core>,
    submit: impl for<'s> FnOnce(&'s Scope<'s, 'env>) -> R,
) -> Result<R, Error> {
    let mut submit = Some(submit);
    let mut value = None;
    run_erased(core, &mut |scope| value = submit.take().map(|submit| submit(scope)))?;
    Ok(value.expect("a scope whose closure did not return has failed"))
}

/// The part of [`run`] that is compiled once, and not for each closure.
#[track_caller]
fn run_erased<'env>(
    core: Stable<Core>,
    submit: &mut dyn for<'s> FnMut(&'s Scope<'s, 'env>),
) -> Result<(), Error> {
    core.check_process()?;
    let location = std::panic::Location::caller();
    Worker::with_current(&core, |worker| {
        let graph = open(core, worker);
        let blas = Cell::new(None);
        let scope = Scope { graph: &graph, blas: &blas, life: PhantomData };
        if worker.is_none() {
            scope.limit_blas_threads();
        }
        let submitted = catch(|| submit(&scope)).map_err(|panic| {
            let cause = format!("the closure of the scope opened at {location} panicked: {panic}");
            Error::new(ErrorKind::Panicked, cause)
        });
        if let Err(forked) = never_unwind(|| drain(&graph, submitted.as_ref().err())) {
            // The parent's threads may have held any of its locks.
            std::mem::forget(graph);
            return Err(forked);
        }
        drop(blas);
        close(graph, worker).and(submitted)
    })
}

fn open(core: Stable<Core>, worker: Option<&Worker>) -> Box<Graph> {
    let spare = match worker {
        Some(worker) => worker.spare_graphs.borrow_mut().pop(),
        None => lock(&core.spare_graphs).pop(),
    };
    let graph = spare.unwrap_or_else(|| {
        let shared = Arc::new(Shared::new(core));
        lock(&core.scope_states).push(Arc::clone(&shared));
        Box::new(Graph::new(shared))
    });
    let shared = graph.shared;
    graph.phase.set(Phase::Submitting);
    graph.room_until.set(0);
    shared.budget.reset(core.budget_bytes);
    shared.set_float_mode(FloatMode::current());
    shared.nested.store(worker.is_some(), Relaxed);
    shared.lineage.move_under(worker.and_then(Worker::lineage));
    // All the workers together hold back at most a quarter of the window.
    let batch = core.window / (4 * core.crew.workers().len() as u64);
    shared.batch.store(batch.clamp(1, LARGEST_BATCH) as u32, Relaxed);
    graph.home.set(match worker {
        Some(worker) => {
            core.nests.push(worker.id, Nest::Scope(shared));
            Some(worker.id)
        }
        None => core.seat.open(&core),
    });
    core.tracer
        .as_ref()
        .inspect(|tracer| shared.number.store(tracer.number_scope(worker.is_some()), Relaxed));
    graph.begin_burst();
    graph
}

/// Waits for every task, and drops what the scope owns.
fn drain(graph: &Graph, panic: Option<&Error>) -> Result<(), Error> {
    let shared = graph.shared;
    shared.core.check_process()?;
    panic.inspect(|&error| shared.failures.fail(error.clone()));
    graph.merge_all();
    graph.recall_all();
    graph.slots.for_each(|slot| slot.ledger.history.clear(graph));
    graph.mark_last_burst();
    graph.wait(Until::Returned(graph.submitted()))?;
    shared.blocks.wait_for_census();
    sanitizer::acquire(shared.address());

    graph.slots.for_each(|slot| {
        if slot.votes().lead > 0 {
            shared.core.zones.keep_votes(slot.extent().start, slot.votes());
        }
    });
    graph.phase.set(Phase::Ending);
    graph.room_until.set(0);
    let drop_value = |value: Option<Box<dyn Send>>| {
        if let Err(panic) = catch(|| drop(value)) {
            let cause = format!("dropping something that the scope owned panicked: {panic}");
            shared.failures.fail(Error::new(ErrorKind::Panicked, cause));
        }
    };
    // SAFETY: D2; no task is left.
    graph.slots.for_each(|slot| drop_value(unsafe { slot.contents() }.take().map(|c| c as _)));
    for values in [&graph.held, &graph.kept] {
        values.drop_all(|value| drop_value(Some(value)));
    }
    graph.held.reset();
    graph.kept.reset();
    graph.reductions.borrow_mut().clear();
    graph.free_slots.borrow_mut().clear();
    lock(&shared.freed).clear();
    // SAFETY: A1; no task is left, and nothing that holds a handle.
    unsafe {
        graph.slots.clear();
        graph.reduction_states.clear();
    }
    Ok(())
}

fn close(mut graph: Box<Graph>, worker: Option<&Worker>) -> Result<(), Error> {
    let (shared, core) = (graph.shared, graph.shared.core);
    if graph.pool.size() as u64 > 4 * core.window.max(LARGEST_BATCH) {
        // A large replay, or the readers of many data, went far beyond the window.
        shared.blocks.clear();
        shared.returns.take();
        graph.pool = Default::default();
    }
    if graph.unseated.take() {
        core.seat.close();
    }
    graph.watching.set(false);
    graph.lessons.take();
    match worker {
        Some(worker) => core.nests.pop(worker.id),
        None => core.seat.close(),
    }
    let result = shared.failures.conclude();
    match worker {
        Some(worker) => worker.spare_graphs.borrow_mut().push(graph),
        None => lock(&core.spare_graphs).push(graph),
    }
    result
}
