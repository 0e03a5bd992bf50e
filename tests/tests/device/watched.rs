//! Back ends behind a count of what is really allocated, and faults that a test can switch on.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use neardag::device::{
    AllocationUse, Argument, Backend, Description, Error, Fence, Handle, Kernel, Stream,
};

#[derive(Default)]
struct Allocations {
    /// By address, the bytes of each live allocation.
    live: HashMap<usize, u64>,
    /// The most bytes that have been live at once.
    peak_bytes: u64,
}

#[derive(Default)]
pub(crate) struct Watch {
    /// By device.
    allocations: Vec<Mutex<Allocations>>,
    /// Unless zero, each driver refuses to go beyond this, as if another program had the rest.
    pub(crate) real_bytes: AtomicU64,
    pub(crate) downloads_fail: AtomicBool,
}

impl Watch {
    /// A device's bytes now, and at most.
    pub(crate) fn bytes(&self, device: usize) -> (u64, u64) {
        let allocations = self.allocations[device].lock().unwrap();
        (allocations.live.values().sum(), allocations.peak_bytes)
    }
}

pub(crate) struct Watched<T> {
    inner: T,
    watch: &'static Watch,
    device: usize,
}

impl Watched<Box<dyn Backend>> {
    pub(crate) fn all(backends: Vec<Box<dyn Backend>>) -> (Vec<Self>, &'static Watch) {
        let allocations = backends.iter().map(|_| Mutex::default()).collect();
        let watch = &*Box::leak(Box::new(Watch { allocations, ..Watch::default() }));
        (
            backends
                .into_iter()
                .zip(0..)
                .map(|(inner, device)| Self { inner, watch, device })
                .collect(),
            watch,
        )
    }
}

// SAFETY: the wrapper passes every call on, or fails.
unsafe impl Backend for Watched<Box<dyn Backend>> {
    fn description(&self) -> Description {
        self.inner.description()
    }

    fn allocate(&self, bytes: usize) -> Result<Handle, Error> {
        let mut allocations = self.watch.allocations[self.device].lock().unwrap();
        // An empty datum is given a byte.
        let counted = if bytes == 1 { 0 } else { bytes as u64 };
        let all = allocations.live.values().sum::<u64>() + counted;
        if (1..all).contains(&self.watch.real_bytes.load(Relaxed)) {
            return Err(Error::OutOfMemory);
        }
        allocations.peak_bytes = allocations.peak_bytes.max(all);
        let handle = self.inner.allocate(bytes)?;
        allocations.live.insert(handle.0.addr().get(), counted);
        Ok(handle)
    }

    unsafe fn free(&self, memory: Handle) {
        let mut allocations = self.watch.allocations[self.device].lock().unwrap();
        allocations.live.remove(&memory.0.addr().get()).unwrap();
        // SAFETY: the caller's promise.
        unsafe { self.inner.free(memory) }
    }

    fn open_stream(&self) -> Result<Box<dyn Stream>, Error> {
        Ok(Box::new(Watched {
            inner: self.inner.open_stream()?,
            watch: self.watch,
            device: self.device,
        }))
    }

    fn set_capacity(&self, bytes: u64) {
        self.inner.set_capacity(bytes);
    }

    fn wait_for(&self, intended: AllocationUse) -> Result<(), Error> {
        self.inner.wait_for(intended)
    }

    fn within(&self, work: &mut dyn FnMut()) {
        self.inner.within(work);
    }
}

impl Stream for Watched<Box<dyn Stream>> {
    unsafe fn upload(&self, from: &[u8], to: Handle) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe { self.inner.upload(from, to) }
    }

    unsafe fn download(&self, from: Handle, to: &mut [u8]) -> Result<(), Error> {
        if self.watch.downloads_fail.load(Relaxed) {
            return Err(Error::Driver("the cable is out".into()));
        }
        // SAFETY: the caller's promise.
        unsafe { self.inner.download(from, to) }
    }

    unsafe fn zero(&self, memory: Handle, bytes: usize) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe { self.inner.zero(memory, bytes) }
    }

    unsafe fn copy(&self, from: Handle, to: Handle, bytes: usize) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe { self.inner.copy(from, to, bytes) }
    }

    unsafe fn launch(
        &self,
        kernel: Kernel<'_>,
        size: &[usize],
        arguments: &[Argument<'_>],
    ) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe { self.inner.launch(kernel, size, arguments) }
    }

    fn finish(&self) -> Result<(), Error> {
        self.inner.finish()
    }

    fn handle(&self) -> Handle {
        self.inner.handle()
    }

    fn interface(&self) -> &'static str {
        self.inner.interface()
    }

    unsafe fn start_pipeline(&self) -> bool {
        // SAFETY: the caller's promise.
        unsafe { self.inner.start_pipeline() }
    }

    fn begin(&self, uses: &[AllocationUse]) -> Result<(), Error> {
        self.inner.begin(uses)
    }

    fn end(&self, uses: &[AllocationUse]) -> Result<Fence, Error> {
        self.inner.end(uses)
    }

    fn has_reached(&self, fence: Fence) -> Result<bool, Error> {
        self.inner.has_reached(fence)
    }
}
