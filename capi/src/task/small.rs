//! The path of a small task: few accesses and a short argument. On local data it allocates nothing.
//!
//! This path reports no misuse. It declines any task that is not in order, and the general path
//! then says what is wrong.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};

use neardag::Submit as _;
use neardag::internal::untyped::{LocalList, SourceLine};

use super::body::SmallBody;
use super::general::submit_any;
use crate::datum::{Access, LocalAccess};
use crate::enter::with_call;
use crate::lines::CallLine;
use crate::state::ScopeState;
use crate::status::{NEARDAG_OK, of_panic};
use crate::types::{NEARDAG_ANYWHERE, neardag_task};

/// Submits a task with a given number of accesses. It cannot unwind, so a call of it can be a jump.
type Submit = unsafe extern "C" fn(&ScopeState, &neardag_task, SourceLine) -> c_int;

/// The function that submits `task`, or `None` if the task must take the general path.
#[inline(always)]
pub(super) fn path(s: &ScopeState, task: &neardag_task) -> Option<Submit> {
    macro_rules! by_count {
        ($($count:literal)*) => { [$(submit::<$count, 1> as Submit),*] };
    }
    static PATHS: [Submit; 7] = by_count!(0 1 2 3 4 5 6);
    // `NEARDAG_ANYWHERE` is zero, so one comparison tests both the flag and the steering.
    let is_plain = (c_int::from(s.needs_general_path.get()) | task.steering) == NEARDAG_ANYWHERE
        && task.reserved.is_null();
    PATHS.get(task.count).copied().filter(|_| is_plain)
}

/// Submits a task with `N` accesses. The instance for one word passes a longer argument on to that
/// for three, so that a short argument is not copied at the greater length.
#[inline(never)]
unsafe extern "C" fn submit<const N: usize, const WORDS: usize>(
    s: &ScopeState,
    task: &neardag_task,
    line: SourceLine,
) -> c_int {
    if WORDS == 1 && task.argument_bytes > 16 {
        // SAFETY: F1.
        return unsafe { submit::<N, 3>(s, task, line) };
    }
    // SAFETY: F1.
    catch_unwind(AssertUnwindSafe(|| unsafe { try_submit::<N, WORDS>(s, task, line) }))
        .unwrap_or_else(|panic| report(s, line, Some(panic)))
}

/// The status after a panic, or for a scope that has failed.
#[cold]
#[inline(never)]
fn report(s: &ScopeState, line: SourceLine, panic: Option<Box<dyn std::any::Any + Send>>) -> c_int {
    with_call(s.handle(), "neardag_submit", CallLine::Kept(line), |_| match panic {
        Some(panic) => Err(of_panic(&*panic)),
        None => Ok(()),
    })
}

/// Submits a task with `N` accesses and up to `WORDS` words of argument, or declines it.
#[inline(always)]
unsafe fn try_submit<const N: usize, const WORDS: usize>(
    s: &ScopeState,
    task: &neardag_task,
    line: SourceLine,
) -> c_int {
    // SAFETY: F1.
    let decline = || unsafe { submit_any(s.handle(), task, line) };
    if N > 0 && task.accesses.is_null() {
        return decline();
    }
    // SAFETY: F1.
    let Some(name) = (unsafe { s.names.keep(s.local, task.name) }) else { return decline() };
    // SAFETY: F1.
    let Some(mut body) = (unsafe { SmallBody::<WORDS>::new(task) }) else { return decline() };
    // SAFETY: F4, so the table is not borrowed mutably now; and the loop runs nothing that could change it.
    let table = unsafe { &*s.table.as_ptr() };
    let mut list = [LocalAccess::ABSENT; N];
    for (index, place) in list.iter_mut().enumerate() {
        // SAFETY: F1.
        let Some(access) = table.local(unsafe { &*task.accesses.add(index) }) else {
            // SAFETY: F1.
            return unsafe { submit_shared::<N>(s, task, line, name) };
        };
        *place = *access;
    }
    // SAFETY: F2; the loop has filled the list, and the table gives no absent access.
    let list = unsafe { LocalList::of_array(list) };
    s.local
        .task(name)
        .at(line)
        .priority(task.priority)
        .try_submit(list, move |granted| body.call(granted));
    if s.local.has_failed() { report(s, line, None) } else { NEARDAG_OK }
}

/// Submits a task with `N` accesses that are not all to local data, or declines it.
#[inline(never)]
unsafe fn submit_shared<const N: usize>(
    s: &ScopeState,
    task: &neardag_task,
    line: SourceLine,
    name: &'static str,
) -> c_int {
    // SAFETY: F1.
    let decline = || unsafe { submit_any(s.handle(), task, line) };
    // SAFETY: F1.
    let Some(mut body) = (unsafe { SmallBody::<3>::new(task) }) else { return decline() };
    let mut list = [MaybeUninit::uninit(); N];
    let table = s.table.borrow();
    for (index, place) in list.iter_mut().enumerate() {
        // SAFETY: F1.
        if table.write_access(unsafe { &*task.accesses.add(index) }, place).is_err() {
            drop(table);
            return decline();
        }
    }
    drop(table);
    // SAFETY: F9; the loop has filled the list.
    let list = unsafe { &*list.as_ptr().cast::<[Access; N]>() };
    let builder = s.any.task(name).at(line).priority(task.priority);
    // SAFETY: F2; the accesses come from this scope's table.
    unsafe { builder.submit_untyped_array(list, move |granted| body.call(granted)) };
    if s.local.has_failed() { report(s, line, None) } else { NEARDAG_OK }
}
