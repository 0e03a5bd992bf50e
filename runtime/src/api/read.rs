//! The submitter's two ways of reading a datum.

use std::fmt;
use std::sync::{Arc, Mutex};

use super::scope::Scope;
use crate::graph::handle::Data;
use crate::graph::read;
use crate::graph::state::Graph;
use crate::graph::wait::{self, Until};
use crate::kernel::access::Mode;
use crate::kernel::node::TaskRef;
use crate::support::error::Error;
use crate::support::sanitizer;
use crate::support::source_line::SourceLine;
use crate::support::sync::lock;

impl<'s> Scope<'s, '_> {
    /// Waits for the tasks so far that write `data`, and calls `look` with its value.
    ///
    /// Other tasks go on. `look` may submit more, but one that writes `data` fails the scope.
    ///
    /// ```
    /// let rt = neardag::Runtime::new()?;
    /// let mut error = 1.0;
    /// let steps = rt.scope(|s| {
    ///     let error = s.lend(&mut error);
    ///     let mut steps = 0;
    ///     while s.inspect(error, |error| *error > 0.1)? {
    ///         s.submit(error.write(), |error| *error /= 2.0);
    ///         steps += 1;
    ///     }
    ///     Ok::<_, neardag::Error>(steps)
    /// })??;
    /// assert_eq!(steps, 4);
    /// # Ok::<(), neardag::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the scope has failed, or a section's failure has spoiled the datum.
    #[track_caller]
    pub fn inspect<T: ?Sized, R>(
        &'s self,
        data: Data<'s, T>,
        look: impl FnOnce(&T) -> R,
    ) -> Result<R, Error> {
        let _inspection = read::inspect(self.graph, data.used(Mode::Read))?;
        // SAFETY: D3. Every writer has finished, and no new one is accepted until `look` returns.
        // Only a `Sync` value can have readers on other threads.
        Ok(look(unsafe { &*data.slot().pointer() }))
    }

    /// Submits a task that copies the current version of `data`, and returns without waiting.
    ///
    /// ```
    /// let rt = neardag::Runtime::new()?;
    /// let mut x = [1, 2];
    /// let before = rt.scope(|s| {
    ///     let x = s.lend(&mut x[..]);
    ///     let ticket = s.fetch(x);
    ///     s.submit(x.write(), |x| x.fill(0));
    ///     ticket.wait()
    /// })??;
    /// assert_eq!((before, x), (vec![1, 2], [0, 0]));
    /// # Ok::<(), neardag::Error>(())
    /// ```
    #[track_caller]
    pub fn fetch<T>(&'s self, data: Data<'s, T>) -> Ticket<'s, T::Owned>
    where
        T: ?Sized + ToOwned<Owned: Send> + Sync + 's,
    {
        let copy = Arc::new(Mutex::new(None));
        let place = Arc::clone(&copy);
        let take = move |readable: Result<(), Error>| {
            // SAFETY: D3; this task reads the datum, and nothing has spoiled it.
            let to_owned = |()| unsafe { &*data.slot().pointer::<T>() }.to_owned();
            *lock(&place) = Some(readable.map(to_owned));
            sanitizer::release(Arc::as_ptr(&place).addr());
        };
        // SAFETY: T3; `T` outlives `'s`.
        let task = unsafe { read::fetch(self.graph, data.used(Mode::Read), take) };
        Ticket { graph: self.graph, task, copy }
    }
}

/// A copy of a datum that a task is going to make; see [`Scope::fetch`].
#[must_use = "the copy is made for nothing unless the ticket is redeemed"]
pub struct Ticket<'s, T> {
    graph: &'s Graph,
    task: Result<TaskRef, Error>,
    copy: Arc<Mutex<Option<Result<T, Error>>>>,
}

impl<T> Ticket<'_, T> {
    /// Whether [`wait`](Self::wait) would return at once.
    pub fn is_ready(&self) -> bool {
        self.task.as_ref().map_or(true, |task| task.is_finished())
    }

    /// Waits for the copy.
    ///
    /// # Errors
    /// If the scope failed first, or a section's failure had spoiled the datum.
    #[track_caller]
    pub fn wait(self) -> Result<T, Error> {
        let submitter = &self.graph.submitter;
        submitter.enter(SourceLine::caller())?;
        wait::until(submitter, Until::Finished(self.task?))?;
        sanitizer::acquire(Arc::as_ptr(&self.copy).addr());
        let copy = lock(&self.copy).take();
        copy.unwrap_or_else(|| {
            Err(submitter.scope().failures.check().expect_err("copying panicked"))
        })
    }
}

impl<T> fmt::Debug for Ticket<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ticket").field("ready", &self.is_ready()).finish()
    }
}
