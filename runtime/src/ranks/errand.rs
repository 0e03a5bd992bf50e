//! Tasks that no worker runs: the courier is told when one is ready, and finishes it.
//!
//! So a finished datum leaves even while every worker is busy.
//!
//! O1. A task with the flag `ERRAND` has an `Errand` for its job, until it is handed over.

use std::sync::Arc;

use neardag_comm::protocol::ScopeId;
use neardag_schedulers::{Placed, Task as _, ZoneId};

use super::mailbox::{Command, Mailbox, Purpose};
use crate::core::Core;
use crate::data::slot::Use;
use crate::error::BoxError;
use crate::numa::site::Site;
use crate::scope::graph::Graph;
use crate::task::block::{Job, Spec, TaskPtr, TaskRef, flag};
use crate::worker::outside::{self, Ready};

pub(super) struct Errand {
    pub(super) mailbox: Arc<Mailbox>,
    pub(super) scope: ScopeId,
    pub(super) purpose: Purpose,
}

impl Job for Errand {
    unsafe fn run(self, _: &Site) -> Result<(), BoxError> {
        unreachable!("an errand never reaches a queue")
    }

    fn each_use(&self, _: &mut impl FnMut(Use)) {}
}

/// Stands for the ownership of a ready errand (T1), which has its data to itself or to read.
pub(super) struct Underway(TaskPtr);

impl Graph {
    /// Submits an errand over an undivided datum, if it has one, even if the window is full.
    pub(super) fn errand(&self, errand: Errand, datum: Option<Use>) -> TaskRef {
        let (task, sends) =
            (self.pool.take(self.shared), matches!(errand.purpose, Purpose::Send(_)));
        // SAFETY: T1, as the task is not sealed; it borrows nothing.
        unsafe { task.fill(Spec::named(""), errand) };
        task.add_flags(flag::BODILESS | flag::ERRAND);
        let submitted = TaskRef::new(task);
        if self.seal_quietly(task, datum.map_or(0, |datum| self.link_leaf(task, datum))) {
            // SAFETY: we found it ready.
            unsafe { hand_over(task) };
            self.shared.core.mailbox.get().inspect(|mailbox| mailbox.rouse(sends));
        }
        submitted
    }
}

/// Unless the caller drives the courier, it must [`announce`] this, with all others that are ready.
///
/// # Safety
/// The caller must own `task` (T1), which must be a ready errand.
pub(crate) unsafe fn hand_over(task: TaskPtr) {
    // SAFETY: O1, and the caller's promise.
    let Errand { mailbox, scope, purpose } = unsafe { task.job::<Errand>().read() };
    mailbox.leave(scope, Command::Errand(Underway(task), purpose));
}

#[cold]
pub(crate) fn announce(core: &Core) {
    core.mailbox.get().inspect(|mailbox| mailbox.announce());
}

/// The tasks that errands have made ready, whose wake-ups are put off so that those that go to one
/// place share one.
#[derive(Default)]
pub(super) struct Activations {
    pub(super) placed: Vec<Placed>,
}

impl Underway {
    /// A number that no other errand of its scope has.
    pub(super) fn ticket(&self) -> u64 {
        self.0.serial.get()
    }

    /// Releases its successors. For an arrival, `zone` is where its data are: what it makes ready
    /// is counted, and goes there unless it has a better place.
    pub(super) fn finish(self, zone: Option<ZoneId>, activations: &mut Activations) {
        let core = self.0.scope.core;
        let ready = |ready| match ready {
            // SAFETY: we were given it.
            Ready::Errand(next) => unsafe { hand_over(next) },
            // SAFETY: likewise.
            Ready::Device(next) => unsafe { core.station().hand_over(next) },
            Ready::Task(token) => {
                let zone = zone.map(|zone| token.best_zone().unwrap_or(core.costs.nearest(zone)));
                zone.filter(|_| !token.task().has(flag::INTERNAL))
                    .inspect(|&zone| core.count_activation(zone));
                let placed = outside::enqueue(
                    token,
                    zone.and_then(|zone| core.crew.workers_of(zone).next()),
                );
                activations
                    .placed
                    .extend((!activations.placed.contains(&placed)).then_some(placed));
            }
        };
        // SAFETY: `self` stands for the ownership.
        drop(unsafe { outside::finish(self.0, ready) });
    }
}
