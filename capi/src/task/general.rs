//! The path that any plain task can take. It checks everything, and says what is wrong.
//!
//! F9. A list of accesses on the stack starts uninitialised, and is read only as far as it has been filled.

use std::ffi::c_int;
use std::mem::MaybeUninit;

use neardag::internal::untyped::{LocalList, SourceLine};

use super::body::{NO_BODY, TaskBody};
use super::header::{self, Header};
use crate::datum::{Access, LocalAccess};
use crate::enter::with_call;
use crate::lines::CallLine;
use crate::state::ScopeState;
use crate::status::{Result, misuse};
use crate::types::{neardag_scope, neardag_task};

/// So many accesses need no allocation.
const FEW_ACCESSES: usize = 8;

/// Does the work of `neardag_submit` for any task.
#[cold]
#[inline(never)]
pub(super) unsafe extern "C" fn submit_any(
    scope: *mut neardag_scope,
    task: *const neardag_task,
    line: SourceLine,
) -> c_int {
    // SAFETY: F1.
    unsafe { submit(scope, task, line) }
}

/// This is apart from `submit_any` so as to be compiled for speed: every task that is steered or has a cleanup comes here.
#[inline(never)]
unsafe fn submit(scope: *mut neardag_scope, task: *const neardag_task, line: SourceLine) -> c_int {
    // SAFETY: F1.
    let body = unsafe { TaskBody::of(task) };
    with_call(scope, "neardag_submit", CallLine::Kept(line), move |call| {
        let s = call.scope;
        let body = body?;
        body.function().ok_or_else(|| misuse(NO_BODY))?;
        let _call = s.any.submitting();
        // SAFETY: F1; a task that has a body is not null.
        unsafe {
            let header = Header::of(s, &*task, line)?;
            if s.is_recording.get() {
                record(s, &*task, header, body)
            } else {
                submit_now(s, &*task, header, body)
            }
        }
    })
}

#[inline(always)]
unsafe fn submit_now(
    s: &ScopeState,
    task: &neardag_task,
    header: Header,
    body: TaskBody,
) -> Result {
    let mut few = [MaybeUninit::<Access>::uninit(); FEW_ACCESSES];
    let many;
    // SAFETY: F1.
    let given = unsafe { header::given_accesses(task) }?;
    let accesses = if given.len() <= FEW_ACCESSES {
        let table = s.table.borrow();
        for (index, (place, access)) in few.iter_mut().zip(given).enumerate() {
            place.write(header::resolve(&table, index, access)?);
        }
        // SAFETY: F9; the loop has filled that many.
        unsafe { std::slice::from_raw_parts(few.as_ptr().cast(), given.len()) }
    } else {
        // SAFETY: F1.
        many = unsafe { header::accesses(s, task) }?;
        &many[..]
    };
    let builder = header.builder(s.any);
    // SAFETY: F2; the accesses come from this scope's table.
    unsafe { builder.submit_untyped(accesses, move |granted| body.call(granted, 0)) };
    Ok(())
}

#[cold]
unsafe fn record(s: &ScopeState, task: &neardag_task, header: Header, body: TaskBody) -> Result {
    // SAFETY: F1.
    let accesses = unsafe { header::accesses(s, task) }?;
    // SAFETY: F1.
    unsafe { header::note_if_recorded(s, task) }?;
    // A replay is quicker if the compiler knows the number of accesses.
    let local: Option<Vec<_>> = accesses.iter().map(Access::local).collect();
    match *local.unwrap_or_default() {
        [a] => record_local(s, header, [a], body),
        [a, b] => record_local(s, header, [a, b], body),
        [a, b, c] => record_local(s, header, [a, b, c], body),
        [a, b, c, d] => record_local(s, header, [a, b, c, d], body),
        _ => {
            // SAFETY: F2; a table gives no absent access.
            let list = unsafe { neardag::internal::untyped::AccessVec::new(accesses) };
            s.now_or_recorded(move |to| {
                header
                    .builder(to)
                    .submit_numbered(list, move |granted, iteration| body.call(granted, iteration))
            });
        }
    }
    Ok(())
}

fn record_local<const N: usize>(
    s: &ScopeState,
    header: Header,
    accesses: [LocalAccess; N],
    body: TaskBody,
) {
    // SAFETY: F2; a table gives no absent access.
    let list = unsafe { LocalList::of_array(accesses) };
    s.now_or_recorded(move |to| {
        header
            .builder(to)
            .submit_numbered(list, move |granted, iteration| body.call(granted, iteration))
    });
}
