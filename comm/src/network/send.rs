//! Queues messages, and hands their packets to UCX.
#![forbid(unsafe_code)]

use std::rc::Rc;

use super::packet::{Header, Packet, Record};
use super::parcel::{Freight, Parcel};
use super::{Event, Network};
use crate::protocol::Message;
use crate::wire::Wire;
use crate::{Cargo, Protocol, Rank};

impl<C: Cargo> Network<C> {
    /// Queues a message for another rank. With a cargo, an [`Event::Complete`] follows.
    pub fn send(&mut self, to: Rank, message: Message, cargo: Option<C>) {
        self.watch(to);
        let Some(peer) = self.peers.get_mut(&to).filter(|peer| !peer.lost) else {
            return self.events.extend(cargo.map(|cargo| Event::Complete { cargo, whole: false }));
        };
        if let Some(cargo) = cargo {
            let bytes = cargo.bytes();
            let (protocol, copied) = peer.outbox.push(message, cargo, bytes, &mut self.spares);
            match protocol {
                Protocol::Copy => peer.stats.copy.add(bytes),
                Protocol::ZeroCopy => peer.stats.zero_copy.add(bytes),
                Protocol::Rendezvous => peer.stats.rendezvous.add(bytes),
            }
            self.events.extend(copied.map(|cargo| Event::Complete { cargo, whole: true }));
        } else {
            let record = Record::Whole { message, bytes: 0 };
            peer.stats.control.add(peer.outbox.record(&record, None, &mut self.spares));
        }
        self.stir(to);
    }

    /// Makes the next flush look at a peer.
    pub(super) fn stir(&mut self, peer: Rank) {
        if !std::mem::replace(&mut self.peer(peer).stirred, true) {
            self.stirred.push(peer);
        }
    }

    /// Sends whatever has been queued, as far as the links have room.
    pub fn flush(&mut self) {
        while let Some(to) = self.stirred.pop() {
            self.peer(to).stirred = false;
            loop {
                let peer = self.peer(to);
                let Some(link) = peer.outbox.peek().and_then(|bytes| peer.choose_link(bytes))
                else {
                    break;
                };
                let Some((packet, parcel)) = peer.outbox.pop() else { break };
                self.dispatch(to, link, packet, parcel);
            }
        }
    }

    fn dispatch(&mut self, to: Rank, link: usize, packet: Packet, parcel: Parcel<C>) {
        let (born, bytes, by_scheme) = (self.born, parcel.bytes(), self.stripes_by_rendezvous);
        let leaves_choice = self.ucx_chooses && !matches!(packet, Packet::Batch {});
        let peer = self.peer(to);
        let rendezvous = match packet {
            Packet::Single { .. } => peer.outbox.thresholds.choose(bytes) == Protocol::Rendezvous,
            Packet::Stripe { .. } => by_scheme,
            _ => false,
        };
        let (striped, link) = (peer.is_paced(), &mut peer.links[link]);
        link.stats.sent.add(bytes);
        let (marked, port) =
            (striped && link.pace.send(bytes, false, || born.elapsed()), link.port);
        let header = self.header(marked, packet);
        self.active = true;
        let rendezvous = Some(rendezvous).filter(|_| !leaves_choice);
        if let Some((parcel, whole)) = self.ports[port].1.send(to, header, Some(parcel), rendezvous)
        {
            self.take_back(to, parcel, whole);
        }
    }

    fn header(&self, marked: bool, packet: Packet) -> Vec<u8> {
        Header { token: self.cards[0].nonce, from: self.rank, marked, packet }.to_bytes()
    }

    /// Sends a packet without a body at once, whether or not the link has room.
    pub(super) fn signal(&mut self, to: Rank, link: usize, packet: Packet) {
        let (header, port) = (self.header(false, packet), self.peer(to).links[link].port);
        self.ports[port].1.send(to, header, None, Some(false));
    }

    /// Asks a peer to acknowledge all that it has been sent, if it has several links.
    pub(super) fn ask_for_acknowledgements(&mut self, to: Rank) {
        let (born, header) = (self.born, self.header(true, Packet::Beat {}));
        let links = self.peers.get_mut(&to).filter(|peer| peer.is_paced());
        for link in
            links.into_iter().flat_map(|peer| &mut peer.links).filter(|link| !link.seems_dead())
        {
            link.pace.send(0, true, || born.elapsed());
            self.ports[link.port].1.send(to, header.clone(), None, Some(false));
        }
    }

    /// UCX has let go of a parcel, or will never have it.
    pub(super) fn take_back(&mut self, peer: Rank, parcel: Parcel<C>, whole: bool) {
        match parcel {
            Parcel::Batch(buffer) => {
                self.spares.give(buffer);
                let outbox = &mut self.peer(peer).outbox;
                outbox.batch_has_left();
                (!outbox.is_empty()).then(|| self.stir(peer));
            }
            Parcel::Out(freight) => self.give_back(freight, whole),
            Parcel::Stripe(freight, _) => {
                let whole = whole && !self.peer(peer).lost;
                Rc::into_inner(freight).into_iter().for_each(|last| self.give_back(last, whole));
            }
            Parcel::In(cargo) => self.events.push_back(Event::Complete { cargo, whole }),
            Parcel::Awaited(awaited, body) if whole => {
                let (from, link, header) = *awaited;
                self.unpack(from, link, header, body);
            }
            Parcel::Awaited(..) => {}
        }
    }

    pub(super) fn give_back(&mut self, Freight { cargo, packed }: Freight<C>, whole: bool) {
        packed.into_iter().for_each(|buffer| self.spares.give(buffer));
        self.events.push_back(Event::Complete { cargo, whole });
    }
}
