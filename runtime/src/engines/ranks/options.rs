//! The options that matter only on many ranks.
#![forbid(unsafe_code)]

use std::fmt;
use std::str::FromStr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use neardag_comm::{AllGather, Settings, Tuning};
use neardag_topology::ZoneId;

use crate::observers::stall::Patience;
use crate::support::error::Error;
use crate::support::variables::config;
use crate::workers::thread::StartHook;

/// On which zone the buffers of data from other ranks are put.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReceiveNear {
    /// `consumer`: nearest the other data of the task that first needs them; or, if it has none
    /// that are placed, on the zones in turn.
    #[default]
    Consumer,
    /// `nic`: on the network card's zone.
    Nic,
    /// `zone:N`.
    Zone(ZoneId),
}

impl FromStr for ReceiveNear {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let name = text.to_lowercase();
        if let Some(zone) = name.strip_prefix("zone:").and_then(|zone| zone.parse().ok()) {
            return Ok(Self::Zone(ZoneId(zone)));
        }
        match name.as_str() {
            "consumer" => Ok(Self::Consumer),
            "nic" => Ok(Self::Nic),
            _ => Err(config(format!(
                "data cannot be received near {text:?}; choose from: consumer, nic, zone:N"
            ))),
        }
    }
}

impl fmt::Display for ReceiveNear {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Consumer => f.write_str("consumer"),
            Self::Nic => f.write_str("nic"),
            Self::Zone(zone) => write!(f, "zone:{}", zone.0),
        }
    }
}

/// A rank, the number of ranks, and the host application's way of gathering from them.
pub(crate) type Host = (usize, usize, Arc<Mutex<Box<AllGather>>>);

#[derive(Clone)]
pub(crate) struct Options {
    pub(crate) host: Option<Host>,
    pub(crate) receive_near: ReceiveNear,
    pub(crate) peer_timeout: Duration,
    pub(crate) patience: Patience,
    pub(crate) tuning: Tuning,
    /// `None` if the rank lends no cores, and borrows none.
    pub(crate) lending: Option<LendingOptions>,
}

#[derive(Clone)]
pub(crate) struct LendingOptions {
    /// The first spare worker's row, for the observers.
    pub(crate) first_row: usize,
    pub(crate) on_worker_start: Option<Arc<StartHook>>,
}

impl Options {
    pub(super) fn network_settings(&self) -> Settings {
        Settings { timeout: self.peer_timeout, tuning: self.tuning }
    }
}
