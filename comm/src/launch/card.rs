//! What ranks tell each other before they connect.
#![forbid(unsafe_code)]

use crate::links::{self, Interface};
use crate::wire::{Wire, wire};
use crate::{Error, Gather, Rank, system, ucx};

/// Every version starts its card with such a string, so that any two can refuse each other by name.
const PROTOCOL: &str = "neardag protocol 1";

pub(crate) struct Card {
    pub(crate) host: String,
    /// The namespaces that shared memory and its wake-ups need to have in common.
    namespaces: String,
    pub(crate) pid: u32,
    /// Rank 0's is the job's token.
    pub(crate) nonce: u128,
    /// Those that it may drive one by one.
    pub(crate) interfaces: Vec<Interface>,
}
wire!(struct Card { host, namespaces, pid, nonce, interfaces });

impl Card {
    /// Every rank's card.
    pub(crate) fn exchange(rank: Rank, gather: &mut Gather<'_>) -> Result<Vec<Self>, Error> {
        let own = Self {
            host: system::host(),
            namespaces: system::namespaces(&["net", "ipc", "pid"]),
            pid: std::process::id(),
            interfaces: links::usable(system::interfaces(), system::has_rdma(), ucx::variable),
            nonce: system::random()
                .map_err(|cause| Error(format!("cannot make a token: {cause}")))?,
        };
        let all = gather(&(PROTOCOL.to_owned(), own).to_bytes())?;
        let read = |(peer, mut bytes): (usize, &[u8])| {
            let protocol =
                String::take(&mut bytes).unwrap_or_else(|| "no protocol that we know".into());
            let card = Self::from_bytes(bytes).filter(|_| protocol == PROTOCOL);
            card.ok_or_else(|| Error(format!("rank {peer} speaks {protocol:.60}, but rank {rank} speaks {PROTOCOL}; give all ranks one version of neardag")))
        };
        all.iter().map(Vec::as_slice).enumerate().map(read).collect()
    }

    /// Why shared memory cannot reach the other's process, if it cannot.
    pub(crate) fn distance_to(&self, other: &Self) -> Option<&'static str> {
        if self.host != other.host || self.host.is_empty() {
            Some("it is on another host")
        } else {
            (self.namespaces != other.namespaces)
                .then_some("it is on this host, but in other namespaces")
        }
    }
}
