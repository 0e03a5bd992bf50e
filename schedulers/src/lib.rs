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

pub mod conformance;
mod costs;
mod heap;
pub mod placement;
pub mod policies;
mod policy;
pub mod sides;
mod sync;

pub use costs::{Costs, SMALLEST_LOCATED_BYTES};
pub use neardag_topology::{Crew, Level, WorkerId, ZoneId};
pub use policies::{NAMES, by_name};
#[doc(hidden)]
pub use policy::Sealed;
pub use policy::{
    Completion, DataUse, Inlet, MakeQueue, Pick, Placed, Policy, Queue, Scheduler, Search, Task,
};
