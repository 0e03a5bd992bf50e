//! Says where a new buffer goes.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use neardag_topology::{Crew, ZoneId};

use super::Placement;
use super::place::PlacementState;

/// Under `auto`, a buffer this large is likely to be split, so it starts out in blocks.
const SPLIT_LIKELY_BYTES: u64 = 64 << 20;
/// A scope's own data below this size seldom live long enough to move, and gain more from being
/// recycled. It is the size of a huge page.
const MOVABLE_SCRATCH_BYTES: u64 = 2 << 20;

/// How a new buffer is laid over the zones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// All on one zone.
    Whole(ZoneId, PlacementState),
    /// One run of its pages on each zone.
    Blocks(PlacementState),
    /// Page by page on the zones in turn.
    Interleaved,
    /// Nowhere, until it is written.
    Untouched,
}

/// A placement at work for one crew.
#[derive(Debug)]
pub struct Dealer {
    placement: Placement,
    zones: usize,
    in_use: Vec<ZoneId>,
    high_bandwidth: Vec<ZoneId>,
    /// How many buffers have been dealt.
    dealt: AtomicUsize,
}

impl Dealer {
    /// A dealer that starts at the first zone.
    pub fn new(crew: &Crew, placement: Placement) -> Self {
        let all = crew.topology().zones();
        let high_bandwidth = (0..all.len()).filter(|&zone| all[zone].is_high_bandwidth());
        Self {
            placement,
            zones: all.len(),
            in_use: crew.zones(),
            high_bandwidth: high_bandwidth.map(ZoneId).collect(),
            dealt: AtomicUsize::new(0),
        }
    }

    /// The placement of buffers that have none of their own.
    pub fn placement(&self) -> Placement {
        self.placement
    }

    /// The zones that have workers, neighbours together.
    #[inline]
    pub fn in_use(&self) -> &[ZoneId] {
        &self.in_use
    }

    /// Why `placement` cannot be followed on this machine, if it cannot.
    pub fn objection(&self, placement: Placement) -> Option<String> {
        let last = self.zones - 1;
        let missing = matches!(placement, Placement::Zone(zone) if zone.0 > last);
        missing.then(|| {
            format!("the placement {placement} names no zone; this machine has zones 0 to {last}")
        })
    }

    /// The next of the zones in use.
    pub fn deal(&self) -> ZoneId {
        self.next_of(&self.in_use)
    }

    fn next_of(&self, zones: &[ZoneId]) -> ZoneId {
        zones[self.dealt.fetch_add(1, Relaxed) % zones.len()]
    }

    /// Decides where a new buffer goes. `own` is the buffer's own placement; `writer` is the zone of
    /// the first writer of a datum that a scope owns.
    pub fn layout(&self, bytes: u64, own: Option<Placement>, writer: Option<ZoneId>) -> Layout {
        let dealt = |state| Layout::Whole(self.deal(), state);
        match (own.unwrap_or(self.placement), writer) {
            _ if self.zones == 1 => Layout::Whole(ZoneId(0), PlacementState::Fixed),
            (Placement::Zone(zone), _) => Layout::Whole(zone, PlacementState::Fixed),
            (Placement::Interleave, _) => Layout::Interleaved,
            (Placement::HighBandwidth, _) if !self.high_bandwidth.is_empty() => {
                Layout::Whole(self.next_of(&self.high_bandwidth), PlacementState::Fixed)
            }
            (Placement::Deal | Placement::HighBandwidth, _) => dealt(PlacementState::Fixed),
            (_, Some(zone)) if bytes < MOVABLE_SCRATCH_BYTES => {
                Layout::Whole(zone, PlacementState::Fixed)
            }
            (_, Some(zone)) => Layout::Whole(zone, PlacementState::Movable),
            (Placement::FirstTouch, _) => Layout::Untouched,
            (Placement::Blocks, _) if own.is_some() || bytes >= SPLIT_LIKELY_BYTES => {
                Layout::Blocks(PlacementState::Fixed)
            }
            (Placement::Blocks, _) => dealt(PlacementState::AwaitingBlock),
            _ if bytes >= SPLIT_LIKELY_BYTES => Layout::Blocks(PlacementState::Provisional),
            _ => dealt(PlacementState::Provisional),
        }
    }

    /// Gives each zone in use one run of items of these sizes.
    pub fn in_runs(&self, sizes: &[u64]) -> Vec<ZoneId> {
        runs(sizes, self.in_use.len()).into_iter().map(|run| self.in_use[run]).collect()
    }
}

/// Cuts a row of items into `shares` runs of about equal weight, and gives each item's run.
fn runs(weights: &[u64], shares: usize) -> Vec<usize> {
    let total: u128 = weights.iter().map(|&weight| u128::from(weight)).sum();
    let mut runs = Vec::with_capacity(weights.len());
    let mut before = 0;
    for &weight in weights {
        // An item belongs to the run in which its middle falls.
        let middle = before + u128::from(weight) / 2;
        runs.push(((middle * shares as u128 / total.max(1)) as usize).min(shares - 1));
        before += u128::from(weight);
    }
    runs
}

#[cfg(test)]
mod tests {
    #[test]
    fn runs_have_equal_weights_and_not_equal_lengths() {
        assert_eq!(super::runs(&[4, 1, 1, 1, 1], 2), [0, 1, 1, 1, 1]);
    }
}
