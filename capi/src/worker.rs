//! What a body may ask of its worker, and parallel loops inside a task.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;

use neardag::internal::{sanitizer_acquire, sanitizer_release};

use crate::runtime::{UserPointer, find};
use crate::status::{
    Failure, NEARDAG_FAILED, Result, call_back, entry_point, misuse, store_result,
};
use crate::types::neardag_runtime;

/// Works on some memory, and returns zero.
pub type neardag_scratch_user =
    Option<unsafe extern "C" fn(memory: *mut c_void, context: *mut c_void) -> c_int>;

/// Works on the indices from `first` to below `end`, on any thread; and returns zero.
pub type neardag_chunk_body =
    Option<unsafe extern "C" fn(first: usize, end: usize, context: *mut c_void) -> c_int>;

fn outcome_of(status: c_int) -> Result {
    if status == 0 {
        Ok(())
    } else {
        Err(Failure::new(NEARDAG_FAILED, Failure::of_callback(status)))
    }
}

/// The number of the worker that runs the calling body, from zero to below what `neardag_max_workers` gives. It is -1 outside any
/// task, and in a body that runs on a device's thread, a blocking thread or the submitter's.
#[unsafe(no_mangle)]
pub extern "C" fn neardag_worker() -> c_int {
    neardag::worker().map_or(-1, |worker| worker.number as c_int)
}

/// The zone of the worker that runs the calling body; or -1, as for `neardag_worker`.
#[unsafe(no_mangle)]
pub extern "C" fn neardag_worker_zone() -> c_int {
    neardag::worker().map_or(-1, |worker| worker.zone.0 as c_int)
}

/// Gives how many numbers the runtime's workers can have. That includes the spare ones, which run on cores that other ranks lend.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_max_workers(
    runtime: *mut neardag_runtime,
    count: *mut c_int,
) -> c_int {
    // SAFETY: F1.
    entry_point(|| unsafe {
        store_result(count, || {
            find(runtime).map(|host| (host.workers() + host.spare_workers()) as c_int)
        })
    })
}

/// Calls `work` with `bytes` that belong to the calling worker. They lie on its zone, are aligned to 128 bytes, and hold whatever
/// an earlier call left. In steady state this allocates nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_with_worker_scratch(
    bytes: usize,
    work: neardag_scratch_user,
    context: *mut c_void,
) -> c_int {
    entry_point(|| {
        let work = work.ok_or_else(|| misuse("the function is NULL"))?;
        let lend = |memory: &mut [u8]| {
            // A worker's memory passes between the threads that serve as that worker.
            let address = memory.as_ptr().addr();
            sanitizer_acquire(address);
            // SAFETY: F1.
            let status = call_back(|| unsafe { work(memory.as_mut_ptr().cast(), context) });
            sanitizer_release(address);
            status
        };
        outcome_of(neardag::with_worker_scratch(bytes, lend)?)
    })
}

/// Calls `body` for the indices below `count` in runs of `chunk`, in parallel, and waits. It suits a loop inside a task. After a
/// failure, no further run starts.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_for_each(
    runtime: *mut neardag_runtime,
    count: usize,
    chunk: usize,
    body: neardag_chunk_body,
    context: *mut c_void,
) -> c_int {
    entry_point(|| {
        let host = find(runtime)?;
        let body = body.ok_or_else(|| misuse("the loop's body is NULL"))?;
        if chunk == 0 {
            return Err(misuse("a chunk cannot be empty"));
        }
        let context = UserPointer(context);
        let failure = OnceLock::new();
        // ThreadSanitizer is not told of joins, so the loop's start and end each have an address.
        let start = std::ptr::from_ref(&failure).addr();
        let end = start + 1;
        sanitizer_release(start);
        host.for_each_chunk(&mut vec![(); count], chunk, |first, own| {
            if failure.get().is_none() {
                sanitizer_acquire(start);
                // SAFETY: F1.
                let outcome = outcome_of(call_back(|| unsafe {
                    body(first, first + own.len(), context.get())
                }));
                sanitizer_release(end);
                _ = outcome.map_err(|own| failure.set(own));
            }
        });
        sanitizer_acquire(end);
        failure.into_inner().map_or(Ok(()), Err)
    })
}
