//! A UCX context, and the memory that is registered with it.
//!
//! Y1. The handle is valid until the context is dropped, and each registration until it is removed.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::ptr::{null, null_mut};

use super::api::{self, Api, ContextAttributes, FirstField, Handle, MapParams};
use super::shortage::shortage;
use crate::system::{self, Limit};

/// What UCX locks for one RDMA card's queues, rounded up. Over Soft-RoCE it takes 59 MiB.
const QUEUE_BYTES: usize = 64 << 20;

/// A range of memory that has been registered.
struct Registration {
    end: usize,
    handle: Handle,
}

pub(super) struct Context {
    api: &'static Api,
    pub(super) handle: Handle,
    /// By the address at which each range starts.
    registered: BTreeMap<usize, Registration>,
}

impl Context {
    /// `settings` are keys and values that replace the user's.
    pub(super) fn new(api: &'static Api, settings: Vec<(String, String)>) -> Result<Self, String> {
        let mut config = null_mut();
        let mut handle = null_mut();
        let features = FirstField::new(api::FEATURE_AM | api::FEATURE_WAKEUP);
        // SAFETY: A1; each call gets the handle that the one before made, and parameters that outlast it.
        unsafe {
            api.check((api.ucp_config_read)(null(), null(), &mut config))?;
            for (key, value) in settings {
                if let Ok(key) = CString::new(key)
                    && let Ok(value) = CString::new(value)
                {
                    (api.ucp_config_modify)(config, key.as_ptr(), value.as_ptr());
                }
            }
            let features = (&raw const features).cast();
            let started = (api.ucp_init_version)(1, 13, features, config, &mut handle);
            (api.ucp_config_release)(config);
            api.check(started)?;
        }
        Ok(Self { api, handle, registered: BTreeMap::new() })
    }

    /// UCX's description of the transports and devices that it has found.
    pub(super) fn description(&self) -> String {
        // SAFETY: Y1, and the stream is open.
        system::printed(1 << 16, |stream| unsafe {
            (self.api.ucp_context_print_info)(self.handle, stream)
        })
    }

    /// Whether UCX can send and receive the type of memory that it has this name for.
    pub(super) fn knows_memory(&self, memory_type: &str) -> bool {
        let mut attributes = ContextAttributes::asking_for_memory_types();
        // SAFETY: Y1; UCX sets only the field that is asked for.
        let status =
            unsafe { (self.api.ucp_context_query)(self.handle, (&raw mut attributes).cast()) };
        let bit = api::MEMORY_TYPES.iter().position(|&name| name == memory_type);
        status == api::OK && bit.is_some_and(|bit| attributes.memory_types >> bit & 1 != 0)
    }

    /// Finds out whether the process may lock what UCX's queues need. UCX itself would try again for ever.
    pub(super) fn check_locking(&mut self) -> Result<(), String> {
        if system::limit(Limit::LockedBytes).is_none_or(|most| most >= QUEUE_BYTES as u64) {
            return Ok(());
        }
        // A privileged process, or a card that pages on demand, is not bound by the limit.
        let mut trial = vec![0_u8; QUEUE_BYTES];
        // SAFETY: Y1; the memory is unregistered before it is freed, and nothing uses it.
        unsafe {
            self.register(&raw mut trial[..]);
            self.unregister(trial.as_ptr().addr());
        }
        shortage().map_or(Ok(()), Err)
    }

    /// Registers `memory` with the network cards. If UCX refuses, each transfer registers its own
    /// bytes.
    ///
    /// # Safety
    /// The memory must stay mapped until it is unregistered, or the context is dropped.
    pub(super) unsafe fn register(&mut self, memory: *mut [u8]) {
        let params = MapParams::new(memory);
        let mut handle = null_mut();
        // SAFETY: Y1, and the caller's promise.
        let status =
            unsafe { (self.api.ucp_mem_map)(self.handle, (&raw const params).cast(), &mut handle) };
        if status == api::OK {
            self.registered
                .insert(memory.addr(), Registration { end: memory.addr() + memory.len(), handle });
        }
    }

    /// Removes the registration of the memory at `start`, if there is one.
    ///
    /// # Safety
    /// No operation may be using the memory.
    pub(super) unsafe fn unregister(&mut self, start: usize) {
        if let Some(Registration { handle, .. }) = self.registered.remove(&start) {
            // SAFETY: Y1, and the caller's promise.
            unsafe { (self.api.ucp_mem_unmap)(self.handle, handle) };
        }
    }

    /// The registration that covers `bytes`, or null.
    pub(super) fn registration(&self, bytes: &[u8]) -> Handle {
        let start = bytes.as_ptr().addr();
        match self.registered.range(..=start).next_back() {
            Some((_, before)) if start + bytes.len() <= before.end => before.handle,
            _ => null_mut(),
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: Y1; the port has destroyed its worker, and with that every operation.
        unsafe {
            while let Some(&start) = self.registered.keys().next() {
                self.unregister(start);
            }
            (self.api.ucp_cleanup)(self.handle);
        }
    }
}
