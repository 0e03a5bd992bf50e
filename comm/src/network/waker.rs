//! A wait that does not hold the network, and the means to end it from another thread.
#![forbid(unsafe_code)]

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use crate::{Error, system};

/// Ends a [`PreparedWait`] from another thread.
#[derive(Clone, Debug)]
pub struct Waker {
    eventfd: Arc<File>,
}

impl Waker {
    pub(super) fn new() -> Result<Self, Error> {
        let eventfd = system::eventfd().map_err(|cause| Error::System {
            action: "make an eventfd",
            cause: cause.to_string(),
        })?;
        Ok(Self { eventfd: Arc::new(eventfd) })
    }

    /// Ends the present sleep, or else the next.
    pub fn wake(&self) {
        // The write fails only if the counter is full, and then a wake-up is pending anyway.
        _ = (&*self.eventfd).write(&1_u64.to_ne_bytes());
    }

    /// A sleep that only this waker ends early.
    pub fn nap(&self, timeout: Duration) -> PreparedWait {
        PreparedWait { waker: self.clone(), descriptors: Vec::new(), processes: 0, timeout }
    }
}

/// A wait that has been prepared. A thread that uses the network before the wait ends must wake it.
#[derive(Debug)]
#[must_use]
pub struct PreparedWait {
    pub(super) waker: Waker,
    /// What to wait on, beside the waker: the peers' processes, and then the ports.
    pub(super) descriptors: Vec<RawFd>,
    /// How many of `descriptors` are those of processes.
    pub(super) processes: usize,
    pub(super) timeout: Duration,
}

impl PreparedWait {
    /// Waits. Returns whether [`check_processes`](crate::Network::check_processes) has something to
    /// find.
    pub fn wait(mut self) -> bool {
        self.descriptors.push(self.waker.eventfd.as_raw_fd());
        let ready = system::poll(&self.descriptors, self.timeout);
        if ready.last() == Some(&true) {
            // Reading resets the counter, so that the next sleep is not ended by the same wake-up.
            _ = (&*self.waker.eventfd).read(&mut [0; 8]);
        }
        ready[..self.processes].contains(&true)
    }
}
