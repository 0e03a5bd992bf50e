//! Opens scopes, and finds the one that a call names.
//!
//! F3. `INNERMOST` and each `outer` are null, or point to a scope whose callback this thread is in.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::mem::transmute;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;

use neardag::ranks::SharedScope;
use neardag::{AnyData, AnyScope, Canceller, Submit};

use crate::collection::{Collection, SharedDatum};
use crate::loans::{Intent, Loans};
use crate::runtime::{find, lock, neardag_runtime, new_number};
use crate::status::{Failure, NEARDAG_FAILED, Result, call_back, entry_point, misuse, of_panic};
use crate::table::{ByteRange, Entry, Table};
use crate::task::{Names, Recorded};
use crate::types::neardag_data;

/// One graph that is being submitted and run.
#[derive(Debug)]
pub struct neardag_scope(());

/// Submits a scope's tasks, and returns zero. They may run after it has returned, so they must not
/// use its local variables.
pub type neardag_submitter =
    Option<unsafe extern "C" fn(scope: *mut neardag_scope, context: *mut c_void) -> c_int>;

/// What the library keeps for a scope while the scope's callback runs.
pub(crate) struct ScopeState {
    /// The number that is the scope's handle.
    number: usize,
    /// The scope that was innermost on this thread before this one.
    outer: *const ScopeState,
    /// What takes tasks, and any call that local and shared data both have.
    pub(crate) any: AnyScope<'static, 'static>,
    /// The side that borrows memory, and takes small tasks.
    pub(crate) local: &'static neardag::Scope<'static, 'static>,
    /// The side that makes collections, if the scope is shared.
    shared: Option<SharedScope<'static, 'static>>,
    /// The scope's handles. The table is never borrowed across a call that can run tasks.
    pub(crate) table: RefCell<Table>,
    pub(crate) loans: RefCell<Loans>,
    pub(crate) names: Names,
    /// The tasks and broadcasts so far, while a recording is being made.
    pub(crate) recorded: RefCell<Vec<Recorded>>,
    pub(crate) is_recording: Cell<bool>,
    /// The bytes that the recorded tasks write.
    pub(crate) recorded_writes: RefCell<Vec<ByteRange>>,
    /// Whether small tasks must take the general path: in a recording, and under ThreadSanitizer.
    pub(crate) needs_general_path: Cell<bool>,
}

/// A datum that tasks can write.
pub(crate) struct Writable {
    pub(crate) data: AnyData<'static, [u8]>,
    pub(crate) bytes: usize,
}

thread_local! {
    /// The scope that this thread has opened last.
    static INNERMOST: Cell<*const ScopeState> = const { Cell::new(std::ptr::null()) };
}

/// What any thread can reach of an open scope.
struct OpenScope {
    canceller: Canceller,
    /// The first call that the scope refused.
    refusal: Option<Failure>,
}

/// Every open scope by its number, so that any thread can cancel it.
static OPEN: Mutex<BTreeMap<usize, OpenScope>> = Mutex::new(BTreeMap::new());

/// The scope that a handle names, if it is the one that this thread has opened last. The result must not
/// outlive the exported call that asked (F3).
#[inline(always)]
pub(crate) unsafe fn innermost<'a>(handle: *mut neardag_scope) -> Option<&'a ScopeState> {
    // SAFETY: F3.
    unsafe { INNERMOST.get().as_ref() }.filter(|scope| scope.number == handle.addr())
}

/// Refuses memory that has been lent to a scope whose callback this thread is in, unless both only read
/// it. A task has the right to its own data, so this looks no further out than a scope that is waiting.
pub(crate) fn check_unlent(memory: *const c_void, bytes: usize, intent: Intent) -> Result {
    // SAFETY: F3.
    let outer = |scope: &&ScopeState| unsafe { scope.outer.as_ref() };
    // SAFETY: F3.
    let mut open = std::iter::successors(unsafe { INNERMOST.get().as_ref() }, outer)
        .take_while(|scope| !neardag::internal::is_waiting(scope.local));
    if open.any(|scope| scope.loans.borrow().conflicts(memory.addr(), bytes, intent)) {
        return Err(misuse(
            "this memory overlaps some that is lent until its scope ends, even if discarded; use one handle, or split it",
        ));
    }
    Ok(())
}

impl ScopeState {
    /// Checks a loan as the borrow checker would, and records it.
    pub(crate) fn register_loan(
        &self,
        memory: *const c_void,
        bytes: usize,
        intent: Intent,
    ) -> Result<*mut [u8]> {
        check_unlent(memory, bytes, intent)?;
        self.loans.borrow_mut().add(memory, bytes, intent)
    }

    pub(crate) fn handle(&self) -> *mut neardag_scope {
        std::ptr::without_provenance_mut(self.number)
    }

    /// The scope as a shared one. A local scope is an error.
    pub(crate) fn shared(&self) -> Result<SharedScope<'static, 'static>> {
        self.shared.ok_or_else(|| misuse("this needs a scope from neardag_run_shared"))
    }

    /// Refuses a key whose owner is no rank.
    #[inline]
    pub(crate) fn check_owner(&self, collection: &Collection, key: u64) -> Result {
        let ranks = self.shared()?.size();
        let owner = (collection.owner)(key);
        if !(0..ranks as c_int).contains(&owner) {
            return Err(misuse(format!("key {key} is given to rank {owner}, of {ranks}")));
        }
        Ok(())
    }

    /// The collection that an id stands for, or `None` for any other live id.
    #[inline]
    pub(crate) fn collection(&self, id: u64) -> Result<Option<Collection>> {
        let Entry::Collection(collection) = *self.table.borrow().get(id)? else { return Ok(None) };
        Ok(Some(collection))
    }

    /// The whole shared datum that a handle stands for, or `None` for any other live handle.
    pub(crate) fn shared_datum(&self, handle: neardag_data) -> Result<Option<SharedDatum>> {
        let Some(collection) = self.collection(handle.id)? else { return Ok(None) };
        self.check_owner(&collection, handle.key)?;
        let data = collection.data.get(handle.key);
        let bytes = (collection.bytes)(handle.key);
        Ok(Some(SharedDatum { collection, data, bytes }))
    }

    /// The local or shared datum that a handle stands for, or `None` for any other live handle.
    pub(crate) fn writable(&self, handle: neardag_data) -> Result<Option<Writable>> {
        if let Entry::Local { data, bytes, .. } = *self.table.borrow().get(handle.id)? {
            return Ok(Some(Writable { data: AnyData::Local(data), bytes }));
        }
        let shared = self.shared_datum(handle)?;
        Ok(shared
            .map(|SharedDatum { data, bytes, .. }| Writable { data: AnyData::Shared(data), bytes }))
    }

    /// Enters something in the scope's table, and returns its handle.
    pub(crate) fn add(&self, entry: Entry) -> u64 {
        self.table.borrow_mut().add(entry)
    }
}

/// Fails a scope, unless it has failed already.
#[cold]
fn refuse(number: usize, failure: Failure) -> Failure {
    if let Some(scope) = lock(&OPEN).get_mut(&number)
        && !scope.canceller.is_cancelled()
    {
        scope.refusal = Some(failure.clone());
        scope.canceller.cancel_because(failure.message());
    }
    failure
}

/// Runs the `body` of the exported function `call` on the scope that `handle` names. An error from
/// `body` fails the scope. If `body` succeeds in a scope that has failed, the status is the scope's
/// failure.
#[inline(always)]
pub(crate) fn with_scope(
    handle: *mut neardag_scope,
    call: &'static str,
    body: impl FnOnce(&ScopeState) -> Result,
) -> c_int {
    entry_point(|| {
        // SAFETY: F3.
        let mut open = std::iter::successors(unsafe { INNERMOST.get().as_ref() }, |scope| unsafe {
            scope.outer.as_ref()
        });
        let refused = |failure: Failure| refuse(handle.addr(), failure.prefixed(call));
        let Some(scope) = open.find(|scope| scope.number == handle.addr()) else {
            return Err(refused(misuse(
                "the scope has ended, or is used from a task or from another thread than its opener's",
            )));
        };
        catch_unwind(AssertUnwindSafe(|| body(scope)))
            .unwrap_or_else(|panic| Err(of_panic(&*panic)))
            .map_err(refused)?;
        Ok(scope.local.check()?)
    })
}

/// Calls the program's callback with the scope as this thread's innermost. Returns the loans, which
/// must last until the tasks have ended.
unsafe fn run_submitter(
    number: usize,
    local: &neardag::Scope<'_, '_>,
    shared: Option<SharedScope<'_, '_>>,
    submit: impl FnOnce() -> c_int,
) -> Loans {
    // SAFETY: F2; only the lifetimes change.
    let local = unsafe {
        transmute::<&neardag::Scope<'_, '_>, &'static neardag::Scope<'static, 'static>>(local)
    };
    // SAFETY: F2; only the lifetimes change.
    let shared = unsafe {
        transmute::<Option<SharedScope<'_, '_>>, Option<SharedScope<'static, 'static>>>(shared)
    };
    let scope = ScopeState {
        number,
        outer: INNERMOST.get(),
        any: shared.map_or(local.any(), Submit::any),
        local,
        shared,
        table: RefCell::default(),
        loans: RefCell::default(),
        names: Names::default(),
        recorded: RefCell::default(),
        is_recording: Cell::new(false),
        recorded_writes: RefCell::default(),
        needs_general_path: Cell::new(neardag::internal::is_sanitized()),
    };
    lock(&OPEN).insert(number, OpenScope { canceller: local.canceller(), refusal: None });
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

#[derive(Clone, Copy)]
enum ScopeKind {
    Local,
    Shared,
}

/// Opens a scope, has the program fill it, and waits for its tasks.
unsafe fn open(
    runtime: *mut neardag_runtime,
    kind: ScopeKind,
    submit: neardag_submitter,
    context: *mut c_void,
) -> Result {
    let rt = find(runtime)?;
    let submit = submit.ok_or_else(|| misuse("the scope's callback is NULL"))?;
    let number = new_number();
    // SAFETY: F1.
    let submit = || unsafe { submit(std::ptr::without_provenance_mut(number), context) };
    // The loans keep their buffers from being freed until the scope's tasks have ended.
    let mut _loans = None;
    // SAFETY: F2; the callback returns before either closure does.
    let outcome = unsafe {
        match kind {
            ScopeKind::Shared => rt
                .world()?
                .scope(|s| _loans = Some(run_submitter(number, s.local(), Some(s), submit))),
            ScopeKind::Local => rt.scope(|s| _loans = Some(run_submitter(number, s, None, submit))),
        }
    };
    let mut open = lock(&OPEN);
    let refusal = open.remove(&number).and_then(|scope| scope.refusal);
    if open.is_empty() {
        // An empty tree keeps its root, which leak checkers would report.
        *open = BTreeMap::new();
    }
    // A refusal cancelled the scope, and says more than the cancellation does.
    match refusal {
        Some(refusal) => Err(refusal),
        None => Ok(outcome?),
    }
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
    entry_point(|| unsafe { open(runtime, ScopeKind::Local, submit, context) })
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
    entry_point(|| unsafe { open(runtime, ScopeKind::Shared, submit, context) })
}

/// Ends a scope early: running tasks finish, and no other starts. Any thread or task may call this.
#[unsafe(no_mangle)]
pub extern "C" fn neardag_cancel(scope: *mut neardag_scope) -> c_int {
    entry_point(|| {
        let open = lock(&OPEN);
        let scope = open.get(&scope.addr()).ok_or_else(|| misuse("the scope has ended"))?;
        scope.canceller.cancel();
        Ok(())
    })
}
