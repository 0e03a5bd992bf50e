//! `ltq`: tasks that are released together and share an input stay together.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use crossbeam_utils::CachePadded;

use super::victims::{Victim, victims};
use crate::heap::Heap;
use crate::operation::Observe;
use crate::{Crew, Inlet, Pick, Placed, Policy, Queue, Scheduler, Search, Task, WorkerId};

/// A new task is compared with this many of its worker's newest groups. Searching all groups would
/// make a wide fan-out take the square of its width.
const GROUPS_SEARCHED: usize = 32;

/// `ltq`: the tasks that one task releases form a heap for each input that they share. A worker
/// empties its newest heap first; a thief takes a whole heap, the oldest, in the tree's order.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ltq;

impl Policy for Ltq {
    fn name(&self) -> &str {
        "ltq"
    }

    fn start<T: Task>(&self, crew: &Crew) -> Scheduler<T> {
        let heaps = crew.workers().map(|_| CachePadded::default()).collect();
        Scheduler::new(
            LtqState { crew: crew.clone(), heaps, system: Mutex::default() },
            |shared, worker| LtqQueue {
                victims: victims(&shared.crew, worker),
                shared,
                worker,
                release: 0,
            },
        )
    }
}

/// Tasks that were released together and share an input. A group is never empty.
struct TaskBundle<T> {
    /// The [`LtqQueue::release`] at which the group was made; zero once it has been stolen.
    release: u64,
    /// The ids of the data that the group's first task only reads.
    inputs: Vec<usize>,
    tasks: Heap<T>,
}

/// Takes the best task of the newest group, and drops the group if that empties it.
fn pop_newest<T>(groups: &mut VecDeque<TaskBundle<T>>) -> Option<T> {
    let newest = groups.back_mut()?;
    let task = newest.tasks.pop();
    debug_assert!(task.is_some(), "a group is never empty");
    if newest.tasks.is_empty() {
        groups.pop_back();
    }
    task
}

struct LtqState<T> {
    crew: Crew,
    heaps: Vec<CachePadded<Mutex<VecDeque<TaskBundle<T>>>>>,
    system: Mutex<Heap<T>>,
}

struct LtqQueue<T> {
    shared: Arc<LtqState<T>>,
    worker: WorkerId,
    victims: Vec<Victim>,
    /// Counts this worker's picks: tasks pushed between two of them were released together.
    release: u64,
}

impl<T: Task> Inlet<T> for LtqState<T> {
    fn push(&self, task: T, from: Option<WorkerId>) -> Placed {
        T::lock(&self.system).push(task.priority(), task);
        Placed::near(from.unwrap_or(WorkerId(0)))
    }
}

impl<T: Task> Queue<T> for LtqQueue<T> {
    fn push(&mut self, task: T) -> Placed {
        let mut inputs = Vec::new();
        task.for_each_datum(&mut |datum| {
            if !datum.writes {
                inputs.push(datum.id);
            }
        });
        let mut groups = T::lock(&self.shared.heaps[self.worker.0]);
        let mut fresh = groups
            .iter_mut()
            .rev()
            .take_while(|group| group.release == self.release)
            .take(GROUPS_SEARCHED);
        match fresh.find(|group| inputs.iter().any(|input| group.inputs.contains(input))) {
            Some(group) => group.tasks.push(task.priority(), task),
            None => {
                let mut tasks = Heap::default();
                tasks.push(task.priority(), task);
                groups.push_back(TaskBundle { release: self.release, inputs, tasks });
            }
        }
        Placed::near(self.worker)
    }

    fn pop(&mut self, _: Search) -> Option<Pick<T>> {
        self.release += 1;
        let LtqState { heaps, system, .. } = &*self.shared;
        let own = &heaps[self.worker.0];
        if let Some(task) = pop_newest(&mut T::lock(own)) {
            return Some(Pick::own(task));
        }
        let steal = |victim: &Victim| {
            let group = T::lock(&heaps[victim.worker.0]).pop_front()?;
            let mut own = T::lock(own);
            own.push_back(TaskBundle { release: 0, ..group });
            Some(Pick::stolen(pop_newest(&mut own)?, victim.level).moving_others())
        };
        self.victims.iter().find_map(steal).or_else(|| T::lock(system).pop().map(Pick::own))
    }
}
