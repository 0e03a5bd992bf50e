//! Every call that a simulated thread makes to the policy, and what the call costs that thread.

use neardag::policy::{Completion, Level, Placed, Search, WorkerId};

use super::elsewhere::Request;
use super::lines::Thread;
use super::simulation::Simulation;
use super::token::{Job, Token};

/// A job that a worker is about to run.
pub(super) struct Found {
    pub(super) token: Token,
    pub(super) stolen_within: Option<Level>,
}

impl Simulation<'_> {
    /// Gives the policy a job that became ready other than by the end of a worker's task.
    pub(super) fn dispatch(&mut self, thread: Thread, job: Job) {
        let from = WorkerId(self.clocks.core_of(thread));
        let placed = self.scheduler.inlet.push(self.token(thread, job), Some(from));
        self.count_queued(thread, job);
        self.announce(thread, placed);
    }

    /// Sends a ready task on its way: to the policy, or to the job's simulation if it needs no worker.
    pub(super) fn set_off(&mut self, thread: Thread, task: usize) {
        if self.model.spec(task).needs_worker() {
            self.dispatch(thread, Job::Task(task as u32));
        } else {
            self.elsewhere.ask(Request::Ready, task, self.clocks.of(thread));
        }
    }

    /// Queues a job that `worker` has made ready. The caller must announce it.
    pub(super) fn push(&mut self, worker: usize, token: Token) -> Placed {
        let job = token.job;
        let placed = self.queues[worker].push(token);
        self.count_queued(worker, job);
        placed
    }

    fn count_queued(&mut self, thread: Thread, job: Job) {
        self.policy_lines.charge(&mut self.clocks, thread);
        *self.queued_at(job) = self.clocks.of(thread);
        self.queued += 1;
        self.schedule_maintenance();
    }

    /// When the push of a queued job ended, by the clock of the thread that made it.
    fn queued_at(&mut self, job: Job) -> &mut f64 {
        let workers = self.workers.len();
        &mut self.push_ends[match job {
            Job::Relay { share, .. } => share as usize,
            Job::Task(index) | Job::Point { column: index, .. } => workers + index as usize,
        }]
    }

    /// Asks the policy for a job.
    pub(super) fn pop(&mut self, worker: usize, search: Search) -> Option<Found> {
        let search = if self.model.search == 0.0 { Search::LAST } else { search };
        let pick = self.queues[worker].pop(search);
        if let Some(pick) = &pick {
            // The policy had the job as soon as its push began, but no real worker could have.
            let queued_at = *self.queued_at(pick.task.job);
            self.clocks.wait_until(worker, queued_at);
        }
        let steps = self.policy_lines.charge(&mut self.clocks, worker);
        let pick = pick?;
        self.queued -= 1;
        if let Some(level) = pick.stolen_within
            && steps == 0
        {
            // A policy of the user's own reports no steps.
            self.clocks.spend(worker, self.model.steal_time(level));
        }
        if pick.moved_others {
            self.announce(worker, Placed::near(WorkerId(worker)));
        }
        Some(Found { token: pick.task, stolen_within: pick.stolen_within })
    }

    pub(super) fn may_run_next(&mut self, worker: usize, token: &Token) -> bool {
        let may = self.queues[worker].may_run_next(token);
        self.policy_lines.charge(&mut self.clocks, worker);
        may
    }

    pub(super) fn report_completion(&mut self, worker: usize, completion: &Completion<'_>) {
        self.queues[worker].completed(completion);
        self.policy_lines.charge(&mut self.clocks, worker);
    }

    pub(super) fn maintain_policy(&mut self) {
        let helper = self.clocks.helper();
        let moved = self.scheduler.inlet.maintain();
        self.policy_lines.charge(&mut self.clocks, helper);
        if let Some(placed) = moved {
            self.announce(helper, placed);
        }
    }
}
