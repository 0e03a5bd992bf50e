//! Opens scopes and ends them, and the calls that concern a scope as a whole.

use std::ffi::{c_char, c_int, c_void};
use std::mem::transmute;

use neardag::{AnyScope, Submit};

use crate::enter::{self, Begun, with_scope};
use crate::lines::CallLine;
use crate::runtime::{UserPointer, find, new_number};
use crate::state::ScopeState;
use crate::status::{
    Failure, NEARDAG_CANCELLED, NEARDAG_FAILED, Result, call_back, entry_point, misuse,
    store_result, text,
};
use crate::types::{neardag_cleanup, neardag_runtime, neardag_scope};

/// Submits a scope's tasks, and returns zero. They may run after it has returned, so they must not
/// use its local variables.
pub type neardag_submitter =
    Option<unsafe extern "C" fn(scope: *mut neardag_scope, context: *mut c_void) -> c_int>;

/// How much of a scope's memory budget is in use.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct neardag_memory_use {
    /// The budget.
    pub budget_bytes: u64,
    /// What is allocated now, or promised to submitted tasks.
    pub reserved_bytes: u64,
    /// The most that has been reserved at once.
    pub peak_bytes: u64,
    /// Room for later releases, which is set to zeros.
    pub reserved: [u64; 4],
}

#[derive(Clone, Copy)]
enum ScopeKind {
    Local,
    Shared,
}

/// A state for a scope.
///
/// # Safety
/// F2: the state must be ended while the scope is open, and then only be dropped.
pub(crate) unsafe fn new_state(number: usize, scope: AnyScope<'_, '_>) -> ScopeState {
    // SAFETY: the caller's promise; only the lifetimes change.
    ScopeState::new(number, unsafe {
        transmute::<AnyScope<'_, '_>, AnyScope<'static, 'static>>(scope)
    })
}

/// Opens a scope, has the program fill it, and waits for its tasks.
unsafe fn run(
    runtime: *mut neardag_runtime,
    kind: ScopeKind,
    submit: neardag_submitter,
    context: *mut c_void,
) -> Result {
    let host = find(runtime)?;
    let submit = submit.ok_or_else(|| misuse("the scope's callback is NULL"))?;
    let number = new_number();
    // The loans keep their buffers from being freed until the scope's tasks have ended.
    let mut _loans = None;
    let mut fill = |scope: AnyScope<'_, '_>| {
        // SAFETY: F2; the state is ended below.
        let state = unsafe { new_state(number, scope) };
        enter::register(&state, false);
        // SAFETY: F1.
        let status =
            enter::inside(&state, || call_back(|| unsafe { submit(state.handle(), context) }));
        if status != 0 {
            let cause = format!("the scope's callback failed: {}", Failure::of_callback(status));
            enter::refuse(number, Failure::new(NEARDAG_FAILED, cause));
        }
        if let Err(unended) = state.end() {
            enter::refuse(number, unended);
        }
        _loans = Some(state.loans);
    };
    let outcome = match kind {
        ScopeKind::Shared => host.group()?.scope(|s| fill(s.any())),
        ScopeKind::Local => host.scope(|s| fill(s.any())),
    };
    // A refusal cancelled the scope, and says more than the cancellation does.
    enter::unregister(number)?;
    Ok(outcome?)
}

/// Opens a scope, calls `submit` to fill it, and waits for all its tasks. The result is that of running
/// them in submission order. Inside a task this opens a nested scope.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_run(
    runtime: *mut neardag_runtime,
    submit: neardag_submitter,
    context: *mut c_void,
) -> c_int {
    // SAFETY: F1.
    entry_point(|| unsafe { run(runtime, ScopeKind::Local, submit, context) })
}

/// As `neardag_run`, for a scope that all ranks share. Each rank must call it, and submit the same
/// shared tasks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_run_shared(
    runtime: *mut neardag_runtime,
    submit: neardag_submitter,
    context: *mut c_void,
) -> c_int {
    // SAFETY: F1.
    entry_point(|| unsafe { run(runtime, ScopeKind::Shared, submit, context) })
}

fn begin(runtime: *mut neardag_runtime, kind: ScopeKind) -> Result<*mut neardag_scope> {
    let host = find(runtime)?;
    if neardag::internal::is_inside_a_task() {
        return Err(misuse(
            "a scope cannot be begun inside a task; open a nested one with neardag_run",
        ));
    }
    let scope = Box::new(match kind {
        ScopeKind::Shared => host.group()?.owned_scope(),
        ScopeKind::Local => host.owned_scope(),
    }?);
    // SAFETY: F2; the scope stays in its box, and `neardag_end` ends the state first.
    let state = unsafe { new_state(new_number(), Submit::any(&*scope)) };
    let handle = state.handle();
    enter::add_begun(Begun { state, scope, host });
    Ok(handle)
}

/// Opens a scope that lasts until `neardag_end`. Workers run its tasks while the program does something else. Any
/// thread may use it, one at a time; but no task.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_begin(
    runtime: *mut neardag_runtime,
    scope: *mut *mut neardag_scope,
) -> c_int {
    // SAFETY: F1.
    entry_point(|| unsafe { store_result(scope, || begin(runtime, ScopeKind::Local)) })
}

/// As `neardag_begin`, for a scope that all ranks share. Each rank must call it, and submit the same shared tasks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_begin_shared(
    runtime: *mut neardag_runtime,
    scope: *mut *mut neardag_scope,
) -> c_int {
    // SAFETY: F1.
    entry_point(|| unsafe { store_result(scope, || begin(runtime, ScopeKind::Shared)) })
}

/// Waits for all the tasks of a scope that has been begun, and ends it, even if it has failed. The status is its first failure.
#[unsafe(no_mangle)]
pub extern "C" fn neardag_end(scope: *mut neardag_scope) -> c_int {
    let line = CallLine::take();
    let number = scope.addr();
    let end = |Begun { state, scope, host: _host }| {
        let call = state.any.calling();
        if let Err(unended) = state.end() {
            enter::refuse(number, unended);
        }
        drop(call);
        let outcome = scope.end();
        enter::unregister(number)?;
        Ok(outcome?)
    };
    entry_point(|| {
        enter::end_begun(scope, end)
            .map_err(|failure| enter::refuse_call(number, "neardag_end", line, failure))?
    })
}

/// Waits for every task so far, and leaves the scope open. Until its next task, the program may use any memory
/// that it has lent; but it may only read that of shared data, which is out of date if they have moved. In a shared scope every rank must call it.
/// The status may be that of a section which has not been waited for; the scope then goes on.
#[unsafe(no_mangle)]
pub extern "C" fn neardag_wait_all(scope: *mut neardag_scope) -> c_int {
    with_scope(scope, "neardag_wait_all", |s| {
        s.check_not_recording()?;
        s.any.wait_for_lent_data().map_err(|error| Failure::from(error).into_answer())
    })
}

/// Gives the scope's failure so far, without waiting for anything.
#[unsafe(no_mangle)]
pub extern "C" fn neardag_check(scope: *mut neardag_scope) -> c_int {
    with_scope(scope, "neardag_check", |_| Ok(()))
}

/// Ends a scope early: running tasks finish, and no other starts. Any thread or task may call this.
#[unsafe(no_mangle)]
pub extern "C" fn neardag_cancel(scope: *mut neardag_scope) -> c_int {
    entry_point(|| enter::canceller(scope).map(|canceller| canceller.cancel()))
}

/// As `neardag_cancel`, with a cause for the scope's message to give, on every rank.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_cancel_because(
    scope: *mut neardag_scope,
    cause: *const c_char,
) -> c_int {
    entry_point(|| {
        // SAFETY: F1.
        enter::canceller(scope).map(|canceller| canceller.cancel_because(unsafe { text(cause) }))
    })
}

/// Gives `NEARDAG_CANCELLED` if the scope has been cancelled, has failed or has ended. Any thread or task may call this.
#[unsafe(no_mangle)]
pub extern "C" fn neardag_is_cancelled(scope: *mut neardag_scope) -> c_int {
    entry_point(|| match enter::canceller(scope) {
        Ok(canceller) if !canceller.is_cancelled() => Ok(()),
        _ => Err(Failure::new(
            NEARDAG_CANCELLED,
            "the scope has been cancelled, has failed or has ended",
        )),
    })
}

/// Gives this rank's number among those of the scope, and their number. A local scope has one rank.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_scope_ranks(
    scope: *mut neardag_scope,
    rank: *mut c_int,
    size: *mut c_int,
) -> c_int {
    // SAFETY: F1.
    with_scope(scope, "neardag_scope_ranks", |s| unsafe {
        store_result(rank, || Ok(s.any.rank() as c_int))?;
        store_result(size, || Ok(s.any.size() as c_int))
    })
}

/// Gives how much of the scope's budget is in use.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_memory(
    scope: *mut neardag_scope,
    memory: *mut neardag_memory_use,
) -> c_int {
    with_scope(scope, "neardag_memory", |s| {
        let neardag::MemoryUse { budget_bytes, reserved_bytes, peak_bytes, .. } = s.any.memory();
        // SAFETY: F1.
        unsafe {
            store_result(memory, || {
                Ok(neardag_memory_use {
                    budget_bytes,
                    reserved_bytes,
                    peak_bytes,
                    reserved: [0; 4],
                })
            })
        }
    })
}

/// Waits until the data that the scope owns take at most `bytes`, or nothing is left that could free any.
#[unsafe(no_mangle)]
pub extern "C" fn neardag_throttle(scope: *mut neardag_scope, bytes: u64) -> c_int {
    with_scope(scope, "neardag_throttle", |s| {
        s.any.throttle(bytes);
        Ok(())
    })
}

/// Holds to one thread a BLAS that has been loaded since the scope was opened, as the scope holds all others.
#[unsafe(no_mangle)]
pub extern "C" fn neardag_limit_blas_threads(scope: *mut neardag_scope) -> c_int {
    with_scope(scope, "neardag_limit_blas_threads", |s| {
        s.local.limit_blas_threads();
        Ok(())
    })
}

/// Something of the program's, which is cleaned up when this is dropped.
struct Cleanup(UserPointer, unsafe extern "C" fn(*mut c_void));

impl Drop for Cleanup {
    fn drop(&mut self) {
        // SAFETY: F1; this is the only call of the cleanup.
        call_back(|| unsafe { self.1(self.0.get()) });
    }
}

/// Has `cleanup` called with `pointer` once the scope's tasks and data have all ended; or at once, if the scope is refused.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_keep(
    scope: *mut neardag_scope,
    pointer: *mut c_void,
    cleanup: neardag_cleanup,
) -> c_int {
    let kept = cleanup.map(|cleanup| Cleanup(UserPointer(pointer), cleanup));
    with_scope(scope, "neardag_keep", move |s| {
        s.local.keep(kept.ok_or_else(|| misuse("the cleanup is NULL"))?);
        Ok(())
    })
}
