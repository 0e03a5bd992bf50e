//! Decides how long `auto` watches submitted tasks, and where their data then go.

use std::cmp::Reverse;
use std::collections::HashMap;

use neardag_topology::ZoneId;

use super::affinity::{Affinities, Assignment, TaskDatum};
use super::dealer::Dealer;
use super::place::{Place, PlacementState};

/// A learner watches this many tasks for each datum that it is waiting to learn about, and then gives
/// up, so that data that are only ever used alone do not slow submission for good.
const TASKS_PER_DATUM: u64 = 64;

/// One access of a task that is being submitted.
#[derive(Clone, Copy, Debug)]
pub struct AccessSample {
    /// Any number that stands for the datum.
    pub id: usize,
    /// The datum's size.
    pub bytes: u64,
    /// Whether the task may change the datum.
    pub writes: bool,
    /// Where the datum lies now.
    pub place: Place,
}

/// What one submitter has learned.
#[derive(Clone, Debug, Default)]
pub struct Learner {
    affinities: Affinities,
    /// How many provisional data have been entered, and not yet given a zone.
    provisional: usize,
    /// By id, the provisional data that have been seen.
    dealt: HashMap<usize, Dealt>,
    tasks_to_watch: u64,
    /// By index among the zones in use, the bytes of the settled data.
    loads: Vec<u64>,
    /// The data of the task that is being observed. It is kept only to save an allocation per task.
    task: Vec<TaskDatum>,
}

/// Where a provisional datum lies until a division moves it.
#[derive(Clone, Copy, Debug)]
struct Dealt {
    /// The index of the datum's zone among the zones in use.
    zone: usize,
    bytes: u64,
}

/// The index of a place's zone among the zones in use.
fn zone_index(dealer: &Dealer, place: Place) -> Option<usize> {
    dealer.in_use().binary_search(&place.zone()?).ok()
}

impl Learner {
    /// Enters a datum in the zones' loads, or among those still to be placed.
    pub fn enter(&mut self, dealer: &Dealer, place: Place, bytes: u64) {
        self.loads.resize(dealer.in_use().len(), 0);
        if place.state() == PlacementState::Provisional {
            self.provisional += 1;
            self.tasks_to_watch += TASKS_PER_DATUM;
        } else if let Some(zone) = zone_index(dealer, place) {
            self.loads[zone] += bytes;
        }
    }

    /// Whether the learner wants to see the next task.
    pub fn is_watching(&self) -> bool {
        self.tasks_to_watch > 0
    }

    /// Learns from a task, and says whether it is time to [`divide`](Self::divide).
    pub fn observe(&mut self, dealer: &Dealer, task: &mut [AccessSample]) -> bool {
        self.tasks_to_watch = self.tasks_to_watch.saturating_sub(1);
        task.sort_by_key(|seen| Reverse((seen.writes, seen.bytes)));
        self.task.clear();
        for &AccessSample { id, bytes, place, .. } in &*task {
            let Some(zone) = zone_index(dealer, place) else { continue };
            let is_provisional = place.state() == PlacementState::Provisional;
            if is_provisional {
                self.dealt.insert(id, Dealt { zone, bytes });
            }
            self.task.push(TaskDatum { id, bytes, settled_on: (!is_provisional).then_some(zone) });
        }
        self.affinities.observe(&self.task);
        self.affinities.has_settled() || !self.is_watching()
    }

    /// Gives a zone to each provisional datum that has been seen with another, and returns their ids
    /// with those zones. A submitter also calls this whenever it has to wait.
    pub fn divide(&mut self, dealer: &Dealer) -> Vec<(usize, ZoneId)> {
        if self.affinities.is_empty() {
            return Vec::new();
        }
        let zones = dealer.in_use();
        // Dealing the first zone keeps every small scope from choosing zone 0.
        let first = dealer.deal();
        let placed =
            self.affinities.divide(&mut self.loads, zones.partition_point(|&zone| zone < first));
        self.provisional = self.provisional.saturating_sub(placed.len());
        if self.provisional == 0 {
            self.tasks_to_watch = 0;
        }
        let mut settled = Vec::new();
        for Assignment { id, zone } in placed {
            let Some(dealt) = self.dealt.remove(&id) else { continue };
            // The division has counted only the data that it gave a zone.
            if zone.is_none() {
                self.loads[dealt.zone] += dealt.bytes;
            }
            settled.push((id, zones[zone.unwrap_or(dealt.zone)]));
        }
        settled
    }
}
