//! Shares a peer's traffic between several links, by their speed. There is no clock or I/O here.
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
/// The smallest window has room for two stripes.
const LEAST_WINDOW: usize = 128 << 10;
/// The largest window is what 100 Gbit/s moves in 2.7 ms.
const MOST_WINDOW: usize = 32 << 20;

/// A marked packet that has not been acknowledged.
struct MarkedPacket {
    sent_at: Duration,
    /// The bytes sent since the mark before, which this mark's acknowledgement covers.
    bytes: usize,
}

/// The congestion window of one link. Its sizes are in bytes.
pub(crate) struct Window {
    size: usize,
    unacknowledged: usize,
    /// What has been sent since the last mark.
    unmarked: usize,
    marks: VecDeque<MarkedPacket>,
    /// The shortest round trip of a mark so far, which is taken for that of an empty queue.
    fastest: Duration,
}

impl Window {
    /// The window for a link that is nominally `speed` times as fast as the slowest.
    pub(crate) fn new(speed: usize) -> Self {
        let size = LEAST_WINDOW.saturating_mul(speed.max(1)).min(MOST_WINDOW);
        Self {
            size,
            unacknowledged: 0,
            unmarked: 0,
            marks: VecDeque::new(),
            fastest: Duration::MAX,
        }
    }

    /// How full the window would be with `bytes` more; `None` if it is full already.
    pub(crate) fn fullness_with(&self, bytes: usize) -> Option<f64> {
        (self.unacknowledged < self.size)
            .then(|| (self.unacknowledged + bytes) as f64 / self.size as f64)
    }

    /// Counts a packet that leaves, and returns whether it is to be marked. Only a mark reads `now`.
    pub(crate) fn send(&mut self, bytes: usize, now: impl FnOnce() -> Duration) -> bool {
        self.unacknowledged += bytes;
        self.unmarked += bytes;
        let marked = self.unmarked >= MARK_BYTES;
        if marked {
            self.mark(now());
        }
        marked
    }

    /// Counts a mark that leaves `now`, and covers all that has been sent since the last mark.
    pub(crate) fn mark(&mut self, now: Duration) {
        self.marks
            .push_back(MarkedPacket { sent_at: now, bytes: std::mem::take(&mut self.unmarked) });
    }

    /// The oldest mark has been acknowledged.
    pub(crate) fn acknowledge(&mut self, now: Duration) {
        let Some(MarkedPacket { sent_at, bytes }) = self.marks.pop_front() else { return };
        let took = now.saturating_sub(sent_at);
        self.fastest = self.fastest.min(took);
        if took > self.fastest + QUEUE_TIME {
            self.size = self.size.saturating_sub(bytes / 2).max(LEAST_WINDOW);
        } else if 2 * self.unacknowledged >= self.size {
            // Only a window that is being used grows, as a quick answer on an idle link proves
            // nothing.
            self.size = (self.size + bytes / 2).min(MOST_WINDOW);
        }
        self.unacknowledged -= bytes;
    }

    /// Whether the receiver has confirmed all that has been sent.
    pub(crate) fn is_acknowledged(&self) -> bool {
        self.unacknowledged == 0 && self.marks.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A simulated link. Its times are in seconds.
    struct SimulatedLink {
        window: Window,
        /// When the link will have carried all that it has been given.
        free_at: f64,
        /// When each acknowledgement that is on its way will arrive.
        answers: VecDeque<f64>,
        packets: u32,
    }

    struct TransferRates {
        megabytes_per_second: f64,
        /// Each link's share of the packets.
        shares: Vec<f64>,
    }

    /// Simulates a stream of packets of `packet` bytes over links of these MB/s.
    fn stream(speeds: &[f64], packet: usize, packets: usize) -> TransferRates {
        let idle = |_| SimulatedLink {
            window: Window::new(1),
            free_at: 0.0,
            answers: VecDeque::new(),
            packets: 0,
        };
        let mut links: Vec<_> = speeds.iter().map(idle).collect();
        let mut now = 0.0_f64;
        for _ in 0..packets {
            let chosen = loop {
                let fullness =
                    |link: usize| Some((links[link].window.fullness_with(packet)?, link));
                let emptiest =
                    (0..links.len()).filter_map(fullness).min_by(|(a, _), (b, _)| a.total_cmp(b));
                if let Some((_, link)) = emptiest {
                    break link;
                }
                // Every window is full, so time passes until the next acknowledgement.
                let next =
                    links.iter_mut().min_by(|a, b| a.answers[0].total_cmp(&b.answers[0])).unwrap();
                now = next.answers.pop_front().unwrap();
                next.window.acknowledge(Duration::from_secs_f64(now));
            };
            let link = &mut links[chosen];
            link.free_at = link.free_at.max(now) + packet as f64 / speeds[chosen] / 1e6;
            link.packets += 1;
            if link.window.send(packet, || Duration::from_secs_f64(now)) {
                link.answers.push_back(link.free_at + 200e-6);
            }
        }
        let end = links.iter().map(|link| link.free_at).fold(0.0, f64::max);
        let shares = links.iter().map(|link| f64::from(link.packets) / packets as f64).collect();
        TransferRates { megabytes_per_second: (packet * packets) as f64 / end / 1e6, shares }
    }

    #[test]
    fn shares_follow_speeds_that_nobody_was_told() {
        for speeds in [&[25.0, 25.0][..], &[25.0, 12.5], &[125.0, 12_500.0], &[10.0, 300.0, 90.0]] {
            let sum: f64 = speeds.iter().sum();
            for packet in [400, 32 << 10, 56 << 10] {
                let TransferRates { megabytes_per_second: rate, shares } =
                    stream(speeds, packet, (sum * 0.5e6) as usize / packet);
                assert!(rate > 0.95 * sum, "{speeds:?} gave {rate} with packets of {packet}");
                for (share, speed) in shares.iter().zip(speeds) {
                    assert!((share - speed / sum).abs() < 0.03, "{speeds:?}: {shares:?}");
                }
            }
        }
    }
}
