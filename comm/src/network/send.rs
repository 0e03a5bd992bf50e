//! Queues messages, and hands their packets to UCX.
#![forbid(unsafe_code)]

use std::rc::Rc;

use super::body::{PacketBody, SendBuffer};
use super::event::Event;
use super::outbox::Queued;
use super::packet::{BatchItem, Header, Packet};
use super::state::Network;
use crate::protocol::Message;
use crate::ucx::{Completed, SendMode};
use crate::{Protocol, Rank, TransferBuffer};

impl<B: TransferBuffer> Network<B> {
    /// Queues a message for another rank. With a buffer, an [`Event::Complete`] follows.
    pub fn send(&mut self, to: Rank, message: Message, buffer: Option<B>) {
        self.watch(to);
        let Some(peer) = self.peers.get_mut(to).filter(|peer| !peer.lost) else {
            if let Some(buffer) = buffer {
                self.events.push_back(Event::Complete { buffer, whole: false });
            }
            return;
        };
        if let Some(buffer) = buffer {
            let bytes = buffer.bytes();
            if buffer.on_device().is_some() {
                peer.stats.from_device.add(bytes);
            }
            let Queued { protocol, copied } =
                peer.outbox.push(message, buffer, bytes, &mut self.pool);
            match protocol {
                Protocol::Copy => peer.stats.copy.add(bytes),
                Protocol::ZeroCopy => peer.stats.zero_copy.add(bytes),
                Protocol::Rendezvous => peer.stats.rendezvous.add(bytes),
            }
            if let Some(buffer) = copied {
                self.events.push_back(Event::Complete { buffer, whole: true });
            }
        } else {
            let record = BatchItem::Whole { message, bytes: 0 };
            let bytes = peer.outbox.record(&record, None, &mut self.pool);
            peer.stats.control.add(bytes);
        }
        self.mark_dirty(to);
    }

    /// Makes the next flush look at a peer.
    pub(super) fn mark_dirty(&mut self, peer: Rank) {
        if !std::mem::replace(&mut self.peer(peer).dirty, true) {
            self.dirty.push(peer);
        }
    }

    /// Sends whatever has been queued, as far as the links have room.
    pub fn flush(&mut self) {
        while let Some(to) = self.dirty.pop() {
            self.peer(to).dirty = false;
            // If every link is full, the acknowledgement that makes room marks the peer again.
            while let peer = self.peer(to)
                && let Some(bytes) = peer.outbox.peek()
                && let Some(link) = peer.choose_link(bytes)
                && let Some((packet, body)) = peer.outbox.pop()
            {
                self.send_packet(to, link, packet, body);
            }
            self.has_backlog = !self.peer(to).outbox.is_empty();
        }
    }

    /// Hands a packet from a peer's outbox to UCX.
    fn send_packet(&mut self, to: Rank, link: usize, packet: Packet, body: PacketBody<B>) {
        let bytes = body.bytes();
        let mode = self.send_mode(to, &packet, bytes);
        let started = self.started;
        let peer = self.peer(to);
        let is_paced = peer.is_paced();
        let link = &mut peer.links[link];
        let port = link.port;
        link.stats.sent.add(bytes);
        let marked = is_paced && link.window.send(bytes, || started.elapsed());
        let header = Header { marked, ..self.header(packet) };
        self.active = true;
        if let Some(Completed { buffer, whole }) =
            self.ports[port].send(to, &header, Some(body), mode)
        {
            self.take_back(to, buffer, whole);
        }
    }

    /// Which of UCX's protocols a packet with a body of `bytes` is to go by.
    fn send_mode(&mut self, to: Rank, packet: &Packet, bytes: usize) -> SendMode {
        let by_rendezvous = match packet {
            Packet::Batch {} => false,
            Packet::FromDevice { .. } => true,
            _ if self.ucx_chooses => return SendMode::Auto,
            Packet::Single { .. } => {
                self.peer(to).outbox.thresholds.choose(bytes) == Protocol::Rendezvous
            }
            Packet::Stripe { .. } => self.stripes_by_rendezvous,
            _ => false,
        };
        if by_rendezvous { SendMode::Rendezvous } else { SendMode::Eager }
    }

    /// The header for `packet`, which asks for no acknowledgement.
    fn header(&self, packet: Packet) -> Header {
        Header { token: self.token(), from: self.rank, marked: false, packet }
    }

    /// Sends a packet without a body at once, whether or not the link has room.
    pub(super) fn signal(&mut self, to: Rank, link: usize, packet: Packet) {
        let header = self.header(packet);
        let port = self.peer(to).links[link].port;
        self.ports[port].send(to, &header, None, SendMode::Eager);
    }

    /// Asks a peer to acknowledge all that it has been sent, if its links are paced.
    pub(super) fn ask_for_acknowledgements(&mut self, to: Rank) {
        let header = Header { marked: true, ..self.header(Packet::Heartbeat {}) };
        let Some(peer) = self.peers.get_mut(to).filter(|peer| peer.is_paced()) else { return };
        for link in peer.links.iter_mut().filter(|link| !link.seems_dead()) {
            link.window.mark(self.started.elapsed());
            self.ports[link.port].send(to, &header, None, SendMode::Eager);
        }
    }

    /// UCX has let go of a packet's body, or will never have it. `whole` says whether all its bytes
    /// were transferred.
    pub(super) fn take_back(&mut self, peer: Rank, body: PacketBody<B>, whole: bool) {
        match body {
            PacketBody::Batch(bytes) => {
                self.pool.give(bytes);
                let outbox = &mut self.peer(peer).outbox;
                outbox.batch_has_left();
                // Records that collected behind this batch may leave now.
                if !outbox.is_empty() {
                    self.mark_dirty(peer);
                }
            }
            PacketBody::Send(send) => self.give_back(*send, whole),
            PacketBody::Stripe(send, _) => {
                // If another stripe of the datum has failed, the peer has been lost with it.
                let whole = whole && !self.peer(peer).lost;
                if let Some(send) = Rc::into_inner(send) {
                    self.give_back(send, whole);
                }
            }
            PacketBody::Receive(buffer) => {
                self.events.push_back(Event::Complete { buffer: *buffer, whole })
            }
            PacketBody::Awaited(arrival, bytes) => {
                if whole {
                    self.unpack(*arrival, bytes);
                }
            }
        }
    }

    /// Returns a buffer that was to be sent to the caller.
    pub(super) fn give_back(&mut self, SendBuffer { buffer, packed }: SendBuffer<B>, whole: bool) {
        if let Some(packed) = packed {
            self.pool.give(packed);
        }
        self.events.push_back(Event::Complete { buffer, whole });
    }
}
