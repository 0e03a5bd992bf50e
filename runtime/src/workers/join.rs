//! `join`: runs two closures, the second perhaps on another worker.
//!
//! J2. Thieves take the oldest fork. So if the owner's pop finds one, it is the newest: its own.
//! J3. A frame's `forks` is null, or points to the deque that `outermost_join` owns.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::fork::{Fork, Half, Header};
use super::nested::{Forks, Source};
use super::worker::{Listeners, Worker};
use crate::kernel::observer::JoinEvent;
use crate::support::arena::Stable;

/// Joins on the worker that this thread serves as or, if there is none, runs one after the other.
pub fn join_here<A: Send, B: Send>(
    a: impl FnOnce() -> A + Send,
    b: impl FnOnce() -> B + Send,
) -> (A, B) {
    Worker::with_any(|worker| match worker {
        Some(worker) => worker.join(a, b),
        None => (a(), b()),
    })
}

impl Worker {
    #[inline]
    pub(crate) fn join<A, B: Send>(
        &self,
        a: impl FnOnce() -> A,
        b: impl FnOnce() -> B + Send,
    ) -> (A, B) {
        if self.listeners.contains(Listeners::OBSERVERS) {
            return self.watched_join(a, b);
        }
        self.unwatched_join(a, b)
    }

    /// Erases the closures' types, so that a program compiles each of its joins only once more for this.
    #[cold]
    fn watched_join<A, B: Send>(
        &self,
        a: impl FnOnce() -> A,
        b: impl FnOnce() -> B + Send,
    ) -> (A, B) {
        let mut a = Some(a);
        let mut b = Some(b);
        let mut first = None;
        let mut second = None;
        self.tell_of_join(&mut || first = a.take().map(|a| a()), &mut || {
            second = b.take().map(|b| b())
        });
        first.zip(second).expect("both halves have run")
    }

    fn tell_of_join(&self, a: &mut dyn FnMut(), b: &mut (dyn FnMut() + Send)) {
        let was_stolen = AtomicBool::new(false);
        let id = std::ptr::from_ref(&was_stolen).addr();
        let owner = self.id;
        let first = || {
            a();
            self.observers.joins(JoinEvent::FirstHalfEnds);
        };
        let second = || {
            Worker::with_any(|worker| {
                if let Some(thief) = worker.filter(|worker| worker.id != owner) {
                    // Relaxed: the owner reads it after the latch.
                    was_stolen.store(true, Relaxed);
                    thief.observers.joins(JoinEvent::Stolen { id });
                }
            });
            b();
        };
        self.observers.joins(JoinEvent::Begins);
        let outcome = catch_unwind(AssertUnwindSafe(|| self.unwatched_join(first, second)));
        self.observers.joins(JoinEvent::Ends { id, was_stolen: was_stolen.load(Relaxed) });
        outcome.unwrap_or_else(|panic| resume_unwind(panic));
    }

    #[inline]
    fn unwatched_join<A, B: Send>(
        &self,
        a: impl FnOnce() -> A,
        b: impl FnOnce() -> B + Send,
    ) -> (A, B) {
        // SAFETY: J3; `outermost_join` has not returned while the frame points to its deque.
        match unsafe { self.frame.forks.get().as_ref() } {
            Some(forks) => self.fork(forks, a, b),
            None => self.outermost_join(a, b),
        }
    }

    /// Gives the running job a deque for this join and those inside it.
    #[inline(never)]
    fn outermost_join<A, B: Send>(
        &self,
        a: impl FnOnce() -> A,
        b: impl FnOnce() -> B + Send,
    ) -> (A, B) {
        let forks = self.spare_forks.borrow_mut().pop().unwrap_or_default();
        let ancestry = self.ancestry().expect("a worker runs only work that has an ancestry");
        // SAFETY: N2; the source leaves its list below, whatever the closures do.
        self.team
            .nested
            .push(self.id, Source::Forks(unsafe { Stable::new(&forks.stealer) }, ancestry));
        self.frame.forks.set(&*forks);
        let results = catch_unwind(AssertUnwindSafe(|| self.fork(&forks, a, b)));
        self.frame.forks.take();
        self.team.nested.pop(self.id);
        self.spare_forks.borrow_mut().push(forks);
        results.unwrap_or_else(|panic| resume_unwind(panic))
    }

    #[inline]
    fn fork<A, B: Send, F>(&self, forks: &Forks, a: impl FnOnce() -> A, b: F) -> (A, B)
    where
        F: FnOnce() -> B + Send,
    {
        let half = Half::new(b, self.id, self.ancestry());
        let was_empty = forks.deque.is_empty();
        forks.deque.push(Fork(NonNull::from(&half).cast()));
        // An older fork has been announced already, and the owner runs whatever no one steals, so
        // the fence is worth its cost only for a first fork or a known sleeper.
        if was_empty || self.team.machine.sleep.asleep() > 0 {
            self.team.machine.sleep.notify(self.near.0);
        }
        let first = catch_unwind(AssertUnwindSafe(a));
        if forks.deque.pop().is_some() {
            // SAFETY: J2; we hold the fork again.
            let b = unsafe { half.take() };
            return match first {
                Ok(first) => (first, b()),
                Err(panic) => {
                    drop(b);
                    resume_unwind(panic)
                }
            };
        }
        self.wait_for_thief(&half.header);
        // SAFETY: J1; the latch is set, so the thief has written the result.
        match (first, unsafe { half.result.into_inner().assume_init() }) {
            (Ok(first), Ok(second)) => (first, second),
            (Err(panic), _) | (_, Err(panic)) => resume_unwind(panic),
        }
    }

    #[cold]
    fn wait_for_thief(&self, header: &Header) {
        self.help_within(&header.ancestry, None, &|| header.latch.is_set());
    }
}
