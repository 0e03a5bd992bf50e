//! Replays a recording in the quickest way that it allows: by its plan, by the plan of its resolved tape, or anew.
#![forbid(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::resolver::{Pass, Resolver};
use super::tape::{Entry, Tape, TapeHandle};
use super::{recording, resubmit, stretch};
use crate::graph::prepare;
use crate::graph::state::Graph;
use crate::kernel::spec::Spec;
use crate::support::error::Error;
use crate::support::sanitizer;

/// Resolving and planning a tape cost about as much as submitting this many iterations.
const ITERATIONS_TO_RESOLVE: u64 = 3;

/// Submits `times` more iterations of a recording.
#[track_caller]
pub(crate) fn replay(graph: &Graph, handle: &TapeHandle, times: u64) {
    let first = handle.iterations.load(Relaxed);
    let end = first.saturating_add(times);
    handle.iterations.store(end, Relaxed);
    let spec = Spec::of_call("replay");
    let taken = match TakenTape::take(graph, handle, &spec) {
        Ok(taken) => taken,
        Err(error) => return graph.submitter.fail(error),
    };
    let tape = taken.tape.as_deref().expect("the tape is there until the drop");
    if first < end && !tape.entries.is_empty() {
        graph.submitter.succeeded(try_replay(graph, tape, first..end, &spec));
    }
}

/// A tape that is out of its scope's table, with its hidden data in view.
struct TakenTape<'g> {
    graph: &'g Graph,
    number: u64,
    tape: Option<Box<Tape>>,
}

impl<'g> TakenTape<'g> {
    fn take(graph: &'g Graph, handle: &TapeHandle, spec: &Spec<'_>) -> Result<Self, Error> {
        graph.submitter.enter(spec.location)?;
        prepare::check_not_recording(graph, spec)?;
        graph.submitter.scope().failures.check()?;
        let recordings = &graph.recordings;
        if !recordings
            .abandoned
            .borrow()
            .as_ref()
            .is_some_and(|own| Arc::ptr_eq(own, &handle.abandoned))
        {
            return Err(spec.misuse(&"was given another scope's recording"));
        }
        let Some(tape) = recordings.finished.borrow_mut().remove(&handle.number) else {
            return Err(spec.misuse(&"came from inside a replay of the same recording"));
        };
        tape.set_hidden(false);
        if tape.replayed_after.get().is_none() {
            tape.replayed_after.set(Some(graph.submitter.pool.serial()));
        }
        Ok(Self { graph, number: handle.number, tape: Some(tape) })
    }
}

impl Drop for TakenTape<'_> {
    fn drop(&mut self) {
        if let Some(tape) = self.tape.take() {
            tape.set_hidden(true);
            self.graph.recordings.finished.borrow_mut().insert(self.number, tape);
        }
    }
}

fn try_replay(
    graph: &Graph,
    tape: &Tape,
    mut iterations: Range<u64>,
    spec: &Spec<'_>,
) -> Result<(), Error> {
    if let Some(plan) = stretch::current_plan(graph, tape, spec)? {
        return stretch::submit(graph, &plan, iterations, &|_| Ok(()));
    }
    while !iterations.is_empty() && may_resolve(graph, tape) {
        let resolver = tape.resolver.as_deref().expect("a resolvable tape has a resolver");
        if let Some(resolved) = tape.resolved.borrow().as_deref().filter(|own| holds(own, resolver))
        {
            if let Some(plan) = stretch::current_plan(graph, resolved, spec)? {
                return stretch::submit(graph, &plan, iterations, &|own| {
                    resolver.begin_stretch(own)
                });
            }
            tape.is_resolvable.set(false);
            resolver.forget();
            break;
        }
        let mut submitted = Ok(());
        let is_fit = resolver.watch_iteration(&mut || {
            submitted = resubmit::iteration(graph, tape, iterations.start, spec);
        });
        submitted?;
        iterations.start += 1;
        if is_fit && is_worth_resolving(tape, resolver, &iterations) {
            resolve(graph, tape, resolver);
        }
    }
    iterations.try_for_each(|iteration| resubmit::iteration(graph, tape, iteration, spec))
}

/// A resolved tape's slots serve one version after another, and so must never be spoiled. And an observer
/// would take each version for a write that follows the earlier ones' readers.
fn may_resolve(graph: &Graph, tape: &Tape) -> bool {
    tape.is_resolvable.get()
        && !graph.sections.has_had_any()
        && !graph.submitter.services.team.is_graph_inferred()
        && !sanitizer::is_present()
}

fn holds(resolved: &Tape, resolver: &dyn Resolver) -> bool {
    resolver.holds() && !resolved.data.iter().any(|used| used.is_stale())
}

/// Whether to resolve a tape that has just been submitted anew, with these iterations `left`. A tape whose
/// last result did not last must pay for the next one at once.
fn is_worth_resolving(tape: &Tape, resolver: &dyn Resolver, left: &Range<u64>) -> bool {
    match tape.resolved.borrow().as_deref() {
        None => left.end > ITERATIONS_TO_RESOLVE,
        Some(resolved) => {
            left.end - left.start > ITERATIONS_TO_RESOLVE && !holds(resolved, resolver)
        }
    }
}

fn resolve(graph: &Graph, tape: &Tape, resolver: &dyn Resolver) {
    resolver.forget();
    // The old result's tasks may be unfinished, so it goes the way of a recording that has been dropped.
    graph.recordings.unused.borrow_mut().extend(tape.resolved.take());
    recording::free_unused(graph);
    let mut is_fit = false;
    let filled = recording::fill(graph, &mut |open| {
        is_fit = resolver.resolve(&mut || {
            for entry in &tape.entries {
                match entry {
                    Entry::Task(task) => open.add_entry(Entry::Task(task.clone())),
                    Entry::Renew(write) => open.add_entry(Entry::Renew(*write)),
                    Entry::Release(write) => open.add_entry(Entry::Release(*write)),
                    Entry::Resolvable(call) => call(Pass::Resolving),
                    Entry::Call(_) => unreachable!("a tape with a call is not resolved"),
                }
            }
        });
    });
    filled.tape.replayed_after.set(Some(graph.submitter.pool.serial()));
    tape.resolved.replace(Some(filled.tape));
    if !is_fit {
        tape.is_resolvable.set(false);
        resolver.forget();
    }
}
