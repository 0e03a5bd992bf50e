//! Decides whether a network may sleep, for how long, and on which descriptors.
#![forbid(unsafe_code)]

use std::os::fd::{AsRawFd, RawFd};
use std::time::Duration;

use super::state::Network;
use super::waker::{PreparedWait, Waker};
use crate::ucx::Port;
use crate::{Rank, TransferBuffer, system};

/// The longest sleep while UCX holds buffers. UCX does not promise a wake-up when a full queue has
/// room again.
pub(super) const BUSY_NAP: Duration = Duration::from_micros(200);

impl<B: TransferBuffer> Network<B> {
    /// A handle with which other threads end this network's sleeps.
    pub fn waker(&self) -> Waker {
        self.waker.clone()
    }

    /// A sleep until something may have happened, or for at most `longest`; or `None` if something
    /// has happened already.
    pub fn prepare_sleep(&mut self, longest: Duration) -> Option<PreparedWait> {
        self.look_for_losses();
        self.flush();
        if self.progress_ports() || !self.events.is_empty() || !self.dirty.is_empty() {
            return None;
        }
        if !self.ports.iter_mut().all(Port::arm) {
            // A queue that a lost peer has blocked can never be armed, so napping replaces spinning.
            return if self.has_lost { Some(self.waker.nap(BUSY_NAP)) } else { None };
        }
        let timeout = if self.is_quiet() {
            self.liveness.until_next_heartbeat(self.started.elapsed())
        } else {
            BUSY_NAP
        };
        let mut descriptors: Vec<_> = self.processes().map(|(_, process)| process).collect();
        let processes = descriptors.len();
        descriptors.extend(self.ports.iter().map(|port| port.descriptor));
        Some(PreparedWait {
            waker: self.waker(),
            descriptors,
            processes,
            timeout: timeout.min(longest),
        })
    }

    /// Prepares a sleep of at most `longest` and waits for its end, while holding the network.
    pub fn sleep(&mut self, longest: Duration) {
        if let Some(sleep) = self.prepare_sleep(longest)
            && sleep.wait()
        {
            self.check_processes();
        }
    }

    /// The peers on this host, each with a descriptor that is readable once its process has ended.
    fn processes(&self) -> impl Iterator<Item = (Rank, RawFd)> {
        self.peers
            .iter()
            .filter_map(|(rank, peer)| Some((rank, peer.process.as_ref()?.as_raw_fd())))
    }

    /// Gives up the peers on this host whose processes have ended.
    pub fn check_processes(&mut self) {
        let (ranks, descriptors): (Vec<_>, Vec<_>) = self.processes().unzip();
        for (peer, ended) in ranks.into_iter().zip(system::poll(&descriptors, Duration::ZERO)) {
            if ended {
                self.lose(peer, "its process has ended".into());
            }
        }
    }
}
