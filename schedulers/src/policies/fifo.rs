//! `fifo`: one queue for all.

use std::sync::Arc;

use crossbeam_deque::Injector;

use crate::operation::Observe;
use crate::sync::take_oldest;
use crate::{Crew, Inlet, Pick, Placed, Policy, Queue, Scheduler, Search, Task, WorkerId};

/// `fifo`: tasks run in the order that they become ready, whatever their priority.
#[derive(Clone, Copy, Debug, Default)]
pub struct Fifo;

impl Policy for Fifo {
    fn name(&self) -> &str {
        "fifo"
    }

    fn start<T: Task>(&self, _: &Crew) -> Scheduler<T> {
        Scheduler::new(FifoState { tasks: Injector::new() }, |shared, worker| FifoQueue {
            shared,
            worker,
        })
    }
}

struct FifoState<T> {
    tasks: Injector<T>,
}

struct FifoQueue<T> {
    shared: Arc<FifoState<T>>,
    worker: WorkerId,
}

impl<T: Task> Inlet<T> for FifoState<T> {
    fn push(&self, task: T, from: Option<WorkerId>) -> Placed {
        T::modifying(&self.tasks).push(task);
        Placed::near(from.unwrap_or(WorkerId(0)))
    }
}

impl<T: Task> Queue<T> for FifoQueue<T> {
    fn push(&mut self, task: T) -> Placed {
        self.shared.push(task, Some(self.worker))
    }

    fn pop(&mut self, _: Search) -> Option<Pick<T>> {
        take_oldest(&self.shared.tasks).map(Pick::own)
    }
}
