//! The engine that runs tasks on an accelerator.
//!
//! The engine meets the layers below at two seams. The *device manager* is the executor of every task
//! that has a device body. A scope's *residence* is a space: it knows which data may have a *replica*
//! on the device, and submits a *write-back* before the host uses one of them.
//!
//! A task is made in `submit`, and accepted by `manager` once it is ready. A device thread then sends
//! it to the device or the CPU in `route`. On the device it waits in `state` for a permit and for
//! room, and is run by `execute`.

pub(crate) mod access;
mod execute;
pub(crate) mod job;
pub(crate) mod manager;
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
