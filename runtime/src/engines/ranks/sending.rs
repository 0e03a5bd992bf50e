//! Takes a send from its start to its end: finds its bytes, offers them to the exchange, and finishes its task.

use std::borrow::Cow;
use std::sync::Arc;

use neardag_comm::Protocol;
use neardag_comm::protocol::{NOTICE_BITS, Outgoing, Region, Ticket, Tickets, mix};

use super::copy_job::{self, CopyJob};
use super::fill::SMALL_BYTES;
use super::in_flight::{SendBuffer, SendInFlight};
use super::notice::Notice;
use super::open_scope::{OpenScope, Packed};
use super::operation::{IfSpoiled, Operation, Transfer};
use super::region::SizedRegion;
use super::resources::Resources;
use crate::kernel::failure::FailureId;
use crate::support::error::{Error, ErrorKind};

/// What a send carries.
#[derive(Clone, Copy, PartialEq)]
enum Contents {
    Datum,
    Notice,
    /// The datum, which a device has. Its bytes are found only when it leaves.
    OnDevice,
}

/// Begins a send whose task is ready.
pub(super) fn start(scope: &mut OpenScope, ticket: Ticket, resources: &mut Resources) {
    let transfer = scope.started.get(ticket).transfer();
    // A send may be ready only because the task that was to write its datum has been skipped.
    if scope.state.failures.has_failed() {
        return offer(scope, ticket, None, Contents::Datum, resources);
    }
    if transfer.if_spoiled != IfSpoiled::Send
        && let Some(spoiler) = transfer.leaves().iter().find_map(|leaf| leaf.spoiled_by())
    {
        let notice = notice_of(scope, ticket, spoiler);
        return offer(scope, ticket, notice, Contents::Notice, resources);
    }
    if transfer.may_be_direct
        && resources.direct.as_ref().is_some_and(|paths| paths.devices.has_newer(transfer.slot))
    {
        return offer(scope, ticket, None, Contents::OnDevice, resources);
    }
    resources.services.team.zones.page_in(|| transfer.slot.extent(), false);
    let region = transfer.region.as_deref().copied();
    let is_scattered = region.is_some_and(|sized| {
        let peer = scope.world_rank(transfer.peer);
        sized.bytes() >= SMALL_BYTES
            && resources.network.packs(peer, sized.bytes(), sized.region.runs)
    });
    if transfer.codec.plain.is_none() || is_scattered {
        return pack(scope, ticket, resources);
    }
    // SAFETY: S1; the transfer task reads the slot until it is finished, and the writer has run.
    if let Some(whole) = unsafe { transfer.codec.with_gaps(transfer.slot) } {
        if region.map_or(whole.bytes(), SizedRegion::bytes) >= SMALL_BYTES {
            return pack(scope, ticket, resources);
        }
        // SAFETY: S1, as above.
        let packed = Arc::new(unsafe { copy_job::pack(transfer.codec, transfer.slot, region) });
        return offer(scope, ticket, Some(SendBuffer::Packed(packed)), Contents::Datum, resources);
    }
    // SAFETY: S1, as above.
    let Cow::Borrowed(whole) = (unsafe { (transfer.codec.encode)(transfer.slot) }) else {
        unreachable!("a plain datum is its own bytes")
    };
    offer(scope, ticket, Some(SendBuffer::in_place(whole, region)), Contents::Datum, resources);
}

/// The bytes of a send that was offered as on a device, and is now leaving.
#[cold]
pub(super) fn find_now(transfer: &Transfer, resources: &Resources) -> SendBuffer {
    assert!(transfer.may_be_direct, "only a failed scope has no bytes to send");
    let devices = &resources.direct.as_ref().expect("a direct send has its path").devices;
    // SAFETY: the transfer task reads the slot until its buffer has been dropped, and may be direct only
    // after `prepare_send`. S1 likewise; and with no newer replica, nothing writes the host's bytes.
    unsafe {
        match devices.lend(transfer.slot) {
            Some(lent) => SendBuffer::OnDevice(lent),
            None => match (transfer.codec.encode)(transfer.slot) {
                Cow::Borrowed(whole) => SendBuffer::in_place(whole, None),
                Cow::Owned(packed) => SendBuffer::Packed(Arc::new(packed)),
            },
        }
    }
}

/// What goes in place of a spoiled datum. If nothing can, the scope fails.
#[cold]
fn notice_of(scope: &OpenScope, ticket: Ticket, spoiler: FailureId) -> Option<SendBuffer> {
    let started = scope.started.get(ticket);
    let failures = &scope.state.failures;
    if started.transfer().if_spoiled == IfSpoiled::FailScope {
        let fault = "a datum that a failed section spoiled was moved without `recover`";
        let message = format!("{fault}: {}", failures.error(spoiler));
        failures.fail(Error::new(ErrorKind::Misuse, message));
        return None;
    }
    let Some(notice) = Notice::of_spoiled(failures, spoiler, started.token.serial()) else {
        // The section is this rank's alone, so the receiver could never be told how it ended.
        failures.fail(failures.error(spoiler));
        return None;
    };
    Some(SendBuffer::Packed(Arc::new(notice.encode(scope.world_rank(scope.rank)))))
}

/// Has a send's datum packed, unless another send of that version has seen to it.
fn pack(scope: &mut OpenScope, ticket: Ticket, resources: &mut Resources) {
    let transfer = scope.started.get(ticket).transfer();
    let version = version_of(transfer);
    match scope.packed.get_mut(&version) {
        Some(Packed::Awaited(tickets)) => return tickets.push(ticket),
        Some(Packed::Made(bytes)) => {
            if let Some(bytes) = bytes.upgrade() {
                let buffer = Some(SendBuffer::Packed(bytes));
                return offer(scope, ticket, buffer, Contents::Datum, resources);
            }
        }
        None => {}
    }
    // Entries outlive their sends, and are swept once most of them must be dead.
    if scope.packed.len() > 2 * scope.started.len() + 16 {
        scope.packed.retain(
            |_, packed| !matches!(packed, Packed::Made(bytes) if bytes.strong_count() == 0),
        );
    }
    scope.packed.insert(version, Packed::Awaited(Tickets::from_slice(&[ticket])));
    let region = transfer.region.as_deref().copied();
    // SAFETY: S1; the transfer task reads the slot, and the exchange, which could end it, has yet to hear of it.
    let job = unsafe { CopyJob::pack(scope.id, transfer.codec, transfer.slot, region, version) };
    scope.in_flight += 1;
    resources.queue_copy(job);
}

/// A copy job has packed a version. The error is the message of its panic.
pub(super) fn packed(
    scope: &mut OpenScope,
    version: u128,
    bytes: Result<Vec<u8>, String>,
    resources: &mut Resources,
) {
    scope.in_flight -= 1;
    let Some(Packed::Awaited(tickets)) = scope.packed.remove(&version) else {
        unreachable!("a version is packed for some send")
    };
    let bytes = bytes.map(Arc::new);
    match &bytes {
        Ok(bytes) => _ = scope.packed.insert(version, Packed::Made(Arc::downgrade(bytes))),
        Err(panic) => {
            let description = &scope.started.get(tickets[0]).transfer().description;
            let cause = format!("packing for {description} panicked: {panic}");
            scope.fail(Error::new(ErrorKind::Panicked, cause));
        }
    }
    for ticket in tickets {
        let buffer = bytes.as_ref().ok().cloned().map(SendBuffer::Packed);
        offer(scope, ticket, buffer, Contents::Datum, resources);
    }
}

/// Gives the exchange a send whose bytes are known. There are none if the scope has failed, or a device has them.
#[inline]
fn offer(
    scope: &mut OpenScope,
    ticket: Ticket,
    buffer: Option<SendBuffer>,
    contents: Contents,
    resources: &mut Resources,
) {
    scope.notice_failure();
    let started = scope.started.get_mut(ticket);
    let bytes = match &buffer {
        Some(buffer) => buffer.bytes(),
        None if contents == Contents::OnDevice => started.transfer().slot.bytes() as usize,
        None => 0,
    };
    started.send_buffer = buffer;
    started.bytes = bytes;
    let transfer = started.transfer();
    let destination = (transfer.peer, started.count);
    let (tag, version) = match contents {
        Contents::Datum => (transfer.tag, version_of(transfer)),
        // A peer that needs the host's bytes must not be in this send's tree.
        Contents::OnDevice => (transfer.tag, version_of(transfer) ^ 1 << 64),
        // No slot has the address zero, so a notice shares no tree.
        Contents::Notice => (transfer.tag ^ NOTICE_BITS, ticket.into()),
    };
    if let Operation::HandIn(_) = started.token.operation() {
        return scope.exchange.handle_total(ticket, destination, tag);
    }
    let protocol = resources.network.protocol(scope.members.in_world(transfer.peer), bytes);
    let eager = protocol != Protocol::Rendezvous;
    let bytes = bytes as u64;
    scope.exchange.handle_ready(Outgoing { ticket, destination, tag, version, bytes, eager });
}

/// The network has let go of a send.
pub(super) fn complete(scope: &mut OpenScope, send: SendInFlight, resources: &mut Resources) {
    // The bytes may be the datum's own, which the next writer is about to change.
    drop(send.buffer);
    if let Some(version) = send.version {
        scope.exchange.handle_sent(version);
    }
    for &ticket in &send.tickets {
        scope.finish(ticket, None, resources);
    }
}

/// A number that two ready sends share only if they carry the same bytes.
///
/// The slot's address is enough to tell versions apart: a write waits for the sends before it, so two
/// versions in one slot are never ready at once. A move and a replica differ by their tags, and so do
/// not share a broadcast's tree.
fn version_of(transfer: &Transfer) -> u128 {
    let mut contents = u64::from(transfer.tag);
    if let Some(Region { start, len, runs, stride }) =
        transfer.region.as_ref().map(|sized| sized.region)
    {
        contents =
            [start, len, runs, stride].into_iter().fold(contents, |hash, n| mix(hash, n as u64));
    }
    (transfer.slot.address() as u128) << 64 | u128::from(contents)
}
