//! What an owned scope holds only while it has tasks: its place in the caller's slot, and the BLAS.
//!
//! The owner takes both as a call on the scope begins, and keeps the lock for the whole call. They are
//! given back under that lock by whoever finds no task left: the owner after a wait, or the watchdog.
#![forbid(unsafe_code)]

use std::sync::{Mutex, TryLockError};

use crate::kernel::scope_state::ScopeState;
use crate::support::arena::Stable;
use crate::support::blas::ProcessCounts;
use crate::workers::loan::WorkerSlot;

pub(crate) struct Activity {
    pub(super) scope: Stable<ScopeState>,
    /// `Some` while the scope counts as open in the caller's slot.
    pub(super) hold: Mutex<Option<ProcessCounts>>,
}

impl Activity {
    /// Watchdog: gives back what an idle scope holds. Returns whether the scope needs another look
    /// that no call on it will ask for.
    pub(crate) fn rest_if_idle(&self, slot: &WorkerSlot) -> bool {
        let mut hold = match self.hold.try_lock() {
            Ok(hold) => hold,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => return true,
        };
        if !self.scope.has_tasks() {
            rest(&mut hold, slot);
        }
        hold.is_some()
    }
}

pub(super) fn rest(hold: &mut Option<ProcessCounts>, slot: &WorkerSlot) {
    if hold.take().is_some() {
        slot.close();
    }
}
