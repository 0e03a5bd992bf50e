//! Scheduling policies: where ready tasks wait, and who takes them in what order.
//!
//! A policy has no threads, clock or `unsafe`. It holds ready tasks as tokens of a type that it
//! knows only through [`Task`], so it can neither forge nor copy one, and the same code can serve
//! a runtime or a simulation.
//!
//! A [`Policy`] starts a [`Scheduler`] for a crew: one [`Inlet`] that any thread may use, and one
//! [`Queue`] per worker. [`policies`] has the built-in ones, and [`conformance`] checks yours.
//! [`placement`] decides on which zones data lie, and [`sides`] between the CPU and a device.
#![forbid(unsafe_code)]

mod balance;
pub mod conformance;
mod costs;
mod forecasts;
mod heap;
mod idling;
mod operation;
pub mod placement;
pub mod policies;
mod policy;
pub mod sides;
mod sync;
mod task_time;
mod warmth;

pub use costs::{Costs, SMALLEST_LOCATED_BYTES};
pub use neardag_topology::{Crew, Level, WorkerId, ZoneId};
pub use policies::{NAMES, by_name};
pub use policy::{
    Completion, DataUse, Inlet, MakeQueue, Pick, Placed, Policy, Queue, Scheduler, Search, Task,
};
pub use warmth::Warmth;

/// What the runtime and the simulator share beside the policies: the decisions about data and
/// sides, the model of caches, the bounds on a search, and the seal on [`Task`].
/// Nothing here is promised.
#[doc(hidden)]
pub mod internal {
    pub use crate::balance::{BacklogEntry, Balance};
    pub use crate::forecasts::{Booking, Forecasts};
    pub use crate::idling::{LOOK_TIME, SEARCH_TIME, UNCAPPED_TIME, most_searchers, search_after};
    pub use crate::operation::{Operation, OperationKind, Sealed};
    pub use crate::placement::dealer::{Dealer, Layout};
    pub use crate::placement::learner::{AccessSample, Learner};
    pub use crate::placement::place::{MOST_ZONES, Place, PlacementState};
    pub use crate::placement::votes::Votes;
    pub use crate::warmth::{
        Caches, Touch, TouchedDatum, Visited, Visitor, cache_bytes_per_worker,
    };
}
