//! Decides how long `auto` watches submitted tasks, and where their data then go.

use std::cmp::Reverse;
use std::collections::HashMap;

use neardag_topology::ZoneId;

use super::{Affinities, Dealer, Place, Tenure};

/// It watches this many tasks for each datum that it is waiting to learn about, and then gives up,
/// so that data that are only ever used alone do not slow submission for good.
const TASKS_PER_DATUM: u64 = 64;

/// One access of a task that is being submitted.
#[derive(Clone, Copy, Debug)]
pub struct Sighting {
    /// Any number that stands for the datum.
    pub id: usize,
    /// Its size.
    pub bytes: u64,
    /// Whether the task may change it.
    pub writes: bool,
    /// Where it lies now.
    pub place: Place,
}

/// What one submitter has learned.
#[derive(Clone, Debug, Default)]
pub struct Learner {
    affinities: Affinities,
    provisional: usize,
    /// The zone and size of each provisional datum that has been seen.
    dealt: HashMap<usize, (usize, u64)>,
    tasks_to_watch: u64,
    /// By index among the zones in use, the bytes of the settled data.
    loads: Vec<u64>,
    task: Vec<(usize, u64, Option<usize>)>,
}

fn zone_index(dealer: &Dealer, place: Place) -> Option<usize> {
    dealer.in_use().binary_search(&place.zone()?).ok()
}

impl Learner {
    /// Enters a datum in the zones' loads, or among those still to be placed.
    pub fn enter(&mut self, dealer: &Dealer, place: Place, bytes: u64) {
        self.loads.resize(dealer.in_use().len(), 0);
        if place.tenure() == Tenure::Provisional {
            self.provisional += 1;
            self.tasks_to_watch += TASKS_PER_DATUM;
        } else if let Some(zone) = zone_index(dealer, place) {
            self.loads[zone] += bytes;
        }
    }

    /// Whether it wants to see the next task.
    pub fn is_watching(&self) -> bool {
        self.tasks_to_watch > 0
    }

    /// Learns from a task, and says whether it is time to [`divide`](Self::divide).
    pub fn observe(&mut self, dealer: &Dealer, task: &mut [Sighting]) -> bool {
        self.tasks_to_watch = self.tasks_to_watch.saturating_sub(1);
        task.sort_by_key(|seen| Reverse((seen.writes, seen.bytes)));
        self.task.clear();
        self.task.extend(task.iter().filter_map(|seen| {
            let zone = zone_index(dealer, seen.place)?;
            let provisional = seen.place.tenure() == Tenure::Provisional;
            self.dealt.extend(provisional.then_some((seen.id, (zone, seen.bytes))));
            Some((seen.id, seen.bytes, (!provisional).then_some(zone)))
        }));
        self.affinities.observe(&self.task);
        self.affinities.has_settled() || !self.is_watching()
    }

    /// Gives a zone to each provisional datum that has been seen with another. A submitter also
    /// calls this whenever it has to wait.
    pub fn divide(&mut self, dealer: &Dealer) -> Vec<(usize, ZoneId)> {
        if self.affinities.is_empty() {
            return Vec::new();
        }
        let (zones, dealt) = (dealer.in_use(), dealer.deal());
        let placed =
            self.affinities.divide(&mut self.loads, zones.partition_point(|&zone| zone < dealt));
        self.provisional = self.provisional.saturating_sub(placed.len());
        if self.provisional == 0 {
            self.tasks_to_watch = 0;
        }
        let settle = |(id, zone): (usize, Option<usize>)| {
            let (dealt, bytes) = self.dealt.remove(&id)?;
            self.loads[dealt] += if zone.is_none() { bytes } else { 0 };
            Some((id, zones[zone.unwrap_or(dealt)]))
        };
        placed.into_iter().filter_map(settle).collect()
    }
}
