//! Which idle workers search and which sleep, by the rules of the runtime's sleep protocol.

use neardag::policy::{Crew, Placed};
use neardag::topology::internal::{zone_indices, zones_outward};

/// The idle workers, in a group for each zone.
pub(super) struct Idlers {
    groups: Vec<IdleGroup>,
    group_of: Vec<usize>,
    asleep: usize,
}

#[derive(Default)]
struct IdleGroup {
    /// The searching workers, with the newest last.
    searchers: Vec<usize>,
    sleepers: Vec<usize>,
    /// How many workers have been woken and cannot look yet. They count as searching.
    waking: usize,
    /// The indices of all the groups, from this one outward.
    outward: Vec<usize>,
}

impl IdleGroup {
    fn has_searcher(&self) -> bool {
        !self.searchers.is_empty() || self.waking > 0
    }

    fn sleeper_nearest(&self, near: usize) -> Option<usize> {
        self.sleepers.iter().copied().min_by_key(|sleeper| sleeper.abs_diff(near))
    }
}

impl Idlers {
    pub(super) fn new(crew: &Crew) -> Self {
        let groups = zones_outward(crew)
            .into_iter()
            .map(|outward| IdleGroup { outward, ..IdleGroup::default() });
        Self { groups: groups.collect(), group_of: zone_indices(crew), asleep: 0 }
    }

    fn group(&mut self, worker: usize) -> &mut IdleGroup {
        &mut self.groups[self.group_of[worker]]
    }

    pub(super) fn start_searching(&mut self, worker: usize) {
        self.group(worker).searchers.push(worker);
    }

    pub(super) fn stop_searching(&mut self, worker: usize) {
        self.group(worker).searchers.retain(|&searcher| searcher != worker);
    }

    /// Whether any worker in the zone of `worker` is searching, or waking to search.
    pub(super) fn has_searcher_beside(&self, worker: usize) -> bool {
        self.groups[self.group_of[worker]].has_searcher()
    }

    pub(super) fn fall_asleep(&mut self, worker: usize) {
        self.group(worker).sleepers.push(worker);
        self.asleep += 1;
    }

    pub(super) fn rouse(&mut self, worker: usize) {
        let group = self.group(worker);
        group.sleepers.retain(|&sleeper| sleeper != worker);
        group.waking += 1;
        self.asleep -= 1;
    }

    pub(super) fn has_woken(&mut self, worker: usize) {
        self.group(worker).waking -= 1;
    }

    /// The sleeper to wake for new work: the nearest, unless someone at least as near searches.
    pub(super) fn sleeper_for(&self, placed: Placed) -> Option<usize> {
        if self.asleep == 0 {
            return None;
        }
        let near = placed.near.0;
        let reach = if placed.confined { 1 } else { usize::MAX };
        let mut unattended =
            self.outward(near).take(reach).take_while(|group| !group.has_searcher());
        unattended.find_map(|group| group.sleeper_nearest(near))
    }

    /// The nearest sleeper in a worker's own zone.
    pub(super) fn neighbour_asleep(&self, worker: usize) -> Option<usize> {
        self.groups[self.group_of[worker]].sleeper_nearest(worker)
    }

    fn outward(&self, near: usize) -> impl Iterator<Item = &IdleGroup> {
        self.groups[self.group_of[near]].outward.iter().map(|&group| &self.groups[group])
    }

    /// The searchers, from the zone of `near` outward.
    pub(super) fn searchers_from(&self, near: usize) -> impl Iterator<Item = usize> {
        self.outward(near).flat_map(|group| group.searchers.iter().rev().copied())
    }
}
