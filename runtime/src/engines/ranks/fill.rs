//! Fills a slot with bytes that have arrived or are copied, and chooses the zone for those bytes.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use neardag_schedulers::internal::{Place, PlacementState};
use neardag_schedulers::{Costs, SMALLEST_LOCATED_BYTES};
use neardag_topology::ZoneId;
use smallvec::SmallVec;

use super::codec::Codec;
use super::options::ReceiveNear;
use super::receive_buffer::ReceiveBuffer;
use super::region::SizedRegion;
use crate::kernel::scope_state::ScopeState;
use crate::kernel::slot::SlotPtr;
use crate::support::error::{Error, ErrorKind, catch};
use crate::workers::team::Team;

/// A datum that a new buffer would best be near, and how much that matters.
#[derive(Clone, Copy)]
pub(super) struct NearbyDatum {
    slot: SlotPtr,
    weight: u64,
}

pub(super) type NearbyData = SmallVec<[NearbyDatum; 2]>;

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

/// Makes the value in `buffer` the datum of `slot`.
///
/// # Safety
/// S1, for writing the slot. A slice that will be written must have the buffer to itself.
pub(super) unsafe fn from_buffer(
    scope: &ScopeState,
    codec: &Codec,
    slot: SlotPtr,
    buffer: Arc<ReceiveBuffer>,
) -> Result<(), Error> {
    let bytes = buffer.len() as u64;
    let zone = buffer.zone();
    let decoded = match catch(|| (codec.decode)(buffer)) {
        Ok(Some(decoded)) => decoded,
        Ok(None) => {
            let cause = "a value cannot be unpacked from the bytes that it was packed to";
            return Err(Error::new(ErrorKind::Failed, cause));
        }
        Err(panic) => {
            let cause = format!("unpacking a value panicked: {panic}");
            return Err(Error::new(ErrorKind::Panicked, cause));
        }
    };
    // SAFETY: the caller's promise; the slot keeps what the pointer is to.
    unsafe {
        slot.point_to(decoded.pointer);
        *slot.contents() = Some(Box::new(decoded));
    }
    slot.set_bytes(bytes);
    // The size of a `Payload` was unknown when the slot was reserved.
    let charged_bytes = slot.charged_bytes.fetch_max(bytes, Relaxed);
    scope.budget.charge(bytes.saturating_sub(charged_bytes));
    // Only a slice stays in the buffer, and so on the buffer's zone.
    let zone = zone.filter(|_| codec.value_bytes.is_some() && bytes >= SMALLEST_LOCATED_BYTES);
    slot.set_place(zone.map_or(Place::UNKNOWN, |zone| Place::on(zone, PlacementState::Fixed)));
    Ok(())
}

/// Fills `to` with a copy of `from`, or of a region of `from`, on the zone of `from`.
///
/// # Safety
/// S1, for reading `from` and writing `to`.
pub(super) unsafe fn with_copy(
    team: &Team,
    scope: &ScopeState,
    codec: &Codec,
    from: SlotPtr,
    region: Option<SizedRegion>,
    to: SlotPtr,
) -> Result<(), Error> {
    // SAFETY: the caller's promise.
    let whole = unsafe { (codec.encode)(from) };
    let zone = choose_zone(team, ReceiveNear::Consumer, None, &[NearbyDatum::alone(from)]);
    let bytes = region.map_or(whole.len(), SizedRegion::bytes);
    let mut buffer = ReceiveBuffer::uncached(&team.zones, zone, bytes)?;
    match region {
        Some(region) => region.gather(&whole, &mut buffer),
        None => buffer.copy_from_slice(&whole),
    }
    // SAFETY: the caller's promise, and the buffer is new.
    unsafe { from_buffer(scope, codec, to, Arc::new(buffer)) }
}
