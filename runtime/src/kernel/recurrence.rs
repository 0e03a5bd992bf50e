//! A task that runs once per iteration, in one block.
//!
//! After each run but the last, the task rearms its own count and releases its fixed successors, of this
//! iteration and the next. After the last it releases only the former, and finishes like any task.
//!
//! One counter is enough because iterations cannot mix in it. Two tasks share an edge only if they
//! conflict, and conflicting tasks alternate strictly: X(i), Y(i), X(i+1), Y(i+1), each after the
//! one before through some path of edges. So every release meant for X(i+1) follows X(i)'s
//! rearming; and X(i+1) follows every successor of X(i), so it cannot start, or touch the block,
//! until X(i) has made its last release. `tests/loom` checks this.
//!
//! C1. A task with the flag `RECURRING` has a `Recurrence` for its job.

use std::any::Any;
use std::ops::Range;

use super::access::Use;
use super::context::ExecutionContext;
use super::job::Job;
use super::task::{Flags, Task, TaskPtr};
use crate::support::arena::Stable;
use crate::support::error::BoxError;
use crate::support::platform::prefetch_to_write;

/// A body that can run many times, with its accesses.
pub(crate) trait Repeatable: Send + Sync {
    /// # Safety
    /// The dependencies of this iteration must be met, and `context` must be where it runs.
    unsafe fn run(&self, context: &ExecutionContext, iteration: u64) -> Result<(), BoxError>;

    fn each_use(&self, visit: &mut dyn FnMut(Use));

    /// For a task that goes to an executor, what that executor has put there.
    fn for_executor(&self) -> Option<&dyn Any> {
        None
    }
}

/// As many as fill a block's room for a job.
const INLINE_SUCCESSORS: usize = 10;

#[repr(C)]
pub(crate) struct Recurrence<'s> {
    body: Stable<dyn Repeatable + 's>,
    iteration: u64,
    last_iteration: u64,
    predecessors: u32,
    successors_within: u32,
    successors: u32,
    inline: [TaskPtr; INLINE_SUCCESSORS],
}

impl<'s> Recurrence<'s> {
    /// The job for `task`, whose first `successors_within` successors are of the same iteration.
    #[inline]
    pub(crate) fn new(
        task: TaskPtr,
        body: Stable<dyn Repeatable + 's>,
        iterations: Range<u64>,
        successors: impl ExactSizeIterator<Item = TaskPtr>,
        successors_within: u32,
        predecessors: u32,
    ) -> Self {
        let count = successors.len();
        let mut inline = [task; INLINE_SUCCESSORS];
        if count <= INLINE_SUCCESSORS {
            inline.iter_mut().zip(successors).for_each(|(place, successor)| *place = successor);
        } else {
            let mut list = task.rare().successors.borrow_mut();
            list.clear();
            list.extend(successors);
        }
        let iteration = iterations.start;
        let last_iteration = iterations.end - 1;
        let successors = count as u32;
        Self {
            body,
            iteration,
            last_iteration,
            predecessors,
            successors_within,
            successors,
            inline,
        }
    }
}

impl Recurrence<'_> {
    pub(crate) fn iteration(&self) -> u64 {
        self.iteration
    }

    pub(crate) fn body(&self) -> &dyn Repeatable {
        &*self.body
    }

    pub(super) fn successor_count(&self) -> usize {
        self.successors as usize
    }
}

impl Job for Recurrence<'_> {
    unsafe fn run(&mut self, context: &ExecutionContext) -> Result<(), BoxError> {
        // SAFETY: V1, as the caller of `Job::run` promises.
        unsafe { self.body.run(context, self.iteration) }
    }

    fn each_use(&self, visit: &mut impl FnMut(Use)) {
        self.body.each_use(visit);
    }
}

/// One iteration of a recurring task, owned by the worker or the executor that runs it.
pub(crate) struct Iteration {
    task: TaskPtr,
    job: *mut Recurrence<'static>,
}

impl Iteration {
    /// # Safety
    /// The caller must own the task (T1), which must be ready and have the flag `RECURRING`.
    #[inline(always)]
    pub(crate) unsafe fn of(task: TaskPtr) -> Self {
        debug_assert!(task.has(Flags::RECURRING));
        // SAFETY: C1.
        Self { task, job: unsafe { task.job() } }
    }

    #[inline]
    fn successors(&self) -> *const TaskPtr {
        // SAFETY: T1 and C1.
        unsafe {
            if (*self.job).successors as usize <= INLINE_SUCCESSORS {
                (&raw const (*self.job).inline).cast()
            } else {
                (*self.task.rare().successors.as_ptr()).as_ptr()
            }
        }
    }

    /// Runs the body.
    #[inline]
    pub(crate) fn run(&mut self, context: &ExecutionContext) -> Result<(), BoxError> {
        // SAFETY: T1 and C1; the task is ready, and `&mut self` keeps its views to one set.
        unsafe {
            let job = &*self.job;
            // Entries beyond the last successor name the task itself, so no count is needed.
            job.inline[..4].iter().for_each(|successor| prefetch_to_write(successor.as_ptr()));
            job.body.run(context, job.iteration)
        }
    }

    /// Calls `release` with each successor. Returns the task if that was its last iteration, so
    /// that it is now to be finished; otherwise it belongs to whoever next finds it ready.
    #[inline(always)]
    pub(crate) fn end(self, mut release: impl FnMut(TaskPtr)) -> Option<TaskPtr> {
        // SAFETY: T1 and C1; this borrow ends before the first release.
        let job = unsafe { &mut *self.job };
        let last = job.iteration == job.last_iteration;
        let count = if last { job.successors_within } else { job.successors };
        if !last {
            job.iteration += 1;
            self.task.node.edges.rearm(job.predecessors);
        }
        let successors = self.successors();
        for index in 0..count as usize {
            // SAFETY: C1; and no one else touches the block until the last release, as the module's header argues.
            release(unsafe { successors.add(index).read() });
        }
        last.then_some(self.task)
    }
}

/// The job of a task that recurs.
///
/// # Safety
/// The caller must own the task (T1), whose job must still be there (T2).
#[inline]
pub(crate) unsafe fn of(task: &Task) -> Option<&Recurrence<'_>> {
    // SAFETY: C1, and the caller's promise.
    task.has(Flags::RECURRING).then(|| unsafe { &*task.job() })
}
