//! Counts the bytes of the temporary data that have had their last use.

use crate::workload::{Awaited, TaskGraph};

#[derive(Default)]
pub(super) struct Temporaries {
    /// By datum, how many of its uses have not ended. Empty if the submitter never waits for memory.
    uses_left: Vec<u32>,
    pub(super) freed_bytes: u64,
}

impl Temporaries {
    pub(super) fn new(dag: &TaskGraph) -> Self {
        if !dag.sync_points.iter().any(|own| matches!(own.awaits, Awaited::Freed(_))) {
            return Self::default();
        }
        let mut uses_left = vec![0; dag.temporary_bytes.len()];
        for datum in (0..dag.tasks.len()).flat_map(|task| dag.data_of(task)) {
            uses_left[datum as usize] += 1;
        }
        Self { uses_left, freed_bytes: 0 }
    }

    /// `task` has ended.
    pub(super) fn count_uses(&mut self, dag: &TaskGraph, task: usize) {
        if self.uses_left.is_empty() {
            return;
        }
        for datum in dag.data_of(task).map(|datum| datum as usize) {
            self.uses_left[datum] -= 1;
            if self.uses_left[datum] == 0 {
                self.freed_bytes = self.freed_bytes.saturating_add(dag.temporary_bytes[datum]);
            }
        }
    }
}
