//! The courier's side of one open scope: it carries out what the exchange decides.

use std::borrow::Cow;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, Weak};
use std::time::Instant;

use neardag_comm::protocol::{
    Action, Exchange, Frame, Message, Outgoing, ScopeId, Ticket, Tickets, Waiting, neighbours,
};
use neardag_comm::{Body, Cargo, Network, Protocol, Rank};
use neardag_topology::ZoneId;
use rustc_hash::FxHashMap;

use super::deed::{self, Deed};
use super::errand::{Activations, Underway};
use super::load::{Bytes, Load, Way};
use super::mailbox::{Purpose, Transfer};
use super::pool::Pool;
use super::{ReceiveNear, landing};
use crate::arena::Stable;
use crate::error::catch;
use crate::scope::shared::Shared;
use crate::trace::Activity;
use crate::{Error, ErrorKind};

/// A stall report names this many of what is waiting.
const NAMED_IN_STALL: usize = 8;

/// What every session uses.
pub(super) struct Office {
    pub(super) core: Stable<crate::core::Core>,
    pub(super) network: Network<Load>,
    /// After the network, which is to go first (Q1).
    pub(super) pool: Pool,
    pub(super) activations: Activations,
    pub(super) data_sent: u64,
    pub(super) receive_near: ReceiveNear,
    pub(super) card: Option<ZoneId>,
    pub(super) mailbox: Arc<super::mailbox::Mailbox>,
}

impl Office {
    pub(super) fn publish(&mut self) {
        *crate::sync::lock(&self.mailbox.peers) = self.network.stats();
        self.network
            .take_warnings()
            .into_iter()
            .for_each(|warning| self.core.warnings.add(warning));
    }
}

struct Pending {
    errand: Underway,
    transfer: Option<Transfer>,
    bytes: Option<Bytes>,
}

pub(super) struct Session {
    id: ScopeId,
    rank: Rank,
    pub(super) members: Arc<[Rank]>,
    /// By rank in the world, the rank in the group.
    pub(super) places: FxHashMap<Rank, Rank>,
    state: Stable<Shared>,
    number: u64,
    pub(super) exchange: Exchange<Body, Deed>,
    pending: FxHashMap<Ticket, Pending>,
    /// How many loads the network holds.
    loads: usize,
    /// The packed form of each version that an unfinished send has, so that it is packed once.
    packed: FxHashMap<u128, Weak<Vec<u8>>>,
    /// How many tasks had finished when that was last seen to change, and whether that was reported.
    pub(super) progress: (u64, Instant, bool),
}

impl Session {
    pub(super) fn new(
        id: ScopeId,
        rank: Rank,
        members: Arc<[Rank]>,
        state: Stable<Shared>,
        number: u64,
    ) -> Self {
        let (exchange, places) =
            (Exchange::new(rank, Arc::clone(&members)), members.iter().copied().zip(0..).collect());
        let (pending, packed, progress) =
            (FxHashMap::default(), FxHashMap::default(), (0, Instant::now(), false));
        Self {
            id,
            rank,
            members,
            places,
            state,
            number,
            exchange,
            pending,
            loads: 0,
            packed,
            progress,
        }
    }

    /// Whether a rank of the world is a neighbour in the group's tree, and so ours to watch.
    pub(super) fn is_beside(&self, rank: Rank) -> bool {
        neighbours(self.rank, self.members.len() as u32)
            .any(|peer| self.members[peer as usize] == rank)
    }

    fn fail(&mut self, error: Error) {
        self.exchange.handle_failure(deed::failure_of(&error, self.members[self.rank as usize]));
        self.state.failures.fail_scope(self.number, error);
    }

    fn now(&self) -> u64 {
        self.state.core.tracer.as_ref().map_or(0, |tracer| tracer.now())
    }

    pub(super) fn start(&mut self, errand: Underway, purpose: Purpose, office: &mut Office) {
        // A send may be ready only because the task that was to write its datum has been skipped.
        self.state.failures.check().unwrap_or_else(|error| self.fail(error));
        let (ticket, mut pending) =
            (errand.ticket(), Pending { errand, transfer: None, bytes: None });
        match purpose {
            Purpose::Checkpoint { last } => self.exchange.handle_checkpoint(ticket, last),
            Purpose::Throttle { entries } => self.exchange.handle_throttle(ticket, entries),
            Purpose::Receive(transfer) => {
                self.exchange.handle_receive(ticket, transfer.stop, transfer.tag);
                pending.transfer = Some(transfer);
            }
            Purpose::Send(transfer) => {
                // Two versions in one slot are never ready at once, since a write waits for the sends.
                // A move and a replica differ by their tags, and so do not share a tree.
                let hasher = BuildHasherDefault::<DefaultHasher>::new();
                let region = transfer
                    .slice
                    .as_ref()
                    .map_or(transfer.tag.into(), |slice| hasher.hash_one(slice.0));
                let version = (transfer.slot.address() as u128) << 64 | u128::from(region);
                // Its receiver could not tell that it is spoiled, as sections stay on one rank.
                let failures = &self.state.failures;
                transfer
                    .slot
                    .spoiled_by()
                    .inspect(|&spoiler| failures.fail(failures.error(spoiler)));
                pending.bytes = (!self.state.failures.has_failed())
                    .then(|| self.bytes_of(&transfer, version))
                    .flatten();
                self.state.failures.check().unwrap_or_else(|error| self.fail(error));
                let bytes = pending.bytes.as_ref().map_or(0, Bytes::len);
                let protocol =
                    office.network.protocol(self.members[transfer.stop.0 as usize], bytes);
                self.exchange.handle_ready(Outgoing {
                    ticket,
                    destination: transfer.stop,
                    tag: transfer.tag,
                    version,
                    bytes: bytes as u64,
                    eager: protocol != Protocol::Rendezvous,
                });
                pending.transfer = Some(transfer);
            }
        }
        self.pending.insert(ticket, pending);
    }

    /// `None` if the scope has failed of it.
    fn bytes_of(&mut self, transfer: &Transfer, version: u128) -> Option<Bytes> {
        if let Some(packed) = self.packed.get(&version).and_then(Weak::upgrade) {
            return Some(Bytes::Packed(packed));
        }
        // SAFETY: S1; the errand reads the slot until it is finished, and its writer has run.
        let pack = || unsafe { (transfer.codec.bytes)(transfer.slot) };
        match catch(pack) {
            Ok(Cow::Borrowed(lent)) => Some(Bytes::Lent(lent, transfer.slice.clone())),
            Ok(Cow::Owned(packed)) => {
                let packed = Arc::new(packed);
                if self.packed.len() > 2 * self.pending.len() + 16 {
                    self.packed.retain(|_, packed| packed.strong_count() > 0);
                }
                self.packed.insert(version, Arc::downgrade(&packed));
                Some(Bytes::Packed(packed))
            }
            Err(panic) => {
                self.fail(Error::new(
                    ErrorKind::Panicked,
                    format!("packing for {} panicked: {panic}", transfer.deed),
                ));
                None
            }
        }
    }

    fn send(&mut self, office: &mut Office, to: Rank, frame: Frame, way: Option<Way>) {
        self.loads += usize::from(way.is_some());
        office.data_sent += u64::from(way.is_some());
        let load = way.map(|way| Load { scope: self.id, start: self.now(), way });
        office.network.send(self.members[to as usize], Message::Scope { id: self.id, frame }, load);
    }

    fn finish(&mut self, ticket: Ticket, zone: Option<ZoneId>, office: &mut Office) {
        let Pending { errand, bytes, transfer } =
            self.pending.remove(&ticket).expect("a ticket is done once");
        drop(bytes);
        if transfer.is_none() {
            // Whoever waits for an agreement may look at the statistics next.
            office.publish();
        }
        errand.finish(zone, &mut office.activations);
    }

    /// Does everything that the exchange has decided.
    pub(super) fn act(&mut self, office: &mut Office) {
        while let Some(action) = self.exchange.poll() {
            match action {
                Action::SendFrame { to, frame } => self.send(office, to, frame, None),
                Action::SendData { to, frame, tickets, version } => {
                    let bytes = self.pending[&tickets[0]]
                        .bytes
                        .clone()
                        .expect("only a failed scope has none");
                    self.send(office, to, frame, Some(Way::Out { bytes, tickets, version }));
                }
                Action::Receive { ticket, body, relays } => self.land(ticket, body, relays, office),
                Action::Decline(body) => office.network.decline(body),
                Action::Done(ticket) => self.finish(ticket, None, office),
                Action::Fail(failure) => {
                    self.state.failures.fail_scope(self.number, deed::error_of(failure))
                }
            }
        }
    }

    fn land(
        &mut self,
        ticket: Ticket,
        body: Body,
        relays: Vec<(Rank, Frame)>,
        office: &mut Office,
    ) {
        let (core, transfer) =
            (self.state.core, self.pending[&ticket].transfer.as_ref().expect("it is a receive"));
        let zone = landing::zone_for(&core, office.receive_near, office.card, &transfer.beside);
        let (expected, bytes) = (transfer.slot.bytes(), body.bytes());
        let buffer = if transfer.codec.value_bytes.is_some() && expected != bytes as u64 {
            let [own, peer] = [self.rank, transfer.stop.0].map(|rank| self.members[rank as usize]);
            let cause = format!(
                "rank {own} has {}, of {expected} bytes, but rank {peer} sent {bytes}",
                transfer.deed
            );
            Err(Error::new(ErrorKind::Mismatch, cause))
        } else {
            office.pool.take(&core, &mut office.network, zone, bytes)
        };
        match buffer {
            Ok(buffer) => {
                self.loads += 1;
                let way = Way::In { buffer, zone, ticket, relays, holder: body.holder() };
                office.network.fetch(body, Load { scope: self.id, start: self.now(), way });
            }
            Err(error) => {
                office.network.decline(body);
                self.fail(error);
                self.finish(ticket, None, office);
            }
        }
    }

    /// The network has let go of a load.
    pub(super) fn complete(&mut self, load: Load, whole: bool, office: &mut Office) {
        self.loads -= 1;
        if let Some(tracer) = &self.state.core.tracer {
            tracer.span(Activity::Transfer(load.bytes() as u64), None, load.start);
        }
        match load.way {
            Way::Out { bytes, tickets, version } => {
                drop(bytes);
                version.inspect(|&version| self.exchange.handle_sent(version));
                tickets.into_iter().for_each(|ticket| self.finish(ticket, None, office));
            }
            Way::In { buffer, zone, ticket, relays, holder } => {
                let buffer = Arc::new(buffer);
                for (to, frame) in relays.into_iter().filter(|_| whole) {
                    let bytes = Bytes::Arrived(Arc::clone(&buffer));
                    self.send(
                        office,
                        to,
                        frame,
                        Some(Way::Out { bytes, tickets: Tickets::new(), version: None }),
                    );
                }
                let transfer = self.pending[&ticket].transfer.as_ref().expect("it is a receive");
                let filled = if whole {
                    // SAFETY: S1; the errand writes the slot. Only replicas are passed on, and
                    // those are never written.
                    unsafe { landing::fill(&self.state, transfer.codec, transfer.slot, buffer) }
                } else {
                    let peer = holder.unwrap_or(self.members[transfer.stop.0 as usize]);
                    Err(Error::of_rank(
                        ErrorKind::Rank,
                        peer as usize,
                        format!("rank {peer} was lost while it sent data for {}", transfer.deed),
                    ))
                };
                filled.unwrap_or_else(|error| self.fail(error));
                self.finish(ticket, Some(zone), office);
            }
        }
    }

    /// A task may have failed without the alarm having got here yet.
    pub(super) fn drained(&mut self) {
        self.state.failures.check().unwrap_or_else(|error| self.fail(error));
        self.exchange.handle_drained();
    }

    /// Whether the submitter, every worker and the device sleep, and no data are on their way.
    pub(super) fn is_idle(&self) -> bool {
        self.loads == 0
            && self.state.core.sleep.is_everyone_parked()
            && self.state.is_waiter_parked()
            && self.state.core.device.as_ref().is_none_or(|device| device.is_idle())
    }

    pub(super) fn tasks_finished(&self) -> u64 {
        self.state.returns.count()
    }

    /// What waits for which rank, oldest first; empty if nothing waits for another.
    pub(super) fn stall_lines(&self) -> Vec<String> {
        let mut waiting: Vec<_> = self.exchange.waiting().collect();
        waiting.sort_by_cached_key(|&(ticket, _)| ticket);
        let line = |&(ticket, waiting): &(Ticket, Waiting)| {
            let deed = self.pending[&ticket]
                .transfer
                .as_ref()
                .map(|transfer| transfer.deed.to_string())
                .unwrap_or_default();
            match waiting {
                Waiting::ToReceive(peer) => {
                    format!("{deed}, waits for that from rank {}", self.members[peer as usize])
                }
                Waiting::ToSend(peer) => format!(
                    "{deed}, has not been submitted on rank {}",
                    self.members[peer as usize]
                ),
                Waiting::ToAgree(peer) => format!(
                    "a result or the scope's end waits for rank {}",
                    self.members[peer as usize]
                ),
            }
        };
        let more = waiting
            .len()
            .checked_sub(NAMED_IN_STALL + 1)
            .map(|more| format!("and {} more", more + 1));
        waiting.iter().take(NAMED_IN_STALL).map(line).chain(more).collect()
    }
}
