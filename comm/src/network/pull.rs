//! Reads a large datum straight out of the memory of a peer on this host.
//!
//! A pull is one copy, and needs nothing of the sender. UCX can pull too, but not with failure
//! detection on, as it would abort if the peer had died. Where the kernel refuses, the datum is asked
//! for in stripes, from which its sender learns to leave later data to UCX. `lease` argues why a pull
//! never keeps bytes that the sender has overwritten.
#![forbid(unsafe_code)]

use super::event::Event;
use super::lease;
use super::packet::RemoteAddress;
use super::state::{Network, Pull};
use crate::{TransferBuffer, system};

/// At most this much is read in one round of progress, lest other peers wait.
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

impl<B: TransferBuffer> Network<B> {
    /// Reads the next part of the first datum in the queue of pulls. Returns whether there was one.
    pub(super) fn pull(&mut self) -> bool {
        let Some(mut pull) = self.pulls.pop_front() else { return false };
        if self.peer(pull.peer).lost {
            self.events.push_back(Event::Complete { buffer: pull.buffer, whole: false });
            return true;
        }
        let room = &mut pull.buffer.room()[pull.bytes_read..];
        let rest = room.len();
        let part = rest.min(PULL_BYTES);
        let datum = pull.address.datum.wrapping_add(pull.bytes_read as u64);
        let address = RemoteAddress { datum, ..pull.address };
        if !read_under_lease(self.info(pull.peer).pid, address, &mut room[..part]) {
            self.ask_for_stripes(pull.peer, pull.offer, pull.buffer);
        } else if part < rest {
            self.pulls.push_back(Pull { bytes_read: pull.bytes_read + part, ..pull });
        } else {
            self.release_offer(pull.peer, pull.offer);
            self.events.push_back(Event::Complete { buffer: pull.buffer, whole: true });
        }
        true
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
