//! Bytes between ranks. Programs use it through `neardag`.
//!
//! Ranks find each other through a [`Launch`], and then exchange messages over a [`Network`], which
//! is UCX's active messages. [`protocol`] has what they say to each other, as state machines without
//! I/O. UCX and PMIx are loaded when they are first needed.

mod launch;
mod liveness;
mod network;
pub mod protocol;
mod system;
mod ucx;
mod wire;

pub use launch::{AllGather, Launch};
pub use network::{Body, Cargo, Event, Network, PeerStats, Traffic, Waker};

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
