//! Replays a tape that has no plan, by submitting its entries anew.

use std::sync::atomic::Ordering::Relaxed;

use super::resolver::Pass;
use super::tape::{Entry, Tape};
use crate::graph::internal::{self, Duty};
use crate::graph::relations::{self, Traits};
use crate::graph::space::HostUse;
use crate::graph::state::Graph;
use crate::graph::{family, merge, prepare, submit};
use crate::kernel::access::{Mode, Use};
use crate::kernel::context::ExecutionContext;
use crate::kernel::job::Job;
use crate::kernel::recurrence::Repeatable;
use crate::kernel::scope_state::Refund;
use crate::kernel::slot::SlotPtr;
use crate::kernel::spec::Spec;
use crate::support::arena::Stable;
use crate::support::error::{BoxError, Error};

/// Submits one iteration. `spec` describes the call that replays.
pub(super) fn iteration(
    graph: &Graph,
    tape: &Tape,
    iteration: u64,
    spec: &Spec<'_>,
) -> Result<(), Error> {
    for entry in &tape.entries {
        match entry {
            Entry::Task(task) => {
                let job = OneIteration { body: task.body, iteration };
                // SAFETY: T3; a tape's names and bodies outlast its tasks.
                unsafe { submit::task(graph, task.spec.clone(), job) };
            }
            Entry::Call(submit) => submit(iteration),
            Entry::Resolvable(call) => call(Pass::Iteration(iteration)),
            Entry::Renew(write) => renew(graph, *write, spec)?,
            Entry::Release(write) => release(graph, *write, spec)?,
        }
    }
    graph.submitter.scope().failures.check()?;
    for reduction in tape.data.iter().filter_map(|used| relations::copy_of(used.slot)) {
        merge::one(graph, &reduction);
    }
    Ok(())
}

struct OneIteration {
    body: Stable<dyn Repeatable>,
    iteration: u64,
}

impl Job for OneIteration {
    unsafe fn run(&mut self, context: &ExecutionContext) -> Result<(), BoxError> {
        // SAFETY: V1, as the caller of `Job::run` promises.
        unsafe { self.body.run(context, self.iteration) }
    }

    fn each_use(&self, visit: &mut impl FnMut(Use)) {
        // Commuting tasks keep their recorded order, as they do in a plan.
        self.body.each_use(&mut |used| {
            visit(if used.mode == Mode::Commute {
                Use { mode: Mode::Write, ..used }
            } else {
                used
            });
        });
    }
}

/// The body that makes a temporary new, whatever has spoiled it.
pub(super) struct Renewing {
    write: Use,
    parts: Vec<SlotPtr>,
}

impl Renewing {
    pub(super) fn of(write: Use) -> Self {
        Self { write, parts: family::descendants(write.slot).into_vec() }
    }

    /// # Safety
    /// The caller must be a task that writes the whole temporary.
    unsafe fn renew(&self) {
        for slot in self.parts.iter().chain([&self.write.slot]) {
            slot.set_spoiled_by(None);
        }
        // SAFETY: D2 is the caller's promise.
        if let Some(contents) = unsafe { self.write.slot.contents() } {
            contents.renew();
        }
    }
}

impl Repeatable for Renewing {
    unsafe fn run(&self, _: &ExecutionContext, _: u64) -> Result<(), BoxError> {
        // SAFETY: D2; the task has the use that `each_use` gives, which writes the whole temporary.
        unsafe { self.renew() };
        Ok(())
    }

    fn each_use(&self, visit: &mut dyn FnMut(Use)) {
        visit(self.write);
    }
}

fn renew(graph: &Graph, write: Use, spec: &Spec<'_>) -> Result<(), Error> {
    prepare::admit(graph, spec.location)?;
    prepare::check(graph, &[write], spec)?;
    if relations::has(write.slot, Traits::UNALLOCATED) {
        return Ok(());
    }
    merge::into(graph, write.slot);
    let mut leaves = Vec::new();
    family::resolve(&[write], &mut leaves);
    let renewing = Renewing::of(write);
    // SAFETY: D2; the task writes every leaf.
    let body = move || unsafe { renewing.renew() };
    internal::submit(graph, Spec::named("allocate"), Duty::Tidies, &leaves, body);
    Ok(())
}

/// Frees scratch data after their last use so far, and has their next writer allocate them again.
fn release(graph: &Graph, write: Use, spec: &Spec<'_>) -> Result<(), Error> {
    let slot = write.slot;
    // Parts point into the memory, which must then stay.
    if relations::has(slot, Traits::UNALLOCATED | Traits::SPLIT) {
        return Ok(());
    }
    prepare::admit(graph, spec.location)?;
    merge::into(graph, slot);
    internal::ready_on_host(graph, slot, HostUse::Retire);
    let refund =
        Refund { scope: graph.submitter.scope(), bytes: slot.charged_bytes.swap(0, Relaxed) };
    internal::submit(graph, Spec::named("discard"), Duty::Tidies, &[write], move || {
        // SAFETY: D2, as the task writes the slot. D3 holds because the next task to name the slot
        // prepares it.
        if let Some(contents) = unsafe { slot.contents() } {
            contents.release();
        }
        slot.set_spoiled_by(None);
        slot.forget_location();
        drop(refund);
    });
    relations::add_traits(slot, Traits::UNALLOCATED);
    Ok(())
}
