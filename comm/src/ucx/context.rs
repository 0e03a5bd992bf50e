//! A UCX context, and the memory that is registered with it.
//!
//! Y1. The handle is valid until this is dropped, and each registration until it is removed.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::ptr::{null, null_mut};

use super::api::{self, Api, FirstField, Handle, MapParams};
use super::config::{self, Reach};
use crate::{Tuning, system};

pub(super) struct Context {
    api: &'static Api,
    pub(super) handle: Handle,
    /// By its start, each registered range's end and handle.
    registered: BTreeMap<usize, (usize, Handle)>,
}

impl Context {
    pub(super) fn new(api: &'static Api, reach: Reach<'_>, tuning: Tuning) -> Result<Self, String> {
        let (mut config, mut handle) = (null_mut(), null_mut());
        let features = FirstField::new(api::FEATURE_AM | api::FEATURE_WAKEUP);
        let is_set = |name: &str| config::variable(name).is_some();
        let settings = config::settings(reach, api.version(), tuning, system::has_rdma(), is_set);
        // SAFETY: each call gets the handle that the one before made, and parameters that outlast it.
        unsafe {
            api.check((api.ucp_config_read)(null(), null(), &mut config))?;
            for (key, value) in settings {
                if let (Ok(key), Ok(value)) = (CString::new(key), CString::new(value)) {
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

    /// If UCX refuses, each transfer registers its own bytes.
    ///
    /// # Safety
    /// The memory must stay mapped until it is unregistered, or this is dropped.
    pub(super) unsafe fn register(&mut self, memory: *mut [u8]) {
        let (params, mut handle) = (MapParams::new(memory), null_mut());
        // SAFETY: Y1, and the caller's promise.
        if unsafe { (self.api.ucp_mem_map)(self.handle, (&raw const params).cast(), &mut handle) }
            == api::OK
        {
            self.registered.insert(memory.addr(), (memory.addr() + memory.len(), handle));
        }
    }

    /// # Safety
    /// No operation may be using the memory.
    pub(super) unsafe fn unregister(&mut self, start: usize) {
        if let Some((_, handle)) = self.registered.remove(&start) {
            // SAFETY: Y1, and the caller's promise.
            unsafe { (self.api.ucp_mem_unmap)(self.handle, handle) };
        }
    }

    /// The registration that covers `bytes`, or null.
    pub(super) fn registration(&self, bytes: &[u8]) -> Handle {
        let start = bytes.as_ptr().addr();
        let before = self.registered.range(..=start).next_back().map(|(_, found)| *found);
        before.filter(|(end, _)| start + bytes.len() <= *end).map_or(null_mut(), |found| found.1)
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
