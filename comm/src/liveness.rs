//! Notices a peer that has gone silent. It has no clock: the time is passed in.
//!
//! UCX reports a closed connection at once, but a stopped process or a dead link only after many
//! minutes. So each side of a connection says something several times within the time-out.
#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::time::Duration;

use crate::Rank;

const BEATS_PER_TIMEOUT: u32 = 4;
/// So that ranks with different time-outs still hear each other in time, within reason.
const LONGEST_BEAT: Duration = Duration::from_secs(1);

pub(crate) struct Liveness {
    timeout: Duration,
    /// By peer, for how many beats it has been silent. Beats are counted, and not time, so that a
    /// rank that was itself stopped does not blame its peers when it goes on.
    silent: BTreeMap<Rank, u32>,
    next_beat: Duration,
}

impl Liveness {
    pub(crate) fn new(timeout: Duration) -> Self {
        Self { timeout, silent: BTreeMap::new(), next_beat: Duration::ZERO }
    }

    fn period(&self) -> Duration {
        (self.timeout / BEATS_PER_TIMEOUT).min(LONGEST_BEAT)
    }

    /// A peer has been heard, or is to be watched from now on.
    pub(crate) fn heard(&mut self, peer: Rank) {
        self.silent.insert(peer, 0);
    }

    pub(crate) fn forget(&mut self, peer: Rank) {
        self.silent.remove(&peer);
    }

    pub(crate) fn until_next_beat(&self, now: Duration) -> Duration {
        self.next_beat.saturating_sub(now)
    }

    /// If a beat is due: every peer, and whether it has been silent for too long.
    pub(crate) fn beat(&mut self, now: Duration) -> Option<Vec<(Rank, bool)>> {
        (now >= self.next_beat).then_some(())?;
        let (period, timeout) = (self.period(), self.timeout);
        self.next_beat = now + period;
        let count = |(&peer, silent): (&Rank, &mut u32)| {
            *silent += 1;
            (peer, period * *silent > timeout)
        };
        Some(self.silent.iter_mut().map(count).collect())
    }
}
