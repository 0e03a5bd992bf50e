//! Lets the network send a datum from the device that has written it, and receive one there.

use std::sync::Arc;

use neardag_comm::DeviceRange;
use neardag_device::AllocationUse;
use neardag_device::admission::{DatumId, DeviceId};

use super::manager::DeviceManager;
use super::replica::{Allocation, HostBytes, Replica, call_backend, datum_id};
use super::residence::Residence;
use crate::graph::direct_space::{DirectSpace, Lent, Room};
use crate::graph::relations;
use crate::graph::state::Graph;
use crate::kernel::scope_state::ScopeState;
use crate::kernel::slot::SlotPtr;
use crate::memory::strided::Strided;
use crate::support::arena::Stable;

/// Keeps a replica where it is.
struct Pin {
    manager: Stable<DeviceManager>,
    device: DeviceId,
    datum: DatumId,
}

impl Drop for Pin {
    fn drop(&mut self) {
        self.manager.update(|state| state.admission.handle_unpinned(self.device, self.datum));
    }
}

struct PinnedRoom {
    /// Declared first, since the admission must count it until it is freed.
    allocation: Allocation,
    pin: Pin,
}

/// # Safety
/// The result may be used only while the allocation is pinned, and no command conflicts with that use.
unsafe fn range_of(allocation: &Allocation) -> DeviceRange {
    // SAFETY: the caller's promise. `memory_type` has told the network that handles are addresses.
    unsafe { DeviceRange::new(allocation.memory.handle.0.cast(), allocation.memory.bytes) }
}

impl Room for PinnedRoom {
    fn range(&self) -> DeviceRange {
        // SAFETY: M3; the room is pinned, and `room_for` has waited for its earlier users.
        unsafe { range_of(&self.allocation) }
    }

    unsafe fn adopt(self: Box<Self>, host: *mut Strided, scope: Stable<ScopeState>) -> Lent {
        let range = self.range();
        let Self { allocation, pin } = *self;
        pin.manager.update(|state| {
            let replica = Replica { allocation, host: HostBytes(host), scope };
            state.devices[pin.device.0].replicas.insert(pin.datum, replica);
            state.admission.handle_received(pin.device, pin.datum);
        });
        Lent { range, _pin: Arc::new(pin) }
    }
}

impl DeviceManager {
    fn pin(&self, device: DeviceId, datum: DatumId) -> Pin {
        // SAFETY: A1; a pin lasts no longer than a transfer, whose scope keeps the runtime.
        Pin { manager: unsafe { Stable::new(self) }, device, datum }
    }
}

impl DirectSpace for DeviceManager {
    fn count(&self) -> usize {
        self.devices.len()
    }

    fn memory_type(&self) -> Option<&'static str> {
        let mut types = self.devices.iter().map(|device| device.description.network_memory);
        let first = types.next()?;
        first.filter(|_| types.all(|other| other == first))
    }

    fn within(&self, work: &mut dyn FnMut()) {
        self.devices[0].backend.within(work);
    }

    fn prepare_send(&self, graph: &Graph, slot: SlotPtr) -> bool {
        relations::detach(slot);
        Residence::of(graph, self).settle(&graph.submitter, slot)
    }

    fn expect(&self, graph: &Graph, slot: SlotPtr) {
        Residence::of(graph, self).add_received(slot);
    }

    fn has_newer(&self, slot: SlotPtr) -> bool {
        self.update(|state| state.admission.owner(datum_id(slot)).is_some())
    }

    unsafe fn lend(&self, slot: SlotPtr) -> Option<Lent> {
        let datum = datum_id(slot);
        let (device, range) = self.update(|state| {
            let device = state.admission.pin_for_send(datum)?;
            // SAFETY: M3; the replica is pinned, and by the caller's promise its last writer has ended.
            Some((device, unsafe {
                range_of(&state.devices[device.0].replicas[&datum].allocation)
            }))
        })?;
        Some(Lent { range, _pin: Arc::new(self.pin(device, datum)) })
    }

    fn room_for(&self, slot: SlotPtr) -> Option<Box<dyn Room>> {
        let datum = datum_id(slot);
        let bytes = slot.bytes();
        let device = self.update(|state| state.admission.pin_for_receive(datum, bytes))?;
        let pin = self.pin(device, datum);
        let backend = &self.devices[device.0].backend;
        let allocation = call_backend(|| {
            let allocation = Allocation::new(backend, bytes as usize)?;
            backend.wait_for(AllocationUse::new(allocation.memory.handle, true))?;
            Ok(allocation)
        });
        // After a refusal the host takes the datum. A fault of the device is reported by the task that has met it.
        Some(Box::new(PinnedRoom { allocation: allocation.ok()?, pin }))
    }
}
