//! One of the driver's streams, which is called a *lane* here since a `Stream` has two; and *marks*, the
//! events by which lanes wait for each other.

use std::cell::{Cell, RefCell};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use cudarc::driver::sys::{self, CUevent_flags, CUresult, CUstream_flags};
use rustc_hash::FxHashMap;

use super::driver::{Context, check};
use crate::backend::Error;
use crate::polling::poll_until;

#[derive(Clone, Copy)]
struct Event(sys::CUevent);

// SAFETY: G6; the event is not tied to the thread that made it.
unsafe impl Send for Event {}
// SAFETY: G6; the driver's calls on an event are thread-safe.
unsafe impl Sync for Event {}

/// A lane's events that no mark has. An event may be recorded anew while a lane still waits for its
/// last recording, which that wait has captured.
struct SpareEvents {
    context: Context,
    events: Mutex<Vec<Event>>,
}

impl Drop for SpareEvents {
    fn drop(&mut self) {
        let Ok(_entered) = self.context.enter() else { return };
        for event in self.events.get_mut().unwrap_or_else(PoisonError::into_inner) {
            // SAFETY: G1; no mark is left that could use the event.
            unsafe { sys::cuEventDestroy_v2(event.0) };
        }
    }
}

/// The point after some of a lane's commands.
pub(super) struct Mark {
    /// The lane's number, which is unique in the process.
    pub(super) lane: u64,
    /// The mark's number in its lane, from one.
    pub(super) number: u64,
    event: Event,
    spares: Arc<SpareEvents>,
}

impl Mark {
    pub(super) fn is_reached(&self) -> Result<bool, Error> {
        // SAFETY: G6; the event lives as long as the mark, and can be asked from any context.
        match unsafe { sys::cuEventQuery(self.event.0) } {
            CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            code => check(code, "finish its commands").map(|()| true),
        }
    }

    pub(super) fn wait(&self) -> Result<(), Error> {
        poll_until(|| self.is_reached())
    }
}

impl Drop for Mark {
    fn drop(&mut self) {
        self.spares.events.lock().unwrap_or_else(PoisonError::into_inner).push(self.event);
    }
}

/// A CUDA stream. A lane's methods need its context to be current (G1).
pub(super) struct Lane {
    pub(super) raw: sys::CUstream,
    number: u64,
    marks_made: Cell<u64>,
    /// By lane, the number of the last mark that this one has waited for.
    followed: RefCell<FxHashMap<u64, u64>>,
    spares: Arc<SpareEvents>,
}

impl Lane {
    pub(super) fn open(context: Context) -> Result<Self, Error> {
        static LANES: AtomicU64 = AtomicU64::new(0);
        let mut raw = null_mut();
        // The program's own work on the default stream is not to hold ours up.
        let flags = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: G1.
        check(unsafe { sys::cuStreamCreate(&mut raw, flags) }, "open a stream")?;
        Ok(Self {
            raw,
            number: LANES.fetch_add(1, Relaxed),
            marks_made: Cell::new(0),
            followed: RefCell::default(),
            spares: Arc::new(SpareEvents { context, events: Mutex::default() }),
        })
    }

    /// The point after all the lane's commands so far.
    pub(super) fn mark(&self) -> Result<Arc<Mark>, Error> {
        let spare = self.spares.events.lock().unwrap_or_else(PoisonError::into_inner).pop();
        let mut event = spare.unwrap_or(Event(null_mut()));
        if spare.is_none() {
            let flags = CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
            // SAFETY: G1.
            check(unsafe { sys::cuEventCreate(&mut event.0, flags) }, "make an event")?;
        }
        self.marks_made.update(|count| count + 1);
        let spares = Arc::clone(&self.spares);
        let mark = Mark { lane: self.number, number: self.marks_made.get(), event, spares };
        // SAFETY: G1; the event was made in the lane's context, and no other mark has it.
        check(unsafe { sys::cuEventRecord(event.0, self.raw) }, "finish its commands")?;
        Ok(Arc::new(mark))
    }

    /// Makes the lane's later commands wait for `mark`, which may be of another device.
    pub(super) fn follow(&self, mark: &Mark) -> Result<(), Error> {
        if mark.lane == self.number {
            return Ok(());
        }
        let mut followed = self.followed.borrow_mut();
        let last = followed.entry(mark.lane).or_default();
        if *last < mark.number {
            // SAFETY: G1; the event lives as long as the mark.
            let code = unsafe { sys::cuStreamWaitEvent(self.raw, mark.event.0, 0) };
            check(code, "order its streams")?;
            *last = mark.number;
        }
        Ok(())
    }

    /// Waits until no command is left.
    pub(super) fn drain(&self) -> Result<(), Error> {
        // SAFETY: G1.
        poll_until(|| match unsafe { sys::cuStreamQuery(self.raw) } {
            CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            code => check(code, "finish its commands").map(|()| true),
        })
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        // SAFETY: G6; the stream is not used again. The driver keeps it until its commands have ended.
        unsafe { sys::cuStreamDestroy_v2(self.raw) };
    }
}
