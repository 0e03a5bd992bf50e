//! The simulated submitter. It uses the caller's slot, which is worker 0, and runs tasks there
//! while it has to wait.

use neardag::trace::{Activity, Submission};

use super::actors::{Burst, Submitter, SubmitterState};
use super::elsewhere::Request;
use super::lines::Thread;
use super::simulation::Simulation;
use super::timers::NEVER;
use crate::workload::{Awaited, Role};

impl Simulation<'_> {
    pub(super) fn start_submitting(&mut self) {
        self.look_ahead();
        self.resume_submitting();
    }

    /// Whether the submitter waits for something that has now happened.
    pub(super) fn submitter_may_go_on(&self) -> bool {
        match self.submitter.phase {
            SubmitterState::AwaitingRoom(most) => self.submitter.unfinished <= most,
            SubmitterState::AtSyncPoint => {
                match self.model.dag().sync_points[self.submitter.sync_point].awaits {
                    Awaited::Nothing => true,
                    Awaited::Task(task) => self.is_done[task as usize],
                    Awaited::Freed(bytes) => self.temporaries.freed_bytes >= bytes,
                    Awaited::All => {
                        self.submitter.unfinished == 0 && self.done == self.submitter.next
                    }
                }
            }
            _ => false,
        }
    }

    /// Ends the submitter's wait, if what it waits for has happened and its thread is free.
    pub(super) fn let_submitter_go_on(&mut self) {
        let slot_is_busy = self.model.uses_caller_slot && self.workers[0].is_in_task();
        if !slot_is_busy && self.submitter_may_go_on() {
            self.resume_submitting();
        }
    }

    /// Ends the submitter's wait. If it uses the caller's slot, no task may be running there.
    pub(super) fn resume_submitting(&mut self) {
        if self.model.uses_caller_slot {
            self.claim_caller_slot();
        }
        if self.submitter.phase == SubmitterState::AtSyncPoint {
            let pause =
                self.model.dag().sync_points[self.submitter.sync_point].pause * self.model.second;
            self.submitter.phase = SubmitterState::Pausing;
            return self.timers.set(self.submitter_timer(), self.now + pause);
        }
        self.submitter.start_burst(self.now);
        self.go_on();
    }

    pub(super) fn submitter_alarm(&mut self) {
        if self.submitter.phase == SubmitterState::Pausing {
            self.submitter.sync_point += 1;
            self.submitter.start_burst(self.now);
            self.look_ahead();
        } else {
            self.submit_next();
        }
        self.go_on();
    }

    /// Moves the horizon to the next sync point, and counts the starved tasks before it.
    fn look_ahead(&mut self) {
        let dag = self.model.dag();
        let submitter = &mut self.submitter;
        let sync_point = dag.sync_points.get(submitter.sync_point);
        submitter.horizon =
            sync_point.map_or(dag.tasks.len(), |sync_point| sync_point.before as usize);
        let ahead = &self.waits[submitter.next..submitter.horizon];
        submitter.starved = ahead.iter().filter(|&&waits| waits == 0).count();
    }

    /// Submits whatever takes no time, and then sets the alarm or starts to wait.
    fn go_on(&mut self) {
        let window = self.model.window;
        let tasks = self.is_done.len();
        self.submitter.phase = loop {
            let next = self.submitter.next;
            if next == tasks {
                break SubmitterState::Finished;
            } else if next == self.submitter.horizon {
                break SubmitterState::AtSyncPoint;
            } else if self.submitter.unfinished >= window && self.may_wait_before(next) {
                // As in the runtime, the submitter waits until a quarter of the window is free.
                break SubmitterState::AwaitingRoom(window - (window / 4).max(1));
            }
            let time = match self.launches {
                Some(_) => self.launch_time(next),
                None => self.model.submit_time(next),
            };
            if time > 0.0 {
                self.submitter.phase = SubmitterState::Submitting;
                let end = self.clocks.of(self.clocks.submitter()) + time;
                return self.timers.set(self.submitter_timer(), end);
            }
            self.submit_next();
        };
        self.timers.set(self.submitter_timer(), NEVER);
        self.data.place_learned();
        self.note_burst();
        if self.submitter_may_go_on() {
            self.resume_submitting();
        } else if self.model.uses_caller_slot {
            self.clocks.wait_until(0, self.clocks.of(self.clocks.submitter()));
            self.seek(0);
        }
    }

    /// Whether the submitter may wait for room before `task`. It does not within an expanding task.
    fn may_wait_before(&self, task: usize) -> bool {
        let is_entry = |task| matches!(self.model.role(task), Role::Entry(_));
        !matches!(self.model.role(task), Role::Exit | Role::End(_))
            && !task.checked_sub(1).is_some_and(is_entry)
    }

    /// Submits the submitter's next task, or its next launch.
    fn submit_next(&mut self) {
        let next = self.submitter.next;
        self.submitter.next = match self.launches {
            Some(_) => self.submit_launch(next),
            None => self.submit(self.clocks.submitter(), next),
        };
    }

    /// Submits `task` and those that it implies, from the submitter's thread or an expander's. Returns that thread's next.
    pub(super) fn submit(&mut self, thread: Thread, task: usize) -> usize {
        let mut next = self.submit_one(thread, task);
        while next < self.is_done.len() && self.model.spec(next).is_implied {
            next = self.submit_one(thread, next);
        }
        next
    }

    fn submit_one(&mut self, thread: Thread, task: usize) -> usize {
        let dag = self.model.dag();
        if let Role::Crossing(_) = self.model.role(task) {
            self.elsewhere.ask(Request::Submitted, task, self.clocks.of(thread));
        } else {
            self.data.observe(&dag.accesses[task]);
        }
        self.data.context.set_submitted(task);
        self.count_submitted(task);
        if let Some(line) = self.task_lines.get_mut(task) {
            *line = self.clocks.new_task_line(thread);
        }
        let is_ready = self.waits[task] == 0;
        // An expander may submit a task that was counted before the last sync point.
        self.submitter.starved = self.submitter.starved.saturating_sub(is_ready.into());
        if let Role::Expander(expansion) = self.model.role(task) {
            self.admit_siblings(thread, self.model.parent(task));
            return dag.expansions[expansion as usize].inner.end as usize;
        }
        if is_ready {
            self.set_off(thread, task);
        }
        task + 1
    }

    /// Puts the burst that has just ended in the trace.
    fn note_burst(&mut self) {
        let Submitter { phase, next, sync_point, burst, .. } = self.submitter;
        let Burst { start, first_task } = burst;
        let sync_point = self
            .model
            .dag()
            .sync_points
            .get(sync_point)
            .filter(|_| phase == SubmitterState::AtSyncPoint);
        let mut submission = Submission::default();
        submission.tasks = first_task as u32..next as u32;
        match sync_point.map(|sync_point| sync_point.awaits) {
            Some(Awaited::Task(task)) => submission.awaits = Some(task),
            awaits => {
                submission.last = awaits == Some(Awaited::All) || phase == SubmitterState::Finished
            }
        }
        self.note(Activity::Submit(submission), self.model.uses_caller_slot.then_some(0), start);
    }
}
