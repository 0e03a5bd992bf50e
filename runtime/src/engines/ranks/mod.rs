//! The engine that runs one program on many ranks. Its public face is `neardag::ranks`.
//!
//! It has two sides, which meet only in the `mailbox`.
//!
//! - The submitter's side keeps a `SharedGraph` beside each shared scope's local graph. `task` and
//!   `calls` ask the replica protocol what this rank must do, and `steps` turns the answer into local
//!   data and tasks. A send or a receive is a `transfer_task`: it waits for its datum as any task does,
//!   but its executor is the mailbox.
//! - The `progress` engine owns the network. It has an `OpenScope` for each shared scope, and finishes
//!   each transfer task once its bytes have gone or come. `handover` decides which thread drives it.

// The submitter's side.
mod at_home;
pub(crate) mod calls;
mod dropped;
pub(crate) mod group;
pub(crate) mod launch;
pub(crate) mod lifetime;
mod lowering;
pub(crate) mod operand;
mod partials;
pub(crate) mod parts;
pub(crate) mod recording;
pub(crate) mod reduction;
pub(crate) mod shared_graph;
pub(crate) mod shared_use;
mod steps;
pub(crate) mod survey;
pub(crate) mod task;
pub(crate) mod timing;
pub(crate) mod world;

// What passes between the two sides.
pub(crate) mod codec;
mod command;
mod description;
mod failure;
mod fill;
mod handover;
mod mailbox;
mod nic;
pub(crate) mod notice;
pub(crate) mod options;
mod receive_buffer;
mod region;
mod statistics;
mod transfer_task;

// The progress engine's side.
mod absences;
mod in_flight;
mod open_scope;
mod pacing;
mod progress;
mod resources;
