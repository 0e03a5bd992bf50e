//! Checks the packets that arrive, turns them into events, and fetches the data that they offer.
#![forbid(unsafe_code)]

use super::packet::{Header, Packet, Record};
use super::parcel::Parcel;
use super::pull::Pull;
use super::{Body, Contents, Event, Network};
use crate::protocol::Message;
use crate::ucx::{Offer, PortEvent};
use crate::wire::Wire;
use crate::{Cargo, Rank};

const MALFORMED: &str = "it sent a malformed message";

impl<C: Cargo> Network<C> {
    /// Puts a message's body in `cargo`, which must have room of just its size. An
    /// [`Event::Complete`] follows.
    pub fn fetch(&mut self, body: Body, mut cargo: C) {
        assert_eq!(cargo.room().len(), body.bytes());
        if body.holder().is_some_and(|peer| self.peer(peer).lost) {
            self.decline(body);
            return self.events.push_back(Event::Complete { cargo, whole: false });
        }
        match body.0 {
            Contents::Here(bytes) => {
                cargo.room().copy_from_slice(&bytes);
                self.events.push_back(Event::Complete { cargo, whole: true });
            }
            Contents::There(peer, port, offer) => {
                self.fetch_into(peer, port, offer, Parcel::In(cargo))
            }
            Contents::Offered { peer, offer, address: (0, _), .. } => {
                self.ask_for_stripes(peer, offer, cargo)
            }
            Contents::Offered { peer, offer, address, .. } => {
                self.pulls.push_back(Pull { peer, offer, address, cargo, done: 0 });
            }
        }
    }

    pub(super) fn ask_for_stripes(&mut self, peer: Rank, offer: u64, mut cargo: C) {
        let bytes = cargo.room().len();
        let twin = self.peer(peer).landing.insert(offer, (cargo, bytes));
        self.answer(peer, offer, true);
        if let Some((cargo, _)) = twin {
            self.events.push_back(Event::Complete { cargo, whole: false });
            self.lose(peer, MALFORMED.into());
        }
    }

    fn fetch_into(&mut self, peer: Rank, port: usize, offer: Offer, parcel: Parcel<C>) {
        if let Some((parcel, whole)) = self.ports[port].1.fetch(peer, offer, parcel) {
            self.take_back(peer, parcel, whole);
        }
    }

    /// Drops a message's body.
    pub fn decline(&mut self, body: Body) {
        match body.0 {
            Contents::Here(_) => {}
            Contents::There(_, port, offer) => self.ports[port].1.decline(offer),
            Contents::Offered { peer, offer, .. } => self.answer(peer, offer, false),
        }
    }

    pub(super) fn answer(&mut self, to: Rank, offer: u64, wanted: bool) {
        if let Some(peer) = self.peers.get_mut(&to).filter(|peer| !peer.lost) {
            peer.outbox.record(&Record::Answer { offer, wanted }, None, &mut self.spares);
            self.stir(to);
        }
    }

    /// Returns whether anything was done.
    pub(super) fn progress_ports(&mut self) -> bool {
        let mut progressed = false;
        for port in 0..self.ports.len() {
            progressed |= self.ports[port].1.progress();
            while let Some(event) = self.ports[port].1.next_event() {
                match event {
                    PortEvent::Eager { header, body } => {
                        if let Some((link, header)) = self.admit(&header, port) {
                            self.unpack(header.from, link, header, body);
                        }
                    }
                    PortEvent::Offered { header, offer } => self.consider(&header, port, offer),
                    PortEvent::Complete { peer, cargo, whole } => {
                        let links = self.peer(peer).links.iter_mut();
                        let fetched = whole && matches!(cargo, Parcel::In(_));
                        links
                            .filter(|link| fetched && link.port == port)
                            .for_each(|link| link.silent_beats = 0);
                        (!whole).then(|| self.lose_link(peer, port, "a transfer failed"));
                        self.take_back(peer, cargo, whole);
                    }
                    PortEvent::Lost(peer, cause) => self.lose_link(peer, port, &cause),
                    PortEvent::Broken(..) => {}
                }
            }
        }
        self.active |= progressed;
        progressed
    }

    /// Checks a header that came in by `port`, and gives it with its link.
    fn admit(&mut self, bytes: &[u8], port: usize) -> Option<(usize, Header)> {
        let is_ours = |&(token, from): &(u128, Rank)| {
            token == self.cards[0].nonce && from != self.rank && (from as usize) < self.cards.len()
        };
        let Some((_, from)) = <(u128, Rank)>::take(&mut { bytes }).filter(is_ours) else {
            self.strangers += 1;
            return None;
        };
        self.watch(from);
        let peer = self.peer(from);
        let link = peer.links.iter().position(|link| link.port == port);
        let Some((link, header)) = link.zip(Header::from_bytes(bytes)) else {
            self.lose(from, MALFORMED.into());
            return None;
        };
        peer.links[link].silent_beats = 0;
        if !std::mem::replace(&mut peer.links[link].heard, true) {
            self.stir(from);
        }
        Some((link, header))
    }

    /// Only a datum waits to be asked for. Anything else is fetched at once.
    fn consider(&mut self, header: &[u8], port: usize, offer: Offer) {
        match self.admit(header, port) {
            Some((link, Header { from, marked, packet: Packet::Single { message }, .. })) => {
                marked.then(|| self.signal(from, link, Packet::Acknowledgement {}));
                self.deliver(from, message, Contents::There(from, port, offer));
            }
            Some((link, header)) if offer.bytes <= super::outbox::STRIPE_BYTES => {
                let (from, room) = (header.from, vec![0; offer.bytes]);
                self.fetch_into(
                    from,
                    port,
                    offer,
                    Parcel::Awaited(Box::new((from, link, header)), room),
                );
            }
            other => {
                self.ports[port].1.decline(offer);
                other.inspect(|(_, header)| self.lose(header.from, MALFORMED.into()));
            }
        }
    }

    pub(super) fn unpack(&mut self, from: Rank, link: usize, header: Header, body: Vec<u8>) {
        header.marked.then(|| self.signal(from, link, Packet::Acknowledgement {}));
        let understood = match header.packet {
            Packet::Batch {} => self.unpack_batch(from, body),
            Packet::Single { message } => {
                self.deliver(from, message, Contents::Here(body));
                Some(())
            }
            Packet::Stripe { offer, offset } => self.land_stripe(from, offer, offset, &body),
            Packet::Beat {} => Some(()),
            Packet::Acknowledgement {} => {
                let now = self.born.elapsed();
                self.peer(from).links[link].pace.acknowledge(now);
                self.stir(from);
                Some(())
            }
            Packet::Parting { link } => {
                self.lose(from, format!("it reports that its link {link:.64} has failed"));
                Some(())
            }
        };
        understood.unwrap_or_else(|| self.lose(from, MALFORMED.into()));
    }

    fn unpack_batch(&mut self, from: Rank, mut body: Vec<u8>) -> Option<()> {
        let mut batch = &body[..];
        while !batch.is_empty() {
            match Record::take(&mut batch)? {
                Record::Whole { message, bytes } if bytes as usize == batch.len() => {
                    body.drain(..body.len() - bytes as usize);
                    self.deliver(from, message, Contents::Here(body));
                    break;
                }
                Record::Whole { message, bytes } => {
                    let datum = batch.split_off(..bytes as usize)?;
                    self.deliver(from, message, Contents::Here(datum.to_vec()));
                }
                Record::Offer { message, offer, bytes, address } => {
                    let bytes = usize::try_from(bytes).ok().filter(|&bytes| bytes > 0)?;
                    self.deliver(
                        from,
                        message,
                        Contents::Offered { peer: from, offer, bytes, address },
                    );
                }
                Record::Answer { offer, wanted } => {
                    let unwanted = self.peer(from).outbox.answer(offer, wanted);
                    unwanted.into_iter().for_each(|freight| self.give_back(freight, true));
                    self.stir(from);
                }
            }
        }
        Some(())
    }

    fn land_stripe(&mut self, from: Rank, offer: u64, offset: u64, stripe: &[u8]) -> Option<()> {
        let landing = &mut self.peer(from).landing;
        let (cargo, missing) = landing.get_mut(&offer)?;
        let room = cargo.room().get_mut(usize::try_from(offset).ok()?..)?;
        room.get_mut(..stripe.len())?.copy_from_slice(stripe);
        *missing = missing.checked_sub(stripe.len())?;
        if *missing == 0 {
            let (cargo, _) = landing.remove(&offer)?;
            self.events.push_back(Event::Complete { cargo, whole: true });
        }
        Some(())
    }

    fn deliver(&mut self, from: Rank, message: Message, contents: Contents) {
        let body = Body(contents);
        self.peer(from).has_spoken = true;
        message.has_body().then(|| self.peer(from).stats.received.add(body.bytes()));
        self.events.push_back(Event::Message(from, message, body));
    }
}
