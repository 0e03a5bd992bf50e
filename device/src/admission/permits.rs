//! Who holds each device's permits, and which task gets one next.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::{DeviceId, Holder, StageId, TaskId};

/// A ready task's place in its device's queue. The least goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Position {
    pub(super) priority: Reverse<i64>,
    pub(super) arrival: u64,
}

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
    /// Where the stage's first ready task was sent.
    device: Option<DeviceId>,
    ready: BTreeMap<Position, TaskId>,
    /// Whether one of the stage's tasks has the device.
    busy: bool,
    /// The stage's entry in its device's queue, if it has one.
    queued: Option<Position>,
}

#[derive(Debug)]
struct DevicePermits {
    /// How many permits there are.
    most: usize,
    holders: Vec<Holder>,
    /// The ready tasks outside stages, and the first of each stage that is free to go on.
    queue: BTreeMap<Position, TaskId>,
}

#[derive(Debug)]
pub(super) struct Permits {
    devices: Vec<DevicePermits>,
    stages: FxHashMap<StageId, Stage>,
    /// The stages that have yet to get their first permit.
    unserved: BTreeSet<StageId>,
}

impl Permits {
    /// For devices that have so many permits each.
    pub(super) fn new(counts: impl Iterator<Item = usize>) -> Self {
        let device = |most| DevicePermits { most, holders: Vec::new(), queue: BTreeMap::new() };
        Self {
            devices: counts.map(device).collect(),
            stages: FxHashMap::default(),
            unserved: BTreeSet::new(),
        }
    }

    pub(super) fn held(&self, device: DeviceId) -> usize {
        self.devices[device.0].holders.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        let is_unused = |own: &DevicePermits| own.holders.is_empty() && own.queue.is_empty();
        self.stages.is_empty() && self.devices.iter().all(is_unused)
    }

    pub(super) fn device_of(&self, stage: StageId) -> Option<DeviceId> {
        self.stages.get(&stage)?.device
    }

    /// A task of `stage` has been submitted.
    pub(super) fn expect(&mut self, stage: StageId) {
        if !self.stages.contains_key(&stage) {
            self.unserved.insert(stage);
        }
        self.stages.entry(stage).or_default().unfinished += 1;
    }

    /// A task is ready, and waits for a permit of `device`.
    pub(super) fn enter(
        &mut self,
        device: DeviceId,
        position: Position,
        task: TaskId,
        stage: Option<StageId>,
    ) {
        let Some(stage) = stage else {
            self.devices[device.0].queue.insert(position, task);
            return;
        };
        self.change(stage, |stage| {
            assert_eq!(*stage.device.get_or_insert(device), device, "a stage has one device");
            stage.ready.insert(position, task);
        });
    }

    /// The first task in a device's queue, of those that have a permit or can get one.
    pub(super) fn next(&self, device: DeviceId) -> Option<TaskId> {
        let DevicePermits { most, holders, queue } = &self.devices[device.0];
        if holders.len() < *most {
            return queue.values().next().copied();
        }
        // Every permit is held, so only a stage that has kept its own can go on.
        let queued = holders.iter().filter_map(|holder| match holder {
            Holder::Stage(stage) => self.stages[stage].queued,
            Holder::Task(_) => None,
        });
        queued.min().map(|position| queue[&position])
    }

    /// Gives the device to the task that [`next`](Self::next) named.
    pub(super) fn take(&mut self, device: DeviceId, position: Position, holder: Holder) {
        let DevicePermits { most, holders, queue } = &mut self.devices[device.0];
        queue.remove(&position);
        if !holders.contains(&holder) {
            debug_assert!(holders.len() < *most);
            holders.push(holder);
        }
        if let Holder::Stage(id) = holder {
            self.change(id, |stage| stage.busy = stage.ready.remove(&position).is_some());
            self.serve(id);
        }
    }

    /// A task has done with its device. A stage keeps its permit only if its next task is ready.
    pub(super) fn leave(&mut self, device: DeviceId, holder: Holder, leaving: Leaving) -> Permit {
        if let Holder::Stage(id) = holder {
            self.change(id, |stage| stage.busy = false);
            if leaving == Leaving::ForGood {
                self.forget(id);
            }
            if self.stages.get(&id).is_some_and(|stage| !stage.ready.is_empty()) {
                return Permit::Kept;
            }
        }
        self.devices[device.0].holders.retain(|&other| other != holder);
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

    /// Counts a stage as served, which lets the next stage of its scope into its queue.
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

    /// Changes a stage, and brings its entry in its device's queue up to date.
    fn change(&mut self, id: StageId, change: impl FnOnce(&mut Stage)) {
        let due = !self.unserved.contains(&id) || self.first_unserved(id.scope) == Some(id);
        let stage = self.stages.get_mut(&id).expect("a stage lasts until its last task leaves");
        change(stage);
        let Some(device) = stage.device else { return };
        let queue = &mut self.devices[device.0].queue;
        if let Some(position) = stage.queued.take() {
            queue.remove(&position);
        }
        if due
            && !stage.busy
            && let Some((&position, &task)) = stage.ready.first_key_value()
        {
            stage.queued = Some(position);
            queue.insert(position, task);
        }
    }
}
