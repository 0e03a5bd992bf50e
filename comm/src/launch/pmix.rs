//! An all-gather through the launcher's PMIx server.
//!
//! X1. The structs and signatures here are those of the PMIx standard, version 2 and later.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use neardag_support::variable;

use super::deadline;
use crate::system::{self, functions};
use crate::{Error, Rank};

const BOOL: u16 = 1;
const UINT32: u16 = 14;
const BYTES: u16 = 27;
const GLOBAL: u8 = 3;
const ALL_RANKS: u32 = u32::MAX - 1;
/// The events of a lost connection to the server, from version 4 on and before that.
static LOST_SERVER: [c_int; 2] = [-61, -101];

/// Relaxed: it guards no memory.
static HAS_LAUNCHER_ENDED: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Process {
    namespace: [u8; 256],
    rank: u32,
}

#[repr(C)]
pub(crate) struct Value {
    kind: u16,
    /// A number, or the start and length of some bytes.
    data: [usize; 3],
}

#[repr(C)]
pub(crate) struct Info {
    key: [u8; 512],
    flags: u32,
    value: Value,
}

/// What an event's handler calls once it is done.
type EventDone =
    unsafe extern "C" fn(c_int, *const Info, usize, *const c_void, *mut c_void, *mut c_void);
type EventHandler = unsafe extern "C" fn(
    usize,
    c_int,
    *const Process,
    *const Info,
    usize,
    *const Info,
    usize,
    Option<EventDone>,
    *mut c_void,
);
type Registered = extern "C" fn(c_int, usize, *mut c_void);

functions!(Api {
    fn PMIx_Register_event_handler(*const c_int, usize, *const Info, usize, EventHandler, Registered, *mut c_void);
    fn PMIx_Init(*mut Process, *const Info, usize) -> c_int;
    fn PMIx_Finalize(*const Info, usize) -> c_int;
    fn PMIx_Put(u8, *const c_char, *const Value) -> c_int;
    fn PMIx_Commit() -> c_int;
    fn PMIx_Fence(*const Process, usize, *const Info, usize) -> c_int;
    fn PMIx_Get(*const Process, *const c_char, *const Info, usize, *mut *mut Value) -> c_int;
    fn PMIx_Error_string(c_int) -> *const c_char;
});

pub(super) struct PmixJob {
    api: Api,
    own: Process,
    pub(super) size: u32,
    pid: u32,
}

static JOB: OnceLock<Result<PmixJob, Error>> = OnceLock::new();

/// Leaves the job at exit. A launcher takes a process that ends without leaving for one that has
/// crashed.
extern "C" fn finalize() {
    // A forked child inherits the exit handler, but not the membership.
    if let Some(Ok(job)) = JOB.get()
        && job.pid == std::process::id()
        && !deadline::is_stuck()
        && !has_launcher_ended()
    {
        // SAFETY: X1; this call pairs with our one `PMIx_Init`; a host's own calls are counted apart.
        unsafe { (job.api.PMIx_Finalize)(null(), 0) };
    }
}

pub(super) fn has_launcher_ended() -> bool {
    HAS_LAUNCHER_ENDED.load(Relaxed)
}

/// # Safety
/// X1, for an event's handler.
unsafe extern "C" fn on_lost_server(
    _handler: usize,
    _status: c_int,
    _source: *const Process,
    _infos: *const Info,
    _info_count: usize,
    _results: *const Info,
    _result_count: usize,
    done: Option<EventDone>,
    argument: *mut c_void,
) {
    HAS_LAUNCHER_ENDED.store(true, Relaxed);
    if let Some(done) = done {
        // SAFETY: X1; a status of zero lets the host's own handlers run too.
        unsafe { done(0, null(), 0, null(), null_mut(), argument) };
    }
}

/// A launcher that refuses the handler is simply not watched.
extern "C" fn on_registered(_status: c_int, _handler: usize, _argument: *mut c_void) {}

impl PmixJob {
    /// Joins the job, once for the life of the process.
    pub(super) fn get() -> Result<&'static Self, Error> {
        JOB.get_or_init(Self::join).as_ref().map_err(Error::clone)
    }

    fn join() -> Result<Self, Error> {
        let name = variable("NEARDAG_PMIX").unwrap_or_else(|| "libpmix.so.2".into());
        // SAFETY: PMIx's initialiser is sound, and X1.
        let api = unsafe { system::load(name.as_ref()).and_then(|pmix| Api::find(pmix)) };
        let api = api.map_err(|cause| Error::PmixUnavailable { cause: cause.to_string() })?;
        let mut job = Self {
            api,
            own: Process { namespace: [0; 256], rank: 0 },
            size: 0,
            pid: std::process::id(),
        };
        // SAFETY: X1; the list of events lasts for ever.
        unsafe {
            let status = (job.api.PMIx_Init)(&mut job.own, null(), 0);
            job.check("start", status)?;
            let events = LOST_SERVER.as_ptr();
            let count = LOST_SERVER.len();
            (job.api.PMIx_Register_event_handler)(
                events,
                count,
                null(),
                0,
                on_lost_server,
                on_registered,
                null_mut(),
            );
        }
        system::at_exit(finalize);
        job.size = job.value(ALL_RANKS, c"pmix.job.size")?.data[0] as u32;
        Ok(job)
    }

    pub(super) fn rank(&self) -> Rank {
        self.own.rank
    }

    /// Turns the status of a call that was to do `action` into a result.
    fn check(&self, action: &'static str, status: c_int) -> Result<(), Error> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: X1; the call returns a string that lasts for ever.
        let cause = unsafe { CStr::from_ptr((self.api.PMIx_Error_string)(status)) };
        Err(Error::Pmix { action, cause: cause.to_string_lossy().into_owned() })
    }

    /// The value that `rank` has put under `key`.
    fn value(&self, rank: Rank, key: &CStr) -> Result<Value, Error> {
        let mut found = null_mut();
        // SAFETY: X1; on success the call gives a value from `malloc`, which is ours.
        unsafe {
            self.check(
                "get a rank's address",
                (self.api.PMIx_Get)(
                    &Process { rank, ..self.own },
                    key.as_ptr(),
                    null(),
                    0,
                    &mut found,
                ),
            )?;
            // Only the member that the kind names has been set.
            let kind = (*found).kind;
            let data = &raw const (*found).data;
            let data = match kind {
                BYTES => [(*data)[0], (*data)[1], 0],
                UINT32 => [data.cast::<u32>().read() as usize, 0, 0],
                _ => [0; 3],
            };
            let value = Value { kind, data };
            libc::free(found.cast());
            Ok(value)
        }
    }

    pub(super) fn gather(&self, own: &[u8]) -> Result<Vec<Vec<u8>>, Error> {
        // Each all-gather has a key of its own, as PMIx may keep the first value of a key for good.
        static ROUNDS: AtomicU64 = AtomicU64::new(0);
        let key =
            CString::new(format!("neardag.{}", ROUNDS.fetch_add(1, Relaxed))).unwrap_or_default();
        let value = Value { kind: BYTES, data: [own.as_ptr().expose_provenance(), own.len(), 0] };
        let mut collect =
            Info { key: [0; 512], flags: 0, value: Value { kind: BOOL, data: [1, 0, 0] } };
        collect.key[..12].copy_from_slice(b"pmix.collect");
        // SAFETY: X1; PMIx copies what it is given.
        unsafe {
            self.check("take our address", (self.api.PMIx_Put)(GLOBAL, key.as_ptr(), &value))?;
            self.check("take our address", (self.api.PMIx_Commit)())?;
            self.check(
                "gather the ranks",
                (self.api.PMIx_Fence)(&Process { rank: ALL_RANKS, ..self.own }, 1, &collect, 1),
            )?;
        }
        let bytes_of = |rank| {
            let Value { kind: BYTES, data: [start @ (1..), len, _] } = self.value(rank, &key)?
            else {
                return Err(Error::PmixNoAddress { rank });
            };
            let start = std::ptr::with_exposed_provenance_mut::<u8>(start);
            // SAFETY: X1; the bytes come from `malloc`, and are ours.
            unsafe {
                let bytes = std::slice::from_raw_parts(start, len).to_vec();
                libc::free(start.cast());
                Ok(bytes)
            }
        };
        (0..self.size).map(bytes_of).collect()
    }
}
