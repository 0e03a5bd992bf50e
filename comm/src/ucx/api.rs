//! The part of UCX's interface that we call, as of version 1.13.
//!
//! Each struct starts with a mask of the fields that are set, and UCX reads no others; so later
//! versions can only add to their ends. `rest` stands for the fields that we never set.
//!
//! A1. The structs and signatures here are those of UCX's headers. UCX's initialiser is sound, and the library is never
//!     unloaded.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;

use crate::Error;
use crate::system::{self, functions};

pub(super) type Handle = *mut c_void;
pub(super) type Status = i8;
pub(super) const OK: Status = 0;
pub(super) const IN_PROGRESS: Status = 1;

pub(super) const FEATURE_WAKEUP: u64 = 1 << 4;
pub(super) const FEATURE_AM: u64 = 1 << 6;
pub(super) const THREAD_MODE_SERIALIZED: u32 = 1;
pub(super) const ERROR_MODE_PEER: u32 = 1;
pub(super) const AM_WHOLE_MESSAGE: u32 = 1;
pub(super) const SEND_EAGER: u32 = 1 << 1;
pub(super) const SEND_RENDEZVOUS: u32 = 1 << 2;
pub(super) const RECEIVED_RENDEZVOUS: u64 = 1 << 17;
pub(super) const CLOSE_FORCE: u32 = 1;

/// The mask of [`EndpointParams`]: the address, the error mode and the error handler.
pub(super) const ENDPOINT_FIELDS: u64 = 0b111;
/// The mask of [`HandlerParams`]: the id, the flags, the callback and its argument.
pub(super) const HANDLER_FIELDS: u64 = 0b1111;

/// `ucp_params_t` with `features`, and `ucp_worker_params_t` with `thread_mode`.
#[repr(C)]
pub(super) struct FirstField<T> {
    mask: u64,
    value: T,
    rest: [u64; 24],
}

impl<T> FirstField<T> {
    pub(super) fn new(value: T) -> Self {
        Self { mask: 1, value, rest: [0; 24] }
    }
}

/// `ucp_context_attr_t`.
#[repr(C)]
#[derive(Default)]
pub(super) struct ContextAttributes {
    mask: u64,
    request_bytes: usize,
    thread_mode: u32,
    /// A bit for each of [`MEMORY_TYPES`].
    pub(super) memory_types: u64,
    rest: [u64; 16],
}

impl ContextAttributes {
    pub(super) fn asking_for_memory_types() -> Self {
        Self { mask: 1 << 2, ..Self::default() }
    }
}

/// UCX's names for the values of `ucs_memory_type_t`.
pub(super) const MEMORY_TYPES: [&str; 5] = ["host", "cuda", "cuda-managed", "rocm", "rocm-managed"];

#[repr(C)]
pub(super) struct EndpointParams {
    pub(super) mask: u64,
    pub(super) address: *const u8,
    pub(super) error_mode: u32,
    pub(super) on_error: unsafe extern "C" fn(*mut c_void, Handle, Status),
    pub(super) argument: *mut c_void,
    pub(super) rest: [u64; 8],
}

#[repr(C)]
pub(super) struct HandlerParams {
    pub(super) mask: u64,
    pub(super) id: c_uint,
    pub(super) flags: u32,
    pub(super) on_message: unsafe extern "C" fn(
        *mut c_void,
        *const u8,
        usize,
        *mut c_void,
        usize,
        *const u64,
    ) -> Status,
    pub(super) argument: *mut c_void,
}

#[repr(C)]
pub(super) struct RequestParams {
    mask: u32,
    flags: u32,
    request: usize,
    callback: *const c_void,
    datatype: u64,
    user_data: *mut c_void,
    unset: [u64; 3],
    registration: Handle,
}

impl RequestParams {
    /// The parameters of an operation, which calls `callback` at its end unless that is null.
    pub(super) fn new(flags: u32, callback: *const c_void, user_data: *mut c_void) -> Self {
        const CALLBACK_AND_USER_DATA: u32 = 1 << 1 | 1 << 2;
        const FLAGS: u32 = 1 << 4;
        let mask = FLAGS | if callback.is_null() { 0 } else { CALLBACK_AND_USER_DATA };
        let unset = [0; 3];
        let registration = std::ptr::null_mut();
        Self { mask, flags, request: 0, callback, datatype: 0, user_data, unset, registration }
    }

    /// Says that the bytes lie within `registration`, unless it is null.
    pub(super) fn within(self, registration: Handle) -> Self {
        const REGISTRATION: u32 = 1 << 8;
        if registration.is_null() {
            return self;
        }
        Self { mask: self.mask | REGISTRATION, registration, ..self }
    }

    /// Says that the buffer is a list of [`Segment`]s.
    pub(super) fn in_segments(self) -> Self {
        const DATATYPE: u32 = 1 << 3;
        const DATATYPE_IOV: u64 = 2;
        Self { mask: self.mask | DATATYPE, datatype: DATATYPE_IOV, ..self }
    }
}

/// `ucp_dt_iov_t`.
#[repr(C)]
pub(super) struct Segment(*const u8, usize);

impl Segment {
    pub(super) fn of(bytes: &[u8]) -> Self {
        Self(bytes.as_ptr(), bytes.len())
    }
}

#[repr(C)]
pub(super) struct MapParams {
    mask: u64,
    start: *mut u8,
    bytes: usize,
    rest: [u64; 8],
}

impl MapParams {
    pub(super) fn new(memory: *mut [u8]) -> Self {
        const START_AND_BYTES: u64 = 0b11;
        Self { mask: START_AND_BYTES, start: memory.cast(), bytes: memory.len(), rest: [0; 8] }
    }
}

pub(super) type LogHandler = unsafe extern "C" fn(
    *const c_char,
    c_uint,
    *const c_char,
    c_int,
    *const c_void,
    *const c_char,
    *mut c_void,
) -> c_int;

functions!(Api {
    fn ucp_config_read(*const c_char, *const c_char, *mut Handle) -> Status;
    fn ucp_config_modify(Handle, *const c_char, *const c_char) -> Status;
    fn ucp_config_print(Handle, *mut libc::FILE, *const c_char, c_uint);
    fn ucp_config_release(Handle);
    fn ucp_context_print_info(Handle, *mut libc::FILE);
    fn ucp_context_query(Handle, *mut c_void) -> Status;
    fn ucp_get_version(*mut c_uint, *mut c_uint, *mut c_uint);
    fn ucp_init_version(c_uint, c_uint, *const c_void, Handle, *mut Handle) -> Status;
    fn ucp_cleanup(Handle);
    fn ucp_mem_map(Handle, *const c_void, *mut Handle) -> Status;
    fn ucp_mem_unmap(Handle, Handle) -> Status;
    fn ucp_worker_create(Handle, *const c_void, *mut Handle) -> Status;
    fn ucp_worker_destroy(Handle);
    fn ucp_worker_get_address(Handle, *mut *mut u8, *mut usize) -> Status;
    fn ucp_worker_release_address(Handle, *mut u8);
    fn ucp_worker_set_am_recv_handler(Handle, *const c_void) -> Status;
    fn ucp_worker_progress(Handle) -> c_uint;
    fn ucp_worker_flush_nbx(Handle, *const c_void) -> Handle;
    fn ucp_worker_get_efd(Handle, *mut c_int) -> Status;
    fn ucp_worker_arm(Handle) -> Status;
    fn ucp_ep_create(Handle, *const c_void, *mut Handle) -> Status;
    fn ucp_ep_close_nbx(Handle, *const c_void) -> Handle;
    fn ucp_ep_print_info(Handle, *mut libc::FILE);
    fn ucp_am_send_nbx(Handle, c_uint, *const u8, usize, *const u8, usize, *const c_void) -> Handle;
    fn ucp_am_recv_data_nbx(Handle, *mut c_void, *mut u8, usize, *const c_void) -> Handle;
    fn ucp_am_data_release(Handle, *mut c_void);
    fn ucp_request_check_status(Handle) -> Status;
    fn ucp_request_free(Handle);
    fn ucs_status_string(Status) -> *const c_char;
    fn ucs_log_push_handler(LogHandler);
});

impl Api {
    /// Loads UCX, once: the library that `NEARDAG_UCX` names, or else the system's.
    pub(super) fn get() -> Result<&'static Self, Error> {
        static API: OnceLock<Result<Api, Error>> = OnceLock::new();
        API.get_or_init(Self::load).as_ref().map_err(Error::clone)
    }

    fn load() -> Result<Self, Error> {
        let name = std::env::var_os("NEARDAG_UCX").filter(|name| !name.is_empty());
        // SAFETY: A1 gives both calls' terms.
        let api = unsafe {
            system::load(&name.unwrap_or("libucp.so.0".into())).and_then(|ucx| Self::find(ucx))
        };
        let api = api.map_err(|cause| Error::UcxUnavailable { cause: cause.to_string() })?;
        let (major, minor) = api.version();
        if (major, minor) < (1, 13) {
            return Err(Error::UcxUnavailable { cause: format!("this is {major}.{minor}") });
        }
        // SAFETY: A1; the handler has the right signature, and lasts for ever.
        unsafe { (api.ucs_log_push_handler)(super::log::keep) };
        Ok(api)
    }

    /// The major and the minor number of the loaded library's version.
    pub(super) fn version(&self) -> (u32, u32) {
        let mut major = 0;
        let mut minor = 0;
        let mut patch = 0;
        // SAFETY: A1; the call writes three numbers.
        unsafe { (self.ucp_get_version)(&mut major, &mut minor, &mut patch) };
        (major, minor)
    }

    /// A line `UCX_NAME=VALUE` for each of UCP's settings, as the variables and `ucx.conf` leave it.
    pub(super) fn configuration(&self) -> String {
        const VALUES: c_uint = 1;
        let mut config = std::ptr::null_mut();
        // SAFETY: A1; the handle is used only if it was made, and until it is released; the stream is open.
        system::printed(1 << 16, |stream| unsafe {
            if (self.ucp_config_read)(std::ptr::null(), std::ptr::null(), &mut config) == OK {
                (self.ucp_config_print)(config, stream, c"".as_ptr(), VALUES);
                (self.ucp_config_release)(config);
            }
        })
    }

    pub(super) fn check(&self, status: Status) -> Result<(), String> {
        // SAFETY: A1; the call returns a string that lasts for ever, for any status.
        let text = || unsafe { CStr::from_ptr((self.ucs_status_string)(status)) };
        if status == OK { Ok(()) } else { Err(text().to_string_lossy().into_owned()) }
    }
}

/// The status of a call that has ended at once; `None` if it has returned a real request. UCX returns
/// a status as a pointer that is null or slightly negative.
pub(super) fn at_once(request: Handle) -> Option<Status> {
    (-100..=0).contains(&(request.addr() as isize)).then_some(request.addr() as Status)
}
