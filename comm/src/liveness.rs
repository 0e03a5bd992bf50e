//! Notices a link that has gone silent. It has no clock: the time is passed in.
//!
//! UCX reports a closed connection at once, but a stopped process or a dead link only after many
//! minutes. So each side of a link says something several times within the time-out. Silence is
//! counted in beats, and not in time, so that a rank that was itself stopped does not blame its
//! peers when it goes on.
#![forbid(unsafe_code)]

use std::time::Duration;

const BEATS_PER_TIMEOUT: u32 = 4;
/// So that ranks with different time-outs still hear each other in time, within reason.
const LONGEST_BEAT: Duration = Duration::from_secs(1);

pub(crate) struct Liveness {
    pub(crate) timeout: Duration,
    next_beat: Duration,
}

impl Liveness {
    pub(crate) fn new(timeout: Duration) -> Self {
        Self { timeout, next_beat: Duration::ZERO }
    }

    fn period(&self) -> Duration {
        (self.timeout / BEATS_PER_TIMEOUT).min(LONGEST_BEAT)
    }

    pub(crate) fn until_next_beat(&self, now: Duration) -> Duration {
        self.next_beat.saturating_sub(now)
    }

    /// Whether a beat is due, in which case it counts as made.
    pub(crate) fn beat(&mut self, now: Duration) -> bool {
        (now >= self.next_beat).then(|| self.next_beat = now + self.period()).is_some()
    }

    pub(crate) fn is_too_long(&self, silent_beats: u32) -> bool {
        self.period() * silent_beats > self.timeout
    }
}
