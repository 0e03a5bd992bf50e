//! The simulated idle workers: they search, sleep and are woken.
//!
//! A real searcher looks all the time. A simulated one looks when a task is queued, unless it is still
//! busy with its last look. While any task stays queued, it also looks whenever its idle time has
//! grown by a quarter, since a policy may let it steal from further away by then.

use std::time::Duration;

use neardag::policy::internal::{LOOK_TIME, SEARCH_TIME, UNCAPPED_TIME, search_after};
use neardag::policy::{Placed, Search, WorkerId};
use neardag::trace::Activity;

use super::actors::WorkerState;
use super::idlers::IdleRole;
use super::lines::Thread;
use super::simulation::Simulation;
use super::timers::NEVER;

/// A real watcher asks for a place among the searchers at every eighth look, and so on average this
/// many looks after one comes free.
const LOOKS_TO_PROMOTION: f64 = 4.0;

impl Simulation<'_> {
    /// Tells searchers where `thread` has queued a task, and wakes a sleeper if none of them is near.
    pub(super) fn announce(&mut self, thread: Thread, placed: Placed) {
        assert!(placed.near.0 < self.workers.len(), "it put a task near worker {}", placed.near.0);
        if self.announced.last() != Some(&placed) {
            self.announced.push(placed);
        }
        if placed.insistent {
            self.wake_neighbour(thread, placed.near.0);
        }
        self.wake_for(thread, placed);
    }

    fn wake_for(&mut self, thread: Thread, placed: Placed) {
        if let Some(worker) = self.idlers.sleeper_for(&mut self.clocks, thread, placed) {
            self.wake(thread, worker);
        }
    }

    fn wake_neighbour(&mut self, thread: Thread, near: usize) {
        if let Some(worker) = self.idlers.neighbour_asleep(near) {
            self.wake(thread, worker);
        }
    }

    fn wake(&mut self, thread: Thread, worker: usize) {
        if let WorkerState::Asleep { since } = self.workers[worker].state {
            self.idlers.rouse(&mut self.clocks, thread, worker);
            self.workers[worker].state = WorkerState::Waking { since };
            self.timers.set(worker, self.clocks.of(thread) + self.model.wake);
            self.clocks.spend(thread, self.model.wake_call);
        }
    }

    /// A worker that was woken begins to search.
    pub(super) fn wake_up(&mut self, worker: usize) {
        self.note_sleep(worker);
        self.begin_search(worker);
        self.look(worker, true);
    }

    /// A worker that has just become free takes a task, or starts to search.
    pub(super) fn seek(&mut self, worker: usize) {
        match self.pop(worker, Search::FIRST) {
            Some(found) => self.start(worker, found),
            None => {
                let since = self.begin_search(worker);
                self.search_on(worker, since);
            }
        }
    }

    /// Returns the time from which the worker's idleness counts.
    fn begin_search(&mut self, worker: usize) -> f64 {
        self.idlers.start_searching(&mut self.clocks, worker);
        let since = self.clocks.of(worker);
        self.workers[worker].state = WorkerState::Searching { since };
        since
    }

    /// Sets the alarm for the next look of a searcher that has just failed.
    fn search_on(&mut self, worker: usize, since: f64) {
        self.workers[worker].looked = self.round;
        if self.model.search == 0.0 {
            return;
        }
        let [look, uncapped, whole] =
            [LOOK_TIME, UNCAPPED_TIME, SEARCH_TIME].map(|time| self.model.time_of(time));
        let idle = self.clocks.of(worker) - since;
        // Half a look more keeps rounding from putting the alarm just before a stage's end.
        let mut due = if idle < uncapped { uncapped } else { whole } + look / 2.0;
        if self.queued > 0 {
            due = due.min(idle + look.max(idle / 4.0));
        }
        self.clocks.spend(worker, self.model.search);
        // On a clock that has run for years, a short time rounds to nothing.
        let alarm = (since + due).max(self.clocks.of(worker)).max(self.now.next_up());
        self.timers.set(worker, alarm);
    }

    /// Lets a searcher look once more. Returns whether it found a task.
    pub(super) fn look(&mut self, worker: usize, has_just_woken: bool) -> bool {
        let WorkerState::Searching { since } = self.workers[worker].state else { return false };
        let idle_ns = (self.clocks.of(worker) - since) / self.model.second * 1e9;
        let idle = Duration::from_nanos(if self.model.search == 0.0 { 0 } else { idle_ns as u64 });
        let gives_up = idle >= SEARCH_TIME;
        let role = self.idlers.review_role(&mut self.clocks, worker, idle >= UNCAPPED_TIME);
        let search = match role {
            _ if gives_up => Search::LAST,
            IdleRole::Watching => Search::FIRST,
            _ => search_after(idle),
        };
        let found = self.pop(worker, search);
        if found.is_none() && !gives_up {
            self.search_on(worker, since);
            return false;
        }
        let was_last = self.idlers.stop_searching(&mut self.clocks, worker);
        if role == IdleRole::Counted
            && let Some(watcher) = self.idlers.watcher_to_promote(worker)
        {
            self.look_by(watcher, self.now + LOOKS_TO_PROMOTION * self.model.search);
        }
        let Some(found) = found else {
            self.idlers.fall_asleep(&mut self.clocks, worker);
            self.workers[worker].state = WorkerState::Asleep { since: self.now };
            self.timers.set(worker, NEVER);
            return false;
        };
        // The last searcher of a zone wakes another, as more tasks may be queued.
        if was_last {
            self.wake_for(worker, Placed::near(WorkerId(worker)));
        }
        if has_just_woken {
            self.wake_neighbour(worker, worker);
        }
        self.start(worker, found);
        true
    }

    /// Brings a searcher's next look forward to `time`, or to the end of its last look.
    fn look_by(&mut self, worker: usize, time: f64) {
        let time = time.max(self.clocks.of(worker));
        if time < self.timers.get(worker) {
            self.timers.set(worker, time);
        }
    }

    /// Lets searchers look for what has been queued. The nearest wins the race for each task.
    pub(super) fn send_searchers(&mut self) {
        while let Some(near) = self.announced.first().map(|placed| placed.near.0) {
            self.round += 1;
            let mut announced = std::mem::take(&mut self.announced);
            let mut may_find_more = true;
            for placed in announced.drain(..) {
                may_find_more = may_find_more && self.send_one(placed.near.0);
            }
            while may_find_more && self.send_one(near) {}
            if self.announced.is_empty() {
                // Reuses the allocation.
                self.announced = announced;
            }
        }
    }

    /// Lets searchers look, from `near` outward, until one finds a task; and says whether any did.
    fn send_one(&mut self, near: usize) -> bool {
        if self.queued == 0 {
            return false;
        }
        if self.send(near) {
            return true;
        }
        for nth in 0..self.idlers.zones() {
            // A searcher that gives up leaves the list, which moves only those that have looked.
            for place in (0..self.idlers.awake_in(near, nth).len()).rev() {
                if self.send(self.idlers.awake_in(near, nth)[place]) {
                    return true;
                }
            }
        }
        false
    }

    /// Lets a worker look, if it searches and has not looked in this round. Says whether it found a task.
    fn send(&mut self, worker: usize) -> bool {
        let searcher = &mut self.workers[worker];
        if !matches!(searcher.state, WorkerState::Searching { .. }) || searcher.looked == self.round
        {
            return false;
        }
        if self.model.search > 0.0 && self.clocks.of(worker) > self.now {
            searcher.looked = self.round;
            self.look_by(worker, self.now);
            return false;
        }
        // On average, a searcher is half-way through the pause between two looks.
        self.clocks.spend(worker, self.model.search / 2.0);
        self.look(worker, false)
    }

    /// Gives the caller's slot, which is worker 0, to the submitter.
    pub(super) fn claim_caller_slot(&mut self) {
        debug_assert!(!self.workers[0].is_in_task());
        self.note_sleep(0);
        let submitter = self.clocks.submitter();
        match std::mem::replace(&mut self.workers[0].state, WorkerState::Submitting) {
            WorkerState::Searching { .. } | WorkerState::Waking { .. } => {}
            WorkerState::Asleep { .. } => self.idlers.rouse(&mut self.clocks, submitter, 0),
            _ => return,
        }
        self.idlers.stop_searching(&mut self.clocks, 0);
        self.timers.set(0, NEVER);
        self.wake_for(submitter, Placed::near(WorkerId(0)));
    }

    pub(super) fn note_sleep(&mut self, worker: usize) {
        if let WorkerState::Asleep { since } | WorkerState::Waking { since } =
            self.workers[worker].state
        {
            self.note(Activity::Sleep, Some(worker), since);
        }
    }
}
