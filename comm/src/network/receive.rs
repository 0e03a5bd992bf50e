//! Checks the packets that arrive, turns them into events, and fetches the data that they offer.
#![forbid(unsafe_code)]

use super::body::PacketBody;
use super::event::{Body, BodyBytes, Event};
use super::outbox::STRIPE_BYTES;
use super::packet::{Arrival, BatchItem, Header, Packet};
use super::peer::StripedReceive;
use super::pull::Pull;
use super::state::Network;
use crate::protocol::Message;
use crate::ucx::{Completed, Offer, PortEvent};
use crate::wire::Wire;
use crate::{Rank, TransferBuffer};

/// A packet's body breaks the protocol.
struct Malformed;

impl<B: TransferBuffer> Network<B> {
    /// Puts a message's body in `buffer`, which must have room of just the body's size; and may be on a
    /// device only if the body [is](Body::is_on_device). An [`Event::Complete`] follows; but if the result
    /// is a pull, only once that has been finished.
    #[must_use]
    pub fn fetch(&mut self, body: Body, mut buffer: B) -> Option<Pull<B>> {
        match buffer.on_device() {
            Some(range) => assert!(body.is_on_device() && range.bytes == body.bytes()),
            None => assert_eq!(buffer.room().len(), body.bytes()),
        }
        if body.holder().is_some_and(|peer| self.peer(peer).lost) {
            self.decline(body);
            self.events.push_back(Event::Complete { buffer, whole: false });
            return None;
        }
        match body.0 {
            BodyBytes::Arrived(bytes) => {
                buffer.room().copy_from_slice(&bytes);
                self.events.push_back(Event::Complete { buffer, whole: true });
            }
            BodyBytes::Rendezvous { peer, port, offer, .. } => {
                if let Some(range) = buffer.on_device() {
                    self.peer(peer).stats.to_device.add(range.bytes);
                }
                self.fetch_into(peer, port, offer, PacketBody::Receive(Box::new(buffer)));
            }
            BodyBytes::Offered { peer, offer, address, .. } if address.can_be_pulled() => {
                return Some(self.begin_pull(peer, offer, address, buffer));
            }
            BodyBytes::Offered { peer, offer, .. } => self.ask_for_stripes(peer, offer, buffer),
        }
        None
    }

    /// Asks a peer to send the datum of one of its offers, in stripes, for `buffer`.
    pub(super) fn ask_for_stripes(&mut self, peer: Rank, offer: u64, mut buffer: B) {
        let missing_bytes = buffer.room().len();
        let earlier =
            self.peer(peer).receives.insert(offer, StripedReceive { buffer, missing_bytes });
        self.striped_receives += usize::from(earlier.is_none());
        self.queue_record(peer, &BatchItem::Answer { offer, wanted: true });
        // The peer has given two offers one number.
        if let Some(StripedReceive { buffer, .. }) = earlier {
            self.events.push_back(Event::Complete { buffer, whole: false });
            self.lose_as_malformed(peer);
        }
    }

    /// Tells a peer that the datum of one of its offers is no longer needed.
    pub(super) fn release_offer(&mut self, peer: Rank, offer: u64) {
        self.queue_record(peer, &BatchItem::Answer { offer, wanted: false });
    }

    /// Queues a record that announces no datum, unless its peer is lost.
    fn queue_record(&mut self, to: Rank, record: &BatchItem) {
        if let Some(peer) = self.peers.get_mut(to).filter(|peer| !peer.lost) {
            peer.outbox.record(record, None, &mut self.pool);
            self.mark_dirty(to);
        }
    }

    /// Has UCX fetch what it has offered into `body`.
    fn fetch_into(&mut self, peer: Rank, port: usize, offer: Offer, body: PacketBody<B>) {
        if let Some(Completed { buffer, whole }) = self.ports[port].fetch(peer, offer, body) {
            self.take_back(peer, buffer, whole);
        }
    }

    /// Drops a message's body.
    pub fn decline(&mut self, body: Body) {
        match body.0 {
            BodyBytes::Arrived(_) => {}
            BodyBytes::Rendezvous { port, offer, .. } => self.ports[port].decline(offer),
            BodyBytes::Offered { peer, offer, .. } => self.release_offer(peer, offer),
        }
    }

    fn lose_as_malformed(&mut self, peer: Rank) {
        self.lose(peer, "it sent a malformed message".into());
    }

    /// Lets UCX make progress on each port, and handles the ports' events. Returns whether UCX did
    /// anything.
    pub(super) fn progress_ports(&mut self) -> bool {
        let mut progressed = false;
        for port in 0..self.ports.len() {
            progressed |= self.ports[port].progress();
            while let Some(event) = self.ports[port].next_event() {
                self.handle_port_event(port, event);
            }
        }
        self.active |= progressed;
        progressed
    }

    fn handle_port_event(&mut self, port: usize, event: PortEvent<PacketBody<B>>) {
        match event {
            PortEvent::Eager { header, body } => {
                if let Some(arrival) = self.admit(&header, port) {
                    self.unpack(arrival, body);
                }
            }
            PortEvent::Offered { header, offer } => self.handle_rendezvous(&header, port, offer),
            PortEvent::Complete { peer, buffer: body, whole } => {
                if !whole {
                    self.lose_link(peer, port, "a transfer failed");
                } else if let PacketBody::Receive(_) = body {
                    // A fetched datum is a sign of life too, and heartbeats may have waited behind
                    // it.
                    for link in self.peer(peer).links.iter_mut().filter(|link| link.port == port) {
                        link.missed_heartbeats = 0;
                    }
                }
                self.take_back(peer, body, whole);
            }
            PortEvent::Lost(peer, cause) => self.lose_link(peer, port, &cause),
            PortEvent::Broken(..) => {}
        }
    }

    /// Checks a header that came in by `port`, and counts it as a sign of life on its link.
    fn admit(&mut self, bytes: &[u8], port: usize) -> Option<Arrival> {
        // The token and the sender are read alone first, so that only a rank of this job can be
        // blamed for a malformed header.
        let is_ours = |&(token, from): &(u128, Rank)| {
            token == self.token() && from != self.rank && from < self.size()
        };
        let mut start = bytes;
        let Some((_, from)) = <(u128, Rank)>::take(&mut start).filter(is_ours) else {
            self.has_dropped_foreign = true;
            return None;
        };
        self.watch(from);
        let peer = self.peer(from);
        let Some((link, header)) = peer.link_at(port).zip(Header::from_bytes(bytes)) else {
            self.lose_as_malformed(from);
            return None;
        };
        peer.links[link].missed_heartbeats = 0;
        // A paced link carries data only once it has been heard from, so packets may be waiting.
        if !std::mem::replace(&mut peer.links[link].heard, true) {
            self.mark_dirty(from);
        }
        Some(Arrival { link, header })
    }

    /// Handles a packet whose body waits at its sender, for UCX's rendezvous. Only a datum waits
    /// until the caller asks for it. Any other body is fetched at once.
    fn handle_rendezvous(&mut self, header: &[u8], port: usize, offer: Offer) {
        let Some(arrival) = self.admit(header, port) else {
            self.ports[port].decline(offer);
            return;
        };
        let from = arrival.header.from;
        let is_on_device = matches!(arrival.header.packet, Packet::FromDevice { .. });
        if let Packet::Single { message } | Packet::FromDevice { message } = arrival.header.packet {
            if arrival.header.marked {
                self.signal(from, arrival.link, Packet::Acknowledgement {});
            }
            self.deliver(
                from,
                message,
                BodyBytes::Rendezvous { peer: from, port, offer, is_on_device },
            );
        } else if offer.bytes <= STRIPE_BYTES {
            let body = PacketBody::Awaited(Box::new(arrival), vec![0; offer.bytes]);
            self.fetch_into(from, port, offer, body);
        } else {
            self.ports[port].decline(offer);
            self.lose_as_malformed(from);
        }
    }

    /// Acts on a packet whose body has come.
    pub(super) fn unpack(&mut self, Arrival { link, header }: Arrival, body: Vec<u8>) {
        let from = header.from;
        if header.marked {
            self.signal(from, link, Packet::Acknowledgement {});
        }
        match header.packet {
            Packet::Batch {} => {
                if self.unpack_batch(from, body).is_err() {
                    self.lose_as_malformed(from);
                }
            }
            Packet::Single { message } | Packet::FromDevice { message } => {
                self.deliver(from, message, BodyBytes::Arrived(body))
            }
            Packet::Stripe { offer, offset } => {
                if self.store_stripe(from, offer, offset, &body).is_err() {
                    self.lose_as_malformed(from);
                }
            }
            Packet::Heartbeat {} => {}
            Packet::Acknowledgement {} => {
                let now = self.started.elapsed();
                self.peer(from).links[link].window.acknowledge(now);
                self.mark_dirty(from);
            }
            Packet::LinkFailed { link } => {
                self.lose(from, format!("it reports that its link {link:.64} has failed"));
            }
        }
    }

    fn unpack_batch(&mut self, from: Rank, mut body: Vec<u8>) -> Result<(), Malformed> {
        let mut batch = &body[..];
        while !batch.is_empty() {
            match BatchItem::take(&mut batch).ok_or(Malformed)? {
                // The last datum keeps the batch's own allocation.
                BatchItem::Whole { message, bytes } if bytes as usize == batch.len() => {
                    body.drain(..body.len() - bytes as usize);
                    self.deliver(from, message, BodyBytes::Arrived(body));
                    break;
                }
                BatchItem::Whole { message, bytes } => {
                    let datum = batch.split_off(..bytes as usize).ok_or(Malformed)?;
                    self.deliver(from, message, BodyBytes::Arrived(datum.to_vec()));
                }
                BatchItem::Offer { message, offer, bytes, address } => {
                    let Ok(bytes @ 1..) = usize::try_from(bytes) else { return Err(Malformed) };
                    let contents = BodyBytes::Offered { peer: from, offer, bytes, address };
                    self.deliver(from, message, contents);
                }
                BatchItem::Answer { offer, wanted } => {
                    if let Some(released) = self.peer(from).outbox.answer(offer, wanted) {
                        self.give_back(released, true);
                    }
                    self.mark_dirty(from);
                }
            }
        }
        Ok(())
    }

    /// Copies a stripe into its receive buffer, and completes the buffer if nothing more is missing.
    fn store_stripe(
        &mut self,
        from: Rank,
        offer: u64,
        offset: u64,
        stripe: &[u8],
    ) -> Result<(), Malformed> {
        let receives = &mut self.peer(from).receives;
        let StripedReceive { buffer, missing_bytes } = receives.get_mut(&offer).ok_or(Malformed)?;
        let offset = usize::try_from(offset).map_err(|_| Malformed)?;
        let rest = buffer.room().get_mut(offset..).ok_or(Malformed)?;
        rest.get_mut(..stripe.len()).ok_or(Malformed)?.copy_from_slice(stripe);
        *missing_bytes = missing_bytes.checked_sub(stripe.len()).ok_or(Malformed)?;
        if *missing_bytes == 0
            && let Some(StripedReceive { buffer, .. }) = receives.remove(&offer)
        {
            self.striped_receives -= 1;
            self.events.push_back(Event::Complete { buffer, whole: true });
        }
        Ok(())
    }

    /// Gives a message to the caller.
    fn deliver(&mut self, from: Rank, message: Message, contents: BodyBytes) {
        let body = Body(contents);
        let peer = self.peer(from);
        peer.has_spoken = true;
        if message.has_body() {
            peer.stats.received.add(body.bytes());
        }
        self.events.push_back(Event::Message(from, message, body));
    }
}
