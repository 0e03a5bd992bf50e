//! HEFT (Topcuoglu, Hariri and Wu, 2002): a schedule that is made in advance from the whole graph.
//!
//! Tasks are taken by the length of the path ahead, and each goes to the worker that would finish
//! it first, in a gap if one is long enough. The schedule is then run like any policy, so that it
//! meets the contention that the other policies meet.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use neardag::policy::{Inlet, Pick, Placed, Queue, Scheduler, Search, WorkerId, ZoneId};
use neardag::topology::internal::zone_indices;

use super::data::DataPlacement;
use super::model::Model;
use super::token::Token;

/// Remembering every gap would make planning take the square of the number of tasks.
const GAPS_PER_WORKER: usize = 32;

/// The time in which one worker is free.
#[derive(Clone, Default)]
struct FreeTime {
    /// The end of the worker's last task.
    free_from: f64,
    /// The latest gaps between the worker's tasks, in order.
    gaps: VecDeque<Range<f64>>,
}

/// A time at which a worker could run a task.
#[derive(Clone, Copy)]
struct FreeInterval {
    start: f64,
    end: f64,
    /// The index of the gap that holds the task, or `None` if the task would be the worker's last.
    gap: Option<usize>,
}

impl FreeTime {
    /// The earliest opening for a task that is ready at `ready` and takes `time`.
    fn earliest(&self, ready: f64, time: f64) -> FreeInterval {
        let later = self.gaps.partition_point(|gap| gap.end < ready + time);
        let gap = (later..self.gaps.len())
            .find(|&at| self.gaps[at].start.max(ready) + time <= self.gaps[at].end);
        let start = gap.map_or(self.free_from, |at| self.gaps[at].start).max(ready);
        FreeInterval { start, end: start + time, gap }
    }

    fn reserve(&mut self, FreeInterval { start, end, gap }: FreeInterval) {
        let at = gap.unwrap_or(self.gaps.len());
        let free = self.gaps.remove(at).unwrap_or(self.free_from..end);
        // The later remainder is inserted first, so that the earlier one ends up before it.
        for remainder in [end..free.end, free.start..start] {
            if !remainder.is_empty() {
                self.gaps.insert(at, remainder);
            }
        }
        self.gaps.drain(..self.gaps.len().saturating_sub(GAPS_PER_WORKER));
        self.free_from = self.free_from.max(end);
    }
}

/// The time that a task on the zone `from` takes to move its bytes, weighed by their distance.
fn moving_time(model: &Model, data: &DataPlacement, task: usize, from: ZoneId) -> f64 {
    let Some(memory) = &model.memory else { return 0.0 };
    let topology = model.crew.topology();
    let weighed = model.dag().accesses[task].iter().filter_map(|access| {
        let to = data.context.place(access.datum).zone()?;
        Some(
            access.bytes as f64 * topology.distance(from, to) as f64
                / topology.distance(to, to).max(1) as f64,
        )
    });
    weighed.sum::<f64>() / memory.core_rate
}

/// By worker, its tasks in order.
fn plan(model: &Model, data: &DataPlacement) -> Vec<Vec<usize>> {
    let dag = model.dag();
    let crew = &model.crew;
    let mean_speed = model.speeds.iter().sum::<f64>() / model.speeds.len() as f64;
    let ahead = dag.lengths_ahead(|task| model.time_alone(task, mean_speed));
    // A task's stage counts the sync points before it. No task is planned to start before the
    // earlier stages have ended, since the submitter may be waiting for them.
    let stage = |task: usize| {
        dag.sync_points.partition_point(|sync_point| sync_point.before as usize <= task)
    };
    let mut order: Vec<_> = (0..dag.tasks.len()).collect();
    order.sort_unstable_by(|&a, &b| {
        stage(a).cmp(&stage(b)).then(ahead[b].total_cmp(&ahead[a])).then(a.cmp(&b))
    });

    let zones = crew.zones();
    let zone_of = zone_indices(crew);
    let mut free_times = vec![FreeTime::default(); zone_of.len()];
    let mut lists = vec![Vec::new(); zone_of.len()];
    let mut ends = vec![0.0_f64; order.len()];
    let mut latest_end = 0.0_f64;
    let mut current_stage = 0;
    let mut stage_start = 0.0;
    for task in order {
        if stage(task) > current_stage {
            current_stage = stage(task);
            stage_start = latest_end;
        }
        let ready = dag.after[task]
            .iter()
            .map(|&earlier| ends[earlier as usize])
            .fold(stage_start, f64::max);
        let moving: Vec<_> =
            zones.iter().map(|&zone| moving_time(model, data, task, zone)).collect();
        let mut best_worker = 0;
        let mut best = FreeInterval { start: 0.0, end: f64::INFINITY, gap: None };
        // Neighbouring workers mostly have one speed, so the task's time at the last speed is kept.
        let mut speed = 0.0;
        let mut time_alone = 0.0;
        for (worker, free_time) in free_times.iter().enumerate() {
            if speed != model.speeds[worker] {
                speed = model.speeds[worker];
                time_alone = model.time_alone(task, speed);
            }
            let time = time_alone.max(moving[zone_of[worker]]) + model.dispatch;
            let opening = free_time.earliest(ready, time);
            if opening.end < best.end {
                best_worker = worker;
                best = opening;
            }
        }
        free_times[best_worker].reserve(best);
        ends[task] = best.end;
        latest_end = latest_end.max(best.end);
        lists[best_worker].push((best.start, best.end, task));
    }
    for list in &mut lists {
        // A stable sort keeps a task that takes no time after its predecessors.
        list.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.total_cmp(&b.1)));
    }
    lists.into_iter().map(|list| list.into_iter().map(|(.., task)| task).collect()).collect()
}

struct Schedule {
    /// By worker, its tasks in order.
    lists: Vec<Vec<usize>>,
    /// By task, its worker.
    worker_of: Vec<u32>,
    /// By worker, the tokens of its tasks that are ready.
    ready: Vec<Mutex<HashMap<usize, Token>>>,
}

/// A worker's queue, which gives out only the next task of the worker's list.
struct Follower {
    schedule: Arc<Schedule>,
    worker: usize,
    next: usize,
}

/// Lets placement see the whole graph, plans, and returns a scheduler that follows the plan.
pub(super) fn start(model: &Model, data: &mut DataPlacement) -> Scheduler<Token> {
    let tasks = model.dag().tasks.len();
    for task in 0..tasks {
        data.observe(&model.dag().accesses[task]);
    }
    data.place_learned();
    let lists = plan(model, data);
    let mut worker_of = vec![0; tasks];
    for (list, worker) in lists.iter().zip(0..) {
        for &task in list {
            worker_of[task] = worker;
        }
    }
    let ready = lists.iter().map(|_| Mutex::default()).collect();
    let follower = |schedule, WorkerId(worker)| Follower { schedule, worker, next: 0 };
    Scheduler::new(Schedule { lists, worker_of, ready }, follower)
}

impl Inlet<Token> for Schedule {
    fn push(&self, token: Token, _: Option<WorkerId>) -> Placed {
        let task = token.job.task().expect("an offline schedule has no launches");
        let worker = self.worker_of[task] as usize;
        self.ready[worker].lock().expect("nothing panics under the lock").insert(task, token);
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
