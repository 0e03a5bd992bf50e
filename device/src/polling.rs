//! Waits for a device without taking a core from the workers, as a driver's own waits do by spinning.
#![forbid(unsafe_code)]

use std::time::{Duration, Instant};

/// A wait spins for this long, which is about what sleeping and waking would take.
const SPIN_TIME: Duration = Duration::from_micros(30);
const LONGEST_PAUSE: Duration = Duration::from_millis(1);

/// How long to sleep before looking again at a device that has been `waited` for so long. The pauses
/// lengthen a wait by about an eighth at most.
pub fn pause_after(waited: Duration) -> Duration {
    if waited < SPIN_TIME { Duration::ZERO } else { LONGEST_PAUSE.min(waited / 8) }
}

/// Asks `is_done` until it says yes.
///
/// # Errors
/// With the first error of `is_done`.
pub fn poll_until<E>(mut is_done: impl FnMut() -> Result<bool, E>) -> Result<(), E> {
    let mut began = None;
    while !is_done()? {
        std::thread::sleep(pause_after(began.get_or_insert_with(Instant::now).elapsed()));
    }
    Ok(())
}
