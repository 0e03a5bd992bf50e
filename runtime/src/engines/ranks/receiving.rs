//! Takes a datum or a total that has come to its slot or its inbox, and passes it on where it is to go further.

use std::sync::Arc;

use neardag_comm::protocol::{Frame, ShareId, Ticket, Tickets};
use neardag_comm::{Body, Rank};
use neardag_topology::ZoneId;

use super::copy_job::{CopyJob, Unpacking};
use super::fill::{self, SMALL_BYTES};
use super::in_flight::{
    Arrival, Direction, Purpose, ReceiveInFlight, SendBuffer, SendInFlight, Total, WaitingPull,
};
use super::notice::Notice;
use super::open_scope::OpenScope;
use super::operation::{Gathering, Operation, Transfer};
use super::receive_buffer::ReceiveBuffer;
use super::resources::Resources;
use super::tracing::CrossingKey;
use crate::graph::direct_space::Room;
use crate::kernel::slot::SlotPtr;
use crate::memory::strided::Strided;
use crate::observers::trace::CrossingKind;
use crate::support::error::{Error, ErrorKind};
use crate::support::sync::lock;

/// A rank with one worker pulls data up to this size under the engine's lock, since it has nobody to do that beside.
const LARGEST_PULLED_AT_ONCE: usize = 4 << 20;

fn is_pulled_at_once(body: &Body, resources: &Resources) -> bool {
    body.is_pulled()
        && body.bytes() <= LARGEST_PULLED_AT_ONCE
        && resources.services.team.size() == 1
}

/// As [`receive_now`], but a pull that nobody else waits for may be put off.
#[inline]
pub(super) fn receive(
    scope: &mut OpenScope,
    arrival: Arrival,
    relays: Vec<(Rank, Frame)>,
    resources: &mut Resources,
) {
    if !is_pulled_at_once(&arrival.body, resources) || !relays.is_empty() {
        return receive_now(scope, arrival, relays, resources);
    }
    scope.in_flight += 1;
    let bytes = arrival.body.bytes();
    resources.read_ahead.add(WaitingPull { scope: scope.id, arrival }, bytes);
}

/// The turn of a pull has come.
pub(super) fn pull(scope: &mut OpenScope, waiting: WaitingPull, resources: &mut Resources) {
    scope.in_flight -= 1;
    receive_now(scope, waiting.arrival, Vec::new(), resources);
}

/// Brings a body to its receive's slot: at once if it is small and has come, and otherwise through a buffer.
fn receive_now(
    scope: &mut OpenScope,
    arrival: Arrival,
    relays: Vec<(Rank, Frame)>,
    resources: &mut Resources,
) {
    let ticket = arrival.ticket;
    let bytes = arrival.body.bytes();
    if resources.tracer.is_some() {
        let started = scope.started.get_mut(ticket);
        started.began_at = resources.trace_time();
        started.bytes = bytes;
    }
    let transfer = scope.started.get(ticket).transfer();
    let zone = resources.receive_zone(&transfer.nearby);
    let fits = if arrival.is_notice { Ok(()) } else { check_size(scope, transfer, bytes) };
    if fits.is_ok()
        && bytes < SMALL_BYTES
        && !arrival.is_notice
        && !transfer.is_final
        && let Some(plain) = &transfer.codec.plain
        && let Some(body) = arrival.body.arrived()
    {
        let write = |room: &mut [u8]| room.copy_from_slice(body);
        // SAFETY: S1; the transfer task writes the slot, which is one for copies.
        let filled = unsafe { fill::with_small(&scope.state, plain, transfer.slot, bytes, write) };
        if !relays.is_empty() {
            relay(scope, relays, &SendBuffer::Packed(Arc::new(body.to_vec())), resources);
        }
        return finish(scope, ticket, filled, zone, resources);
    }
    let may_be_direct = fits.is_ok() && transfer.may_be_direct && arrival.body.is_on_device();
    let room =
        if may_be_direct { room_on_device(scope, transfer, &relays, resources) } else { None };
    let buffer = fits.and_then(|()| {
        // The pages of a new buffer cost nothing unless the host turns out to want the datum.
        if transfer.is_final || room.is_some() {
            ReceiveBuffer::uncached(&resources.services.team.zones, zone, bytes)
        } else {
            resources.receive_buffer(zone, bytes)
        }
    });
    match buffer {
        Ok(buffer) => {
            fetch(scope, arrival, Purpose::Datum { relays }, (buffer, zone), room, resources)
        }
        Err(error) => {
            drop(room);
            resources.network.decline(arrival.body);
            finish(scope, ticket, Err(error), zone, resources);
        }
    }
}

/// Room on a device for a receive, if there is some and the datum can go on from there.
fn room_on_device(
    scope: &OpenScope,
    transfer: &Transfer,
    relays: &[(Rank, Frame)],
    resources: &Resources,
) -> Option<Box<dyn Room>> {
    let paths = resources.direct.as_ref()?;
    if !relays.iter().all(|&(to, _)| paths.reach(&scope.members, to)) {
        return None;
    }
    paths.devices.room_for(transfer.slot)
}

fn gathering_of(scope: &OpenScope, ticket: Ticket) -> Option<&Gathering> {
    match scope.started.find(ticket)?.token.operation() {
        Operation::Gather(gathering) => Some(gathering),
        _ => None,
    }
}

/// Starts to bring the total of a `share`, `from` a rank, into a buffer.
pub(super) fn receive_total(
    scope: &mut OpenScope,
    arrival: Arrival,
    (from, share): (Rank, ShareId),
    resources: &mut Resources,
) {
    let total = Total { from, share, came_at: resources.trace_time() };
    let gathering =
        gathering_of(scope, arrival.ticket).expect("a total comes for a gathering task");
    let zone = resources.receive_zone(&[gathering.nearby]);
    match resources.receive_buffer(zone, arrival.body.bytes()) {
        Ok(buffer) => fetch(scope, arrival, Purpose::Total(total), (buffer, zone), None, resources),
        Err(error) => {
            resources.network.decline(arrival.body);
            scope.fail(error);
        }
    }
}

/// Refuses a slice whose sender has given it another length than this rank has.
#[inline]
fn check_size(scope: &OpenScope, transfer: &Transfer, bytes: usize) -> Result<(), Error> {
    let expected = transfer.slot.bytes();
    if transfer.codec.value_bytes.is_none() || expected == bytes as u64 {
        return Ok(());
    }
    let own = scope.world_rank(scope.rank);
    let peer = scope.world_rank(transfer.peer);
    let cause = format!(
        "rank {own} has {}, of {expected} bytes, but rank {peer} sent {bytes}",
        transfer.description
    );
    Err(Error::new(ErrorKind::Mismatch, cause))
}

fn fetch(
    scope: &mut OpenScope,
    Arrival { ticket, body, is_notice }: Arrival,
    purpose: Purpose,
    (buffer, zone): (ReceiveBuffer, ZoneId),
    room: Option<Box<dyn Room>>,
    resources: &mut Resources,
) {
    let receive =
        ReceiveInFlight { buffer, room, zone, ticket, is_notice, purpose, holder: body.holder() };
    let in_flight = scope.put_in_flight(Direction::Receive(Box::new(receive)));
    let is_at_once = is_pulled_at_once(&body, resources);
    match resources.network.fetch(body, in_flight) {
        Some(pull) if is_at_once => resources.network.finish_pull(pull),
        Some(pull) => resources.queue_copy(CopyJob::pull(pull, zone)),
        None => {}
    }
}

fn relay(
    scope: &mut OpenScope,
    relays: Vec<(Rank, Frame)>,
    buffer: &SendBuffer,
    resources: &mut Resources,
) {
    for (to, frame) in relays {
        let relay = SendInFlight { buffer: buffer.clone(), tickets: Tickets::new(), version: None };
        scope.send_data(to, frame, relay, resources);
    }
}

/// The network has let go of a receive. Unless that `is_whole`, its peer was lost.
pub(super) fn complete(
    scope: &mut OpenScope,
    ReceiveInFlight { buffer, room, zone, ticket, is_notice, purpose, holder }: ReceiveInFlight,
    is_whole: bool,
    resources: &mut Resources,
) {
    let relays = match purpose {
        Purpose::Datum { relays } => relays,
        Purpose::Total(Total { from, share, came_at }) => {
            if let Some((traced, task)) = scope.traced(resources).zip(scope.started.find(ticket)) {
                let key = CrossingKey::Total { from, share };
                traced.enter(task, CrossingKind::Receive, key, from, (came_at, buffer.len()));
            }
            return store_total(scope, ticket, from, is_notice, buffer, is_whole);
        }
    };
    let transfer = scope.started.get(ticket).transfer();
    if !is_whole {
        let lost =
            lost_sender(holder.unwrap_or(scope.world_rank(transfer.peer)), &transfer.description);
        drop(room);
        return finish(scope, ticket, Err(lost), zone, resources);
    }
    let target @ Unpacking { codec, slot, .. } =
        Unpacking { ticket, codec: transfer.codec, slot: transfer.slot, zone };
    let buffer = Arc::new(buffer);
    if let Some(room) = room {
        let plain = codec.plain.as_ref().expect("a slice is plain");
        // SAFETY: S1; the transfer task writes the slot, and may be direct only if the devices expect it.
        // The slot keeps its buffer until it is retired, which frees its replicas first.
        let adopted = unsafe {
            fill::from_buffer(&scope.state, codec, slot, buffer)
                .map(|()| room.adopt(Strided::of_bytes((plain.bytes)(slot)), scope.state))
        };
        let relayed =
            adopted.map(|lent| relay(scope, relays, &SendBuffer::OnDevice(lent), resources));
        return finish(scope, ticket, relayed, zone, resources);
    }
    if !relays.is_empty() {
        // The next version of a small datum is copied over this one, so a relay cannot share it.
        let relayed = if buffer.len() < SMALL_BYTES {
            SendBuffer::Packed(Arc::new(buffer.to_vec()))
        } else {
            SendBuffer::Relayed(Arc::clone(&buffer))
        };
        relay(scope, relays, &relayed, resources);
    }
    if is_notice {
        let spoiled = spoil(scope, slot, &buffer);
        finish(scope, ticket, spoiled, zone, resources);
    } else if codec.plain.is_some() {
        // SAFETY: S1; the transfer task writes the slot. Only replicas are relayed, and a replica is never written.
        let filled = unsafe { fill::from_buffer(&scope.state, codec, slot, buffer) };
        finish(scope, ticket, filled, zone, resources);
    } else {
        scope.in_flight += 1;
        // SAFETY: S1; the transfer task writes the slot, and only the job's result finishes it.
        resources.queue_copy(unsafe { CopyJob::unpack(scope.id, scope.state, target, buffer) });
    }
}

fn store_total(
    scope: &mut OpenScope,
    ticket: Ticket,
    from: Rank,
    is_notice: bool,
    buffer: ReceiveBuffer,
    is_whole: bool,
) {
    // A failure may have ended the task while its totals were on their way.
    let Some(gathering) = gathering_of(scope, ticket) else { return };
    let stored = if !is_whole {
        Err(lost_sender(scope.world_rank(from), &gathering.description))
    } else if is_notice {
        spoil(scope, gathering.slot, &buffer)
    } else {
        lock(&gathering.inbox).push((from, buffer));
        Ok(())
    };
    match stored {
        Ok(()) => scope.exchange.handle_stored(ticket),
        Err(error) => scope.fail(error),
    }
}

fn lost_sender(world_rank: Rank, description: &dyn std::fmt::Display) -> Error {
    let cause = format!("rank {world_rank} was lost while it sent data for {description}");
    Error::of_rank(ErrorKind::Rank, world_rank as usize, cause)
}

/// Spoils a slot with the failure in a `notice`.
fn spoil(scope: &OpenScope, slot: SlotPtr, notice: &[u8]) -> Result<(), Error> {
    let malformed = || Error::new(ErrorKind::Mismatch, "a rank sent a malformed notice");
    slot.set_spoiled_by(Some(
        Notice::decode(notice).ok_or_else(malformed)?.enter(&scope.state.failures),
    ));
    Ok(())
}

/// Finishes a receive, whose datum is now on `zone` if it has been `filled`.
#[inline]
pub(super) fn finish(
    scope: &mut OpenScope,
    ticket: Ticket,
    filled: Result<(), Error>,
    zone: ZoneId,
    resources: &mut Resources,
) {
    if let Err(error) = filled {
        scope.fail(error);
    }
    scope.finish(ticket, Some(zone), resources);
}
