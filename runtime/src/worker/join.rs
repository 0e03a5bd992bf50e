//! `join`: runs two closures, the second perhaps on another worker.
//!
//! J1. A `Fork` points to a `Half` on its owner's stack. The owner returns only after it has taken
//!     the fork back from its deque, or seen the half's latch set.
//! J2. Thieves take the oldest fork. So if the owner's pop finds one, it is the newest: its own.

use std::cell::UnsafeCell;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::NonNull;
use std::thread;

use neardag_topology::WorkerId;

use super::Worker;
use super::nest::{Forks, Lineage, Nest};
use crate::arena::Stable;
use crate::protocol::latch::Latch;
use crate::support::float_mode::FloatMode;
use crate::trace::record::Brief;

/// The start of every `Half`.
#[repr(C)]
struct Header {
    run: unsafe fn(NonNull<Header>),
    lineage: Lineage,
    owner: WorkerId,
    float_mode: FloatMode,
    latch: Latch,
}

#[repr(C)]
struct Half<F, R> {
    header: Header,
    closure: UnsafeCell<ManuallyDrop<F>>,
    /// Written before the latch is set.
    result: UnsafeCell<MaybeUninit<thread::Result<R>>>,
}

/// The right to run the second half of a join.
pub(crate) struct Fork(NonNull<Header>);

// SAFETY: J1, and `join` asks for a closure and a result that are `Send`.
unsafe impl Send for Fork {}

impl<F: FnOnce() -> R, R> Half<F, R> {
    /// # Safety
    /// Only the holder of the half's fork may call this, once.
    unsafe fn take(&self) -> F {
        // SAFETY: the caller's promise.
        unsafe { ManuallyDrop::take(&mut *self.closure.get()) }
    }

    /// # Safety
    /// As for `take`, and `header` must start a `Self`.
    unsafe fn run_stolen(header: NonNull<Header>) {
        // SAFETY: J1, and the caller's promise.
        unsafe {
            let half = header.cast::<Self>().as_ref();
            (*half.result.get()).write(catch_unwind(AssertUnwindSafe(half.take())));
        }
    }
}

/// Joins on the worker that this thread serves as or, if there is none, runs one after the other.
pub(crate) fn join_here<A: Send, B: Send>(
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
        // SAFETY: `outermost_join` owns the deque for as long as the context points to it.
        match unsafe { self.context.forks.get().as_ref() } {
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
        let lineage = self.lineage().expect("a worker runs only work that has a lineage");
        // SAFETY: N1; the nest leaves the shelf below, whatever the closures do.
        self.core.nests.push(self.id, Nest::Forks(unsafe { Stable::new(&forks.stealer) }, lineage));
        self.context.forks.set(&*forks);
        let results = catch_unwind(AssertUnwindSafe(|| self.fork(&forks, a, b)));
        self.context.forks.take();
        self.core.nests.pop(self.id);
        self.spare_forks.borrow_mut().push(forks);
        results.unwrap_or_else(|panic| resume_unwind(panic))
    }

    #[inline]
    fn fork<A, B: Send, F>(&self, forks: &Forks, a: impl FnOnce() -> A, b: F) -> (A, B)
    where
        F: FnOnce() -> B + Send,
    {
        let half = Half::<F, B> {
            header: Header {
                run: Half::<F, B>::run_stolen,
                lineage: Lineage::under(self.lineage()),
                owner: self.id,
                float_mode: FloatMode::current(),
                latch: Latch::new(),
            },
            closure: UnsafeCell::new(ManuallyDrop::new(b)),
            result: UnsafeCell::new(MaybeUninit::uninit()),
        };
        let was_empty = forks.deque.is_empty();
        forks.deque.push(Fork(NonNull::from(&half).cast()));
        // An older fork has been announced already, and the owner runs whatever no one steals, so
        // the fence is worth its cost only for a first fork or a known sleeper.
        if was_empty || self.core.sleep.asleep() > 0 {
            self.core.sleep.notify(self.id.0);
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
        // SAFETY: the latch is set.
        match (first, unsafe { half.result.into_inner().assume_init() }) {
            (Ok(first), Ok(second)) => (first, second),
            (Err(panic), _) | (_, Err(panic)) => resume_unwind(panic),
        }
    }

    #[cold]
    fn wait_for_thief(&self, header: &Header) {
        self.help_within(&header.lineage, &|| header.latch.is_set());
    }

    pub(super) fn run_fork(&self, Fork(header): Fork) {
        // SAFETY: J1; the half lives until its latch is set, which is the last that we do to it.
        unsafe {
            let Header { run, owner, float_mode, .. } = *header.as_ptr();
            self.aside(Some(Stable::new(&(*header.as_ptr()).lineage)), || {
                float_mode.apply();
                crate::blas::limit_this_thread();
                self.during(Brief::Join, || run(header))
            });
            Latch::set(&raw const (*header.as_ptr()).latch, self.core.sleep.parker(owner.0));
        }
    }
}
