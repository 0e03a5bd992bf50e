//! Notices a peer or a link that has failed, and gives it up.
#![forbid(unsafe_code)]

use std::time::Duration;

use super::body::PacketBody;
use super::event::Event;
use super::lifeline::Lifeline;
use super::packet::Packet;
use super::state::Network;
use crate::ucx::{self, CloseMode};
use crate::{Rank, TransferBuffer, launch};

/// How long UCX is given to fail the transfers with a lost peer.
const GRACE: Duration = Duration::from_secs(1);
/// How many rounds of progress look for a lost peer's last messages. Not tuned.
const LAST_ROUNDS: usize = 64;

impl<B: TransferBuffer> Network<B> {
    /// What this rank is known to have run out of; or else what `peer` may have, or any rank whose end can have caused the peer's.
    fn shortage(&self, peer: Rank) -> Option<String> {
        let own = ucx::shortage().map(|shortage| format!("on rank {}, {shortage}", self.rank));
        own.or_else(|| {
            let is_short =
                |&rank: &Rank| !self.info(rank).descriptors.suffice_for(u64::from(self.size()) - 1);
            let rank = [peer].into_iter().chain(0..self.size()).find(is_short)?;
            Some(
                self.info(rank)
                    .descriptors
                    .shortage(&format!("rank {rank} may have run out of descriptors: it")),
            )
        })
    }

    /// Adds the usual cure for a peer that cannot be reached, unless a shortage is to blame.
    pub(super) fn with_advice(&self, peer: Rank, cause: String) -> String {
        if self.shortage(peer).is_some() {
            cause
        } else {
            cause + "; UCX_NET_DEVICES can name the interfaces to use"
        }
    }

    /// Gives a peer up, and fails whatever is on its way there.
    pub(super) fn lose(&mut self, rank: Rank, mut cause: String) {
        let Some(peer) = self.peers.get_mut(rank).filter(|peer| !peer.lost) else { return };
        // Marking the peer first keeps the progress below from losing it a second time.
        peer.lost = true;
        peer.process = None;
        if let Some(link) = peer.quietest_link()
            && !cause.contains(&link.stats.name)
        {
            cause += &format!(", after the link {} had gone silent", link.stats.name);
        }
        if let Some(shortage) = self.shortage(rank) {
            cause += &format!("; {shortage}");
        }
        // What the peer said before it went may tell why.
        for _ in 0..LAST_ROUNDS {
            self.progress_ports();
        }
        let was_heard = self.peer(rank).has_spoken;
        // The loss is reported before the transfers that failed of it, as only the loss has the
        // cause.
        let has_failed = |event: &Event<B>| matches!(event, Event::Complete { whole: false, .. });
        let (failed, others): (Vec<_>, Vec<_>) = self.events.drain(..).partition(has_failed);
        self.events.extend(others);
        self.events.push_back(Event::Lost { peer: rank, cause, was_heard });
        self.events.extend(failed);
        self.disconnect(rank, CloseMode::Force);
        self.has_lost = true;
        self.reclaim_at = Some(self.started.elapsed() + GRACE);
    }

    /// Closes a peer's links, and fails the transfers that UCX has not been given.
    pub(super) fn disconnect(&mut self, rank: Rank, mode: CloseMode) {
        let peer = self.peers.get_mut(rank).expect("the peer was connected");
        peer.lost = true;
        peer.process = None;
        peer.lifeline = None;
        for link in 0..peer.links.len() {
            peer.links[link].open = false;
            // A link that has never answered has no data to deliver, and might never finish flushing.
            let mode = if peer.relies_on(link) { mode } else { CloseMode::Force };
            self.ports[peer.links[link].port].close(rank, mode);
        }
        self.striped_receives -= peer.receives.len();
        let receives =
            peer.receives.drain().map(|(_, receive)| PacketBody::Receive(Box::new(receive.buffer)));
        let unfinished: Vec<_> = receives.chain(peer.outbox.clear()).collect();
        for body in unfinished {
            self.take_back(rank, body, false);
        }
    }

    /// UCX says that the connection from `port` to a peer has broken.
    pub(super) fn lose_link(&mut self, rank: Rank, port: usize, cause: &str) {
        let peer = self.peer(rank);
        let Some(link) = peer.link_at(port) else { return };
        let over = if peer.is_over_tcp {
            format!(" over the link {}", peer.links[link].stats.name)
        } else {
            String::new()
        };
        self.fail_link(rank, link, format!("its connection{over} broke ({cause})"));
    }

    /// Gives a link up. What was on its way over the link cannot be sent again, so the peer is lost
    /// too, unless the link has never carried data and another remains.
    fn fail_link(&mut self, rank: Rank, link: usize, cause: String) {
        let peer = self.peer(rank);
        if !peer.relies_on(link) {
            peer.links[link].open = false;
            let port = peer.links[link].port;
            let was_last = peer.links.iter().all(|link| !link.open);
            self.ports[port].close(rank, CloseMode::Force);
            if was_last {
                self.lose(rank, self.with_advice(rank, cause));
            }
            return;
        }
        // The peer would otherwise blame a healthy link, which we are about to close.
        if !peer.lost
            && let Some(quietest) = peer.quietest_link()
        {
            let name = quietest.stats.name.clone();
            for link in 0..peer.links.len() {
                self.signal(rank, link, Packet::LinkFailed { link: name.clone() });
            }
        }
        self.lose(rank, cause);
    }

    /// Does what the passing of time calls for: heartbeats, and reclaiming a lost peer's buffers.
    pub(super) fn look_for_losses(&mut self) {
        let now = self.started.elapsed();
        if self.liveness.take_heartbeat(now) {
            if !self.has_launcher_ended && launch::has_launcher_ended() {
                self.has_launcher_ended = true;
                self.events.push_back(Event::LauncherEnded);
            }
            self.check_processes();
            for peer in self.connected().collect::<Vec<_>>() {
                self.heartbeat(peer);
            }
        }
        if self.reclaim_at.is_some_and(|due| now >= due) {
            self.reclaim_at = None;
            self.reclaim();
        }
    }

    /// Fails a peer's links that have been silent for too long, and sends a heartbeat on the rest.
    fn heartbeat(&mut self, rank: Rank) {
        let timeout = self.liveness.timeout;
        let peer = self.peers.get_mut(rank).expect("the peer is connected");
        let timed_out = peer.count_heartbeat(&self.liveness);
        // With a second sign that something is wrong, a short silence is enough.
        if peer.links.iter().all(|link| self.liveness.is_suspicious(link.missed_heartbeats)) {
            if peer.lifeline.as_mut().is_some_and(Lifeline::is_cut) {
                return self.lose(rank, "its process has ended".into());
            }
            if ucx::shortage().is_some() {
                return self.lose(rank, "it cannot be heard".into());
            }
        }
        for link in timed_out {
            let peer = self.peer(rank);
            let over = if peer.stats.transport == "shm" {
                String::new()
            } else if peer.links.len() > 1 && peer.quietest_link().is_none() {
                " over any link".into()
            } else {
                format!(" over the link {}", peer.links[link].stats.name)
            };
            let cause =
                format!("it has not answered{over} for {timeout:?}; see NEARDAG_PEER_TIMEOUT");
            self.fail_link(rank, link, cause);
        }
        for link in 0..self.peer(rank).links.len() {
            if self.peer(rank).relies_on(link) {
                self.signal(rank, link, Packet::Heartbeat {});
            }
        }
    }

    /// Abandons each port on which UCX still holds the caller's buffers for a lost peer.
    ///
    /// A peer that ends in the middle of a write to shared memory can block our queue for good, and
    /// UCX then completes nothing. The buffers come back only if the port's worker is destroyed.
    fn reclaim(&mut self) {
        let mut cut_off = Vec::new();
        for port in &mut self.ports {
            if port.has_orphans(PacketBody::is_borrowed) {
                cut_off.extend(port.abandon());
            }
        }
        for peer in cut_off {
            self.lose(peer, "the loss of another rank has blocked the connection".into());
        }
        self.progress_ports();
    }
}
