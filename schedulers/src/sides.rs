//! The choice between the CPU and the device, for a task that can run on either.

use std::time::Duration;

/// Where a task runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Side {
    /// On a worker.
    Cpu,
    /// On the device.
    Device,
}

impl Side {
    pub(crate) fn other(self) -> Self {
        match self {
            Self::Cpu => Self::Device,
            Self::Device => Self::Cpu,
        }
    }
}

/// What is known of a ready task that can run on either side.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Outlook<'a> {
    /// The task's name.
    pub kind: &'a str,
    /// How soon the task would end on a worker, with its downloads and what else has been sent to the
    /// workers; if its kind has been measured there.
    pub cpu: Option<Duration>,
    /// How soon the task would end on the device, with its uploads and what else has been sent to the
    /// device; if its kind has been measured there.
    pub device: Option<Duration>,
    /// The side on which the task would end sooner or, while a time is unknown, the side that would
    /// teach most.
    pub advice: Side,
}
