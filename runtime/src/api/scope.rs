//! A scope: one graph being submitted and run.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use crate::graph::access::Read;
use crate::graph::data;
use crate::graph::handle::Data;
use crate::graph::state::Graph;
use crate::graph::submitter::Phase;
use crate::kernel::scope_state::ScopeState;
use crate::memory::payload::Extent;
use crate::support::blas::BlasHold;
use crate::support::error::{Error, ErrorKind};
use crate::support::held::Held;

/// One graph being submitted and run; see [`Runtime::scope`](crate::Runtime::scope).
///
/// `'s` is the life of the scope, and `'env` that of what it borrows. A scope is not `Sync`: it
/// has one submitter, so its dependency state needs no lock.
pub struct Scope<'s, 'env: 's> {
    pub(crate) graph: &'s Graph,
    /// An owned scope has none, since it holds the BLAS only while it has tasks.
    blas: Option<&'s BlasHold>,
    life: PhantomData<*mut (&'s (), &'env ())>,
}

impl<'s> Scope<'s, '_> {
    /// # Safety
    /// The scope of `graph` must end before anything that outlives `'s` does. Every method relies on it.
    pub(super) unsafe fn new(graph: &'s Graph, blas: Option<&'s BlasHold>) -> Self {
        Self { graph, blas, life: PhantomData }
    }

    /// Lends a value to the scope's tasks until the scope ends. Lend a `Vec` as `&mut x[..]`, for the
    /// runtime to see where its values are.
    ///
    /// ```
    /// let rt = neardag::Runtime::new()?;
    /// let mut words = vec!["near"];
    /// rt.scope(|s| s.submit(s.lend(&mut words).write(), |words| words.push("data")))?;
    /// assert_eq!(words, ["near", "data"]);
    /// # Ok::<(), neardag::Error>(())
    /// ```
    pub fn lend<T: ?Sized>(&'s self, value: &'s mut T) -> Data<'s, T> {
        self.lend_pointer(Extent::of_value(value), value)
    }

    /// Lends a value that tasks can only read.
    ///
    /// A body could simply capture the reference; lending it lets the policy see the data.
    /// Lend it once, or else [discard](Self::discard_const) each handle.
    pub fn lend_const<T: ?Sized + Sync>(&'s self, value: &'s T) -> Read<'s, T> {
        self.lend_pointer(Extent::of_value(value), std::ptr::from_ref(value).cast_mut()).read()
    }

    fn lend_pointer<T: ?Sized>(&'s self, extent: Extent, value: *mut T) -> Data<'s, T> {
        // SAFETY: D3; the callers borrow the value for `'s`.
        Data::new(unsafe { data::lend(self.graph, value, extent) })
    }

    /// This scope with only one lifetime, for a library that stores it.
    #[inline(always)]
    pub fn narrowed(&'s self) -> &'s Scope<'s, 's> {
        // SAFETY: T3 still holds, as `'s` is unchanged. The two types differ only in a lifetime that no field holds,
        // and that no method gives out.
        unsafe { &*std::ptr::from_ref(self).cast() }
    }

    /// Moves `value` to where it stays until the scope has ended, so that its tasks can borrow it.
    pub fn keep<T: Send + 'static>(&'s self, value: T) -> &'s T {
        self.graph.submitter.assert_not_ending();
        // SAFETY: H1; the value borrows nothing. It is dropped after all that the scope holds or owns, and nothing else
        // that is kept can borrow it.
        unsafe { &*self.graph.kept.add(value).for_tasks().as_ptr() }
    }

    /// Moves a value that may borrow to where it stays until the scope's tasks have ended.
    pub(crate) fn hold<T: Send + 's>(&'s self, value: T) -> Held<T> {
        // SAFETY: T3; the scope ends within `'s`.
        unsafe { self.graph.hold(value) }
    }

    /// The number of workers.
    pub fn workers(&self) -> usize {
        self.graph.submitter.services.team.size()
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
        let state = Arc::clone(&self.graph.submitter.scope_owner);
        Canceller { scope: state.failures.scope_number(), state }
    }

    /// Whether the scope has failed or been cancelled, so that further tasks are only dropped.
    /// A long submitting loop can use this to stop early.
    #[inline]
    pub fn has_failed(&self) -> bool {
        self.graph.submitter.has_failed()
    }

    /// The scope's failure so far, without waiting for anything.
    ///
    /// # Errors
    /// If it [has failed](Self::has_failed).
    #[inline]
    pub fn check(&self) -> Result<(), Error> {
        let scope = self.graph.submitter.scope();
        scope.machine.check_process()?;
        scope.failures.check()
    }

    /// Holds every BLAS that is loaded to one thread, until the scope ends.
    ///
    /// A scope does this when it opens. Call it again after loading a BLAS inside the scope.
    pub fn limit_blas_threads(&self) {
        if let Some(blas) = self.blas {
            blas.extend();
        }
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
    state: Arc<ScopeState>,
    scope: u64,
}

impl Canceller {
    /// Cancels the scope. Once that has ended, this does nothing.
    pub fn cancel(&self) {
        self.cancel_because("the scope was cancelled");
    }

    /// As [`cancel`](Self::cancel), with a cause for the scope's error to give, on every rank.
    pub fn cancel_because(&self, cause: impl fmt::Display) {
        self.state.failures.fail_scope(self.scope, Error::new(ErrorKind::Cancelled, cause));
    }

    /// Whether the scope has been cancelled, has failed or has ended. A long task can poll this.
    pub fn is_cancelled(&self) -> bool {
        self.state.failures.has_failed() || self.state.failures.scope_number() != self.scope
    }
}

impl fmt::Debug for Canceller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Canceller").field("cancelled", &self.is_cancelled()).finish()
    }
}

/// Whether the submitter of `scope` is inside a wait, where it may be running tasks.
pub fn is_waiting(scope: &Scope<'_, '_>) -> bool {
    scope.graph.submitter.phase.get() != Phase::Submitting
}
