//! Keeps freed device memory for reuse, since the driver's own calls are slow, and freeing waits for the
//! whole device.
//!
//! A kept allocation keeps its marks, so that its next user waits for its last. We rejected the driver's
//! stream-ordered pools, whose memory UCX cannot show to another process.

use std::collections::BTreeMap;
use std::ptr::NonNull;
use std::sync::{Mutex, MutexGuard, PoisonError};

use cudarc::driver::sys;
use rustc_hash::FxHashMap;

use super::driver::{Context, check};
use super::hazards;
use crate::backend::{AllocationUse, Error, Handle};

/// An allocation's address, as the driver takes it.
pub(super) fn pointer(memory: Handle) -> sys::CUdeviceptr {
    memory.0.addr().get() as sys::CUdeviceptr
}

#[derive(Default)]
struct Stock {
    /// The pool gives memory back to the driver sooner than hold more than this.
    capacity_bytes: u64,
    /// All that the driver has given, whether it is in use or kept.
    held_bytes: u64,
    /// By address, the size of each allocation that is in use.
    in_use: FxHashMap<sys::CUdeviceptr, usize>,
    /// By size, and then oldest first.
    kept: BTreeMap<(usize, u64), Handle>,
    frees: u64,
}

impl Stock {
    /// Takes out the oldest kept allocation of just this size, whose last use has most likely ended.
    fn reuse(&mut self, bytes: usize) -> Option<Handle> {
        let (&key, _) = self.kept.range((bytes, 0)..=(bytes, u64::MAX)).next()?;
        let memory = self.kept.remove(&key)?;
        self.in_use.insert(pointer(memory), bytes);
        Some(memory)
    }

    /// Takes out kept allocations, largest first, until no more than `most_bytes` are held.
    fn trim(&mut self, most_bytes: u64) -> Vec<Handle> {
        let mut surplus = Vec::new();
        while self.held_bytes > most_bytes
            && let Some(((bytes, _), memory)) = self.kept.pop_last()
        {
            self.held_bytes -= bytes as u64;
            surplus.push(memory);
        }
        surplus
    }
}

pub(super) struct Pool {
    context: Context,
    stock: Mutex<Stock>,
    /// Held while the driver is called, so that what one thread has trimmed is back before another
    /// allocates in its place.
    calling: Mutex<()>,
}

impl Pool {
    pub(super) fn new(context: Context, capacity_bytes: u64) -> Self {
        let stock = Stock { capacity_bytes, ..Stock::default() };
        Self { context, stock: Mutex::new(stock), calling: Mutex::new(()) }
    }

    fn stock(&self) -> MutexGuard<'_, Stock> {
        self.stock.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn set_capacity(&self, bytes: u64) {
        self.stock().capacity_bytes = bytes;
    }

    pub(super) fn allocate(&self, bytes: usize) -> Result<Handle, Error> {
        if let Some(memory) = self.stock().reuse(bytes) {
            return Ok(memory);
        }
        let _calling = self.calling.lock().unwrap_or_else(PoisonError::into_inner);
        let _entered = self.context.enter()?;
        let room_for_others = self.stock().capacity_bytes.saturating_sub(bytes as u64);
        self.trim(room_for_others);
        let memory = self.ask_driver(bytes).or_else(|_| {
            self.trim(0);
            self.ask_driver(bytes)
        })?;
        hazards::add(memory, self.context);
        let mut stock = self.stock();
        stock.held_bytes += bytes as u64;
        stock.in_use.insert(pointer(memory), bytes);
        Ok(memory)
    }

    /// Keeps an allocation. This never calls the driver, and so never waits.
    pub(super) fn free(&self, memory: Handle) {
        let mut stock = self.stock();
        let bytes = stock.in_use.remove(&pointer(memory)).expect("the memory is this pool's");
        stock.frees += 1;
        let key = (bytes, stock.frees);
        stock.kept.insert(key, memory);
    }

    /// The context must be current.
    fn ask_driver(&self, bytes: usize) -> Result<Handle, Error> {
        let mut address = 0;
        // SAFETY: G1.
        check(unsafe { sys::cuMemAlloc_v2(&mut address, bytes) }, "allocate")?;
        let memory = NonNull::new(std::ptr::with_exposed_provenance_mut(address as usize));
        memory.map(Handle).ok_or(Error::OutOfMemory)
    }

    /// Gives kept memory back until no more than `most_bytes` are held. The context must be current.
    fn trim(&self, most_bytes: u64) {
        let surplus = self.stock().trim(most_bytes);
        for memory in surplus {
            for mark in hazards::conflicts(&[AllocationUse { memory, writes: true }]) {
                // After a fault nothing runs any more, and whoever gave the command reports it.
                _ = mark.wait();
            }
            hazards::remove(memory);
            // SAFETY: G1 and G3; nothing uses the memory.
            unsafe { sys::cuMemFree_v2(pointer(memory)) };
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        if let Ok(_entered) = self.context.enter() {
            self.trim(0);
        }
    }
}
