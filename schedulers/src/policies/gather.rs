//! `gather`: tasks with the same largest input are brought together, whenever they become ready.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::victims::{Victim, victims};
use crate::heap::Heap;
use crate::operation::Observe;
use crate::{Crew, Inlet, Pick, Placed, Policy, Queue, Scheduler, Search, Task, WorkerId};

/// How often tasks are regrouped: seldom enough for tasks to collect, and for the helper thread to
/// cost next to nothing.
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
        let workers =
            crew.workers().map(|_| CachePadded::new(Mutex::new(WorkerTasks::new()))).collect();
        let shared = GatherState { crew: crew.clone(), workers, groups: Mutex::new(Groups::new()) };
        let queue = |shared: Arc<GatherState<T>>, worker| GatherQueue {
            victims: victims(&shared.crew, worker),
            shared,
            worker,
        };
        Scheduler::new(shared, queue).with_maintenance(PERIOD)
    }
}

/// What one worker holds.
struct WorkerTasks<T> {
    /// What is left of the group that the worker took last.
    group: Heap<T>,
    /// The tasks that the worker has released since the last regrouping.
    loose: VecDeque<T>,
}

impl<T> WorkerTasks<T> {
    fn new() -> Self {
        Self { group: Heap::default(), loose: VecDeque::new() }
    }
}

/// The groups that no worker has taken yet.
struct Groups<T> {
    /// By the id of their largest input. Tasks with no data form one group.
    by_input: BTreeMap<Option<usize>, Heap<T>>,
    /// The keys of `by_input`, by the priority and the time of their group's first task.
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

struct GatherState<T> {
    crew: Crew,
    workers: Vec<CachePadded<Mutex<WorkerTasks<T>>>>,
    groups: Mutex<Groups<T>>,
}

struct GatherQueue<T> {
    shared: Arc<GatherState<T>>,
    worker: WorkerId,
    victims: Vec<Victim>,
}

impl<T: Task> Inlet<T> for GatherState<T> {
    fn push(&self, task: T, from: Option<WorkerId>) -> Placed {
        let worker = from.unwrap_or(WorkerId(0));
        T::lock(&self.workers[worker.0]).loose.push_back(task);
        Placed::near(worker)
    }

    fn maintain(&self) -> Option<Placed> {
        let mut moved = None;
        for (worker, held) in self.crew.workers().zip(&self.workers) {
            let loose = std::mem::take(&mut T::lock(held).loose);
            for task in loose {
                let input = task.largest_input().map(|datum| datum.id);
                let Groups { by_input, order } = &mut *T::lock(&self.groups);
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
        let GatherState { workers, groups, .. } = &*self.shared;
        let mut own = T::lock(&workers[self.worker.0]);
        if let Some(task) = own.group.pop() {
            return Some(Pick::own(task));
        }
        if let Some(group) = T::lock(groups).take() {
            own.group = group;
            return own.group.pop().map(|task| Pick::own(task).moving_others());
        }
        if let Some(task) = own.loose.pop_front() {
            return Some(Pick::own(task));
        }
        // Two thieves that each held their own lock could wait for each other.
        drop(own);
        self.victims.iter().find_map(|victim| {
            let mut held = T::lock(&workers[victim.worker.0]);
            let task = held.loose.pop_front().or_else(|| held.group.pop())?;
            Some(Pick::stolen(task, victim.level))
        })
    }
}
