//! Bytes between ranks. This crate is a part of `neardag`, and only what that exports of it is promised.
//!
//! Ranks find each other through a [`Launch`], and then exchange messages over a [`Network`], which
//! is UCX's active messages. [`protocol`] has what they say to each other, as state machines without
//! I/O, and [`survey`] measures and explains the network. UCX and PMIx are loaded when they are
//! first needed.

mod cargo;
mod launch;
mod links;
mod liveness;
mod network;
mod pace;
pub mod protocol;
mod stats;
pub mod survey;
mod system;
mod thresholds;
mod ucx;
mod wire;

pub use cargo::Cargo;
pub use launch::{AllGather, Launch};
pub use network::{Body, Event, Gather, Network, Settings, Sleep, Waker};
pub use stats::{PeerStats, RailStats, Traffic};
pub use thresholds::{Protocol, Thresholds, Tuning, parse_bytes};

/// A process's number, counted from zero.
pub type Rank = u32;

/// Why ranks could not connect. The message names the cause, and the cure if there is one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(pub String);

impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}
