//! What ranks tell each other before they connect.
#![forbid(unsafe_code)]

use crate::descriptors::Descriptors;
use crate::links::{self, Interface};
use crate::wire::{Wire, wire};
use crate::{Error, Rank, system, ucx};

/// An all-gather that a caller lends: it takes this rank's bytes, and returns every rank's in order.
pub type GatherFn<'a> = dyn FnMut(&[u8]) -> Result<Vec<Vec<u8>>, Error> + 'a;

/// Every version sends such a string before its [`RankInfo`], so that any two versions can refuse
/// each other by name.
const PROTOCOL: &str = "neardag protocol 2";

/// Where one core of a host is.
#[derive(Clone, Debug)]
pub struct CoreLocation {
    /// The kernel's numbers for the core's hardware threads.
    pub cpus: Vec<u32>,
    /// The kernel's number for the core's nearest memory.
    pub node: u32,
}
wire!(struct CoreLocation { cpus, node });

/// The cores that a rank computes on.
#[derive(Clone, Debug, Default)]
pub struct CoreUse {
    /// The kernel's number for the first hardware thread of each.
    pub cpus: Vec<u32>,
    /// How many workers share them.
    pub workers: u32,
}
wire!(struct CoreUse { cpus, workers });

/// Where one rank runs, and which interfaces it has.
pub(crate) struct RankInfo {
    /// The id of the running kernel; empty if it is unknown.
    pub(crate) host: String,
    /// The namespaces that shared memory and its wake-ups need to have in common.
    namespaces: String,
    pub(crate) pid: u32,
    /// A random number. Rank 0's is the job's token.
    pub(crate) nonce: u128,
    /// The interfaces that the rank may drive one by one.
    pub(crate) interfaces: Vec<Interface>,
    pub(crate) descriptors: Descriptors,
    pub(crate) used: CoreUse,
    /// The cores that the rank lends. With none, it borrows none either.
    pub(crate) cores: Vec<CoreLocation>,
    /// If the rank lends cores, its descriptor of a file that could be its host's shared page.
    pub(crate) page_descriptor: u32,
}
wire!(struct RankInfo { host, namespaces, pid, nonce, interfaces, descriptors, used, cores, page_descriptor });

impl RankInfo {
    /// Tells the other ranks about this one, and returns what every rank has told.
    pub(crate) fn exchange(
        rank: Rank,
        gather: &mut GatherFn<'_>,
        used: CoreUse,
        cores: Vec<CoreLocation>,
        page_descriptor: u32,
    ) -> Result<Vec<Self>, Error> {
        let own = Self {
            used,
            descriptors: Descriptors::now(),
            cores,
            page_descriptor,
            host: system::host(),
            namespaces: system::namespaces(&["net", "ipc", "pid"]),
            pid: std::process::id(),
            interfaces: links::usable(
                system::interfaces(),
                !ucx::rdma_devices().is_empty(),
                ucx::setting,
            ),
            nonce: system::random().map_err(|cause| Error::System {
                action: "make a token",
                cause: cause.to_string(),
            })?,
        };
        Self::decode_all(rank, &gather(&(PROTOCOL.to_owned(), own).to_bytes())?)
    }

    /// What every rank has told `rank`.
    pub(super) fn decode_all(rank: Rank, all: &[Vec<u8>]) -> Result<Vec<Self>, Error> {
        let mut infos = Vec::with_capacity(all.len());
        for (peer, bytes) in (0..).zip(all) {
            let mut bytes = bytes.as_slice();
            let theirs =
                String::take(&mut bytes).unwrap_or_else(|| "no protocol that we know".into());
            match Self::from_bytes(bytes) {
                Some(info) if theirs == PROTOCOL => infos.push(info),
                _ => return Err(Error::VersionMismatch { peer, theirs, rank, ours: PROTOCOL }),
            }
        }
        Ok(infos)
    }

    /// Why shared memory cannot reach the process of the `other` rank, if it cannot.
    pub(crate) fn separation_from(&self, other: &Self) -> Option<&'static str> {
        if self.host != other.host || self.host.is_empty() {
            Some("it is on another host")
        } else if self.namespaces != other.namespaces {
            Some("it is on this host, but in other namespaces")
        } else {
            None
        }
    }
}
