//! Takes bytes to and from a device through pinned buffers, which are filled and sent by turns.
//!
//! G4. The host touches a buffer only once the mark after the buffer's last command has been reached.

use std::collections::VecDeque;
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUdeviceptr};

use super::driver::check;
use super::lane::{Lane, Mark};
use crate::backend::Error;

/// At 25 GB/s a buffer takes 80 µs to send, many times a command's latency. Neither number has been tuned.
const BUFFER_BYTES: usize = 2 << 20;
const BUFFERS: usize = 3;

struct Buffer {
    start: *mut u8,
    last_use: Option<Arc<Mark>>,
}

impl Buffer {
    fn wait(&self) -> Result<(), Error> {
        self.last_use.as_deref().map_or(Ok(()), Mark::wait)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        _ = self.wait();
        // SAFETY: G4; the buffer is not used again.
        unsafe { sys::cuMemFreeHost(self.start.cast()) };
    }
}

/// The host's buffers for copies to and from a device. The methods need the context to be current (G1).
pub(super) struct Staging {
    /// The buffer that was used longest ago is the first.
    buffers: VecDeque<Buffer>,
}

impl Staging {
    /// The buffers lie on the zone of the calling thread.
    pub(super) fn new() -> Result<Self, Error> {
        let allocate = |_| {
            let mut start = null_mut();
            // SAFETY: G1.
            check(unsafe { sys::cuMemHostAlloc(&mut start, BUFFER_BYTES, 0) }, "pin host memory")?;
            Ok(Buffer { start: start.cast(), last_use: None })
        };
        Ok(Self { buffers: (0..BUFFERS).map(allocate).collect::<Result<_, Error>>()? })
    }

    /// Lets `command` use the oldest buffer once that is free, and marks the lane after it.
    fn use_next(
        &mut self,
        lane: &Lane,
        command: impl FnOnce(*mut u8) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.buffers.rotate_left(1);
        let buffer = self.buffers.back_mut().expect("there are buffers");
        buffer.wait()?;
        command(buffer.start)?;
        buffer.last_use = Some(lane.mark()?);
        Ok(())
    }

    /// Queues an upload on `lane`. When this returns, `from` has been read.
    ///
    /// # Safety
    /// The memory at `to` must be long enough, and the lane must be allowed to write it (G3).
    pub(super) unsafe fn upload(
        &mut self,
        lane: &Lane,
        from: &[u8],
        to: CUdeviceptr,
    ) -> Result<(), Error> {
        for (piece, to) in from.chunks(BUFFER_BYTES).zip((to..).step_by(BUFFER_BYTES)) {
            // SAFETY: G4, and the caller's promise; the piece fits the buffer.
            self.use_next(lane, |buffer| unsafe {
                buffer.copy_from_nonoverlapping(piece.as_ptr(), piece.len());
                check(sys::cuMemcpyHtoDAsync_v2(to, buffer.cast(), piece.len(), lane.raw), "upload")
            })?;
        }
        Ok(())
    }

    /// Downloads on `lane`, and waits until `to` has been filled.
    ///
    /// # Safety
    /// The memory at `from` must be long enough, and the lane must be allowed to read it (G3).
    pub(super) unsafe fn download(
        &mut self,
        lane: &Lane,
        from: CUdeviceptr,
        to: &mut [u8],
    ) -> Result<(), Error> {
        // The pieces that have been asked for, which have the last so many buffers in this order.
        let mut asked = VecDeque::<&mut [u8]>::new();
        let mut pieces = to.chunks_mut(BUFFER_BYTES).zip((from..).step_by(BUFFER_BYTES));
        loop {
            while asked.len() < BUFFERS
                && let Some((piece, from)) = pieces.next()
            {
                // SAFETY: G4, and the caller's promise; the piece fits the buffer.
                self.use_next(lane, |buffer| unsafe {
                    let code =
                        sys::cuMemcpyDtoHAsync_v2(buffer.cast(), from, piece.len(), lane.raw);
                    check(code, "download")
                })?;
                asked.push_back(piece);
            }
            let oldest = BUFFERS - asked.len();
            let Some(piece) = asked.pop_front() else { return Ok(()) };
            let buffer = &self.buffers[oldest];
            buffer.wait()?;
            // SAFETY: G4; the command has filled so many bytes.
            unsafe { piece.as_mut_ptr().copy_from_nonoverlapping(buffer.start, piece.len()) };
        }
    }
}
