//! What is done around a task that is off the common path: deciding whether it may run, tending the
//! data that its scope owns, and reporting its failure. Engines that run tasks use this too.

use std::sync::atomic::Ordering::Relaxed;

use neardag_schedulers::internal::{Place, PlacementState};
use neardag_topology::ZoneId;

use crate::kernel::access::Use;
use crate::kernel::failure::{FailureId, Status};
use crate::kernel::slot::SlotPtr;
use crate::kernel::task::{Flags, TaskPtr};
use crate::kernel::token::Token;
use crate::memory::locality;
use crate::memory::zones::Zones;
use crate::support::error::{BoxError, Error, ErrorKind, catch};
use std::time::Duration;

/// Readies the task's data for a thread on `zone`, and returns whether the task is to run.
#[inline]
pub(crate) fn may_run(token: &Token, zones: &Zones, zone: ZoneId) -> bool {
    let task = token.task();
    if task.has(Flags::ALWAYS_RUNS) {
        return true;
    }
    // Even a task that is skipped allocates, so that the data exist if they are recovered.
    if task.has(Flags::TENDS_DATA) {
        allocate(task, zones, zone);
    }
    let status = task.scope.failures.status();
    status.is_empty() || !status.contains(Status::FAILED) && !is_skipped_for_spoiled_data(token)
}

#[inline(never)]
fn allocate(task: TaskPtr, zones: &Zones, zone: ZoneId) {
    let failures = &task.scope.failures;
    // One of the runtime's own tasks does no work on the data, so its hint counts for more than its worker.
    let zone = task.zone().filter(|_| task.has(Flags::INTERNAL)).unwrap_or(zone);
    each_exclusive(task, |slot| {
        // SAFETY: D2; the task has the slot to itself.
        let Some(contents) = (unsafe { slot.contents() }) else { return };
        if failures.has_failed() {
            return;
        }
        match contents.prepare(zone) {
            // SAFETY: D2, as the task has the slot to itself; the contents give D3.
            Ok(pointer) => unsafe { slot.point_to(pointer) },
            Err(cause) => return failures.fail(Error::of_task(cause.kind(), task.origin(), cause)),
        }
        if zones.tracks_addresses()
            && slot.place() == Place::UNKNOWN
            && let Some(place) = contents.first_place()
            && let Some(extent) = contents.extent()
        {
            let is_new = slot.extent().start != extent.start;
            slot.set_address(extent.start);
            if !zones.are_several() {
                return;
            }
            // What can move may have done so in parts, since it was allocated.
            let is_known = is_new || place.state() == PlacementState::Fixed;
            slot.set_place(if is_known { place } else { zones.locate(extent) });
        }
    });
}

/// Whether the task uses spoiled data. If so, it spoils what it writes in turn.
#[cold]
fn is_skipped_for_spoiled_data(token: &Token) -> bool {
    let mut spoiler = None;
    token.each_leaf(&mut |used| {
        if spoiler.is_none() && !used.mode.reduces() {
            spoiler = used.slot.spoiled_by();
        }
    });
    let Some(spoiler) = spoiler else { return false };
    let passed_on = report_skipped(token.task(), spoiler);
    token.each_leaf(&mut |used| spoil(used, passed_on));
    true
}

/// Reports that `task` is skipped because of `spoiler`, and returns the failure that it passes on.
fn report_skipped(task: TaskPtr, spoiler: FailureId) -> FailureId {
    let failures = &task.scope.failures;
    if let Some(id) = fail_section(task, &failures.error(spoiler)) {
        return id;
    }
    let serial = if task.has(Flags::INTERNAL) {
        task.rare().answers_for.get()
    } else {
        task.node.serial.get()
    };
    let serial = if serial != 0 && task.scope.is_expansion() {
        task.scope.answers_for.load(Relaxed)
    } else {
        serial
    };
    if failures.was_known(spoiler, serial) {
        let fault = "uses data that a failed section spoiled, without `Scope::recover`";
        let fault = format_args!("{fault}: {}", failures.error(spoiler));
        failures.fail(Error::of_task(ErrorKind::Misuse, task.origin(), fault));
    }
    spoiler
}

/// Measures the data of changing size that a task which `TENDS_DATA` has written.
#[inline(never)]
pub(super) fn measure(task: TaskPtr, zones: &Zones, writer: ZoneId) {
    each_exclusive(task, |slot| {
        // SAFETY: D2; the task has the slot to itself.
        let Some(contents) = (unsafe { slot.contents() }) else { return };
        let measure = || {
            let bytes = contents.measure()?;
            locality::follow_growable(zones, &slot, &**contents, bytes, Some(writer));
            Some(bytes)
        };
        match catch(measure) {
            Ok(Some(bytes)) => {
                slot.set_bytes(bytes);
                let before = slot.charged_bytes.swap(bytes, Relaxed);
                task.scope.budget.charge(bytes.saturating_sub(before));
                task.scope.refund(before.saturating_sub(bytes));
            }
            Ok(None) => {}
            // SAFETY: T1; a task that tends data is `LISTED`.
            Err(panic) => unsafe { report_panic(task, &panic) },
        }
    });
}

/// Shares the time of a `TIMED` task among the data that it has written.
pub(super) fn add_time(task: TaskPtr, took: Duration) {
    let mut written = 0;
    each_exclusive(task, |_| written += 1);
    each_exclusive(task, |slot| {
        slot.busy_nanoseconds.fetch_add(took.as_nanos() as u64 / written, Relaxed);
    });
}

/// Drops a task's job without running it. The caller still has to finish the task.
pub(crate) fn discard(token: Token) {
    let task = token.task();
    // SAFETY: T1 and T2; the token is spent, and the accesses outlast the body.
    unsafe {
        if let Err(panic) = catch(|| task.drop_body()) {
            report_panic(task, &panic);
        }
        task.drop_accesses();
    }
}

/// # Safety
/// As for [`report`].
#[cold]
pub(crate) unsafe fn report_error(task: TaskPtr, error: BoxError) {
    // SAFETY: the caller's promise.
    unsafe { report(task, Error::task_failed(task.origin(), error)) }
}

/// # Safety
/// As for [`report`].
#[cold]
pub(crate) unsafe fn report_panic(task: TaskPtr, message: &str) {
    let fault = format_args!("panicked: {message}");
    // SAFETY: the caller's promise.
    unsafe { report(task, Error::of_task(ErrorKind::Panicked, task.origin(), fault)) }
}

/// Reports a body's error, or else its panic.
///
/// # Safety
/// As for [`report`].
#[cold]
pub(super) unsafe fn report_failure(task: TaskPtr, failure: Result<BoxError, String>) {
    // SAFETY: the caller's promise.
    unsafe {
        match failure {
            Ok(error) => report_error(task, error),
            Err(panic) => report_panic(task, &panic),
        }
    }
}

/// Fails the task's section and spoils what the task writes; or, outside any section, fails the scope.
///
/// # Safety
/// The caller must own the task (T1), which must be `LISTED` or still have its accesses (T2).
pub(crate) unsafe fn report(task: TaskPtr, error: Error) {
    let Some(id) = fail_section(task, &error) else { return task.scope.failures.fail(error) };
    // SAFETY: the caller's promise.
    unsafe { task.each_leaf(&mut |used| spoil(used, id)) };
    // Unless the failure was the section's first, this drops the user's error.
    _ = catch(|| drop(error));
}

/// Fails the task's section, if it is in one.
fn fail_section(task: TaskPtr, error: &Error) -> Option<FailureId> {
    let section = task.has(Flags::IN_SECTION).then(|| task.rare().section.get())?;
    Some(task.scope.failures.fail_section(section, error))
}

fn spoil(used: Use, failure: FailureId) {
    if used.mode.writes() {
        used.slot.set_spoiled_by(Some(failure));
    }
}

/// Visits the data that a task which `TENDS_DATA` has to itself.
fn each_exclusive(task: TaskPtr, mut visit: impl FnMut(SlotPtr)) {
    debug_assert!(task.has(Flags::LISTED));
    for used in task.rare().uses.borrow().iter() {
        if used.mode.is_exclusive() {
            visit(used.slot);
        }
    }
}
