//! Decides which task uses the device next, and what makes room for it. Events go in through
//! `handle_*`, and [`Action`]s come out; there is no I/O, thread or clock.
//!
//! A task is *expected* from its submission, *waiting* once it is ready, and *running* from
//! [`Action::Start`], which gives it a permit and all of its bytes at once.
//!
//! **No overshoot.** Bytes are counted from the action that lets them be allocated to the one that
//! frees them, and a task starts only if the count stays within the capacity.
//!
//! **No deadlock.** Only a running task holds anything that cannot be taken from it, and it waits for
//! nothing: other copies can spill, and a stage gives its permit up unless its next task is ready. So
//! once running tasks and saves have ended, the first in the queue fits. A stage that waits for its
//! turn waits for an earlier one of its scope, which cannot depend on it.
//!
//! **No starvation.** Of the tasks that can have a permit, the one that has waited longest is next,
//! and none passes it, however small.
//!
//! We rejected a permit that a stage keeps while it waits. What it waits for may need one: an earlier
//! task, a nested scope, or a task of another rank that depends on either.
#![forbid(unsafe_code)]

mod action;
mod copies;
mod permits;
mod requirements;

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

pub use self::action::{Action, AfterWriteBack};
use self::copies::{CopyTable, State};
use self::permits::{Arrival, Leaving, Permit, Permits};
pub use self::requirements::{DataRequirement, DatumId, Holder, Requirements, StageId, TaskId};

/// A task that is waiting or running.
#[derive(Debug)]
struct ReadyTask {
    requirements: Requirements,
    arrival: Arrival,
    /// Whether the driver has refused the task memory, so that it is to have the whole device.
    alone: bool,
}

/// A write-back that waits for a save.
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
    WriteBack,
}

/// The state of one device: its copies, its permits and its ready tasks.
///
/// The caller keeps conflicting uses apart, as a task graph does: a task that writes a datum, or a
/// write-back that frees it, is never in here beside another that names it.
#[derive(Debug)]
pub struct Admission {
    capacity_bytes: u64,
    /// The scratch of all running tasks.
    scratch_bytes: u64,
    peak_bytes: u64,
    /// How many tasks are running.
    running: usize,
    /// Whether the running task has the device to itself.
    exclusive: bool,
    /// Counts arrivals and departures of tasks, to order them.
    clock: u64,
    copies: CopyTable,
    permits: Permits,
    tasks: FxHashMap<TaskId, ReadyTask>,
    /// The write-backs that wait, by the copy whose save they wait for.
    write_backs: FxHashMap<DatumId, Vec<WriteBack>>,
    actions: VecDeque<Action>,
}

impl Admission {
    /// For a device of which `capacity_bytes` may be used, by `permits` tasks at a time.
    pub fn new(capacity_bytes: u64, permits: usize) -> Self {
        Self {
            capacity_bytes,
            scratch_bytes: 0,
            peak_bytes: 0,
            running: 0,
            exclusive: false,
            clock: 0,
            copies: CopyTable::default(),
            permits: Permits::new(permits),
            tasks: FxHashMap::default(),
            write_backs: FxHashMap::default(),
            actions: VecDeque::new(),
        }
    }

    /// The bytes that are allocated, or promised to running tasks.
    pub fn used_bytes(&self) -> u64 {
        self.copies.resident_bytes + self.scratch_bytes
    }

    /// The most that [`used_bytes`](Self::used_bytes) has been.
    pub fn peak_bytes(&self) -> u64 {
        self.peak_bytes
    }

    /// How many permits are held.
    pub fn permits_held(&self) -> usize {
        self.permits.held()
    }

    /// Whether there is no record of any task, stage or copy.
    pub fn is_empty(&self) -> bool {
        self.tasks.is_empty()
            && self.write_backs.is_empty()
            && self.copies.is_empty()
            && self.permits.is_empty()
    }

    /// The bytes that would have to be uploaded to run a task on the device, and those that would
    /// have to be downloaded to run it on the host.
    pub fn transfers(&self, requirements: &Requirements) -> [u64; 2] {
        [State::Absent, State::Dirty].map(|state| {
            requirements
                .needs
                .iter()
                .filter(|need| self.copies.get(need.datum).state == state)
                .map(|need| need.bytes)
                .sum()
        })
    }

    /// A task has been submitted. It will become ready, or be withdrawn.
    pub fn handle_expected(&mut self, requirements: &Requirements) {
        for need in &requirements.needs {
            self.copies.change(need.datum, |copy| copy.expected += 1);
        }
        if let Some(stage) = requirements.stage {
            self.permits.expect(stage);
        }
    }

    /// An expected task is skipped, or runs on the host.
    pub fn handle_withdrawn(&mut self, requirements: &Requirements) {
        for need in &requirements.needs {
            self.copies.change(need.datum, |copy| copy.expected -= 1);
        }
        if let Some(stage) = requirements.stage {
            self.permits.forget(stage);
        }
    }

    /// An expected task is ready.
    ///
    /// # Panics
    /// If the task needs more than the capacity.
    pub fn handle_ready(&mut self, task: TaskId, requirements: Requirements) {
        assert!(
            requirements.bytes() <= self.capacity_bytes,
            "a task that can never fit is not to wait"
        );
        self.clock += 1;
        self.enqueue(task, ReadyTask { requirements, arrival: self.clock, alone: false });
    }

    fn enqueue(&mut self, task: TaskId, entry: ReadyTask) {
        for need in &entry.requirements.needs {
            self.copies.change(need.datum, |copy| copy.waiting += 1);
        }
        self.permits.enter(entry.arrival, task, entry.requirements.stage);
        self.tasks.insert(task, entry);
    }

    /// A task's loads have arrived. When its body has run, call [`handle_ran`](Self::handle_ran).
    pub fn handle_loaded(&mut self, task: TaskId) {
        for need in &self.tasks[&task].requirements.needs {
            self.copies.change(need.datum, |copy| {
                if need.writes {
                    copy.state = State::Dirty;
                } else if copy.state == State::Loading {
                    copy.state = State::Clean;
                }
            });
        }
    }

    /// A task's body has ended, well or not, and its scratch is freed.
    pub fn handle_ran(&mut self, task: TaskId) {
        self.unreserve(task, Leaving::ForGood);
    }

    /// A task has not run, and all that was allocated for it is freed. Returns whether the task
    /// waits again, to have the device to itself: it does if its first attempt failed
    /// `for_want_of_memory`.
    pub fn handle_unloaded(&mut self, task: TaskId, for_want_of_memory: bool) -> bool {
        if !for_want_of_memory || self.tasks[&task].alone {
            self.unreserve(task, Leaving::ForGood);
            return false;
        }
        self.unreserve(task, Leaving::ToRetry);
        let entry = self.tasks.remove(&task).expect("the task was just looked at");
        let holder = entry.requirements.holder(task);
        // The task keeps its arrival, and so its place in the queue.
        self.enqueue(task, ReadyTask { alone: true, ..entry });
        self.release(holder, Leaving::ToRetry);
        true
    }

    /// Lets go of a running task's scratch and copies, but not of its permit.
    fn unreserve(&mut self, task: TaskId, leaving: Leaving) {
        self.exclusive = false;
        let requirements = &self.tasks[&task].requirements;
        self.running -= 1;
        self.scratch_bytes -= requirements.scratch_bytes;
        self.clock += 1;
        for need in &requirements.needs {
            self.copies.change(need.datum, |copy| {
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
        self.release(entry.requirements.holder(task), Leaving::ForGood);
    }

    fn release(&mut self, holder: Holder, leaving: Leaving) {
        if self.permits.leave(holder, leaving) == Permit::Released {
            self.actions.push_back(Action::Released(holder));
        }
    }

    /// The host wants the current versions of some data. [`Action::WrittenBack`] follows with `id`.
    pub fn handle_write_back(&mut self, id: TaskId, mut data: Vec<(DatumId, AfterWriteBack)>) {
        // Each turn of the loop takes the last datum one step further, until nothing is left to do
        // for it.
        while let Some(&(datum, after)) = data.last() {
            match self.copies.get(datum).state {
                State::Dirty if after != AfterWriteBack::Forget => {
                    self.save(datum, Reason::WriteBack)
                }
                State::Saving => {
                    self.write_backs.entry(datum).or_default().push(WriteBack { id, data });
                    return;
                }
                State::Clean | State::Dirty if after != AfterWriteBack::Keep => {
                    self.free(datum, Reason::WriteBack)
                }
                _ => _ = data.pop(),
            }
        }
        self.actions.push_back(Action::WrittenBack(id));
    }

    /// A save has ended. If it failed, the caller must see that nobody uses the datum.
    pub fn handle_saved(&mut self, datum: DatumId) {
        self.copies.change(datum, |copy| copy.state = State::Clean);
        for WriteBack { id, data } in self.write_backs.remove(&datum).unwrap_or_default() {
            self.handle_write_back(id, data);
        }
    }

    /// The next thing to do. Call it until there is none, after any events.
    pub fn poll(&mut self) -> Option<Action> {
        if self.actions.is_empty()
            && !self.exclusive
            && let Some(task) = self.permits.next()
            && self.make_room(task)
        {
            self.start(task);
        }
        self.actions.pop_front()
    }

    fn save(&mut self, datum: DatumId, reason: Reason) {
        self.copies.change(datum, |copy| {
            debug_assert_eq!(copy.state, State::Dirty);
            copy.state = State::Saving;
        });
        self.actions.push_back(Action::Save { datum, spill: reason == Reason::Spill });
    }

    fn free(&mut self, datum: DatumId, reason: Reason) {
        self.copies.change(datum, |copy| copy.state = State::Absent);
        self.actions.push_back(Action::Free { datum, spill: reason == Reason::Spill });
    }

    /// Spills copies to make room for `task`, and returns whether the task can start now.
    fn make_room(&mut self, task: TaskId) -> bool {
        let ReadyTask { requirements, alone, .. } = &self.tasks[&task];
        let mut wanted = requirements.scratch_bytes;
        let mut spillable = self.copies.idle_bytes;
        for need in &requirements.needs {
            let copy = self.copies.get(need.datum);
            match copy.state {
                State::Absent => wanted += need.bytes,
                // Another task is filling the copy, and may yet fail to.
                State::Loading => return false,
                // A write would tear the version that is on its way to the host.
                State::Saving if need.writes => return false,
                // The task's own copies must not spill.
                _ if copy.running == 0 => spillable -= copy.bytes,
                _ => {}
            }
        }
        let mut excess = if *alone {
            spillable
        } else {
            (self.used_bytes() + wanted).saturating_sub(self.capacity_bytes)
        };
        // Nothing spills for a task that must wait for another anyway.
        if excess > spillable || *alone && self.running > 0 {
            return false;
        }
        let mut victims = Vec::new();
        for id in self.copies.in_spilling_order() {
            if excess == 0 {
                break;
            }
            if requirements.needs.iter().all(|need| need.datum != id) {
                let copy = self.copies.get(id);
                excess = excess.saturating_sub(copy.bytes);
                victims.push((id, copy));
            }
        }
        // No victim is freed until all can be, since another task might use one meanwhile.
        let ready = victims.iter().all(|(_, copy)| copy.state == State::Clean);
        for (id, copy) in victims {
            if ready {
                self.free(id, Reason::Spill);
            } else if copy.state == State::Dirty {
                self.save(id, Reason::Spill);
            }
        }
        ready
    }

    /// Gives `task` its permit and all its bytes, for which there must be room.
    fn start(&mut self, task: TaskId) {
        let ReadyTask { requirements, arrival, alone } = &self.tasks[&task];
        let mut loads = Vec::new();
        for need in &requirements.needs {
            self.copies.change(need.datum, |copy| {
                copy.waiting -= 1;
                copy.running += 1;
                if copy.state == State::Absent {
                    copy.state = State::Loading;
                    copy.bytes = need.bytes;
                    loads.push(need.datum);
                }
            });
        }
        let holder = requirements.holder(task);
        self.exclusive = *alone;
        self.permits.take(*arrival, holder);
        self.running += 1;
        self.scratch_bytes += requirements.scratch_bytes;
        debug_assert!(self.used_bytes() <= self.capacity_bytes, "no overshoot");
        self.peak_bytes = self.peak_bytes.max(self.used_bytes());
        self.actions.push_back(Action::Start { task, holder, loads });
    }
}
