//! What a device body is given: a queue to launch kernels on, and its data.

use std::fmt;
use std::marker::PhantomData;

use neardag_device::{Argument, Error, Handle, Kernel, Stream};
use smallvec::SmallVec;

use crate::support::plain::{Plain, as_bytes, as_bytes_mut};

/// An allocation and its size. It is public only to be named by a sealed trait.
#[derive(Clone, Copy, Debug)]
pub struct Memory {
    pub(super) handle: Handle,
    pub(super) bytes: usize,
}

/// A datum's copy on the device, for as long as a task runs.
#[derive(Clone, Copy, Debug)]
pub struct Slice<'t, T>(Memory, PhantomData<&'t T>);

impl<T: Plain> Slice<'_, T> {
    pub(crate) fn new(memory: Memory) -> Self {
        Self(memory, PhantomData)
    }

    /// The number of values.
    pub fn len(self) -> usize {
        self.0.bytes.checked_div(size_of::<T>()).unwrap_or(0)
    }

    /// Whether the slice has no values.
    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// The driver's name for the slice's memory, which in CUDA is its address, to give to a library.
    pub fn handle(self) -> Handle {
        self.0.handle
    }
}

/// A [`Slice`] or a [`Plain`] value, as an argument of a kernel.
pub trait AsArgument {
    /// What the kernel is given.
    fn as_argument(&self) -> Argument<'_>;
}

impl<T: Plain> AsArgument for T {
    fn as_argument(&self) -> Argument<'_> {
        Argument::Value(as_bytes(std::slice::from_ref(self)))
    }
}

impl<T: Plain> AsArgument for Slice<'_, T> {
    fn as_argument(&self) -> Argument<'_> {
        Argument::Memory(self.handle())
    }
}

/// Runs one task's kernels in order. The task ends when all its kernels have ended.
pub struct Queue<'t> {
    pub(super) stream: &'t dyn Stream,
    /// The copies of the task's data.
    pub(super) data: &'t [Memory],
    pub(super) scratch: Option<Memory>,
}

impl<'t> Queue<'t> {
    /// Starts a kernel over one to three dimensions of `size`, and does not wait for it. If any
    /// dimension is zero, nothing runs.
    ///
    /// # Safety
    /// The arguments must be of the kernel's types. The kernel must stay within this task's slices,
    /// and change only those that the task writes.
    ///
    /// # Errors
    /// With the compiler's log, if the kernel does not build; or if the driver refuses.
    pub unsafe fn launch(
        &self,
        kernel: Kernel<'_>,
        size: &[usize],
        arguments: &[&dyn AsArgument],
    ) -> Result<(), Error> {
        let name = kernel.name;
        let group = kernel.group.len();
        let dimensions = size.len();
        if !(1..=3).contains(&dimensions) || ![0, dimensions].contains(&group) {
            return Err(Error::Driver(format!(
                "the kernel {name:?} has a size of {dimensions} dimensions and groups of {group}; both must have the same one to three"
            )));
        }
        if size.contains(&0) {
            return Ok(());
        }
        let arguments: SmallVec<[_; 16]> =
            arguments.iter().map(|argument| argument.as_argument()).collect();
        // SAFETY: the caller's promise.
        unsafe { self.stream.launch(kernel, size, &arguments) }
    }

    /// Waits for the task's kernels so far, and copies the start of one of its slices to `values`: a
    /// library's status, for instance. The device may run dry meanwhile.
    ///
    /// # Errors
    /// If a kernel has failed, or the driver refuses.
    ///
    /// # Panics
    /// If `values` has more bytes than the slice, or the slice is another task's.
    pub fn read<T: Plain, V: Plain>(
        &self,
        slice: Slice<'t, T>,
        values: &mut [V],
    ) -> Result<(), Error> {
        let bytes = as_bytes_mut(values);
        let mut own = self.data.iter().chain(&self.scratch);
        let memory =
            own.find(|own| own.handle == slice.handle()).expect("the slice is another task's");
        assert!(bytes.len() <= memory.bytes, "the slice is shorter than what is to be read");
        self.stream.finish()?;
        if bytes.is_empty() {
            return Ok(());
        }
        // SAFETY: M3; the slice is this task's and long enough, and the task's own kernels have ended.
        unsafe { self.stream.download(slice.handle(), bytes) }
    }

    /// The zeroed bytes that [`scratch`](crate::device::DeviceTask::scratch) declared, if any.
    pub fn scratch(&self) -> Option<Slice<'t, u8>> {
        self.scratch.map(Slice::new)
    }

    /// Which interface handles belong to: `cuda` or `opencl`, for instance.
    pub fn interface(&self) -> &'static str {
        self.stream.interface()
    }

    /// The driver's name for the queue, to give to a library or to launch on yourself. Device memory
    /// that a library allocates is not counted.
    pub fn handle(&self) -> Handle {
        self.stream.handle()
    }
}

impl fmt::Debug for Queue<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Queue").field(&self.handle()).finish()
    }
}
