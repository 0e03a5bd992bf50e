//! The engine that runs one program on many ranks. Its public face is `neardag::ranks`.
//!
//! It has two sides, which meet only in the `mailbox`.
//!
//! - The submitter's side keeps a `SharedGraph` beside each shared scope's local graph. `task` and
//!   `calls` ask the replica protocol what this rank must do, and `steps` turns the answer into local
//!   data and tasks. A send or a receive is a `transfer_task`: it waits for its datum as any task does,
//!   but its executor is the mailbox. A `recording` or a `launch` has those tasks planned.
//! - The `progress` engine owns the network. It has an `OpenScope` for each shared scope, and finishes
//!   each transfer task once its bytes have gone or come. `handover` decides which thread drives it, and
//!   whatever takes long is a `copy_job`, which is done outside its lock.
//!
//! Apart from both, `lending` shares cores with the other ranks of the host.

// The submitter's side.
mod at_home;
pub(crate) mod calls;
mod direct;
mod dropped;
pub(crate) mod group;
mod kept;
pub(crate) mod launch;
mod launch_plan;
mod launch_transfers;
pub(crate) mod lifetime;
mod lowered;
mod lowering;
mod merging;
pub(crate) mod operand;
mod partials;
pub(crate) mod parts;
mod plan_draft;
pub(crate) mod recording;
pub(crate) mod reduction;
pub(crate) mod shared_graph;
pub(crate) mod shared_use;
mod stepper;
mod steps;
pub(crate) mod survey;
pub(crate) mod task;
pub(crate) mod timing;
pub(crate) mod world;

// What passes between the two sides.
pub(crate) mod codec;
mod command;
mod crowding;
mod description;
mod failure;
mod fill;
mod handover;
mod mailbox;
mod nic;
pub(crate) mod notice;
mod operation;
pub(crate) mod options;
mod receive_buffer;
mod region;
mod statistics;
mod transfer_task;

// The progress engine's side.
mod absences;
mod acting;
mod clocks;
mod copy_job;
mod copy_queue;
mod in_flight;
mod open_scope;
mod pacing;
mod progress;
mod read_ahead;
mod receiving;
mod resources;
mod sending;
mod started;
mod tracing;

pub(crate) mod lending;
