//! Takes one rank's simulation from one event to the next.
//!
//! `submitter.rs`, `workers.rs`, `search.rs`, `expansions.rs` and `launches.rs` have what happens at
//! an event. They follow the runtime step by step, and leave every choice to the policy.

use std::ops::Range;

use super::actors::WorkerState;
use super::launch_state::Launches;
use super::simulation::{Alarm, Simulation};
use super::timers::NEVER;

impl Simulation<'_> {
    /// Starts the workers, and the submitter once it has spent `lead_time`.
    pub(super) fn start_all(&mut self, lead_time: f64) {
        // As in a runtime that has just been started, the workers are searching.
        for worker in (usize::from(self.model.uses_caller_slot)..self.workers.len()).rev() {
            self.seek(worker);
        }
        self.clocks.spend(self.clocks.submitter(), lead_time);
        self.start_submitting();
        self.send_searchers();
    }

    pub(super) fn is_finished(&self) -> bool {
        self.done == self.is_done.len() && self.submitter.unfinished == 0
    }

    /// When [`step`](Self::step) is next due.
    pub(super) fn next_time(&self) -> f64 {
        self.timers.next().map_or(NEVER, |(time, _)| time)
    }

    /// Handles the next event.
    pub(super) fn step(&mut self) {
        let (time, timer) = self.timers.next().expect("an event is due");
        self.advance(time);
        match self.alarm_of(timer) {
            Alarm::Worker(worker) => self.worker_alarm(worker),
            Alarm::Submitter => self.submitter_alarm(),
            Alarm::Maintenance => self.maintenance_alarm(),
            Alarm::Channel(channel) => self.channel_alarm(channel),
        }
        self.send_searchers();
    }

    /// A task that no worker runs has lasted for `time`, which ends now.
    pub(super) fn finish_elsewhere(&mut self, task: usize, time: Range<f64>) {
        self.advance(time.end);
        self.mark_done(0, task, self.ns(time.start)..self.ns(time.end));
        self.release(self.clocks.helper(), task, time.start, None);
        self.let_submitter_go_on();
        self.send_searchers();
    }

    /// Whether the progress engine can have a core without holding a task or the submitter up.
    pub(super) fn has_free_core(&self) -> bool {
        self.idle_workers() > 0
    }

    fn idle_workers(&self) -> usize {
        let in_caller_slot = usize::from(self.workers[0].state == WorkerState::Submitting);
        self.workers.len() - self.running - self.expanding - in_caller_slot
    }

    /// The whole job has ended at `time`.
    pub(super) fn end(&mut self, time: f64) {
        debug_assert_eq!(self.running, 0);
        self.advance(time);
        for worker in 0..self.workers.len() {
            self.note_sleep(worker);
        }
    }

    /// Moves the clock on to `time`, and counts the workers' time that submission cost meanwhile.
    pub(super) fn advance(&mut self, time: f64) {
        let in_caller_slot = usize::from(self.workers[0].state == WorkerState::Submitting);
        let starved = self.launches.as_ref().map_or(self.submitter.starved, Launches::starved);
        let starved = starved.min(self.idle_workers());
        let submitting =
            self.expanding + if self.submitter.is_at_work() { in_caller_slot } else { 0 };
        self.counters.lost_to_submission += (time - self.now) * (starved + submitting) as f64;
        self.now = time;
        self.clocks.now = time;
    }

    fn channel_alarm(&mut self, channel: usize) {
        let worker = self.channels[channel].end(self.now);
        self.timers.set(self.channel_timer(channel), self.channels[channel].next_end());
        self.resource_done(worker);
    }

    fn maintenance_alarm(&mut self) {
        self.timers.set(self.maintenance_timer(), NEVER);
        self.maintain_policy();
    }
}
