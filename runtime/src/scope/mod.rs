//! A scope: one graph being submitted and run.

pub(crate) mod budget;
mod burst;
mod careful;
pub(crate) mod failure;
pub(crate) mod graph;
pub(crate) mod held;
mod learn;
pub(crate) mod life;
pub(crate) mod observe;
mod owned;
mod reduce;
pub(crate) mod section;
pub(crate) mod shared;
pub(crate) mod split;
pub(crate) mod submit;
pub(crate) mod wait;

use std::cell::Cell;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

pub(crate) use self::careful::READS_RECORDED;
use self::graph::Graph;
use self::held::Held;
use self::shared::Shared;
use crate::blas::SingleThreadedBlas;
use crate::data::slot::AnyPointer;
use crate::{Data, Error, Read};

/// One graph being submitted and run; see [`Runtime::scope`](crate::Runtime::scope).
///
/// `'s` is the life of the scope, and `'env` that of what it borrows. A scope is not `Sync`: it
/// has one submitter, so its dependency state needs no lock.
pub struct Scope<'s, 'env: 's> {
    pub(crate) graph: &'s Graph,
    blas: &'s Cell<Option<SingleThreadedBlas>>,
    life: PhantomData<*mut (&'s (), &'env ())>,
}

impl<'s> Scope<'s, '_> {
    /// Lends a value to the scope's tasks until the scope ends.
    ///
    /// ```
    /// let rt = neardag::Runtime::new()?;
    /// let mut words = vec!["near"];
    /// rt.scope(|s| s.submit(s.lend(&mut words).write(), |words| words.push("data")))?;
    /// assert_eq!(words, ["near", "data"]);
    /// # Ok::<(), neardag::Error>(())
    /// ```
    pub fn lend<T: ?Sized>(&'s self, value: &'s mut T) -> Data<'s, T> {
        self.lend_pointer(size_of_val(value), value)
    }

    /// Lends a value that tasks can only read.
    ///
    /// A body could simply capture the reference; lending it lets the policy see the data.
    /// Lend it once, or else [discard](Self::discard_const) each handle.
    pub fn lend_const<T: ?Sized + Sync>(&'s self, value: &'s T) -> Read<'s, T> {
        self.lend_pointer(size_of_val(value), std::ptr::from_ref(value).cast_mut()).read()
    }

    fn lend_pointer<T: ?Sized>(&'s self, bytes: usize, value: *mut T) -> Data<'s, T> {
        let slot = self.graph.new_slot(bytes as u64);
        // SAFETY: D2, as no task names the slot; D3, as the callers borrow the value for `'s`.
        unsafe { slot.point_to(AnyPointer::new(value)) };
        if self.graph.shared.core.zones.are_several() {
            slot.set_address(value.addr());
            self.graph.locate(slot);
        }
        Data::new(slot)
    }

    /// The same scope with only one lifetime, for a library that stores it.
    pub fn narrowed(&'s self) -> &'s Scope<'s, 's> {
        // SAFETY: the two types differ only in a lifetime that no field holds, and that no method
        // gives out.
        unsafe { &*std::ptr::from_ref(self).cast() }
    }

    /// Moves `value` to where it stays until the scope has ended, so that its tasks can borrow it.
    pub fn keep<T: Send + 'static>(&'s self, value: T) -> &'s T {
        self.graph.assert_not_ending();
        // SAFETY: it borrows nothing. It is dropped after all that the scope holds or owns, and nothing
        // else that is kept can borrow it.
        unsafe { &*self.graph.kept.add(value).for_tasks().as_ptr() }
    }

    /// Moves a value that may borrow to where it stays until the scope's tasks have ended.
    pub(crate) fn hold<T: Send + 's>(&'s self, value: T) -> Held<T> {
        self.graph.assert_not_ending();
        // SAFETY: the scope drops what it holds within `'s`.
        unsafe { self.graph.held.add(value) }
    }

    /// The number of workers.
    pub fn workers(&self) -> usize {
        self.graph.shared.core.crew.workers().len()
    }

    /// Ends the scope early: running tasks finish, no other starts, and the scope returns an
    /// error of the kind [`Cancelled`](crate::ErrorKind::Cancelled).
    pub fn cancel(&self) {
        self.canceller().cancel();
    }

    /// A handle with which a task or another thread can [`cancel`](Self::cancel) this scope.
    ///
    /// ```
    /// let rt = neardag::Runtime::new()?;
    /// let mut steps = 0;
    /// let result = rt.scope(|s| {
    ///     let steps = s.lend(&mut steps);
    ///     while !s.has_failed() {
    ///         let stop = s.canceller();
    ///         s.submit(steps.write(), move |steps| {
    ///             *steps += 1;
    ///             if *steps == 3 {
    ///                 stop.cancel();
    ///             }
    ///         });
    ///     }
    /// });
    /// assert_eq!(result.unwrap_err().kind(), neardag::ErrorKind::Cancelled);
    /// assert_eq!(steps, 3);
    /// # Ok::<(), neardag::Error>(())
    /// ```
    pub fn canceller(&self) -> Canceller {
        let shared = Arc::clone(&self.graph.shared_owner);
        Canceller { scope: shared.failures.scope_number(), shared }
    }

    /// Whether the scope has failed or been cancelled, so that further tasks are only dropped.
    /// A long submitting loop can use this to stop early.
    #[inline]
    pub fn has_failed(&self) -> bool {
        self.graph.shared.failures.has_failed() || self.graph.shared.core.check_process().is_err()
    }

    /// Whether its submitter is inside a wait, where it may be running tasks.
    #[doc(hidden)]
    pub fn is_waiting(&self) -> bool {
        self.graph.phase.get() != graph::Phase::Submitting
    }

    /// The scope's failure so far, without waiting for anything.
    ///
    /// # Errors
    /// If it [has failed](Self::has_failed).
    #[inline]
    pub fn check(&self) -> Result<(), Error> {
        self.graph.shared.core.check_process()?;
        self.graph.shared.failures.check()
    }

    /// Holds every BLAS that is loaded to one thread, until the scope ends.
    ///
    /// A scope does this when it opens. Call it again after loading a BLAS inside the scope.
    pub fn limit_blas_threads(&self) {
        let hold = match self.blas.take() {
            Some(mut hold) => {
                hold.extend();
                hold
            }
            None => SingleThreadedBlas::hold(),
        };
        self.blas.set(Some(hold));
    }
}

impl fmt::Debug for Scope<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").field("failed", &self.has_failed()).finish_non_exhaustive()
    }
}

/// Cancels a scope from any thread; see [`Scope::canceller`].
#[derive(Clone)]
pub struct Canceller {
    shared: Arc<Shared>,
    scope: u64,
}

impl Canceller {
    /// Cancels the scope. Once that has ended, this does nothing.
    pub fn cancel(&self) {
        self.cancel_because("the scope was cancelled");
    }

    /// The same, with a cause for the scope's error to give, on every rank.
    pub fn cancel_because(&self, cause: impl fmt::Display) {
        self.shared.failures.fail_scope(self.scope, Error::new(crate::ErrorKind::Cancelled, cause));
    }

    /// Whether the scope has been cancelled, has failed or has ended. A long task can poll this.
    pub fn is_cancelled(&self) -> bool {
        self.shared.failures.has_failed() || self.shared.failures.scope_number() != self.scope
    }
}

impl fmt::Debug for Canceller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Canceller").field("cancelled", &self.is_cancelled()).finish()
    }
}
