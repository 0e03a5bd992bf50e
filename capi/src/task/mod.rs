//! Submitting a task. A small task takes the path in `small`, which allocates nothing. Any other
//! takes the path in `general`.

mod accesses;
mod body;
mod general;
mod names;
mod prepared;
mod small;

use std::ffi::c_int;

use self::general::submit_any;
pub(crate) use self::names::Names;
pub(crate) use self::prepared::Recorded;
use crate::scope::{innermost, neardag_scope};
use crate::types::neardag_task;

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
    unsafe {
        if let Some((s, task)) = innermost(scope).zip(task.as_ref())
            && let Some(submit) = small::path(s, task)
        {
            return submit(s, task);
        }
        submit_any(scope, task)
    }
}
