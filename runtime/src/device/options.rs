//! The options that choose a device and limit its use.
#![forbid(unsafe_code)]

use std::sync::Arc;

use super::{Backend, OpenCl};
use crate::builder::variables::{self, config, variable};
use crate::{Builder, Error};

/// One task can upload and one download while two compute. It is not tuned on a GPU.
const DEFAULT_PERMITS: usize = 4;
/// Each has a thread.
const MOST_PERMITS: usize = 64;

#[derive(Clone)]
enum Choice {
    Named(String),
    Given(Arc<dyn Backend>),
}

#[derive(Clone, Default)]
pub(crate) struct Options {
    choice: Option<Choice>,
    memory_bytes: Option<u64>,
    permits: Option<usize>,
}

/// The same, checked and complete.
pub(crate) struct Settings {
    pub(super) backend: Arc<dyn Backend>,
    pub(super) capacity_bytes: u64,
    pub(super) permits: usize,
}

impl Builder {
    /// The [device](crate::device) (`NEARDAG_DEVICE`): `opencl` for the first, `opencl:N` for another,
    /// or `none`, the default. They are counted from zero, with CPUs last.
    pub fn device(mut self, name: impl Into<String>) -> Self {
        self.device.choice = Some(Choice::Named(name.into()));
        self
    }

    /// A device with a back end of your own.
    pub fn device_backend(mut self, backend: impl Backend) -> Self {
        self.device.choice = Some(Choice::Given(Arc::new(backend)));
        self
    }

    /// The most device memory to use (`NEARDAG_DEVICE_MEMORY`). The default is three quarters of it, and the limit all.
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

fn open(name: &str) -> Result<Option<Arc<dyn Backend>>, String> {
    let index = match name.to_lowercase().as_str() {
        "none" => return Ok(None),
        "opencl" => Some(0),
        other => other.strip_prefix("opencl:").and_then(|index| index.parse().ok()),
    };
    let index = index.ok_or_else(|| {
        format!("there is no device {name:?}; choose from: opencl, opencl:N, none")
    })?;
    Ok(Some(Arc::new(OpenCl::open(index).map_err(|cause| cause.to_string())?)))
}

impl Options {
    pub(crate) fn settle(self) -> Result<Option<Settings>, Error> {
        let (given, allowed) = ((self.permits, "the number of permits"), 1..=MOST_PERMITS);
        let permits =
            variables::number(given, "NEARDAG_DEVICE_PERMITS", |text| text.parse().ok(), allowed)?
                .unwrap_or(DEFAULT_PERMITS);
        let asked = variables::size(
            self.memory_bytes.map(|bytes| bytes as usize),
            "NEARDAG_DEVICE_MEMORY",
        )?;
        if asked == Some(0) {
            return Err(config("the device's memory must be at least one byte"));
        }
        let backend = match (self.choice, variable("NEARDAG_DEVICE")) {
            (Some(Choice::Given(backend)), _) => Some(backend),
            (Some(Choice::Named(name)), _) => open(&name).map_err(config)?,
            (None, Some(name)) => {
                open(&name).map_err(|cause| config(format!("NEARDAG_DEVICE: {cause}")))?
            }
            (None, None) => None,
        };
        Ok(backend.map(|backend| {
            let all = backend.description().memory_bytes;
            Settings {
                backend,
                capacity_bytes: asked.map_or(all / 4 * 3, |bytes| all.min(bytes as u64)),
                permits,
            }
        }))
    }
}

impl Settings {
    /// A thread per permit, and two more, so that the host's transfers never wait for a kernel.
    pub(crate) fn lanes(&self) -> usize {
        self.permits + 2
    }
}
