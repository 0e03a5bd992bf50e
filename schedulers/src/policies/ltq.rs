//! `ltq`: tasks that are released together and share an input stay together.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use crossbeam_utils::CachePadded;

use super::{lock, victims};
use crate::heap::Heap;
use crate::{Crew, Inlet, Level, Pick, Placed, Policy, Queue, Scheduler, Search, Task, WorkerId};

/// Searching them all would make a wide fan-out take the square of its width.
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
            Shared { crew: crew.clone(), heaps, system: Mutex::default() },
            |shared, worker| LtqQueue {
                victims: victims(&shared.crew, worker),
                shared,
                worker,
                release: 0,
            },
        )
    }
}

/// Never empty.
struct Group<T> {
    release: u64,
    inputs: Vec<usize>,
    tasks: Heap<T>,
}

struct Shared<T> {
    crew: Crew,
    heaps: Vec<CachePadded<Mutex<VecDeque<Group<T>>>>>,
    system: Mutex<Heap<T>>,
}

struct LtqQueue<T> {
    shared: Arc<Shared<T>>,
    worker: WorkerId,
    victims: Vec<(usize, Level)>,
    /// Counts this worker's picks: tasks pushed between two of them were released together.
    release: u64,
}

impl<T: Task> Inlet<T> for Shared<T> {
    fn push(&self, task: T, from: Option<WorkerId>) -> Placed {
        lock(&self.system).push(task.priority(), task);
        Placed::near(from.unwrap_or(WorkerId(0)))
    }
}

impl<T: Task> Queue<T> for LtqQueue<T> {
    fn push(&mut self, task: T) -> Placed {
        let mut inputs = Vec::new();
        task.for_each_datum(&mut |datum| inputs.extend((!datum.writes).then_some(datum.id)));
        let mut groups = lock(&self.shared.heaps[self.worker.0]);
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
                groups.push_back(Group { release: self.release, inputs, tasks });
            }
        }
        Placed::near(self.worker)
    }

    fn pop(&mut self, _: Search) -> Option<Pick<T>> {
        self.release += 1;
        let Shared { heaps, system, .. } = &*self.shared;
        let own = &heaps[self.worker.0];
        let take = |groups: &mut VecDeque<Group<T>>| {
            let task = groups.back_mut()?.tasks.pop();
            groups.truncate(groups.len() - usize::from(groups.back()?.tasks.len() == 0));
            task
        };
        let at_hand = take(&mut lock(own)).map(Pick::own);
        let steal = |&(victim, level): &(usize, Level)| {
            let group = lock(&heaps[victim]).pop_front()?;
            let mut own = lock(own);
            own.push_back(Group { release: 0, ..group });
            Some(Pick::stolen(take(&mut own)?, level).moving_others())
        };
        at_hand
            .or_else(|| self.victims.iter().find_map(steal))
            .or_else(|| lock(system).pop().map(Pick::own))
    }
}
