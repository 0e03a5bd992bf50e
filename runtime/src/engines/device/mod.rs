//! The engine that runs tasks on accelerators.
//!
//! The engine meets the layers below at two seams. The *device manager* is the executor of every task
//! that has a device body. A scope's *residence* is a space: it knows which data may have a *replica*
//! on a device, and submits a *write-back* before the host uses one of them.
//!
//! A task is made in `submit`, and accepted by `manager` once it is ready. A device thread then sends
//! it to a device or the CPU in `route`. On a device it waits in `state` for a permit and for
//! room, and is run by `execute`. If its stream is pipelined, it is then `in_flight` until its kernels
//! have ended.

pub(crate) mod access;
mod bookings;
mod choice;
mod execute;
mod in_flight;
pub(crate) mod job;
pub(crate) mod manager;
mod network;
pub(crate) mod options;
pub(crate) mod queue;
mod replica;
pub(crate) mod residence;
mod route;
mod serve;
mod state;
pub(crate) mod stats;
mod stopwatch;
pub(crate) mod submit;
mod thread;
mod transfer;
mod write_back;
