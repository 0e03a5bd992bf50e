//! Fills a slot with bytes that have arrived or are copied, and chooses the zone for those bytes.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use neardag_schedulers::internal::{Place, PlacementState};
use neardag_schedulers::{Costs, SMALLEST_LOCATED_BYTES};
use neardag_topology::ZoneId;

use super::codec::{Codec, Decoded, PlainCodec};
use super::options::ReceiveNear;
use super::receive_buffer::ReceiveBuffer;
use super::region::SizedRegion;
use crate::kernel::scope_state::ScopeState;
use crate::kernel::slot::SlotPtr;
use crate::memory::strided::Strided;
use crate::support::error::{Error, ErrorKind, catch};
use crate::workers::team::Team;

/// A plain datum below this size lives on the heap. It is too small for its zone to matter, and its next
/// version is copied over it.
pub(super) const SMALL_BYTES: usize = SMALLEST_LOCATED_BYTES as usize;

/// A datum that a new buffer would best be near, and how much that matters.
#[derive(Clone, Copy)]
pub(super) struct NearbyDatum {
    slot: SlotPtr,
    weight: u64,
}

impl NearbyDatum {
    /// One of the data of the task that will use the buffer.
    pub(super) fn of_task(slot: SlotPtr, writes: bool) -> Self {
        Self { slot, weight: Costs::weight(slot.bytes(), writes) }
    }

    /// The only datum that matters, so that any weight will do.
    pub(super) fn alone(slot: SlotPtr) -> Self {
        Self { slot, weight: 1 }
    }
}

/// The zone for a buffer whose consumer also uses the `nearby` data.
pub(super) fn choose_zone(
    team: &Team,
    rule: ReceiveNear,
    nic_zone: Option<ZoneId>,
    nearby: &[NearbyDatum],
) -> ZoneId {
    if !team.zones.are_several() {
        return ZoneId(0);
    }
    match rule {
        ReceiveNear::Zone(zone) => zone,
        ReceiveNear::Nic => nic_zone.unwrap_or(team.zones.dealer.in_use()[0]),
        ReceiveNear::Consumer => {
            let locate = |datum: &NearbyDatum| Some((datum.slot.place().zone()?, datum.weight));
            let located: Vec<_> = nearby.iter().filter_map(locate).collect();
            team.machine.costs.best(&located).unwrap_or_else(|| team.zones.dealer.deal())
        }
    }
}

fn unfit_bytes() -> Error {
    Error::new(ErrorKind::Failed, "a value cannot be unpacked from the bytes that it was packed to")
}

/// The value in `buffer`. Unless the codec is plain, this runs users' code.
pub(super) fn decode(codec: &Codec, buffer: Arc<ReceiveBuffer>) -> Result<Decoded, Error> {
    match catch(|| (codec.decode)(buffer)) {
        Ok(decoded) => decoded.ok_or_else(unfit_bytes),
        Err(panic) => {
            Err(Error::new(ErrorKind::Panicked, format!("unpacking a value panicked: {panic}")))
        }
    }
}

/// Makes `decoded`, which came from so many `bytes`, the datum of `slot`.
///
/// # Safety
/// S1, for writing the slot.
unsafe fn install(
    scope: &ScopeState,
    slot: SlotPtr,
    decoded: Decoded,
    bytes: u64,
) -> Result<(), Error> {
    // SAFETY: the caller's promise; the slot keeps what the pointer is to.
    let earlier = unsafe {
        slot.point_to(decoded.pointer);
        slot.contents().replace(Box::new(decoded))
    };
    slot.set_bytes(bytes);
    // The size of a `Payload` was unknown when the slot was reserved.
    if slot.charged_bytes.load(Relaxed) < bytes {
        scope.budget.charge(bytes.saturating_sub(slot.charged_bytes.fetch_max(bytes, Relaxed)));
    }
    catch(|| drop(earlier)).map_err(|panic| {
        Error::new(ErrorKind::Panicked, format!("dropping a replica panicked: {panic}"))
    })
}

/// Makes the value in `buffer` the datum of `slot`.
///
/// # Safety
/// S1, for writing the slot. A slice that is small, or will be written, must have the buffer to itself.
pub(super) unsafe fn from_buffer(
    scope: &ScopeState,
    codec: &Codec,
    slot: SlotPtr,
    buffer: Arc<ReceiveBuffer>,
) -> Result<(), Error> {
    let bytes = buffer.len() as u64;
    // Only a slice stays in the buffer, and so on the buffer's zone.
    let zone =
        buffer.zone().filter(|_| codec.value_bytes.is_some() && bytes >= SMALLEST_LOCATED_BYTES);
    let decoded = decode(codec, buffer)?;
    slot.forget_location();
    slot.set_place(zone.map_or(Place::UNKNOWN, |zone| Place::on(zone, PlacementState::Fixed)));
    // SAFETY: the caller's promise.
    unsafe { install(scope, slot, decoded, bytes) }
}

/// Has `write` give `slot` a plain datum of `len` bytes, which must be below [`SMALL_BYTES`].
///
/// # Safety
/// S1, for writing the slot, which only this module may have filled before.
#[inline]
pub(super) unsafe fn with_small(
    scope: &ScopeState,
    codec: &PlainCodec,
    slot: SlotPtr,
    len: usize,
    write: impl FnOnce(&mut [u8]),
) -> Result<(), Error> {
    // SAFETY: the caller's promise. Nothing else holds a small datum's memory, and any bytes are a plain datum.
    unsafe {
        if slot.contents().is_none() || slot.bytes() != len as u64 {
            install(scope, slot, Decoded::zeroed(codec, len).ok_or_else(unfit_bytes)?, len as u64)?;
        }
        write(&mut *(codec.bytes)(slot));
    }
    Ok(())
}

/// Fills `to` with a copy of `from`, or of a region of `from`, on the zone of `from`.
///
/// # Safety
/// S1, for reading `from` and writing `to`. Only this module may have filled `to` before.
pub(super) unsafe fn with_copy(
    team: &Team,
    scope: &ScopeState,
    codec: &Codec,
    from: SlotPtr,
    region: Option<SizedRegion>,
    to: SlotPtr,
) -> Result<(), Error> {
    // SAFETY: the caller's promise.
    let with_gaps = unsafe { codec.with_gaps(from) };
    // SAFETY: the caller's promise.
    let whole = if with_gaps.is_some() { Cow::default() } else { unsafe { (codec.encode)(from) } };
    let bytes = region.map_or(with_gaps.map_or(whole.len(), Strided::bytes), SizedRegion::bytes);
    let write = |room: &mut [u8]| match (region, with_gaps) {
        (Some(region), None) => region.gather(&whole, room),
        (Some(region), Some(whole)) => region.gather_strided(whole, room),
        (None, None) => room.copy_from_slice(&whole),
        (None, Some(whole)) => whole.gather(0, room),
    };
    if let Some(plain) = codec.plain.as_ref().filter(|_| bytes < SMALL_BYTES) {
        // SAFETY: the caller's promise.
        return unsafe { with_small(scope, plain, to, bytes, write) };
    }
    let zone = choose_zone(team, ReceiveNear::Consumer, None, &[NearbyDatum::alone(from)]);
    let mut buffer = ReceiveBuffer::uncached(&team.zones, zone, bytes)?;
    write(&mut buffer);
    // SAFETY: the caller's promise, and the buffer is new.
    unsafe { from_buffer(scope, codec, to, Arc::new(buffer)) }
}
