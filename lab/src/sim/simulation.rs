//! The state of a simulation, which the events change.

use std::sync::Arc;

use neardag::policy::{Level, Placed, Queue, Scheduler};
use neardag::trace::{Activity, Span, Trace};

use super::actors::{Submitter, Worker};
use super::channel::Channel;
use super::data::DataPlacement;
use super::elsewhere::Elsewhere;
use super::expansion_state::Expansions;
use super::idlers::Idlers;
use super::launch_state::Launches;
use super::lines::{Clocks, Line, TaskLine, Thread};
use super::model::{Model, Submission};
use super::steps::PolicyLines;
use super::temporaries::Temporaries;
use super::timers::{NEVER, Timers};
use super::token::{Job, Token};

pub(super) struct Simulation<'m> {
    pub(super) model: &'m Model,
    pub(super) now: f64,
    pub(super) clocks: Clocks<'m>,
    /// A timer for each worker, then for the submitter, the policy's maintenance, and each channel.
    pub(super) timers: Timers,
    pub(super) scheduler: Scheduler<Token>,
    pub(super) queues: Vec<Box<dyn Queue<Token>>>,
    pub(super) policy_lines: PolicyLines<'m>,
    /// When each queued job's push ended: first each share's relay, and then each task or column.
    pub(super) push_ends: Vec<f64>,
    pub(super) workers: Vec<Worker>,
    pub(super) idlers: Idlers,
    pub(super) submitter: Submitter,
    pub(super) expansions: Expansions,
    pub(super) launches: Option<Launches>,
    pub(super) channels: Vec<Channel>,
    pub(super) data: DataPlacement,
    pub(super) temporaries: Temporaries,
    pub(super) elsewhere: Elsewhere,
    /// By task, how many of its predecessors have not finished.
    pub(super) waits: Vec<u32>,
    /// By task, the line of its count. Empty if lines cost nothing, or the tasks are launched.
    pub(super) task_lines: Vec<TaskLine>,
    /// By datum, its first line. Empty if lines cost nothing, or tasks' times already include them.
    pub(super) data_lines: Vec<Line>,
    /// By task, whether it has finished.
    pub(super) is_done: Vec<bool>,
    /// How many tasks have finished.
    pub(super) done: usize,
    /// How many workers are running a task that is not an expander.
    pub(super) running: usize,
    /// How many workers are running an expander.
    pub(super) expanding: usize,
    /// How many tasks the policy holds.
    pub(super) queued: usize,
    /// Where the tasks were queued that no searcher has looked for yet.
    pub(super) announced: Vec<Placed>,
    /// Counts the times that searchers were sent to look.
    pub(super) round: u64,
    pub(super) counters: Counters,
    pub(super) trace: Option<Trace>,
}

/// Whose timer has gone off.
pub(super) enum Alarm {
    Worker(usize),
    Submitter,
    Maintenance,
    Channel(usize),
}

#[derive(Default)]
pub(super) struct Counters {
    pub(super) local_bytes: f64,
    pub(super) remote_bytes: f64,
    pub(super) core_cache_bytes: u64,
    pub(super) l3_bytes: u64,
    pub(super) cold_bytes: u64,
    pub(super) steals: [u64; Level::ALL.len()],
    /// Workers' time that went to submitting, or to waiting for a task that lacked nothing else.
    pub(super) lost_to_submission: f64,
}

impl<'m> Simulation<'m> {
    pub(super) fn new(
        model: &'m Model,
        scheduler: Scheduler<Token>,
        data: DataPlacement,
        trace: Option<Trace>,
    ) -> Self {
        let crew = &model.crew;
        let tasks = model.dag().tasks.len();
        let rates = model.memory.iter().flat_map(|memory| &memory.rates);
        let channels: Vec<_> = rates.copied().map(Channel::new).collect();
        let launches = match model.submission {
            Submission::Launches(graph) => Some(Launches::new(model, graph)),
            _ => None,
        };
        let columns = model.dag().steps.map_or(0, |graph| graph.width() as usize);
        let task_lines = if model.lines_cost() && launches.is_none() { tasks } else { 0 };
        let is_measured = model.dag().recorded.is_some();
        let data_lines = if model.lines_cost() && !is_measured { model.dag().data } else { 0 };
        Self {
            model,
            now: 0.0,
            clocks: Clocks::new(model),
            expansions: Expansions::new(model.dag()),
            launches,
            task_lines: vec![TaskLine::default(); task_lines],
            data_lines: vec![Line::default(); data_lines],
            expanding: 0,
            timers: Timers::new(crew.workers().len() + 2 + channels.len()),
            queues: crew.workers().map(&*scheduler.make_queue).collect(),
            policy_lines: PolicyLines::new(model),
            push_ends: vec![0.0; crew.workers().len() + tasks.max(columns)],
            scheduler,
            workers: crew.workers().map(|worker| Worker::new(crew.zone(worker))).collect(),
            idlers: Idlers::new(crew),
            submitter: Submitter::default(),
            channels,
            data,
            temporaries: Temporaries::new(model.dag()),
            elsewhere: Elsewhere::default(),
            waits: (0..tasks).map(|task| model.dag().after[task].len() as u32).collect(),
            is_done: vec![false; tasks],
            done: 0,
            running: 0,
            queued: 0,
            announced: Vec::new(),
            round: 0,
            counters: Counters::default(),
            trace,
        }
    }

    pub(super) fn submitter_timer(&self) -> usize {
        self.workers.len()
    }

    pub(super) fn maintenance_timer(&self) -> usize {
        self.workers.len() + 1
    }

    pub(super) fn channel_timer(&self, channel: usize) -> usize {
        self.workers.len() + 2 + channel
    }

    pub(super) fn alarm_of(&self, timer: usize) -> Alarm {
        match timer.checked_sub(self.submitter_timer()) {
            None => Alarm::Worker(timer),
            Some(0) => Alarm::Submitter,
            Some(1) => Alarm::Maintenance,
            Some(later) => Alarm::Channel(later - 2),
        }
    }

    /// Sets the timer for the policy's next maintenance, unless it is set. The runtime maintains a
    /// policy in every period; the simulator skips the periods in which no task was queued.
    pub(super) fn schedule_maintenance(&mut self) {
        let timer = self.maintenance_timer();
        if let Some(period) = self.scheduler.maintenance
            && self.timers.get(timer) == NEVER
        {
            let period = period.as_secs_f64().max(1e-6) * self.model.second;
            self.timers.set(timer, self.now + (period - self.now % period));
        }
    }

    /// The token of a job that `thread` has just made ready.
    pub(super) fn token(&self, thread: Thread, job: Job) -> Token {
        Token {
            job,
            released_by: self.clocks.core_of(thread) as u32,
            context: Arc::clone(&self.data.context),
        }
    }

    /// A simulated time in the nanoseconds of a trace.
    pub(super) fn ns(&self, time: f64) -> u64 {
        (time / self.model.second * 1e9).round().min((1_u64 << 61) as f64) as u64
    }

    /// Puts something that lasted from `start` until now in the trace, if there is one.
    pub(super) fn note(&mut self, activity: Activity, worker: Option<usize>, start: f64) {
        let start = self.ns(start);
        let end = self.ns(self.now);
        if let Some(trace) = &mut self.trace {
            trace.spans.push(Span::new(activity, worker.map(|worker| worker as u32), start, end));
        }
    }
}
