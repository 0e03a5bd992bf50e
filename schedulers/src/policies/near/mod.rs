//! The default policy: send a task to its data, and steal nearest first.
//!
//! Each queue belongs to one worker, or to a *group* of at most eight that share an L3. A ready task
//! of priority zero waits in the first of these that applies to it (`route.rs`):
//!
//! | task | is called | and waits |
//! |---|---|---|
//! | has a home, or data that a worker has left in its core's cache or its L3 | *kept* | with that worker |
//! | has data on some zone | *cold* | in the queue of the group that made it ready or, from another zone, of each group in turn |
//! | any other | *light* | where it became ready: in its worker's deque, or else its group's queue |
//!
//! A task of any other priority waits in a heap of the worker that the same rules give. A worker
//! takes (`queue.rs`)
//!
//! 1. the most urgent task with a positive priority that is light or of its own zone; or, if there
//!    is none, of any zone. Of equals it takes the nearest. Keeping one order across zones made a
//!    graph in which every task has a priority 1.9× slower in simulation. A slow core leaves these
//!    to a fast one that is idle;
//! 2. else the newest task that it has kept itself, and then the oldest that was sent to it. So it
//!    follows a chain through warm data before it starts on cold ones. If other tasks wait, it first
//!    takes those that its group has kept, too;
//! 3. else the oldest cold task of its group. Taking the newest let some chains run ahead while
//!    others were left for a narrow end, which cost up to 7% in simulation;
//! 4. else the newest light task of its deque, or the oldest of its group;
//! 5. else another's task (`thief.rs`): from its group, its zone, and the other zones by distance. It
//!    goes farther only after it has failed for longer, and takes kept tasks last;
//! 6. else the best task with a negative priority.
//!
//! Each kind of queue has a summary over the tree of workers (`tree.rs`, `summary.rs`), so a search
//! skips every branch that holds nothing.

mod inbox;
mod inlet;
mod presence;
mod priorities;
mod queue;
mod route;
mod spare;
mod speeds;
mod state;
mod summary;
mod thief;
mod tree;

use self::queue::NearQueue;
use self::state::{NearState, Stealing};
use crate::{Crew, Policy, Scheduler, Task};

/// The default policy, `near`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Near;

/// `isolated`: as [`Near`], but no task is stolen from another zone.
#[derive(Clone, Copy, Debug, Default)]
pub struct Isolated;

impl Policy for Near {
    fn name(&self) -> &str {
        "near"
    }

    fn start<T: Task>(&self, crew: &Crew) -> Scheduler<T> {
        Scheduler::new(NearState::new(crew, Stealing::AcrossZones), NearQueue::new)
    }
}

impl Policy for Isolated {
    fn name(&self) -> &str {
        "isolated"
    }

    fn start<T: Task>(&self, crew: &Crew) -> Scheduler<T> {
        Scheduler::new(NearState::new(crew, Stealing::WithinZone), NearQueue::new)
    }
}
