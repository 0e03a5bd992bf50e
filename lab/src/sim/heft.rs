//! HEFT (Topcuoglu, Hariri and Wu, 2002): a schedule that is made in advance from the whole graph.
//!
//! Tasks are taken by the length of the path ahead, and each goes to the worker that would finish
//! it first, in a gap if one is long enough. The schedule is then run like any policy, so that it
//! meets the same contention.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};

use neardag::policy::{Inlet, Pick, Placed, Queue, Scheduler, Search, WorkerId, ZoneId};

use super::data::Data;
use super::model::Model;
use super::token::Token;

/// Remembering every gap would make planning take the square of the number of tasks.
const GAPS_PER_WORKER: usize = 32;

#[derive(Clone, Default)]
struct Agenda {
    free_from: f64,
    gaps: VecDeque<(f64, f64)>,
}

impl Agenda {
    /// The earliest start, and the gap that it is in.
    fn earliest(&self, ready: f64, time: f64) -> (f64, Option<usize>) {
        let later = self.gaps.partition_point(|gap| gap.1 < ready + time);
        let fits = (later..self.gaps.len())
            .find(|&at| self.gaps[at].0.max(ready) + time <= self.gaps[at].1);
        (fits.map_or(self.free_from, |at| self.gaps[at].0).max(ready), fits)
    }

    fn book(&mut self, start: f64, end: f64, gap: Option<usize>) {
        let at = gap.unwrap_or(self.gaps.len());
        let (from, to) = self.gaps.remove(at).unwrap_or((self.free_from, end));
        for left in [(end, to), (from, start)].into_iter().filter(|left| left.0 < left.1) {
            self.gaps.insert(at, left);
        }
        self.gaps.drain(..self.gaps.len().saturating_sub(GAPS_PER_WORKER));
        self.free_from = self.free_from.max(end);
    }
}

/// A task's time on a zone: it knows durations exactly, and weighs remote bytes by distance.
fn moving_time(model: &Model, data: &Data, task: usize, from: ZoneId) -> f64 {
    let (Some(memory), topology) = (&model.memory, model.crew.topology()) else { return 0.0 };
    let weighed = model.parts().accesses[task].iter().filter_map(|access| {
        let to = data.world.place(access.datum).zone()?;
        Some(
            access.bytes as f64 * topology.distance(from, to) as f64
                / topology.distance(to, to).max(1) as f64,
        )
    });
    weighed.sum::<f64>() / memory.core_rate
}

/// By worker, its tasks in order.
fn plan(model: &Model, data: &Data) -> Vec<Vec<usize>> {
    let (parts, crew) = (model.parts(), &model.crew);
    let mean_speed = model.speeds.iter().sum::<f64>() / model.speeds.len() as f64;
    let ahead = parts.lengths_ahead(|task| model.time_alone(task, mean_speed));
    // What the submitter holds back cannot be planned to come before what it waits for.
    let stage = |task: usize| parts.holds().partition_point(|hold| hold.before as usize <= task);
    let mut order: Vec<_> = (0..parts.jobs.len()).collect();
    order.sort_unstable_by(|&a, &b| {
        stage(a).cmp(&stage(b)).then(ahead[b].total_cmp(&ahead[a])).then(a.cmp(&b))
    });

    let (zones, zone_of) = (crew.zones(), crew.zone_indices());
    let (mut agendas, mut lists) =
        (vec![Agenda::default(); zone_of.len()], vec![Vec::new(); zone_of.len()]);
    let (mut ends, mut latest, mut floor) = (vec![0.0_f64; order.len()], 0.0_f64, (0, 0.0));
    for task in order {
        floor = if stage(task) > floor.0 { (stage(task), latest) } else { floor };
        let ready =
            parts.after[task].iter().map(|&earlier| ends[earlier as usize]).fold(floor.1, f64::max);
        let moving: Vec<_> =
            zones.iter().map(|&zone| moving_time(model, data, task, zone)).collect();
        let (mut best, mut alone) = ((f64::INFINITY, 0, 0.0, None), (0.0, 0.0));
        for (worker, agenda) in agendas.iter().enumerate() {
            if alone.0 != model.speeds[worker] {
                alone = (model.speeds[worker], model.time_alone(task, model.speeds[worker]));
            }
            let time = alone.1.max(moving[zone_of[worker]]) + model.dispatch;
            let (start, gap) = agenda.earliest(ready, time);
            best = if start + time < best.0 { (start + time, worker, start, gap) } else { best };
        }
        let (end, worker, start, gap) = best;
        agendas[worker].book(start, end, gap);
        (ends[task], latest) = (end, latest.max(end));
        lists[worker].push((start, end, task));
    }
    // A stable sort keeps a task that takes no time after its predecessors.
    lists
        .iter_mut()
        .for_each(|list| list.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.total_cmp(&b.1))));
    lists.into_iter().map(|list| list.into_iter().map(|(.., task)| task).collect()).collect()
}

struct Schedule {
    lists: Vec<Vec<usize>>,
    worker_of: Vec<u32>,
    ready: Vec<Mutex<HashMap<usize, Token>>>,
}

struct Follower {
    schedule: Arc<Schedule>,
    worker: usize,
    next: usize,
}

/// Lets placement see the whole graph, plans, and returns a scheduler that follows the plan.
pub(super) fn start(model: &Model, data: &mut Data) -> Scheduler<Token> {
    let tasks = model.parts().jobs.len();
    (0..tasks).for_each(|task| data.observe(&model.parts().accesses[task]));
    data.place_learned();
    let (lists, mut worker_of) = (plan(model, data), vec![0; tasks]);
    for (list, worker) in lists.iter().zip(0..) {
        list.iter().for_each(|&task| worker_of[task] = worker);
    }
    let ready = lists.iter().map(|_| Mutex::default()).collect();
    let follower = |schedule, WorkerId(worker)| Follower { schedule, worker, next: 0 };
    Scheduler::new(Schedule { lists, worker_of, ready }, follower)
}

impl Inlet<Token> for Schedule {
    fn push(&self, token: Token, _: Option<WorkerId>) -> Placed {
        let worker = self.worker_of[token.task] as usize;
        self.ready[worker].lock().expect("nothing panics under it").insert(token.task, token);
        Placed::near(WorkerId(worker))
    }
}

impl Queue<Token> for Follower {
    fn push(&mut self, token: Token) -> Placed {
        self.schedule.push(token, None)
    }

    fn pop(&mut self, _: Search) -> Option<Pick<Token>> {
        let task = self.schedule.lists[self.worker].get(self.next)?;
        let token = self.schedule.ready[self.worker].lock().ok()?.remove(task)?;
        self.next += 1;
        Some(Pick::own(token))
    }
}
