//! Submitting tasks of every kind. A small plain task takes the path in `small`, which allocates nothing. Any other
//! plain task takes the path in `general`, and each other kind has a file of its own.

mod body;
pub mod call;
mod context;
pub mod deferred;
pub mod device;
pub mod expand;
mod general;
mod header;
pub mod launch;
mod small;
pub(crate) mod views;

use std::ffi::{c_char, c_int};

use self::general::submit_any;
use self::header::Header;
use crate::enter::{enter, innermost, with_call};
use crate::lines::{CallLine, GivenLine};
use crate::state::ScopeState;
use crate::status::{required, store_result};
use crate::types::{neardag_scope, neardag_task};

/// Submits a task, which runs once the earlier tasks that it depends on have finished. This waits if
/// the scope's window is full. In a shared scope, a task with no shared data is this rank's own.
///
/// With up to six accesses to local data, an argument of up to 48 bytes and no cleanup, it allocates nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_submit(
    scope: *mut neardag_scope,
    task: *const neardag_task,
) -> c_int {
    // SAFETY: F1.
    unsafe { submit(scope, task, GivenLine::take()) }
}

/// As `neardag_submit` after `neardag_set_line`, in one call. The macro `neardag_submit` calls it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_submit_at(
    scope: *mut neardag_scope,
    task: *const neardag_task,
    file: *const c_char,
    line: c_int,
) -> c_int {
    // SAFETY: F1.
    unsafe { submit(scope, task, GivenLine { file, line }) }
}

#[inline(always)]
unsafe fn submit(scope: *mut neardag_scope, task: *const neardag_task, line: GivenLine) -> c_int {
    // SAFETY: F1.
    unsafe {
        match innermost(scope) {
            Some(s) => submit_inside(s, task, line),
            None => submit_from_outside(scope, task, line),
        }
    }
}

#[inline(always)]
unsafe fn submit_inside(s: &ScopeState, task: *const neardag_task, line: GivenLine) -> c_int {
    // SAFETY: F1.
    unsafe {
        if let Some(task) = task.as_ref()
            && let Some(submit) = small::path(s, task)
        {
            return submit(s, task, line.kept());
        }
        submit_any(s.handle(), task, line.kept())
    }
}

/// Submits a task to a scope that has been begun, or that is not the innermost.
#[inline(never)]
unsafe fn submit_from_outside(
    scope: *mut neardag_scope,
    task: *const neardag_task,
    line: GivenLine,
) -> c_int {
    let in_call = |s: &ScopeState| {
        let _call = s.any.submitting();
        // SAFETY: F1.
        unsafe { submit_inside(s, task, line) }
    };
    let entered = if neardag::internal::is_sanitized() { None } else { enter(scope, in_call).ok() };
    // SAFETY: F1. The general path enters the scope by itself, or says why it cannot.
    entered.unwrap_or_else(|| unsafe { submit_any(scope, task, line.kept()) })
}

/// Gives 1 if this rank has a part in a task, as its runner or as the owner of one of its data; and otherwise 0, when it need
/// not submit the task. Only the task's accesses and its steering count.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_concerns(
    scope: *mut neardag_scope,
    task: *const neardag_task,
    answer: *mut c_int,
) -> c_int {
    // SAFETY: F1.
    with_call(scope, "neardag_concerns", CallLine::take(), |call| unsafe {
        let task = required(task, "the task")?;
        let header = Header::of(call.scope, task, call.line())?;
        let accesses = header::access_list(call.scope, task)?;
        store_result(answer, || Ok(header.builder(call.scope.any).concerns(&accesses).into()))
    })
}
