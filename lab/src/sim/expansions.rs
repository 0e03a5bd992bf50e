//! Simulated expanding tasks: submitters that run on workers.
//!
//! As in the runtime, an expansion is held back while those under way have a window of unfinished
//! tasks, unless it is its parent's oldest. One that was held back is begun by one of its own entries,
//! or by the end of a sibling. An expansion that has begun submits all its tasks.

use std::collections::BTreeSet;

use super::actors::{Expanding, WorkerState};
use super::instructions;
use super::lines::Line;
use super::simulation::Simulation;
use super::workers::Released;
use crate::workload::{Role, TaskGraph};

/// With more expansions than this under way, the runtime does not count their finished tasks off.
const MOST_COUNTED: usize = 256;

/// An expansion after its parent, so that siblings sort together, oldest first.
type Sibling = (Option<u32>, u32);

pub(super) struct Expansions {
    /// By expansion, its own tasks.
    counts: Vec<TaskCounts>,
    /// How many expansions are *under way*: they have submitted all their tasks, and have not ended.
    under_way: usize,
    /// The tasks of those that are under way.
    total: TaskCounts,
    /// The expansions that have been submitted and have not ended.
    open: BTreeSet<Sibling>,
    held: BTreeSet<Sibling>,
    /// The lock of what the runtime keeps for all expansions.
    lock: Line,
}

#[derive(Clone, Copy, Default)]
struct TaskCounts {
    submitted: u64,
    unfinished: u64,
}

impl Expansions {
    pub(super) fn new(dag: &TaskGraph) -> Self {
        Self {
            counts: vec![TaskCounts::default(); dag.expansions.len()],
            under_way: 0,
            total: TaskCounts::default(),
            open: BTreeSet::new(),
            held: BTreeSet::new(),
            lock: Line::default(),
        }
    }
}

fn oldest_in(set: &BTreeSet<Sibling>, parent: Option<u32>) -> Option<u32> {
    set.range((parent, 0)..=(parent, u32::MAX)).next().map(|&(_, oldest)| oldest)
}

impl Simulation<'_> {
    /// Counts a task that has just been submitted.
    pub(super) fn count_submitted(&mut self, task: usize) {
        let parent = self.model.parent(task);
        match parent {
            Some(parent) => {
                let counts = &mut self.expansions.counts[parent as usize];
                counts.submitted += 1;
                counts.unfinished += 1;
            }
            None => self.submitter.unfinished += 1,
        }
        if let Role::Expander(expansion) = self.model.role(task) {
            self.expansions.open.insert((parent, expansion));
        }
    }

    /// Counts a task that has just finished.
    pub(super) fn count_finished(&mut self, task: usize) {
        let Some(parent) = self.model.parent(task) else {
            self.submitter.unfinished -= 1;
            return;
        };
        self.expansions.counts[parent as usize].unfinished -= 1;
        if self.is_done[self.model.dag().expansions[parent as usize].expander as usize] {
            self.expansions.total.unfinished -= 1;
        }
    }

    fn lock_expansions(&mut self, worker: usize) {
        self.clocks.write(worker, &mut self.expansions.lock);
    }

    fn has_room(&mut self, worker: usize) -> bool {
        self.lock_expansions(worker);
        let Expansions { under_way, total, .. } = self.expansions;
        total.submitted < self.model.window
            || under_way <= MOST_COUNTED && total.unfinished < self.model.window
    }

    fn may_begin(&mut self, worker: usize, (parent, expansion): Sibling) -> bool {
        oldest_in(&self.expansions.open, parent) == Some(expansion) || self.has_room(worker)
    }

    /// `task`, which started at `start`, has had its own time on `worker`. Finishes the task, unless it
    /// first has an expansion to begin.
    pub(super) fn end_body(&mut self, worker: usize, task: usize, start: f64) {
        let parent = self.model.parent(task);
        match self.model.role(task) {
            Role::Expander(expansion) if self.may_begin(worker, (parent, expansion)) => {
                self.begin(worker, expansion, task, start);
            }
            Role::Expander(expansion) => {
                self.expansions.held.insert((parent, expansion));
                self.go_on_after_job(worker, Released::default());
            }
            Role::Entry(expansion)
                if self.expansions.held.contains(&(parent, expansion)) && self.has_room(worker) =>
            {
                self.begin(worker, expansion, task, start);
            }
            Role::End(expansion) => {
                self.lock_expansions(worker);
                let expansions = &mut self.expansions;
                expansions.open.remove(&(parent, expansion));
                expansions.under_way -= 1;
                expansions.total.submitted -= expansions.counts[expansion as usize].submitted;
                self.begin_sibling(worker, task, start);
            }
            _ => self.finish_task(worker, task, start, Released::default()),
        }
    }

    /// Lets the task `end` begin the oldest sibling that is held back, or else finishes that task.
    fn begin_sibling(&mut self, worker: usize, end: usize, start: f64) {
        let parent = self.model.parent(end);
        match oldest_in(&self.expansions.held, parent) {
            Some(next) if self.may_begin(worker, (parent, next)) => {
                self.begin(worker, next, end, start);
            }
            _ => self.finish_task(worker, end, start, Released::default()),
        }
    }

    /// Begins an expansion within the task `host`, which started at `start`.
    fn begin(&mut self, worker: usize, expansion: u32, host: usize, start: f64) {
        self.expansions.held.remove(&(self.model.parent(host), expansion));
        self.lock_expansions(worker);
        self.clocks.spend(worker, self.model.submitters_time(instructions::EXPANSION_SCOPE));
        self.expanding += 1;
        let next = self.model.dag().expansions[expansion as usize].inner.start;
        self.expand(worker, Expanding { expansion, next, host: host as u32, start });
    }

    /// The expander on `worker` has spent the time to submit its next task.
    pub(super) fn expander_alarm(&mut self, worker: usize, expanding: Expanding) {
        let end = self.model.dag().expansions[expanding.expansion as usize].inner.end;
        if expanding.next == end {
            return self.stop_expanding(worker, expanding);
        }
        let next = self.submit(worker, expanding.next as usize) as u32;
        self.expand(worker, Expanding { next, ..expanding });
    }

    fn expand(&mut self, worker: usize, expanding: Expanding) {
        let inner = &self.model.dag().expansions[expanding.expansion as usize].inner;
        if expanding.next < inner.end {
            self.clocks.spend(worker, self.model.submit_time(expanding.next as usize));
        }
        self.workers[worker].state = WorkerState::Expanding(expanding);
        self.timers.set(worker, self.clocks.of(worker));
    }

    fn stop_expanding(&mut self, worker: usize, expanding: Expanding) {
        let Expanding { expansion, host, start, .. } = expanding;
        self.expanding -= 1;
        self.lock_expansions(worker);
        let expansions = &mut self.expansions;
        let counts = expansions.counts[expansion as usize];
        expansions.under_way += 1;
        expansions.total.submitted += counts.submitted;
        expansions.total.unfinished += counts.unfinished;

        let expander = self.model.dag().expansions[expansion as usize].expander as usize;
        let host = host as usize;
        let mut released = Released::default();
        if host == expander {
            return self.finish_task(worker, host, start, released);
        }
        // The time belongs to the host, so a trace shows the expander as an instant before it.
        self.record_end(worker, expander, start..start);
        self.release(worker, expander, start, &mut released);
        match self.model.role(host) {
            Role::End(_) => self.begin_sibling(worker, host, start),
            _ => self.finish_task(worker, host, start, released),
        }
    }
}
