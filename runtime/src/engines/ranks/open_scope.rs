//! The progress engine's side of one shared scope: it carries out what the scope's exchange decides.

use std::borrow::Cow;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, Weak};

use neardag_comm::protocol::{
    Action, Exchange, Frame, Message, NOTICE_BITS, Outgoing, ScopeId, Ticket, Tickets, Waiting,
    neighbours,
};
use neardag_comm::{Body, Protocol, Rank, TransferBuffer};
use neardag_topology::ZoneId;
use rustc_hash::FxHashMap;

use super::command::Opening;
use super::description::TransferDescription;
use super::in_flight::{Direction, InFlight, ReceiveInFlight, SendBuffer, SendInFlight};
use super::notice::Notice;
use super::receive_buffer::ReceiveBuffer;
use super::resources::Resources;
use super::transfer_task::{IfSpoiled, Operation, Transfer, TransferToken};
use super::{failure, fill};
use crate::kernel::scope_state::ScopeState;
use crate::observers::trace::Activity;
use crate::support::arena::Stable;
use crate::support::error::{Error, ErrorKind, catch};

/// A stall report names this many waiting transfer tasks.
const NAMED_IN_STALL: usize = 8;

/// A transfer task that has been started and not finished.
struct StartedTransfer {
    token: TransferToken,
    /// `None` for a checkpoint or a throttle.
    transfer: Option<Transfer>,
    /// For a send, what is to go; unless the scope has failed.
    send_buffer: Option<SendBuffer>,
}

/// Ranks are numbered within the scope's group here, unless they are called world ranks.
pub(super) struct OpenScope {
    id: ScopeId,
    rank: Rank,
    /// By rank in the group, the rank in the world.
    members: Arc<[Rank]>,
    /// By rank in the world, the rank in the group.
    group_ranks: FxHashMap<Rank, Rank>,
    state: Stable<ScopeState>,
    /// Tells this scope from the others that `state` serves.
    scope_number: u64,
    pub(super) exchange: Exchange<Body, TransferDescription>,
    pending: FxHashMap<Ticket, StartedTransfer>,
    /// How many of the scope's sends and receives the network holds.
    in_flight: usize,
    /// The packed form of each version that an unfinished send has, so that a version is packed once.
    packed: FxHashMap<u128, Weak<Vec<u8>>>,
}

impl OpenScope {
    pub(super) fn new(
        id: ScopeId,
        Opening { rank, members, state, scope_number }: Opening,
    ) -> Self {
        Self {
            id,
            rank,
            group_ranks: members.iter().copied().zip(0..).collect(),
            state,
            scope_number,
            exchange: Exchange::new(rank, Arc::clone(&members)),
            members,
            pending: FxHashMap::default(),
            in_flight: 0,
            packed: FxHashMap::default(),
        }
    }

    fn world_rank(&self, rank: Rank) -> Rank {
        self.members[rank as usize]
    }

    /// `None` if the world's rank is no member of the scope's group.
    pub(super) fn group_rank(&self, world_rank: Rank) -> Option<Rank> {
        self.group_ranks.get(&world_rank).copied()
    }

    /// The world's ranks that are next to this one in the group's tree, and so are this one's to watch.
    pub(super) fn neighbours(&self) -> impl Iterator<Item = Rank> {
        neighbours(self.rank, self.members.len() as u32).map(|peer| self.world_rank(peer))
    }

    /// Fails the scope here, and on every other rank.
    fn fail(&mut self, error: Error) {
        self.exchange.handle_failure(failure::from_error(&error, self.world_rank(self.rank)));
        self.state.failures.fail_scope(self.scope_number, error);
    }

    /// Tells the exchange if the scope has failed, since `Command::Fail` may still be on its way.
    fn notice_failure(&mut self) {
        if let Err(error) = self.state.failures.check() {
            self.fail(error);
        }
    }

    /// Gives the exchange a transfer task that is ready.
    pub(super) fn start(
        &mut self,
        token: TransferToken,
        operation: Operation,
        resources: &mut Resources,
    ) {
        // A send may be ready only because the task that was to write its datum has been skipped.
        self.notice_failure();
        let ticket = token.ticket();
        let mut pending = StartedTransfer { token, transfer: None, send_buffer: None };
        match operation {
            Operation::Checkpoint { last } => self.exchange.handle_checkpoint(ticket, last),
            Operation::Throttle { entries } => self.exchange.handle_throttle(ticket, entries),
            Operation::Receive(transfer) => {
                self.exchange.handle_receive(ticket, (transfer.peer, transfer.count), transfer.tag);
                pending.transfer = Some(transfer);
            }
            Operation::Send(transfer) => {
                pending.send_buffer = self.start_send(ticket, &transfer, resources);
                pending.transfer = Some(transfer);
            }
        }
        self.pending.insert(ticket, pending);
    }

    /// Offers a datum to the exchange. Returns the bytes that are to go, unless the scope has failed.
    fn start_send(
        &mut self,
        ticket: Ticket,
        transfer: &Transfer,
        resources: &mut Resources,
    ) -> Option<SendBuffer> {
        let failures = &self.state.failures;
        let mut tag = transfer.tag;
        let mut version = version_of(transfer);
        let buffer = match transfer.leaves.iter().find_map(|leaf| leaf.spoiled_by()) {
            _ if failures.has_failed() => None,
            None => self.encode(transfer, version),
            Some(_) if transfer.if_spoiled == IfSpoiled::Send => self.encode(transfer, version),
            Some(spoiler) if transfer.if_spoiled == IfSpoiled::FailScope => {
                let fault = "a datum that a failed section spoiled was moved without `recover`";
                let message = format!("{fault}: {}", failures.error(spoiler));
                failures.fail(Error::new(ErrorKind::Misuse, message));
                None
            }
            Some(spoiler) => {
                let notice = Notice::of_spoiled(failures, spoiler, ticket);
                if notice.is_none() {
                    // The section is this rank's alone, so the receiver could never be told how it ended.
                    failures.fail(failures.error(spoiler));
                }
                tag ^= NOTICE_BITS;
                // No slot has the address zero, so a notice shares no tree.
                version = ticket.into();
                notice.map(|notice| {
                    SendBuffer::Packed(Arc::new(notice.encode(self.world_rank(self.rank))))
                })
            }
        };
        self.notice_failure();
        let bytes = buffer.as_ref().map_or(0, SendBuffer::bytes);
        let protocol = resources.network.protocol(self.world_rank(transfer.peer), bytes);
        self.exchange.handle_ready(Outgoing {
            ticket,
            destination: (transfer.peer, transfer.count),
            tag,
            version,
            bytes: bytes as u64,
            eager: protocol != Protocol::Rendezvous,
        });
        buffer
    }

    /// The bytes of a send. If packing them panics, the scope fails and the result is `None`.
    fn encode(&mut self, transfer: &Transfer, version: u128) -> Option<SendBuffer> {
        if let Some(packed) = self.packed.get(&version).and_then(Weak::upgrade) {
            return Some(SendBuffer::Packed(packed));
        }
        // SAFETY: S1; the transfer task reads the slot until it is finished, and the writer has run.
        match catch(|| unsafe { (transfer.codec.encode)(transfer.slot) }) {
            Ok(Cow::Borrowed(whole)) => {
                Some(SendBuffer::InPlace { whole, region: transfer.region.clone() })
            }
            Ok(Cow::Owned(packed)) => {
                let packed = Arc::new(packed);
                // Entries outlive their sends, and are swept once most of them must be dead.
                if self.packed.len() > 2 * self.pending.len() + 16 {
                    self.packed.retain(|_, packed| packed.strong_count() > 0);
                }
                self.packed.insert(version, Arc::downgrade(&packed));
                Some(SendBuffer::Packed(packed))
            }
            Err(panic) => {
                let cause = format!("packing for {} panicked: {panic}", transfer.description);
                self.fail(Error::new(ErrorKind::Panicked, cause));
                None
            }
        }
    }

    /// Does everything that the exchange has decided.
    pub(super) fn act(&mut self, resources: &mut Resources) {
        while let Some(action) = self.exchange.poll() {
            match action {
                Action::SendFrame { to, frame } => {
                    let message = Message::Scope { id: self.id, frame };
                    resources.network.send(self.world_rank(to), message, None);
                }
                Action::SendData { to, frame, tickets, version } => {
                    let buffer = self.pending[&tickets[0]].send_buffer.clone();
                    let buffer = buffer.expect("only a failed scope has no bytes to send");
                    self.send_data(to, frame, SendInFlight { buffer, tickets, version }, resources);
                }
                Action::Receive { ticket, body, is_notice, relays } => {
                    self.receive(ticket, body, is_notice, relays, resources);
                }
                Action::Decline(body) => resources.network.decline(body),
                Action::Done(ticket) => self.finish(ticket, None, resources),
                Action::Fail(cause) => {
                    self.state.failures.fail_scope(self.scope_number, failure::to_error(cause));
                }
            }
        }
    }

    /// Counts memory that the network is about to be given.
    fn put_in_flight(&mut self, direction: Direction, resources: &Resources) -> InFlight {
        self.in_flight += 1;
        InFlight { scope: self.id, started_at: resources.trace_time(), direction }
    }

    fn send_data(&mut self, to: Rank, frame: Frame, send: SendInFlight, resources: &mut Resources) {
        resources.data_sends += 1;
        let in_flight = self.put_in_flight(Direction::Send(send), resources);
        let message = Message::Scope { id: self.id, frame };
        resources.network.send(self.world_rank(to), message, Some(in_flight));
    }

    fn pending_receive(&self, ticket: Ticket) -> &Transfer {
        self.pending[&ticket].transfer.as_ref().expect("the ticket is a receive's")
    }

    /// Starts to bring the body of a message into a new buffer.
    fn receive(
        &mut self,
        ticket: Ticket,
        body: Body,
        is_notice: bool,
        relays: Vec<(Rank, Frame)>,
        resources: &mut Resources,
    ) {
        let transfer = self.pending_receive(ticket);
        let zone = resources.receive_zone(&transfer.nearby);
        let bytes = body.bytes();
        let fits = if is_notice { Ok(()) } else { self.check_size(transfer, bytes) };
        let buffer = fits.and_then(|()| {
            if transfer.is_kept {
                ReceiveBuffer::uncached(&resources.services.team.zones, zone, bytes)
            } else {
                resources.receive_buffer(zone, bytes)
            }
        });
        match buffer {
            Ok(buffer) => {
                let receive = ReceiveInFlight {
                    buffer,
                    zone,
                    ticket,
                    is_notice,
                    relays,
                    holder: body.holder(),
                };
                let in_flight = self.put_in_flight(Direction::Receive(receive), resources);
                resources.network.fetch(body, in_flight);
            }
            Err(error) => {
                resources.network.decline(body);
                self.fail(error);
                self.finish(ticket, None, resources);
            }
        }
    }

    /// Refuses a slice whose sender has given it another length than this rank has.
    fn check_size(&self, transfer: &Transfer, bytes: usize) -> Result<(), Error> {
        let expected = transfer.slot.bytes();
        if transfer.codec.value_bytes.is_none() || expected == bytes as u64 {
            return Ok(());
        }
        let own = self.world_rank(self.rank);
        let peer = self.world_rank(transfer.peer);
        let cause = format!(
            "rank {own} has {}, of {expected} bytes, but rank {peer} sent {bytes}",
            transfer.description
        );
        Err(Error::new(ErrorKind::Mismatch, cause))
    }

    /// The network has let go of a send or a receive. Unless that `is_whole`, its peer was lost.
    pub(super) fn complete(&mut self, done: InFlight, is_whole: bool, resources: &mut Resources) {
        self.in_flight -= 1;
        if let Some(tracer) = &resources.tracer {
            tracer.span(Activity::Transfer(done.bytes() as u64), None, done.started_at);
        }
        match done.direction {
            Direction::Send(send) => self.complete_send(send, resources),
            Direction::Receive(receive) => self.complete_receive(receive, is_whole, resources),
        }
    }

    fn complete_send(&mut self, send: SendInFlight, resources: &mut Resources) {
        // The bytes may be the datum's own, which the next writer is about to change.
        drop(send.buffer);
        if let Some(version) = send.version {
            self.exchange.handle_sent(version);
        }
        for ticket in send.tickets {
            self.finish(ticket, None, resources);
        }
    }

    fn complete_receive(
        &mut self,
        ReceiveInFlight { buffer, zone, ticket, is_notice, relays, holder }: ReceiveInFlight,
        is_whole: bool,
        resources: &mut Resources,
    ) {
        let buffer = Arc::new(buffer);
        let filled = if is_whole {
            for (to, frame) in relays {
                let buffer = SendBuffer::Relayed(Arc::clone(&buffer));
                let relay = SendInFlight { buffer, tickets: Tickets::new(), version: None };
                self.send_data(to, frame, relay, resources);
            }
            let transfer = self.pending_receive(ticket);
            if is_notice {
                let failures = &self.state.failures;
                Notice::decode(&buffer)
                    .map(|notice| transfer.slot.set_spoiled_by(Some(notice.enter(failures))))
                    .ok_or_else(|| {
                        Error::new(ErrorKind::Mismatch, "a rank sent a malformed notice")
                    })
            } else {
                // SAFETY: S1; the transfer task writes the slot. Only replicas are relayed, and a
                // replica is never written.
                unsafe { fill::from_buffer(&self.state, transfer.codec, transfer.slot, buffer) }
            }
        } else {
            let transfer = self.pending_receive(ticket);
            let peer = holder.unwrap_or(self.world_rank(transfer.peer));
            let cause =
                format!("rank {peer} was lost while it sent data for {}", transfer.description);
            Err(Error::of_rank(ErrorKind::Rank, peer as usize, cause))
        };
        if let Err(error) = filled {
            self.fail(error);
        }
        self.finish(ticket, Some(zone), resources);
    }

    /// Finishes a transfer task. For a receive, `arrival_zone` is where the datum now is.
    fn finish(&mut self, ticket: Ticket, arrival_zone: Option<ZoneId>, resources: &mut Resources) {
        let StartedTransfer { token, transfer, send_buffer } =
            self.pending.remove(&ticket).expect("a ticket is done once");
        // The bytes may be the datum's own, which the next writer is about to change.
        drop(send_buffer);
        if transfer.is_none() {
            // Whoever waits for an agreement may look at the statistics next.
            resources.publish();
        }
        resources.finish(token, arrival_zone);
    }

    /// All the scope's tasks but its last checkpoint have finished.
    pub(super) fn handle_drained(&mut self) {
        self.notice_failure();
        self.exchange.handle_drained();
    }

    /// Whether only a message can give the scope anything to do: no data are on their way, and the
    /// submitter, the workers and the other executors all wait.
    pub(super) fn is_idle(&self, resources: &Resources) -> bool {
        let team = &resources.services.team;
        self.in_flight == 0
            && team.machine.sleep.is_everyone_parked()
            && self.state.is_waiter_parked()
            && team.outside.is_empty()
            && team.dispatcher.are_others_idle(resources.mailbox)
    }

    /// A count that grows as the scope's tasks finish.
    pub(super) fn tasks_finished(&self) -> u64 {
        self.state.returns.count()
    }

    /// What waits for which rank, oldest first. The list is empty if nothing waits for another rank.
    pub(super) fn describe_waits(&self) -> Vec<String> {
        let mut waits: Vec<_> = self.exchange.waiting().collect();
        waits.sort_by_cached_key(|&(ticket, _)| ticket);
        let named = waits.iter().take(NAMED_IN_STALL);
        let mut lines: Vec<_> =
            named.map(|&(ticket, waiting)| self.describe_wait(ticket, waiting)).collect();
        if waits.len() > NAMED_IN_STALL {
            lines.push(format!("and {} more", waits.len() - NAMED_IN_STALL));
        }
        lines
    }

    fn describe_wait(&self, ticket: Ticket, waiting: Waiting) -> String {
        let transfer = self.pending[&ticket].transfer.as_ref();
        let task = transfer.map(|transfer| transfer.description.to_string()).unwrap_or_default();
        match waiting {
            Waiting::ToReceive(peer) => {
                format!("{task}, waits for that from rank {}", self.world_rank(peer))
            }
            Waiting::ToSend(peer) => {
                format!("{task}, has not been submitted on rank {}", self.world_rank(peer))
            }
            Waiting::ToAgree(peer) => {
                format!("a result or the scope's end waits for rank {}", self.world_rank(peer))
            }
        }
    }
}

/// A number that two ready sends share only if they carry the same bytes.
///
/// The slot's address is enough to tell versions apart: a write waits for the sends before it, so two
/// versions in one slot are never ready at once. A move and a replica differ by their tags, and so do
/// not share a broadcast's tree.
fn version_of(transfer: &Transfer) -> u128 {
    let contents = match &transfer.region {
        Some(sized) => BuildHasherDefault::<DefaultHasher>::new().hash_one(sized.region),
        None => transfer.tag.into(),
    };
    (transfer.slot.address() as u128) << 64 | u128::from(contents)
}
