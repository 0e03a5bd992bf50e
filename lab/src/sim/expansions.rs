//! Simulated expanding tasks: submitters that run on workers.

use std::collections::BTreeSet;

use super::actors::WorkerState;
use super::lines::Thread;
use super::simulation::Simulation;
use super::token::Job;
use super::workers::Released;
use crate::workload::{Role, TaskGraph};

/// Which expanders may start.
///
/// An expander is held back while a window's worth of expanded tasks is unfinished, unless it is its
/// parent's oldest. An expander that has started submits all its tasks.
pub(super) struct Expansions {
    /// How many tasks that expanders have submitted are unfinished.
    unfinished: u64,
    /// By expansion, how many of its expander and its tasks are unfinished, at any depth.
    left: Vec<u32>,
    /// The expansions that have been submitted and are unfinished, each after its parent.
    open: BTreeSet<(Option<u32>, u32)>,
    /// The expansions whose expanders are held back.
    held: BTreeSet<u32>,
}

impl Expansions {
    pub(super) fn new(dag: &TaskGraph) -> Self {
        let left = dag.expansions.iter().map(|expansion| 1 + expansion.inner.len() as u32);
        Self { unfinished: 0, left: left.collect(), open: BTreeSet::new(), held: BTreeSet::new() }
    }

    fn oldest_in(&self, parent: Option<u32>) -> Option<u32> {
        self.open.range((parent, 0)..=(parent, u32::MAX)).next().map(|&(_, oldest)| oldest)
    }
}

impl Simulation<'_> {
    /// Counts a task that has just been submitted.
    pub(super) fn count_submitted(&mut self, task: usize) {
        match self.model.parent(task) {
            Some(_) => self.expansions.unfinished += 1,
            None => self.submitter.unfinished += 1,
        }
        if let Role::Expander(expansion) = self.model.role(task) {
            self.expansions.open.insert((self.model.parent(task), expansion));
        }
    }

    /// Counts a task that `worker` has finished, and queues the expanders that may now start.
    pub(super) fn count_finished(&mut self, worker: usize, task: usize) {
        let parent = self.model.parent(task);
        match parent {
            Some(_) => self.expansions.unfinished -= 1,
            None => self.submitter.unfinished -= 1,
        }
        let mut within = match self.model.role(task) {
            Role::Expander(expansion) => Some(expansion),
            _ => parent,
        };
        while let Some(expansion) = within {
            within = self.parent_of(expansion);
            self.expansions.left[expansion as usize] -= 1;
            if self.expansions.left[expansion as usize] == 0 {
                self.expansions.open.remove(&(within, expansion));
                if let Some(oldest) = self.expansions.oldest_in(within) {
                    self.let_expander_go(worker, oldest);
                }
            }
        }
        if self.expansions.unfinished < self.model.window
            && let Some(&first) = self.expansions.held.first()
        {
            self.let_expander_go(worker, first);
        }
    }

    fn parent_of(&self, expansion: u32) -> Option<u32> {
        self.model.parent(self.model.dag().expansions[expansion as usize].expander as usize)
    }

    fn let_expander_go(&mut self, thread: Thread, expansion: u32) {
        if self.expansions.held.remove(&expansion) {
            let expander = self.model.dag().expansions[expansion as usize].expander;
            self.dispatch(thread, Job::Task(expander));
        }
    }

    /// The expander of `expansion` has reached `worker`, at `start`. It submits, or is held back.
    pub(super) fn begin_expanding(&mut self, worker: usize, expansion: u32, start: f64) {
        let is_oldest = self.expansions.oldest_in(self.parent_of(expansion)) == Some(expansion);
        if self.expansions.unfinished >= self.model.window && !is_oldest {
            self.expansions.held.insert(expansion);
            return self.go_on_after_job(worker, Released::default());
        }
        self.expanding += 1;
        let first = self.model.dag().expansions[expansion as usize].inner.start;
        self.expand_from(worker, expansion, first, start);
    }

    /// The expander on `worker` has spent the time to submit the task `next`.
    pub(super) fn expander_alarm(&mut self, worker: usize, expansion: u32, next: u32, start: f64) {
        let after = self.submit(worker, next as usize);
        self.expand_from(worker, expansion, after as u32, start);
    }

    fn expand_from(&mut self, worker: usize, expansion: u32, next: u32, start: f64) {
        let spec = &self.model.dag().expansions[expansion as usize];
        if next == spec.inner.end {
            self.expanding -= 1;
            return self.finish_task(worker, spec.expander as usize, start);
        }
        self.workers[worker].state = WorkerState::Expanding { expansion, next, start };
        self.timers.set(worker, self.clocks.of(worker) + self.model.submit_time(next as usize));
    }
}
