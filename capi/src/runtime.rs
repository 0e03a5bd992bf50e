//! Runtimes, and what they report. A handle is a number that is never used again, so a stale handle
//! is an error.

use std::collections::BTreeMap;
use std::ffi::{c_char, c_int, c_void};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use neardag::{Runtime, Stats};

use crate::options;
use crate::status::{
    Failure, NEARDAG_CONFIG, Result, call_back, entry_point, misuse, publish, store_result, text,
};

/// A pool of workers.
#[derive(Debug)]
pub struct neardag_runtime(());

/// Gives every rank each rank's `bytes` bytes, in order, as `MPI_Allgather` does; and returns zero.
pub type neardag_all_gather = Option<
    unsafe extern "C" fn(
        context: *mut c_void,
        own: *const c_void,
        all: *mut c_void,
        bytes: usize,
    ) -> c_int,
>;

static RUNTIMES: Mutex<BTreeMap<usize, Arc<Runtime>>> = Mutex::new(BTreeMap::new());

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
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

/// The runtime that a handle stands for.
pub(crate) fn find(runtime: *mut neardag_runtime) -> Result<Arc<Runtime>> {
    lock(&RUNTIMES)
        .get(&runtime.addr())
        .cloned()
        .ok_or_else(|| misuse("the runtime is NULL, or has been destroyed"))
}

fn register(rt: Runtime) -> *mut neardag_runtime {
    let number = new_number();
    lock(&RUNTIMES).insert(number, Arc::new(rt));
    std::ptr::without_provenance_mut(number)
}

/// Tells the runtime not to name source lines of this crate in errors. Every task is submitted from
/// here, so such a line would tell the user nothing.
fn declare_binding() {
    neardag::internal::declare_binding(file!().trim_end_matches("runtime.rs"));
}

/// Starts a runtime. `options` is NULL, or text such as `"workers=2; scheduler=ws"`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_create(
    options: *const c_char,
    runtime: *mut *mut neardag_runtime,
) -> c_int {
    declare_binding();
    // SAFETY: F1.
    entry_point(|| unsafe {
        store_result(runtime, || Ok(register(options::builder(&text(options))?.build()?)))
    })
}

/// Starts a runtime as `rank` of `size`, whatever the launcher says, and connects those ranks. Each
/// must call it. `all_gather` is called only from inside this call, and on its thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_create_on_ranks(
    options: *const c_char,
    rank: c_int,
    size: c_int,
    all_gather: neardag_all_gather,
    context: *mut c_void,
    runtime: *mut *mut neardag_runtime,
) -> c_int {
    declare_binding();
    let create = || {
        let all_gather = all_gather.ok_or_else(|| misuse("all_gather is NULL"))?;
        let context = UserPointer(context);
        if !(0..size).contains(&rank) {
            return Err(Failure::new(
                NEARDAG_CONFIG,
                format!("there is no rank {rank} among {size}"),
            ));
        }
        let gather_equal = move |own: &[u8]| {
            let mut all = vec![0; own.len() * size as usize];
            // SAFETY: F1; there is room for every rank's bytes.
            match call_back(|| unsafe {
                all_gather(context.get(), own.as_ptr().cast(), all.as_mut_ptr().cast(), own.len())
            }) {
                0 => Ok(all),
                status => Err(format!("all_gather failed: {}", Failure::of_callback(status))),
            }
        };
        // The program's all-gather takes equal lengths, so the lengths go first, and then the
        // bytes, padded to the longest.
        let gather = move |own: &[u8]| {
            let lengths: Vec<_> = gather_equal(&(own.len() as u32).to_le_bytes())?
                .as_chunks()
                .0
                .iter()
                .map(|&bytes| u32::from_le_bytes(bytes) as usize)
                .collect();
            let mut padded = own.to_vec();
            padded.resize(lengths.iter().copied().fold(1, usize::max), 0);
            Ok::<_, String>(
                gather_equal(&padded)?
                    .chunks(padded.len())
                    .zip(lengths)
                    .map(|(bytes, length)| bytes[..length].to_vec())
                    .collect(),
            )
        };
        // SAFETY: F1.
        let rt = options::builder(&unsafe { text(options) })?
            .ranks(rank as usize, size as usize, gather)
            .build()?;
        rt.world()?;
        Ok(register(rt))
    };
    // SAFETY: F1.
    entry_point(|| unsafe { store_result(runtime, create) })
}

/// Ends a runtime that no other call is using, and writes its trace if it has one. If that cannot be
/// written, the runtime has still ended, and the status says why. NULL is ignored.
#[unsafe(no_mangle)]
pub extern "C" fn neardag_destroy(runtime: *mut neardag_runtime) -> c_int {
    entry_point(|| {
        if runtime.is_null() {
            return Ok(());
        }
        let rt = find(runtime)?;
        let mut all = lock(&RUNTIMES);
        // One reference is the table's, and one is this call's.
        if Arc::strong_count(&rt) > 2 {
            return Err(misuse(
                "the runtime cannot be destroyed while a scope or another call is using it",
            ));
        }
        all.remove(&runtime.addr());
        if all.is_empty() {
            // An empty tree keeps its root, which leak checkers would report.
            *all = BTreeMap::new();
        }
        drop(all);
        match rt.finish_trace() {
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
        let rt = find(runtime)?;
        let world = rt.world()?;
        // SAFETY: F1.
        unsafe {
            store_result(rank, || Ok(world.rank() as c_int))?;
            store_result(size, || Ok(world.size() as c_int))
        }
    })
}

/// Takes one statistic from the runtime's, as a list that the caller indexes.
type Figures = fn(&Stats) -> Vec<u64>;

const STATISTICS: [(&str, Figures); 13] = [
    ("workers", |s| vec![s.tasks_per_worker.len() as u64]),
    ("zones", |s| vec![s.activations_per_zone.len() as u64]),
    ("tasks", |s| vec![s.tasks]),
    ("tasks_per_worker", |s| s.tasks_per_worker.clone()),
    ("steals", |s| vec![s.steals.iter().map(|level| level.1).sum()]),
    ("local_bytes", |s| vec![s.local_bytes]),
    ("remote_bytes", |s| vec![s.remote_bytes]),
    ("migrations", |s| vec![s.migrations]),
    ("activations_per_zone", |s| s.activations_per_zone.clone()),
    ("sent_messages", |s| vec![s.peers.iter().map(|peer| peer.sent().messages).sum()]),
    ("sent_bytes", |s| vec![s.peers.iter().map(|peer| peer.sent().bytes).sum()]),
    ("received_bytes", |s| vec![s.peers.iter().map(|peer| peer.received.bytes).sum()]),
    ("borrowed_tasks", |s| vec![s.lending.map_or(0, |lending| lending.borrowed_tasks)]),
];

/// Gives one figure since the runtime started: `workers`, `zones`, `tasks`, `steals`, `local_bytes`,
/// `remote_bytes`, `migrations`, `sent_messages`, `sent_bytes`, `received_bytes` or `borrowed_tasks`,
/// with an `index` of zero; or one of `tasks_per_worker` or `activations_per_zone`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_statistic(
    runtime: *mut neardag_runtime,
    name: *const c_char,
    index: usize,
    value: *mut u64,
) -> c_int {
    let look_up = || {
        // SAFETY: F1.
        let name = unsafe { text(name) };
        let Some((_, figures)) = STATISTICS.iter().find(|(known, _)| *known == name) else {
            return Err(misuse(format!(
                "there is no statistic {name:?}; choose from: {}",
                STATISTICS.map(|(name, _)| name).join(", ")
            )));
        };
        figures(&find(runtime)?.stats())
            .get(index)
            .copied()
            .ok_or_else(|| misuse(format!("{name} has no index {index}")))
    };
    // SAFETY: F1.
    entry_point(|| unsafe { store_result(value, look_up) })
}

/// Gives what works but not as well as it could, a line each. The text lasts as `neardag_message`'s does,
/// and replaces that message.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_warnings(
    runtime: *mut neardag_runtime,
    lines: *mut *const c_char,
) -> c_int {
    // SAFETY: F1.
    entry_point(|| unsafe {
        store_result(lines, || Ok(publish(&find(runtime)?.warnings().join("\n"))))
    })
}
