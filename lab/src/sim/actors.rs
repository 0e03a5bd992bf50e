//! The state of the simulated threads: the workers and the submitter.

use neardag::policy::ZoneId;

use super::token::Job;

pub(super) struct Worker {
    pub(super) state: WorkerState,
    pub(super) zone: ZoneId,
    /// The round of searching in which the worker last looked in vain.
    pub(super) looked: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum WorkerState {
    /// `resources` counts the core and the channels that the task is not yet done with.
    Running {
        job: Job,
        start: f64,
        resources: u32,
    },
    Expanding(Expanding),
    Searching {
        since: f64,
    },
    Asleep {
        since: f64,
    },
    Waking {
        since: f64,
    },
    /// The worker is the caller's slot, and the submitter is using it.
    Submitting,
    /// Between two other states, within one event.
    Free,
}

/// A worker that submits an expansion's tasks.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Expanding {
    pub(super) expansion: u32,
    /// The task that the worker will have submitted at its alarm.
    pub(super) next: u32,
    /// When the expander started.
    pub(super) start: f64,
}

impl Worker {
    pub(super) fn new(zone: ZoneId) -> Self {
        Self { state: WorkerState::Free, zone, looked: 0 }
    }

    pub(super) fn is_in_task(&self) -> bool {
        matches!(self.state, WorkerState::Running { .. } | WorkerState::Expanding(_))
    }
}

#[derive(Default)]
pub(super) struct Submitter {
    pub(super) phase: SubmitterState,
    /// The next task to submit.
    pub(super) next: usize,
    /// How many of the submitter's own tasks and launches are unfinished.
    pub(super) unfinished: u64,
    /// The index of the workload's next sync point.
    pub(super) sync_point: usize,
    /// The end of the tasks that can be submitted without passing a sync point.
    pub(super) horizon: usize,
    /// How many tasks before the horizon lack only their submission.
    pub(super) starved: usize,
    pub(super) burst: Burst,
}

/// The submitter's work since it last stopped waiting.
#[derive(Clone, Copy, Default)]
pub(super) struct Burst {
    pub(super) start: f64,
    pub(super) first_task: usize,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum SubmitterState {
    /// The alarm is when the next task will have been submitted.
    #[default]
    Submitting,
    /// The program is doing something else, until the alarm.
    Pausing,
    /// The window is full, until no more than this many tasks are unfinished.
    AwaitingRoom(u64),
    AtSyncPoint,
    Finished,
}

impl Submitter {
    pub(super) fn is_at_work(&self) -> bool {
        self.phase == SubmitterState::Submitting
    }

    pub(super) fn start_burst(&mut self, now: f64) {
        self.burst = Burst { start: now, first_task: self.next };
    }

    /// Notes that a task that has not been submitted has no predecessors left.
    pub(super) fn note_unblocked(&mut self, task: usize) {
        if task < self.horizon {
            self.starved += 1;
        }
    }
}
