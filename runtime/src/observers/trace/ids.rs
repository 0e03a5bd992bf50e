//! Finds a task's id in a trace, from its scope and its serial number there.
#![forbid(unsafe_code)]

use std::ops::Range;

/// A task's place in submission order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SubmissionOrder {
    pub(super) scope: u64,
    /// The task's serial number or, in a replay, that of the replay's first task.
    pub(super) first_serial: u64,
    pub(super) iteration: u64,
    pub(super) serial: u64,
}

/// By id, the places of a trace's tasks.
pub(super) struct TaskIds(pub(super) Vec<SubmissionOrder>);

impl TaskIds {
    /// The id of the scope's first task that has this serial number or a later one.
    pub(super) fn first_from(&self, scope: u64, serial: u64) -> u32 {
        self.0.partition_point(|key| (key.scope, key.first_serial) < (scope, serial)) as u32
    }

    pub(super) fn range(&self, scope: u64, serials: &Range<u64>) -> Range<u32> {
        self.first_from(scope, serials.start)..self.first_from(scope, serials.end)
    }

    /// The id of a task or, if that is replayed, of its last iteration.
    pub(super) fn last_run(&self, scope: u64, serial: u64) -> Option<u32> {
        let ids = (0..self.first_from(scope, serial + 1)).rev();
        let mut earlier = ids.map(|id| (id, self.0[id as usize]));
        let (_, SubmissionOrder { first_serial, .. }) = earlier.clone().next()?;
        let (id, key) =
            earlier.find(|(_, key)| key.serial == serial || key.first_serial != first_serial)?;
        ((key.scope, key.serial) == (scope, serial)).then_some(id)
    }
}
