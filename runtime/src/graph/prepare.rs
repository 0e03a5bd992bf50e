//! Readies the accesses that are not direct. A task is checked, room is found for its data, and those
//! are settled; only then can the task be linked.
#![forbid(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::internal::{self, Duty};
use super::reduction_state::ReductionPtr;
use super::relations::{self, Traits};
use super::space::HostUse;
use super::state::Graph;
use super::wait::{self, Until};
use super::{family, merge, partition, summary};
use crate::kernel::access::{Mode, Use};
use crate::kernel::slot::SlotPtr;
use crate::kernel::spec::Spec;
use crate::support::error::{Error, ErrorKind};
use crate::support::source_line::SourceLine;

pub(crate) const READS_RECORDED: &str = "reads a datum inside `record` that a recorded task writes, though that \
    task has not run; read it after a replay";

/// Waits for room for a task, and says whether the scope still takes tasks.
#[cold]
pub(crate) fn admit(graph: &Graph, location: SourceLine) -> Result<(), Error> {
    let submitter = &graph.submitter;
    submitter.enter(location)?;
    wait::for_room(submitter, 1)?;
    if graph.is_unrestricted() {
        let scope = submitter.scope();
        let end = scope.returns.count() + submitter.services.window;
        submitter.room_until.set(if scope.is_expansion() { u64::MAX } else { end });
    }
    submitter.scope().failures.check()
}

/// As [`admit`], with no call while the window is known to have room.
#[inline]
pub(crate) fn admit_quickly(graph: &Graph, location: SourceLine) -> Result<(), Error> {
    let submitter = &graph.submitter;
    if submitter.pool.submitted() < submitter.room_until.get() && !submitter.has_failed() {
        return Ok(());
    }
    admit(graph, location)
}

/// Refuses accesses that one task may never have.
#[inline]
pub(super) fn check_alone(graph: &Graph, named: &[Use], spec: &Spec<'_>) -> Result<(), Error> {
    if named.iter().any(|&used| used.is_stale() || family::subject(used).is_stale()) {
        return Err(spec.misuse(&"uses a datum that was discarded, or a part that was unsplit"));
    }
    if named.len() > 1 && family::conflict(named.iter().copied(), graph.submitter.new_stamp()) {
        return Err(spec.misuse(&"names one datum twice, or with a part of it, and writes it"));
    }
    Ok(())
}

/// Refuses a change to what an expanding task has named only to read.
#[inline]
pub(super) fn check_writable(named: &[Use], spec: &Spec<'_>) -> Result<(), Error> {
    let is_refused = |used: Use| used.mode.writes() && relations::has(used.slot, Traits::READ_ONLY);
    if named.iter().any(|&used| is_refused(family::subject(used))) {
        return Err(spec.misuse(&"writes a datum that its expanding task only reads"));
    }
    Ok(())
}

/// Refuses accesses that one task may not have now.
pub(super) fn check(graph: &Graph, named: &[Use], spec: &Spec<'_>) -> Result<(), Error> {
    check_alone(graph, named, spec)?;
    for &held in graph.held_by_host.borrow().iter() {
        if family::conflict(named.iter().copied().chain([held]), graph.submitter.new_stamp()) {
            return Err(spec.misuse(if held.mode.writes() {
                &"uses a datum from inside `modify` of that datum"
            } else {
                &"writes a datum from inside `inspect` of that datum"
            }));
        }
    }
    Ok(())
}

/// Refuses work that is given to the scope itself while a recording is being made. That would be
/// done once, and not in each replay.
#[inline]
pub(crate) fn check_not_recording(graph: &Graph, spec: &Spec<'_>) -> Result<(), Error> {
    if !graph.is_recording() {
        return Ok(());
    }
    Err(spec.misuse(
        &"came inside `record`, and would happen only once; give tasks to the recorder, without `once`, and make other calls outside",
    ))
}

/// Refuses all later use of a datum, and of those that may share its bytes. `fault` continues a
/// sentence whose subject is the task that tries.
pub(crate) fn refuse(graph: &Graph, slot: SlotPtr, fault: &Arc<str>) {
    family::refuse(slot, fault);
    merge::end_direct_contributions(graph);
}

/// Checks a task and readies its data, which may mean waiting for the budget.
pub(crate) fn accesses(graph: &Graph, named: &[Use], spec: &Spec<'_>) -> Result<(), Error> {
    check(graph, named, spec)?;
    check_writable(named, spec)?;
    if let Some(fault) = named.iter().find_map(|&used| family::refusal(family::subject(used).slot))
    {
        return Err(spec.misuse(&fault));
    }
    reserve_and_settle(graph, named, spec)
}

/// As [`accesses`], for a task whose accesses would all be direct if its new scratch data had been
/// charged to the budget. For any other task, or if the budget is full, it returns false and does nothing.
#[inline]
pub(super) fn first_writes(graph: &Graph, named: &[Use]) -> bool {
    let is_first_write = |used: Use| {
        relations::traits(used.slot) == Traits::UNALLOCATED | Traits::OWNED
            && used.mode == Mode::Write
            && !used.is_stale()
    };
    let stamp = graph.submitter.new_stamp();
    let mut bytes = 0_u64;
    for &used in named {
        if is_first_write(used) {
            bytes = bytes.saturating_add(used.slot.bytes());
        } else if !used.is_direct() || used.mode.reduces() {
            return false;
        }
        if !used.slot.dependencies.name_once(stamp, used.mode.writes()) {
            return false;
        }
    }
    if !graph.is_unrestricted() || !graph.submitter.scope().may_take(bytes) {
        return false;
    }
    for &used in named {
        if !used.is_direct() {
            reserve(graph, used);
        }
    }
    true
}

/// Checks a change to a datum's parts as a write, and makes sure that the datum exists.
#[track_caller]
pub(crate) fn to_restructure(graph: &Graph, whole: Use, call: &'static str) -> Result<(), Error> {
    let spec = Spec::of_call(call);
    admit(graph, spec.location)?;
    check(graph, &[whole], &spec)?;
    check_not_hidden(whole.slot, &spec)?;
    reserve_and_settle(graph, &[Use { mode: Mode::Read, ..whole }], &spec)
}

fn reserve_and_settle(graph: &Graph, named: &[Use], spec: &Spec<'_>) -> Result<(), Error> {
    let needed = || named.iter().map(|&used| bytes_to_reserve(used)).fold(0, u64::saturating_add);
    if !graph.submitter.scope().may_take(needed()) {
        wait_for_budget(graph, &needed, spec)?;
    }
    for &used in named {
        match relations::copy_of(used.slot) {
            Some(reduction) => contribute(graph, &reduction),
            None => settle(graph, used),
        }
    }
    Ok(())
}

/// What settling `used` will charge to the budget.
#[inline]
fn bytes_to_reserve(used: Use) -> u64 {
    let datum = family::subject(used).slot;
    let own = if relations::has(datum, Traits::UNALLOCATED) { datum.bytes() } else { 0 };
    let copy = relations::copy_of(used.slot).map_or(0, |reduction| reduction.next_copy_bytes());
    own.saturating_add(copy)
}

/// Waits until the budget has room for `needed`, which merging reductions can change.
pub(crate) fn wait_for_budget(
    graph: &Graph,
    needed: &dyn Fn() -> u64,
    spec: &Spec<'_>,
) -> Result<(), Error> {
    let submitter = &graph.submitter;
    let scope = submitter.scope();
    if scope.is_expansion() {
        // An expansion cannot wait. What it takes holds back its root's submitter, and later expansions.
        let budget = scope.budget.report().budget_bytes;
        if needed() <= budget {
            return Ok(());
        }
        let cause = format!("needs {} bytes, but the scope's budget is {budget}", needed());
        return Err(Error::of_task(ErrorKind::Budget, spec.origin(), cause));
    }
    while !scope.budget.has_room(needed()) {
        scope.failures.check()?;
        let is_idle = !scope.has_tasks();
        // Copies that crowd the budget would leave room for only a task or two at a time.
        let crowding = if is_idle { 0 } else { scope.budget.report().budget_bytes / 2 };
        if merge::unordered_above(graph, crowding) {
            continue;
        }
        if is_idle && !scope.budget.has_room(needed()) {
            let memory = scope.budget.report();
            let cause = format!(
                "needs {} bytes, but {} of the scope's budget of {} are held and no running \
                 task can free any; discard data sooner, or raise the budget to at least {}",
                needed(),
                memory.reserved_bytes,
                memory.budget_bytes,
                memory.reserved_bytes.saturating_add(needed()),
            );
            return Err(Error::of_task(ErrorKind::Budget, spec.origin(), cause));
        }
        let or_returned = submitter.pool.submitted();
        wait::until(submitter, Until::Budget { bytes: needed(), or_returned })?;
    }
    wait::for_nested_budget(submitter, needed())
}

/// Makes the leaves of a datum hold its whole state, ready for `used`.
#[inline]
fn settle(graph: &Graph, used: Use) {
    if family::is_summarised_read(used) {
        return;
    }
    if relations::has(used.slot, Traits::UNALLOCATED) {
        reserve(graph, used);
    }
    if relations::has(used.slot, Traits::COVERED) {
        activate_splits_above(graph, used.slot);
    }
    merge::into(graph, used.slot);
}

/// Spares the tasks after this one their links to every leaf of a settled datum, if many tasks name it.
pub(super) fn shorten_streak(graph: &Graph, used: Use) {
    if !relations::has(used.slot, Traits::COVERED)
        || family::is_summarised_read(used)
        || !summary::is_in_long_streak(graph, used)
        // Another of the task's accesses may have changed the active split.
        || family::first_inactive(used.slot).is_some()
    {
        return;
    }
    if used.mode.writes() {
        // The access is ordered against every part anyway.
        return partition::activate(graph, used.slot, None, || {});
    }
    for leaf in family::leaves(used.slot) {
        internal::ready_on_host(graph, leaf, HostUse::Read);
    }
    summary::open(graph, used.slot);
}

/// Charges the budget for a datum that its first writer is going to allocate.
#[inline]
fn reserve(graph: &Graph, Use { slot, mode, .. }: Use) {
    relations::remove_traits(slot, Traits::UNALLOCATED);
    slot.charged_bytes.store(slot.bytes(), Relaxed);
    graph.submitter.scope().budget.charge(slot.bytes());
    if mode != Mode::Write {
        // Later readers or commuters could run before this one, so an empty writer goes first.
        submit_empty_writer(graph, slot);
    }
}

#[inline(never)]
fn submit_empty_writer(graph: &Graph, slot: SlotPtr) {
    let write = Use::of(slot, Mode::Write);
    internal::submit(graph, Spec::named("allocate"), Duty::COMPUTES, &[write], || {});
}

fn activate_splits_above(graph: &Graph, slot: SlotPtr) {
    while let Some(split) = family::first_inactive(slot) {
        partition::activate(graph, split.whole, Some(split.partition), || {});
    }
}

/// Readies `reduction` for one more contribution, for which the budget has room.
fn contribute(graph: &Graph, reduction: &ReductionPtr) {
    // A failed contribution spoils all the copies, so each section starts with fresh ones.
    let section = graph.sections.innermost();
    if reduction.section.get() != section {
        merge::one(graph, reduction);
        reduction.section.set(section);
    }
    reduction.newest_contributor.set(graph.submitter.pool.serial() + 1);
    if !reduction.is_open.get() {
        settle(graph, Use { mode: Mode::Read, ..reduction.target });
        merge::open(graph, reduction);
    }
    merge::reserve_copy(graph, reduction);
}

/// Refuses a recording's temporary, whose handle is current during a replay. Users' code that is known to run
/// then has all its calls refused. This guards against any other.
pub(super) fn check_not_hidden(slot: SlotPtr, spec: &Spec<'_>) -> Result<(), Error> {
    if relations::has(slot, Traits::HIDDEN) {
        return Err(spec.misuse(&"was given a temporary that a recording has discarded"));
    }
    Ok(())
}
