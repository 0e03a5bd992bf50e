//! Compares the protocols over a range of sizes, and says where each is best.

use std::time::Duration;

use super::{Drill, ProbeNetworks};
use crate::{Error, Protocol, Rank, Tuning};

/// The sizes that are measured, as powers of two: from 64 bytes to 4 MiB.
const SIZES: std::ops::RangeInclusive<u32> = 6..=22;
/// A segmented request is cut into this many segments.
pub const SEGMENTS: usize = 6;
/// Each protocol is measured this many times, in rotation with the others, and its best time counts.
const ROUNDS: usize = 3;
/// How long one measurement lasts.
const ROUND_TIME: Duration = Duration::from_millis(8);
/// The time of a copy is multiplied by this, since only copied data can be merged, which a round trip
/// does not show.
const COPY_CREDIT: f64 = 0.95;

/// The round trips of a request of one size.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Point {
    /// The request's size. The reply is empty.
    pub bytes: usize,
    /// By protocol, the round trip of a request in one piece.
    contiguous_us: [f64; 3],
    /// By protocol, the round trip of a request in [`SEGMENTS`] pieces.
    segmented_us: [f64; 3],
}

impl Point {
    /// The round trip in microseconds by a protocol, in one piece or `segmented`.
    pub fn round_trip_us(&self, protocol: Protocol, segmented: bool) -> f64 {
        (if segmented { self.segmented_us } else { self.contiguous_us })[protocol as usize]
    }
}

/// How the protocols compare on the way to one peer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Sweep {
    /// The peer's rank.
    pub rank: Rank,
    /// The measurements, in order of size.
    pub points: Vec<Point>,
    /// The thresholds that would have been fastest.
    pub suggested: Tuning,
}

/// Sweeps the path to `rank`. The probe's tunings after the first must force each of
/// [`PROTOCOLS`](crate::PROTOCOLS).
pub(super) fn measure(probe: &mut ProbeNetworks, rank: Rank) -> Result<Sweep, Error> {
    let unmeasured = [f64::INFINITY; 3];
    let point = |power: u32| Point {
        bytes: 1 << power,
        contiguous_us: unmeasured,
        segmented_us: unmeasured,
    };
    let mut points: Vec<_> = SIZES.map(point).collect();
    for Point { bytes, contiguous_us, segmented_us } in &mut points {
        let cut: Vec<_> = (0..SEGMENTS).map(|index| (*bytes + index) / SEGMENTS).collect();
        for protocol in (0..ROUNDS).flat_map(|_| 0..3) {
            for (segments, best) in [(&[*bytes][..], &mut *contiguous_us), (&cut, segmented_us)] {
                let drill = Drill {
                    tuning: 1 + protocol,
                    segments,
                    reply_bytes: 0,
                    depth: 1,
                    duration: ROUND_TIME,
                };
                let took = probe.drill(rank, drill)?.median.as_secs_f64() * 1e6;
                best[protocol] = best[protocol].min(took);
            }
        }
    }
    Ok(Sweep { rank, suggested: suggest(&points), points })
}

/// The two thresholds with the least product of times, so that every size counts alike and one
/// noisy point moves neither far.
fn suggest(points: &[Point]) -> Tuning {
    // A split is how many of the sizes are copied, and how many are sent without a rendezvous.
    let cost = |&(copied, eager): &(usize, usize)| -> f64 {
        let time = |(index, point): (usize, &Point)| match index {
            _ if index < copied => COPY_CREDIT * point.contiguous_us[Protocol::Copy as usize],
            _ if index < eager => point.contiguous_us[Protocol::ZeroCopy as usize],
            _ => point.contiguous_us[Protocol::Rendezvous as usize],
        };
        points.iter().enumerate().map(time).map(f64::ln).sum()
    };
    let splits =
        (0..=points.len()).flat_map(|eager| (0..=eager).map(move |copied| (copied, eager)));
    let (copied, eager) = splits.min_by(|a, b| cost(a).total_cmp(&cost(b))).unwrap_or_default();
    let last_of = |count: usize| Some(count.checked_sub(1).map_or(0, |last| points[last].bytes));
    Tuning { copy_bytes: last_of(copied), rendezvous_bytes: last_of(eager), merge_bytes: None }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_suggestion_is_where_the_curves_cross_despite_a_stray_point() {
        let point = |power: u32| {
            let kib = f64::from(1 << power) / 1024.0;
            let stray = if power == 7 { 0.6 } else { 1.0 };
            let us = [8.0 + 2.0 * kib, stray * (12.0 + kib), 40.0 + 0.5 * kib];
            Point { bytes: 1 << power, contiguous_us: us, segmented_us: us }
        };
        let suggested = suggest(&SIZES.map(point).collect::<Vec<_>>());
        assert_eq!((suggested.copy_bytes, suggested.rendezvous_bytes), (Some(4096), Some(32768)));
    }
}
