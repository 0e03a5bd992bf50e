//! A scope's one submitter: its blocks, its place in the window, and what it is doing.
//!
//! Only the submitter's thread uses a [`Submitter`], so none of it is locked.

use std::cell::Cell;
use std::sync::Arc;

use neardag_schedulers::WorkerId;

use super::services::Services;
use crate::kernel::executor::Releaser;
use crate::kernel::observer::{ScopeEvent, ScopeObserver};
use crate::kernel::pool::{Pool, Unsealed};
use crate::kernel::scope_state::ScopeState;
use crate::kernel::slot::Stamp;
use crate::kernel::task::TaskPtr;
use crate::kernel::token::Token;
use crate::support::arena::Stable;
use crate::support::error::{Error, ErrorKind};
use crate::support::source_line::SourceLine;
use crate::workers::blocking::BodyQueue;
use crate::workers::caller_slot::Pace;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Phase {
    Submitting,
    /// The submitter's thread may be running the scope's tasks, or a user's policy.
    Waiting,
    /// The scope is dropping what it owns.
    Ending,
}

bitflags::bitflags! {
    /// What must be done to each of the program's tasks between filling and sealing it.
    #[derive(Clone, Copy)]
    pub(super) struct Annotations: u8 {
        /// A section is open.
        const SECTION = 1;
        /// An observer wants to see the task.
        const OBSERVED = 2;
    }
}

pub(crate) struct Submitter {
    pub(crate) pool: Pool,
    /// The next task needs no closer look while `Pool::submitted` is below this: the window has
    /// room, the phase is `Submitting`, and no inspection or recording is open.
    pub(super) room_until: Cell<u64>,
    pub(super) annotations: Cell<Annotations>,
    stamp: Cell<Stamp>,
    pub(crate) phase: Cell<Phase>,
    /// The worker whose place the submitter has, or is nearest to.
    pub(super) home: Cell<Option<WorkerId>>,
    /// Whether the opener has given the caller's slot up for good, as bound tasks need pinned threads.
    pub(super) has_renounced_slot: Cell<bool>,
    /// The bodies that only this thread may run.
    pub(super) tied: Arc<BodyQueue>,
    /// Whether the scope has had such a body.
    pub(super) has_tied_tasks: Cell<bool>,
    /// Whether the scope is a value that the program holds, and not a call.
    pub(crate) is_owned: Cell<bool>,
    /// Whether an owned scope has waited since this was last cleared.
    pub(super) has_waited: Cell<bool>,
    pub(crate) services: Stable<Services>,
    pub(crate) scope_owner: Arc<ScopeState>,
    observers: Vec<Box<dyn ScopeObserver>>,
}

impl Submitter {
    /// `scope_owner` must also be in `services.scope_states`.
    pub(super) fn new(services: Stable<Services>, scope_owner: Arc<ScopeState>) -> Self {
        // SAFETY: A1; the services keep every scope state.
        let scope = unsafe { Stable::new(&*scope_owner) };
        let observers = services.team.observers.iter();
        Self {
            pool: Pool::new(scope),
            room_until: Cell::new(0),
            annotations: Cell::new(Annotations::empty()),
            stamp: Cell::default(),
            phase: Cell::new(Phase::Submitting),
            home: Cell::new(None),
            has_renounced_slot: Cell::new(false),
            tied: Arc::default(),
            has_tied_tasks: Cell::new(false),
            is_owned: Cell::new(false),
            has_waited: Cell::new(false),
            services,
            scope_owner,
            observers: observers.filter_map(|own| Arc::clone(own).for_scope(scope)).collect(),
        }
    }

    #[inline(always)]
    pub(crate) fn scope(&self) -> Stable<ScopeState> {
        self.pool.scope
    }

    #[inline(always)]
    pub(crate) fn new_stamp(&self) -> Stamp {
        self.stamp.update(Stamp::next);
        self.stamp.get()
    }

    /// Fails the scope. In a forked child it has failed already, and its lock may be held.
    pub(crate) fn fail(&self, error: Error) {
        if error.kind() != ErrorKind::Forked {
            self.scope().failures.fail(error);
        }
    }

    /// Whether `result` is a success. If not, the scope fails with it.
    #[inline]
    pub(crate) fn succeeded(&self, result: Result<(), Error>) -> bool {
        result.map_err(|error| self.fail(error)).is_ok()
    }

    /// Whether the scope has failed or been cancelled, or this process is a forked child.
    #[inline]
    pub(crate) fn has_failed(&self) -> bool {
        self.scope().failures.has_failed() || self.scope().machine.check_process().is_err()
    }

    /// Begins a call on the scope. It fails the scope if the call comes from one of the scope's own
    /// tasks, or from a forked child.
    #[inline]
    pub(crate) fn enter(&self, location: SourceLine) -> Result<(), Error> {
        self.scope().machine.check_process()?;
        if self.phase.get() == Phase::Submitting { Ok(()) } else { Err(self.reentered(location)) }
    }

    #[cold]
    fn reentered(&self, location: SourceLine) -> Error {
        let cause = format!("a scope was used at {location} from inside one of its own tasks");
        let error = Error::new(ErrorKind::Misuse, cause);
        self.scope().failures.fail(error.clone());
        error
    }

    #[inline]
    pub(crate) fn assert_not_ending(&self) {
        assert!(self.phase.get() != Phase::Ending, "a scope was used while it dropped its data");
    }

    /// Leaves every worker to its own thread, for as long as the scope lasts.
    pub(super) fn renounce_slot(&self) {
        if !self.has_renounced_slot.replace(true) {
            // The caller's slot is lent only while one scope is open, so this counts as a second.
            self.services.caller_slot.open(None, Pace::Resting);
        }
    }

    /// Undoes [`renounce_slot`](Self::renounce_slot), as the scope ends.
    #[inline]
    pub(super) fn reclaim_slot(&self) {
        if self.has_renounced_slot.take() {
            self.services.caller_slot.close();
            self.has_tied_tasks.set(false);
        }
    }

    /// Gives up a task, and sends it on if it is ready.
    ///
    /// # Safety
    /// The task must have been filled.
    #[inline(always)]
    pub(crate) unsafe fn seal(&self, unsealed: Unsealed) {
        // SAFETY: the caller's promise.
        if let Some(token) = unsafe { self.pool.seal(unsealed) } {
            self.dispatch(token);
        }
    }

    #[inline(never)]
    fn dispatch(&self, token: Token) {
        // A user's policy runs here.
        self.refusing_calls(|| {
            self.services.team.dispatcher.dispatch(token, Releaser::Submitter, self.home.get());
        });
    }

    /// Runs a user's code in the middle of a call on the scope. Any call that it makes on the scope fails.
    #[inline(always)]
    pub(crate) fn refusing_calls<R>(&self, user_code: impl FnOnce() -> R) -> R {
        struct Resume<'a>(&'a Submitter, Phase, u64);
        impl Drop for Resume<'_> {
            #[inline(always)]
            fn drop(&mut self) {
                let Self(submitter, phase, room_until) = *self;
                submitter.phase.set(phase);
                submitter.room_until.set(room_until);
            }
        }
        let _resume = Resume(self, self.phase.replace(Phase::Waiting), self.room_until.take());
        user_code()
    }

    #[inline]
    pub(super) fn set_annotation(&self, annotation: Annotations, is_needed: bool) {
        let mut annotations = self.annotations.get();
        annotations.set(annotation, is_needed);
        self.annotations.set(annotations);
    }

    /// Whether anything observes the submitter.
    #[inline]
    pub(super) fn is_observed(&self) -> bool {
        !self.observers.is_empty()
    }

    /// Tells the observers, if there are any, of the `event`.
    #[inline]
    pub(crate) fn notify(&self, event: impl FnOnce() -> ScopeEvent) {
        if self.is_observed() {
            self.notify_each(&event());
        }
    }

    #[inline(never)]
    fn notify_each(&self, event: &ScopeEvent) {
        let mut wants_tasks = false;
        for observer in &self.observers {
            observer.notice(event);
            wants_tasks |= observer.wants_tasks();
        }
        self.set_annotation(Annotations::OBSERVED, wants_tasks);
    }

    /// Shows a filled task to the observers that want to see it.
    #[inline]
    pub(super) fn show(&self, task: TaskPtr) {
        if self.annotations.get().contains(Annotations::OBSERVED) {
            self.notify_each(&ScopeEvent::TaskMade(task));
        }
    }
}
