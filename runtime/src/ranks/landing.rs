//! Puts bytes that arrive, or are copied, on a zone and into a slot.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use neardag_schedulers::SMALLEST_LOCATED_BYTES;
use neardag_schedulers::placement::{Place, Tenure};
use neardag_topology::{DeviceKind, Topology, ZoneId};

use super::ReceiveNear;
use super::codec::Codec;
use super::collection::Slice;
use super::pool::Landed;
use crate::core::Core;
use crate::data::slot::SlotPtr;
use crate::error::catch;
use crate::scope::shared::Shared;
use crate::{Buffer, Error, ErrorKind, Placement};

/// The zone of the card that `UCX_NET_DEVICES` names or else of the first, if it is on just one.
pub(super) fn card_zone(topology: &Topology) -> Option<ZoneId> {
    let named = std::env::var("UCX_NET_DEVICES").unwrap_or_default();
    let is_named =
        |name: &String| named.split(',').any(|device| device.split(':').next() == Some(name));
    let mut cards = topology.devices().iter().filter(|device| device.kind == DeviceKind::Nic);
    let card =
        cards.clone().find(|card| card.names.iter().any(is_named)).or_else(|| cards.next())?;
    card.zones.first().copied().filter(|_| card.zones.len() == 1)
}

/// Where a buffer goes whose consumer has the data `beside`.
pub(super) fn zone_for(
    core: &Core,
    rule: ReceiveNear,
    card: Option<ZoneId>,
    beside: &[(SlotPtr, u64)],
) -> ZoneId {
    if !core.zones.are_several() {
        return ZoneId(0);
    }
    let located = || {
        beside
            .iter()
            .filter_map(|(slot, weight)| Some((slot.place().zone()?, *weight)))
            .collect::<Vec<_>>()
    };
    let zone = match rule {
        ReceiveNear::Zone(zone) => Some(zone),
        ReceiveNear::Nic => card.or(Some(core.zones.dealer.in_use()[0])),
        ReceiveNear::Consumer => core.costs.best(&located()),
    };
    zone.unwrap_or_else(|| core.zones.dealer.deal())
}

pub(super) fn buffer_on(core: &Core, zone: ZoneId, bytes: usize) -> Result<Buffer<u8>, Error> {
    Buffer::zeroed(&core.zones, bytes, Some(Placement::Zone(zone)), None)
}

/// Makes the value in `buffer` that of `slot`.
///
/// # Safety
/// S1, for writing the slot; and a slice that will be written must have the buffer to itself.
pub(super) unsafe fn fill(
    scope: &Shared,
    codec: &Codec,
    slot: SlotPtr,
    buffer: Arc<Landed>,
) -> Result<(), Error> {
    let (bytes, zone) = (buffer.len() as u64, buffer.zone());
    let adopted = catch(|| (codec.adopt)(buffer))
        .map_err(|panic| {
            Error::new(ErrorKind::Panicked, format!("unpacking a value panicked: {panic}"))
        })?
        .ok_or_else(|| {
            Error::new(
                ErrorKind::Failed,
                "a value cannot be unpacked from the bytes that it was packed to",
            )
        })?;
    // SAFETY: the caller's promise; the slot keeps what the pointer is to.
    unsafe {
        slot.point_to(adopted.pointer);
        *slot.contents() = Some(Box::new(adopted));
    }
    slot.set_bytes(bytes);
    scope.budget.charge(bytes.saturating_sub(slot.charged_bytes.fetch_max(bytes, Relaxed)));
    let zone = zone.filter(|_| codec.value_bytes.is_some() && bytes >= SMALLEST_LOCATED_BYTES);
    slot.set_place(zone.map_or(Place::UNKNOWN, |zone| Place::on(zone, Tenure::Fixed)));
    Ok(())
}

/// Fills `to` with a copy of `from`, or of a slice of it, on the same zone.
///
/// # Safety
/// S1, for reading the one and writing the other.
pub(super) unsafe fn copy(
    scope: &Shared,
    codec: &Codec,
    from: SlotPtr,
    slice: Option<Slice>,
    to: SlotPtr,
) -> Result<(), Error> {
    // SAFETY: the caller's promise.
    let whole = unsafe { (codec.bytes)(from) };
    let zone = zone_for(&scope.core, ReceiveNear::Consumer, None, &[(from, 1)]);
    let mut buffer = buffer_on(&scope.core, zone, slice.map_or(whole.len(), Slice::bytes))?;
    match slice {
        Some(slice) => slice.gather(&whole, &mut buffer),
        None => buffer.copy_from_slice(&whole),
    }
    // SAFETY: the caller's promise, and the buffer is new.
    unsafe { fill(scope, codec, to, Arc::new(buffer.into())) }
}
