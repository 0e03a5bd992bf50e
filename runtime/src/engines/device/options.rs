//! The options that choose a device and limit its use.
#![forbid(unsafe_code)]

use std::sync::Arc;

use neardag_device::{Backend, OpenCl};

use crate::support::error::Error;
use crate::support::variables::{self, config, variable};

/// One task can upload and one download while two compute. The number is not tuned on a GPU.
const DEFAULT_PERMITS: usize = 4;
/// Each permit costs a thread.
const MOST_PERMITS: usize = 64;
/// Threads beyond those of the permits, so that a transfer for the host never waits for a kernel.
const SPARE_THREADS: usize = 2;

#[derive(Clone)]
pub(crate) enum Choice {
    Named(String),
    Given(Arc<dyn Backend>),
}

/// What the program has said of its device.
#[derive(Clone, Default)]
pub(crate) struct Options {
    pub(crate) choice: Option<Choice>,
    pub(crate) memory_bytes: Option<u64>,
    pub(crate) permits: Option<usize>,
}

/// The device's options, checked and complete.
pub(crate) struct Settings {
    pub(super) backend: Arc<dyn Backend>,
    pub(super) capacity_bytes: u64,
    pub(super) permits: usize,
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
    /// Completes the options with variables and defaults, and opens the device if there is to be one.
    pub(crate) fn settle(self) -> Result<Option<Settings>, Error> {
        let given = (self.permits, "the number of permits");
        let allowed = 1..=MOST_PERMITS;
        let permits =
            variables::number(given, "NEARDAG_DEVICE_PERMITS", |text| text.parse().ok(), allowed)?
                .unwrap_or(DEFAULT_PERMITS);
        let given_bytes = self.memory_bytes.map(|bytes| bytes as usize);
        let asked_bytes = variables::size(given_bytes, "NEARDAG_DEVICE_MEMORY")?;
        if asked_bytes == Some(0) {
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
        let Some(backend) = backend else { return Ok(None) };
        let all = backend.description().memory_bytes;
        let capacity_bytes = asked_bytes.map_or(all / 4 * 3, |bytes| all.min(bytes as u64));
        Ok(Some(Settings { backend, capacity_bytes, permits }))
    }
}

impl Settings {
    /// The number of device threads.
    pub(crate) fn threads(&self) -> usize {
        self.permits + SPARE_THREADS
    }
}
