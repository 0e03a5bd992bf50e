//! What waits to go to one peer, and in which packets. It does no I/O.
#![forbid(unsafe_code)]

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use rustc_hash::FxHashMap;

use super::packet::{Packet, Record};
use super::parcel::{Freight, Parcel, Spares};
use crate::protocol::Message;
use crate::wire::Wire;
use crate::{Cargo, Protocol, Thresholds};

/// With its header, a stripe fits even UCX's default TCP segment, and so needs no reassembly.
pub(super) const STRIPE_BYTES: usize = 56 << 10;
/// UCX tells nothing of a datum until all has come, and beats wait behind it. So on a slow link, a
/// larger one than this would pass for silence.
const HUGE_BYTES: usize = 8 << 20;
/// What an outbox's word holds while its offers stand.
pub(super) const STANDING: u64 = 0x7374_616e_6469_6e67;
/// About what a record takes beside its datum.
const RECORD_BYTES: usize = 48;

/// What becomes of data that go by rendezvous.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Large {
    /// UCX sees to them.
    Whole,
    Striped,
    StripedIfHuge,
    /// The peer reads them out of our memory.
    Pulled,
}

pub(super) struct Outbox<C> {
    pub(super) thresholds: Thresholds,
    large: Large,
    /// The records that have collected since the last batch left.
    batch: Vec<u8>,
    /// How many batches UCX has not finished with. More records collect meanwhile.
    batches_out: usize,
    ready: VecDeque<(Packet, Parcel<C>)>,
    offers_made: u64,
    /// A peer reads this after a datum, in case we have given it up and reused the memory.
    standing: Box<AtomicU64>,
    offered: FxHashMap<u64, Rc<Freight<C>>>,
    /// The offers that were taken up, each with how much of it has left.
    wanted: VecDeque<(u64, Rc<Freight<C>>, usize)>,
}

impl<C: Cargo> Outbox<C> {
    pub(super) fn new(thresholds: Thresholds, large: Large) -> Self {
        let (batch, batches_out, ready, offers_made, offered, wanted) = Default::default();
        let standing = Box::new(STANDING.into());
        Self {
            thresholds,
            large,
            batch,
            batches_out,
            ready,
            offers_made,
            standing,
            offered,
            wanted,
        }
    }

    /// Adds a record, and the cargo that it announces. Returns their size.
    pub(super) fn record(
        &mut self,
        record: &Record,
        cargo: Option<&C>,
        spares: &mut Spares,
    ) -> usize {
        let bytes = if let Record::Whole { bytes, .. } = record { *bytes as usize } else { 0 };
        if self.batch.len().saturating_add(bytes + RECORD_BYTES) > self.thresholds.merge_bytes {
            self.seal();
        }
        if self.batch.capacity() == 0 {
            self.batch = spares.take();
        }
        let before = self.batch.len();
        record.put(&mut self.batch);
        cargo.inspect(|cargo| cargo.pack(&mut self.batch));
        self.batch.len() - before
    }

    fn seal(&mut self) {
        if !self.batch.is_empty() {
            let batch = Parcel::Batch(std::mem::take(&mut self.batch));
            self.ready.push_back((Packet::Batch {}, batch));
        }
    }

    /// Queues a message with a datum of `bytes`. The cargo comes back if it has been copied.
    pub(super) fn push(
        &mut self,
        message: Message,
        cargo: C,
        bytes: usize,
        spares: &mut Spares,
    ) -> (Protocol, Option<C>) {
        let protocol = self.thresholds.choose(bytes);
        if let (Protocol::Copy, Ok(bytes)) = (protocol, u32::try_from(bytes)) {
            self.record(&Record::Whole { message, bytes }, Some(&cargo), spares);
            return (protocol, Some(cargo));
        }
        let packs = self.thresholds.packs(bytes, cargo.segments());
        let packed = packs.then(|| spares.take()).map(|mut packed| {
            cargo.pack(&mut packed);
            packed
        });
        let freight = Freight { cargo, packed };
        let whole =
            self.large == Large::Whole || self.large == Large::StripedIfHuge && bytes <= HUGE_BYTES;
        if protocol == Protocol::Rendezvous && !whole {
            self.offers_made += 1;
            let (offer, bytes, freight) = (self.offers_made, bytes as u64, Rc::new(freight));
            let start = freight.segment(0).as_ptr().expose_provenance() as u64;
            let word = self.standing.as_ptr().expose_provenance() as u64;
            let address = if self.large == Large::Pulled { (start, word) } else { (0, 0) };
            self.offered.insert(offer, freight);
            self.record(&Record::Offer { message, offer, bytes, address }, None, spares);
        } else {
            self.ready.push_back((Packet::Single { message }, Parcel::Out(freight)));
        }
        (protocol, None)
    }

    /// The peer has answered an offer. The freight comes back if it is not wanted.
    pub(super) fn answer(&mut self, offer: u64, wanted: bool) -> Option<Freight<C>> {
        let freight = self.offered.remove(&offer)?;
        if !wanted {
            return Rc::into_inner(freight);
        }
        if self.large == Large::Pulled {
            self.large = Large::Whole;
        }
        self.wanted.push_back((offer, freight, 0));
        None
    }

    /// About the size of the packet that [`pop`](Self::pop) would give, if there is one.
    pub(super) fn peek(&mut self) -> Option<usize> {
        if self.ready.is_empty() && (self.batches_out == 0 || self.large == Large::Striped) {
            self.seal();
        }
        let stripe = || self.wanted.front().map(|_| STRIPE_BYTES);
        self.ready.front().map(|(_, parcel)| parcel.bytes()).or_else(stripe)
    }

    /// The next packet. Stripes come last, so that they hold up nothing small.
    pub(super) fn pop(&mut self) -> Option<(Packet, Parcel<C>)> {
        if let Some(next) = self.ready.pop_front() {
            self.batches_out += usize::from(matches!(next.1, Parcel::Batch(_)));
            return Some(next);
        }
        let (offer, freight, start) = self.wanted.pop_front()?;
        let bytes = freight.segment(0).len();
        let end = bytes.min(start + STRIPE_BYTES);
        if end < bytes {
            self.wanted.push_front((offer, Rc::clone(&freight), end));
        }
        Some((Packet::Stripe { offer, offset: start as u64 }, Parcel::Stripe(freight, start..end)))
    }

    pub(super) fn batch_has_left(&mut self) {
        self.batches_out -= 1;
    }

    pub(super) fn is_empty(&self) -> bool {
        self.batch.is_empty() && self.ready.is_empty() && self.wanted.is_empty()
    }

    /// Gives up everything that has not left.
    pub(super) fn clear(&mut self) -> Vec<Parcel<C>> {
        self.standing.store(0, SeqCst);
        self.batch.clear();
        let ready = self.ready.drain(..).map(|(_, parcel)| parcel).filter(Parcel::is_borrowed);
        let offered = self.offered.drain().map(|(_, freight)| Parcel::Stripe(freight, 0..0));
        let wanted = self.wanted.drain(..).map(|(_, freight, _)| Parcel::Stripe(freight, 0..0));
        ready.chain(offered).chain(wanted).collect()
    }
}
