//! Who holds a permit, and whose turn is next.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::{Holder, StageId, TaskId};

/// A ready task's place in the order of arrival.
pub(super) type Ticket = u64;

#[derive(Debug, Default)]
struct Stage {
    /// Its tasks that have been submitted, and have not left.
    unfinished: usize,
    ready: BTreeMap<Ticket, TaskId>,
    /// Whether one of them has the device.
    busy: bool,
    /// Its entry in the line.
    listed: Option<Ticket>,
}

#[derive(Debug)]
pub(super) struct Permits {
    most: usize,
    holders: Vec<Holder>,
    /// The ready tasks outside stages, and the first of each stage that is free to go on.
    line: BTreeMap<Ticket, TaskId>,
    stages: FxHashMap<StageId, Stage>,
    /// The stages that have yet to get their first permit.
    unserved: BTreeSet<StageId>,
}

impl Permits {
    pub(super) fn new(most: usize) -> Self {
        let (holders, line, stages, unserved) = Default::default();
        Self { most, holders, line, stages, unserved }
    }

    pub(super) fn held(&self) -> usize {
        self.holders.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.holders.is_empty() && self.line.is_empty() && self.stages.is_empty()
    }

    pub(super) fn expect(&mut self, stage: StageId) {
        if !self.stages.contains_key(&stage) {
            self.unserved.insert(stage);
        }
        self.stages.entry(stage).or_default().unfinished += 1;
    }

    pub(super) fn enter(&mut self, ticket: Ticket, task: TaskId, stage: Option<StageId>) {
        match stage {
            None => _ = self.line.insert(ticket, task),
            Some(stage) => self.change(stage, |stage| _ = stage.ready.insert(ticket, task)),
        }
    }

    /// The task that has waited longest, of those that have a permit or can get one.
    pub(super) fn next(&self) -> Option<TaskId> {
        if self.holders.len() < self.most {
            return self.line.values().next().copied();
        }
        let listed = self.holders.iter().filter_map(|holder| match holder {
            Holder::Stage(stage) => self.stages[stage].listed,
            Holder::Task(_) => None,
        });
        listed.min().map(|ticket| self.line[&ticket])
    }

    /// Gives the device to the task that [`next`](Self::next) named.
    pub(super) fn take(&mut self, ticket: Ticket, holder: Holder) {
        self.line.remove(&ticket);
        if !self.holders.contains(&holder) {
            self.holders.push(holder);
        }
        if let Holder::Stage(id) = holder {
            self.change(id, |stage| stage.busy = stage.ready.remove(&ticket).is_some());
            self.serve(id);
        }
    }

    /// A task has done with the device, for good unless it is to try `again`. Returns whether that
    /// has freed a permit: a stage keeps its own only if its next task is ready.
    pub(super) fn leave(&mut self, holder: Holder, again: bool) -> bool {
        if let Holder::Stage(id) = holder {
            self.change(id, |stage| stage.busy = false);
            (!again).then(|| self.forget(id));
            if self.stages.get(&id).is_some_and(|stage| !stage.ready.is_empty()) {
                return false;
            }
        }
        self.holders.retain(|&other| other != holder);
        true
    }

    /// One task of the stage will not come again.
    pub(super) fn forget(&mut self, id: StageId) {
        self.change(id, |stage| stage.unfinished -= 1);
        if self.stages[&id].unfinished == 0 {
            self.stages.remove(&id);
            self.serve(id);
        }
    }

    /// Passes the turn to the next stage of the scope.
    fn serve(&mut self, id: StageId) {
        self.unserved.remove(&id);
        self.first_unserved(id.scope).inspect(|&next| self.change(next, |_| {}));
    }

    fn first_unserved(&self, scope: u64) -> Option<StageId> {
        self.unserved
            .range(StageId { scope, number: 0 }..)
            .next()
            .copied()
            .filter(|first| first.scope == scope)
    }

    /// Changes a stage, and brings its entry in the line up to date.
    fn change(&mut self, id: StageId, change: impl FnOnce(&mut Stage)) {
        let due = !self.unserved.contains(&id) || self.first_unserved(id.scope) == Some(id);
        let stage = self.stages.get_mut(&id).expect("a stage lasts until its last task leaves");
        stage.listed.take().and_then(|ticket| self.line.remove(&ticket));
        change(stage);
        if let Some((&ticket, &task)) = stage.ready.first_key_value().filter(|_| due && !stage.busy)
        {
            stage.listed = Some(ticket);
            self.line.insert(ticket, task);
        }
    }
}
