//! Delivers what has been sent, and closes a network's connections in good order.
#![forbid(unsafe_code)]

use std::time::{Duration, Instant};

use super::event::Event;
use super::peer::Peer;
use super::sleep::BUSY_NAP;
use super::state::Network;
use crate::TransferBuffer;
use crate::ucx::CloseMode;

/// How long a clean close is waited for, once every peer has said that it is leaving.
const CLOSING: Duration = Duration::from_secs(2);

impl<B: TransferBuffer> Network<B> {
    /// Makes progress until everything that was sent has left, or its peer is lost.
    pub(crate) fn drain(&mut self) {
        while !(self.is_quiet() && self.peers.values().all(|peer| peer.outbox.is_empty())) {
            self.progress();
            std::thread::yield_now();
        }
    }

    /// Delivers what has been sent, if the peers still listen, and closes every connection.
    pub fn close(mut self) {
        let deadline = Instant::now() + CLOSING;
        self.settle(deadline, |peer| peer.outbox.is_empty());
        // A peer that sees one link close gives up the others, with whatever is still on them. And
        // UCX 1.13 aborts if a link is closed in the middle of its handshake.
        let peers: Vec<_> = self.connected().collect();
        for &peer in &peers {
            self.ask_for_acknowledgements(peer);
        }
        self.settle(deadline, |peer| {
            peer.links.iter().all(|link| link.window.is_acknowledged() || link.seems_dead())
        });
        for peer in peers {
            self.disconnect(peer, CloseMode::Flush);
        }
        self.settle(deadline, |_| true);
        self.finish_handshakes();
    }

    /// Makes progress, and drops whatever comes, until UCX is quiet and each peer is lost or
    /// `is_settled`; or until the deadline.
    fn settle(&mut self, deadline: Instant, is_settled: fn(&Peer<B>) -> bool) {
        while Instant::now() < deadline {
            if self.is_quiet() && self.peers.values().all(|peer| peer.lost || is_settled(peer)) {
                return;
            }
            self.progress();
            while let Some(event) = self.next_event() {
                if let Event::Message(_, _, body) = event {
                    self.decline(body);
                }
            }
            self.sleep(BUSY_NAP);
        }
    }

    /// Waits until UCX has answered every peer that has tried to connect.
    ///
    /// A peer's request may come after we have closed our end, and UCX then connects back to answer
    /// it. Version 1.13 aborts if the worker is destroyed before the answer has left. UCX takes
    /// requests only during progress, so no progress may follow the last flush.
    fn finish_handshakes(&mut self) {
        let deadline = Instant::now() + CLOSING;
        while !self.ports.iter_mut().all(|port| port.is_quiet() && port.flush())
            && Instant::now() < deadline
        {
            if !self.progress_ports() {
                std::thread::sleep(BUSY_NAP);
            }
        }
    }
}
