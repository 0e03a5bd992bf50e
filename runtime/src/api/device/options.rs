//! The builder's calls that choose the devices and limit their use.
#![forbid(unsafe_code)]

use std::sync::Arc;

use neardag_device::Backend;

use crate::api::builder::Builder;
use crate::engines::device::options::Choice;

impl Builder {
    /// The [devices](crate::device) (`NEARDAG_DEVICE`), of which there are `none` by default.
    ///
    /// `cuda` is every GPU, and `opencl` the first device; but the ranks of a host share its devices out,
    /// each taking those nearest its cores. `cuda:0,2` or `opencl:1` names devices, which are counted from
    /// zero with GPUs first. `:all` takes every GPU, or else every device of the best kind that there is.
    pub fn device(mut self, name: impl Into<String>) -> Self {
        self.device.choice = Some(Choice::Named(name.into()));
        self
    }

    /// A device with a back end of your own.
    pub fn device_backend(mut self, backend: impl Backend) -> Self {
        self.device.choice = Some(Choice::Given(vec![Arc::new(backend)]));
        self
    }

    /// Several devices with back ends of your own.
    pub fn device_backends(mut self, backends: impl IntoIterator<Item = impl Backend>) -> Self {
        let shared = backends.into_iter().map(|backend| Arc::new(backend) as Arc<dyn Backend>);
        self.device.choice = Some(Choice::Given(shared.collect()));
        self
    }

    /// The most memory to use on each device (`NEARDAG_DEVICE_MEMORY`). The default is three quarters of the
    /// device's memory, and the limit is all of it.
    pub fn device_memory(mut self, bytes: u64) -> Self {
        self.device.memory_bytes = Some(bytes);
        self
    }

    /// How many tasks may use each device at a time (`NEARDAG_DEVICE_PERMITS`). The default is four.
    pub fn device_permits(mut self, permits: usize) -> Self {
        self.device.permits = Some(permits);
        self
    }
}
