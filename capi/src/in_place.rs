//! Lets the submitter use a datum where it is, between tasks.

use std::ffi::c_int;

use crate::array::neardag_array;
use crate::enter::with_scope;
use crate::state::ScopeState;
use crate::status::{Failure, NEARDAG_NO_MEMORY, Result, misuse, store_result};
use crate::table::ONLY_READ;
use crate::task::views::array_of;
use crate::types::{NEARDAG_READ, NEARDAG_WRITE, neardag_data, neardag_scope};

fn acquire(s: &ScopeState, handle: neardag_data, mode: c_int) -> Result<neardag_array> {
    let datum = s.datum(handle)?;
    let writes = match mode {
        NEARDAG_READ => false,
        NEARDAG_WRITE if datum.is_const => return Err(misuse(ONLY_READ)),
        NEARDAG_WRITE => s.check_not_recording().map(|()| true)?,
        _ => {
            return Err(misuse(format!(
                "the mode must be NEARDAG_READ or NEARDAG_WRITE, and not {mode}"
            )));
        }
    };
    s.check_not_recorded(handle)?;
    if datum.data.is_shared() && !s.acquired.borrow().is_empty() {
        return Err(misuse(
            "a shared datum cannot be acquired while any other datum is; give that back first",
        ));
    }
    let acquired =
        s.any.acquire(datum.data, writes).map_err(|error| Failure::from(error).into_answer())?;
    let array = acquired
        .as_ref()
        .map_or(Ok(neardag_array::NONE), |acquired| array_of(acquired.granted().view(0)));
    s.acquired.borrow_mut().push((handle, acquired));
    array.map_err(|cause| Failure::new(NEARDAG_NO_MEMORY, cause))
}

/// Waits for the tasks that a task with `NEARDAG_READ` or `NEARDAG_WRITE` would wait for, and says where the datum is. The program
/// may use it so until `neardag_end_acquire`. Other tasks go on, and more can be submitted; but one that conflicts fails the scope,
/// as does any with shared data. For a shared datum every rank must call it, and only its owner can write it: the others get zeros.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_acquire(
    scope: *mut neardag_scope,
    data: neardag_data,
    mode: c_int,
    array: *mut neardag_array,
) -> c_int {
    // SAFETY: F1.
    with_scope(scope, "neardag_acquire", |s| unsafe {
        store_result(array, || acquire(s, data, mode))
    })
}

/// Ends the last `neardag_acquire` of a datum. The scope's end does so too.
#[unsafe(no_mangle)]
pub extern "C" fn neardag_end_acquire(scope: *mut neardag_scope, data: neardag_data) -> c_int {
    with_scope(scope, "neardag_end_acquire", |s| {
        let place = s.acquired.borrow().iter().rposition(|(handle, _)| *handle == data);
        let acquired = s
            .acquired
            .borrow_mut()
            .remove(place.ok_or_else(|| misuse("the datum has not been acquired"))?);
        // This may submit a task, so the list must not be borrowed meanwhile.
        drop(acquired);
        Ok(())
    })
}
