//! Brings each send and its receive together, whichever comes first.
//!
//! The transfers between two ranks are numbered in submission order, and a receiver tells the sender
//! how many it has submitted. A datum leaves once it is ready and its receive has been submitted. A
//! small one may leave before that, within a credit that the receiver's count gives back.
//!
//! A replay's receives reuse their buffers, and so start late and out of order. The count then covers
//! those that have started without a gap, and a *promise* adds some beyond, whose data the receiver keeps
//! until they start. So it need not tell of each one.
//!
//! A version that several ranks are waiting for goes along a binomial tree. Only ranks whose receives
//! have been submitted are in the tree, since a late rank would hold up all below it, and they might
//! be what it is waiting for.

use std::collections::{BTreeMap, VecDeque};
use std::mem;

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::message::ProtocolViolation;
use super::posted::{Posted, Promise};
use super::tree::FAN_OUT;
use super::{Action, Frame, Ticket, TransferId, Waiting};
use crate::Rank;

/// Data up to this size may leave early. Not tuned.
pub const EAGER_BYTES: u64 = 16 << 10;
/// The most that one rank sends to another in a scope ahead of its receives.
pub const EARLY_BYTES: u64 = 256 << 10;
/// What a message counts for against the credit, beside its bytes.
const ENVELOPE_BYTES: u64 = 128;
/// The most further destinations that a message names, so that any transport's header holds them.
const MOST_BEYOND: usize = 127;
/// While a version has this many sends in flight, further receivers collect to form a tree.
const MOST_IN_FLIGHT: usize = 2;
/// A few data up to this size leave with no thought of a tree, as copying one takes less than a hop.
const TINY_BYTES: u64 = 1 << 10;

/// A transfer carries a *notice* in place of its datum if its tag is the receive's with these bits flipped.
pub const NOTICE_BITS: u32 = 0x9e37_79b9;

/// A send whose datum is ready.
#[derive(Clone, Copy, Debug)]
pub struct Outgoing {
    /// What to report as done.
    pub ticket: Ticket,
    /// The rank that the datum goes to, and the transfer's number.
    pub destination: TransferId,
    /// A hash of what is transferred.
    pub tag: u32,
    /// Equal for unfinished sends of the same bytes, and for no others.
    pub version: u128,
    /// The datum's size.
    pub bytes: u64,
    /// Whether the bytes travel with their message. If not, they would wait for their receive anyway.
    pub eager: bool,
}

/// A datum that has come.
pub(super) struct Incoming<B> {
    /// The sender's hash of what is transferred.
    pub(super) tag: u32,
    pub(super) body: B,
    pub(super) bytes: u64,
    /// The destinations to pass the datum on to.
    pub(super) beyond: Vec<TransferId>,
}

/// What a datum of this size counts for against the credit.
fn credit_for(bytes: u64) -> u64 {
    bytes.saturating_add(ENVELOPE_BYTES)
}

/// Takes out the values of the transfers before the one numbered `end`.
fn take_below<V>(map: &mut BTreeMap<u64, V>, end: u64) -> impl Iterator<Item = V> {
    std::iter::from_fn(move || Some(map.first_entry().filter(|first| *first.key() < end)?.remove()))
}

/// A receive that has been submitted, and waits for its datum.
#[derive(Clone, Copy)]
struct PostedReceive {
    ticket: Ticket,
    tag: u32,
}

/// The transfers with one peer. Each map is by the transfer's number.
struct Peer<B> {
    /// How many receives from this rank the peer is known to have submitted.
    its_posted: u64,
    /// The sends that wait for the peer to submit their receives.
    held: BTreeMap<u64, Outgoing>,
    /// The credit that each send has used by leaving ahead of its receive.
    sent_early: BTreeMap<u64, u64>,
    /// The sum of `sent_early`.
    credit_used: u64,
    posted: Posted,
    receives: FxHashMap<u64, PostedReceive>,
    /// The data that have come ahead of their receives.
    early: FxHashMap<u64, Incoming<B>>,
    /// The credit that the peer has used for each of those that it has not been told to send.
    on_credit: BTreeMap<u64, u64>,
    /// The sum of `on_credit`.
    early_bytes: u64,
}

impl<B> Peer<B> {
    /// Gives a datum to its receive.
    fn meet(
        &mut self,
        (origin, count): TransferId,
        receive @ PostedReceive { ticket, tag }: PostedReceive,
        datum: Incoming<B>,
        actions: &mut VecDeque<Action<B>>,
    ) {
        if ![0, NOTICE_BITS].contains(&(tag ^ datum.tag)) {
            // The ranks disagree on what this transfer is, and the audit is about to say where.
            self.receives.insert(count, receive);
            return actions.push_back(Action::Decline(datum.body));
        }
        let mut relays = Vec::new();
        for subtree in subtrees(&datum.beyond) {
            relays.push(frame_for(origin, datum.tag, subtree));
        }
        let is_notice = tag != datum.tag;
        actions.push_back(Action::Receive { ticket, body: datum.body, is_notice, relays });
    }
}

/// The sends of one version of a datum.
#[derive(Default)]
struct Version {
    /// The sends whose receives have been submitted, and that have not left.
    waiting: SmallVec<[Outgoing; 1]>,
    in_flight: usize,
}

pub(super) struct Transfers<B> {
    rank: Rank,
    peers: FxHashMap<Rank, Peer<B>>,
    versions: FxHashMap<u128, Version>,
    /// The sends that have become free to leave since the last flush.
    fresh: Vec<Outgoing>,
    /// The versions that the next flush is to look at.
    dirty: Vec<u128>,
}

/// Cuts destinations into the subtrees of a binomial tree, largest first, each led by its first.
fn subtrees<T>(mut rest: &[T]) -> impl Iterator<Item = &[T]> {
    std::iter::from_fn(move || {
        let size = if rest.len() <= MOST_IN_FLIGHT {
            1
        } else {
            rest.len().div_ceil(2).min(MOST_BEYOND + 1)
        };
        rest.split_off(..size)
    })
}

/// The rank that leads a subtree, and the frame that takes a datum to it.
fn frame_for(origin: Rank, tag: u32, subtree: &[TransferId]) -> (Rank, Frame) {
    let (to, count) = subtree[0];
    (to, Frame::Data { origin, count, tag, beyond: subtree[1..].to_vec() })
}

/// The action for a send that is in no tree.
fn send_alone<B>(origin: Rank, send: Outgoing) -> Action<B> {
    let (to, count) = send.destination;
    let frame = Frame::Data { origin, count, tag: send.tag, beyond: Vec::new() };
    Action::SendData { to, frame, tickets: smallvec![send.ticket], version: None }
}

impl<B> Transfers<B> {
    pub(super) fn new(rank: Rank) -> Self {
        Self {
            rank,
            peers: FxHashMap::default(),
            versions: FxHashMap::default(),
            fresh: Vec::new(),
            dirty: Vec::new(),
        }
    }

    fn peer(&mut self, peer: Rank) -> &mut Peer<B> {
        self.peers.entry(peer).or_insert_with(|| Peer {
            its_posted: 0,
            held: BTreeMap::new(),
            sent_early: BTreeMap::new(),
            credit_used: 0,
            posted: Posted::default(),
            receives: FxHashMap::default(),
            early: FxHashMap::default(),
            on_credit: BTreeMap::new(),
            early_bytes: 0,
        })
    }

    /// The count that `peer` is now to be told, which gives back its credit for all the transfers before.
    pub(super) fn announce(&mut self, peer: Rank) -> u64 {
        let peer = self.peer(peer);
        let posted = peer.posted.announce();
        peer.early_bytes -= take_below(&mut peer.on_credit, posted).sum::<u64>();
        posted
    }

    /// Returns whether `peer` must be told.
    pub(super) fn promise(&mut self, peer: Rank, promise: Promise) -> bool {
        self.peer(peer).posted.promise(promise)
    }

    /// A send's datum is ready.
    pub(super) fn ready(&mut self, send: Outgoing, actions: &mut VecDeque<Action<B>>) {
        let (to, count) = send.destination;
        let cost = credit_for(send.bytes);
        let peer = self.peer(to);
        if count < peer.its_posted {
            self.fresh.push(send);
        } else if send.eager && send.bytes <= EAGER_BYTES && peer.credit_used + cost <= EARLY_BYTES
        {
            peer.credit_used += cost;
            peer.sent_early.insert(count, cost);
            actions.push_back(send_alone(self.rank, send));
        } else {
            peer.held.insert(count, send);
        }
    }

    /// A peer is ready for the first `posted` transfers.
    pub(super) fn hear(&mut self, from: Rank, posted: u64) {
        let mut fresh = mem::take(&mut self.fresh);
        let peer = self.peer(from);
        // Frames may overtake each other, so the count can be an old one.
        peer.its_posted = peer.its_posted.max(posted);
        peer.credit_used -= take_below(&mut peer.sent_early, posted).sum::<u64>();
        fresh.extend(take_below(&mut peer.held, posted));
        self.fresh = fresh;
    }

    /// One send of the version `key` is complete.
    pub(super) fn sent(&mut self, key: u128) {
        // After a failure, the version has been forgotten.
        if let Some(version) = self.versions.get_mut(&key) {
            version.in_flight -= 1;
        }
        self.dirty.push(key);
    }

    /// Sends off whatever has collected.
    pub(super) fn flush(&mut self, actions: &mut VecDeque<Action<B>>) {
        let is_tiny = |send: &Outgoing| send.bytes <= TINY_BYTES;
        let needs_no_tree = self.fresh.len() <= FAN_OUT + 1 && self.fresh.iter().all(is_tiny);
        for send in self.fresh.drain(..) {
            if needs_no_tree {
                actions.push_back(send_alone(self.rank, send));
            } else {
                self.versions.entry(send.version).or_default().waiting.push(send);
                self.dirty.push(send.version);
            }
        }
        for key in self.dirty.drain(..) {
            let Some(version) = self.versions.get_mut(&key) else { continue };
            if version.in_flight >= MOST_IN_FLIGHT {
                continue;
            }
            let mut leaving = mem::take(&mut version.waiting);
            leaving.sort_by_key(|send| send.destination);
            // A rank that has released a version and needs it again cannot pass it on to itself, so
            // its later sends wait for the next tree.
            let mut last_rank = None;
            leaving.retain(|send| {
                let (rank, _) = send.destination;
                let is_first = last_rank.replace(rank) != Some(rank);
                if !is_first {
                    version.waiting.push(*send);
                }
                is_first
            });
            for subtree in subtrees(&leaving) {
                let destinations: SmallVec<[_; 2]> =
                    subtree.iter().map(|send| send.destination).collect();
                let (to, frame) = frame_for(self.rank, subtree[0].tag, &destinations);
                let tickets = subtree.iter().map(|send| send.ticket).collect();
                actions.push_back(Action::SendData { to, frame, tickets, version: Some(key) });
                version.in_flight += 1;
            }
            if version.in_flight == 0 {
                debug_assert!(version.waiting.is_empty());
                self.versions.remove(&key);
            }
        }
    }

    /// A receive has started. Returns whether its peer must be told.
    pub(super) fn post(
        &mut self,
        (from, count): TransferId,
        ticket: Ticket,
        tag: u32,
        actions: &mut VecDeque<Action<B>>,
    ) -> bool {
        let peer = self.peer(from);
        let receive = PostedReceive { ticket, tag };
        let early = if peer.early.is_empty() { None } else { peer.early.remove(&count) };
        match early {
            Some(datum) => peer.meet((from, count), receive, datum, actions),
            None => _ = peer.receives.insert(count, receive),
        }
        peer.posted.start(count)
    }

    /// A datum has come.
    pub(super) fn arrive(
        &mut self,
        (origin, count): TransferId,
        datum: Incoming<B>,
        actions: &mut VecDeque<Action<B>>,
    ) -> Result<(), ProtocolViolation> {
        let peer = self.peer(origin);
        if let Some(receive) = peer.receives.remove(&count) {
            peer.meet((origin, count), receive, datum, actions);
            return Ok(());
        }
        let cost = credit_for(datum.bytes);
        let violation = if peer.posted.has_started(count) || peer.early.contains_key(&count) {
            ProtocolViolation::Duplicate
        } else if peer.posted.has_announced(count) {
            peer.early.insert(count, datum);
            return Ok(());
        } else if datum.beyond.is_empty() && peer.early_bytes.saturating_add(cost) <= EARLY_BYTES {
            peer.early_bytes += cost;
            peer.on_credit.insert(count, cost);
            peer.early.insert(count, datum);
            return Ok(());
        } else {
            ProtocolViolation::BeyondCredit
        };
        actions.push_back(Action::Decline(datum.body));
        Err(violation)
    }

    /// The sends and receives that wait for a peer.
    pub(super) fn waiting(&self) -> impl Iterator<Item = (Ticket, Waiting)> {
        self.peers.iter().flat_map(|(&rank, peer)| {
            let receives = peer
                .receives
                .values()
                .map(move |receive| (receive.ticket, Waiting::ToReceive(rank)));
            let sends = peer.held.values().map(move |send| (send.ticket, Waiting::ToSend(rank)));
            receives.chain(sends)
        })
    }

    /// Gives up everything that has not been started.
    pub(super) fn cancel(&mut self, actions: &mut VecDeque<Action<B>>) {
        for (ticket, _) in self.waiting() {
            actions.push_back(Action::Done(ticket));
        }
        actions.extend(self.fresh.drain(..).map(|send| Action::Done(send.ticket)));
        for (_, version) in self.versions.drain() {
            actions.extend(version.waiting.iter().map(|send| Action::Done(send.ticket)));
        }
        for (_, peer) in self.peers.drain() {
            actions.extend(peer.early.into_values().map(|datum| Action::Decline(datum.body)));
        }
    }
}
