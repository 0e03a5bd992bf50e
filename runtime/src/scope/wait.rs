//! How a submitter waits: for room in the window, for a task, or for the budget.
#![forbid(unsafe_code)]

use std::panic::Location;

use crossbeam_utils::Backoff;

use super::graph::{Graph, Phase};
use super::shared::{Shared, Waiter};
use crate::task::block::TaskRef;
use crate::worker::Worker;
use crate::{Error, ErrorKind};

#[derive(Clone, Copy)]
pub(crate) enum Until {
    /// This many blocks have come back in all.
    Returned(u64),
    Finished(TaskRef),
    Budget {
        bytes: u64,
        or_returned: u64,
    },
}

impl Until {
    #[inline]
    fn holds(self, shared: &Shared) -> bool {
        match self {
            Self::Returned(count) => shared.returns.count() >= count,
            Self::Finished(task) => task.is_finished(),
            Self::Budget { bytes, or_returned } => {
                shared.budget.has_room(bytes) || shared.returns.count() >= or_returned
            }
        }
    }
}

impl Graph {
    /// Fails the scope if this call comes from one of its own tasks, or from a forked child.
    pub(crate) fn enter(&self, location: &Location<'_>) -> Result<(), Error> {
        self.shared.core.check_process()?;
        if self.phase.get() == Phase::Submitting {
            return Ok(());
        }
        let cause = format!("a scope was used at {location} from inside one of its own tasks");
        let error = Error::new(ErrorKind::Misuse, cause);
        self.shared.failures.fail(error.clone());
        Err(error)
    }

    /// Waits for room for a task, and says whether the scope still takes tasks.
    #[cold]
    pub(crate) fn admit(&self, location: &Location<'_>) -> Result<(), Error> {
        self.enter(location)?;
        self.make_room(1)?;
        self.shared.failures.check()
    }

    /// Waits until the window can take `tasks` more. Twice their number always fits, so that
    /// one replay of a large graph can overlap the next.
    pub(crate) fn make_room(&self, tasks: u64) -> Result<(), Error> {
        let window = self.shared.core.window.max(if tasks > 1 { 2 * tasks } else { 0 });
        let wanted = self.submitted() + tasks;
        if wanted > self.shared.returns.count() + window {
            // Waiting for a quarter of the window lets submission go on in bursts.
            let spare = (window / 4).saturating_sub(tasks);
            self.wait(Until::Returned(wanted + spare - window))?;
        }
        self.room_until.set(self.shared.returns.count() + self.shared.core.window);
        Ok(())
    }

    /// Waits, running the scope's tasks if this thread may. It fails only in a forked child.
    pub(crate) fn wait(&self, until: Until) -> Result<(), Error> {
        let shared = &*self.shared;
        shared.core.check_process()?;
        self.place_learned();
        self.end_burst(until);
        if !until.holds(shared) {
            self.block(until);
        }
        self.begin_burst();
        Ok(())
    }

    fn block(&self, until: Until) {
        let shared = &*self.shared;
        match until {
            Until::Returned(count) | Until::Budget { or_returned: count, .. } => {
                shared.returns.wake_at(count);
            }
            Until::Finished(task) => _ = task.get().inspect(|task| task.edges.watch()),
        }
        let phase = self.phase.replace(Phase::Waiting);
        self.room_until.set(0);
        let done = move || until.holds(shared);
        if shared.is_nested() {
            Worker::with_current(&shared.core, |worker| {
                let worker = worker.expect("a nested scope stays on the worker that opened it");
                shared.set_waiter(Some(Waiter::As(worker.id)));
                worker.help_within(&shared.lineage, &done);
            });
        } else {
            self.wait_as_opener(done);
        }
        shared.set_waiter(None);
        shared.returns.wake_at(u64::MAX);
        self.phase.set(phase);
    }

    fn wait_as_opener(&self, done: impl Fn() -> bool + Copy) {
        let (shared, core) = (self.shared, self.shared.core);
        let backoff = Backoff::new();
        while !done() {
            shared.set_waiter(Some(Waiter::Outside));
            if let Some(mut seat) = core.seat.take(shared, &core) {
                let id = seat.worker.id;
                self.home.set(Some(id));
                shared.set_waiter(Some(Waiter::As(id)));
                seat.run(|worker| worker.serve(Some(shared), || done() || !core.seat.is_lent(id)));
                core.seat.leave(seat);
            } else if !backoff.is_completed() {
                backoff.snooze();
            } else if !done() {
                shared.parker.park(None);
            }
        }
    }
}
