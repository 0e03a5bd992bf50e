//! Memory on a device, and a datum's replica in it.
//!
//! # Invariants
//! M2. A datum stays where it is on the host until its replica has been freed.
//! M3. An allocation's handle is live, and has the allocation's size, until the allocation is dropped. The admission
//!     frees no replica that is reserved, pinned or being downloaded; and a stream that is not pipelined is waited for
//!     before that.

use std::sync::Arc;

use neardag_device::admission::DatumId;
use neardag_device::{Backend, Error};

use super::queue::Memory;
use crate::kernel::scope_state::ScopeState;
use crate::kernel::slot::SlotPtr;
use crate::memory::strided::{Descriptor, Strided};
use crate::support::arena::Stable;
use crate::support::error::catch;

/// The admission's name for a datum. A slot serves another datum only after its replica has been
/// freed, so the slot's address will do.
pub(super) fn datum_id(slot: SlotPtr) -> DatumId {
    DatumId(slot.address() as u64)
}

/// Makes calls of a back end, which may be a user's and so may panic.
pub(super) fn call_backend<R>(calls: impl FnOnce() -> Result<R, Error>) -> Result<R, Error> {
    catch(calls)
        .unwrap_or_else(|panic| Err(Error::Driver(format!("the back end panicked: {panic}"))))
}

/// Device memory, which is freed when this is dropped.
pub(super) struct Allocation {
    backend: Arc<dyn Backend>,
    pub(super) memory: Memory,
}

impl Allocation {
    pub(super) fn new(backend: &Arc<dyn Backend>, bytes: usize) -> Result<Self, Error> {
        // Drivers refuse an allocation of no bytes.
        let handle = backend.allocate(bytes.max(1))?;
        Ok(Self { backend: Arc::clone(backend), memory: Memory { handle, bytes } })
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: M3, so nothing uses the memory; and it came from this back end.
        _ = catch(|| unsafe { self.backend.free(self.memory.handle) });
    }
}

/// A datum's bytes on the host (M2). The device has them packed.
#[derive(Clone, Copy)]
pub(super) struct HostBytes(pub(super) *mut Strided);

// SAFETY: M2; the values are `Plain`, and the task graph and the admission give the exclusion.
unsafe impl Send for HostBytes {}

impl HostBytes {
    /// From the first byte to the last.
    pub(super) fn addresses(self) -> std::ops::Range<usize> {
        // SAFETY: M2 gives ST1.
        let Descriptor { first, layout } = unsafe { Strided::locate(self.0) };
        first.addr()..first.addr() + layout.span()
    }

    pub(super) fn size(self) -> u64 {
        // SAFETY: M2 gives ST1.
        unsafe { Strided::locate(self.0) }.layout.shape.bytes() as u64
    }
}

pub(super) struct Replica {
    pub(super) allocation: Allocation,
    pub(super) host: HostBytes,
    /// The scope that fails if the replica cannot be downloaded.
    pub(super) scope: Stable<ScopeState>,
}
