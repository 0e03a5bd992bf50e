//! Reads a large datum straight out of the memory of a peer on this host.
//!
//! That is one copy, and needs nothing of the sender. UCX does it too, but not with failure detection
//! on, as it would abort if the peer had died. Where the kernel refuses, the datum is asked for in
//! stripes, from which its sender learns to leave later ones to UCX.
#![forbid(unsafe_code)]

use super::outbox::STANDING;
use super::{Event, Network};
use crate::{Cargo, Rank, system};

/// So much is read in a round, lest other peers wait.
const PULL_BYTES: usize = 2 << 20;

pub(super) struct Pull<C> {
    pub(super) peer: Rank,
    pub(super) offer: u64,
    pub(super) address: (u64, u64),
    pub(super) cargo: C,
    pub(super) done: usize,
}

/// Whether the user's variables let us. `variable` reads one of UCX's.
pub(super) fn is_allowed(variable: impl Fn(&str) -> Option<String>) -> bool {
    let names_cma =
        |list: &str| list.split(',').any(|name| ["cma", "sm", "shm", "all"].contains(&name));
    let allows =
        |list: String| list.strip_prefix('^').map_or(names_cma(&list), |not| !names_cma(not));
    variable("TLS").is_none_or(allows)
        && variable("RNDV_SCHEME").or(variable("RNDV_THRESH")).is_none()
}

impl<C: Cargo> Network<C> {
    /// Reads the next part of the oldest datum. Returns whether there was one.
    pub(super) fn pull(&mut self) -> bool {
        let Some(mut pull) = self.pulls.pop_front() else { return false };
        if self.peer(pull.peer).lost {
            self.events.push_back(Event::Complete { cargo: pull.cargo, whole: false });
            return true;
        }
        let (pid, room) = (self.card(pull.peer).pid, &mut pull.cargo.room()[pull.done..]);
        let (rest, part) = (room.len(), room.len().min(PULL_BYTES));
        let (start, mut word) = (pull.address.0.wrapping_add(pull.done as u64), [0; 8]);
        let read =
            system::read_process(pid, [(start, &mut room[..part]), (pull.address.1, &mut word)]);
        if !read || u64::from_ne_bytes(word) != STANDING {
            self.ask_for_stripes(pull.peer, pull.offer, pull.cargo);
        } else if part < rest {
            self.pulls.push_back(Pull { done: pull.done + part, ..pull });
        } else {
            self.answer(pull.peer, pull.offer, false);
            self.events.push_back(Event::Complete { cargo: pull.cargo, whole: true });
        }
        true
    }
}
