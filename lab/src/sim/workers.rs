//! The simulated workers: they run a task, release its successors, search, and sleep.

use std::time::Duration;

use neardag::policy::{
    Completion, Level, Placed, SMALLEST_LOCATED_BYTES, Search, Task as _, WorkerId, ZoneId,
};
use neardag::trace::{Activity, Home, Touch, Usage};
use smallvec::SmallVec;

use super::engine::Engine;
use super::timers::NEVER;
use super::token::Token;

pub(super) struct Worker {
    pub(super) state: State,
    zone: ZoneId,
    /// The round in which it last looked in vain.
    looked: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum State {
    /// `parts` counts the core and the channels that the task is not yet done with.
    Running {
        task: usize,
        start: f64,
        parts: u32,
    },
    /// At its alarm it will have failed `due` times.
    Searching {
        since: f64,
        due: u32,
    },
    Asleep {
        since: f64,
    },
    Waking {
        since: f64,
    },
    Submitting,
    /// Between two of the above, within one event.
    Free,
}

impl Worker {
    pub(super) fn new(zone: ZoneId) -> Self {
        Self { state: State::Free, zone, looked: 0 }
    }
}

/// The bytes that a task needs of each channel.
type Demands = SmallVec<[(usize, f64); 16]>;

fn demand(demands: &mut Demands, channel: usize, bytes: f64) {
    match demands.iter_mut().find(|demand| demand.0 == channel) {
        Some(demand) => demand.1 += bytes,
        None => demands.push((channel, bytes)),
    }
}

impl Engine<'_> {
    pub(super) fn worker_alarm(&mut self, worker: usize) {
        self.timers.set(worker, NEVER);
        match self.workers[worker].state {
            State::Running { .. } => self.part_done(worker),
            State::Searching { due, .. } => _ = self.look(worker, due),
            State::Waking { .. } => {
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
        let (task, model) = (token.task, self.model);
        let start =
            self.now + model.dispatch + stolen_within.map_or(0.0, |level| model.steal_time(level));
        if let Some(level) = stolen_within {
            self.tally.steals[level as usize] += 1;
            self.note(Activity::Steal(level), Some(worker), self.now);
        }
        let demands = self.visit_data(worker, task);
        for &(channel, bytes) in &demands {
            self.channels[channel].add(self.now, worker, bytes * f64::from(model.luck[task]));
            self.timers.set(self.channel_slot(channel), self.channels[channel].next_end());
        }
        self.timers.set(worker, start + model.time_alone(task, model.speeds[worker]));
        self.workers[worker].state =
            State::Running { task, start, parts: 1 + demands.len() as u32 };
        self.running += 1;
    }

    fn visit_data(&mut self, worker: usize, task: usize) -> Demands {
        let (own, mut demands) = (self.workers[worker].zone, Demands::new());
        for access in &self.model.parts().accesses[task] {
            let (home, came_from) = self.data.visit(access, own);
            let single = [if let Home::Zone(zone) = home { ZoneId(zone.into()) } else { own }];
            let zones = match home {
                Home::Zone(_) => &single,
                Home::Interleaved => self.data.dealer.in_use(),
                _ => &[],
            };
            let (bytes, share) = (access.bytes as f64, access.bytes as f64 / zones.len() as f64);
            for &zone in zones {
                *if zone == own {
                    &mut self.tally.local_bytes
                } else {
                    &mut self.tally.remote_bytes
                } += share;
            }
            if let Some(memory) =
                self.model.memory.as_ref().filter(|_| access.bytes >= SMALLEST_LOCATED_BYTES)
            {
                // A page that has never been written is read from whichever zone asks.
                let (zones, share) =
                    if zones.is_empty() { (&single[..], bytes) } else { (zones, share) };
                let used = zones.iter().map(|&zone| (zone, share, access.writes));
                let moved = came_from
                    .into_iter()
                    .flat_map(|from| [(from, bytes, false), (own, bytes, true)]);
                for (zone, bytes, writes) in used.chain(moved) {
                    demand(&mut demands, zone.0, bytes);
                    memory
                        .link(worker, zone, writes)
                        .inspect(|&link| demand(&mut demands, link, bytes));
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
    pub(super) fn part_done(&mut self, worker: usize) {
        let State::Running { task, start, parts } = &mut self.workers[worker].state else {
            unreachable!("only a running task has parts");
        };
        *parts -= 1;
        if let (0, task, start) = (*parts, *task, *start) {
            self.finish(worker, task, start);
        }
    }

    fn finish(&mut self, worker: usize, task: usize, start: f64) {
        (self.is_done[task], self.done, self.running) = (true, self.done + 1, self.running - 1);
        self.workers[worker].state = State::Free;
        let times = (worker as u32, self.ns(start), self.ns(self.now));
        if let Some(run) = self.trace.as_mut().map(|trace| &mut trace.tasks[task]) {
            (run.worker, run.start_ns, run.end_ns) = times;
        }
        if self.scheduler.wants_completions {
            let (token, took) = (self.token(task), Duration::from_nanos(times.2 - times.1));
            self.queues[worker].completed(&Completion::new(token.kind(), token.bytes(), took));
        }
        let mut last = None;
        let best = self.release(worker, task, &mut last);
        let leaves = worker == 0 && self.model.seated && self.submitter_may_go_on();
        let next = best.and_then(|best| {
            if !leaves && self.queues[worker].may_run_next(&best) {
                return Some(best);
            }
            self.enqueue(worker, best, &mut last);
            None
        });
        last.inspect(|&placed| self.announce(placed));
        match next {
            Some(next) => self.start(worker, &next, None),
            None if leaves => {}
            None => self.seek(worker),
        }
        let is_held = self.model.seated && matches!(self.workers[0].state, State::Running { .. });
        if !is_held && self.submitter_may_go_on() {
            self.resume_submitting();
        }
    }

    /// Queues the tasks that `task` has made ready, except for the best, which it returns.
    fn release(&mut self, worker: usize, task: usize, last: &mut Option<Placed>) -> Option<Token> {
        let mut best: Option<Token> = None;
        for later in self.model.parts().before[task].iter().map(|&later| later as usize) {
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

    /// Tasks that go to one place in a row share a wake-up.
    fn enqueue(&mut self, worker: usize, token: Token, last: &mut Option<Placed>) {
        let placed = self.queues[worker].push(token);
        self.count_queued();
        last.replace(placed).filter(|&last| last != placed).inspect(|&last| self.announce(last));
    }

    pub(super) fn count_queued(&mut self) {
        self.queued += 1;
        self.ask_for_upkeep();
    }

    pub(super) fn announce(&mut self, placed: Placed) {
        assert!(placed.near.0 < self.workers.len(), "it put a task near worker {}", placed.near.0);
        if self.news.last() != Some(&placed) {
            self.news.push(placed);
        }
        if placed.insistent {
            self.wake_neighbour(placed.near.0);
        }
        self.wake_for(placed);
    }

    fn wake_for(&mut self, placed: Placed) {
        self.idlers.sleeper_for(placed).inspect(|&worker| self.wake(worker));
    }

    fn wake_neighbour(&mut self, near: usize) {
        self.idlers.neighbour_asleep(near).inspect(|&worker| self.wake(worker));
    }

    fn wake(&mut self, worker: usize) {
        if let State::Asleep { since } = self.workers[worker].state {
            self.idlers.rouse(worker);
            self.workers[worker].state = State::Waking { since };
            self.timers.set(worker, self.now + self.model.wake);
        }
    }

    /// Asks the policy for a task, and starts it.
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

    /// A real searcher looks all the time. Ours looks when a task is queued; and then, while any
    /// is, whenever it has failed a quarter more often, as patience may have run out.
    fn search_on(&mut self, worker: usize, since: f64, failures: u32) {
        let last = Search::MOST_FAILURES + 1;
        let due = if self.queued > 0 { last.min(failures + (failures / 4).max(2)) } else { last };
        self.workers[worker].state = State::Searching { since, due };
        self.workers[worker].looked = self.round;
        let alarm = (since + f64::from(due) * self.model.search).max(self.now);
        self.timers.set(worker, if self.model.search == 0.0 { NEVER } else { alarm });
    }

    /// A searcher looks, having failed so often, and says whether it found a task.
    fn look(&mut self, worker: usize, failures: u32) -> bool {
        let State::Searching { since, .. } = self.workers[worker].state else { return false };
        let tired = failures > Search::MOST_FAILURES;
        let found = self.take(worker, if tired { Search::LAST } else { Search::after(failures) });
        if found {
            if self.idlers.stop_searching(worker) {
                self.wake_for(Placed::near(WorkerId(worker)));
            }
        } else if tired {
            self.idlers.stop_searching(worker);
            self.idlers.fall_asleep(worker);
            self.workers[worker].state = State::Asleep { since: self.now };
        } else {
            self.search_on(worker, since, failures);
        }
        found
    }

    /// Lets searchers look for what has been queued. The nearest wins the race for each task.
    pub(super) fn send_searchers(&mut self) {
        while let Some(near) = self.news.first().map(|placed| placed.near.0) {
            self.round += 1;
            let mut news = std::mem::take(&mut self.news);
            news.drain(..).for_each(|placed| _ = self.send_one(placed.near.0));
            while self.send_one(near) {}
            if self.news.is_empty() {
                self.news = news;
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
            matches!(state, State::Searching { .. }) && *looked != self.round
        };
        let searchers =
            [near].into_iter().chain(self.idlers.searchers_from(near).filter(|&w| w != near));
        let fresh: SmallVec<[_; 16]> = searchers.filter(is_fresh).take(16).collect();
        let more = fresh.len() == 16;
        let found = fresh.into_iter().any(|worker| {
            let State::Searching { since, .. } = self.workers[worker].state else { return false };
            let failures = ((self.now - since) / self.model.search) as u32;
            self.look(worker, failures.clamp(1, Search::MOST_FAILURES))
        });
        found || more && self.send_one(near)
    }

    /// Gives the first worker, which must not be running a task, to the submitter.
    pub(super) fn seat_submitter(&mut self) {
        self.note_sleep(0);
        match std::mem::replace(&mut self.workers[0].state, State::Submitting) {
            State::Searching { .. } => _ = self.idlers.stop_searching(0),
            State::Waking { .. } => self.idlers.has_woken(0),
            State::Asleep { .. } => {
                self.idlers.rouse(0);
                self.idlers.has_woken(0);
            }
            _ => return,
        }
        self.timers.set(0, NEVER);
        self.wake_for(Placed::near(WorkerId(0)));
    }

    pub(super) fn note_sleep(&mut self, worker: usize) {
        if let State::Asleep { since } | State::Waking { since } = self.workers[worker].state {
            self.note(Activity::Sleep, Some(worker), since);
        }
    }
}
