//! Decides which task uses each device next, what makes room for it, and where its data come from.
//! Events go in through `handle_*`, and [`Action`]s come out; there is no I/O, thread or clock.
//!
//! A task is *expected* from its submission, *waiting* once it is ready and has been sent to a device,
//! and *running* from [`Action::Start`], which gives it a permit and all of its bytes at once.
//!
//! **No overshoot.** Bytes are counted from the action that lets them be allocated to the one that
//! frees them, and a task starts only if its device's count stays within the capacity.
//!
//! **No deadlock.** Only a running task or a transfer under way holds anything that cannot be taken
//! from it, and neither waits for a task: other copies can spill, and a stage gives its permit up
//! unless its next task is ready. So once running tasks and transfers have ended, the first in each
//! queue fits. A stage that waits for its turn waits for an earlier one of its scope, which cannot
//! depend on it.
//!
//! **No starvation.** Of the tasks that can have a device's permit, the one of highest priority that has
//! waited longest is next, and none passes it, however small.
//!
//! **No stale copy.** A writer's copy is the only one by the time that its body runs. So every copy that
//! can be read is current, and the host's is too unless one is dirty or being saved.
//!
//! We rejected a permit that a stage keeps while it waits. What it waits for may need one: an earlier
//! task, a nested scope, or a task of another rank that depends on either.
#![forbid(unsafe_code)]

mod action;
mod copies;
mod network;
mod permits;
mod requirements;
mod start;
mod write_back;

use std::cmp::Reverse;
use std::collections::VecDeque;

use rustc_hash::FxHashMap;

pub use self::action::{Action, AfterWriteBack, Load};
use self::copies::{CopyTable, DeviceCopy, State};
use self::permits::{Leaving, Permit, Permits, Position};
pub use self::requirements::{
    DataRequirement, DatumId, DeviceId, Holder, Limits, Requirements, StageId, TaskId,
};

/// A task that is waiting or running.
#[derive(Debug)]
struct ReadyTask {
    requirements: Requirements,
    device: DeviceId,
    position: Position,
    /// Whether the driver has refused the task memory, so that it is to have the whole device.
    alone: bool,
    /// The copies on other devices that the task's loads are reading.
    sources: Vec<(DeviceId, DataRequirement)>,
}

/// A write-back that waits for a save, or for the network.
#[derive(Debug)]
struct WriteBack {
    id: TaskId,
    /// The data that are still to be dealt with, the next one last.
    data: Vec<(DatumId, AfterWriteBack)>,
}

/// Why a copy is saved or freed.
#[derive(Clone, Copy, PartialEq)]
enum Reason {
    Spill,
    /// The datum is wanted somewhere else.
    Coherence,
}

#[derive(Debug)]
struct Device {
    limits: Limits,
    copies: CopyTable,
    /// The scratch of all running tasks.
    scratch_bytes: u64,
    peak_bytes: u64,
    /// How many tasks are running.
    running: usize,
    /// Whether the running task has the device to itself.
    exclusive: bool,
}

impl Device {
    fn used_bytes(&self) -> u64 {
        self.copies.resident_bytes + self.scratch_bytes
    }

    fn note_peak(&mut self) {
        debug_assert!(self.used_bytes() <= self.limits.capacity_bytes, "no overshoot");
        self.peak_bytes = self.peak_bytes.max(self.used_bytes());
    }
}

/// The state of a runtime's devices: their copies, their permits and their ready tasks.
///
/// The caller keeps conflicting uses apart, as a task graph does: a task that writes a datum, or a
/// write-back that frees it, is never in here beside another that names it.
#[derive(Debug)]
pub struct Admission {
    devices: Vec<Device>,
    /// Counts arrivals and departures of tasks, to order them.
    clock: u64,
    permits: Permits,
    tasks: FxHashMap<TaskId, ReadyTask>,
    /// The write-backs that wait, by the datum that they wait for.
    write_backs: FxHashMap<DatumId, Vec<WriteBack>>,
    actions: VecDeque<Action>,
}

impl Admission {
    /// For devices with these limits, which are numbered in this order.
    pub fn new(limits: &[Limits]) -> Self {
        let device = |&limits| Device {
            limits,
            copies: CopyTable::default(),
            scratch_bytes: 0,
            peak_bytes: 0,
            running: 0,
            exclusive: false,
        };
        Self {
            devices: limits.iter().map(device).collect(),
            clock: 0,
            permits: Permits::new(limits.iter().map(|limits| limits.permits)),
            tasks: FxHashMap::default(),
            write_backs: FxHashMap::default(),
            actions: VecDeque::new(),
        }
    }

    /// Every device.
    pub fn devices(&self) -> impl Iterator<Item = DeviceId> + use<> {
        (0..self.devices.len()).map(DeviceId)
    }

    /// A device's bytes that are allocated, or promised to running tasks.
    pub fn used_bytes(&self, device: DeviceId) -> u64 {
        self.devices[device.0].used_bytes()
    }

    /// The most that [`used_bytes`](Self::used_bytes) has been.
    pub fn peak_bytes(&self, device: DeviceId) -> u64 {
        self.devices[device.0].peak_bytes
    }

    /// How many of a device's permits are held.
    pub fn permits_held(&self, device: DeviceId) -> usize {
        self.permits.held(device)
    }

    /// Whether there is no record of any task, stage or copy.
    pub fn is_empty(&self) -> bool {
        self.tasks.is_empty()
            && self.write_backs.is_empty()
            && self.devices.iter().all(|device| device.copies.is_empty())
            && self.permits.is_empty()
    }

    /// The device that a task must go to, because an earlier one of its stage has.
    pub fn device_of_stage(&self, requirements: &Requirements) -> Option<DeviceId> {
        self.permits.device_of(requirements.stage?)
    }

    /// Whether a task on `device` would have to load a datum that no task there is going to load anyway.
    pub fn lacks(&self, device: DeviceId, datum: DatumId) -> bool {
        let copy = self.copy(device, datum);
        copy.state == State::Absent && copy.waiting == 0
    }

    /// The device whose copy of a datum is newer than the host's, if there is one.
    pub fn owner(&self, datum: DatumId) -> Option<DeviceId> {
        self.devices().find(|&device| self.copy(device, datum).is_newer())
    }

    fn copy(&self, device: DeviceId, datum: DatumId) -> DeviceCopy {
        self.devices[device.0].copies.get(datum)
    }

    fn change(&mut self, device: DeviceId, datum: DatumId, change: impl FnOnce(&mut DeviceCopy)) {
        self.devices[device.0].copies.change(datum, change);
    }

    /// A task has been submitted. It will become ready, or be withdrawn.
    pub fn handle_expected(&mut self, requirements: &Requirements) {
        for device in &mut self.devices {
            for need in &requirements.needs {
                device.copies.change(need.datum, |copy| copy.expected += 1);
            }
        }
        if let Some(stage) = requirements.stage {
            self.permits.expect(stage);
        }
    }

    /// An expected task is skipped, or runs on the host.
    pub fn handle_withdrawn(&mut self, requirements: &Requirements) {
        for device in &mut self.devices {
            for need in &requirements.needs {
                device.copies.change(need.datum, |copy| copy.expected -= 1);
            }
        }
        if let Some(stage) = requirements.stage {
            self.permits.forget(stage);
        }
    }

    /// An expected task is ready, and is to run on `device`.
    ///
    /// # Panics
    /// If the task needs more than the device's capacity, or its stage is on another device.
    pub fn handle_ready(&mut self, task: TaskId, device: DeviceId, requirements: Requirements) {
        assert!(
            requirements.bytes() <= self.devices[device.0].limits.capacity_bytes,
            "a task that can never fit is not to wait"
        );
        for other in self.devices().filter(|&other| other != device) {
            for need in &requirements.needs {
                self.change(other, need.datum, |copy| copy.expected -= 1);
            }
        }
        self.clock += 1;
        let position = Position { priority: Reverse(requirements.priority), arrival: self.clock };
        let sources = Vec::new();
        self.enqueue(task, ReadyTask { requirements, device, position, alone: false, sources });
    }

    fn enqueue(&mut self, task: TaskId, entry: ReadyTask) {
        for need in &entry.requirements.needs {
            self.change(entry.device, need.datum, |copy| copy.waiting += 1);
        }
        self.permits.enter(entry.device, entry.position, task, entry.requirements.stage);
        self.tasks.insert(task, entry);
    }

    /// A task's loads have arrived. When its body has run, call [`handle_ran`](Self::handle_ran).
    pub fn handle_loaded(&mut self, task: TaskId) {
        let ReadyTask { requirements, device, .. } = &self.tasks[&task];
        for need in &requirements.needs {
            self.devices[device.0].copies.change(need.datum, |copy| {
                if need.writes {
                    copy.state = State::Dirty;
                } else if copy.state == State::Loading {
                    copy.state = State::Clean;
                }
            });
        }
        for (source, need) in self.unpin_sources(task) {
            if need.writes {
                self.free(source, need.datum, Reason::Coherence);
            }
        }
    }

    fn unpin_sources(&mut self, task: TaskId) -> Vec<(DeviceId, DataRequirement)> {
        let entry = self.tasks.get_mut(&task).expect("only a task that has started has loads");
        let sources = std::mem::take(&mut entry.sources);
        for &(source, need) in &sources {
            self.change(source, need.datum, |copy| copy.pins -= 1);
        }
        sources
    }

    /// A task's body has ended, well or not, and its scratch is freed.
    pub fn handle_ran(&mut self, task: TaskId) {
        self.unreserve(task, Leaving::ForGood);
    }

    /// A task has not run, and all that was allocated for it is freed. Returns whether the task
    /// waits again, to have the device to itself: it does if its first attempt failed
    /// `for_want_of_memory`.
    pub fn handle_unloaded(&mut self, task: TaskId, for_want_of_memory: bool) -> bool {
        self.unpin_sources(task);
        if !for_want_of_memory || self.tasks[&task].alone {
            self.unreserve(task, Leaving::ForGood);
            return false;
        }
        self.unreserve(task, Leaving::ToRetry);
        let entry = self.tasks.remove(&task).expect("the task was just looked at");
        let device = entry.device;
        let holder = entry.requirements.holder(task);
        // The task keeps its position in the queue.
        self.enqueue(task, ReadyTask { alone: true, ..entry });
        self.release(device, holder, Leaving::ToRetry);
        true
    }

    /// Lets go of a running task's scratch and copies, but not of its permit.
    fn unreserve(&mut self, task: TaskId, leaving: Leaving) {
        let ReadyTask { requirements, device, .. } = &self.tasks[&task];
        let device = &mut self.devices[device.0];
        device.exclusive = false;
        device.running -= 1;
        device.scratch_bytes -= requirements.scratch_bytes;
        self.clock += 1;
        for need in &requirements.needs {
            device.copies.change(need.datum, |copy| {
                copy.running -= 1;
                copy.last_use = self.clock;
                if leaving == Leaving::ForGood {
                    copy.expected -= 1;
                }
                // A copy that is still loading was allocated for this task, and has been freed with
                // it.
                if copy.state == State::Loading {
                    copy.state = State::Absent;
                }
            });
        }
    }

    /// A task that has run, or will not try again, gives up its permit. The tasks that it has made
    /// ready should be reported first, so that its stage can keep the permit.
    pub fn handle_left(&mut self, task: TaskId) {
        let entry = self.tasks.remove(&task).expect("only a task that has started can leave");
        self.release(entry.device, entry.requirements.holder(task), Leaving::ForGood);
    }

    fn release(&mut self, device: DeviceId, holder: Holder, leaving: Leaving) {
        if self.permits.leave(device, holder, leaving) == Permit::Released {
            self.actions.push_back(Action::Released(device, holder));
        }
    }

    /// The next thing to do. Call it until there is none, after any events.
    pub fn poll(&mut self) -> Option<Action> {
        for device in self.devices() {
            if self.actions.is_empty() && !self.devices[device.0].exclusive {
                self.try_to_start(device);
            }
        }
        self.actions.pop_front()
    }

    fn save(&mut self, device: DeviceId, datum: DatumId, reason: Reason) {
        self.change(device, datum, |copy| {
            debug_assert_eq!(copy.state, State::Dirty);
            copy.state = State::Saving;
        });
        self.actions.push_back(Action::Save { device, datum, spill: reason == Reason::Spill });
    }

    fn free(&mut self, device: DeviceId, datum: DatumId, reason: Reason) {
        self.change(device, datum, |copy| {
            debug_assert!(copy.is_idle() && copy.state != State::Saving);
            copy.state = State::Absent;
        });
        self.actions.push_back(Action::Free { device, datum, spill: reason == Reason::Spill });
    }
}
