//! The part of the space seam by which the network reads and fills copies that are not on the host.

use std::sync::Arc;

use neardag_comm::DeviceRange;

use super::state::Graph;
use crate::kernel::scope_state::ScopeState;
use crate::kernel::slot::SlotPtr;
use crate::memory::strided::Strided;
use crate::support::arena::Stable;

/// A copy that the network may read for as long as this is held.
#[derive(Clone)]
pub(crate) struct Lent {
    pub(crate) range: DeviceRange,
    pub(crate) _pin: Arc<dyn Send + Sync>,
}

/// Memory that the network may fill for as long as this is held.
pub(crate) trait Room: Send {
    fn range(&self) -> DeviceRange;

    /// Makes the room, which has been filled, the only current copy of its datum.
    ///
    /// # Safety
    /// The caller's task must write the datum, and must have been followed by [`DirectSpace::expect`]. The
    /// datum's bytes on the host must be `host` until it is retired.
    unsafe fn adopt(self: Box<Self>, host: *mut Strided, scope: Stable<ScopeState>) -> Lent;
}

/// A runtime's devices, as the network sees them. Every slot is that of an undivided datum.
pub(crate) trait DirectSpace: Send + Sync {
    /// How many devices there are.
    fn count(&self) -> usize;

    /// UCX's name for the memory of all the devices, if they have one.
    fn memory_type(&self) -> Option<&'static str>;

    /// Runs `work`, in which UCX may touch the devices' memory.
    fn within(&self, work: &mut dyn FnMut());

    /// Submits what must precede a send that may go from a device, in place of a write-back. Returns false
    /// if no device can have a newer version than the host's.
    fn prepare_send(&self, graph: &Graph, slot: SlotPtr) -> bool;

    /// Notes that the receive which has just been submitted may leave its datum on a device.
    fn expect(&self, graph: &Graph, slot: SlotPtr);

    /// Whether a device has a newer version of a datum than the host.
    fn has_newer(&self, slot: SlotPtr) -> bool;

    /// The copy to send a datum from; or `None` if the host has its current version.
    ///
    /// # Safety
    /// The caller's task must read the datum until the result is dropped, and must have been submitted after
    /// [`prepare_send`](Self::prepare_send).
    unsafe fn lend(&self, slot: SlotPtr) -> Option<Lent>;

    /// Room for a datum that has no copy, if a device has some to give at once.
    fn room_for(&self, slot: SlotPtr) -> Option<Box<dyn Room>>;
}
