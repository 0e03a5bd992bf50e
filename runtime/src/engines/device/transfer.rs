//! Copies data between the host and the device.

use neardag_device::Error as DriverError;

use super::job::Operand;
use super::replica::{Allocation, HostBytes, Replica};
use super::state::Download;
use super::thread::{DeviceThread, call_backend};
use crate::kernel::scope_state::ScopeState;
use crate::observers::trace::Activity;
use crate::support::arena::Stable;
use crate::support::error::{Error, ErrorKind};

impl DeviceThread<'_> {
    /// Makes a replica of one of a task's data.
    ///
    /// # Safety
    /// The task must be the caller's (T1), must have passed `prologue::may_run`, and must have been
    /// admitted with this datum missing.
    pub(super) unsafe fn make_replica(
        &self,
        Operand { used, accessor, is_fresh }: Operand,
        scope: Stable<ScopeState>,
    ) -> Result<Replica, DriverError> {
        // SAFETY: the ready task names the slot, and its prologue has allocated the datum.
        let host = HostBytes(unsafe { accessor.bytes_in(used.slot) });
        let bytes = host.size();
        if is_fresh || bytes == 0 {
            return Ok(Replica { allocation: self.allocate_zeroed(bytes as usize)?, host, scope });
        }
        let stopwatch = &self.manager.stopwatch;
        let began = stopwatch.now();
        let allocation = Allocation::new(&self.manager.backend, bytes as usize)?;
        // SAFETY: the allocation is new, and of the datum's size. Nothing writes the host's datum, as
        // the task names it and there is no replica to download.
        unsafe { self.stream.upload(&(*host.0).packed(), allocation.memory.handle) }?;
        let took = stopwatch.stop(Activity::Upload(bytes), Some(self.row), began);
        self.manager.update(|state| {
            state.forecasts.transferred(bytes, took);
            state.stats.uploads += 1;
            state.stats.upload_bytes += bytes;
        });
        Ok(Replica { allocation, host, scope })
    }

    /// Zeroing the memory also makes a driver commit it now, when a refusal can still be mended.
    pub(super) fn allocate_zeroed(&self, bytes: usize) -> Result<Allocation, DriverError> {
        let allocation = Allocation::new(&self.manager.backend, bytes)?;
        // SAFETY: the allocation is new, and has at least one byte.
        unsafe { self.stream.zero(allocation.memory.handle, bytes.max(1)) }?;
        Ok(allocation)
    }

    /// Copies a replica to the host. A failure fails the datum's scope.
    ///
    /// # Safety
    /// The admission must have asked for this download.
    pub(super) unsafe fn download(&self, Download { datum, from, to, scope, is_spill }: Download) {
        let stopwatch = &self.manager.stopwatch;
        let began = stopwatch.now();
        let bytes = to.size();
        // SAFETY: the replica has as many bytes as its datum.
        let download = |bytes: &mut [u8]| unsafe { self.stream.download(from, bytes) };
        // SAFETY: M2. The device has the newer version, so every use on the host waits for this
        // download; and the admission starts no writer of a replica that is being downloaded.
        if let Err(cause) = call_backend(|| unsafe { &mut *to.0 }.overwrite(download)) {
            let verb = if is_spill { "spill" } else { "download" };
            let cause = format!("cannot {verb} a datum of {bytes} bytes from the device: {cause}");
            scope.failures.fail(Error::new(ErrorKind::Device, cause));
        }
        let took = stopwatch.stop(Activity::Download(bytes), Some(self.row), began);
        self.manager.update(|state| {
            state.forecasts.transferred(bytes, took);
            state.stats.downloads += 1;
            state.stats.download_bytes += bytes;
            state.admission.handle_saved(datum);
        });
    }
}
