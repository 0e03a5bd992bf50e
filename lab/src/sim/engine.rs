//! The state of a simulation, and its loop over events.
//!
//! `submitter.rs` and `workers.rs` have what happens at an event. They follow the runtime step by
//! step, and leave every choice to the policy.

use std::sync::Arc;

use neardag::policy::{Level, Placed, Queue, Scheduler};
use neardag::trace::{Activity, Span, Trace};

use super::channel::Channel;
use super::data::Data;
use super::idlers::Idlers;
use super::model::Model;
use super::submitter::Submitter;
use super::timers::{NEVER, Timers};
use super::token::Token;
use super::workers::{State, Worker};

/// A policy that has had this many calls for upkeep in a row, with nothing running, has lost a task.
const MOST_IDLE_UPKEEP: u32 = 1000;

pub(super) struct Engine<'m> {
    pub(super) model: &'m Model,
    pub(super) now: f64,
    /// A slot for each worker, then for the submitter, the helper, and each channel.
    pub(super) timers: Timers,
    pub(super) scheduler: Scheduler<Token>,
    pub(super) queues: Vec<Box<dyn Queue<Token>>>,
    pub(super) workers: Vec<Worker>,
    pub(super) idlers: Idlers,
    pub(super) submitter: Submitter,
    pub(super) channels: Vec<Channel>,
    pub(super) data: Data,
    /// By task, its unfinished predecessors, and whether it has finished.
    pub(super) waits: Vec<u32>,
    pub(super) is_done: Vec<bool>,
    pub(super) done: usize,
    pub(super) running: usize,
    /// How many tasks the policy holds, and where those went that no searcher has looked for yet.
    pub(super) queued: usize,
    pub(super) news: Vec<Placed>,
    /// Counts the times that searchers were sent to look.
    pub(super) round: u64,
    pub(super) tally: Tally,
    pub(super) trace: Option<Trace>,
}

#[derive(Default)]
pub(super) struct Tally {
    pub(super) makespan: f64,
    pub(super) local_bytes: f64,
    pub(super) remote_bytes: f64,
    pub(super) steals: [u64; Level::ALL.len()],
    /// Workers' time that went to submitting, or to waiting for a task that lacked nothing else.
    pub(super) lost_to_submission: f64,
}

impl<'m> Engine<'m> {
    pub(super) fn new(
        model: &'m Model,
        scheduler: Scheduler<Token>,
        data: Data,
        trace: Option<Trace>,
    ) -> Self {
        let (crew, tasks) = (&model.crew, model.parts().jobs.len());
        let rates = model.memory.iter().flat_map(|memory| &memory.rates);
        let channels: Vec<_> = rates.copied().map(Channel::new).collect();
        Self {
            model,
            now: 0.0,
            timers: Timers::new(crew.workers().len() + 2 + channels.len()),
            queues: crew.workers().map(&*scheduler.make_queue).collect(),
            scheduler,
            workers: crew.workers().map(|worker| Worker::new(crew.zone(worker))).collect(),
            idlers: Idlers::new(crew),
            submitter: Submitter::default(),
            channels,
            data,
            waits: (0..tasks).map(|task| model.parts().after[task].len() as u32).collect(),
            is_done: vec![false; tasks],
            done: 0,
            running: 0,
            queued: 0,
            news: Vec::new(),
            round: 0,
            tally: Tally::default(),
            trace,
        }
    }

    pub(super) fn submitter_slot(&self) -> usize {
        self.workers.len()
    }

    fn helper_slot(&self) -> usize {
        self.workers.len() + 1
    }

    pub(super) fn channel_slot(&self, channel: usize) -> usize {
        self.workers.len() + 2 + channel
    }

    /// Runs until every task has, or says how many the policy never gave out.
    pub(super) fn run(&mut self) -> Result<(), usize> {
        // As in a runtime that has just been started, the workers are searching.
        (usize::from(self.model.seated)..self.workers.len())
            .rev()
            .for_each(|worker| self.seek(worker));
        self.start_submitting();
        self.send_searchers();
        let mut idle_upkeep = 0;
        while self.done < self.is_done.len() {
            let Some((time, slot)) = self.timers.next() else {
                idle_upkeep += 1;
                if self.scheduler.maintenance.is_none() || idle_upkeep > MOST_IDLE_UPKEEP {
                    return Err(self.queued);
                }
                self.ask_for_upkeep();
                continue;
            };
            self.advance(time);
            let done = self.done;
            match slot.checked_sub(self.submitter_slot()) {
                None => self.worker_alarm(slot),
                Some(0) => self.submitter_alarm(),
                Some(1) => self.upkeep(),
                Some(later) => self.channel_alarm(later - 2),
            }
            self.send_searchers();
            idle_upkeep = if self.done > done { 0 } else { idle_upkeep };
        }
        self.tally.makespan = self.now;
        (0..self.workers.len()).for_each(|worker| self.note_sleep(worker));
        Ok(())
    }

    fn advance(&mut self, time: f64) {
        let seat = usize::from(self.workers[0].state == State::Submitting);
        let starved = self.submitter.starved.min(self.workers.len() - self.running - seat);
        let busy = if self.submitter.is_at_work() { seat } else { 0 };
        self.tally.lost_to_submission += (time - self.now) * (starved + busy) as f64;
        self.now = time;
    }

    fn channel_alarm(&mut self, channel: usize) {
        let worker = self.channels[channel].end(self.now);
        self.timers.set(self.channel_slot(channel), self.channels[channel].next_end());
        self.part_done(worker);
    }

    /// The real helper comes by all the time; ours only when a task has been queued since.
    pub(super) fn ask_for_upkeep(&mut self) {
        let slot = self.helper_slot();
        if let Some(period) = self.scheduler.maintenance.filter(|_| self.timers.get(slot) == NEVER)
        {
            let period = period.as_secs_f64().max(1e-6) * self.model.second;
            self.timers.set(slot, self.now + (period - self.now % period));
        }
    }

    fn upkeep(&mut self) {
        self.timers.set(self.helper_slot(), NEVER);
        self.scheduler.inlet.maintain().inspect(|&placed| self.announce(placed));
    }

    pub(super) fn token(&self, task: usize) -> Token {
        Token { task, world: Arc::clone(&self.data.world) }
    }

    pub(super) fn ns(&self, time: f64) -> u64 {
        (time / self.model.second * 1e9).round().min((1_u64 << 61) as f64) as u64
    }

    /// Puts something that lasted from `start` until now in the trace, if there is one.
    pub(super) fn note(&mut self, activity: Activity, worker: Option<usize>, start: f64) {
        let (start, end) = (self.ns(start), self.ns(self.now));
        if let Some(trace) = &mut self.trace {
            trace.spans.push(Span::new(activity, worker.map(|worker| worker as u32), start, end));
        }
    }
}
