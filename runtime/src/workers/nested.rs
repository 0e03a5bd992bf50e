//! Where the work of nested scopes and joins waits, out of the policy's hands.
//!
//! Each worker lists its open *sources* of such work: nested scopes, and the deques of jobs that are
//! in a `join`. Idle workers steal from any source; a waiter steals only from the sources whose
//! ancestry passes through what it waits for.
//!
//! N2. A source is in its list only while it lives, and a thief holds the list's lock; see
//!     `source_lists`. A thief that holds a finished block of a scope keeps that scope alive without it.
#![forbid(unsafe_code)]

use crossbeam_deque::{Stealer, Worker as Deque};
use neardag_topology::WorkerId;

use super::fork::Fork;
use super::source_lists::{Reach, SourceLists};
use crate::kernel::ancestry::Ancestry;
use crate::kernel::bound::steal_or_find_empty;
use crate::kernel::dispatch::steal_nested;
use crate::kernel::scope_state::ScopeState;
use crate::kernel::token::Token;
use crate::support::arena::Stable;

pub(crate) enum Work {
    Task(Token),
    Fork(Fork),
}

/// The second halves of one job's joins, oldest first.
pub(super) struct Forks {
    pub(super) deque: Deque<Fork>,
    pub(super) stealer: Stealer<Fork>,
}

impl Default for Forks {
    fn default() -> Self {
        let deque = Deque::new_lifo();
        Self { stealer: deque.stealer(), deque }
    }
}

pub(crate) enum Source {
    Scope(Stable<ScopeState>),
    Forks(Stable<Stealer<Fork>>, Stable<Ancestry>),
}

impl Source {
    fn depth(&self) -> usize {
        match self {
            Self::Scope(scope) => scope.ancestry.depth(),
            Self::Forks(_, ancestry) => ancestry.depth(),
        }
    }

    fn steal(&self, within: Option<&Ancestry>) -> Option<Work> {
        let allowed = |own: &Ancestry| within.is_none_or(|ancestor| own.is_within(ancestor));
        match self {
            Self::Scope(scope) if scope.has_nested_ready() && allowed(&scope.ancestry) => {
                steal_nested(scope).map(Work::Task)
            }
            Self::Forks(stealer, ancestry) if !stealer.is_empty() && allowed(ancestry) => {
                steal_or_find_empty(|| stealer.steal()).map(Work::Fork)
            }
            _ => None,
        }
    }
}

pub(crate) struct NestedWork(SourceLists<Source>);

impl NestedWork {
    pub(super) fn new(workers: usize) -> Self {
        Self(SourceLists::new(workers))
    }

    /// Lists a source that `worker` has opened. The source must live until it is popped (N2).
    pub(crate) fn push(&self, worker: WorkerId, source: Source) {
        self.0.push(worker.0, source);
    }

    /// Removes the innermost source of `worker`.
    pub(crate) fn pop(&self, worker: WorkerId) {
        self.0.pop(worker.0);
    }

    /// False if no source was open a moment ago.
    pub(super) fn may_have_work(&self) -> bool {
        self.0.is_any_marked()
    }

    /// Takes work that descends from the ancestry `within`, or any work if that is `None`.
    #[inline]
    pub(super) fn steal(
        &self,
        thief: WorkerId,
        within: Option<&Ancestry>,
        reach: Reach,
    ) -> Option<Work> {
        // A worker that waits helps only with descendants, so each source in its list is at least as deep
        // as the one before.
        let is_outside =
            |source: &Source| within.is_some_and(|ancestor| source.depth() < ancestor.depth());
        self.0.steal(thief.0, reach, is_outside, |source| source.steal(within))
    }
}
