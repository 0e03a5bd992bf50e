//! Opens scopes, and finds the one that a call names.
//!
//! F3. `INNERMOST` and each `outer` are null, or point to a scope whose callback this thread is in.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;

use neardag::Canceller;
use neardag::ranks::SharedScope;

use crate::data::Loans;
use crate::runtime::{find, lock, neardag_runtime, new_number};
use crate::status::{Failure, NEARDAG_FAILED, Result, call_back, guard, misuse, of_panic};
use crate::table::{Bytes, Entry, Table};
use crate::task::{Names, Prepared};

/// One graph that is being submitted and run.
#[derive(Debug)]
pub struct neardag_scope(());

/// Submits a scope's tasks, and returns zero. They may run after it has returned, so they must not
/// use its local variables.
pub type neardag_submitter =
    Option<unsafe extern "C" fn(scope: *mut neardag_scope, context: *mut c_void) -> c_int>;

pub(crate) struct Scope {
    number: usize,
    outer: *const Scope,
    pub(crate) local: &'static neardag::Scope<'static, 'static>,
    pub(crate) shared: Option<SharedScope<'static, 'static>>,
    /// It is never borrowed across a call that can run tasks.
    pub(crate) table: RefCell<Table>,
    pub(crate) loans: RefCell<Loans>,
    pub(crate) names: Names,
    /// The tasks so far, while a recording is being made.
    pub(crate) recorded: RefCell<Vec<Prepared>>,
    pub(crate) is_recording: Cell<bool>,
    /// The bytes that those tasks write.
    pub(crate) recorded_writes: RefCell<Vec<Bytes>>,
    /// Whether small tasks must take the general path: in a recording, and under ThreadSanitizer.
    pub(crate) is_roundabout: Cell<bool>,
}

thread_local! {
    static INNERMOST: Cell<*const Scope> = const { Cell::new(std::ptr::null()) };
}

/// Every open scope, so that any thread can cancel it; with the first call that it refused.
static OPEN: Mutex<BTreeMap<usize, (Canceller, Option<Failure>)>> = Mutex::new(BTreeMap::new());

/// The scope that a handle names, if it is the one that this thread has opened last. The result must not
/// outlive the exported call that asked (F3).
#[inline(always)]
pub(crate) unsafe fn innermost<'a>(handle: *mut neardag_scope) -> Option<&'a Scope> {
    // SAFETY: F3.
    unsafe { INNERMOST.get().as_ref() }.filter(|scope| scope.number == handle.addr())
}

/// Refuses memory that has been lent to a scope whose callback this thread is in, unless both only read
/// it. A task has the right to its own data, so this looks no further out than a scope that is waiting.
pub(crate) fn check_unlent(memory: *const c_void, bytes: usize, writes: bool) -> Result {
    // SAFETY: F3.
    let outer = |scope: &&Scope| unsafe { scope.outer.as_ref() };
    // SAFETY: F3.
    let mut open = std::iter::successors(unsafe { INNERMOST.get().as_ref() }, outer)
        .take_while(|scope| !scope.local.is_waiting());
    if open.any(|scope| scope.loans.borrow().conflict(memory.addr(), bytes, writes)) {
        return Err(misuse(
            "this memory overlaps some that is lent until its scope ends, even if discarded; use one handle, or split it",
        ));
    }
    Ok(())
}

impl Scope {
    /// Checks a loan as the borrow checker would, and enters it.
    pub(crate) fn borrow(
        &self,
        memory: *const c_void,
        bytes: usize,
        writable: bool,
    ) -> Result<*mut [u8]> {
        check_unlent(memory, bytes, writable)?;
        self.loans.borrow_mut().add(memory, bytes, writable)
    }

    pub(crate) fn handle(&self) -> *mut neardag_scope {
        std::ptr::without_provenance_mut(self.number)
    }

    pub(crate) fn add(&self, entry: Entry) -> u64 {
        self.table.borrow_mut().add(entry)
    }
}

/// Fails a scope, unless it has failed already.
#[cold]
fn refuse(number: usize, failure: Failure) -> Failure {
    if let Some((scope, first)) =
        lock(&OPEN).get_mut(&number).filter(|(scope, _)| !scope.is_cancelled())
    {
        *first = Some(failure.clone());
        scope.cancel_because(failure.message());
    }
    failure
}

/// The body of every function that takes a scope. It gives the scope's failure, if that has one.
#[inline(always)]
pub(crate) fn within(
    handle: *mut neardag_scope,
    call: &'static str,
    body: impl FnOnce(&Scope) -> Result,
) -> c_int {
    guard(|| {
        // SAFETY: F3.
        let mut open = std::iter::successors(unsafe { INNERMOST.get().as_ref() }, |scope| unsafe {
            scope.outer.as_ref()
        });
        let outcome = match open.find(|scope| scope.number == handle.addr()) {
            Some(scope) => catch_unwind(AssertUnwindSafe(|| body(scope)))
                .unwrap_or_else(|panic| Err(of_panic(&*panic)))
                .map(|()| scope.local.check()),
            None => Err(misuse(
                "the scope has ended, or is used from a task or from another thread than its opener's",
            )),
        };
        Ok(outcome.map_err(|failure| refuse(handle.addr(), failure.within(call)))??)
    })
}

/// Calls the program's callback, and then gives what must last until the tasks have ended.
unsafe fn serve(
    number: usize,
    local: &neardag::Scope<'_, '_>,
    shared: Option<SharedScope<'_, '_>>,
    submit: impl FnOnce() -> c_int,
) -> Loans {
    let (table, loans, names, recorded, is_recording) = Default::default();
    // SAFETY: F2; only the lifetimes change.
    let (local, shared) = unsafe {
        (
            std::mem::transmute::<&neardag::Scope<'_, '_>, &'static neardag::Scope<'static, 'static>>(
                local,
            ),
            std::mem::transmute::<Option<SharedScope<'_, '_>>, Option<SharedScope<'static, 'static>>>(
                shared,
            ),
        )
    };
    let scope = Scope {
        number,
        outer: INNERMOST.get(),
        local,
        shared,
        table,
        loans,
        names,
        recorded,
        is_recording,
        recorded_writes: RefCell::default(),
        is_roundabout: Cell::new(neardag::binding::is_sanitized()),
    };
    lock(&OPEN).insert(number, (local.canceller(), None));
    INNERMOST.set(&raw const scope);
    let status = call_back(submit);
    INNERMOST.set(scope.outer);
    if status != 0 {
        refuse(
            number,
            Failure::new(
                NEARDAG_FAILED,
                format!("the scope's callback failed: {}", Failure::of_callback(status)),
            ),
        );
    } else if scope.is_recording.get() {
        refuse(number, misuse("neardag_record_begin was not followed by neardag_record_end"));
    }
    scope.loans.take()
}

unsafe fn open(
    runtime: *mut neardag_runtime,
    shared: bool,
    submit: neardag_submitter,
    context: *mut c_void,
) -> Result {
    let rt = find(runtime)?;
    let submit = submit.ok_or_else(|| misuse("the scope's callback is NULL"))?;
    let number = new_number();
    // SAFETY: F1.
    let submit = || unsafe { submit(std::ptr::without_provenance_mut(number), context) };
    let mut _loans = None;
    // SAFETY: F2; the callback returns before either closure does.
    let outcome = unsafe {
        match shared {
            true => rt.world()?.scope(|s| _loans = Some(serve(number, s.local(), Some(s), submit))),
            false => rt.scope(|s| _loans = Some(serve(number, s, None, submit))),
        }
    };
    let mut open = lock(&OPEN);
    let refusal = open.remove(&number).and_then(|(_, first)| first);
    if open.is_empty() {
        *open = BTreeMap::new();
    }
    refusal.map_or_else(|| Ok(outcome?), Err)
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
    guard(|| unsafe { open(runtime, false, submit, context) })
}

/// The same for a scope that all ranks share. Each must call it, and submit the same shared tasks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_run_shared(
    runtime: *mut neardag_runtime,
    submit: neardag_submitter,
    context: *mut c_void,
) -> c_int {
    // SAFETY: F1.
    guard(|| unsafe { open(runtime, true, submit, context) })
}

/// Ends a scope early: running tasks finish, and no other starts. Any thread or task may call this.
#[unsafe(no_mangle)]
pub extern "C" fn neardag_cancel(scope: *mut neardag_scope) -> c_int {
    guard(|| {
        lock(&OPEN)
            .get(&scope.addr())
            .map(|(scope, _)| scope.cancel())
            .ok_or_else(|| misuse("the scope has ended"))
    })
}
