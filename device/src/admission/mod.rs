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
//! once running tasks and saves have ended, the first in line fits. A stage that waits for its turn
//! waits for an earlier one of its scope, which cannot depend on it.
//!
//! **No starvation.** Of the tasks that can have a permit, the one that has waited longest is next,
//! and none passes it, however small.
//!
//! We rejected a permit that a stage keeps while it waits. What it waits for may need one: an earlier
//! task, a nested scope, or a task of another rank that depends on either.
#![forbid(unsafe_code)]

mod copies;
mod permits;

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use self::copies::{Copies, State};
use self::permits::{Permits, Ticket};

/// Names a datum for as long as it has a copy, or an expected task uses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DatumId(pub u64);

/// Names a task, or a recall, until it has left.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TaskId(pub u64);

/// Names a chain of tasks that share a permit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StageId {
    /// The stages of one scope get their first permits in the order of their numbers.
    pub scope: u64,
    /// It rises with submission.
    pub number: u64,
}

/// Who has a permit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Holder {
    /// A task outside any stage.
    Task(TaskId),
    /// A stage.
    Stage(StageId),
}

/// One datum of a task.
#[derive(Clone, Copy, Debug)]
pub struct Need {
    /// Which.
    pub datum: DatumId,
    /// Its size.
    pub bytes: u64,
    /// Whether the task may change it.
    pub writes: bool,
}

/// All that a task wants of the device.
#[derive(Clone, Debug, Default)]
pub struct Claim {
    /// Its data, each once.
    pub needs: Vec<Need>,
    /// Memory for the task alone.
    pub scratch_bytes: u64,
    /// Its stage, if it is in one.
    pub stage: Option<StageId>,
}

impl Claim {
    /// The size of its data and scratch.
    pub fn bytes(&self) -> u64 {
        self.needs.iter().map(|need| need.bytes).fold(self.scratch_bytes, u64::saturating_add)
    }

    fn holder(&self, task: TaskId) -> Holder {
        self.stage.map_or(Holder::Task(task), Holder::Stage)
    }
}

/// What becomes of a copy when the host recalls its datum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// The host will read the datum: it is saved, and stays.
    Keep,
    /// The host will write it: it is saved, and freed.
    Free,
    /// Nobody will look at it again: it is only freed.
    Forget,
}

/// What the driver of an [`Admission`] must do. It must begin these in order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Allocate and fill `loads`, and the scratch. Then call [`Admission::handle_loaded`], or else
    /// [`Admission::handle_unloaded`].
    Start {
        /// Which task.
        task: TaskId,
        /// Whose permit it runs under.
        holder: Holder,
        /// Its data that have no copy.
        loads: Vec<DatumId>,
    },
    /// Download a copy, and call [`Admission::handle_saved`].
    Save {
        /// Whose.
        datum: DatumId,
        /// Whether that is to make room.
        spill: bool,
    },
    /// Free a copy.
    Free {
        /// Whose.
        datum: DatumId,
        /// Whether that is to make room.
        spill: bool,
    },
    /// Nothing: a permit has been released.
    Released(Holder),
    /// Let the host go on: it has all that it recalled.
    Recalled(TaskId),
}

#[derive(Debug)]
struct Entry {
    claim: Claim,
    ticket: Ticket,
    /// The driver has refused it memory, so it is to have the whole device.
    alone: bool,
}

type Recall = (TaskId, Vec<(DatumId, Fate)>);

/// The books of one device.
///
/// The caller keeps conflicting uses apart, as a task graph does: a task that writes a datum, or a
/// recall that frees it, is never in here beside another that names it.
#[derive(Debug)]
pub struct Admission {
    capacity_bytes: u64,
    scratch_bytes: u64,
    peak_bytes: u64,
    running: usize,
    /// Whether the one that is running has the device to itself.
    taken: bool,
    clock: u64,
    copies: Copies,
    permits: Permits,
    tasks: FxHashMap<TaskId, Entry>,
    /// By the copy whose save they wait for.
    recalls: FxHashMap<DatumId, Vec<Recall>>,
    actions: VecDeque<Action>,
}

impl Admission {
    /// For a device of which `capacity_bytes` may be used, by `permits` tasks at a time.
    pub fn new(capacity_bytes: u64, permits: usize) -> Self {
        let (scratch_bytes, peak_bytes, running, clock, copies, tasks, recalls, actions) =
            Default::default();
        let permits = Permits::new(permits);
        Self {
            capacity_bytes,
            scratch_bytes,
            peak_bytes,
            running,
            taken: false,
            clock,
            copies,
            permits,
            tasks,
            recalls,
            actions,
        }
    }

    /// The bytes that are allocated, or promised to running tasks.
    pub fn used_bytes(&self) -> u64 {
        self.copies.resident_bytes + self.scratch_bytes
    }

    /// The most that there have been.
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
            && self.recalls.is_empty()
            && self.copies.is_empty()
            && self.permits.is_empty()
    }

    /// The bytes that would have to be uploaded to run a task on the device, and those that would
    /// have to be downloaded to run it on the host.
    pub fn transfers(&self, claim: &Claim) -> [u64; 2] {
        [State::Absent, State::Dirty].map(|state| {
            claim
                .needs
                .iter()
                .filter(|need| self.copies.get(need.datum).state == state)
                .map(|need| need.bytes)
                .sum()
        })
    }

    /// A task has been submitted. It will become ready, or be withdrawn.
    pub fn handle_expected(&mut self, claim: &Claim) {
        claim
            .needs
            .iter()
            .for_each(|need| self.copies.change(need.datum, |copy| copy.expected += 1));
        claim.stage.inspect(|&stage| self.permits.expect(stage));
    }

    /// An expected task is skipped, or runs on the host.
    pub fn handle_withdrawn(&mut self, claim: &Claim) {
        claim
            .needs
            .iter()
            .for_each(|need| self.copies.change(need.datum, |copy| copy.expected -= 1));
        claim.stage.inspect(|&stage| self.permits.forget(stage));
    }

    /// An expected task is ready.
    ///
    /// # Panics
    /// If it needs more than the capacity.
    pub fn handle_ready(&mut self, task: TaskId, claim: Claim) {
        assert!(claim.bytes() <= self.capacity_bytes, "a task that can never fit is not to wait");
        self.clock += 1;
        self.enqueue(task, Entry { claim, ticket: self.clock, alone: false });
    }

    fn enqueue(&mut self, task: TaskId, entry: Entry) {
        entry
            .claim
            .needs
            .iter()
            .for_each(|need| self.copies.change(need.datum, |copy| copy.waiting += 1));
        self.permits.enter(entry.ticket, task, entry.claim.stage);
        self.tasks.insert(task, entry);
    }

    /// A task's loads have arrived. When its body has run, call [`handle_ran`](Self::handle_ran).
    pub fn handle_loaded(&mut self, task: TaskId) {
        for need in &self.tasks[&task].claim.needs {
            self.copies.change(need.datum, |copy| match copy.state {
                _ if need.writes => copy.state = State::Dirty,
                State::Loading => copy.state = State::Clean,
                _ => {}
            });
        }
    }

    /// A task's body has ended, well or not, and its scratch is freed.
    pub fn handle_ran(&mut self, task: TaskId) {
        self.unreserve(task, false);
    }

    /// A task has not run, and all that was allocated for it is freed. If that was `for_want_of_memory`
    /// and its first attempt, this returns true and it waits again, to have the device to itself.
    pub fn handle_unloaded(&mut self, task: TaskId, for_want_of_memory: bool) -> bool {
        let again = for_want_of_memory && !self.tasks[&task].alone;
        self.unreserve(task, again);
        if again {
            let entry = self.tasks.remove(&task).expect("it was just looked at");
            let holder = entry.claim.holder(task);
            self.enqueue(task, Entry { alone: true, ..entry });
            self.release(holder, true);
        }
        again
    }

    fn unreserve(&mut self, task: TaskId, again: bool) {
        self.taken = false;
        let claim = &self.tasks[&task].claim;
        (self.running, self.scratch_bytes, self.clock) =
            (self.running - 1, self.scratch_bytes - claim.scratch_bytes, self.clock + 1);
        for need in &claim.needs {
            self.copies.change(need.datum, |copy| {
                (copy.running, copy.expected, copy.last_use) =
                    (copy.running - 1, copy.expected - u32::from(!again), self.clock);
                if copy.state == State::Loading {
                    copy.state = State::Absent;
                }
            });
        }
    }

    /// A task that has run, or will not try again, gives up its permit. The tasks that it has made
    /// ready should be reported first, so that its stage can keep that.
    pub fn handle_left(&mut self, task: TaskId) {
        let entry = self.tasks.remove(&task).expect("only a task that has started can leave");
        self.release(entry.claim.holder(task), false);
    }

    fn release(&mut self, holder: Holder, again: bool) {
        if self.permits.leave(holder, again) {
            self.actions.push_back(Action::Released(holder));
        }
    }

    /// The host wants the current versions of some data.
    pub fn handle_recall(&mut self, recall: TaskId, mut data: Vec<(DatumId, Fate)>) {
        while let Some(&(datum, fate)) = data.last() {
            match self.copies.get(datum).state {
                State::Dirty if fate != Fate::Forget => self.save(datum, false),
                State::Saving => {
                    return self.recalls.entry(datum).or_default().push((recall, data));
                }
                State::Clean | State::Dirty if fate != Fate::Keep => self.free(datum, false),
                _ => _ = data.pop(),
            }
        }
        self.actions.push_back(Action::Recalled(recall));
    }

    /// A save has ended. If it failed, the caller must see that nobody uses the datum.
    pub fn handle_saved(&mut self, datum: DatumId) {
        self.copies.change(datum, |copy| copy.state = State::Clean);
        for (recall, data) in self.recalls.remove(&datum).unwrap_or_default() {
            self.handle_recall(recall, data);
        }
    }

    /// The next thing to do. Call it until there is none, after any events.
    pub fn poll(&mut self) -> Option<Action> {
        if self.actions.is_empty()
            && !self.taken
            && let Some(task) = self.permits.next()
            && self.make_room(task)
        {
            self.start(task);
        }
        self.actions.pop_front()
    }

    fn save(&mut self, datum: DatumId, spill: bool) {
        self.copies.change(datum, |copy| copy.state = State::Saving);
        self.actions.push_back(Action::Save { datum, spill });
    }

    fn free(&mut self, datum: DatumId, spill: bool) {
        self.copies.change(datum, |copy| copy.state = State::Absent);
        self.actions.push_back(Action::Free { datum, spill });
    }

    /// Spills towards the task's start, and returns whether that can be now.
    fn make_room(&mut self, task: TaskId) -> bool {
        let Entry { claim, alone, .. } = &self.tasks[&task];
        let (mut wanted, mut spillable) = (claim.scratch_bytes, self.copies.idle_bytes);
        for need in &claim.needs {
            let copy = self.copies.get(need.datum);
            match copy.state {
                State::Absent => wanted += need.bytes,
                State::Loading => return false,
                State::Saving if need.writes => return false,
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
        let others = self
            .copies
            .in_spilling_order()
            .filter(|&id| claim.needs.iter().all(|need| need.datum != id));
        let victims: Vec<_> = others
            .map(|id| (id, self.copies.get(id)))
            .take_while(|(_, copy)| {
                let rest = excess.saturating_sub(copy.bytes);
                std::mem::replace(&mut excess, rest) > 0
            })
            .collect();
        let ready = victims.iter().all(|(_, copy)| copy.state == State::Clean);
        for (id, copy) in victims {
            match copy.state {
                State::Dirty => self.save(id, true),
                _ if ready => self.free(id, true),
                _ => {}
            }
        }
        ready
    }

    fn start(&mut self, task: TaskId) {
        let (Entry { claim, ticket, alone }, mut loads) = (&self.tasks[&task], Vec::new());
        for need in &claim.needs {
            self.copies.change(need.datum, |copy| {
                (copy.waiting, copy.running) = (copy.waiting - 1, copy.running + 1);
                if copy.state == State::Absent {
                    (copy.state, copy.bytes) = (State::Loading, need.bytes);
                    loads.push(need.datum);
                }
            });
        }
        let holder = claim.holder(task);
        self.taken = *alone;
        self.permits.take(*ticket, holder);
        (self.running, self.scratch_bytes) =
            (self.running + 1, self.scratch_bytes + claim.scratch_bytes);
        self.peak_bytes = self.peak_bytes.max(self.used_bytes());
        self.actions.push_back(Action::Start { task, holder, loads });
    }
}
