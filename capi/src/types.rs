//! The plain values in which C describes data and tasks.
#![forbid(unsafe_code)]

use std::ffi::{c_char, c_int, c_void};

/// The task runs after the datum's last writer, beside other readers.
pub const NEARDAG_READ: c_int = 1;

/// The task may read and write, and runs after every earlier access.
pub const NEARDAG_WRITE: c_int = 2;

/// Like a write, but a run of these goes in any order.
pub const NEARDAG_COMMUTE: c_int = 3;

/// With a reduction's handle: the task adds to a private copy.
pub const NEARDAG_REDUCE: c_int = 4;

/// The runtime chooses where the task runs.
pub const NEARDAG_ANYWHERE: c_int = 0;

/// The task would best run on the zone `place`.
pub const NEARDAG_NEAR_ZONE: c_int = 1;

/// The task must run on the zone `place`.
pub const NEARDAG_ON_ZONE: c_int = 2;

/// The task runs on the rank `place`, and not on the owner of the first shared datum that it writes
/// or else reads.
pub const NEARDAG_ON_RANK: c_int = 3;

/// The task must run on the worker `place`.
pub const NEARDAG_ON_WORKER: c_int = 4;

/// A pool of workers.
#[derive(Debug)]
pub struct neardag_runtime(());

/// One graph that is being submitted and run.
#[derive(Debug)]
pub struct neardag_scope(());

/// A datum, a region of one, or a reduction. It is a plain value, which only its own scope knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C)]
pub struct neardag_data {
    /// Private.
    pub id: u64,
    /// Private.
    pub key: u64,
}

/// How a task uses one datum.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct neardag_access {
    /// The datum.
    pub data: neardag_data,
    /// `NEARDAG_READ`, `NEARDAG_WRITE`, `NEARDAG_COMMUTE` or `NEARDAG_REDUCE`.
    pub mode: c_int,
}

/// A datum, for as long as a task runs.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct neardag_view {
    /// The datum's first byte. A read must not write through this.
    pub data: *mut c_void,
    /// The datum's size. An array's elements need not be adjacent: see `neardag_matrix_of` and `neardag_array_of`.
    pub bytes: usize,
}

/// What a task's body is given.
#[derive(Debug)]
#[repr(C)]
pub struct neardag_call {
    /// A view for each access, in order.
    pub views: *const neardag_view,
    /// The number of views.
    pub count: usize,
    /// The task's argument, or a copy of it.
    pub argument: *mut c_void,
    /// In a replay, the number of the iteration; otherwise zero.
    pub iteration: u64,
    /// In a launch, the point's coordinates; otherwise NULL.
    pub point: *const usize,
    /// Private.
    pub context: *const c_void,
}

/// Does a task's work, on any thread. Anything but zero fails the scope.
pub type neardag_body = Option<unsafe extern "C" fn(call: *const neardag_call) -> c_int>;

/// Frees a task's argument, on any thread.
pub type neardag_cleanup = Option<unsafe extern "C" fn(argument: *mut c_void)>;

/// A task. Zero is the default of every field but `body`.
#[derive(Debug)]
#[repr(C)]
pub struct neardag_task {
    /// What the task does.
    pub body: neardag_body,
    /// What the task touches. It may name a datum twice only to read it.
    pub accesses: *const neardag_access,
    /// The number of accesses.
    pub count: usize,
    /// A pointer that is passed to the body.
    pub argument: *const c_void,
    /// If not zero, that many bytes of `argument` are copied now. Otherwise the body gets the pointer itself.
    pub argument_bytes: usize,
    /// If not NULL, this is called once with what the body gets, even if the task is refused or
    /// never runs.
    pub cleanup: neardag_cleanup,
    /// The task's name, for errors, traces and policies. It is copied.
    pub name: *const c_char,
    /// Among ready tasks, higher runs first.
    pub priority: i64,
    /// `NEARDAG_ANYWHERE`, `NEARDAG_NEAR_ZONE`, `NEARDAG_ON_ZONE`, `NEARDAG_ON_RANK` or `NEARDAG_ON_WORKER`.
    pub steering: c_int,
    /// The zone, rank or worker that `steering` refers to.
    pub place: c_int,
    /// Must be NULL. A later version can take more options through it.
    pub reserved: *const c_void,
}
