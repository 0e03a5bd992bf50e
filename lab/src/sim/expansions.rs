//! Simulated expanding tasks: submitters that run on workers.
//!
//! As in the runtime, a scope's expansions are admitted in order. One is held back while those under way
//! have a window of unfinished tasks, or while as many siblings as there are workers have yet to count
//! theirs, unless it is its parent's oldest. An expansion that has begun submits all its tasks.

use super::actors::{Expanding, WorkerState};
use super::expansion_state::Expansions;
use super::instructions;
use super::lines::Thread;
use super::simulation::Simulation;
use super::token::Job;
use super::workers::Released;
use crate::workload::Role;

/// With more expansions than this under way, the runtime does not count their finished tasks off.
const MOST_COUNTED: usize = 256;

impl Simulation<'_> {
    /// Counts a task that has just been submitted.
    pub(super) fn count_submitted(&mut self, task: usize) {
        let parent = self.model.parent(task);
        match parent {
            _ if !self.model.spec(task).holds_window => {}
            Some(parent) => {
                let counts = &mut self.expansions.counts[parent as usize];
                counts.submitted += 1;
                counts.unfinished += 1;
            }
            None => self.submitter.unfinished += 1,
        }
        if let Role::Expander(expansion) = self.model.role(task) {
            let siblings = self.expansions.under(parent);
            siblings.unfinished.insert(expansion);
            siblings.not_admitted.push_back(expansion);
        }
    }

    /// Counts a task that has just finished.
    pub(super) fn count_finished(&mut self, task: usize) {
        if !self.model.spec(task).holds_window {
            return;
        }
        let Some(parent) = self.model.parent(task) else {
            self.submitter.unfinished -= 1;
            return;
        };
        self.expansions.counts[parent as usize].unfinished -= 1;
        if self.is_done[self.model.dag().expansions[parent as usize].expander as usize] {
            self.expansions.total.unfinished -= 1;
        }
    }

    fn lock_expansions(&mut self, thread: Thread) {
        self.clocks.write(thread, &mut self.expansions.lock);
    }

    fn has_room(&mut self, thread: Thread) -> bool {
        self.lock_expansions(thread);
        let Expansions { under_way, total, .. } = self.expansions;
        total.submitted < self.model.window
            || under_way <= MOST_COUNTED && total.unfinished < self.model.window
    }

    /// Dispatches the expanders of as many of `parent`'s expansions as may begin.
    pub(super) fn admit_siblings(&mut self, thread: Thread, parent: Option<u32>) {
        loop {
            let siblings = self.expansions.under(parent);
            self.clocks.write(thread, &mut siblings.lock);
            let Some(&next) = siblings.not_admitted.front() else { return };
            let is_oldest = siblings.unfinished.first() == Some(&next);
            let may_begin =
                is_oldest || siblings.uncounted < self.workers.len() && self.has_room(thread);
            if !may_begin {
                return;
            }
            let siblings = self.expansions.under(parent);
            siblings.not_admitted.pop_front();
            siblings.uncounted += 1;
            self.dispatch(thread, Job::Task(self.model.dag().expansions[next as usize].expander));
        }
    }

    /// `task`, which started at `start`, has had its own time on `worker`. Finishes the task, unless it
    /// first has an expansion's tasks to submit.
    pub(super) fn end_body(&mut self, worker: usize, task: usize, start: f64) {
        let parent = self.model.parent(task);
        match self.model.role(task) {
            Role::Expander(expansion) => return self.begin(worker, expansion, start),
            Role::Entry(_) => self.admit_siblings(worker, parent),
            Role::End(expansion) => {
                self.lock_expansions(worker);
                let expansions = &mut self.expansions;
                expansions.under(parent).unfinished.remove(&expansion);
                expansions.under_way -= 1;
                expansions.total.submitted -= expansions.counts[expansion as usize].submitted;
                self.admit_siblings(worker, parent);
            }
            _ => {}
        }
        self.finish_task(worker, task, start, Released::default());
    }

    fn begin(&mut self, worker: usize, expansion: u32, start: f64) {
        self.lock_expansions(worker);
        self.clocks.spend(worker, self.model.submitters_time(instructions::EXPANSION_SCOPE));
        self.expanding += 1;
        let next = self.model.dag().expansions[expansion as usize].inner.start;
        self.expand(worker, Expanding { expansion, next, start });
    }

    /// The expander on `worker` has spent the time to submit its next task.
    pub(super) fn expander_alarm(&mut self, worker: usize, expanding: Expanding) {
        let end = self.model.dag().expansions[expanding.expansion as usize].inner.end;
        if expanding.next >= end {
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
        let Expanding { expansion, start, .. } = expanding;
        self.expanding -= 1;
        self.lock_expansions(worker);
        let expansions = &mut self.expansions;
        let counts = expansions.counts[expansion as usize];
        expansions.under_way += 1;
        expansions.total.submitted += counts.submitted;
        expansions.total.unfinished += counts.unfinished;

        let expander = self.model.dag().expansions[expansion as usize].expander as usize;
        let parent = self.model.parent(expander);
        self.expansions.under(parent).uncounted -= 1;
        self.admit_siblings(worker, parent);
        self.finish_task(worker, expander, start, Released::default());
    }
}
