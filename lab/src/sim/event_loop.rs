//! Takes a simulation from one event to the next.
//!
//! `submitter.rs`, `workers.rs`, `search.rs`, `expansions.rs` and `launches.rs` have what happens at
//! an event. They follow the runtime step by step, and leave every choice to the policy.

use super::actors::WorkerState;
use super::launch_state::Launches;
use super::simulation::{Alarm, Simulation};
use super::timers::NEVER;

/// A policy that has been maintained this many times in a row, with nothing running, has lost a
/// task.
const MOST_IDLE_MAINTENANCE: u32 = 1000;

/// The policy was given this many tasks that it never gave out.
pub(super) struct LostTasks(pub(super) usize);

impl Simulation<'_> {
    /// Runs until every task has finished.
    pub(super) fn run(&mut self) -> Result<(), LostTasks> {
        // As in a runtime that has just been started, the workers are searching.
        for worker in (usize::from(self.model.uses_caller_slot)..self.workers.len()).rev() {
            self.seek(worker);
        }
        self.start_submitting();
        self.send_searchers();
        let mut idle_maintenance = 0;
        while self.done < self.is_done.len() || self.submitter.unfinished > 0 {
            let Some((time, timer)) = self.timers.next() else {
                // Nothing is running, so only maintenance can make the policy give out a task.
                idle_maintenance += 1;
                if self.scheduler.maintenance.is_none() || idle_maintenance > MOST_IDLE_MAINTENANCE
                {
                    return Err(LostTasks(self.queued));
                }
                self.schedule_maintenance();
                continue;
            };
            self.advance(time);
            let done_before = self.done;
            match self.alarm_of(timer) {
                Alarm::Worker(worker) => self.worker_alarm(worker),
                Alarm::Submitter => self.submitter_alarm(),
                Alarm::Maintenance => self.maintenance_alarm(),
                Alarm::Channel(channel) => self.channel_alarm(channel),
            }
            self.send_searchers();
            if self.done > done_before {
                idle_maintenance = 0;
            }
        }
        debug_assert_eq!(self.running, 0);
        self.counters.makespan = self.now;
        for worker in 0..self.workers.len() {
            self.note_sleep(worker);
        }
        Ok(())
    }

    /// Moves the clock on to `time`, and counts the workers' time that submission cost meanwhile.
    fn advance(&mut self, time: f64) {
        let in_caller_slot = usize::from(self.workers[0].state == WorkerState::Submitting);
        let idle = self.workers.len() - self.running - self.expanding - in_caller_slot;
        let starved = self.launches.as_ref().map_or(self.submitter.starved, Launches::starved);
        let starved = starved.min(idle);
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
