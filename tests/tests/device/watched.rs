//! OpenCL behind a count of what is really allocated, and faults that a test can switch on.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use neardag::device::{Argument, Backend, Description, Error, Handle, Kernel, OpenCl, Stream};

#[derive(Default)]
struct Allocations {
    /// By address, the bytes of each live allocation.
    live: HashMap<usize, u64>,
    /// The most bytes that have been live at once.
    peak_bytes: u64,
}

#[derive(Default)]
pub(crate) struct Watch {
    allocations: Mutex<Allocations>,
    /// Unless zero, the driver refuses to go beyond this, as if another program had the rest.
    pub(crate) real_bytes: AtomicU64,
    pub(crate) downloads_fail: AtomicBool,
}

impl Watch {
    /// The bytes now, and at most.
    pub(crate) fn bytes(&self) -> (u64, u64) {
        let allocations = self.allocations.lock().unwrap();
        (allocations.live.values().sum(), allocations.peak_bytes)
    }
}

pub(crate) struct Watched<T>(T, &'static Watch);

impl Watched<OpenCl> {
    pub(crate) fn new(device: OpenCl) -> (Self, &'static Watch) {
        let watch = &*Box::leak(Box::default());
        (Self(device, watch), watch)
    }
}

// SAFETY: the wrapper passes every call on, or fails.
unsafe impl Backend for Watched<OpenCl> {
    fn description(&self) -> Description {
        self.0.description()
    }

    fn allocate(&self, bytes: usize) -> Result<Handle, Error> {
        let mut allocations = self.1.allocations.lock().unwrap();
        // An empty datum is given a byte.
        let counted = if bytes == 1 { 0 } else { bytes as u64 };
        let all = allocations.live.values().sum::<u64>() + counted;
        if (1..all).contains(&self.1.real_bytes.load(Relaxed)) {
            return Err(Error::OutOfMemory);
        }
        allocations.peak_bytes = allocations.peak_bytes.max(all);
        let handle = self.0.allocate(bytes)?;
        allocations.live.insert(handle.0.addr().get(), counted);
        Ok(handle)
    }

    unsafe fn free(&self, memory: Handle) {
        self.1.allocations.lock().unwrap().live.remove(&memory.0.addr().get()).unwrap();
        // SAFETY: the caller's promise.
        unsafe { self.0.free(memory) }
    }

    fn open_stream(&self) -> Result<Box<dyn Stream>, Error> {
        Ok(Box::new(Watched(self.0.open_stream()?, self.1)))
    }
}

impl Stream for Watched<Box<dyn Stream>> {
    unsafe fn upload(&self, from: &[u8], to: Handle) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe { self.0.upload(from, to) }
    }

    unsafe fn download(&self, from: Handle, to: &mut [u8]) -> Result<(), Error> {
        if self.1.downloads_fail.load(Relaxed) {
            return Err(Error::Driver("the cable is out".into()));
        }
        // SAFETY: the caller's promise.
        unsafe { self.0.download(from, to) }
    }

    unsafe fn zero(&self, memory: Handle, bytes: usize) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe { self.0.zero(memory, bytes) }
    }

    unsafe fn launch(
        &self,
        kernel: Kernel<'_>,
        size: &[usize],
        arguments: &[Argument<'_>],
    ) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe { self.0.launch(kernel, size, arguments) }
    }

    fn finish(&self) -> Result<(), Error> {
        self.0.finish()
    }

    fn handle(&self) -> Handle {
        self.0.handle()
    }

    fn interface(&self) -> &'static str {
        self.0.interface()
    }
}
