//! Runtimes and their groups of ranks. A handle is a number that is never used again, so a stale handle
//! is an error.
//!
//! F5. A host keeps the runtime that its group borrows, and drops the group first.

use std::collections::BTreeMap;
use std::ffi::{c_char, c_int, c_void};
use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use neardag::Runtime;
use neardag::ranks::Group;

use crate::status::{Result, entry_point, misuse, slice, store_result, text};
use crate::types::neardag_runtime;

/// What a runtime's handle stands for. The fields are dropped in this order.
pub(crate) struct Host {
    /// The ranks that share its scopes, unless all do. It borrows the runtime.
    group: Option<Group<'static>>,
    runtime: Arc<Runtime>,
}

impl Deref for Host {
    type Target = Runtime;

    fn deref(&self) -> &Runtime {
        &self.runtime
    }
}

impl Host {
    /// The ranks that share this handle's scopes.
    pub(crate) fn group(&self) -> Result<Group<'_>> {
        match &self.group {
            Some(group) => Ok(group.clone()),
            None => Ok(self.runtime.world()?),
        }
    }

    /// A new handle to the same runtime, for one of its groups.
    fn register_group(&self, group: Group<'_>) -> *mut neardag_runtime {
        // SAFETY: F5; only the lifetime changes, and the new host has this runtime.
        let group = unsafe { std::mem::transmute::<Group<'_>, Group<'static>>(group) };
        add(Self { group: Some(group), runtime: Arc::clone(&self.runtime) })
    }
}

static HOSTS: Mutex<BTreeMap<usize, Arc<Host>>> = Mutex::new(BTreeMap::new());

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Takes a handle's entry out of one of the library's static tables.
pub(crate) fn remove_from<T>(table: &mut BTreeMap<usize, T>, number: usize) -> Option<T> {
    let removed = table.remove(&number);
    if table.is_empty() {
        // An empty tree keeps its root, which leak checkers would report.
        *table = BTreeMap::new();
    }
    removed
}

/// A number that no other handle has. Its lowest 32 bits are never zero.
pub(crate) fn new_number() -> usize {
    static LAST: AtomicUsize = AtomicUsize::new(0);
    LAST.fetch_add(2, Relaxed) + 1
}

/// A pointer of the program's own. The program answers for its use, on whichever thread it is given
/// back.
#[derive(Clone, Copy)]
pub(crate) struct UserPointer(pub(crate) *mut c_void);

// SAFETY: F1; the library never dereferences the pointer.
unsafe impl Send for UserPointer {}
// SAFETY: F1; the library never dereferences the pointer.
unsafe impl Sync for UserPointer {}

impl UserPointer {
    /// The pointer. A closure that calls this captures the whole `UserPointer`, and so is `Send`.
    pub(crate) fn get(self) -> *mut c_void {
        self.0
    }
}

/// What a handle stands for.
pub(crate) fn find(runtime: *mut neardag_runtime) -> Result<Arc<Host>> {
    lock(&HOSTS)
        .get(&runtime.addr())
        .cloned()
        .ok_or_else(|| misuse("the runtime is NULL, or has been destroyed"))
}

fn add(host: Host) -> *mut neardag_runtime {
    let number = new_number();
    lock(&HOSTS).insert(number, Arc::new(host));
    std::ptr::without_provenance_mut(number)
}

/// Gives a new runtime its handle.
pub(crate) fn register(runtime: Runtime) -> *mut neardag_runtime {
    add(Host { group: None, runtime: Arc::new(runtime) })
}

/// Ends a runtime that no other call is using, and writes its trace if it has one. If that cannot be
/// written, the runtime has still ended, and the status says why. For a group, it ends only that handle. NULL is ignored.
#[unsafe(no_mangle)]
pub extern "C" fn neardag_destroy(runtime: *mut neardag_runtime) -> c_int {
    entry_point(|| {
        if runtime.is_null() {
            return Ok(());
        }
        let host = find(runtime)?;
        let mut all = lock(&HOSTS);
        // One reference is the table's, and one is this call's.
        if Arc::strong_count(&host) > 2 {
            return Err(misuse(
                "the runtime cannot be destroyed while a scope or another call is using it",
            ));
        }
        if host.group.is_none() && Arc::strong_count(&host.runtime) > 1 {
            return Err(misuse(
                "the runtime cannot be destroyed before the groups from neardag_subset and neardag_survivors",
            ));
        }
        remove_from(&mut all, runtime.addr());
        drop(all);
        if host.group.is_some() {
            return Ok(());
        }
        match host.finish_trace() {
            Err(error) if error.kind() != neardag::ErrorKind::Forked => Err(error.into()),
            _ => Ok(()),
        }
    })
}

/// Gives this rank's number and the number of ranks. The first call connects them, so all must make it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_world(
    runtime: *mut neardag_runtime,
    rank: *mut c_int,
    size: *mut c_int,
) -> c_int {
    entry_point(|| {
        let host = find(runtime)?;
        let group = host.group()?;
        // SAFETY: F1.
        unsafe {
            store_result(rank, || Ok(group.rank() as c_int))?;
            store_result(size, || Ok(group.size() as c_int))
        }
    })
}

/// Gives a further handle to the runtime, whose shared scopes have only `ranks`, numbered in that order; or NULL if
/// this rank is not among them. Only those need call it, with the same name and ranks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_subset(
    runtime: *mut neardag_runtime,
    name: *const c_char,
    ranks: *const c_int,
    count: usize,
    group: *mut *mut neardag_runtime,
) -> c_int {
    let make = || {
        let host = find(runtime)?;
        // SAFETY: F1.
        let (name, ranks) = unsafe { (text(name), slice(ranks, count, "the array of ranks")?) };
        let checked =
            |&rank| usize::try_from(rank).map_err(|_| misuse(format!("there is no rank {rank}")));
        let subset =
            host.group()?.subset(&name, &ranks.iter().map(checked).collect::<Result<Vec<_>>>()?)?;
        Ok(subset.map_or(std::ptr::null_mut(), |subset| host.register_group(subset)))
    };
    // SAFETY: F1.
    entry_point(|| unsafe { store_result(group, make) })
}

/// As `neardag_subset`, for the ranks that are not lost. Each of those must call it, once a scope has failed with `NEARDAG_RANK`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_survivors(
    runtime: *mut neardag_runtime,
    group: *mut *mut neardag_runtime,
) -> c_int {
    let make = || {
        let host = find(runtime)?;
        Ok(host.register_group(host.group()?.survivors()?))
    };
    // SAFETY: F1.
    entry_point(|| unsafe { store_result(group, make) })
}
