//! The queues of tasks that are strictly bound to a zone or a worker. They bypass the policy, so that none
//! can break a binding.
#![forbid(unsafe_code)]

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crossbeam_deque::{Injector, Steal};
use neardag_schedulers::{Crew, Placed, WorkerId, ZoneId};

use super::context::ExecutionContext;
use super::protocol::sleep::Sleep;
use super::token::Token;

pub(crate) struct BoundQueues {
    /// Spares other programs the look. Every pop reads it, so only the first push writes it.
    /// Relaxed: a bound task is announced by `Sleep::notify_group`,
    /// whose fence makes the flag visible to a worker's last look.
    ever_used: AtomicBool,
    by_zone: Vec<ZoneQueue>,
    by_worker: Vec<Injector<Token>>,
}

struct ZoneQueue {
    /// `None` if the zone has no workers.
    first_worker: Option<WorkerId>,
    tasks: Injector<Token>,
}

impl BoundQueues {
    pub(super) fn new(crew: &Crew) -> Self {
        let queue = |zone| ZoneQueue {
            first_worker: crew.workers_of(ZoneId(zone)).next(),
            tasks: Injector::new(),
        };
        let by_zone = (0..crew.topology().zones().len()).map(queue).collect();
        let by_worker = crew.workers().map(|_| Injector::new()).collect();
        Self { ever_used: AtomicBool::new(false), by_zone, by_worker }
    }

    #[cold]
    pub(super) fn push(&self, token: Token, sleep: &Sleep) -> Placed {
        if !self.ever_used.load(Relaxed) {
            self.ever_used.store(true, Relaxed);
        }
        if let Some(worker) = token.task().worker() {
            self.by_worker[worker.0].push(token);
            // No other searcher can stand in for this worker. Its parker keeps an early wake-up, and
            // orders its next look after the push.
            sleep.parker(worker.0).unpark();
            return Placed::in_zone_of(worker);
        }
        let queue = &self.by_zone[token.task().zone().expect("a bound task has a zone").0];
        queue.tasks.push(token);
        Placed::in_zone_of(queue.first_worker.expect("a task is bound only to a zone with workers"))
    }

    #[inline(always)]
    pub(crate) fn pop(&self, context: &ExecutionContext) -> Option<Token> {
        if self.ever_used.load(Relaxed) { self.pop_for(context) } else { None }
    }

    #[inline(never)]
    fn pop_for(&self, context: &ExecutionContext) -> Option<Token> {
        // Testing for a task only reads, where a steal that fails also fences.
        [&self.by_worker[context.worker.0], &self.by_zone[context.zone.0].tasks]
            .into_iter()
            .filter(|tasks| !tasks.is_empty())
            .find_map(|tasks| steal_or_find_empty(|| tasks.steal()))
    }
}

/// Repeats a steal until it wins or finds the queue empty.
pub(crate) fn steal_or_find_empty<T>(steal: impl FnMut() -> Steal<T>) -> Option<T> {
    std::iter::repeat_with(steal).find(|outcome| !outcome.is_retry())?.success()
}
