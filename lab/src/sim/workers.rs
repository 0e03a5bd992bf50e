//! The simulated workers: they run a task, release its successors, search, and sleep.

use std::time::Duration;

use neardag::policy::{
    Completion, Level, Placed, SMALLEST_LOCATED_BYTES, Search, Task as _, WorkerId, ZoneId,
};
use neardag::trace::{Activity, Home, Touch, Usage};
use smallvec::SmallVec;

use super::actors::{Worker, WorkerState};
use super::data::Visit;
use super::simulation::Simulation;
use super::timers::NEVER;
use super::token::Token;

/// The bytes that a task needs of each channel.
type Demands = SmallVec<[(usize, f64); 16]>;

/// How many searchers are listed at a time. No measurement is behind the number.
const SEARCHERS_AT_A_TIME: usize = 16;

fn demand(demands: &mut Demands, channel: usize, bytes: f64) {
    match demands.iter_mut().find(|demand| demand.0 == channel) {
        Some(demand) => demand.1 += bytes,
        None => demands.push((channel, bytes)),
    }
}

impl Simulation<'_> {
    pub(super) fn worker_alarm(&mut self, worker: usize) {
        self.timers.set(worker, NEVER);
        match self.workers[worker].state {
            WorkerState::Running { .. } => self.resource_done(worker),
            WorkerState::Searching { due, .. } => _ = self.look(worker, due),
            WorkerState::Waking { .. } => {
                self.note_sleep(worker);
                self.idlers.has_woken(worker);
                self.idle(worker);
                if self.look(worker, 1) {
                    self.wake_neighbour(worker);
                }
            }
            _ => unreachable!("a worker in any other state has no alarm"),
        }
    }

    /// Starts a task, after the time that it took to get.
    fn start(&mut self, worker: usize, token: &Token, stolen_within: Option<Level>) {
        let task = token.task;
        let model = self.model;
        let start =
            self.now + model.dispatch + stolen_within.map_or(0.0, |level| model.steal_time(level));
        if let Some(level) = stolen_within {
            self.counters.steals[level as usize] += 1;
            self.note(Activity::Steal(level), Some(worker), self.now);
        }
        let demands = self.visit_data(worker, task);
        for &(channel, bytes) in &demands {
            self.channels[channel].add(
                self.now,
                worker,
                bytes * f64::from(model.noise_factors[task]),
            );
            self.timers.set(self.channel_timer(channel), self.channels[channel].next_end());
        }
        self.timers.set(worker, start + model.time_alone(task, model.speeds[worker]));
        self.workers[worker].state =
            WorkerState::Running { task, start, resources: 1 + demands.len() as u32 };
        self.running += 1;
    }

    /// Counts and traces a starting task's accesses, and returns the traffic that they cause.
    fn visit_data(&mut self, worker: usize, task: usize) -> Demands {
        let own = self.workers[worker].zone;
        let mut demands = Demands::new();
        for access in &self.model.dag().accesses[task] {
            let Visit { home, moved_from } = self.data.visit(access, own);
            let single = [if let Home::Zone(zone) = home { ZoneId(zone.into()) } else { own }];
            let zones = match home {
                Home::Zone(_) => &single,
                Home::Interleaved => self.data.dealer.in_use(),
                _ => &[],
            };
            let bytes = access.bytes as f64;
            let share = access.bytes as f64 / zones.len() as f64;
            for &zone in zones {
                if zone == own {
                    self.counters.local_bytes += share;
                } else {
                    self.counters.remote_bytes += share;
                }
            }
            if let Some(memory) = &self.model.memory
                && access.bytes >= SMALLEST_LOCATED_BYTES
            {
                // A page that has never been written is read from whichever zone asks.
                let (zones, share) =
                    if zones.is_empty() { (&single[..], bytes) } else { (zones, share) };
                let used = zones.iter().map(|&zone| (zone, share, access.writes));
                // A migration reads the whole datum from its old zone, and writes it to the new.
                let moved = moved_from
                    .into_iter()
                    .flat_map(|from| [(from, bytes, false), (own, bytes, true)]);
                for (zone, bytes, writes) in used.chain(moved) {
                    demand(&mut demands, zone.0, bytes);
                    if let Some(link) = memory.link(worker, zone, writes) {
                        demand(&mut demands, link, bytes);
                    }
                }
            }
            if let Some(trace) = &mut self.trace {
                let usage = if access.writes { Usage::Write } else { Usage::Read };
                trace.tasks[task].data.push(Touch::new(access.datum, access.bytes, usage, home));
            }
        }
        demands
    }

    /// The worker's task is done with its core, or with a channel.
    pub(super) fn resource_done(&mut self, worker: usize) {
        let WorkerState::Running { task, start, ref mut resources } = self.workers[worker].state
        else {
            unreachable!("only a running task uses resources");
        };
        *resources -= 1;
        if *resources == 0 {
            self.finish(worker, task, start);
        }
    }

    fn finish(&mut self, worker: usize, task: usize, start: f64) {
        debug_assert!(!self.is_done[task]);
        self.is_done[task] = true;
        self.done += 1;
        self.running -= 1;
        self.workers[worker].state = WorkerState::Free;
        let start_ns = self.ns(start);
        let end_ns = self.ns(self.now);
        if let Some(trace) = &mut self.trace {
            let run = &mut trace.tasks[task];
            run.worker = worker as u32;
            run.start_ns = start_ns;
            run.end_ns = end_ns;
        }
        if self.scheduler.wants_completions {
            let token = self.token(task);
            let took = Duration::from_nanos(end_ns - start_ns);
            self.queues[worker].completed(&Completion::new(token.kind(), token.bytes(), took));
        }
        let mut last = None;
        let best = self.release(worker, task, &mut last);
        // The caller takes its slot back as soon as it can go on submitting.
        let leaves = worker == 0 && self.model.uses_caller_slot && self.submitter_may_go_on();
        let next = match best {
            Some(best) if !leaves && self.queues[worker].may_run_next(&best) => Some(best),
            Some(best) => {
                self.enqueue(worker, best, &mut last);
                None
            }
            None => None,
        };
        if let Some(placed) = last {
            self.announce(placed);
        }
        match next {
            Some(next) => self.start(worker, &next, None),
            None if leaves => {}
            None => self.seek(worker),
        }
        let slot_is_busy = self.model.uses_caller_slot
            && matches!(self.workers[0].state, WorkerState::Running { .. });
        if !slot_is_busy && self.submitter_may_go_on() {
            self.resume_submitting();
        }
    }

    /// Queues the tasks that `task` has made ready, except for the best, which it returns.
    fn release(&mut self, worker: usize, task: usize, last: &mut Option<Placed>) -> Option<Token> {
        let mut best: Option<Token> = None;
        for later in self.model.dag().before[task].iter().map(|&later| later as usize) {
            self.waits[later] -= 1;
            if self.waits[later] > 0 {
                continue;
            } else if later >= self.submitter.next {
                self.submitter.note_unblocked(later);
                continue;
            }
            let mut token = self.token(later);
            let Some(best) = &mut best else {
                best = Some(token);
                continue;
            };
            if token.priority() > best.priority() {
                std::mem::swap(&mut token, best);
            }
            self.enqueue(worker, token, last);
        }
        best
    }

    /// Queues a task. `last` is where the task before went, which has not been announced yet, so
    /// that tasks that go to one place in a row share a wake-up.
    fn enqueue(&mut self, worker: usize, token: Token, last: &mut Option<Placed>) {
        let placed = self.queues[worker].push(token);
        self.count_queued();
        if let Some(earlier) = last.replace(placed)
            && earlier != placed
        {
            self.announce(earlier);
        }
    }

    pub(super) fn count_queued(&mut self) {
        self.queued += 1;
        self.schedule_maintenance();
    }

    /// Tells searchers where a task was queued, and wakes a sleeper if none of them is near.
    pub(super) fn announce(&mut self, placed: Placed) {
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

    fn wake_neighbour(&mut self, near: usize) {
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
            self.announce(Placed::near(WorkerId(worker)));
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
    fn look(&mut self, worker: usize, failures: u32) -> bool {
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
        debug_assert!(!matches!(self.workers[0].state, WorkerState::Running { .. }));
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
