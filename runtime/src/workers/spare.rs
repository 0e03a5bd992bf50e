//! A spare worker: one beyond the crew, which runs the crew's waiting tasks on a core that another process lends.
//!
//! The policy has no queue for it, so it takes tasks through the policy's inlet and gives them back the same
//! way. It takes none that is bound, and no part in the sleep protocol: nothing depends on its coming.
#![forbid(unsafe_code)]

use std::sync::Arc;
use std::time::Instant;

use neardag_schedulers::internal::SEARCH_TIME;
use neardag_schedulers::{Inlet, Pick, Placed, Queue, Search, Task};
use neardag_topology::WorkerId;

use super::nested::Work;
use super::source_lists::Reach;
use super::team::Team;
use super::worker::{Placing, Worker};
use crate::kernel::observer::Interlude;
use crate::kernel::token::Token;
use crate::support::arena::Stable;

struct InletQueue {
    inlet: Arc<dyn Inlet<Token>>,
    near: WorkerId,
}

impl Queue<Token> for InletQueue {
    fn push(&mut self, task: Token) -> Placed {
        self.inlet.push(task, Some(self.near))
    }

    fn pop(&mut self, _: Search) -> Option<Pick<Token>> {
        self.inlet.take_for_spare(self.near).map(Pick::own)
    }

    fn may_run_next(&mut self, task: &dyn Task) -> bool {
        task.priority() >= 0
    }
}

pub(crate) struct SpareWorker(Worker);

/// Whether the crew may have work that a spare worker could take, and nobody of its own to wake for it.
pub(crate) fn is_wanted(team: &Team) -> bool {
    team.machine.sleep.asleep() == 0
        && (team.dispatcher.inlet.has_tasks_for_spares() || team.nested.may_have_work())
}

impl SpareWorker {
    pub(crate) fn new(team: Stable<Team>, placing: Placing) -> Self {
        let queue = InletQueue { inlet: Arc::clone(&team.dispatcher.inlet), near: placing.near };
        Self(Worker::placed(placing, team, Box::new(queue), false))
    }

    /// Works until `stop`, which is tested between tasks, or until a search has found nothing.
    pub(crate) fn serve(&self, stop: impl Fn() -> bool) {
        let worker = &self.0;
        worker.as_current(|| {
            let mut idle_since = None;
            while !stop() {
                let pick = worker.queue.borrow_mut().pop(Search::LAST);
                let nested = || worker.team.nested.steal(worker.id, None, Reach::All);
                match pick.map(|pick| Work::Task(pick.task)).or_else(nested) {
                    Some(Work::Task(token)) if !token.task().scope.is_nested() => {
                        worker.run_chain(token, &stop);
                    }
                    // The work's ancestry may lead into a frame that ends with it (N1).
                    Some(nested) => worker.aside(None, || worker.run_nested(nested, &stop)),
                    None if idle_since.get_or_insert_with(Instant::now).elapsed() < SEARCH_TIME => {
                        worker.return_batch();
                        std::hint::spin_loop();
                        continue;
                    }
                    None => break,
                }
                idle_since = None;
            }
            worker.return_batch();
        });
    }

    /// Calls `wait`, during which the observers take the worker for asleep.
    pub(crate) fn rest<R>(&self, wait: impl FnOnce() -> R) -> R {
        let mut result = None;
        self.0.observers.during(Interlude::Sleep, || result = Some(wait()));
        result.expect("`during` calls its code")
    }
}
