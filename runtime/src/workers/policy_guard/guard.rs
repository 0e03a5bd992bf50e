//! Wraps a policy's inlet and queues, which hold proxies, in ones that hold tokens.

use std::sync::Arc;

use neardag_schedulers::sides::{Outlook, Side};
use neardag_schedulers::{
    Completion, Crew, Inlet, Pick, Placed, Policy, Queue, Scheduler, Search, Task, WorkerId,
};

use super::audit::{Audit, FailedSearch};
use super::lost::LostTasks;
use super::proxy::{Issuer, Proxy};
use super::token_table::TokenTable;
use crate::kernel::protocol::sleep::Sleep;
use crate::kernel::token::Token;
use crate::support::error::{Error, ErrorKind, catch};

/// Starts `policy` behind a guard.
pub(crate) fn start(
    policy: &impl Policy,
    crew: &Crew,
    sleep: &Arc<Sleep>,
) -> Result<Scheduler<Token>, Error> {
    let inner = catch(|| policy.start::<Proxy>(crew)).map_err(|panic| {
        Error::new(ErrorKind::Policy, format!("policy {:?} panicked: {panic}", policy.name()))
    })?;
    let workers = crew.workers().len();
    let lost = Arc::new(LostTasks::new(policy.name().to_owned(), Arc::clone(sleep)));
    let issuer = |_| Arc::new(Issuer { tokens: TokenTable::new(), lost: Arc::clone(&lost) });
    let guard = PolicyGuard {
        issuers: (0..=workers).map(issuer).collect(),
        workers,
        lost,
        audit: Audit::new(workers, Arc::clone(sleep)),
        inlet: inner.inlet,
    };
    let mut scheduler = Scheduler::new(guard, move |guard, worker| GuardedQueue {
        guard,
        worker,
        inner: (inner.make_queue)(worker),
        has_succeeded: false,
    });
    scheduler.wants_completions = inner.wants_completions;
    scheduler.maintenance = inner.maintenance;
    Ok(scheduler)
}

struct PolicyGuard {
    /// One for each worker, and a last one for the inlet.
    issuers: Vec<Arc<Issuer>>,
    workers: usize,
    lost: Arc<LostTasks>,
    audit: Audit,
    inlet: Arc<dyn Inlet<Proxy>>,
}

impl PolicyGuard {
    /// Where to wake a worker, given the policy's `answer`, which is `None` if the policy panicked.
    fn checked(&self, answer: Option<Placed>) -> Placed {
        answer.filter(|placed| placed.near.0 < self.workers).unwrap_or(Placed::near(WorkerId(0)))
    }

    /// Tells the audit of a failed last search, and reports any loss that the audit finds.
    fn give_up(&self, search: FailedSearch) {
        let tables = self.issuers.iter().map(|issuer| &issuer.tokens);
        let Some(token) = self.audit.give_up(search, tables.clone()) else { return };
        self.lost.report(token, "holds it but gives it to no worker");
        // The tasks of a failed scope are only going to be skipped, so they need no round each.
        for table in tables {
            for key in table.keys(|token| token.task().scope.failures.has_failed()) {
                if let Some(token) = table.remove(key) {
                    self.lost.report(token, "held it");
                }
            }
        }
    }
}

impl Inlet<Token> for PolicyGuard {
    fn push(&self, token: Token, from: Option<WorkerId>) -> Placed {
        let issuer = &self.issuers[self.workers];
        self.checked(issuer.push_proxy(token, |proxy| self.inlet.push(proxy, from)))
    }

    fn choose(&self, task: &Outlook<'_>) -> Side {
        self.lost.catch_panic(|| self.inlet.choose(task)).unwrap_or(task.advice)
    }

    fn maintain(&self) -> Option<Placed> {
        match self.audit.between_rounds(|| self.lost.catch_panic(|| self.inlet.maintain()))? {
            Some(moved) => moved.map(|placed| self.checked(Some(placed))),
            // The policy may have moved tasks before it panicked.
            None => Some(self.checked(None)),
        }
    }
}

/// One of the policy's queues.
struct GuardedQueue {
    guard: Arc<PolicyGuard>,
    worker: WorkerId,
    inner: Box<dyn Queue<Proxy>>,
    /// Whether the policy has given this worker a task since the worker last gave up.
    has_succeeded: bool,
}

impl GuardedQueue {
    fn pop_from_policy(&mut self, search: Search) -> Option<Pick<Token>> {
        let lost = &self.guard.lost;
        while let Some(mut pick) = lost.catch_panic(|| self.inner.pop(search)).flatten() {
            // A proxy from another runtime is dropped, and so is reported as lost there.
            if pick.task.reports_to(lost)
                && let Some(token) = pick.task.take_token()
            {
                self.has_succeeded = true;
                return Some(pick.map(|_| token));
            }
        }
        None
    }
}

impl Queue<Token> for GuardedQueue {
    fn push(&mut self, token: Token) -> Placed {
        let issuer = &self.guard.issuers[self.worker.0];
        self.guard.checked(issuer.push_proxy(token, |proxy| self.inner.push(proxy)))
    }

    fn pop(&mut self, search: Search) -> Option<Pick<Token>> {
        // The audit counts a last search only in the round in which the search began.
        let round = if search == Search::LAST { Some(self.guard.audit.round()) } else { None };
        if let Some(pick) = self.pop_from_policy(search) {
            return Some(pick);
        }
        if let Some(token) = self.guard.lost.pop() {
            return Some(Pick::own(token));
        }
        let round = round?;
        let follows_success = std::mem::take(&mut self.has_succeeded);
        self.guard.give_up(FailedSearch { worker: self.worker.0, round, follows_success });
        self.guard.lost.pop().map(Pick::own)
    }

    fn may_run_next(&mut self, task: &dyn Task) -> bool {
        self.guard.lost.catch_panic(|| self.inner.may_run_next(task)).unwrap_or(false)
    }

    fn completed(&mut self, task: &Completion<'_>) {
        self.guard.lost.catch_panic(|| self.inner.completed(task));
    }
}
