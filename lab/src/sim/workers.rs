//! The simulated workers: they run a task, and release its successors.

use std::ops::Range;
use std::time::Duration;

use neardag::policy::{Completion, Level, Placed, SMALLEST_LOCATED_BYTES, Task as _, ZoneId};
use neardag::trace::{Activity, Home, Touch, Usage};
use smallvec::SmallVec;

use super::actors::WorkerState;
use super::data::Visit;
use super::instructions;
use super::lines::Thread;
use super::queues::Found;
use super::simulation::Simulation;
use super::timers::NEVER;
use super::token::{Job, Token};
use crate::workload::Role;

/// The bytes that a task needs of each channel.
type Demands = SmallVec<[(usize, f64); 16]>;

/// The jobs that the end of one job makes ready.
#[derive(Default)]
pub(super) struct Released {
    /// The best so far, which may run next without touching a queue.
    best: Option<Token>,
    /// Where the last of the others went. That has yet to be announced, so that jobs that go to one
    /// place in a row share a wake-up.
    queued: Option<Placed>,
}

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
            WorkerState::Expanding(expanding) => self.expander_alarm(worker, expanding),
            WorkerState::Searching { .. } => _ = self.look(worker, false),
            WorkerState::Waking { .. } => self.wake_up(worker),
            _ => unreachable!("a worker in any other state has no alarm"),
        }
    }

    /// Starts a job, after the time that it took to get.
    pub(super) fn start(&mut self, worker: usize, Found { token, stolen_within }: Found) {
        let model = self.model;
        let job = token.job;
        self.fetch(worker, &token);
        let owed = std::mem::take(&mut self.elsewhere.owed);
        self.clocks.spend(worker, self.dispatch_time(job) + owed);
        if let Some(level) = stolen_within {
            self.counters.steals[level as usize] += 1;
            self.note(Activity::Steal(level), Some(worker), self.now);
        }
        let start = self.clocks.of(worker);
        let mut end = start;
        let mut resources = 1;
        if let Some(task) = job.task() {
            for (channel, bytes) in self.visit_data(worker, task) {
                let bytes = bytes * f64::from(model.noise_factors[task]);
                self.channels[channel].add(self.now, worker, bytes);
                self.timers.set(self.channel_timer(channel), self.channels[channel].next_end());
                resources += 1;
            }
            end =
                self.fetch_first_lines(worker, task) + model.time_alone(task, model.speeds[worker]);
        }
        self.timers.set(worker, end);
        self.workers[worker].state = WorkerState::Running { job, start, resources };
        self.running += 1;
    }

    /// The time that a worker takes to start and end `job`.
    fn dispatch_time(&self, job: Job) -> f64 {
        let model = self.model;
        let count = match job {
            Job::Point { .. } => instructions::POINT,
            Job::Relay { .. } => return model.dispatch,
            Job::Task(task) => match model.role(task as usize) {
                Role::Program | Role::Continuation => return model.dispatch,
                Role::Point(..) => instructions::POINT,
                _ => instructions::GATE_RUN,
            },
        };
        model.dispatch * count / instructions::DISPATCH
    }

    /// Charges `worker` for the lines of a job's block that other cores hold. They move side by side.
    fn fetch(&mut self, worker: usize, token: &Token) {
        let from = |holder: u32| self.model.line_time(holder as usize, worker);
        let body = match token.job {
            Job::Task(task) => self.task_lines.get(task as usize).map(|line| from(line.submitter)),
            Job::Relay { .. } => None,
            Job::Point { column, .. } => return self.fetch_column(worker, column),
        };
        self.clocks.spend(worker, from(token.released_by).max(body.unwrap_or(0.0)));
    }

    /// When a starting task has the first line of each of its data. The lines move side by side.
    fn fetch_first_lines(&mut self, worker: usize, task: usize) -> f64 {
        let mut end = self.clocks.of(worker);
        for access in &self.model.dag().accesses[task] {
            if access.bytes > 0
                && let Some(line) = self.data_lines.get_mut(access.datum as usize)
            {
                end = end.max(if access.writes {
                    self.clocks.end_of_write(worker, line, 0.0)
                } else {
                    self.clocks.end_of_read(worker, line)
                });
            }
        }
        end
    }

    /// Counts and traces a starting task's accesses, and returns the traffic that they cause.
    fn visit_data(&mut self, worker: usize, task: usize) -> Demands {
        let own = self.workers[worker].zone;
        if let Role::Entry(_) = self.model.dag().tasks[task].role {
            self.data.allocate_for_entry(task);
        }
        let mut demands = Demands::new();
        let accesses = &self.model.dag().accesses[task];
        for (access, hit) in accesses.iter().zip(self.data.visit_caches(accesses, worker)) {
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
            let is_large = access.bytes >= SMALLEST_LOCATED_BYTES;
            if is_large {
                let count = match hit {
                    Some(Level::Core) => &mut self.counters.core_cache_bytes,
                    Some(_) => &mut self.counters.l3_bytes,
                    None => &mut self.counters.cold_bytes,
                };
                *count = count.saturating_add(access.bytes);
            }
            if let Some(memory) = &self.model.memory
                && is_large
            {
                // A page that has never been written is read from whichever zone asks.
                let (zones, share) =
                    if zones.is_empty() { (&single[..], bytes) } else { (zones, share) };
                let zones = if hit.is_some() { &[] } else { zones };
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

    /// The worker's job is done with its core, or with a channel.
    pub(super) fn resource_done(&mut self, worker: usize) {
        let WorkerState::Running { job, start, ref mut resources } = self.workers[worker].state
        else {
            unreachable!("only a running job uses resources");
        };
        *resources -= 1;
        if *resources > 0 {
            return;
        }
        self.running -= 1;
        let mut released = Released::default();
        match job {
            Job::Task(task) => return self.end_body(worker, task as usize, start),
            Job::Point { column, task, .. } => {
                if let Some(task) = task {
                    self.record_end(worker, task as usize, start..self.now);
                }
                self.finish_point(worker, column, &mut released);
            }
            Job::Relay { share, .. } => self.finish_relay(worker, share, &mut released),
        }
        self.go_on_after_job(worker, released);
    }

    /// Ends a task that is not launched, and lets its worker go on.
    pub(super) fn finish_task(
        &mut self,
        worker: usize,
        task: usize,
        start: f64,
        mut released: Released,
    ) {
        self.record_end(worker, task, start..self.now);
        self.release(worker, task, start, Some(&mut released));
        self.go_on_after_job(worker, released);
    }

    /// Counts down the successors of a task that started at `start`. Those that become ready may be offered to the
    /// worker that ran it, if one did.
    pub(super) fn release(
        &mut self,
        thread: Thread,
        task: usize,
        start: f64,
        mut released: Option<&mut Released>,
    ) {
        for &later in &self.model.dag().before[task] {
            let index = later as usize;
            self.waits[index] -= 1;
            if !self.data.context.is_submitted(index) {
                if self.waits[index] == 0 {
                    self.submitter.note_unblocked(index);
                }
                continue;
            }
            if let Some(line) = self.task_lines.get_mut(index).filter(|_| released.is_some()) {
                self.clocks.count_down(thread, line, start);
            }
            if self.waits[index] > 0 {
                continue;
            }
            match (self.model.role(index), &mut released) {
                // A task that another scope releases never runs next.
                (
                    Role::Arrival | Role::Exit | Role::End(_) | Role::Deferral | Role::Crossing(_),
                    _,
                )
                | (_, None) => {
                    self.set_off(thread, index);
                }
                (_, Some(released)) => self.offer(thread, Job::Task(later), released),
            }
        }
        self.count_finished(task);
    }

    pub(super) fn mark_done(&mut self, worker: usize, task: usize, time_ns: Range<u64>) {
        debug_assert!(!self.is_done[task]);
        self.is_done[task] = true;
        self.done += 1;
        self.temporaries.count_uses(self.model.dag(), task);
        if let Some(trace) = &mut self.trace {
            let run = &mut trace.tasks[task];
            run.worker = worker as u32;
            run.start_ns = time_ns.start;
            run.end_ns = time_ns.end;
        }
    }

    /// Tells the trace and the policy that a task has ended.
    pub(super) fn record_end(&mut self, worker: usize, task: usize, time: Range<f64>) {
        let [start_ns, end_ns] = [time.start, time.end].map(|time| self.ns(time));
        self.mark_done(worker, task, start_ns..end_ns);
        if self.scheduler.wants_completions {
            let token = self.token(worker, Job::Task(task as u32));
            let took = Duration::from_nanos(end_ns - start_ns);
            self.report_completion(worker, &Completion::new(token.kind(), token.bytes(), took));
        }
    }

    /// Lets a worker whose job has ended run the best that it `released`, or look for another.
    pub(super) fn go_on_after_job(&mut self, worker: usize, mut released: Released) {
        self.workers[worker].state = WorkerState::Free;
        // The caller takes its slot back as soon as it can go on submitting.
        let leaves = worker == 0 && self.model.uses_caller_slot && self.submitter_may_go_on();
        let mut next = released.best.take();
        if let Some(refused) = next.take_if(|best| leaves || !self.may_run_next(worker, best)) {
            self.enqueue(worker, refused, &mut released.queued);
        }
        if let Some(placed) = released.queued {
            self.announce(worker, placed);
        }
        match next {
            Some(token) => self.start(worker, Found { token, stolen_within: None }),
            None if leaves => self.clocks.wait_until(self.clocks.submitter(), self.clocks.of(0)),
            None => self.seek(worker),
        }
        self.let_submitter_go_on();
    }

    /// Keeps the more urgent of a ready job and the best so far, and queues the other.
    pub(super) fn offer(&mut self, worker: usize, job: Job, released: &mut Released) {
        let mut token = self.token(worker, job);
        let Some(best) = &mut released.best else {
            released.best = Some(token);
            return;
        };
        if token.priority() > best.priority() {
            std::mem::swap(&mut token, best);
        }
        self.enqueue(worker, token, &mut released.queued);
    }

    /// Queues a job, and announces the job before if that went elsewhere.
    fn enqueue(&mut self, worker: usize, token: Token, unannounced: &mut Option<Placed>) {
        let placed = self.push(worker, token);
        if let Some(earlier) = unannounced.replace(placed)
            && earlier != placed
        {
            self.announce(worker, earlier);
        }
    }
}
