//! The OpenCL 1.2 back end. The system's loader is opened when a device is first asked for.
//!
//! H1. A `Handle` that reaches a stream is a live `cl_mem` of its context, as its callers promise.
//! H2. A stream's staging buffer stays mapped while the stream lives, and only blocking commands of
//!     that stream use it.
//! H3. A device's context stays live while the device is open.

use std::cell::RefCell;
use std::ffi::c_void;
use std::ptr::{NonNull, null, null_mut};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use opencl3::command_queue::{self as queue, CommandQueue};
use opencl3::context::Context;
use opencl3::device::{CL_DEVICE_TYPE_ALL, CL_DEVICE_TYPE_CPU, CL_DEVICE_TYPE_GPU, Device};
use opencl3::error_codes::{self as codes, ClError};
use opencl3::event::Event;
use opencl3::kernel::{Kernel as ClKernel, set_kernel_arg};
use opencl3::memory::{self, CL_MAP_READ, CL_MAP_WRITE, CL_MEM_ALLOC_HOST_PTR, CL_MEM_READ_WRITE};
use opencl3::program::Program;
use opencl3::types::{CL_BLOCKING, cl_event, cl_mem};
use rustc_hash::FxHashMap;

use crate::backend::{
    Argument, Backend, Description, Error, Handle, Kernel, Language, ProcessorKind, Stream,
};
use crate::pci;

/// The size of a stream's staging buffer. At 25 GB/s it takes 170 µs to send, some ten times a
/// command's latency. It has not been measured.
const STAGING_BYTES: usize = 4 << 20;

/// A device of the system's OpenCL drivers.
#[derive(Debug)]
pub struct OpenCl(Arc<OpenDevice>);

/// The program of one source. A build takes long, so it holds up only the threads that want the same
/// source.
type Build = Arc<OnceLock<Result<Program, Error>>>;

/// What a device's back end and its streams share.
#[derive(Debug)]
struct OpenDevice {
    /// By source.
    programs: Mutex<FxHashMap<String, Build>>,
    context: Context,
    description: Description,
}

/// Turns the code of a call that failed to do `what` into an error.
fn refusal<C: Into<ClError>>(what: &str) -> impl Fn(C) -> Error {
    move |code| match code.into() {
        ClError(codes::CL_MEM_OBJECT_ALLOCATION_FAILURE) => Error::OutOfMemory,
        code => Error::Driver(format!("OpenCL cannot {what}: {code}")),
    }
}

/// As [`refusal`], for a call that may commit memory. Drivers disagree on the code with which they
/// refuse to commit.
fn commit_refusal(what: &str) -> impl Fn(i32) -> Error {
    move |code| match code {
        codes::CL_OUT_OF_RESOURCES | codes::CL_OUT_OF_HOST_MEMORY => Error::OutOfMemory,
        _ => refusal(what)(code),
    }
}

impl OpenCl {
    /// Describes every device of every platform, in the order of their [kinds](ProcessorKind).
    ///
    /// # Errors
    /// If OpenCL is not installed, or has no device.
    pub fn list() -> Result<Vec<Description>, Error> {
        Ok(find_devices()?.into_iter().map(|(_, description)| description).collect())
    }

    /// Opens a device, by its place in the [list](Self::list).
    ///
    /// # Errors
    /// If OpenCL is not installed, or has no such device.
    pub fn open(index: usize) -> Result<Self, Error> {
        let devices = find_devices()?;
        let Some((device, description)) = devices.get(index) else {
            return Err(Error::no_such_device("OpenCL", index, devices.iter().map(|own| &own.1)));
        };
        Ok(Self(Arc::new(OpenDevice {
            description: description.clone(),
            context: Context::from_device(device).map_err(refusal("open its device"))?,
            programs: Mutex::default(),
        })))
    }
}

/// Every device that its driver can describe. There is at least one.
fn find_devices() -> Result<Vec<(Device, Description)>, Error> {
    // While PoCL 3.1 starts, it tells other threads that it has no devices, or crashes them.
    static STARTING: Mutex<()> = Mutex::new(());
    let _one_at_a_time = STARTING.lock();
    let platforms = opencl3::platform::get_platforms().unwrap_or_default();
    let ids = platforms.iter().flat_map(|p| p.get_devices(CL_DEVICE_TYPE_ALL).unwrap_or_default());
    let described = |device: Device| Some((device, describe(&device).ok()?));
    let mut devices: Vec<_> = ids.map(Device::new).filter_map(described).collect();
    devices.sort_by_key(|(_, description)| description.kind);
    if devices.is_empty() {
        let cause = "there is no OpenCL device; install a driver and libOpenCL.so.1 (Debian's \
            pocl-opencl-icd runs on CPUs)";
        return Err(Error::Driver(cause.into()));
    }
    Ok(devices)
}

fn describe(device: &Device) -> Result<Description, ClError> {
    let mut description = Description::new(device.name()?, device.global_mem_size()?);
    description.largest_bytes = device.max_mem_alloc_size()?;
    description.os_zone = os_zone(device);
    description.kind = kind_of(device.dev_type()?, &description.name);
    description.has_doubles = device.double_fp_config().is_ok_and(|abilities| abilities != 0);
    Ok(description)
}

/// OpenCL has no type for an emulator: Intel's calls itself an accelerator, and is listed first.
fn kind_of(device_type: u64, name: &str) -> ProcessorKind {
    if name.to_lowercase().contains("emulat") {
        ProcessorKind::Emulator
    } else if device_type & CL_DEVICE_TYPE_CPU != 0 {
        ProcessorKind::Cpu
    } else if device_type & CL_DEVICE_TYPE_GPU != 0 {
        ProcessorKind::Gpu
    } else {
        ProcessorKind::Accelerator
    }
}

/// The zone of the device's PCI slot, if the driver tells the slot and the kernel the zone.
fn os_zone(device: &Device) -> Option<usize> {
    let extensions = device.extensions().ok()?;
    let [domain, bus, slot, function] = if extensions.contains("cl_khr_pci_bus_info") {
        let at = device.pcibusinfokhr_intel().ok()?;
        [at.pci_domain, at.pci_bus, at.pci_device, at.pci_function]
    } else if extensions.contains("cl_nv_device_attribute_query") {
        let slot = device.pci_slot_id_nv().ok()?;
        [0, device.pci_bus_id_nv().ok()?, slot >> 3, slot & 7]
    } else {
        return None;
    };
    pci::os_zone(&format!("{domain:04x}:{bus:02x}:{slot:02x}.{function:x}"))
}

impl OpenDevice {
    fn allocate(&self, flags: u64, bytes: usize) -> Result<Handle, Error> {
        // SAFETY: H3; and no host memory is given.
        let made = unsafe {
            memory::create_buffer(self.context.get(), CL_MEM_READ_WRITE | flags, bytes, null_mut())
        };
        NonNull::new(made.map_err(commit_refusal("allocate"))?)
            .map(Handle)
            .ok_or(Error::OutOfMemory)
    }

    /// Makes a kernel object, and first builds its source unless another call has.
    fn create_kernel(&self, kernel: Kernel<'_>) -> Result<ClKernel, Error> {
        let Kernel { source, name, language, .. } = kernel;
        if language != Language::Source {
            return Err(Error::Build("it is PTX, and the device is OpenCL's".into()));
        }
        // opencl3 panics on an empty source or a zero byte.
        kernel.check_text()?;
        let build = Arc::clone(
            self.programs
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .entry(source.into())
                .or_default(),
        );
        let program = build.get_or_init(|| {
            Program::create_and_build_from_source(&self.context, source, "").map_err(|mut log| {
                if !self.description.has_doubles && source.contains("double") {
                    log += &format!("\n{} has no double precision", self.description.name);
                }
                Error::Build(log)
            })
        });
        ClKernel::create(program.as_ref().map_err(Error::clone)?, name)
            .map_err(refusal(&format!("find the kernel {name:?}")))
    }
}

// SAFETY: H1; every handle is OpenCL's own.
unsafe impl Backend for OpenCl {
    fn description(&self) -> Description {
        self.0.description.clone()
    }

    fn allocate(&self, bytes: usize) -> Result<Handle, Error> {
        self.0.allocate(0, bytes)
    }

    unsafe fn free(&self, memory: Handle) {
        // SAFETY: H1; the caller promises that the handle is not used again.
        _ = unsafe { memory::release_mem_object(memory.0.as_ptr()) };
    }

    fn open_stream(&self) -> Result<Box<dyn Stream>, Error> {
        let queue =
            CommandQueue::create_default(&self.0.context, 0).map_err(refusal("open a queue"))?;
        let buffer = self.0.allocate(CL_MEM_ALLOC_HOST_PTR, STAGING_BYTES)?.0.as_ptr();
        let mut stream = ClStream {
            kernels: RefCell::default(),
            launched: RefCell::default(),
            queue,
            buffer,
            staging: null_mut(),
            device: Arc::clone(&self.0),
        };
        let queue = stream.queue.get();
        let flags = CL_MAP_READ | CL_MAP_WRITE;
        // SAFETY: H2; the buffer has that many bytes.
        let mapped = unsafe {
            queue::enqueue_map_buffer(
                queue,
                buffer,
                CL_BLOCKING,
                flags,
                0,
                STAGING_BYTES,
                &mut stream.staging,
                0,
                null(),
            )
        };
        wait(mapped, "map a staging buffer")?;
        Ok(Box::new(stream))
    }
}

/// Waits for a command that has been enqueued in order to do `what`.
fn wait(command: Result<cl_event, i32>, what: &str) -> Result<(), Error> {
    outcome(&Event::new(command.map_err(commit_refusal(what))?)).map_err(commit_refusal(what))
}

/// Waits for a command. Waiting tells only that the command has failed; its status tells why.
fn outcome(event: &Event) -> Result<(), i32> {
    event.wait().map_err(|error| {
        event.command_execution_status().map_or(error.0, |status| status.0.min(-1))
    })
}

struct ClStream {
    /// The kernel objects, by source and name. Each holds its arguments, so streams cannot share one.
    kernels: RefCell<FxHashMap<String, FxHashMap<String, ClKernel>>>,
    /// The launches since the last `finish`, as `clFinish` does not say whether they have succeeded.
    launched: RefCell<Vec<Event>>,
    queue: CommandQueue,
    /// Pinned host memory, whose pages this stream's thread is the first to touch.
    buffer: cl_mem,
    /// Where `buffer` is mapped; null until it is.
    staging: *mut c_void,
    device: Arc<OpenDevice>,
}

impl Stream for ClStream {
    unsafe fn upload(&self, from: &[u8], to: Handle) -> Result<(), Error> {
        for (piece, at) in from.chunks(STAGING_BYTES).zip((0..).step_by(STAGING_BYTES)) {
            // SAFETY: H1 and H2; the piece fits both buffers.
            let command = unsafe {
                self.staging.cast::<u8>().copy_from_nonoverlapping(piece.as_ptr(), piece.len());
                queue::enqueue_write_buffer(
                    self.queue.get(),
                    to.0.as_ptr(),
                    CL_BLOCKING,
                    at,
                    piece.len(),
                    self.staging,
                    0,
                    null(),
                )
            };
            wait(command, "upload")?;
        }
        Ok(())
    }

    unsafe fn download(&self, from: Handle, to: &mut [u8]) -> Result<(), Error> {
        for (piece, at) in to.chunks_mut(STAGING_BYTES).zip((0..).step_by(STAGING_BYTES)) {
            // SAFETY: H1 and H2; the piece fits both buffers, and the read has filled what is copied.
            unsafe {
                let command = queue::enqueue_read_buffer(
                    self.queue.get(),
                    from.0.as_ptr(),
                    CL_BLOCKING,
                    at,
                    piece.len(),
                    self.staging,
                    0,
                    null(),
                );
                wait(command, "download")?;
                piece.as_mut_ptr().copy_from_nonoverlapping(self.staging.cast(), piece.len());
            }
        }
        Ok(())
    }

    unsafe fn zero(&self, memory: Handle, bytes: usize) -> Result<(), Error> {
        // Drivers fill a pattern at a time, and its length must divide the whole.
        let zeros = [0_u64; 16];
        let pattern = 1 << bytes.trailing_zeros().min(7);
        // SAFETY: H1; the pattern is copied before the call returns.
        let command = unsafe {
            queue::enqueue_fill_buffer(
                self.queue.get(),
                memory.0.as_ptr(),
                zeros.as_ptr().cast(),
                pattern,
                0,
                bytes,
                0,
                null(),
            )
        };
        wait(command, "clear memory")
    }

    unsafe fn launch(
        &self,
        kernel: Kernel<'_>,
        size: &[usize],
        arguments: &[Argument<'_>],
    ) -> Result<(), Error> {
        let Kernel { source, name, group, .. } = kernel;
        let mut kernels = self.kernels.borrow_mut();
        if !kernels.get(source).is_some_and(|named| named.contains_key(name)) {
            let object = self.device.create_kernel(kernel)?;
            kernels.entry(source.into()).or_default().insert(name.into(), object);
        }
        let object = &kernels[source][name];
        let expected = object.num_args().map_err(refusal("describe a kernel"))? as usize;
        if expected != arguments.len() {
            return Err(Error::argument_count(name, expected, arguments.len()));
        }
        for (argument, index) in arguments.iter().zip(0..) {
            let (bytes, value) = match argument {
                Argument::Memory(handle) => {
                    (size_of::<cl_mem>(), std::ptr::from_ref(handle).cast())
                }
                Argument::Value(bytes) => (bytes.len(), bytes.as_ptr().cast()),
            };
            // SAFETY: H1, and the caller's promise; the value is copied before the call returns.
            unsafe { set_kernel_arg(object.get(), index, bytes, value) }
                .map_err(|code| refusal(&format!("set argument {index} of {name:?}"))(code))?;
        }
        let mut all = size.to_vec();
        for (all, &group) in all.iter_mut().zip(group) {
            *all = all.next_multiple_of(group.max(1));
        }
        let group = if group.len() == size.len() { group.as_ptr() } else { null() };
        // SAFETY: H1, and the caller's promise for the kernel; both lists have an entry per dimension.
        let command = unsafe {
            self.queue.enqueue_nd_range_kernel(
                object.get(),
                size.len() as u32,
                null(),
                all.as_ptr(),
                group,
                &[],
            )
        };
        let event = command.map_err(|code| refusal(&format!("launch {name:?}"))(code))?;
        self.launched.borrow_mut().push(event);
        Ok(())
    }

    fn finish(&self) -> Result<(), Error> {
        let launched = self.launched.take();
        self.queue.finish().map_err(refusal("finish a task's commands"))?;
        for event in &launched {
            outcome(event).map_err(refusal("run a kernel"))?;
        }
        Ok(())
    }

    fn interface(&self) -> &'static str {
        "opencl"
    }

    fn handle(&self) -> Handle {
        Handle(NonNull::new(self.queue.get()).expect("the queue was made"))
    }
}

impl Drop for ClStream {
    fn drop(&mut self) {
        // SAFETY: H2; nothing uses the buffer any more.
        unsafe {
            if !self.staging.is_null() {
                _ = wait(
                    queue::enqueue_unmap_mem_object(
                        self.queue.get(),
                        self.buffer,
                        self.staging,
                        0,
                        null(),
                    ),
                    "unmap",
                );
            }
            _ = memory::release_mem_object(self.buffer);
        }
    }
}

#[cfg(test)]
mod tests {
    use opencl3::device::CL_DEVICE_TYPE_ACCELERATOR;

    use super::*;

    #[test]
    fn a_gpu_comes_before_an_emulator_that_calls_itself_an_accelerator() {
        let emulator = kind_of(CL_DEVICE_TYPE_ACCELERATOR, "Intel(R) FPGA Emulation Device");
        let gpu = kind_of(CL_DEVICE_TYPE_GPU, "Intel(R) Arc(TM) A770 Graphics");
        assert!(gpu < kind_of(CL_DEVICE_TYPE_CPU, "pthread") && gpu < emulator);
        assert_eq!(emulator, ProcessorKind::Emulator);
    }
}
