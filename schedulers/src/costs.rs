//! The cost of running a task away from its data.

use neardag_topology::{Crew, ZoneId};

/// Data smaller than a page cannot be placed by themselves, and soon sit in some cache anyway.
pub const SMALLEST_LOCATED_BYTES: u64 = 4096;

/// How many read bytes a written byte weighs. A written byte is fetched and then written back, and
/// pins the next version too. So a task with up to three inputs of its output's size follows the
/// output. Not measured on real zones.
const WRITE_WEIGHT: u64 = 4;

/// Chooses the zone from which a task's data cost least: the least sum of bytes × distance, with
/// written bytes counting four times.
#[derive(Clone, Debug)]
pub struct Costs {
    /// By the zone of the data, the distance from each zone that has workers.
    distances: Vec<Vec<u64>>,
    with_workers: Vec<ZoneId>,
    /// By zone, the nearest that has workers.
    nearest: Vec<ZoneId>,
}

impl Costs {
    /// The costs for a crew.
    pub fn new(crew: &Crew) -> Self {
        let topology = crew.topology();
        let with_workers = crew.zones();
        let all = || (0..topology.zones().len()).map(ZoneId);
        let distances_to =
            |to| with_workers.iter().map(|&from| topology.distance(from, to)).collect();
        // Without a table, memory beside a zone is as far as any in its socket, so the tree decides.
        let apart = |from: ZoneId, to: ZoneId| (topology.distance(from, to), from.0.abs_diff(to.0));
        let nearest = |to| with_workers.iter().copied().min_by_key(|&from| apart(from, to));
        let nearest = all().filter_map(nearest).collect();
        Self { distances: all().map(distances_to).collect(), nearest, with_workers }
    }

    /// The zone with workers that is nearest to `zone`.
    #[inline]
    pub fn nearest(&self, zone: ZoneId) -> ZoneId {
        self.nearest[zone.0]
    }

    /// What an access weighs.
    #[inline]
    pub fn weight(bytes: u64, writes: bool) -> u64 {
        if writes { bytes.saturating_mul(WRITE_WEIGHT) } else { bytes }
    }

    /// The best zone for a task whose located data have these zones and weights.
    pub fn best(&self, data: &[(ZoneId, u64)]) -> Option<ZoneId> {
        let &(first, _) = data.first()?;
        if data.iter().all(|&(zone, _)| zone == first) {
            return Some(self.nearest(first));
        }
        let cost = |&from: &usize| {
            let costs = data
                .iter()
                .map(|&(zone, weight)| weight.saturating_mul(self.distances[zone.0][from]));
            costs.fold(0, u64::saturating_add)
        };
        (0..self.with_workers.len()).min_by_key(cost).map(|best| self.with_workers[best])
    }
}
