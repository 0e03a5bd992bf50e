//! `fifo`: one queue for all.

use std::sync::Arc;

use crossbeam_deque::Injector;

use super::insist;
use crate::{Crew, Inlet, Pick, Placed, Policy, Queue, Scheduler, Search, Task, WorkerId};

/// `fifo`: tasks run in the order that they become ready, whatever their priority.
#[derive(Clone, Copy, Debug, Default)]
pub struct Fifo;

impl Policy for Fifo {
    fn name(&self) -> &str {
        "fifo"
    }

    fn start<T: Task>(&self, _: &Crew) -> Scheduler<T> {
        Scheduler::new(Line(Injector::new()), |line, worker| (line, worker))
    }
}

struct Line<T>(Injector<T>);

impl<T: Task> Inlet<T> for Line<T> {
    fn push(&self, task: T, from: Option<WorkerId>) -> Placed {
        self.0.push(task);
        Placed::near(from.unwrap_or(WorkerId(0)))
    }
}

impl<T: Task> Queue<T> for (Arc<Line<T>>, WorkerId) {
    fn push(&mut self, task: T) -> Placed {
        self.0.push(task, Some(self.1))
    }

    fn pop(&mut self, _: Search) -> Option<Pick<T>> {
        insist(|| self.0.0.steal()).map(Pick::own)
    }
}
