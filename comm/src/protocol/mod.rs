//! What the ranks of a scope say to each other, as state machines without I/O, threads or clocks.
//!
//! [`Replicas`] is the submitter's: from a task's accesses it works out what this rank must send,
//! receive and forget. An [`Exchange`] is the communication thread's: it brings sends and receives
//! together, checks that the ranks submit the same tasks, and ends the scope. Nothing here relies on
//! the order in which messages arrive.
#![forbid(unsafe_code)]

mod agreement;
mod audit;
mod deadlock;
mod exchange;
mod message;
mod replicas;
mod transfers;

pub use agreement::neighbours;
pub use exchange::{Action, Exchange, Waiting};
pub use message::{Failure, FailureKind, Frame, Message, ScopeId, Stop};
pub use replicas::{Datum, Freight, Need, Region, Replicas, Request, Step};
pub use transfers::{EAGER_BYTES, EARLY_BYTES, Outgoing};

/// The caller's name for something that it waits for.
pub type Ticket = u64;

/// Those that end together, which is mostly one.
pub type Tickets = smallvec::SmallVec<[Ticket; 2]>;

/// Mixes `value` into a hash that is the same on every machine. The mixing is SplitMix64's.
pub fn mix(hash: u64, value: u64) -> u64 {
    let x = (hash ^ value).wrapping_add(0x9e37_79b9_7f4a_7c15);
    let x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ (x >> 31)
}
