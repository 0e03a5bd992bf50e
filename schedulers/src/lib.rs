//! Scheduling policies: where ready tasks wait, and who takes them in what order.
//!
//! A policy has no threads, clock or `unsafe`. It holds ready tasks as tokens of a type that it
//! knows only through [`Task`], so it can neither forge nor copy one, and the same code can serve
//! a runtime or a simulation.
//!
//! A [`Policy`] starts a [`Scheduler`] for a crew: one [`Inlet`] that any thread may use, and one
//! [`Queue`] per worker. [`Near`] is the default.
#![forbid(unsafe_code)]

mod heap;
mod near;
mod policy;

pub use near::Near;
pub use neardag_topology::{Crew, Level, WorkerId, ZoneId};
pub use policy::{DataUse, Inlet, Pick, Placed, Policy, Queue, Scheduler, Search, Task};

/// The names that [`by_name`] accepts, the default first.
pub const NAMES: &[&str] = &["near"];

/// Starts the built-in policy called `name`, if there is one.
pub fn by_name<T: Task>(name: &str, crew: &Crew) -> Option<Scheduler<T>> {
    match name {
        "near" => Some(Near.start(crew)),
        _ => None,
    }
}
