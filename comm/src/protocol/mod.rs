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
mod copies;
mod deadlock;
mod epochs;
mod exchange;
mod hash;
mod members;
mod merges;
mod message;
mod posted;
mod replicas;
mod step;
mod transfers;
mod tree;

pub use action::{Action, Ticket, Tickets, Waiting};
pub use audit::EntryCycle;
pub use exchange::Exchange;
pub use hash::mix;
pub use members::Members;
pub use message::{
    AuditEntry, Failure, FailureKind, Frame, Message, Order, ScopeId, ShareId, TransferId,
};
pub use posted::Promise;
pub use replicas::{Replicas, Snapshot};
pub use step::{Counter, Datum, Need, Region, Request, Step, TransferKind};
pub use transfers::{EAGER_BYTES, EARLY_BYTES, NOTICE_BITS, Outgoing};
pub use tree::{TreePlace, is_small_group};
