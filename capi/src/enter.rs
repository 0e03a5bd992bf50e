//! Finds the scope that a call names, and fails it if the call is refused.
//!
//! A thread is *in* a scope while it runs that scope's callback; or, for a scope that has been begun, for the
//! length of a call.
//!
//! F3. `INNERMOST` and each `outer` are null, or point to a scope that this thread is in.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, TryLockError};

use neardag::internal::untyped::{Footprint, SourceLine};
use neardag::internal::{is_inside_a_task, is_waiting};
use neardag::{Canceller, OwnedScope};

use crate::lines::CallLine;
use crate::loans::{Conflict, Intent, Loan, Loans};
use crate::runtime::{Host, lock, remove_from};
use crate::state::ScopeState;
use crate::status::{
    Failure, NEARDAG_CANCELLED, NEARDAG_OK, Result, entry_point, misuse, of_panic,
};
use crate::types::neardag_scope;

/// A scope from `neardag_begin`, with what must outlive it. The fields are dropped in this order (F2).
pub(crate) struct Begun {
    pub(crate) state: ScopeState,
    pub(crate) scope: Box<OwnedScope>,
    pub(crate) host: Arc<Host>,
}

// SAFETY: an owned scope is `Send`, and the state holds only what borrows it, and the program's pointers (F1).
unsafe impl Send for Begun {}

/// A thread holds the lock for the length of a call. It is `None` once the scope has ended.
type BegunCell = Arc<Mutex<Option<Begun>>>;

type SharedLoans = Arc<Mutex<Loans>>;

/// What any thread can reach of an open scope.
struct OpenScope {
    canceller: Canceller,
    /// The first call that the scope refused.
    refusal: Option<Failure>,
    /// An expansion's refusal becomes its expanding task's failure, and so cancels nothing.
    is_expansion: bool,
}

/// Every open scope by its number.
static OPEN: Mutex<BTreeMap<usize, OpenScope>> = Mutex::new(BTreeMap::new());
/// Every scope that has been begun and not ended, with its loans.
static BEGUN: Mutex<BTreeMap<usize, (BegunCell, SharedLoans)>> = Mutex::new(BTreeMap::new());
/// Saves a program that never begins a scope from taking that lock.
static HAS_BEGUN: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// The scope that this thread has entered last.
    static INNERMOST: Cell<*const ScopeState> = const { Cell::new(std::ptr::null()) };
    /// The begun scope that this thread has used last, by its number.
    static LAST_BEGUN: RefCell<Option<(usize, BegunCell)>> = const { RefCell::new(None) };
}

/// The scope that a handle names, if it is the one that this thread has entered last. The result must not
/// outlive the exported call that asked (F3).
#[inline(always)]
pub(crate) unsafe fn innermost<'a>(handle: *mut neardag_scope) -> Option<&'a ScopeState> {
    // SAFETY: F3.
    unsafe { INNERMOST.get().as_ref() }.filter(|scope| scope.number == handle.addr())
}

/// The scopes that this thread is in, from the innermost outwards. They must not outlive the exported call that asked.
#[inline(always)]
unsafe fn entered<'a>() -> impl Iterator<Item = &'a ScopeState> {
    // SAFETY: F3.
    std::iter::successors(unsafe { INNERMOST.get().as_ref() }, |scope| unsafe {
        scope.outer.get().as_ref()
    })
}

/// Calls `body` with this thread in `scope`.
#[inline(always)]
pub(crate) fn inside<R>(scope: &ScopeState, body: impl FnOnce() -> R) -> R {
    struct Leave<'a>(&'a ScopeState);
    impl Drop for Leave<'_> {
        #[inline(always)]
        fn drop(&mut self) {
            INNERMOST.set(self.0.outer.get());
        }
    }
    scope.outer.set(INNERMOST.replace(scope));
    let _leave = Leave(scope);
    body()
}

/// Lets any thread cancel a scope, or fail it.
pub(crate) fn register(scope: &ScopeState, is_expansion: bool) {
    lock(&OPEN).insert(
        scope.number,
        OpenScope { canceller: scope.local.canceller(), refusal: None, is_expansion },
    );
}

/// Undoes [`register`], and gives the first call that the scope refused.
pub(crate) fn unregister(number: usize) -> Result {
    remove_from(&mut lock(&OPEN), number).and_then(|scope| scope.refusal).map_or(Ok(()), Err)
}

/// What cancels a scope that is open.
pub(crate) fn canceller(handle: *mut neardag_scope) -> Result<Canceller> {
    lock(&OPEN)
        .get(&handle.addr())
        .map(|scope| scope.canceller.clone())
        .ok_or_else(|| misuse("the scope has ended"))
}

/// Lets calls find a scope that has been begun.
pub(crate) fn add_begun(begun: Begun) {
    register(&begun.state, false);
    let number = begun.state.number;
    let loans = Arc::clone(&begun.state.loans);
    HAS_BEGUN.store(true, Relaxed);
    lock(&BEGUN).insert(number, (Arc::new(Mutex::new(Some(begun))), loans));
}

/// Takes a begun scope from all other calls, and has `end` end it. Its loans count until then.
pub(crate) fn end_begun<R>(handle: *mut neardag_scope, end: impl FnOnce(Begun) -> R) -> Result<R> {
    let number = handle.addr();
    // SAFETY: F3.
    if unsafe { entered() }.any(|scope| scope.number == number) {
        return Err(misuse(
            "a scope cannot be ended from its own callback or task; one from neardag_run ends by itself",
        ));
    }
    let cell = find_begun(number)?;
    let begun = lock_begun(&cell)?.take().ok_or_else(|| misuse(NOT_FOUND))?;
    let result = end(begun);
    remove_from(&mut lock(&BEGUN), number);
    _ = LAST_BEGUN.try_with(RefCell::take);
    Ok(result)
}

const NOT_FOUND: &str =
    "the scope has ended, or is used from a task or from another thread than its opener's";

const FROM_A_TASK: &str =
    "a scope cannot be used from a task; expand the task, or open a nested scope with neardag_run";

#[cold]
fn find_begun(number: usize) -> Result<BegunCell> {
    lock(&BEGUN).get(&number).map(|(cell, _)| Arc::clone(cell)).ok_or_else(|| misuse(NOT_FOUND))
}

#[inline(always)]
fn lock_begun(cell: &BegunCell) -> Result<MutexGuard<'_, Option<Begun>>> {
    if is_inside_a_task() {
        return Err(misuse(FROM_A_TASK));
    }
    match cell.try_lock() {
        Ok(guard) => Ok(guard),
        Err(TryLockError::Poisoned(poisoned)) => Ok(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => Err(misuse("the scope is used from two threads at once")),
    }
}

/// Calls `body` with the scope that `handle` names, and with this thread in it.
#[inline(always)]
pub(crate) fn enter<R>(
    handle: *mut neardag_scope,
    body: impl FnOnce(&ScopeState) -> R,
) -> Result<R> {
    // SAFETY: F3.
    match unsafe { entered() }.find(|scope| scope.number == handle.addr()) {
        Some(scope) => Ok(body(scope)),
        None => enter_begun(handle.addr(), body),
    }
}

#[inline(always)]
fn enter_begun<R>(number: usize, body: impl FnOnce(&ScopeState) -> R) -> Result<R> {
    // The cached scope is taken out for the call, since a task that this thread runs meanwhile may ask for another.
    let cell = match LAST_BEGUN.try_with(RefCell::take) {
        Ok(Some((last, cell))) if last == number => cell,
        _ => find_begun(number)?,
    };
    let result = match &*lock_begun(&cell)? {
        Some(Begun { state, .. }) => inside(state, || body(state)),
        None => return Err(misuse(NOT_FOUND)),
    };
    _ = LAST_BEGUN.try_with(|last| last.replace(Some((number, cell))));
    Ok(result)
}

/// Fails a scope, unless it has failed already.
#[cold]
pub(crate) fn refuse(number: usize, failure: Failure) -> Failure {
    if failure.fails_scope()
        && let Some(scope) = lock(&OPEN).get_mut(&number)
        && scope.refusal.is_none()
        && !scope.canceller.is_cancelled()
    {
        scope.refusal = Some(failure.clone());
        if !scope.is_expansion {
            scope.canceller.cancel_because(failure.message());
        }
    }
    failure
}

/// The refusal that has cancelled a scope, if one has; it says more than the cancellation does.
#[cold]
fn explained(number: usize, failure: Failure) -> Failure {
    let refusal = lock(&OPEN).get(&number).and_then(|scope| scope.refusal.clone());
    refusal.filter(|_| failure.status() == NEARDAG_CANCELLED).unwrap_or(failure)
}

/// What an exported function knows of the call that it serves.
pub(crate) struct Call<'a> {
    pub(crate) scope: &'a ScopeState,
    line: CallLine,
}

impl Call<'_> {
    /// The program's line.
    #[inline]
    pub(crate) fn line(&self) -> SourceLine {
        self.line.kept()
    }
}

/// Runs the `body` of the exported function `name` on the scope that `handle` names. An error from
/// `body` fails the scope. If `body` succeeds in a scope that has failed, the status is the scope's
/// failure.
#[inline(always)]
pub(crate) fn with_scope(
    handle: *mut neardag_scope,
    name: &'static str,
    body: impl FnOnce(&ScopeState) -> Result,
) -> c_int {
    with_call(handle, name, CallLine::take(), |call| {
        // The submitter's own thread runs tasks while it waits.
        if is_waiting(call.scope.local) {
            return Err(misuse(FROM_A_TASK));
        }
        let _call = call.scope.any.calling();
        body(call.scope)
    })
}

/// As [`with_scope`], for a function that only declares something. It succeeds in a scope that has failed, so
/// that its status does not depend on how soon another rank's failure arrives.
pub(crate) fn declare_in_scope(
    handle: *mut neardag_scope,
    name: &'static str,
    body: impl FnOnce(&ScopeState) -> Result,
) -> c_int {
    let mut has_declared = false;
    let status = with_scope(handle, name, |scope| {
        body(scope)?;
        has_declared = true;
        Ok(())
    });
    if has_declared { NEARDAG_OK } else { status }
}

/// As [`with_scope`], for a function that submits a task, and whose `line` has been taken.
#[inline(always)]
pub(crate) fn with_call(
    handle: *mut neardag_scope,
    name: &'static str,
    line: CallLine,
    body: impl FnOnce(Call<'_>) -> Result,
) -> c_int {
    entry_point(|| {
        let outcome = enter(handle, |scope| {
            let result = catch_unwind(AssertUnwindSafe(|| body(Call { scope, line })));
            match result.unwrap_or_else(|panic| Err(of_panic(&*panic))) {
                Ok(()) => {
                    scope.local.check().map_err(|error| explained(scope.number, error.into()))
                }
                Err(failure) => Err(refuse_call(scope.number, name, line, failure)),
            }
        });
        outcome.unwrap_or_else(|failure| Err(refuse_call(handle.addr(), name, line, failure)))
    })
}

/// Fails a scope with the failure of the call `name`.
#[cold]
pub(crate) fn refuse_call(number: usize, name: &str, line: CallLine, failure: Failure) -> Failure {
    let line = Some(line.kept()).filter(|line| line.is_foreign());
    explained(number, refuse(number, failure.prefixed(name).at(line)))
}

/// Refuses memory that has been lent to a scope, unless both only read it. A task has the right to its own
/// data, so this looks no further out than a scope that is waiting; and from a task, at no scope that has been begun.
pub(crate) fn check_loan(loan: &Loan) -> Result {
    let check = |loans: &Mutex<Loans>| match lock(loans).conflict(loan) {
        None => Ok(()),
        Some(Conflict::Live) => Err(misuse(
            "this memory overlaps some that is lent; use one handle, split it, or discard it first",
        )),
        Some(Conflict::Draining(_)) => Err(misuse(
            "this memory overlaps some that another scope has discarded, but whose tasks have not ended; use neardag_take_back there",
        )),
    };
    // SAFETY: F3.
    for scope in unsafe { entered() } {
        if is_waiting(scope.local) {
            return Ok(());
        }
        check(&scope.loans)?;
        scope.enclosing_loans.iter().try_for_each(|loans| check(loans))?;
    }
    if HAS_BEGUN.load(Relaxed) && !is_inside_a_task() {
        lock(&BEGUN).values().try_for_each(|(_, loans)| check(loans))?;
    }
    Ok(())
}

/// As [`check_loan`], for adjacent bytes that a call is going to use.
pub(crate) fn check_unlent(memory: *const c_void, bytes: usize, intent: Intent) -> Result {
    check_loan(&Loan {
        footprint: Footprint::of_bytes(memory.addr(), bytes.min(isize::MAX as usize / 2)),
        intent,
    })
}

/// As [`check_loan`], for a call on `scope`. It waits for the tasks of what that scope has discarded.
pub(crate) fn claim(scope: &ScopeState, loan: &Loan) -> Result {
    if scope.has_ended_a_loan.get() {
        loop {
            let conflict = lock(&scope.loans).conflict(loan);
            let Some(Conflict::Draining(guard)) = conflict else { break };
            scope.any.wait_until(&|| guard.strong_count() == 0)?;
            if guard.strong_count() > 0 {
                return Err(misuse(
                    "this memory overlaps some that is still in use, though it has been discarded",
                ));
            }
        }
        // Such a wait also tells ThreadSanitizer of the tasks that have ended.
        scope.any.wait_until(&|| true)?;
    }
    check_loan(loan)
}
