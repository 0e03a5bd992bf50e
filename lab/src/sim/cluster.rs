//! Takes a job of one rank or many from one event to the next.

use super::cluster_state::{Cluster, Event};
use super::timers::NEVER;

/// A policy that has been maintained this many times in a row, with nothing running, has lost a task.
const MOST_IDLE_MAINTENANCE: u32 = 1000;

/// Why a job cannot end.
pub(super) enum Stuck {
    /// The policy was given this many tasks that it never gave out.
    LostTasks(usize),
    Ranks(String),
}

impl Cluster<'_> {
    /// Runs until every task has finished. Each submitter first spends `lead_time`.
    pub(super) fn run(&mut self, lead_time: f64) -> Result<(), Stuck> {
        let mut unfinished = 0;
        for rank in 0..self.ranks.len() {
            self.ranks[rank].simulation.start_all(lead_time);
            self.take_requests(rank);
            unfinished += usize::from(!self.ranks[rank].simulation.is_finished());
        }
        let mut idle_maintenance = 0;
        while unfinished > 0 {
            let own = self.timers.next().filter(|&(time, _)| time <= self.agenda.next_time());
            self.now = own.map_or(self.agenda.next_time(), |(time, _)| time);
            if self.now == NEVER {
                idle_maintenance += 1;
                self.maintain(idle_maintenance)?;
                continue;
            }
            let (rank, event) = match own {
                Some((_, rank)) => (rank, None),
                None => self
                    .agenda
                    .take()
                    .map(|(rank, event)| (rank, Some(event)))
                    .expect("an event is due"),
            };
            let simulation = &mut self.ranks[rank].simulation;
            let was_finished = simulation.is_finished();
            let done_before = simulation.done;
            match event {
                None => simulation.step(),
                Some(event) => self.handle(rank, event),
            }
            self.take_requests(rank);
            let simulation = &self.ranks[rank].simulation;
            unfinished -= usize::from(simulation.is_finished() && !was_finished);
            if simulation.done > done_before {
                idle_maintenance = 0;
            }
            if let Some(failure) = self.failure.take() {
                return Err(Stuck::Ranks(failure));
            }
        }
        for rank in &mut self.ranks {
            rank.simulation.end(self.now);
        }
        Ok(())
    }

    /// Follows anything that happens on a rank.
    fn take_requests(&mut self, rank: usize) {
        let simulation = &mut self.ranks[rank].simulation;
        for (request, task, time) in simulation.elsewhere.requests.drain(..) {
            self.agenda.add(time, (rank, Event::Asked(request, task)));
        }
        if !simulation.submitter.is_at_work() && !self.ranks[rank].batch.is_empty() {
            self.take_batch(rank);
        }
        self.timers.set(rank, self.ranks[rank].simulation.next_time());
    }

    /// Nothing is running, for so many `rounds` in a row. Only maintenance can now make a policy give out a task.
    fn maintain(&mut self, rounds: u32) -> Result<(), Stuck> {
        let queued: usize = self.ranks.iter().map(|rank| rank.simulation.queued).sum();
        if queued == 0 {
            let cause =
                "its submitters wait for each other, as those of scopes that were open at once can";
            return Err(Stuck::Ranks(cause.into()));
        }
        self.now = self.ranks.iter().map(|rank| rank.simulation.now).fold(0.0, f64::max);
        for (index, rank) in
            self.ranks.iter_mut().enumerate().filter(|(_, rank)| rank.simulation.queued > 0)
        {
            if rank.simulation.scheduler.maintenance.is_none() || rounds > MOST_IDLE_MAINTENANCE {
                return Err(Stuck::LostTasks(queued));
            }
            rank.simulation.advance(self.now);
            rank.simulation.schedule_maintenance();
            self.timers.set(index, rank.simulation.next_time());
        }
        Ok(())
    }
}
