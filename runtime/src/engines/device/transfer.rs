//! Copies data between the host and a device, and between devices.

use neardag_device::admission::DatumId;
use neardag_device::{AllocationUse, Error as DriverError, Handle};

use super::job::Operand;
use super::replica::{Allocation, HostBytes, Replica, call_backend};
use super::state::Download;
use super::thread::DeviceThread;
use crate::kernel::scope_state::ScopeState;
use crate::kernel::token::Token;
use crate::observers::trace::Activity;
use crate::support::arena::Stable;
use crate::support::error::{Error, ErrorKind};

impl DeviceThread<'_> {
    /// Makes a replica of one of a task's data, from the `source` on another device or else from the host.
    ///
    /// # Safety
    /// The task must be the caller's (T1), must have passed `prologue::may_run`, and must have been
    /// admitted with this datum missing and this source.
    pub(super) unsafe fn make_replica(
        &self,
        Operand { used, accessor, is_fresh }: Operand,
        source: Option<Handle>,
        scope: Stable<ScopeState>,
    ) -> Result<Replica, DriverError> {
        // SAFETY: D3; the ready task names the slot, and its prologue has allocated the datum.
        let host = HostBytes(unsafe { accessor.bytes_in(used.slot) });
        let bytes = host.size();
        if is_fresh || bytes == 0 {
            return Ok(Replica { allocation: self.allocate_zeroed(bytes as usize)?, host, scope });
        }
        let stopwatch = &self.manager.stopwatch;
        let began = stopwatch.now();
        let allocation = Allocation::new(self.backend, bytes as usize)?;
        let to = allocation.memory.handle;
        // SAFETY: M2 and M3; the allocation is new, and of the datum's size. The task names the datum, so nothing
        // writes the source, which is pinned; nor the host's datum, if no replica is newer.
        unsafe {
            match source {
                Some(from) => self.stream.copy(from, to, bytes as usize)?,
                None => {
                    self.team.zones.page_in(|| host.addresses(), false);
                    self.stream.upload(&(*host.0).packed(), to)?;
                }
            }
        }
        if self.is_pipelined && stopwatch.is_tracing() {
            self.stream.finish()?;
        }
        let took = stopwatch.stop(Activity::Upload(bytes), Some(self.row), began);
        self.manager.update(|state| {
            let stats = &mut state.devices[self.device.0].stats;
            if source.is_some() {
                stats.peer_copies += 1;
                stats.peer_copy_bytes += bytes;
            } else {
                stats.uploads += 1;
                stats.upload_bytes += bytes;
                state.forecasts.transferred(bytes, took);
            }
        });
        Ok(Replica { allocation, host, scope })
    }

    /// Zeroing the memory also makes a driver commit it now, when a refusal can still be mended.
    pub(super) fn allocate_zeroed(&self, bytes: usize) -> Result<Allocation, DriverError> {
        let allocation = Allocation::new(self.backend, bytes)?;
        // SAFETY: M3; the allocation is new, and has at least one byte.
        unsafe { self.stream.zero(allocation.memory.handle, bytes.max(1)) }?;
        Ok(allocation)
    }

    /// Copies a replica to the host. A failure fails the datum's scope.
    ///
    /// # Safety
    /// The admission must have asked for this download.
    pub(super) unsafe fn download(&self, Download { datum, from, to, scope, is_spill }: Download) {
        // The time of the datum's last writer is not the download's. If that has failed, so will this.
        _ = call_backend(|| self.backend.wait_for(AllocationUse::new(from, false)));
        let stopwatch = &self.manager.stopwatch;
        let began = stopwatch.now();
        let bytes = to.size();
        self.team.zones.page_in(|| to.addresses(), true);
        // SAFETY: M3; the replica has as many bytes as its datum.
        let download = |bytes: &mut [u8]| unsafe { self.stream.download(from, bytes) };
        // SAFETY: M2. The device has the newer version, so every use on the host waits for this
        // download; and the admission starts no writer of a replica that is being downloaded.
        if let Err(cause) = call_backend(|| unsafe { &mut *to.0 }.overwrite(download)) {
            let verb = if is_spill { "spill" } else { "download" };
            let cause = format!("cannot {verb} a datum of {bytes} bytes from the device: {cause}");
            scope.failures.fail(Error::new(ErrorKind::Device, cause));
        }
        let took = stopwatch.stop(Activity::Download(bytes), Some(self.row), began);
        self.update_last(|state| {
            state.forecasts.transferred(bytes, took);
            let stats = &mut state.devices[self.device.0].stats;
            stats.downloads += 1;
            stats.download_bytes += bytes;
            state.admission.handle_saved(self.device, datum);
        });
    }

    /// Waits until the network may read the newest replica of a write-back's datum. A failure fails the scope.
    pub(super) fn settle(&self, write_back: &Token, datum: DatumId) {
        let Some((owner, memory)) = self.manager.update(|state| {
            let owner = state.admission.pin_for_send(datum)?;
            Some((owner, state.devices[owner.0].handle_of(datum)))
        }) else {
            return;
        };
        let backend = &self.manager.devices[owner.0].backend;
        if let Err(cause) = call_backend(|| backend.wait_for(AllocationUse::new(memory, false))) {
            let cause = format!("cannot send a datum from the device: {cause}");
            write_back.task().scope.failures.fail(Error::new(ErrorKind::Device, cause));
        }
        self.manager.update(|state| state.admission.handle_unpinned(owner, datum));
    }
}
