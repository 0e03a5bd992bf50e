//! Bytes between ranks. This crate is a part of `neardag`, and only what `neardag` exports of it is
//! promised.
//!
//! Ranks find each other through a [`Launch`], and then exchange messages over a [`Network`], which
//! is UCX's active messages. [`protocol`] has what they say to each other, as state machines without
//! I/O. [`siblings`] on a host lend each other cores, and [`survey`] measures the network. UCX, PMIx and PMI are loaded when they are
//! first needed.

mod buffer;
mod descriptors;
mod error;
mod launch;
mod links;
mod liveness;
mod network;
pub mod protocol;
pub mod siblings;
mod stats;
pub mod survey;
mod sync;
mod system;
mod thresholds;
mod ucx;
mod window;
mod wire;

pub use buffer::{DeviceRange, TransferBuffer};
pub use error::Error;
#[doc(hidden)]
pub use launch::gather_by_pmi;
pub use launch::rank_info::{CoreLocation, CoreUse};
pub use launch::{AllGather, GatherFn, Launch, has_launcher_ended};
pub use neardag_support::parse_bytes;
pub use network::{Body, Event, Network, PreparedWait, Pull, Settings, Waker};
pub use stats::{PeerStats, RailStats, Traffic};
pub use thresholds::{PROTOCOLS, Protocol, Thresholds, Tuning};
pub use ucx::setting as ucx_setting;

/// A process's number, counted from zero.
pub type Rank = u32;
