//! The options that choose the devices and limit their use.
#![forbid(unsafe_code)]

use std::sync::Arc;

use neardag_device::{Backend, Description};
use neardag_support::variable;

use super::choice;
use crate::support::error::Error;
use crate::support::variables::{self, config};

/// One task can upload and one download while two compute. The number is not tuned on a GPU.
const DEFAULT_PERMITS: usize = 4;
/// Each permit costs a thread.
const MOST_PERMITS: usize = 64;
/// Threads beyond those of the permits, so that a transfer for the host never waits for a kernel.
const SPARE_THREADS: usize = 2;

#[derive(Clone)]
pub(crate) enum Choice {
    Named(String),
    Given(Vec<Arc<dyn Backend>>),
}

/// What the program has said of its devices.
#[derive(Clone, Default)]
pub(crate) struct Options {
    pub(crate) choice: Option<Choice>,
    pub(crate) memory_bytes: Option<u64>,
    pub(crate) permits: Option<usize>,
}

pub(super) struct Opened {
    pub(super) backend: Arc<dyn Backend>,
    pub(super) description: Description,
    pub(super) capacity_bytes: u64,
}

/// The devices' options, checked and complete.
pub(crate) struct Settings {
    /// There is at least one.
    pub(super) devices: Vec<Opened>,
    /// The number of permits that each device has.
    pub(super) permits: usize,
}

impl Options {
    /// Completes the options with variables and defaults, and opens the devices if there are to be any.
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
        let backends = match (self.choice, variable("NEARDAG_DEVICE")) {
            (Some(Choice::Given(backends)), _) => backends,
            (Some(Choice::Named(name)), _) => choice::open(&name).map_err(config)?,
            (None, Some(name)) => {
                choice::open(&name).map_err(|cause| config(format!("NEARDAG_DEVICE: {cause}")))?
            }
            (None, None) => Vec::new(),
        };
        let opened = |backend: Arc<dyn Backend>| {
            let description = backend.description();
            let all = description.memory_bytes;
            let capacity_bytes = asked_bytes.map_or(all / 4 * 3, |bytes| all.min(bytes as u64));
            backend.set_capacity(capacity_bytes);
            Opened { backend, description, capacity_bytes }
        };
        let devices: Vec<_> = backends.into_iter().map(opened).collect();
        Ok(Some(Settings { devices, permits }).filter(|settings| !settings.devices.is_empty()))
    }
}

impl Settings {
    pub(super) fn threads_per_device(&self) -> usize {
        self.permits + SPARE_THREADS
    }

    /// The number of all devices' threads.
    pub(crate) fn threads(&self) -> usize {
        self.devices.len() * self.threads_per_device()
    }
}
