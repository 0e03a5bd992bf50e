//! Notices a link that has gone silent. It has no clock: the time is passed in.
//!
//! UCX reports a closed connection at once, but a stopped process or a dead link only after many
//! minutes. So each side of a link sends several heartbeats within the time-out. Silence is
//! counted in a rank's own heartbeats, and not in time, so that a rank that was itself stopped does
//! not blame its peers when it goes on.
#![forbid(unsafe_code)]

use std::time::Duration;

const HEARTBEATS_PER_TIMEOUT: u32 = 4;
/// The longest time between heartbeats, so that ranks with different time-outs still hear each other
/// in time, within reason.
const LONGEST_PERIOD: Duration = Duration::from_secs(1);

/// A healthy link is never silent for longer, unless its peer is stopped.
const SUSPICIOUS: Duration = Duration::from_secs(2);

pub(crate) struct Liveness {
    pub(crate) timeout: Duration,
    next_heartbeat: Duration,
}

impl Liveness {
    pub(crate) fn new(timeout: Duration) -> Self {
        Self { timeout, next_heartbeat: Duration::ZERO }
    }

    fn period(&self) -> Duration {
        (self.timeout / HEARTBEATS_PER_TIMEOUT).min(LONGEST_PERIOD)
    }

    pub(crate) fn until_next_heartbeat(&self, now: Duration) -> Duration {
        self.next_heartbeat.saturating_sub(now)
    }

    /// Whether a heartbeat is due. If one is, it counts as made.
    pub(crate) fn take_heartbeat(&mut self, now: Duration) -> bool {
        let is_due = now >= self.next_heartbeat;
        if is_due {
            self.next_heartbeat = now + self.period();
        }
        is_due
    }

    pub(crate) fn is_suspicious(&self, missed_heartbeats: u32) -> bool {
        self.period() * missed_heartbeats > SUSPICIOUS
    }

    /// Whether a link that has missed so many heartbeats has timed out.
    pub(crate) fn is_too_long(&self, missed_heartbeats: u32) -> bool {
        self.period() * missed_heartbeats > self.timeout
    }
}
