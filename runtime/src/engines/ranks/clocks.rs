//! Compares this rank's clock with a peer's, so that their traces can be laid side by side.
#![forbid(unsafe_code)]

use neardag_comm::Rank;

use crate::observers::trace::ClockOffset;

/// The quickest of so many round trips counts. The first ones wait for the peer to start, and to connect.
const ROUND_TRIPS: u32 = 16;

/// Nanoseconds from 1970, by this host's clock.
pub(super) fn now() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64
}

/// One question is under way at a time.
pub(super) struct ClockComparison {
    pub(super) peer: Rank,
    asked_at: u64,
    answers: u32,
    best: Option<ClockOffset>,
}

impl ClockComparison {
    /// The first question goes to `peer` at `now`.
    pub(super) fn new(peer: Rank, now: u64) -> Self {
        Self { peer, asked_at: now, answers: 0, best: None }
    }

    /// The peer has answered with its time, and the next question goes at `now`. Returns the best estimate so far.
    pub(super) fn hear(&mut self, its_time: u64, now: u64) -> ClockOffset {
        let asked_at = std::mem::replace(&mut self.asked_at, now);
        let estimate = ClockOffset {
            peer: self.peer as usize,
            ahead_ns: asked_at.midpoint(now).wrapping_sub(its_time) as i64,
            error_ns: now.abs_diff(asked_at).div_ceil(2),
        };
        self.answers += 1;
        let best = self.best.filter(|best| best.error_ns <= estimate.error_ns).unwrap_or(estimate);
        *self.best.insert(best)
    }

    pub(super) fn is_done(&self) -> bool {
        self.answers >= ROUND_TRIPS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quickest_round_trip_gives_the_offset() {
        // The peer's clock is 5,000 ahead, and only the second trip takes as long each way.
        let mut comparison = ClockComparison::new(3, 1000);
        comparison.hear(5000 + 1900, 2000);
        comparison.hear(5000 + 2010, 2020);
        let offset = comparison.hear(5000 + 2030, 2500);
        assert_eq!(offset, ClockOffset { peer: 3, ahead_ns: -5000, error_ns: 10 });
    }
}
