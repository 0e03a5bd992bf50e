//! Sections: groups of tasks with a priority offset and a result of their own.
#![forbid(unsafe_code)]

use std::cell::Cell;
use std::fmt;
use std::panic::Location;
use std::sync::Arc;

use super::Scope;
use super::failure::SectionState;
use super::graph::{Gather, Graph};
use super::wait::Until;
use crate::data::family;
use crate::data::slot::{Mode, Use};
use crate::task::block::{Spec, TaskPtr, TaskRef, flag};
use crate::{Data, Error};

pub(crate) struct OpenSection {
    state: Arc<SectionState>,
    /// With those of the sections around it.
    offset: i64,
    /// Tells it from the scope's other sections; never zero.
    number: u64,
    tasks: Cell<Option<Gather>>,
}

impl<'s> Scope<'s, '_> {
    /// Groups the tasks that `submit` submits, and adds `priority` to theirs. There is no barrier.
    ///
    /// If one of them fails or panics, the scope goes on. The data that it writes are *spoiled*:
    /// tasks that use them, in the section or not, are skipped and spoil what they write.
    /// [`Section::wait`] gives the error. If no one asks for it, the scope returns it in the end.
    ///
    /// ```
    /// let rt = neardag::Runtime::new()?;
    /// let (mut x, mut other) = (-4.0_f64, 0);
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
        struct Leave<'a>(&'a Graph, &'a mut Option<TaskRef>);
        impl Drop for Leave<'_> {
            fn drop(&mut self) {
                let section = self.0.sections.borrow_mut().pop();
                *self.1 = section.and_then(|s| s.tasks.get()).and_then(|all| self.0.close(all));
                self.0.restrictions.update(|count| count - 1);
            }
        }
        let graph = self.graph;
        graph.succeeded(graph.check_not_recording(&Spec::of_call("section")));
        let outer = graph.sections.borrow().last().map(|outer| Arc::clone(&outer.state));
        let (state, offset) = (SectionState::inside(outer), graph.offset(priority));
        let open = OpenSection {
            state: Arc::clone(&state),
            offset,
            number: graph.new_stamp(),
            tasks: Cell::new(None),
        };
        graph.sections.borrow_mut().push(open);
        graph.restrictions.update(|count| count + 1);
        let mut last = None;
        let leave = Leave(graph, &mut last);
        submit();
        drop(leave);
        Section { graph, state, last }
    }

    /// Declares `data` fit to use again, whatever a failed task left in it.
    ///
    /// Once [`Section::wait`] has reported a failure, a new task outside any section that uses
    /// the spoiled data without this fails the scope, so that it is not skipped unnoticed.
    #[track_caller]
    pub fn recover<T: ?Sized>(&'s self, data: Data<'s, T>) {
        let graph = self.graph;
        if graph.succeeded(graph.check_not_recording(&Spec::of_call("recover")))
            && graph.succeeded(graph.ready_to_restructure(data.used(Mode::Write), "recover"))
        {
            graph.reset_reductions(data.slot());
            let leaves = family::leaves(data.slot());
            let writes: Vec<_> = leaves.iter().map(|&leaf| Use::of(leaf, Mode::Write)).collect();
            graph.chore("recover", flag::ALWAYS, writes.into_iter(), move || {
                leaves.iter().for_each(|leaf| leaf.set_spoiled_by(None));
            });
        }
    }
}

impl Graph {
    /// `priority` with the open sections' offsets.
    pub(crate) fn offset(&self, priority: i64) -> i64 {
        priority.saturating_add(self.sections.borrow().last().map_or(0, |section| section.offset))
    }

    /// The number of the innermost open section, or zero.
    pub(super) fn section_number(&self) -> u64 {
        self.sections.borrow().last().map_or(0, |section| section.number)
    }

    /// Counts `task` in every open section, and returns the innermost.
    pub(crate) fn enrol(&self, task: TaskPtr) -> Option<Arc<SectionState>> {
        let sections = self.sections.borrow();
        sections.iter().for_each(|section| self.gather(&section.tasks, task));
        sections.last().map(|section| Arc::clone(&section.state))
    }
}

/// A group of submitted tasks; see [`Scope::section`].
pub struct Section<'s> {
    graph: &'s Graph,
    state: Arc<SectionState>,
    /// Finishes after all the section's tasks.
    last: Option<TaskRef>,
}

impl Section<'_> {
    /// Whether all the section's tasks have finished or been skipped.
    ///
    /// Do not spin on this: tasks need not start until their submitter waits.
    pub fn is_finished(&self) -> bool {
        self.last.is_none_or(TaskRef::is_finished)
    }

    /// Waits for the section's tasks, and for no others than they depend on.
    ///
    /// # Errors
    /// The first failure among its tasks, or that which spoiled their data; the scope then no
    /// longer reports it. Or the scope's own failure.
    #[track_caller]
    pub fn wait(self) -> Result<(), Error> {
        self.graph.enter(Location::caller())?;
        self.last.map_or(Ok(()), |last| self.graph.wait(Until::Finished(last)))?;
        let failures = &self.graph.shared.failures;
        failures.check().and_then(|()| failures.handle(&self.state, self.graph.pool.serial()))
    }
}

impl fmt::Debug for Section<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Section").field("finished", &self.is_finished()).finish()
    }
}
