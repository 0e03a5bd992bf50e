//! Shares a peer's traffic between several links, by their speed. It has no clock and does no I/O.
//!
//! A socket takes megabytes before it pushes back, and a card's nominal speed says nothing of what
//! lies beyond it. So the receiver acknowledges *marked* packets, and each link may have only a
//! *window* of bytes unacknowledged. The window grows while marks come back quickly and shrinks
//! while they are slow, which leaves the same time's worth of data queued on every link. A packet
//! takes the link whose window it fills least, and so the shares follow the speeds.
#![forbid(unsafe_code)]

use std::collections::VecDeque;
use std::time::Duration;

/// The queue that is aimed at. It rides out a thread that waits for a core for a time slice.
const QUEUE_TIME: Duration = Duration::from_millis(10);
/// A mark follows this many bytes, so that acknowledgements are few.
const MARK_BYTES: usize = 24 << 10;
/// The window has room for two stripes, and is at most what 100 Gbit/s moves in 2.7 ms.
const LEAST_WINDOW: usize = 128 << 10;
const MOST_WINDOW: usize = 32 << 20;

pub(crate) struct Pace {
    window: usize,
    unacknowledged: usize,
    unmarked: usize,
    /// When each mark left, and the bytes that it stands for.
    marks: VecDeque<(Duration, usize)>,
    fastest: Duration,
}

impl Pace {
    /// For a link that is nominally `speed` times as fast as the slowest.
    pub(crate) fn new(speed: usize) -> Self {
        let window = LEAST_WINDOW.saturating_mul(speed.max(1)).min(MOST_WINDOW);
        let (marks, fastest) = (VecDeque::new(), Duration::MAX);
        Self { window, unacknowledged: 0, unmarked: 0, marks, fastest }
    }

    /// How full the window would be with `bytes` more; `None` if it is full already.
    pub(crate) fn fullness_with(&self, bytes: usize) -> Option<f64> {
        (self.unacknowledged < self.window)
            .then(|| (self.unacknowledged + bytes) as f64 / self.window as f64)
    }

    /// A packet leaves. Returns whether it is to be marked, as it is if the caller `insists`.
    pub(crate) fn send(&mut self, bytes: usize, insists: bool, now: impl Fn() -> Duration) -> bool {
        self.unacknowledged += bytes;
        self.unmarked += bytes;
        let marked = insists || self.unmarked >= MARK_BYTES;
        self.marks.extend(marked.then(|| (now(), std::mem::take(&mut self.unmarked))));
        marked
    }

    /// The oldest mark has been acknowledged.
    pub(crate) fn acknowledge(&mut self, now: Duration) {
        let Some((sent, bytes)) = self.marks.pop_front() else { return };
        let took = now.saturating_sub(sent);
        self.fastest = self.fastest.min(took);
        if took > self.fastest + QUEUE_TIME {
            self.window = self.window.saturating_sub(bytes / 2).max(LEAST_WINDOW);
        } else if 2 * self.unacknowledged >= self.window {
            self.window = (self.window + bytes / 2).min(MOST_WINDOW);
        }
        self.unacknowledged -= bytes;
    }

    pub(crate) fn is_acknowledged(&self) -> bool {
        self.unacknowledged == 0 && self.marks.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Simulates a stream over links of these MB/s. Returns its rate, and each link's share.
    fn stream(speeds: &[f64], packet: usize, packets: usize) -> (f64, Vec<f64>) {
        let mut links: Vec<_> =
            speeds.iter().map(|_| (Pace::new(1), 0.0_f64, VecDeque::new(), 0)).collect();
        let mut now = 0.0_f64;
        for _ in 0..packets {
            let chosen = loop {
                let fullness = |link: usize| Some((links[link].0.fullness_with(packet)?, link));
                if let Some((_, link)) =
                    (0..links.len()).filter_map(fullness).min_by(|a, b| a.0.total_cmp(&b.0))
                {
                    break link;
                }
                let next =
                    links.iter_mut().min_by(|a, b| f64::total_cmp(&a.2[0], &b.2[0])).unwrap();
                now = next.2.pop_front().unwrap();
                next.0.acknowledge(Duration::from_secs_f64(now));
            };
            let (pace, free_at, answers, count) = &mut links[chosen];
            *free_at = free_at.max(now) + packet as f64 / speeds[chosen] / 1e6;
            *count += 1;
            let marked = pace.send(packet, false, || Duration::from_secs_f64(now));
            answers.extend(marked.then_some(*free_at + 200e-6));
        }
        let end = links.iter().map(|link| link.1).fold(0.0, f64::max);
        let shares = links.iter().map(|link| f64::from(link.3) / packets as f64).collect();
        ((packet * packets) as f64 / end / 1e6, shares)
    }

    #[test]
    fn shares_follow_speeds_that_nobody_was_told() {
        for speeds in [&[25.0, 25.0][..], &[25.0, 12.5], &[125.0, 12_500.0], &[10.0, 300.0, 90.0]] {
            let sum: f64 = speeds.iter().sum();
            for packet in [400, 32 << 10, 56 << 10] {
                let (rate, shares) = stream(speeds, packet, (sum * 0.5e6) as usize / packet);
                assert!(rate > 0.95 * sum, "{speeds:?} gave {rate} with packets of {packet}");
                for (share, speed) in shares.iter().zip(speeds) {
                    assert!((share - speed / sum).abs() < 0.03, "{speeds:?}: {shares:?}");
                }
            }
        }
    }
}
