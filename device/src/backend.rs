//! What the runtime needs of a device's driver.
//!
//! B1. A `Handle` is only a name, which gives no access by itself. The calls that use one state their terms.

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

impl Error {
    /// The error for an `index` beyond the `devices` of an `interface`, which lists them.
    pub(crate) fn no_such_device<'a>(
        interface: &str,
        index: usize,
        devices: impl Iterator<Item = &'a Description>,
    ) -> Self {
        let listed: Vec<_> =
            devices.enumerate().map(|(i, own)| format!("{i}, {}", own.name)).collect();
        Self::Driver(format!("there is no {interface} device {index}, only {}", listed.join("; ")))
    }

    pub(crate) fn argument_count(kernel: &str, expected: usize, given: usize) -> Self {
        Self::Driver(format!("the kernel {kernel:?} takes {expected} arguments, not {given}"))
    }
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

/// What sort of thing a device is. Devices are listed in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum ProcessorKind {
    /// A graphics processor.
    Gpu,
    /// Any other accelerator.
    Accelerator,
    /// The host's own processors.
    Cpu,
    /// A program that imitates an accelerator.
    Emulator,
}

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
    /// What sort of thing the device is.
    pub kind: ProcessorKind,
    /// Whether the device computes in double precision.
    pub has_doubles: bool,
    /// Devices of one family can [copy](Stream::copy) from each other's allocations. Data go between
    /// other devices by way of the host.
    pub family: Option<&'static str>,
    /// If an allocation's handle is its address, UCX's name for that type of memory: `cuda`, for
    /// instance. Data can then go to other ranks straight from the device.
    pub network_memory: Option<&'static str>,
}

impl Description {
    /// An accelerator with doubles, on no known zone, all of whose memory one allocation can have.
    pub fn new(name: impl Into<String>, memory_bytes: u64) -> Self {
        Self {
            name: name.into(),
            memory_bytes,
            largest_bytes: memory_bytes,
            os_zone: None,
            kind: ProcessorKind::Accelerator,
            has_doubles: true,
            family: None,
            network_memory: None,
        }
    }
}

/// A driver's own name for an allocation or a stream. In OpenCL, a `cl_mem` or a `cl_command_queue`;
/// in CUDA, a device pointer or a `CUstream`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Handle(pub NonNull<c_void>);

// SAFETY: B1, on any thread.
unsafe impl Send for Handle {}
// SAFETY: B1, so sharing a handle gives no access.
unsafe impl Sync for Handle {}

/// What a kernel's program is written in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Language {
    /// The back end's own: OpenCL C, or CUDA C++.
    Source,
    /// NVIDIA's assembly language.
    Ptx,
}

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
    /// What `source` is written in.
    pub language: Language,
}

impl<'a> Kernel<'a> {
    /// The kernel `name` of `source`. In CUDA it must be declared `extern "C"`.
    pub const fn new(source: &'a str, name: &'a str) -> Self {
        Self { source, name, group: &[], language: Language::Source }
    }

    /// The entry `name` of a PTX module, for CUDA.
    pub const fn ptx(source: &'a str, name: &'a str) -> Self {
        Self { language: Language::Ptx, ..Self::new(source, name) }
    }

    /// Sets the size of a work group. A launch is then rounded up to whole groups.
    #[must_use]
    pub const fn in_groups(self, group: &'a [usize]) -> Self {
        Self { group, ..self }
    }

    /// Refuses what cannot be given to a driver as C strings.
    pub(crate) fn check_text(self) -> Result<(), Error> {
        if self.source.is_empty() || self.source.contains('\0') || self.name.contains('\0') {
            return Err(Error::Build("its source is empty, or it holds a zero byte".into()));
        }
        Ok(())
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

/// What some commands do with one allocation.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct AllocationUse {
    /// The allocation.
    pub memory: Handle,
    /// Whether the commands may change it.
    pub writes: bool,
}

impl AllocationUse {
    /// A use of `memory`, which may change it if it `writes`.
    pub const fn new(memory: Handle, writes: bool) -> Self {
        Self { memory, writes }
    }
}

/// A point in one stream's commands. Later points have greater numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fence(pub u64);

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

    /// Says how much the runtime is going to have allocated at most. A back end that keeps freed
    /// memory for reuse should stay within that too.
    fn set_capacity(&self, _bytes: u64) {}

    /// Waits until the commands of every [pipelined](Stream::start_pipeline) stream allow the network
    /// this use of an allocation.
    ///
    /// # Errors
    /// If one of those commands has failed.
    fn wait_for(&self, _intended: AllocationUse) -> Result<(), Error> {
        Ok(())
    }

    /// Runs `work`, in which the network may touch the device's memory from the calling thread.
    fn within(&self, work: &mut dyn FnMut()) {
        work();
    }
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

    /// Copies the first bytes of an allocation on another device of this one's
    /// [family](Description::family), and waits until the command has ended.
    ///
    /// # Safety
    /// As for [`download`](Self::download) from the one allocation, and [`upload`](Self::upload) to the other.
    unsafe fn copy(&self, _from: Handle, _to: Handle, _bytes: usize) -> Result<(), Error> {
        Err(Error::Driver("the back end cannot copy between devices".into()))
    }

    /// Makes the stream *pipelined* if it can be, and returns whether it is.
    ///
    /// Such a stream's uploads, copies and clearings may return before they have ended. The back end
    /// itself then orders all commands on an allocation as they were given, whatever their streams, and
    /// even across [`free`](Backend::free). So a use that has been given counts as ended.
    ///
    /// # Safety
    /// From now on, every kernel must lie between a [`begin`](Self::begin) and an [`end`](Self::end)
    /// that list its uses.
    unsafe fn start_pipeline(&self) -> bool {
        false
    }

    /// Orders the commands that follow after all that conflict with `uses`.
    fn begin(&self, _uses: &[AllocationUse]) -> Result<(), Error> {
        Ok(())
    }

    /// Notes the `uses` of the commands since [`begin`](Self::begin), and gives the point after them.
    fn end(&self, _uses: &[AllocationUse]) -> Result<Fence, Error> {
        Ok(Fence(0))
    }

    /// Whether the commands before `fence` have ended. It fails if one of them has.
    fn has_reached(&self, _fence: Fence) -> Result<bool, Error> {
        self.finish().map(|()| true)
    }
}
