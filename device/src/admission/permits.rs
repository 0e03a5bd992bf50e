//! Who holds a permit, and which task gets one next.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::{Holder, StageId, TaskId};

/// A ready task's place in the order of arrival.
pub(super) type Arrival = u64;

/// Whether a task that leaves the device will come back.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Leaving {
    ForGood,
    ToRetry,
}

/// What became of a permit when its task left.
#[derive(PartialEq)]
pub(super) enum Permit {
    Released,
    /// The task's stage keeps the permit for its next task.
    Kept,
}

#[derive(Debug, Default)]
struct Stage {
    /// How many of the stage's tasks have been submitted, and have not left.
    unfinished: usize,
    ready: BTreeMap<Arrival, TaskId>,
    /// Whether one of the stage's tasks has the device.
    busy: bool,
    /// The stage's entry in [`Permits::queue`], if it has one.
    queued: Option<Arrival>,
}

#[derive(Debug)]
pub(super) struct Permits {
    /// How many permits there are.
    most: usize,
    holders: Vec<Holder>,
    /// The ready tasks outside stages, and the first of each stage that is free to go on.
    queue: BTreeMap<Arrival, TaskId>,
    stages: FxHashMap<StageId, Stage>,
    /// The stages that have yet to get their first permit.
    unserved: BTreeSet<StageId>,
}

impl Permits {
    pub(super) fn new(most: usize) -> Self {
        Self {
            most,
            holders: Vec::new(),
            queue: BTreeMap::new(),
            stages: FxHashMap::default(),
            unserved: BTreeSet::new(),
        }
    }

    pub(super) fn held(&self) -> usize {
        self.holders.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.holders.is_empty() && self.queue.is_empty() && self.stages.is_empty()
    }

    /// A task of `stage` has been submitted.
    pub(super) fn expect(&mut self, stage: StageId) {
        if !self.stages.contains_key(&stage) {
            self.unserved.insert(stage);
        }
        self.stages.entry(stage).or_default().unfinished += 1;
    }

    /// A task is ready, and waits for a permit.
    pub(super) fn enter(&mut self, arrival: Arrival, task: TaskId, stage: Option<StageId>) {
        match stage {
            None => _ = self.queue.insert(arrival, task),
            Some(stage) => self.change(stage, |stage| _ = stage.ready.insert(arrival, task)),
        }
    }

    /// The task that has waited longest, of those that have a permit or can get one.
    pub(super) fn next(&self) -> Option<TaskId> {
        if self.holders.len() < self.most {
            return self.queue.values().next().copied();
        }
        // Every permit is held, so only a stage that has kept its own can go on.
        let queued = self.holders.iter().filter_map(|holder| match holder {
            Holder::Stage(stage) => self.stages[stage].queued,
            Holder::Task(_) => None,
        });
        queued.min().map(|arrival| self.queue[&arrival])
    }

    /// Gives the device to the task that [`next`](Self::next) named.
    pub(super) fn take(&mut self, arrival: Arrival, holder: Holder) {
        self.queue.remove(&arrival);
        if !self.holders.contains(&holder) {
            debug_assert!(self.holders.len() < self.most);
            self.holders.push(holder);
        }
        if let Holder::Stage(id) = holder {
            self.change(id, |stage| stage.busy = stage.ready.remove(&arrival).is_some());
            self.serve(id);
        }
    }

    /// A task has done with the device. A stage keeps its permit only if its next task is ready.
    pub(super) fn leave(&mut self, holder: Holder, leaving: Leaving) -> Permit {
        if let Holder::Stage(id) = holder {
            self.change(id, |stage| stage.busy = false);
            if leaving == Leaving::ForGood {
                self.forget(id);
            }
            if self.stages.get(&id).is_some_and(|stage| !stage.ready.is_empty()) {
                return Permit::Kept;
            }
        }
        self.holders.retain(|&other| other != holder);
        Permit::Released
    }

    /// One task of the stage will not come again.
    pub(super) fn forget(&mut self, id: StageId) {
        self.change(id, |stage| stage.unfinished -= 1);
        if self.stages[&id].unfinished == 0 {
            self.stages.remove(&id);
            self.serve(id);
        }
    }

    /// Counts a stage as served, which lets the next stage of its scope into the queue.
    fn serve(&mut self, id: StageId) {
        self.unserved.remove(&id);
        if let Some(next) = self.first_unserved(id.scope) {
            self.change(next, |_| {});
        }
    }

    fn first_unserved(&self, scope: u64) -> Option<StageId> {
        self.unserved
            .range(StageId { scope, number: 0 }..)
            .next()
            .copied()
            .filter(|first| first.scope == scope)
    }

    /// Changes a stage, and brings its entry in the queue up to date.
    fn change(&mut self, id: StageId, change: impl FnOnce(&mut Stage)) {
        let due = !self.unserved.contains(&id) || self.first_unserved(id.scope) == Some(id);
        let stage = self.stages.get_mut(&id).expect("a stage lasts until its last task leaves");
        if let Some(arrival) = stage.queued.take() {
            self.queue.remove(&arrival);
        }
        change(stage);
        if due
            && !stage.busy
            && let Some((&arrival, &task)) = stage.ready.first_key_value()
        {
            stage.queued = Some(arrival);
            self.queue.insert(arrival, task);
        }
    }
}
