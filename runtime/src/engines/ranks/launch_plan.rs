//! Remembers which points of a launch concern this rank, so that the next such launch visits no others; and
//! what they transfer.
#![forbid(unsafe_code)]

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, Weak};

use neardag_comm::Rank;
use neardag_comm::protocol::{Datum, Snapshot, Step};
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::lowered::Lowered;
use super::operand::Operand;
use crate::graph::launch::grid::GridState;
use crate::kernel::series::geometry::{Bounds, Shift};

/// How many plans a scope remembers. A loop seldom has more kinds of launch.
const MOST_PLANS: usize = 64;

/// All that decides which points of a launch run where, and what they use.
pub(super) struct LaunchKey {
    pub(super) bounds: Bounds,
    pub(super) chosen_rank: Option<Rank>,
    /// Each grid, with the shift at which it is read; or `None` if it is written. The pointer keeps a later
    /// grid from having this one's address.
    pub(super) grids: SmallVec<[(Weak<GridState>, Option<Shift>); 4]>,
    /// The shared data that every point names, in their order.
    pub(super) wholes: SmallVec<[(Datum, WholeUse); 2]>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum WholeUse {
    Read,
    Reduce,
    Write,
}

impl PartialEq for LaunchKey {
    fn eq(&self, other: &Self) -> bool {
        (self.bounds, self.chosen_rank) == (other.bounds, other.chosen_rank)
            && self.wholes == other.wholes
            && self.grids.len() == other.grids.len()
            && self
                .grids
                .iter()
                .zip(&other.grids)
                .all(|((a, at_a), (b, at_b))| a.ptr_eq(b) && at_a == at_b)
    }
}

pub(super) struct LaunchPlan {
    /// The indices of the points that may concern this rank, in order.
    pub(super) points: Vec<usize>,
    /// The points among `points` that run on this rank.
    pub(super) own_points: Vec<usize>,
    /// The outcome of each attempt to plan the transfers. They differ in the replicas that the launch starts with.
    pub(super) transfers: Mutex<Vec<Option<TransferPlan>>>,
    /// How many ranks run some point.
    pub(super) runners: usize,
    /// The other ranks' members for which every point that uses one is among `points`.
    pub(super) followed: FxHashSet<Datum>,
    /// See `Replicas::moves`.
    pub(super) moves: u64,
}

/// See `launch_transfers`.
pub(super) struct TransferPlan {
    /// The data of the points that concern this rank.
    pub(super) data: FxHashSet<Datum>,
    /// The replicas and contributions of `data`, before and after the launch.
    pub(super) before: Snapshot,
    pub(super) after: Snapshot,
    /// The first point, and those that have steps or use a member across ranks.
    pub(super) points: Vec<PlannedPoint>,
}

pub(super) struct PlannedPoint {
    pub(super) index: usize,
    pub(super) point: Point,
    /// All but `Step::Run`.
    pub(super) steps: Vec<Step>,
}

pub(super) struct Point {
    pub(super) operands: SmallVec<[Operand; 4]>,
    pub(super) runner: Rank,
    pub(super) lowered: Lowered,
}

/// The newest plan is last.
#[derive(Default)]
pub(super) struct LaunchPlans(VecDeque<(LaunchKey, Arc<LaunchPlan>)>);

impl LaunchPlans {
    pub(super) fn get(&self, key: &LaunchKey) -> Option<&Arc<LaunchPlan>> {
        self.0.iter().rfind(|(own, _)| own == key).map(|(_, plan)| plan)
    }

    pub(super) fn insert(&mut self, key: LaunchKey, plan: Arc<LaunchPlan>) {
        let is_of_use = |own: &LaunchKey| {
            *own != key && own.grids.iter().all(|(grid, _)| grid.strong_count() > 0)
        };
        self.0.retain(|(own, _)| is_of_use(own));
        if self.0.len() == MOST_PLANS {
            self.0.pop_front();
        }
        self.0.push_back((key, plan));
    }
}
