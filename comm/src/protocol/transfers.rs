//! Brings each send and its receive together, whichever comes first.
//!
//! The transfers between two ranks are numbered in submission order, and a receiver tells the sender
//! how many it has submitted. A datum leaves once it is ready and its receive has been submitted. A
//! small one may leave before that, within a credit that the receiver's count gives back.
//!
//! A version that several ranks are waiting for goes along a binomial tree. Only ranks whose receives
//! have been submitted are in the tree, since a late rank would hold up all below it, and they might
//! be what it is waiting for.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem;

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::message::ProtocolViolation;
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
}

/// What a datum of this size counts for against the credit.
fn credit_for(bytes: u64) -> u64 {
    bytes.saturating_add(ENVELOPE_BYTES)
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
    /// How many receives from the peer this rank has submitted.
    posted: u64,
    receives: FxHashMap<u64, PostedReceive>,
    /// The data that have come ahead of their receives.
    early: FxHashMap<u64, Incoming<B>>,
    /// The credit that the peer has used for `early`.
    early_bytes: u64,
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
    /// The versions that the next flush is to look at.
    dirty: BTreeSet<u128>,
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

impl<B> Transfers<B> {
    pub(super) fn new(rank: Rank) -> Self {
        Self {
            rank,
            peers: FxHashMap::default(),
            versions: FxHashMap::default(),
            dirty: BTreeSet::new(),
        }
    }

    fn peer(&mut self, peer: Rank) -> &mut Peer<B> {
        self.peers.entry(peer).or_insert_with(|| Peer {
            its_posted: 0,
            held: BTreeMap::new(),
            sent_early: BTreeMap::new(),
            credit_used: 0,
            posted: 0,
            receives: FxHashMap::default(),
            early: FxHashMap::default(),
            early_bytes: 0,
        })
    }

    /// How many receives from `peer` this rank has submitted.
    pub(super) fn posted(&mut self, peer: Rank) -> u64 {
        self.peer(peer).posted
    }

    /// A send's datum is ready.
    pub(super) fn ready(&mut self, send: Outgoing, actions: &mut VecDeque<Action<B>>) {
        let (to, count) = send.destination;
        let cost = credit_for(send.bytes);
        let peer = self.peer(to);
        if count < peer.its_posted {
            self.enqueue(send);
        } else if send.eager && send.bytes <= EAGER_BYTES && peer.credit_used + cost <= EARLY_BYTES
        {
            peer.credit_used += cost;
            peer.sent_early.insert(count, cost);
            let (to, frame) = frame_for(self.rank, send.tag, &[send.destination]);
            actions.push_back(Action::SendData {
                to,
                frame,
                tickets: smallvec![send.ticket],
                version: None,
            });
        } else {
            peer.held.insert(count, send);
        }
    }

    /// Leaves a send whose receive has been submitted for the next flush.
    fn enqueue(&mut self, send: Outgoing) {
        self.versions.entry(send.version).or_default().waiting.push(send);
        self.dirty.insert(send.version);
    }

    /// A peer has submitted `posted` receives.
    pub(super) fn hear(&mut self, from: Rank, posted: u64) {
        let peer = self.peer(from);
        // Frames may overtake each other, so the count can be an old one.
        peer.its_posted = peer.its_posted.max(posted);
        let still_early = peer.sent_early.split_off(&posted);
        let repaid = mem::replace(&mut peer.sent_early, still_early);
        peer.credit_used -= repaid.into_values().sum::<u64>();
        let still_held = peer.held.split_off(&posted);
        for send in mem::replace(&mut peer.held, still_held).into_values() {
            self.enqueue(send);
        }
    }

    /// One send of the version `key` is complete.
    pub(super) fn sent(&mut self, key: u128) {
        // After a failure, the version has been forgotten.
        if let Some(version) = self.versions.get_mut(&key) {
            version.in_flight -= 1;
        }
        self.dirty.insert(key);
    }

    /// Sends off whatever has collected.
    pub(super) fn flush(&mut self, actions: &mut VecDeque<Action<B>>) {
        while let Some(key) = self.dirty.pop_first() {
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

    /// A receive has been submitted. Those from one peer must come in the order of their numbers.
    pub(super) fn post(
        &mut self,
        (from, count): TransferId,
        ticket: Ticket,
        tag: u32,
        actions: &mut VecDeque<Action<B>>,
    ) {
        let peer = self.peer(from);
        peer.posted = count + 1;
        peer.receives.insert(count, PostedReceive { ticket, tag });
        if let Some(datum) = peer.early.remove(&count) {
            peer.early_bytes -= credit_for(datum.bytes);
            let verdict = self.arrive((from, count), datum, &[], actions);
            debug_assert!(verdict.is_ok(), "a datum whose receive waits breaks no rule");
        }
    }

    /// A datum has come, to be passed on to the destinations `beyond`.
    pub(super) fn arrive(
        &mut self,
        (origin, count): TransferId,
        datum: Incoming<B>,
        beyond: &[TransferId],
        actions: &mut VecDeque<Action<B>>,
    ) -> Result<(), ProtocolViolation> {
        let peer = self.peer(origin);
        let cost = credit_for(datum.bytes);
        // A tree has only ranks whose receives have been submitted.
        let may_be_early =
            beyond.is_empty() && peer.early_bytes.saturating_add(cost) <= EARLY_BYTES;
        let verdict = match peer.receives.get(&count) {
            Some(&PostedReceive { ticket, tag })
                if [0, NOTICE_BITS].contains(&(tag ^ datum.tag)) =>
            {
                peer.receives.remove(&count);
                let relays =
                    subtrees(beyond).map(|subtree| frame_for(origin, datum.tag, subtree)).collect();
                let is_notice = tag != datum.tag;
                actions.push_back(Action::Receive { ticket, body: datum.body, is_notice, relays });
                return Ok(());
            }
            // The ranks disagree on what this transfer is, and the audit is about to say where.
            Some(_) => Ok(()),
            None if count < peer.posted || peer.early.contains_key(&count) => {
                Err(ProtocolViolation::Duplicate)
            }
            None if may_be_early => {
                peer.early_bytes += cost;
                peer.early.insert(count, datum);
                return Ok(());
            }
            None => Err(ProtocolViolation::BeyondCredit),
        };
        actions.push_back(Action::Decline(datum.body));
        verdict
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
        for (_, version) in self.versions.drain() {
            actions.extend(version.waiting.iter().map(|send| Action::Done(send.ticket)));
        }
        for (_, peer) in self.peers.drain() {
            actions.extend(peer.early.into_values().map(|datum| Action::Decline(datum.body)));
        }
    }
}
