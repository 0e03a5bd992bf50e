//! The one path by which the program's tasks for the workers are submitted, whatever their accesses.
//!
//! Each access is checked with two comparisons: that it is *direct*, so that its slot's own history is
//! all that it needs; and that the task does not also write the slot. Reads, writes, commuting and
//! reducing accesses, parts of the active split and tasks in sections all pass. For a task with
//! any other access, `prepare` first readies the data; the task is then linked to their leaves in the
//! same way.

use std::convert::identity;

use super::relations::{self, Traits};
use super::state::Graph;
use super::{family, internal, prepare};
use crate::kernel::access::{Mode, Use};
use crate::kernel::job::Job;
use crate::kernel::pool::Unsealed;
use crate::kernel::slot::{SlotPtr, Stamp};
use crate::kernel::spec::Spec;
use crate::kernel::task::{Flags, TaskPtr};
use crate::support::source_line::SourceLine;

/// Submits one of the program's tasks, or drops it if the scope has failed or fails now.
///
/// # Safety
/// T3: what `spec` and `job` borrow must outlive the scope. The job must have its body.
#[inline(always)]
pub(crate) unsafe fn task<J: Job>(graph: &Graph, spec: Spec<'_>, job: J) {
    let submitter = &graph.submitter;
    let has_room = submitter.pool.submitted() < submitter.room_until.get();
    let mut is_direct =
        has_room && !submitter.scope().failures.has_failed() || admit(graph, spec.location);
    let stamp = submitter.new_stamp();
    job.each_use(&mut |used| is_direct = is_direct && claim(used, stamp));
    if !is_direct {
        // SAFETY: the caller's promise.
        return unsafe { indirect_task(graph, spec, job) };
    }
    let mut unsealed = submitter.pool.take();
    // Only an argument can have an attribute. Left to itself, the compiler sometimes makes this closure a call.
    job.each_use(&mut identity(
        #[inline(always)]
        |used: Use| submitter.pool.link(&mut unsealed, used),
    ));
    // SAFETY: T1, as the task is not sealed; T3 is the caller's promise.
    unsafe {
        unsealed.task.fill(spec, unsealed.flags, job);
        seal(graph, unsealed);
    }
}

/// Waits for room, and returns whether the task may be direct. If the scope has failed it is not, and
/// `indirect_task` drops it.
#[cold]
fn admit(graph: &Graph, location: SourceLine) -> bool {
    prepare::admit(graph, location).is_ok() && graph.is_unrestricted()
}

/// Whether an access of the task with `stamp` is direct, and conflicts with none of its earlier ones.
#[inline(always)]
fn claim(used: Use, stamp: Stamp) -> bool {
    used.is_direct()
        && used.slot.dependencies.name_once(stamp, used.mode.writes())
        && (used.mode != Mode::ReduceInOrder || claim_target(used.slot, stamp))
}

/// Two contributions to one deterministic reduction have different slots, and meet only at its target.
#[inline(never)]
fn claim_target(lane: SlotPtr, stamp: Stamp) -> bool {
    family::subject(Use::of(lane, Mode::ReduceInOrder)).slot.dependencies.name_once(stamp, true)
}

/// # Safety
/// As for [`task`].
#[inline(never)]
unsafe fn indirect_task<J: Job>(graph: &Graph, spec: Spec<'_>, mut job: J) {
    let mut named = graph.spare.named.take();
    named.clear();
    job.each_use(&mut |used| named.push(used));
    let linked = prepare_and_link(graph, &named, &spec);
    graph.spare.named.set(named);
    // SAFETY: T1, as the task is not sealed; the rest is the caller's promise.
    unsafe {
        match linked {
            Some(unsealed) => {
                unsealed.task.fill(spec, unsealed.flags, job);
                seal(graph, unsealed);
            }
            None => job.drop_body(),
        }
    }
}

/// `None` if the scope has failed, or fails now.
fn prepare_and_link(graph: &Graph, named: &[Use], spec: &Spec<'_>) -> Option<Unsealed> {
    if graph.submitter.has_failed() {
        return None;
    }
    if prepare::first_writes(graph, named) {
        let unsealed = graph.submitter.pool.take_linked(named);
        return Some(tending(unsealed, named, Flags::FIXED_SIZES));
    }
    prepare_in_full(graph, named, spec)
}

#[inline(never)]
pub(super) fn prepare_in_full(graph: &Graph, named: &[Use], spec: &Spec<'_>) -> Option<Unsealed> {
    let prepared = prepare::check_not_recording(graph, spec)
        .and_then(|()| prepare::accesses(graph, named, spec));
    if !graph.submitter.succeeded(prepared) {
        return None;
    }
    let link = |leaves: &[Use]| {
        let is_timed =
            |leaf: &Use| leaf.mode.is_exclusive() && relations::has(leaf.slot, Traits::TIMED);
        let timed = if leaves.iter().any(is_timed) { Flags::TIMED } else { Flags::empty() };
        tending(internal::link_on_host(graph, leaves), leaves, timed)
    };
    if !named.iter().any(|used| relations::has(used.slot, Traits::COVERED)) {
        return Some(link(named));
    }
    for &used in named {
        prepare::shorten_streak(graph, used);
    }
    let mut leaves = graph.spare.leaves.take();
    family::resolve_for_task(named, &mut leaves);
    let unsealed = link(&leaves);
    graph.spare.leaves.set(leaves);
    Some(unsealed)
}

/// Has the task's worker tend the data that the scope owns among `leaves`.
#[inline]
fn tending(mut unsealed: Unsealed, leaves: &[Use], more_flags: Flags) -> Unsealed {
    unsealed.task.list_leaves(leaves);
    unsealed.flags |= Flags::LISTED | Flags::TENDS_DATA | more_flags;
    unsealed
}

/// Gives up one of the program's tasks, after putting it in the open section and showing it to observers.
///
/// # Safety
/// The task must have been filled.
#[inline(always)]
pub(crate) unsafe fn seal(graph: &Graph, unsealed: Unsealed) {
    if !graph.submitter.annotations.get().is_empty() {
        annotate(graph, unsealed.task);
    }
    // SAFETY: the caller's promise.
    unsafe { graph.submitter.seal(unsealed) };
}

#[inline(never)]
pub(super) fn annotate(graph: &Graph, task: TaskPtr) {
    graph.sections.enrol(task);
    graph.submitter.show(task);
}
