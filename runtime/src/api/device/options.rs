//! The builder's calls that choose a device and limit its use.
#![forbid(unsafe_code)]

use std::sync::Arc;

use neardag_device::Backend;

use crate::api::builder::Builder;
use crate::engines::device::options::Choice;

impl Builder {
    /// The [device](crate::device) (`NEARDAG_DEVICE`): `opencl` for the first, `opencl:N` for another,
    /// or `none`, the default. Devices are counted from zero, with CPUs last.
    pub fn device(mut self, name: impl Into<String>) -> Self {
        self.device.choice = Some(Choice::Named(name.into()));
        self
    }

    /// A device with a back end of your own.
    pub fn device_backend(mut self, backend: impl Backend) -> Self {
        self.device.choice = Some(Choice::Given(Arc::new(backend)));
        self
    }

    /// The most device memory to use (`NEARDAG_DEVICE_MEMORY`). The default is three quarters of the
    /// device's memory, and the limit is all of it.
    pub fn device_memory(mut self, bytes: u64) -> Self {
        self.device.memory_bytes = Some(bytes);
        self
    }

    /// How many tasks may use the device at a time (`NEARDAG_DEVICE_PERMITS`). The default is four.
    pub fn device_permits(mut self, permits: usize) -> Self {
        self.device.permits = Some(permits);
        self
    }
}
