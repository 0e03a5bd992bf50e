//! What the runtime needs of a device's driver.

use std::ffi::c_void;
use std::fmt;
use std::ptr::NonNull;

/// Why a driver refused.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The device has no room. If the driver says so before a task's body, the runtime spills all
    /// other data and tries once more.
    OutOfMemory,
    /// A kernel did not build. This is the compiler's log.
    Build(String),
    /// The driver failed in any other way.
    Driver(String),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OutOfMemory => f.write_str("the device is out of memory"),
            Self::Build(log) => write!(f, "a kernel did not build:\n{log}"),
            Self::Driver(cause) => f.write_str(cause),
        }
    }
}

impl std::error::Error for Error {}

/// A device, as its driver describes it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Description {
    /// The device's name.
    pub name: String,
    /// The size of all the device's memory.
    pub memory_bytes: u64,
    /// The most that one allocation can have.
    pub largest_bytes: u64,
    /// The kernel's number for the zone that the device is attached to, if known.
    pub os_zone: Option<usize>,
}

impl Description {
    /// A device on no known zone, all of whose memory one allocation can have.
    pub fn new(name: impl Into<String>, memory_bytes: u64) -> Self {
        Self { name: name.into(), memory_bytes, largest_bytes: memory_bytes, os_zone: None }
    }
}

/// A driver's own name for an allocation or a stream. In OpenCL, a `cl_mem` or a `cl_command_queue`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Handle(pub NonNull<c_void>);

// SAFETY: a handle is only a name; the calls that use it state their terms.
unsafe impl Send for Handle {}
// SAFETY: a handle is only a name, as for `Send`; sharing it gives no access.
unsafe impl Sync for Handle {}

/// A kernel, as source in the back end's language. Each source is built once, when first launched.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Kernel<'a> {
    /// The program that holds the kernel.
    pub source: &'a str,
    /// The kernel's name in the program.
    pub name: &'a str,
    /// The size of a work group in each dimension; or nothing, for the driver to choose.
    pub group: &'a [usize],
}

impl<'a> Kernel<'a> {
    /// The kernel `name` of `source`.
    pub const fn new(source: &'a str, name: &'a str) -> Self {
        Self { source, name, group: &[] }
    }

    /// Sets the size of a work group. A launch is then rounded up to whole groups.
    #[must_use]
    pub const fn in_groups(self, group: &'a [usize]) -> Self {
        Self { group, ..self }
    }
}

/// One argument of a kernel.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Argument<'a> {
    /// An allocation.
    Memory(Handle),
    /// The bytes of a value.
    Value(&'a [u8]),
}

/// A device's driver. The runtime calls it from threads of its own, which may block.
///
/// # Safety
/// The back end and its streams must do as their methods say, since libraries are given their
/// handles.
pub unsafe trait Backend: Send + Sync + 'static {
    /// What the device is.
    fn description(&self) -> Description;

    /// Allocates at least one byte. A driver that commits memory late may refuse its first use
    /// instead.
    ///
    /// # Errors
    /// If the driver refuses.
    fn allocate(&self, bytes: usize) -> Result<Handle, Error>;

    /// Frees an allocation.
    ///
    /// # Safety
    /// `memory` must come from [`allocate`](Self::allocate), and nothing may use it any more.
    unsafe fn free(&self, memory: Handle);

    /// Opens a stream for the calling thread, which is bound to the zone nearest the device, so that
    /// staging buffers made here lie on that zone.
    ///
    /// # Errors
    /// If the driver refuses.
    fn open_stream(&self) -> Result<Box<dyn Stream>, Error>;
}

/// Commands that run in order, and beside those of other streams. Each fails if the driver refuses.
pub trait Stream {
    /// Copies bytes to the start of an allocation, and waits until the command has ended.
    ///
    /// # Safety
    /// The allocation must be this device's and long enough, and no other stream may be using it.
    unsafe fn upload(&self, from: &[u8], to: Handle) -> Result<(), Error>;

    /// Copies bytes from the start of an allocation, and waits until the command has ended.
    ///
    /// # Safety
    /// As for [`upload`](Self::upload), except that other streams may be reading it.
    unsafe fn download(&self, from: Handle, to: &mut [u8]) -> Result<(), Error>;

    /// Sets the first bytes of an allocation to zero, and waits until the command has ended.
    ///
    /// # Safety
    /// As for [`upload`](Self::upload).
    unsafe fn zero(&self, memory: Handle, bytes: usize) -> Result<(), Error>;

    /// Starts a kernel over one to three dimensions of `size`, none of them zero.
    ///
    /// # Safety
    /// The arguments must be of the kernel's types, and the kernel must stay within what it may use.
    unsafe fn launch(
        &self,
        kernel: Kernel<'_>,
        size: &[usize],
        arguments: &[Argument<'_>],
    ) -> Result<(), Error>;

    /// Waits until no command is left, even if one fails.
    fn finish(&self) -> Result<(), Error>;

    /// The driver's own name for the stream, for libraries that take one.
    fn handle(&self) -> Handle;

    /// The interface that the handles of streams and allocations belong to: `opencl`, for instance.
    fn interface(&self) -> &'static str;
}
