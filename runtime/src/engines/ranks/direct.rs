//! Which transfers may go from device to device, without touching either host's memory.
//!
//! The submitter decides, by the program and by what UCX can do. A send that may be direct is preceded by
//! no download. It goes from the device unless its datum has reached the host meanwhile, as by a spill; and
//! what comes from a device is received on one, unless none has room at once.
//!
//! A replica is pinned only from the moment that its peer has started the receive, so a pin never waits
//! for a task. A replay's receives start late, and its data therefore go by way of the hosts.
#![forbid(unsafe_code)]

use std::sync::Arc;

use neardag_comm::protocol::{EAGER_BYTES, Members};
use neardag_comm::{Network, Rank, TransferBuffer};

use super::operation::Transfer;
use crate::graph::direct_space::DirectSpace;

/// A runtime's devices, if some peer can be reached straight from them.
#[derive(Clone)]
pub(super) struct DirectPaths {
    pub(super) devices: Arc<dyn DirectSpace>,
    /// By world rank.
    is_direct: Arc<[bool]>,
}

impl DirectPaths {
    /// Tells the network of the runtime's devices.
    pub(super) fn find(
        devices: Arc<dyn DirectSpace>,
        network: &mut Network<impl TransferBuffer>,
    ) -> Option<Self> {
        let is_direct = network.add_devices(devices.count(), devices.memory_type());
        is_direct.contains(&true).then(|| Self { devices, is_direct: is_direct.into() })
    }

    /// `peer` is numbered among the `members`.
    pub(super) fn reach(&self, members: &Members, peer: Rank) -> bool {
        self.is_direct[members.in_world(peer) as usize]
    }

    /// Whether a transfer's datum is one that a device can hold, and is too large to leave early.
    pub(super) fn suit(transfer: &Transfer) -> bool {
        transfer.codec.value_bytes.is_some()
            && transfer.region.is_none()
            && transfer.leaves() == [transfer.slot]
            && transfer.slot.bytes() > EAGER_BYTES
    }
}
