//! Sections: groups of tasks with a priority offset and a result of their own.
#![forbid(unsafe_code)]

use std::fmt;

use super::scope::Scope;
use crate::graph::handle::Data;
use crate::graph::section::{self, ClosedSection, Reach};
use crate::graph::state::Graph;
use crate::kernel::access::Mode;
use crate::support::error::Error;

impl<'s> Scope<'s, '_> {
    /// Groups the tasks that `submit` submits, and adds `priority` to theirs. There is no barrier.
    ///
    /// If one of them fails or panics, the scope goes on. The data that it writes are *spoiled*:
    /// tasks that use them, in the section or not, are skipped and spoil what they write.
    /// [`Section::wait`] gives the error. If no one asks for it, the scope returns it in the end.
    ///
    /// ```
    /// let rt = neardag::Runtime::new()?;
    /// let mut x = -4.0_f64;
    /// let mut other = 0;
    /// rt.scope(|s| {
    ///     let x = s.lend(&mut x);
    ///     let attempt = s.section(10, || {
    ///         s.try_submit(x.write(), |x| if *x < 0.0 { Err("negative") } else { Ok(()) });
    ///         s.submit(x.write(), |x| *x = x.sqrt());
    ///     });
    ///     s.submit(s.lend(&mut other).write(), |other| *other = 1);
    ///     if attempt.wait().is_err() {
    ///         s.recover(x);
    ///         s.submit(x.write(), |x| *x = x.abs().sqrt());
    ///     }
    /// })?;
    /// assert_eq!((x, other), (2.0, 1));
    /// # Ok::<(), neardag::Error>(())
    /// ```
    #[track_caller]
    pub fn section(&'s self, priority: i64, submit: impl FnOnce()) -> Section<'s> {
        Section {
            graph: self.graph,
            closed: section::run(self.graph, priority, Reach::Own, submit),
        }
    }

    /// Declares `data` fit to use again, whatever a failed task left in it.
    ///
    /// Once [`Section::wait`] has reported a failure, a new task outside any section that uses
    /// the spoiled data without this fails the scope, so that it is not skipped unnoticed.
    #[track_caller]
    pub fn recover<T: ?Sized>(&'s self, data: Data<'s, T>) {
        section::recover(self.graph, data.used(Mode::Write));
    }
}

/// A group of submitted tasks; see [`Scope::section`].
pub struct Section<'s> {
    graph: &'s Graph,
    closed: ClosedSection,
}

impl Section<'_> {
    /// Whether all the section's tasks have finished or been skipped.
    pub fn is_finished(&self) -> bool {
        section::is_finished(&self.closed)
    }

    /// Waits for the section's tasks, and for no others than they depend on.
    ///
    /// # Errors
    /// The first failure among its tasks, or that which spoiled their data; the scope then no
    /// longer reports it. Or the scope's own failure.
    #[track_caller]
    pub fn wait(self) -> Result<(), Error> {
        section::wait(self.graph, self.closed)
    }
}

impl fmt::Debug for Section<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Section").field("finished", &self.is_finished()).finish()
    }
}
