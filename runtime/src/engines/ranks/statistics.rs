//! What the progress engine counts, for any thread to read.
#![forbid(unsafe_code)]

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use neardag_comm::PeerStats;
use neardag_topology::ZoneId;

use crate::support::sync::lock;

pub(super) struct Statistics {
    peers: Mutex<Vec<PeerStats>>,
    /// By zone, how many of the program's tasks were sent there when an arrival made them ready.
    activations: Box<[AtomicU64]>,
}

impl Statistics {
    pub(super) fn new(zones: usize) -> Self {
        Self { peers: Mutex::default(), activations: (0..zones).map(|_| 0.into()).collect() }
    }

    pub(super) fn peers(&self) -> Vec<PeerStats> {
        lock(&self.peers).clone()
    }

    pub(super) fn set_peers(&self, peers: Vec<PeerStats>) {
        *lock(&self.peers) = peers;
    }

    pub(super) fn count_activation(&self, zone: ZoneId) {
        self.activations[zone.0].fetch_add(1, Relaxed);
    }

    pub(super) fn add_activations(&self, per_zone: &mut [u64]) {
        for (total, count) in per_zone.iter_mut().zip(&self.activations) {
            *total += count.load(Relaxed);
        }
    }
}
