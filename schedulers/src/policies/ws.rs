//! `ws`: classic work stealing.

use std::sync::{Arc, OnceLock};

use crossbeam_deque::{Injector, Stealer, Worker};

use super::victims::level_between;
use crate::operation::Observe;
use crate::sync::{retry_steal, take_oldest};
use crate::{Crew, Inlet, Pick, Placed, Policy, Queue, Scheduler, Search, Task, WorkerId};

/// `ws`: a worker runs its newest task, and steals the oldest of a random victim. It ignores
/// priorities and data.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ws;

impl Policy for Ws {
    fn name(&self) -> &str {
        "ws"
    }

    fn start<T: Task>(&self, crew: &Crew) -> Scheduler<T> {
        let stealers = crew.workers().map(|_| OnceLock::new()).collect();
        Scheduler::new(
            WsState { crew: crew.clone(), injector: Injector::new(), stealers },
            |shared, worker| {
                let deque = Worker::new_lifo();
                shared.stealers[worker.0].get_or_init(|| deque.stealer());
                WsQueue { shared, worker, deque, random: fastrand::Rng::with_seed(worker.0 as u64) }
            },
        )
    }
}

struct WsState<T> {
    crew: Crew,
    injector: Injector<T>,
    stealers: Vec<OnceLock<Stealer<T>>>,
}

struct WsQueue<T> {
    shared: Arc<WsState<T>>,
    worker: WorkerId,
    deque: Worker<T>,
    random: fastrand::Rng,
}

impl<T: Task> Inlet<T> for WsState<T> {
    fn push(&self, task: T, from: Option<WorkerId>) -> Placed {
        T::modifying(&self.injector).push(task);
        Placed::near(from.unwrap_or(WorkerId(0)))
    }
}

impl<T: Task> Queue<T> for WsQueue<T> {
    fn push(&mut self, task: T) -> Placed {
        T::modifying(&self.shared.stealers[self.worker.0]);
        self.deque.push(task);
        Placed::near(self.worker)
    }

    fn pop(&mut self, _: Search) -> Option<Pick<T>> {
        let WsState { crew, injector, stealers } = &*self.shared;
        // A deque is known to the simulator by its stealer.
        if let Some(task) = self.deque.pop() {
            T::modifying(&stealers[self.worker.0]);
            return Some(Pick::own(task));
        }
        if let Some(task) = take_oldest(injector) {
            return Some(Pick::own(task));
        }
        let first = self.random.usize(..stealers.len());
        (first..stealers.len()).chain(0..first).find_map(|victim| {
            let deque = T::reading(&stealers[victim]).get().filter(|deque| !deque.is_empty())?;
            T::modifying(&stealers[victim]);
            let task = retry_steal(|| deque.steal())?;
            Some(Pick::stolen(task, level_between(crew, self.worker, WorkerId(victim))))
        })
    }

    fn may_run_next(&mut self, _: &dyn Task) -> bool {
        true
    }
}
