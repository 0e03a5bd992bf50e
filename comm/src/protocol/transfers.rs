//! Brings each send and its receive together, whichever comes first.
//!
//! The transfers between two ranks are numbered in submission order, and a receiver tells the sender
//! how many it has submitted. A datum leaves once it is ready and its receive has been submitted. A
//! small one may leave before that, within a credit that the same number gives back.
//!
//! A version that several ranks are waiting for goes along a binomial tree. Only ranks whose receives
//! have been submitted are in it, since a late one would hold up all below it, and they might be
//! what it is waiting for.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::{Action, Frame, Stop, Ticket};
use crate::Rank;

/// Data up to this size may leave early. Not tuned.
pub const EAGER_BYTES: u64 = 16 << 10;
/// The most that one rank sends to another in a scope ahead of its receives.
pub const EARLY_BYTES: u64 = 256 << 10;
/// What a message counts for, beside its bytes.
const ENVELOPE_BYTES: u64 = 128;
/// The most stops that a message names, so that any transport's header holds them.
const MOST_BEYOND: usize = 127;
/// While a version is on this many ways, further receivers collect to form a tree.
const MOST_WAYS: usize = 2;

/// A send whose datum is ready.
#[derive(Clone, Copy, Debug)]
pub struct Outgoing {
    /// What to report as done.
    pub ticket: Ticket,
    /// Where it goes, and its number.
    pub stop: Stop,
    /// A hash of what it is.
    pub tag: u32,
    /// Equal for unfinished sends of the same bytes, and for no others.
    pub version: u128,
    /// Their number.
    pub bytes: u64,
    /// Whether they travel with their message. If not, they would wait for their receive anyway.
    pub eager: bool,
}

struct Peer<B> {
    /// How many receives it has submitted; the sends that wait for more; and those that did not.
    its_posted: u64,
    held: BTreeMap<u64, Outgoing>,
    sent_early: BTreeMap<u64, u64>,
    credit_used: u64,
    /// How many receives we have submitted; those that wait; and the data that came before theirs.
    posted: u64,
    receives: FxHashMap<u64, (Ticket, u32)>,
    early: FxHashMap<u64, (u32, B, u64)>,
    early_bytes: u64,
}

#[derive(Default)]
struct Version {
    waiting: SmallVec<[Outgoing; 1]>,
    ways: usize,
}

pub(super) struct Transfers<B> {
    rank: Rank,
    peers: FxHashMap<Rank, Peer<B>>,
    versions: FxHashMap<u128, Version>,
    /// The versions that may be able to leave.
    stirred: BTreeSet<u128>,
}

/// Cuts stops into the subtrees of a binomial tree, largest first, each led by its first.
fn subtrees<T>(mut stops: &[T]) -> impl Iterator<Item = &[T]> {
    std::iter::from_fn(move || {
        let size =
            if stops.len() <= MOST_WAYS { 1 } else { stops.len().div_ceil(2).min(MOST_BEYOND + 1) };
        stops.split_off(..size)
    })
}

fn data(origin: Rank, tag: u32, subtree: &[Stop]) -> (Rank, Frame) {
    (subtree[0].0, Frame::Data { origin, count: subtree[0].1, tag, beyond: subtree[1..].to_vec() })
}

impl<B> Transfers<B> {
    pub(super) fn new(rank: Rank) -> Self {
        Self {
            rank,
            peers: FxHashMap::default(),
            versions: FxHashMap::default(),
            stirred: BTreeSet::new(),
        }
    }

    fn peer(&mut self, peer: Rank) -> &mut Peer<B> {
        self.peers.entry(peer).or_insert_with(|| {
            let (held, sent_early, receives, early) = Default::default();
            Peer {
                its_posted: 0,
                held,
                sent_early,
                credit_used: 0,
                posted: 0,
                receives,
                early,
                early_bytes: 0,
            }
        })
    }

    pub(super) fn posted(&mut self, peer: Rank) -> u64 {
        self.peer(peer).posted
    }

    pub(super) fn ready(&mut self, send: Outgoing, actions: &mut VecDeque<Action<B>>) {
        let ((to, count), origin, cost) = (send.stop, self.rank, send.bytes + ENVELOPE_BYTES);
        let peer = self.peer(to);
        if count < peer.its_posted {
            self.enlist(send);
        } else if send.eager && send.bytes <= EAGER_BYTES && peer.credit_used + cost <= EARLY_BYTES
        {
            peer.credit_used += cost;
            peer.sent_early.insert(count, cost);
            let frame = data(origin, send.tag, &[send.stop]).1;
            actions.push_back(Action::Transmit {
                to,
                frame,
                tickets: smallvec![send.ticket],
                version: None,
            });
        } else {
            peer.held.insert(count, send);
        }
    }

    fn enlist(&mut self, send: Outgoing) {
        self.versions.entry(send.version).or_default().waiting.push(send);
        self.stirred.insert(send.version);
    }

    /// A peer has submitted `posted` receives.
    pub(super) fn hear(&mut self, from: Rank, posted: u64) {
        let peer = self.peer(from);
        peer.its_posted = peer.its_posted.max(posted);
        let (unposted, still_early) =
            (peer.held.split_off(&posted), peer.sent_early.split_off(&posted));
        peer.credit_used -=
            std::mem::replace(&mut peer.sent_early, still_early).into_values().sum::<u64>();
        std::mem::replace(&mut peer.held, unposted)
            .into_values()
            .for_each(|send| self.enlist(send));
    }

    pub(super) fn sent(&mut self, version: u128) {
        self.versions.entry(version).and_modify(|version| version.ways -= 1);
        self.stirred.insert(version);
    }

    /// Sends off whatever has collected.
    pub(super) fn flush(&mut self, actions: &mut VecDeque<Action<B>>) {
        while let Some(key) = self.stirred.pop_first() {
            let Some(version) =
                self.versions.get_mut(&key).filter(|version| version.ways < MOST_WAYS)
            else {
                continue;
            };
            let mut waiting = std::mem::take(&mut version.waiting);
            waiting.sort_by_key(|send| send.stop);
            // A rank that has released a version and needs it again cannot pass it on to itself.
            waiting.dedup_by(|later, first| {
                (later.stop.0 == first.stop.0).then(|| version.waiting.push(*later)).is_some()
            });
            for subtree in subtrees(&waiting) {
                let stops: SmallVec<[_; 2]> = subtree.iter().map(|send| send.stop).collect();
                let (to, frame) = data(self.rank, subtree[0].tag, &stops);
                let tickets = subtree.iter().map(|send| send.ticket).collect();
                actions.push_back(Action::Transmit { to, frame, tickets, version: Some(key) });
                version.ways += 1;
            }
            if version.ways == 0 {
                self.versions.remove(&key);
            }
        }
    }

    /// Receives from one peer must come in the order of their numbers.
    pub(super) fn post(
        &mut self,
        (from, count): Stop,
        ticket: Ticket,
        tag: u32,
        actions: &mut VecDeque<Action<B>>,
    ) {
        let peer = self.peer(from);
        peer.posted = count + 1;
        peer.receives.insert(count, (ticket, tag));
        if let Some((tag, body, cost)) = peer.early.remove(&count) {
            peer.early_bytes -= cost;
            _ = self.arrive((from, count), tag, &[], (body, 0), actions);
        }
    }

    /// An error says how the sender broke the protocol.
    pub(super) fn arrive(
        &mut self,
        (origin, count): Stop,
        tag: u32,
        beyond: &[Stop],
        (body, bytes): (B, u64),
        actions: &mut VecDeque<Action<B>>,
    ) -> Result<(), &'static str> {
        let (peer, cost) = (self.peer(origin), bytes.saturating_add(ENVELOPE_BYTES));
        let may_be_early =
            beyond.is_empty() && peer.early_bytes.saturating_add(cost) <= EARLY_BYTES;
        let verdict = match peer.receives.get(&count) {
            Some(&(ticket, expected)) if expected == tag => {
                peer.receives.remove(&count);
                let relays = subtrees(beyond).map(|subtree| data(origin, tag, subtree)).collect();
                actions.push_back(Action::Land { ticket, body, relays });
                return Ok(());
            }
            // The ranks disagree on what this transfer is, and the audit is about to say where.
            Some(_) => Ok(()),
            None if count < peer.posted || peer.early.contains_key(&count) => {
                Err("sent a datum twice")
            }
            None if may_be_early => {
                peer.early_bytes += cost;
                peer.early.insert(count, (tag, body, cost));
                return Ok(());
            }
            None => Err("sent data beyond its credit"),
        };
        actions.push_back(Action::Decline(body));
        verdict
    }

    /// The sends and receives that wait for a peer, each with the peer and whether it is a send.
    pub(super) fn waiting(&self) -> impl Iterator<Item = (Ticket, Rank, bool)> {
        self.peers.iter().flat_map(|(&rank, peer)| {
            let sends = peer.held.values().map(move |send| (send.ticket, rank, true));
            peer.receives.values().map(move |&(ticket, _)| (ticket, rank, false)).chain(sends)
        })
    }

    /// Gives up everything that has not been started.
    pub(super) fn cancel(&mut self, actions: &mut VecDeque<Action<B>>) {
        let enlisted =
            self.versions.values().flat_map(|version| &version.waiting).map(|send| send.ticket);
        actions.extend(self.waiting().map(|(ticket, ..)| ticket).chain(enlisted).map(Action::Done));
        let early =
            std::mem::take(&mut self.peers).into_values().flat_map(|peer| peer.early.into_values());
        actions.extend(early.map(|(_, body, _)| Action::Decline(body)));
        self.versions.clear();
    }
}
