//! `gather`: tasks with the same largest input are brought together, whenever they become ready.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::{lock, victims};
use crate::heap::Heap;
use crate::{Crew, Inlet, Level, Pick, Placed, Policy, Queue, Scheduler, Search, Task, WorkerId};

/// Long enough for tasks to collect, and for the helper thread to cost next to nothing.
const PERIOD: Duration = Duration::from_millis(1);

/// `gather`: a ready task waits loose with the worker that released it. A helper thread regroups
/// the loose tasks by their largest input. A worker takes a whole group at a time, and loose
/// tasks only when there is none, so nothing waits for the helper.
#[derive(Clone, Copy, Debug, Default)]
pub struct Gather;

impl Policy for Gather {
    fn name(&self) -> &str {
        "gather"
    }

    fn start<T: Task>(&self, crew: &Crew) -> Scheduler<T> {
        let benches = crew.workers().map(|_| CachePadded::new(Mutex::new(Bench::new()))).collect();
        let shared = Shared { crew: crew.clone(), benches, groups: Mutex::new(Groups::new()) };
        let queue = |shared: Arc<Shared<T>>, worker| GatherQueue {
            victims: victims(&shared.crew, worker),
            shared,
            worker,
        };
        Scheduler::new(shared, queue).with_maintenance(PERIOD)
    }
}

/// What one worker holds.
struct Bench<T> {
    group: Heap<T>,
    loose: VecDeque<T>,
}

impl<T> Bench<T> {
    fn new() -> Self {
        Self { group: Heap::default(), loose: VecDeque::new() }
    }
}

struct Groups<T> {
    by_input: BTreeMap<Option<usize>, Heap<T>>,
    /// The same inputs, by the priority and the time of their group's first task.
    order: Heap<Option<usize>>,
}

impl<T> Groups<T> {
    fn new() -> Self {
        Self { by_input: BTreeMap::new(), order: Heap::default() }
    }

    fn take(&mut self) -> Option<Heap<T>> {
        self.by_input.remove(&self.order.pop()?)
    }
}

struct Shared<T> {
    crew: Crew,
    benches: Vec<CachePadded<Mutex<Bench<T>>>>,
    groups: Mutex<Groups<T>>,
}

struct GatherQueue<T> {
    shared: Arc<Shared<T>>,
    worker: WorkerId,
    victims: Vec<(usize, Level)>,
}

impl<T: Task> Inlet<T> for Shared<T> {
    fn push(&self, task: T, from: Option<WorkerId>) -> Placed {
        let worker = from.unwrap_or(WorkerId(0));
        lock(&self.benches[worker.0]).loose.push_back(task);
        Placed::near(worker)
    }

    fn maintain(&self) -> Option<Placed> {
        let mut moved = None;
        for (worker, bench) in self.crew.workers().zip(&self.benches) {
            let loose = std::mem::take(&mut lock(bench).loose);
            for task in loose {
                let input = task.largest_input().map(|datum| datum.id);
                let Groups { by_input, order } = &mut *lock(&self.groups);
                let group = by_input.entry(input).or_insert_with(|| {
                    order.push(task.priority(), input);
                    Heap::default()
                });
                group.push(task.priority(), task);
                moved = Some(Placed::near(worker));
            }
        }
        moved
    }
}

impl<T: Task> Queue<T> for GatherQueue<T> {
    fn push(&mut self, task: T) -> Placed {
        self.shared.push(task, Some(self.worker))
    }

    fn pop(&mut self, _: Search) -> Option<Pick<T>> {
        let Shared { benches, groups, .. } = &*self.shared;
        let mut own = lock(&benches[self.worker.0]);
        if let Some(task) = own.group.pop() {
            return Some(Pick::own(task));
        }
        if let Some(group) = lock(groups).take() {
            own.group = group;
            return own.group.pop().map(|task| Pick::own(task).moving_others());
        }
        let loose = own.loose.pop_front().map(Pick::own);
        drop(own);
        loose.or_else(|| {
            self.victims.iter().find_map(|&(victim, level)| {
                let mut bench = lock(&benches[victim]);
                Some(Pick::stolen(bench.loose.pop_front().or_else(|| bench.group.pop())?, level))
            })
        })
    }
}
