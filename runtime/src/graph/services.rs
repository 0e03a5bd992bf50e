//! What a runtime gives each of its scopes.

use std::sync::{Arc, Mutex};

use super::activity::Activity;
use crate::kernel::scope_state::ScopeState;
use crate::support::arena::Stable;
use crate::workers::loan::WorkerSlot;
use crate::workers::team::Team;

pub(crate) struct Services {
    pub(crate) team: Team,
    pub(crate) caller_slot: WorkerSlot,
    /// The most unfinished tasks that a scope holds.
    pub(crate) window: u64,
    pub(crate) budget_bytes: u64,
    /// What a worker can count on keeping in its caches.
    pub(crate) cache_bytes_per_worker: u64,
    /// Every scope state ever made, so that none is freed while a worker may touch it (A1).
    pub(crate) scope_states: Mutex<Vec<Arc<ScopeState>>>,
    /// One for each owned scope.
    pub(crate) activities: Mutex<Vec<Arc<Activity>>>,
}

impl Stable<Services> {
    pub(crate) fn team(self) -> Stable<Team> {
        // SAFETY: A1; the team is part of the services.
        unsafe { Stable::new(&self.team) }
    }
}
