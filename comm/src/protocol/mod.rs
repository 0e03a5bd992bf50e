//! What the ranks of a scope say to each other, as state machines without I/O, threads or clocks.
//!
//! [`Replicas`] is the submitter's: from a task's accesses it works out what this rank must send,
//! receive and forget. An [`Exchange`] is the progress engine's: it brings sends and receives
//! together, checks that the ranks submit the same tasks, and ends the scope. Nothing here relies on
//! the order in which messages arrive.
#![forbid(unsafe_code)]

mod action;
mod agreement;
mod audit;
mod deadlock;
mod exchange;
mod hash;
mod message;
mod replicas;
mod transfers;

pub use action::{Action, Ticket, Tickets, Waiting};
pub use agreement::neighbours;
pub use exchange::Exchange;
pub use hash::mix;
pub use message::{AuditEntry, Failure, FailureKind, Frame, Message, ScopeId, TransferId};
pub use replicas::{Datum, Need, Region, Replicas, Request, Step, TransferKind};
pub use transfers::{EAGER_BYTES, EARLY_BYTES, NOTICE_BITS, Outgoing};
