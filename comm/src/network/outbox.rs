//! What waits to go to one peer, and in which packets. An outbox does no I/O.
#![forbid(unsafe_code)]

use std::collections::VecDeque;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::body::{BufferPool, PacketBody, SendBuffer};
use super::lease::SendLease;
use super::packet::{BatchItem, Packet, RemoteAddress};
use crate::protocol::Message;
use crate::wire::Wire;
use crate::{Protocol, Thresholds, TransferBuffer};

/// With its header, a stripe fits even UCX's default TCP segment, and so needs no reassembly.
pub(super) const STRIPE_BYTES: usize = 56 << 10;
/// A larger datum than this is striped even on a single TCP link. UCX tells nothing of a datum until
/// all has come, and heartbeats wait behind it, so on a slow link it would pass for silence.
const HUGE_BYTES: usize = 8 << 20;
/// About what a record takes beside its datum.
const RECORD_BYTES: usize = 48;

/// How the data that go by rendezvous travel.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum RendezvousMode {
    /// In one packet, by UCX's own rendezvous.
    Whole,
    /// In stripes, which several links can share.
    Striped,
    /// In stripes beyond [`HUGE_BYTES`], and otherwise whole.
    StripedIfHuge,
    /// The peer reads the data out of our memory.
    Pulled,
}

/// How a datum has been queued.
pub(super) struct Queued<B> {
    pub(super) protocol: Protocol,
    /// The caller's buffer, if its bytes have been copied so that it is free already.
    pub(super) copied: Option<B>,
}

/// An offered datum that the peer has asked for in stripes.
struct StripedSend<B> {
    offer: u64,
    send: Rc<SendBuffer<B>>,
    bytes_sent: usize,
}

pub(super) struct Outbox<B> {
    pub(super) thresholds: Thresholds,
    mode: RendezvousMode,
    /// The records that have collected since the last batch was sealed.
    batch: Vec<u8>,
    /// How many batches UCX has not finished with. More records collect meanwhile.
    batches_in_flight: usize,
    ready: VecDeque<(Packet, PacketBody<B>)>,
    /// How many offers have been made, which numbers them.
    offers_made: u64,
    /// Tells a peer that pulls whether `offered` still holds its data. It is declared first, so that
    /// dropping the outbox revokes the lease before it frees those data.
    lease: SendLease,
    /// By offer, the data for which the peer has not answered yet.
    offered: FxHashMap<u64, Rc<SendBuffer<B>>>,
    striped: VecDeque<StripedSend<B>>,
}

impl<B: TransferBuffer> Outbox<B> {
    pub(super) fn new(thresholds: Thresholds, mode: RendezvousMode) -> Self {
        Self {
            thresholds,
            mode,
            batch: Vec::new(),
            batches_in_flight: 0,
            ready: VecDeque::new(),
            offers_made: 0,
            lease: SendLease::new(),
            offered: FxHashMap::default(),
            striped: VecDeque::new(),
        }
    }

    /// Adds a record to the batch, with the bytes of the `datum` that it announces. Returns the size
    /// of both.
    pub(super) fn record(
        &mut self,
        record: &BatchItem,
        datum: Option<&B>,
        pool: &mut BufferPool,
    ) -> usize {
        let bytes = if let BatchItem::Whole { bytes, .. } = record { *bytes as usize } else { 0 };
        if self.batch.len().saturating_add(bytes + RECORD_BYTES) > self.thresholds.merge_bytes {
            self.seal();
        }
        if self.batch.capacity() == 0 {
            self.batch = pool.take();
        }
        let before = self.batch.len();
        record.put(&mut self.batch);
        if let Some(datum) = datum {
            datum.pack(&mut self.batch);
        }
        self.batch.len() - before
    }

    /// Makes a packet of the records that have collected.
    fn seal(&mut self) {
        if !self.batch.is_empty() {
            let batch = PacketBody::Batch(std::mem::take(&mut self.batch));
            self.ready.push_back((Packet::Batch {}, batch));
        }
    }

    /// Queues a message with the datum in `buffer`, whose size is `bytes`.
    pub(super) fn push(
        &mut self,
        message: Message,
        buffer: B,
        bytes: usize,
        pool: &mut BufferPool,
    ) -> Queued<B> {
        if buffer.on_device().is_some() {
            // Only UCX can read a device's memory, so the datum is neither copied, striped nor pulled.
            let send = PacketBody::Send(Box::new(SendBuffer { buffer, packed: None }));
            self.ready.push_back((Packet::FromDevice { message }, send));
            return Queued { protocol: Protocol::Rendezvous, copied: None };
        }
        let protocol = self.thresholds.choose(bytes);
        if protocol == Protocol::Copy
            && let Ok(bytes) = u32::try_from(bytes)
        {
            self.record(&BatchItem::Whole { message, bytes }, Some(&buffer), pool);
            return Queued { protocol, copied: Some(buffer) };
        }
        let mut send = SendBuffer { buffer, packed: None };
        if self.thresholds.packs(bytes, send.buffer.segments()) {
            send.buffer.pack(send.packed.insert(pool.take()));
        }
        let goes_whole = match self.mode {
            RendezvousMode::Whole => true,
            RendezvousMode::StripedIfHuge => bytes <= HUGE_BYTES,
            RendezvousMode::Striped | RendezvousMode::Pulled => false,
        };
        if protocol == Protocol::Rendezvous && !goes_whole {
            self.offer(message, Rc::new(send), pool);
        } else {
            self.ready.push_back((Packet::Single { message }, PacketBody::Send(Box::new(send))));
        }
        Queued { protocol, copied: None }
    }

    /// Queues a message alone, and keeps its datum until the peer answers.
    fn offer(&mut self, message: Message, send: Rc<SendBuffer<B>>, pool: &mut BufferPool) {
        debug_assert_eq!(send.segments(), 1, "data that go by rendezvous have been packed");
        let datum = send.segment(0);
        let bytes = datum.len() as u64;
        let address = if self.mode == RendezvousMode::Pulled {
            RemoteAddress {
                datum: datum.as_ptr().expose_provenance() as u64,
                lease: self.lease.word().as_ptr().expose_provenance() as u64,
            }
        } else {
            RemoteAddress::NONE
        };
        self.offers_made += 1;
        let offer = self.offers_made;
        self.offered.insert(offer, send);
        self.record(&BatchItem::Offer { message, offer, bytes, address }, None, pool);
    }

    /// The peer has answered an offer. The datum comes back unless its stripes are `wanted`.
    pub(super) fn answer(&mut self, offer: u64, wanted: bool) -> Option<SendBuffer<B>> {
        let send = self.offered.remove(&offer)?;
        if !wanted {
            return Rc::into_inner(send);
        }
        // A peer that could pull asks for stripes only if its kernel refuses, as it would again.
        if self.mode == RendezvousMode::Pulled {
            self.mode = RendezvousMode::Whole;
        }
        self.striped.push_back(StripedSend { offer, send, bytes_sent: 0 });
        None
    }

    /// About the size of the packet that [`pop`](Self::pop) would give, if there is one.
    pub(super) fn peek(&mut self) -> Option<usize> {
        // Records merge while an earlier batch is in flight. With several links, another link may be
        // free for them meanwhile.
        if self.ready.is_empty()
            && (self.batches_in_flight == 0 || self.mode == RendezvousMode::Striped)
        {
            self.seal();
        }
        match self.ready.front() {
            Some((_, body)) => Some(body.bytes()),
            None if self.striped.is_empty() => None,
            None => Some(STRIPE_BYTES),
        }
    }

    /// The next packet. Stripes come last, so that they hold up nothing small.
    pub(super) fn pop(&mut self) -> Option<(Packet, PacketBody<B>)> {
        if let Some((packet, body)) = self.ready.pop_front() {
            if let PacketBody::Batch(_) = body {
                self.batches_in_flight += 1;
            }
            return Some((packet, body));
        }
        let StripedSend { offer, send, bytes_sent: start } = self.striped.pop_front()?;
        let bytes = send.segment(0).len();
        let end = bytes.min(start + STRIPE_BYTES);
        if end < bytes {
            self.striped.push_front(StripedSend { offer, send: Rc::clone(&send), bytes_sent: end });
        }
        Some((Packet::Stripe { offer, offset: start as u64 }, PacketBody::Stripe(send, start..end)))
    }

    /// UCX has finished with a batch that [`pop`](Self::pop) gave.
    pub(super) fn batch_has_left(&mut self) {
        self.batches_in_flight -= 1;
    }

    /// Whether nothing waits to leave. Offers that wait for an answer do not count.
    pub(super) fn is_empty(&self) -> bool {
        self.batch.is_empty() && self.ready.is_empty() && self.striped.is_empty()
    }

    /// Gives up, for good, everything that has not left. Returns the caller's buffers.
    pub(super) fn clear(&mut self) -> Vec<PacketBody<B>> {
        // The peer may be pulling from `offered` even now; see `lease`.
        self.lease.revoke();
        self.batch.clear();
        let ready = self.ready.drain(..).map(|(_, body)| body).filter(PacketBody::is_borrowed);
        // Stripes in flight may share a datum, so it goes back as one more, empty, stripe.
        let offered = self.offered.drain().map(|(_, send)| PacketBody::Stripe(send, 0..0));
        let striped = self.striped.drain(..).map(|striped| PacketBody::Stripe(striped.send, 0..0));
        ready.chain(offered).chain(striped).collect()
    }
}
