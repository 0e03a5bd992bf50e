//! The graph of an owned scope, from its opening to its end.
//!
//! OW1. The graph came from a box, and is its owner's alone until `end` takes it back.

use std::cell::Cell;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, MutexGuard};

use crossbeam_utils::Backoff;

use super::activity::{self, Activity};
use super::life::{self, SpareGraphs};
use super::services::Services;
use super::slot_table::SlotTable;
use super::state::Graph;
use crate::support::arena::Stable;
use crate::support::blas::{ProcessCounts, ThreadCounts};
use crate::support::error::{Error, never_unwind};
use crate::support::float_mode::FloatMode;
use crate::support::sync::lock;
use crate::workers::caller_slot::Pace;

/// If this is dropped without being [ended](Self::end), the graph is leaked and its tasks go on.
pub(crate) struct Owner {
    /// From a box. The graph stays where it is, so that its recordings can point to it.
    graph: NonNull<Graph>,
    /// The table that the graph had, which serves its later scopes.
    usual_slots: SlotTable,
    activity: Arc<Activity>,
    is_in_call: Cell<bool>,
}

// SAFETY: OW1; and the graph is `Send`.
unsafe impl Send for Owner {}

/// A call on an owned scope. Tasks may be submitted, and waited for, only while there is one.
pub(crate) struct Call<'a> {
    owner: &'a Owner,
    /// `None` inside another call, and in a forked child.
    hold: Option<MutexGuard<'a, Option<ProcessCounts>>>,
    /// Whether the scope may have no task left when the call ends.
    may_leave_idle: bool,
}

impl Owner {
    /// The services must outlive the owner, or be leaked with it.
    pub(crate) fn open(services: Stable<Services>, spare: &SpareGraphs) -> Result<Self, Error> {
        services.team.machine.check_process()?;
        let mut graph = spare.take(services, None);
        let usual_slots = std::mem::replace(&mut graph.slots, SlotTable::lasting());
        graph.submitter.is_owned.set(true);
        life::open(&graph, None);
        let activity =
            Arc::new(Activity { scope: graph.submitter.scope(), hold: Mutex::new(None) });
        lock(&services.activities).push(Arc::clone(&activity));
        let graph = NonNull::from(Box::leak(graph));
        Ok(Self { graph, usual_slots, activity, is_in_call: Cell::new(false) })
    }

    #[inline]
    pub(crate) fn graph(&self) -> &Graph {
        // SAFETY: OW1; `end` has not been called, since it takes `self`.
        unsafe { self.graph.as_ref() }
    }

    /// Begins a call that submits a task.
    #[inline]
    pub(crate) fn submitting(&self) -> Call<'_> {
        self.begin(false)
    }

    /// Begins any other call.
    pub(crate) fn call(&self) -> Call<'_> {
        self.begin(true)
    }

    #[inline]
    fn begin(&self, may_leave_idle: bool) -> Call<'_> {
        if self.is_in_call.get() || !self.activity.scope.machine.is_in_own_process() {
            return Call { owner: self, hold: None, may_leave_idle };
        }
        let mut hold = lock(&self.activity.hold);
        if hold.is_none() {
            *hold = Some(self.wake_up());
        }
        self.is_in_call.set(true);
        Call { owner: self, hold: Some(hold), may_leave_idle }
    }

    #[inline(never)]
    fn wake_up(&self) -> ProcessCounts {
        let submitter = &self.graph().submitter;
        submitter.scope().set_float_mode(FloatMode::current());
        life::take_place(submitter, Pace::Fast);
        // The thread's own counts go back at once, since it runs tasks only inside a wait.
        let (process, _thread) = ProcessCounts::limit();
        process
    }

    /// Waits for every task, drops what the scope owns, and gives the scope's result. No pointer to
    /// the graph may be used afterwards.
    pub(crate) fn end(self, spare: &SpareGraphs) -> Result<(), Error> {
        let services = self.graph().submitter.services;
        let call = self.call();
        // In a forked child the graph is leaked, since the parent's threads may have held any of its locks.
        never_unwind(|| life::drain(self.graph(), None))?;
        drop(call);
        lock(&services.activities).retain(|other| !Arc::ptr_eq(other, &self.activity));
        // SAFETY: OW1; and the scope has ended.
        let mut graph = unsafe { Box::from_raw(self.graph.as_ptr()) };
        std::mem::replace(&mut graph.slots, self.usual_slots).put_back();
        graph.submitter.is_owned.set(false);
        let result = life::close(&mut graph);
        spare.put_back(graph, None);
        result
    }
}

impl Drop for Call<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(hold) = &mut self.hold {
            self.owner.is_in_call.set(false);
            if self.may_leave_idle {
                rest_if_idle(self.owner.graph(), hold);
            }
        }
    }
}

#[inline(never)]
fn rest_if_idle(graph: &Graph, hold: &mut Option<ProcessCounts>) {
    let scope = graph.submitter.scope();
    if !scope.machine.is_in_own_process() {
        return;
    }
    if hold.as_ref().is_some_and(|hold| hold.holds_any) && graph.submitter.has_waited.take() {
        // A worker returns its last finished tasks a moment after the wait for them has ended.
        let backoff = Backoff::new();
        while scope.has_tasks() && !backoff.is_completed() {
            backoff.snooze();
        }
    }
    if !scope.has_tasks() {
        let _thread = ThreadCounts::limit();
        activity::rest(hold, &graph.submitter.services.caller_slot);
    }
}
