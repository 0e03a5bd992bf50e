//! The simulated submitter. It has the first worker's place, and runs tasks when it has to wait.

use std::sync::atomic::Ordering::Relaxed;

use neardag::policy::WorkerId;
use neardag::trace::{Activity, Submission};

use super::engine::Engine;
use super::timers::NEVER;
use crate::workload::Awaited;

#[derive(Default)]
pub(super) struct Submitter {
    phase: Phase,
    /// The next task, and the next of the workload's holds.
    pub(super) next: usize,
    hold: usize,
    /// The end of the tasks that it can submit without passing a hold.
    horizon: usize,
    /// How many of those lack only their submission.
    pub(super) starved: usize,
    /// When it last stopped waiting, and the task that was then next.
    burst: (f64, usize),
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    /// The alarm is when the next task will have been submitted.
    #[default]
    Submitting,
    /// The program is doing something else, until the alarm.
    Pausing,
    /// Until this many tasks have finished.
    AwaitingRoom(usize),
    AwaitingHold,
    Finished,
}

impl Submitter {
    pub(super) fn is_at_work(&self) -> bool {
        self.phase == Phase::Submitting
    }

    /// Notes that a task that has not been submitted has no predecessors left.
    pub(super) fn note_unblocked(&mut self, task: usize) {
        self.starved += usize::from(task < self.horizon);
    }
}

impl Engine<'_> {
    pub(super) fn start_submitting(&mut self) {
        self.look_ahead();
        self.resume_submitting();
    }

    /// Whether the submitter waits for something that has now happened.
    pub(super) fn submitter_may_go_on(&self) -> bool {
        match self.submitter.phase {
            Phase::AwaitingRoom(done) => self.done >= done,
            Phase::AwaitingHold => match self.model.parts().holds()[self.submitter.hold].awaits {
                Awaited::Nothing => true,
                Awaited::Task(task) => self.is_done[task as usize],
                Awaited::All => self.done == self.submitter.next,
            },
            _ => false,
        }
    }

    /// Its worker, if it has one, must not be running a task.
    pub(super) fn resume_submitting(&mut self) {
        if self.model.seated {
            self.seat_submitter();
        }
        if self.submitter.phase == Phase::AwaitingHold {
            let pause = self.model.parts().holds()[self.submitter.hold].pause * self.model.second;
            self.submitter.phase = Phase::Pausing;
            return self.timers.set(self.submitter_slot(), self.now + pause);
        }
        self.submitter.burst = (self.now, self.submitter.next);
        self.go_on();
    }

    pub(super) fn submitter_alarm(&mut self) {
        if self.submitter.phase == Phase::Pausing {
            self.submitter.hold += 1;
            self.submitter.burst = (self.now, self.submitter.next);
            self.look_ahead();
        } else {
            self.submit();
        }
        self.go_on();
    }

    fn look_ahead(&mut self) {
        let (parts, submitter) = (self.model.parts(), &mut self.submitter);
        let hold = parts.holds().get(submitter.hold);
        submitter.horizon = hold.map_or(parts.jobs.len(), |hold| hold.before as usize);
        let ahead = &self.waits[submitter.next..submitter.horizon];
        submitter.starved = ahead.iter().filter(|&&waits| waits == 0).count();
    }

    /// Submits whatever takes no time, and then sets the alarm or starts to wait.
    fn go_on(&mut self) {
        let (window, tasks) = (self.model.window, self.is_done.len());
        self.submitter.phase = loop {
            let next = self.submitter.next;
            if next == tasks {
                break Phase::Finished;
            } else if next == self.submitter.horizon {
                break Phase::AwaitingHold;
            } else if (next - self.done) as u64 >= window {
                // As in the runtime, it waits for a quarter of the window.
                break Phase::AwaitingRoom(next + (window as usize / 4).max(1) - window as usize);
            }
            let time = self.model.submit_time(next);
            if time > 0.0 {
                self.submitter.phase = Phase::Submitting;
                return self.timers.set(self.submitter_slot(), self.now + time);
            }
            self.submit();
        };
        self.timers.set(self.submitter_slot(), NEVER);
        self.data.place_learned();
        self.note_burst();
        if self.submitter_may_go_on() {
            self.resume_submitting();
        } else if self.model.seated {
            self.seek(0);
        }
    }

    fn submit(&mut self) {
        let task = self.submitter.next;
        self.data.observe(&self.model.parts().accesses[task]);
        self.submitter.next += 1;
        self.data.world.submitted.store(self.submitter.next as u32, Relaxed);
        if self.waits[task] == 0 {
            self.submitter.starved -= 1;
            let placed = self.scheduler.inlet.push(self.token(task), Some(WorkerId(0)));
            self.count_queued();
            self.announce(placed);
        }
    }

    fn note_burst(&mut self) {
        let Submitter { phase, next, hold, burst: (start, first), .. } = self.submitter;
        let hold = self.model.parts().holds().get(hold).filter(|_| phase == Phase::AwaitingHold);
        let mut submission = Submission::default();
        submission.tasks = first as u32..next as u32;
        match hold.map(|hold| hold.awaits) {
            Some(Awaited::Task(task)) => submission.awaits = Some(task),
            awaits => submission.last = awaits == Some(Awaited::All) || phase == Phase::Finished,
        }
        self.note(Activity::Submit(submission), self.model.seated.then_some(0), start);
    }
}
