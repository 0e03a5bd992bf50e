//! How many descriptors a rank may still open. A peer that runs out looks like a broken network, so ranks tell each
//! other this as they start.
#![forbid(unsafe_code)]

use crate::system::{self, Limit};
use crate::wire::wire;

/// A connection in each direction; or for a sibling, its process and its wake-ups.
pub(crate) const PER_PEER: u64 = 2;
/// About what UCX takes for its ports.
const FOR_PORTS: u64 = 32;

#[derive(Clone, Copy)]
pub(crate) struct Descriptors {
    most: u64,
    pub(crate) spare: u64,
}
wire!(struct Descriptors { most, spare });

impl Descriptors {
    pub(crate) fn now() -> Self {
        let most = system::limit(Limit::Descriptors).unwrap_or(u64::MAX);
        let open = match std::fs::read_dir("/proc/self/fd") {
            Ok(all) => all.count() as u64,
            Err(cause) if cause.raw_os_error() == Some(libc::EMFILE) => most,
            Err(_) => 0,
        };
        Self { most, spare: most.saturating_sub(open) }
    }

    /// Whether a rank that has yet to start UCX could connect to so many peers.
    pub(crate) fn suffice_for(self, peers: u64) -> bool {
        self.spare >= FOR_PORTS + PER_PEER * peers
    }

    /// The cause and the cure, for a process that is called `whose`.
    pub(crate) fn shortage(self, whose: &str) -> String {
        format!(
            "{whose} may have only {} descriptors open, and each peer takes two; raise `ulimit -n`",
            self.most
        )
    }
}
