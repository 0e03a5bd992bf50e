//! The simulated idle workers: they search, sleep and are woken.

use neardag::policy::{Placed, Search, WorkerId};
use neardag::trace::Activity;
use smallvec::SmallVec;

use super::actors::{Worker, WorkerState};
use super::lines::Thread;
use super::simulation::Simulation;
use super::timers::NEVER;

/// How many searchers are listed at a time. No measurement is behind the number.
const SEARCHERS_AT_A_TIME: usize = 16;

impl Simulation<'_> {
    /// Tells searchers where a task was queued, and wakes a sleeper if none of them is near.
    pub(super) fn announce(&mut self, _thread: Thread, placed: Placed) {
        assert!(placed.near.0 < self.workers.len(), "it put a task near worker {}", placed.near.0);
        if self.announced.last() != Some(&placed) {
            self.announced.push(placed);
        }
        if placed.insistent {
            self.wake_neighbour(placed.near.0);
        }
        self.wake_for(placed);
    }

    fn wake_for(&mut self, placed: Placed) {
        if let Some(worker) = self.idlers.sleeper_for(placed) {
            self.wake(worker);
        }
    }

    pub(super) fn wake_neighbour(&mut self, near: usize) {
        if let Some(worker) = self.idlers.neighbour_asleep(near) {
            self.wake(worker);
        }
    }

    fn wake(&mut self, worker: usize) {
        if let WorkerState::Asleep { since } = self.workers[worker].state {
            self.idlers.rouse(worker);
            self.workers[worker].state = WorkerState::Waking { since };
            self.timers.set(worker, self.now + self.model.wake);
        }
    }

    /// Asks the policy for a task, and starts the task. Returns whether there was one.
    fn take(&mut self, worker: usize, search: Search) -> bool {
        let search = if self.model.search == 0.0 { Search::LAST } else { search };
        let Some(pick) = self.queues[worker].pop(search) else { return false };
        self.queued -= 1;
        if pick.moved_others {
            self.announce(worker, Placed::near(WorkerId(worker)));
        }
        self.start(worker, &pick.task, pick.stolen_within);
        true
    }

    /// A worker that has just become free takes a task, or starts to search.
    pub(super) fn seek(&mut self, worker: usize) {
        if !self.take(worker, Search::FIRST) {
            self.idle(worker);
        }
    }

    pub(super) fn idle(&mut self, worker: usize) {
        self.idlers.start_searching(worker);
        self.search_on(worker, self.now, 0);
    }

    /// Sets the alarm for a searcher's next look.
    ///
    /// A real searcher looks all the time. A simulated one looks when a task is queued. While any
    /// task stays queued, it also looks whenever its failures have grown by a quarter, since a
    /// policy may let it steal from further away by then.
    fn search_on(&mut self, worker: usize, since: f64, failures: u32) {
        let last = Search::MOST_FAILURES + 1;
        let due = if self.queued > 0 { last.min(failures + (failures / 4).max(2)) } else { last };
        self.workers[worker].state = WorkerState::Searching { since, due };
        self.workers[worker].looked = self.round;
        let alarm = (since + f64::from(due) * self.model.search).max(self.now);
        self.timers.set(worker, if self.model.search == 0.0 { NEVER } else { alarm });
    }

    /// Lets a searcher that has failed `failures` times look once more. Returns whether it found a
    /// task.
    pub(super) fn look(&mut self, worker: usize, failures: u32) -> bool {
        let WorkerState::Searching { since, .. } = self.workers[worker].state else { return false };
        let gives_up = failures > Search::MOST_FAILURES;
        let found =
            self.take(worker, if gives_up { Search::LAST } else { Search::after(failures) });
        if found {
            self.idlers.stop_searching(worker);
            // The last searcher of a zone wakes another, as more tasks may be queued.
            if !self.idlers.has_searcher_beside(worker) {
                self.wake_for(Placed::near(WorkerId(worker)));
            }
        } else if gives_up {
            self.idlers.stop_searching(worker);
            self.idlers.fall_asleep(worker);
            self.workers[worker].state = WorkerState::Asleep { since: self.now };
        } else {
            self.search_on(worker, since, failures);
        }
        found
    }

    /// Lets searchers look for what has been queued. The nearest wins the race for each task.
    pub(super) fn send_searchers(&mut self) {
        while let Some(near) = self.announced.first().map(|placed| placed.near.0) {
            self.round += 1;
            let mut announced = std::mem::take(&mut self.announced);
            for placed in announced.drain(..) {
                self.send_one(placed.near.0);
            }
            while self.send_one(near) {}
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
        let is_fresh = |worker: &usize| {
            let Worker { state, looked, .. } = &self.workers[*worker];
            matches!(state, WorkerState::Searching { .. }) && *looked != self.round
        };
        let searchers =
            [near].into_iter().chain(self.idlers.searchers_from(near).filter(|&w| w != near));
        let fresh: SmallVec<[_; SEARCHERS_AT_A_TIME]> =
            searchers.filter(is_fresh).take(SEARCHERS_AT_A_TIME).collect();
        let more = fresh.len() == SEARCHERS_AT_A_TIME;
        let found = fresh.into_iter().any(|worker| {
            let WorkerState::Searching { since, .. } = self.workers[worker].state else {
                return false;
            };
            let failures = ((self.now - since) / self.model.search) as u32;
            self.look(worker, failures.clamp(1, Search::MOST_FAILURES))
        });
        found || more && self.send_one(near)
    }

    /// Gives the caller's slot, which is worker 0, to the submitter.
    pub(super) fn claim_caller_slot(&mut self) {
        debug_assert!(!self.workers[0].is_in_task());
        self.note_sleep(0);
        match std::mem::replace(&mut self.workers[0].state, WorkerState::Submitting) {
            WorkerState::Searching { .. } => self.idlers.stop_searching(0),
            WorkerState::Waking { .. } => self.idlers.has_woken(0),
            WorkerState::Asleep { .. } => {
                self.idlers.rouse(0);
                self.idlers.has_woken(0);
            }
            _ => return,
        }
        self.timers.set(0, NEVER);
        self.wake_for(Placed::near(WorkerId(0)));
    }

    pub(super) fn note_sleep(&mut self, worker: usize) {
        if let WorkerState::Asleep { since } | WorkerState::Waking { since } =
            self.workers[worker].state
        {
            self.note(Activity::Sleep, Some(worker), since);
        }
    }
}
