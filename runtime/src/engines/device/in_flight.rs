//! The tasks whose kernels a thread has given to a pipelined stream, and that have yet to end there.
//!
//! Such a task's successors are released at once, since the back end orders their commands after its own.
//! Its block goes back only when its kernels have ended, so that its scope waits for them and hears of
//! their failure.
#![forbid(unsafe_code)]

use std::cell::RefCell;
use std::collections::VecDeque;
use std::time::{Duration, Instant};

use neardag_device::{Fence, Stream, pause_after, poll_until};

use super::bookings::Bookings;
use super::replica::call_backend;
use crate::kernel::dispatch::Finished;
use crate::kernel::task::TaskPtr;
use crate::support::error::{Error, ErrorKind};

/// The most tasks in flight on one stream. Short kernels need several, to hide the launches' latency.
const MOST_SHORT: usize = 16;
/// The most while the oldest has been in flight for [`LONG`]. One runs and one is queued, so that a task
/// of higher priority has little to wait behind. None of these numbers is tuned on a GPU.
const MOST_LONG: usize = 2;
const LONG: Duration = Duration::from_micros(200);

pub(super) struct Launched {
    pub(super) task: TaskPtr,
    pub(super) fence: Fence,
    pub(super) at: Instant,
    /// Dropped before `_finished`, which may let the runtime go.
    pub(super) _bookings: Bookings,
    pub(super) _finished: Finished,
}

/// Oldest first.
#[derive(Default)]
pub(super) struct InFlight(RefCell<VecDeque<Launched>>);

impl InFlight {
    pub(super) fn add(&self, launched: Launched) {
        self.0.borrow_mut().push_back(launched);
    }

    /// How long the thread may wait for a command before it looks at its stream; `None` if for ever.
    pub(super) fn patience(&self) -> Option<Duration> {
        Some(pause_after(self.0.borrow().front()?.at.elapsed()))
    }

    /// Waits until the stream may be given another task.
    pub(super) fn wait_for_room(&self, stream: &dyn Stream) {
        let is_full = || {
            let tasks = self.0.borrow();
            tasks.len() >= MOST_SHORT || tasks.len() >= MOST_LONG && tasks[0].at.elapsed() > LONG
        };
        if is_full() {
            let Ok(()) = poll_until(|| {
                self.retire(stream);
                Ok::<_, std::convert::Infallible>(!is_full())
            });
        }
    }

    /// Lets go of the tasks whose kernels have ended.
    pub(super) fn retire(&self, stream: &dyn Stream) {
        let has_reached = |launched: &Launched| call_backend(|| stream.has_reached(launched.fence));
        let mut tasks = self.0.borrow_mut();
        // If the device keeps up, one question answers for all.
        if tasks.len() > MOST_LONG && tasks.back().map(has_reached) == Some(Ok(true)) {
            tasks.clear();
        }
        while let Some(oldest) = tasks.front() {
            match has_reached(oldest) {
                Ok(false) => return,
                Ok(true) => {}
                Err(cause) => {
                    let fault =
                        format_args!("failed on the device, or another task there did: {cause}");
                    let error = Error::of_task(ErrorKind::Device, oldest.task.origin(), fault);
                    oldest.task.scope.failures.fail(error);
                }
            }
            tasks.pop_front();
        }
    }
}
