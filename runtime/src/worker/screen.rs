//! What a worker does around a task that is off the common path: it decides whether the task may
//! run, tends the data that the scope owns, and reports a failure.

use std::sync::atomic::Ordering::Relaxed;

use neardag_schedulers::placement::Place;

use crate::data::slot::{Mode, SlotPtr, Use};
use crate::error::{BoxError, catch};
use crate::numa::site::Site;
use crate::scope::failure::FailureId;
use crate::task::block::{TaskPtr, flag};
use crate::task::token::Token;
use crate::{Error, ErrorKind, Extent};

/// Readies the task's data, and returns whether the task is to run.
pub(crate) fn before(token: &Token, site: &Site) -> bool {
    let task = token.task();
    let failures = &task.scope.failures;
    if task.has(flag::ALWAYS) {
        return true;
    }
    // Even a task that is skipped allocates, so that the data exist if they are recovered.
    each_written(task, |slot| {
        // SAFETY: D2; the task writes the slot, and has its turn.
        let Some(contents) = unsafe { slot.contents() }.as_mut().filter(|_| !failures.has_failed())
        else {
            return;
        };
        match contents.prepare(site) {
            // SAFETY: as above, and the contents give D3.
            Ok(pointer) => unsafe { slot.point_to(pointer) },
            Err(cause) => return failures.fail(Error::of_task(cause.kind(), task.origin(), cause)),
        }
        if !site.only_zone && slot.place() == Place::UNKNOWN && contents.is_contiguous() {
            contents.extent().inspect(|&extent| {
                slot.set_address(extent.address);
                slot.set_place(locate(extent, site));
            });
        }
    });
    if failures.has_failed() {
        return false;
    }
    if !failures.any_spoiled() {
        return true;
    }
    let mut spoiler = None;
    each_leaf(token, &mut |used| {
        spoiler = spoiler.or(used.slot.spoiled_by().filter(|_| !used.mode.reduces()));
    });
    let Some(spoiler) = spoiler else { return true };
    let spoiler = skipped(task, spoiler);
    each_leaf(token, &mut |used| spoil(used, spoiler));
    false
}

/// Reports that `task` is skipped because of `spoiler`, and returns the failure that it passes on.
fn skipped(task: TaskPtr, spoiler: FailureId) -> FailureId {
    let failures = &task.scope.failures;
    if let Some(id) = fail_section(task, &failures.error(spoiler)) {
        return id;
    }
    let serial =
        if task.has(flag::INTERNAL) { task.rare().answers_for.get() } else { task.serial.get() };
    if failures.was_known(spoiler, serial) {
        let fault = "uses data that a failed section spoiled, without `Scope::recover`";
        let fault = format_args!("{fault}: {}", failures.error(spoiler));
        failures.fail(Error::of_task(ErrorKind::Misuse, task.origin(), fault));
    }
    spoiler
}

/// Measures the data of changing size that the task wrote.
pub(super) fn after(task: TaskPtr, site: &Site) {
    each_written(task, |slot| {
        // SAFETY: D2; the task writes the slot, and has its turn.
        let Some(contents) = unsafe { slot.contents() }.as_ref() else { return };
        let measure = || {
            let bytes = contents.measure()?;
            if !site.only_zone && bytes != slot.bytes() {
                // Its memory is its own allocator's, so it is located but never moved.
                slot.set_place(
                    contents.extent().map_or(Place::UNKNOWN, |extent| locate(extent, site).fixed()),
                );
            }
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
            Err(panic) => panicked(task, &panic),
        }
    });
}

fn locate(extent: Extent, site: &Site) -> Place {
    site.zones.locate(extent.address..extent.address.saturating_add(extent.bytes))
}

#[cold]
pub(crate) fn failed(task: TaskPtr, error: BoxError) {
    report(task, Error::task_failed(task.origin(), error));
}

#[cold]
pub(crate) fn panicked(task: TaskPtr, message: &str) {
    let predicate = format_args!("panicked: {message}");
    report(task, Error::of_task(ErrorKind::Panicked, task.origin(), predicate));
}

pub(crate) fn report(task: TaskPtr, error: Error) {
    let Some(id) = fail_section(task, &error) else { return task.scope.failures.fail(error) };
    task.rare().uses.borrow().iter().for_each(|&used| spoil(used, id));
    // Unless it was the section's first, this drops the user's error.
    _ = catch(|| drop(error));
}

/// Fails the task's section, if it is in one.
fn fail_section(task: TaskPtr, error: &Error) -> Option<FailureId> {
    let section = task.has(flag::CAREFUL).then(|| task.rare().section.borrow())?;
    Some(task.scope.failures.fail_section(section.as_ref()?, error))
}

fn spoil(used: Use, failure: FailureId) {
    if used.mode.writes() {
        used.slot.set_spoiled_by(Some(failure));
    }
}

fn each_leaf(token: &Token, visit: &mut dyn FnMut(Use)) {
    let task = token.task();
    if task.has(flag::CAREFUL) {
        task.rare().uses.borrow().iter().copied().for_each(visit);
    } else {
        token.each_use(visit);
    }
}

/// Visits the data that a careful task has to itself.
fn each_written(task: TaskPtr, visit: impl FnMut(SlotPtr)) {
    if task.has(flag::CAREFUL) {
        let uses = task.rare().uses.borrow();
        let own = uses.iter().filter(|used| matches!(used.mode, Mode::Write | Mode::Commute));
        own.map(|used| used.slot).for_each(visit);
    }
}
