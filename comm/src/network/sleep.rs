//! Waits for something to happen, without holding the network.
#![forbid(unsafe_code)]

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use super::Network;
use crate::{Cargo, Error, Rank, system};

/// UCX does not promise a wake-up when a full queue has room again.
pub(super) const BUSY_NAP: Duration = Duration::from_micros(200);

/// Ends a [`Sleep`] from another thread.
#[derive(Clone, Debug)]
pub struct Waker(Arc<File>);

impl Waker {
    pub(super) fn new() -> Result<Self, Error> {
        let refusal = |cause| Error(format!("cannot make an eventfd: {cause}"));
        Ok(Self(Arc::new(system::bell().map_err(refusal)?)))
    }

    /// Ends the present sleep, or else the next.
    pub fn wake(&self) {
        _ = (&*self.0).write(&1_u64.to_ne_bytes());
    }

    /// A sleep that only this waker ends early.
    pub fn nap(&self, timeout: Duration) -> Sleep {
        Sleep { bell: self.clone(), descriptors: Vec::new(), processes: 0, timeout }
    }
}

/// A wait that has been prepared. If the network is used before it ends, it must be woken.
#[derive(Debug)]
#[must_use]
pub struct Sleep {
    bell: Waker,
    /// Those of so many processes come first.
    descriptors: Vec<RawFd>,
    processes: usize,
    timeout: Duration,
}

impl Sleep {
    /// Waits. Returns whether [`Network::check_processes`] has something to find.
    pub fn wait(mut self) -> bool {
        self.descriptors.push(self.bell.0.as_raw_fd());
        let ready = system::poll(&self.descriptors, self.timeout);
        if ready.last() == Some(&true) {
            _ = (&*self.bell.0).read(&mut [0; 8]);
        }
        ready[..self.processes].contains(&true)
    }
}

impl<C: Cargo> Network<C> {
    /// A handle for other threads.
    pub fn waker(&self) -> Waker {
        self.bell.clone()
    }

    /// A sleep until something may have happened, or for at most `longest`; or `None` if something has.
    pub fn prepare_sleep(&mut self, longest: Duration) -> Option<Sleep> {
        self.look_for_losses();
        self.flush();
        if self.progress_ports()
            || !self.pulls.is_empty()
            || !self.events.is_empty()
            || !self.stirred.is_empty()
        {
            return None;
        }
        if !self.ports.iter_mut().all(|(_, port)| port.arm()) {
            // A blocked queue can never be armed.
            return self.has_lost.then(|| self.bell.nap(BUSY_NAP));
        }
        let beat = self.liveness.until_next_beat(self.born.elapsed());
        let timeout = if self.is_quiet() { beat } else { BUSY_NAP }.min(longest);
        let (processes, mut descriptors) = self.processes();
        descriptors.extend(self.ports.iter().map(|(_, port)| port.descriptor));
        Some(Sleep { descriptors, processes: processes.len(), ..self.bell.nap(timeout) })
    }

    /// Sleeps so, while holding the network.
    pub fn sleep(&mut self, longest: Duration) {
        if self.prepare_sleep(longest).is_some_and(Sleep::wait) {
            self.check_processes();
        }
    }

    fn processes(&self) -> (Vec<Rank>, Vec<RawFd>) {
        let peers = self.peers.iter();
        peers.filter_map(|(&rank, peer)| Some((rank, peer.process.as_ref()?.as_raw_fd()))).unzip()
    }

    /// Gives up the peers on this host whose processes have ended.
    pub fn check_processes(&mut self) {
        let (ranks, descriptors) = self.processes();
        for (peer, ended) in ranks.into_iter().zip(system::poll(&descriptors, Duration::ZERO)) {
            ended.then(|| self.lose(peer, "its process has ended".into()));
        }
    }

    pub(super) fn is_quiet(&self) -> bool {
        self.ports.iter().all(|(_, port)| port.is_quiet())
    }
}
