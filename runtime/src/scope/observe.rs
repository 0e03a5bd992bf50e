//! The submitter's two ways of reading a datum.

use std::fmt;
use std::panic::Location;
use std::sync::{Arc, Mutex};

use super::Scope;
use super::graph::Graph;
use super::wait::Until;
use crate::data::family::{self, Slots};
use crate::data::slot::{Mode, Use};
use crate::support::sanitizer;
use crate::sync::lock;
use crate::task::block::{Spec, TaskRef, flag};
use crate::worker::sanitized;
use crate::{Data, Error};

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
        let graph = self.graph;
        graph.enter(Location::caller())?;
        let leaves = graph.ready_to_read(data.used(Mode::Read), &Spec::of_call("inspect"))?;
        for &leaf in &leaves {
            graph.recall(leaf, Mode::Read);
            graph.set_commuting(leaf, false, true);
            leaf.ledger
                .history
                .writer()
                .map_or(Ok(()), |task| graph.wait(Until::Finished(task)))?;
            sanitized::follow_writers(leaf);
        }
        graph.shared.failures.check_data(&leaves)?;

        struct Inspection<'a>(&'a Graph);
        impl Drop for Inspection<'_> {
            fn drop(&mut self) {
                self.0.inspected.borrow_mut().pop();
                self.0.restrictions.update(|count| count - 1);
            }
        }
        graph.inspected.borrow_mut().push(data.slot());
        graph.restrictions.update(|count| count + 1);
        let _inspection = Inspection(graph);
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
        let graph = self.graph;
        let spec = Spec::of_call("fetch");
        let copy = Arc::new(Mutex::new(None));
        let admitted = graph.admit(spec.location);
        let task = match admitted.and_then(|()| graph.ready_to_read(data.used(Mode::Read), &spec)) {
            Ok(leaves) => {
                let uses: Vec<_> = leaves.iter().map(|&leaf| Use::of(leaf, Mode::Read)).collect();
                let (shared, copy) = (graph.shared, Arc::clone(&copy));
                let chore = move || {
                    // SAFETY: D3; this task reads the datum, and nothing has spoiled it.
                    let read = |()| unsafe { &*data.slot().pointer::<T>() }.to_owned();
                    *lock(&copy) = Some(shared.failures.check_data(&leaves).map(read));
                    sanitizer::release(Arc::as_ptr(&copy).addr());
                };
                // SAFETY: T3; `T` outlives `'s`.
                Ok(unsafe { graph.borrowing_chore("fetch", flag::ALWAYS, uses.into_iter(), chore) })
            }
            Err(error) => Err(error),
        };
        Ticket { graph, task, copy }
    }
}

impl Graph {
    /// Prepares a datum for the submitter to read, and gives its leaves.
    fn ready_to_read(&self, used: Use, spec: &Spec<'_>) -> Result<Slots, Error> {
        self.shared.failures.check()?;
        let checked = self.check_not_recorded(used, spec);
        checked
            .and_then(|()| self.prepare(&[used], spec))
            .inspect_err(|error| self.fail(error.clone()))?;
        Ok(family::leaves(used.slot))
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
    ///
    /// Do not spin on this: tasks need not start until their submitter waits.
    pub fn is_ready(&self) -> bool {
        self.task.as_ref().map_or(true, |task| task.is_finished())
    }

    /// Waits for the copy.
    ///
    /// # Errors
    /// If the scope failed first, or a section's failure had spoiled the datum.
    #[track_caller]
    pub fn wait(self) -> Result<T, Error> {
        self.graph.enter(Location::caller())?;
        self.graph.wait(Until::Finished(self.task?))?;
        sanitizer::acquire(Arc::as_ptr(&self.copy).addr());
        let copy = lock(&self.copy).take();
        copy.unwrap_or_else(|| {
            Err(self.graph.shared.failures.check().expect_err("copying panicked"))
        })
    }
}

impl<T> fmt::Debug for Ticket<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ticket").field("ready", &self.is_ready()).finish()
    }
}
