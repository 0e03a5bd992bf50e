//! The queues of tasks that are strictly bound to a zone. They bypass the policy, so that none
//! can break a binding.
#![forbid(unsafe_code)]

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crossbeam_deque::Injector;
use neardag_schedulers::{Crew, Placed, WorkerId, ZoneId};

use super::nest::insist;
use crate::task::token::Token;

pub(crate) struct Bound {
    /// Spares other programs the look. Relaxed, as `Nests`'s flag is.
    ever_used: AtomicBool,
    /// By zone, a worker there if it has any, and its queue.
    queues: Vec<(Option<WorkerId>, Injector<Token>)>,
}

impl Bound {
    pub(crate) fn new(crew: &Crew) -> Self {
        let queue = |zone| (crew.workers_of(ZoneId(zone)).next(), Injector::new());
        Self {
            ever_used: AtomicBool::new(false),
            queues: (0..crew.topology().zones().len()).map(queue).collect(),
        }
    }

    /// Whether there is such a zone, and if so whether it has workers.
    pub(crate) fn has_workers(&self, zone: ZoneId) -> Option<bool> {
        self.queues.get(zone.0).map(|(worker, _)| worker.is_some())
    }

    #[cold]
    pub(crate) fn push(&self, token: Token) -> Placed {
        self.ever_used.store(true, Relaxed);
        let (worker, queue) = &self.queues[token.task().zone().expect("a bound task has a zone").0];
        queue.push(token);
        Placed::in_zone_of(worker.expect("a task is bound only to a zone with workers"))
    }

    #[inline]
    pub(super) fn pop(&self, zone: ZoneId) -> Option<Token> {
        self.ever_used.load(Relaxed).then(|| insist(|| self.queues[zone.0].1.steal()))?
    }
}
