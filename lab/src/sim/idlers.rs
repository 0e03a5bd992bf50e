//! Which idle workers search and which sleep, by the rules of the runtime's sleep protocol, and what
//! that protocol's counters cost.

use neardag::policy::internal::most_searchers;
use neardag::policy::{Crew, Placed};
use neardag::topology::internal::{zone_indices, zones_outward};

use super::lines::{Clocks, Line, Thread};

/// The idle workers, in a group for each zone.
pub(super) struct Idlers {
    groups: Vec<IdleGroup>,
    group_of: Vec<usize>,
    /// By group, the indices of all the groups, from that one outward.
    outward: Vec<Vec<usize>>,
    /// By worker, what it is to the protocol while it is idle and awake.
    roles: Vec<IdleRole>,
    asleep: usize,
    asleep_line: Line,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum IdleRole {
    /// The worker searches, and has had no reason to count itself.
    Uncounted,
    Counted,
    /// The worker's zone has enough searchers, so it looks only at its nearest queues.
    Watching,
}

#[derive(Default)]
struct IdleGroup {
    size: usize,
    /// The workers that are idle and awake, with the newest last.
    awake: Vec<usize>,
    sleepers: Vec<usize>,
    /// How many workers count as searching, which those that have been woken do at once.
    counted: usize,
    /// How many searchers are uncounted. A real one counts itself as soon as any worker sleeps.
    uncounted: usize,
    line: Line,
}

impl IdleGroup {
    fn has_searcher(&self) -> bool {
        self.counted + self.uncounted > 0
    }

    fn sleeper_nearest(&self, near: usize) -> Option<usize> {
        self.sleepers.iter().copied().min_by_key(|sleeper| sleeper.abs_diff(near))
    }

    fn cap(&self) -> Option<usize> {
        Some(most_searchers(self.size)).filter(|&cap| cap < self.size)
    }
}

impl Idlers {
    pub(super) fn new(crew: &Crew) -> Self {
        let outward = zones_outward(crew);
        let group_of = zone_indices(crew);
        let mut groups: Vec<_> = outward.iter().map(|_| IdleGroup::default()).collect();
        for &group in &group_of {
            groups[group].size += 1;
        }
        let roles = vec![IdleRole::Watching; group_of.len()];
        Self { groups, group_of, outward, roles, asleep: 0, asleep_line: Line::default() }
    }

    fn group(&self, worker: usize) -> &IdleGroup {
        &self.groups[self.group_of[worker]]
    }

    fn group_mut(&mut self, worker: usize) -> &mut IdleGroup {
        &mut self.groups[self.group_of[worker]]
    }

    /// Changes a worker's role. One that is busy or asleep is `Watching`, as that is in no count.
    fn set_role(&mut self, clocks: &mut Clocks<'_>, thread: Thread, worker: usize, role: IdleRole) {
        let old = std::mem::replace(&mut self.roles[worker], role);
        let group = self.group_mut(worker);
        for (count, counts) in
            [(&mut group.counted, IdleRole::Counted), (&mut group.uncounted, IdleRole::Uncounted)]
        {
            *count = *count + usize::from(role == counts) - usize::from(old == counts);
        }
        if (old == IdleRole::Counted) != (role == IdleRole::Counted) {
            clocks.write(thread, &mut group.line);
        }
    }

    /// A worker that has found nothing, or has just woken, begins to search.
    pub(super) fn start_searching(&mut self, clocks: &mut Clocks<'_>, worker: usize) {
        self.group_mut(worker).awake.push(worker);
        if self.roles[worker] != IdleRole::Counted {
            self.set_role(clocks, worker, worker, IdleRole::Uncounted);
            self.review_role(clocks, worker, false);
        }
    }

    /// Gives a searcher its role for the next look. The cap on searchers applies if it `is_capped`.
    pub(super) fn review_role(
        &mut self,
        clocks: &mut Clocks<'_>,
        worker: usize,
        is_capped: bool,
    ) -> IdleRole {
        let old = self.roles[worker];
        let group = &mut self.groups[self.group_of[worker]];
        let role = match group.cap().filter(|_| is_capped) {
            Some(cap) => {
                clocks.read(worker, &mut group.line);
                let others = group.counted - usize::from(old == IdleRole::Counted);
                if others < cap { IdleRole::Counted } else { IdleRole::Watching }
            }
            None if old == IdleRole::Uncounted => {
                clocks.read(worker, &mut self.asleep_line);
                if self.asleep > 0 { IdleRole::Counted } else { old }
            }
            None => old,
        };
        if role != old {
            self.set_role(clocks, worker, worker, role);
        }
        role
    }

    /// Ends a worker's search, or its waking. Returns whether it was its zone's last searcher.
    pub(super) fn stop_searching(&mut self, clocks: &mut Clocks<'_>, worker: usize) -> bool {
        let was_searching = self.roles[worker] != IdleRole::Watching;
        self.set_role(clocks, worker, worker, IdleRole::Watching);
        let group = self.group_mut(worker);
        group.awake.retain(|&searcher| searcher != worker);
        was_searching && !group.has_searcher()
    }

    /// A watcher in the zone of `worker` for which there is room among the searchers.
    pub(super) fn watcher_to_promote(&self, worker: usize) -> Option<usize> {
        let group = self.group(worker);
        if group.counted >= group.cap()? {
            return None;
        }
        group.awake.iter().rev().copied().find(|&other| self.roles[other] == IdleRole::Watching)
    }

    /// Puts a worker to sleep that has stopped searching.
    pub(super) fn fall_asleep(&mut self, clocks: &mut Clocks<'_>, worker: usize) {
        let group = self.group_mut(worker);
        group.sleepers.push(worker);
        clocks.write(worker, &mut group.line);
        clocks.write(worker, &mut self.asleep_line);
        self.asleep += 1;
    }

    /// Lets `thread` count a sleeping worker as searching.
    pub(super) fn rouse(&mut self, clocks: &mut Clocks<'_>, thread: Thread, worker: usize) {
        self.group_mut(worker).sleepers.retain(|&sleeper| sleeper != worker);
        self.set_role(clocks, thread, worker, IdleRole::Counted);
        clocks.write(thread, &mut self.asleep_line);
        self.asleep -= 1;
    }

    /// The sleeper that `thread` wakes for new work: the one that the work is addressed to, or else
    /// the nearest, unless someone at least as near searches.
    pub(super) fn sleeper_for(
        &mut self,
        clocks: &mut Clocks<'_>,
        thread: Thread,
        placed: Placed,
    ) -> Option<usize> {
        clocks.read(thread, &mut self.asleep_line);
        if self.asleep == 0 {
            return None;
        }
        let near = placed.near.0;
        if placed.addressed && self.group(near).sleepers.contains(&near) {
            return Some(near);
        }
        let reach = if placed.confined { 1 } else { usize::MAX };
        for &group in self.outward[self.group_of[near]].iter().take(reach) {
            let group = &mut self.groups[group];
            clocks.read(thread, &mut group.line);
            if group.has_searcher() {
                return None;
            } else if let Some(sleeper) = group.sleeper_nearest(near) {
                return Some(sleeper);
            }
        }
        None
    }

    /// The nearest sleeper in a worker's own zone.
    pub(super) fn neighbour_asleep(&self, worker: usize) -> Option<usize> {
        self.group(worker).sleeper_nearest(worker)
    }

    /// How many zones have workers.
    pub(super) fn zones(&self) -> usize {
        self.groups.len()
    }

    /// The idle workers that are awake in the `nth` zone from `near`, with the newest last.
    pub(super) fn awake_in(&self, near: usize, nth: usize) -> &[usize] {
        &self.groups[self.outward[self.group_of[near]][nth]].awake
    }
}
