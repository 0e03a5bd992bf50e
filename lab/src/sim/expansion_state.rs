//! What a simulation keeps of its expanding tasks.

use std::collections::{BTreeSet, VecDeque};

use super::lines::Line;
use crate::workload::TaskGraph;

pub(super) struct Expansions {
    /// By expansion, its own tasks.
    pub(super) counts: Vec<TaskCounts>,
    /// How many expansions are *under way*: they have submitted all their tasks, and have not ended.
    pub(super) under_way: usize,
    /// The tasks of those that are under way.
    pub(super) total: TaskCounts,
    /// The scope's own expansions, and then by expansion, those that it submits.
    pub(super) siblings: Vec<Siblings>,
    /// The lock of what the runtime keeps for all expansions.
    pub(super) lock: Line,
}

#[derive(Clone, Default)]
pub(super) struct Siblings {
    pub(super) unfinished: BTreeSet<u32>,
    pub(super) not_admitted: VecDeque<u32>,
    /// How many have been admitted, and have yet to submit all their tasks.
    pub(super) uncounted: usize,
    pub(super) lock: Line,
}

#[derive(Clone, Copy, Default)]
pub(super) struct TaskCounts {
    pub(super) submitted: u64,
    pub(super) unfinished: u64,
}

impl Expansions {
    pub(super) fn new(dag: &TaskGraph) -> Self {
        Self {
            counts: vec![TaskCounts::default(); dag.expansions.len()],
            under_way: 0,
            total: TaskCounts::default(),
            siblings: vec![Siblings::default(); 1 + dag.expansions.len()],
            lock: Line::default(),
        }
    }

    pub(super) fn under(&mut self, parent: Option<u32>) -> &mut Siblings {
        &mut self.siblings[parent.map_or(0, |parent| 1 + parent as usize)]
    }
}
