//! Finds a task that the policy holds and gives to no worker.
//!
//! A worker's *last search*, before it sleeps, must find any task that the worker could run. A worker
//! whose last search fails *gives up*. If one gives up while all are counted asleep, and a table still
//! has a token, that token becomes the *suspect* of a new *round*, and every worker is woken. If each
//! then gives up again, in a search that it began in this round, and the suspect is still in its
//! table, the suspect is lost. The audit's state changes only under its lock.
//!
//! What must never happen: a task is called lost that a sound policy would have given out.
//!
//! - A task in transit is in its table, but not yet in the policy. So no token of a table becomes a
//!   suspect while one of them is in transit.
//! - A task that has just been pushed may have arrived after every worker's search. So only searches
//!   that begin after the round does are counted.
//! - A worker may move other tasks as it takes one, and so hide the suspect from a second worker. The
//!   second could later have the suspect in its hands just as the first gives up. So a worker that has
//!   found a task cancels the round when it next gives up, which the round has to wait for.
//! - The policy's upkeep may move tasks too. It runs under the audit's lock, and never during a round.
//!
//! What must eventually happen: a task that the policy keeps is reported.
//!
//! - The last worker to be counted asleep sees that all are, and begins a round unless one is open.
//! - Each worker is unparked after a round begins. A parker keeps an early wake-up, so even a worker
//!   that was in the middle of a search makes another.
//! - The worker that ends or cancels a round begins the next, unless another is awake; and then that
//!   one has yet to give up.
//! - If a token in transit prevents a round, its pusher wakes a worker afterwards, as for any task.
//!
//! We rejected a time limit, which a loaded machine would exceed with a sound policy.

use std::sync::Arc;

use super::token_table::{Key, TokenTable};
use crate::kernel::protocol::sleep::Sleep;
use crate::support::sync::{Mutex, lock};

pub(crate) struct Audit {
    state: Mutex<State>,
    sleep: Arc<Sleep>,
    workers: usize,
}

#[derive(Default)]
struct State {
    round: AuditRound,
    /// `None` between rounds.
    suspect: Option<Suspect>,
    /// The workers that have yet to give up in this round.
    awaited: Vec<usize>,
}

/// The number of a round.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct AuditRound(u64);

struct Suspect {
    table: usize,
    key: Key,
}

/// A last search that has found nothing.
pub(crate) struct FailedSearch {
    pub(crate) worker: usize,
    /// What [`Audit::round`] gave before the search began.
    pub(crate) round: AuditRound,
    /// Whether the policy has given the worker a task since the worker last gave up.
    pub(crate) follows_success: bool,
}

impl Audit {
    pub(crate) fn new(workers: usize, sleep: Arc<Sleep>) -> Self {
        Self { state: Mutex::new(State::default()), sleep, workers }
    }

    pub(crate) fn round(&self) -> AuditRound {
        lock(&self.state).round
    }

    /// Notes that a worker gives up. Returns the suspect's token if that shows it to be lost.
    /// `tables` must be the same in every call.
    pub(crate) fn give_up<'t, T: 't>(
        &self,
        search: FailedSearch,
        tables: impl Iterator<Item = &'t TokenTable<T>> + Clone,
    ) -> Option<T> {
        let mut state = lock(&self.state);
        if search.follows_success {
            state.suspect = None;
            state.awaited.clear();
        } else if search.round == state.round {
            state.awaited.retain(|&worker| worker != search.worker);
        }
        if !state.awaited.is_empty() {
            return None;
        }
        if let Some(Suspect { table, key }) = state.suspect.take()
            && let Some(token) = tables.clone().nth(table).and_then(|table| table.remove(key))
        {
            return Some(token);
        }
        if self.sleep.asleep() == self.workers {
            let suspect = |(table, tokens): (_, &TokenTable<T>)| {
                Some(Suspect { table, key: tokens.settled_key()? })
            };
            if let Some(suspect) = tables.enumerate().find_map(suspect) {
                self.begin_round(&mut state, suspect);
            }
        }
        None
    }

    fn begin_round(&self, state: &mut State, suspect: Suspect) {
        state.round.0 += 1;
        state.suspect = Some(suspect);
        state.awaited.extend(0..self.workers);
        for worker in 0..self.workers {
            self.sleep.parker(worker).unpark();
        }
    }

    /// Calls `upkeep`, which may move tasks inside the policy, unless a round is open.
    pub(crate) fn between_rounds<R>(&self, upkeep: impl FnOnce() -> R) -> Option<R> {
        // The lock is held throughout, so that no round begins meanwhile.
        let state = lock(&self.state);
        if state.suspect.is_some() {
            return None;
        }
        Some(upkeep())
    }
}
