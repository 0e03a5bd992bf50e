//! Notices a peer or a link that has failed, gives it up, and closes the rest in good order.
#![forbid(unsafe_code)]

use std::time::{Duration, Instant};

use super::packet::Packet;
use super::parcel::Parcel;
use super::sleep::BUSY_NAP;
use super::{Event, Network};
use crate::ucx::Port;
use crate::{Cargo, Rank};

/// How long a clean close is waited for, once every peer has said that it is leaving.
const CLOSING: Duration = Duration::from_secs(2);
/// How long UCX is given to fail the transfers with a lost peer.
const GRACE: Duration = Duration::from_secs(1);

impl<C: Cargo> Network<C> {
    /// Gives a peer up, and fails whatever is on its way there.
    pub(super) fn lose(&mut self, rank: Rank, mut cause: String) {
        let Some(peer) = self.peers.get_mut(&rank).filter(|peer| !peer.lost) else { return };
        (peer.lost, peer.process) = (true, None);
        if let Some(link) = peer.quietest_link().filter(|link| !cause.contains(&link.stats.name)) {
            cause += &format!(", after the link {} had gone silent", link.stats.name);
        }
        // What it said before it went may tell why.
        for _ in 0..64 {
            self.progress_ports();
        }
        let was_heard = self.peer(rank).has_spoken;
        // The loss comes before the transfers that failed of it, as it knows the cause.
        let has_failed = |event: &Event<C>| matches!(event, Event::Complete { whole: false, .. });
        let (failed, others): (Vec<_>, Vec<_>) = self.events.drain(..).partition(has_failed);
        let lost = Event::Lost { peer: rank, cause, was_heard };
        self.events.extend(others.into_iter().chain([lost]).chain(failed));
        self.disconnect(rank, true);
        (self.has_lost, self.reclaim_at) = (true, Some(self.born.elapsed() + GRACE));
    }

    fn disconnect(&mut self, rank: Rank, force: bool) {
        let peer = self.peers.get_mut(&rank).expect("it was connected");
        (peer.lost, peer.process) = (true, None);
        for index in 0..peer.links.len() {
            peer.links[index].open = false;
            self.ports[peer.links[index].port].1.close(rank, force || !peer.relies_on(index));
        }
        let landing = peer.landing.drain().map(|(_, (cargo, _))| Parcel::In(cargo));
        let unfinished: Vec<_> = landing.chain(peer.outbox.clear()).collect();
        unfinished.into_iter().for_each(|parcel| self.take_back(rank, parcel, false));
    }

    /// UCX says that a connection has broken.
    pub(super) fn lose_link(&mut self, rank: Rank, port: usize, cause: &str) {
        let peer = self.peer(rank);
        let Some(link) = peer.links.iter().position(|link| link.port == port) else { return };
        let over = match &peer.links[link].stats.name[..] {
            name if peer.stats.transport == "tcp" => format!(" over the link {name}"),
            _ => String::new(),
        };
        self.fail_link(rank, link, format!("its connection{over} broke ({cause})"));
    }

    /// What was on its way over a link cannot be sent again, so the peer is lost with it.
    fn fail_link(&mut self, rank: Rank, link: usize, cause: String) {
        let peer = self.peer(rank);
        if !peer.relies_on(link) {
            peer.links[link].open = false;
            let (port, is_last) = (peer.links[link].port, peer.links.iter().all(|link| !link.open));
            self.ports[port].1.close(rank, true);
            if is_last {
                self.lose(rank, cause + "; UCX_NET_DEVICES can name the interfaces to use");
            }
            return;
        }
        // The peer would otherwise blame the healthy link, which we are about to close.
        if let Some(name) =
            peer.quietest_link().filter(|_| !peer.lost).map(|l| l.stats.name.clone())
        {
            for healthy in 0..peer.links.len() {
                self.signal(rank, healthy, Packet::Parting { link: name.clone() });
            }
        }
        self.lose(rank, cause);
    }

    pub(super) fn look_for_losses(&mut self) {
        let now = self.born.elapsed();
        if self.liveness.beat(now) {
            self.check_processes();
            self.connected().collect::<Vec<_>>().into_iter().for_each(|peer| self.beat(peer));
        }
        if self.reclaim_at.take_if(|at| now >= *at).is_some() {
            self.reclaim();
        }
    }

    fn beat(&mut self, rank: Rank) {
        let peer = self.peers.get_mut(&rank).expect("it is connected");
        for link in peer.count_beat(&self.liveness) {
            let (timeout, peer) = (self.liveness.timeout, self.peer(rank));
            let name = &peer.links[link].stats.name;
            let over = match peer.quietest_link() {
                _ if peer.stats.transport == "shm" => String::new(),
                None if peer.links.len() > 1 => " over any link".into(),
                _ => format!(" over the link {name}"),
            };
            let cause =
                format!("it has not answered{over} for {timeout:?}; see NEARDAG_PEER_TIMEOUT");
            self.fail_link(rank, link, cause);
        }
        for link in 0..self.peer(rank).links.len() {
            if self.peer(rank).relies_on(link) {
                self.signal(rank, link, Packet::Beat {});
            }
        }
    }

    /// A peer that ends in the middle of a write to shared memory can block our queue for good,
    /// and UCX then completes nothing. The cargoes come back only if its worker goes.
    fn reclaim(&mut self) {
        let ports = self.ports.iter_mut().map(|(_, port)| port);
        let blocked = ports.filter(|port| port.has_orphans(Parcel::is_borrowed));
        for peer in blocked.flat_map(|port| port.abandon()).collect::<Vec<_>>() {
            self.lose(peer, "the loss of another rank has blocked the connection".into());
        }
        self.progress_ports();
    }

    /// Makes progress until everything that was sent has left, or its peer is lost.
    pub(crate) fn drain(&mut self) {
        while !(self.is_quiet() && self.peers.values().all(|peer| peer.outbox.is_empty())) {
            self.progress();
            std::thread::yield_now();
        }
    }

    /// Delivers what has been sent, if the peers still listen, and closes every connection.
    pub fn close(mut self) {
        let start = Instant::now();
        let settle = |network: &mut Self, is_done: &dyn Fn(&Self) -> bool| {
            while !(network.is_quiet() && is_done(network)) && start.elapsed() < CLOSING {
                network.progress();
                while let Some(event) = network.next_event() {
                    if let Event::Message(_, _, body) = event {
                        network.decline(body);
                    }
                }
                network.sleep(BUSY_NAP);
            }
        };
        let all = |network: &Self, test: &dyn Fn(&super::Peer<C>) -> bool| {
            network.peers.values().all(|peer| peer.lost || test(peer))
        };
        settle(&mut self, &|network| all(network, &|peer| peer.outbox.is_empty()));
        // A peer that sees one link close gives up the others, with whatever is still on them. And
        // UCX 1.13 aborts if a link is closed in the middle of its handshake.
        let peers: Vec<_> = self.connected().collect();
        peers.iter().for_each(|&peer| self.ask_for_acknowledgements(peer));
        settle(&mut self, &|network| {
            all(network, &|peer| {
                peer.links.iter().all(|link| link.pace.is_acknowledged() || link.seems_dead())
            })
        });
        peers.into_iter().for_each(|peer| self.disconnect(peer, false));
        settle(&mut self, &|_| true);
        self.finish_handshakes();
    }

    /// A peer's call may come after we have closed our end, and UCX then connects back to answer it.
    /// Version 1.13 aborts if the worker goes before that answer has. It takes calls only during
    /// progress, so none may follow the last flush.
    fn finish_handshakes(&mut self) {
        let start = Instant::now();
        let is_flushed = |(_, port): &mut (_, Port<_>)| port.is_quiet() && port.flush();
        while !self.ports.iter_mut().all(is_flushed) && start.elapsed() < CLOSING {
            if !self.progress_ports() {
                std::thread::sleep(BUSY_NAP);
            }
        }
    }
}
