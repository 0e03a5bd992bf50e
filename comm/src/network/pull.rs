//! Reads a large datum straight out of the memory of a peer on this host.
//!
//! A pull is one copy, and needs nothing of the sender. UCX can pull too, but not with failure
//! detection on, as it would abort if the peer had died. Where the kernel refuses, the datum is asked
//! for in stripes, from which its sender learns to leave later data to UCX. `lease` argues why a pull
//! never keeps bytes that the sender has overwritten.
#![forbid(unsafe_code)]

use std::fmt;

use super::event::Event;
use super::lease;
use super::packet::RemoteAddress;
use super::state::Network;
use crate::{Rank, TransferBuffer, system};

/// At most this much is read at a time, so that the reader can attend to the network in between.
const PULL_BYTES: usize = 2 << 20;

/// Whether the user's variables allow pulling. `variable` reads one of UCX's.
pub(super) fn is_allowed(variable: impl Fn(&str) -> Option<String>) -> bool {
    let names_cma =
        |list: &str| list.split(',').any(|name| ["cma", "sm", "shm", "all"].contains(&name));
    let allows_cma = |list: String| match list.strip_prefix('^') {
        Some(excluded) => !names_cma(excluded),
        None => names_cma(&list),
    };
    variable("TLS").is_none_or(allows_cma)
        && variable("RNDV_SCHEME").or(variable("RNDV_THRESH")).is_none()
}

/// Fills `room` from `address` in the process `pid`. Returns whether the kernel allowed the read and
/// the sender's lease held throughout.
fn read_under_lease(pid: u32, address: RemoteAddress, room: &mut [u8]) -> bool {
    let mut word = [0; 8];
    if system::LOADS_ARE_ORDERED {
        // The processor orders R1 before R3 by itself, which saves a system call.
        let parts = [(address.datum, room), (address.lease, &mut word[..])];
        return system::read_process(pid, parts) && u64::from_ne_bytes(word) == lease::VALID;
    }
    // The kernel promises no barrier between the parts of one call.
    system::read_process(pid, [(address.datum, room)])
        && lease::held_throughout(|| {
            let is_read = system::read_process(pid, [(address.lease, &mut word[..])]);
            is_read.then_some(u64::from_ne_bytes(word))
        })
}

/// A datum that is to be read out of the memory of a peer on this host. Reading needs nothing of the
/// network, so any thread may do it. The pull must then go to [`Network::finish_pull`].
#[must_use = "the datum's buffer comes back only when the pull is finished"]
pub struct Pull<B> {
    peer: Rank,
    pid: u32,
    offer: u64,
    address: RemoteAddress,
    buffer: B,
    bytes_read: usize,
    is_refused: bool,
}

impl<B> fmt::Debug for Pull<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a pull from rank {}", self.peer)
    }
}

impl<B: TransferBuffer> Pull<B> {
    /// What the datum is read into.
    pub fn buffer(&self) -> &B {
        &self.buffer
    }

    /// Reads the next part of the datum, and returns whether more is left to read.
    pub fn read_part(&mut self) -> bool {
        let room = &mut self.buffer.room()[self.bytes_read..];
        let rest = room.len();
        let part = rest.min(PULL_BYTES);
        let datum = self.address.datum.wrapping_add(self.bytes_read as u64);
        let address = RemoteAddress { datum, ..self.address };
        self.is_refused |= !read_under_lease(self.pid, address, &mut room[..part]);
        self.bytes_read += part;
        !self.is_refused && part < rest
    }
}

impl<B: TransferBuffer> Network<B> {
    pub(super) fn begin_pull(
        &self,
        peer: Rank,
        offer: u64,
        address: RemoteAddress,
        buffer: B,
    ) -> Pull<B> {
        let pid = self.info(peer).pid;
        Pull { peer, pid, offer, address, buffer, bytes_read: 0, is_refused: false }
    }

    /// Reads whatever is left of a pull, and tells its peer. An [`Event::Complete`] follows.
    pub fn finish_pull(&mut self, mut pull: Pull<B>) {
        while !pull.is_refused && pull.bytes_read < pull.buffer.room().len() {
            pull.read_part();
        }
        let Pull { peer, offer, buffer, is_refused, .. } = pull;
        self.active = true;
        if self.peer(peer).lost {
            self.events.push_back(Event::Complete { buffer, whole: false });
        } else if is_refused {
            self.ask_for_stripes(peer, offer, buffer);
        } else {
            self.release_offer(peer, offer);
            self.events.push_back(Event::Complete { buffer, whole: true });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::network::lease::SendLease;

    #[test]
    fn a_read_counts_only_until_the_lease_is_revoked() {
        let offered = [7_u8; 100];
        let lease = SendLease::new();
        let address = RemoteAddress {
            datum: offered.as_ptr().expose_provenance() as u64,
            lease: lease.word().as_ptr().expose_provenance() as u64,
        };
        let pid = std::process::id();
        let mut room = [0; 100];
        // A container may forbid reading even the process's own memory.
        let is_allowed = system::read_process(pid, [(address.datum, &mut room[..1])]);
        assert_eq!(read_under_lease(pid, address, &mut room), is_allowed);
        assert_eq!(room == offered, is_allowed);
        lease.revoke();
        assert!(!read_under_lease(pid, address, &mut room));
    }
}
