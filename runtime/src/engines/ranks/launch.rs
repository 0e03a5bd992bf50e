//! A launch over shared data. In a group of one it needs its members' slots; in any other, the points
//! that concern this rank.
#![forbid(unsafe_code)]

use std::sync::{Arc, Mutex};

use neardag_comm::protocol::{Datum, is_small_group};
use rustc_hash::FxHashSet;

use super::at_home::accepts_shared_tasks;
use super::calls;
use super::launch_plan::{LaunchKey, LaunchPlan, TransferPlan, WholeUse};
use super::operand::{Intent, ListedAccesses, Operand};
use super::shared_graph::{Replaying, SharedGraph};
use super::shared_use::{LocalCopy, SharedDatum};
use super::task::SharedDraft;
use crate::graph::launch::grid::{GridUse, Touches};
use crate::graph::state::Graph;
use crate::kernel::series::geometry::Bounds;
use crate::kernel::slot::SlotPtr;
use crate::support::sync::lock;

/// How often the transfers of one kind of launch are planned at most. Further launches that suit none of those
/// plans work theirs out point by point.
const MOST_TRANSFER_PLANS: usize = 4;

/// The slot of a datum or a part, once some task has used it.
pub(crate) fn known_slot(shared: &SharedGraph, target: SharedDatum) -> Option<SlotPtr> {
    let master = shared.find_slot(target.datum, LocalCopy::Master)?;
    target.part.map_or(Some(master), |part| shared.parts.borrow().known_slot(part, master))
}

/// Whether a task could use the master copy of each datum that `is_member`, with no step before it.
pub(crate) fn are_at_home(
    graph: &Graph,
    shared: &SharedGraph,
    is_member: impl Fn(&Datum) -> bool,
) -> bool {
    shared.size == 1
        && accepts_shared_tasks(graph)
        && !shared.replicas.borrow().unmerged().any(is_member)
}

/// A launch whose grids have only shared members, in a group of several ranks.
pub(crate) struct SharedLaunch<'a, 's> {
    pub(crate) bounds: Bounds,
    pub(crate) draft: SharedDraft<'a, 's>,
    /// Each use of a grid, with the data that its members are, or are parts of.
    pub(crate) grids: &'a [(GridUse<'a>, &'a FxHashSet<Datum>)],
    /// The accesses that every point has.
    pub(crate) wholes: &'a ListedAccesses,
    /// Gives all the accesses of the point of an index.
    pub(crate) accesses_of: &'a dyn Fn(usize) -> ListedAccesses,
}

fn use_of(whole: &Operand) -> WholeUse {
    match whole.intent {
        Intent::Read(_) => WholeUse::Read,
        Intent::Reduce(_) | Intent::ReduceBy(_) if whole.target.part.is_none() => WholeUse::Reduce,
        _ => WholeUse::Write,
    }
}

/// The points of a launch that this rank has yet to visit.
pub(crate) struct PointsLeft {
    plan: Arc<LaunchPlan>,
    are_transfers_submitted: bool,
}

impl PointsLeft {
    pub(crate) fn indices(&self) -> &[usize] {
        if self.are_transfers_submitted { &self.plan.own_points } else { &self.plan.points }
    }
}

impl SharedLaunch<'_, '_> {
    /// Takes the steps that can come before all points, and gives the points to visit; or `None` for all.
    pub(crate) fn begin(&self) -> Option<PointsLeft> {
        let shared = &*self.draft.shared;
        let key = self.key()?;
        let known =
            shared.launch_plans.borrow().get(&key).filter(|plan| self.suits(plan, shared)).cloned();
        let is_repeated = known.is_some();
        let plan = known.unwrap_or_else(|| {
            let plan = Arc::new(self.make_plan(shared));
            shared.launch_plans.borrow_mut().insert(key, Arc::clone(&plan));
            plan
        });
        // Otherwise the owner would talk to each of those ranks.
        if !is_small_group(shared.size) && 2 * plan.runners > shared.size as usize {
            for &whole in self.wholes.shared.iter().filter(|whole| !whole.changes()) {
                calls::broadcast(self.draft.local.graph, shared, &self.draft.local.spec, whole);
            }
        }
        let are_transfers_submitted = is_repeated && self.submit_transfers(&plan);
        Some(PointsLeft { plan, are_transfers_submitted })
    }

    /// Submits the transfers of all the points by a plan, and returns whether that was possible.
    fn submit_transfers(&self, plan: &LaunchPlan) -> bool {
        let shared = &*self.draft.shared;
        // A recording makes a plan of its own. A write to local data has to be noted at each point of another rank.
        if !accepts_shared_tasks(self.draft.local.graph)
            || shared.replaying.get() != Replaying::No
            || self.wholes.local.iter().any(|used| used.mode.writes())
        {
            return false;
        }
        let suits = |transfers: &&TransferPlan| transfers.suits(&self.draft, self.accesses_of);
        let follow = |transfers: &TransferPlan| transfers.follow(&self.draft, &self.wholes.local);
        let mut attempts = lock(&plan.transfers);
        if let Some(known) = attempts.iter().flatten().find(suits) {
            follow(known);
            return true;
        }
        if attempts.len() == MOST_TRANSFER_PLANS {
            return false;
        }
        let is_member = |datum: &Datum| self.has_member(datum);
        let new = TransferPlan::new(&self.draft, &plan.points, self.accesses_of, &is_member);
        let is_planned = new.as_ref().map(follow).is_some();
        attempts.push(new);
        is_planned
    }

    fn has_member(&self, datum: &Datum) -> bool {
        self.grids.iter().any(|(_, members)| members.contains(datum))
    }

    /// `None` if the points write a whole; or if their ranks could depend on where the wholes lie among the
    /// grids, which a key does not say.
    fn key(&self) -> Option<LaunchKey> {
        let grid = |(used, _): &(GridUse<'_>, _)| {
            let shift = if let Touches::Read(shift) = used.touches { Some(*shift) } else { None };
            (Arc::downgrade(used.grid), shift)
        };
        let whole = |whole: &Operand| (whole.target.datum, use_of(whole));
        let key = LaunchKey {
            bounds: self.bounds,
            chosen_rank: self.draft.chosen_rank,
            grids: self.grids.iter().map(grid).collect(),
            wholes: self.wholes.shared.iter().map(whole).collect(),
        };
        let has_whole = |wanted| key.wholes.iter().any(|&(_, used)| used == wanted);
        let is_placed =
            key.chosen_rank.is_some() || key.grids.iter().any(|(_, shift)| shift.is_none());
        if has_whole(WholeUse::Write)
            || !is_placed && has_whole(WholeUse::Read) && self.leads_with_whole()
        {
            return None;
        }
        Some(key)
    }

    /// Whether some point's first read could be that of a whole.
    fn leads_with_whole(&self) -> bool {
        let first_grid = self.grids.first().map(|(used, _)| used.touches);
        let is_always_there = matches!(first_grid, Some(Touches::Read(shift)) if shift.reach == 0);
        let accesses = (self.accesses_of)(0);
        let first_read = accesses.shared.iter().find(|operand| !operand.changes());
        let is_whole = |datum| self.wholes.shared.iter().any(|whole| whole.target.datum == datum);
        !is_always_there || first_read.is_none_or(|operand| is_whole(operand.target.datum))
    }

    fn suits(&self, plan: &LaunchPlan, shared: &SharedGraph) -> bool {
        let replicas = shared.replicas.borrow();
        plan.moves == replicas.moves()
            && self.grids.iter().all(|(_, members)| {
                replicas.held_among(members).all(|datum| plan.followed.contains(&datum))
            })
    }

    fn make_plan(&self, shared: &SharedGraph) -> LaunchPlan {
        let replicas = shared.replicas.borrow();
        let is_member = |datum: &Datum| self.has_member(datum);
        let runner_of = |accesses: &ListedAccesses| self.draft.runner(accesses);
        let all_points =
            || (0..self.bounds.shape.points()).map(|index| (index, (self.accesses_of)(index)));

        let mut followed: FxHashSet<_> =
            self.grids.iter().flat_map(|(_, members)| replicas.held_among(members)).collect();
        for (_, accesses) in all_points().filter(|(_, accesses)| runner_of(accesses) == shared.rank)
        {
            let others = accesses.shared.iter().filter(|operand| !shared.owns(operand.target));
            followed.extend(others.map(|operand| operand.target.datum).filter(is_member));
        }

        // A whole concerns its owner at each rank's first point, and any other rank at the very first.
        let owns_whole = self.wholes.shared.iter().any(|whole| shared.owns(whole.target));
        let mut runners = FxHashSet::default();
        let mut points = Vec::new();
        let mut own_points = Vec::new();
        for (index, accesses) in all_points() {
            let runner = runner_of(&accesses);
            let is_runners_first = runners.insert(runner);
            let is_followed = |operand: &Operand| {
                let datum = &operand.target.datum;
                followed.contains(datum) || shared.owns(operand.target) && is_member(datum)
            };
            if runner == shared.rank {
                own_points.push(index);
            }
            if index == 0
                || runner == shared.rank
                || is_runners_first && owns_whole
                || accesses.shared.iter().any(is_followed)
            {
                points.push(index);
            }
        }
        LaunchPlan {
            points,
            own_points,
            transfers: Mutex::default(),
            runners: runners.len(),
            followed,
            moves: replicas.moves(),
        }
    }
}
