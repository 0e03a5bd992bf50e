//! A task that runs once per iteration of a replay, in one block.
//!
//! After each run but the last, it rearms its own count and releases its fixed successors, of this
//! iteration and the next. After the last it releases only the former, and finishes like any task.
//!
//! One counter is enough because iterations cannot mix in it. Two tasks share an edge only if they
//! conflict, and conflicting tasks alternate strictly: X(i), Y(i), X(i+1), Y(i+1), each after the
//! one before through some path of edges. So every release meant for X(i+1) follows X(i)'s
//! rearming; and X(i+1) follows every successor of X(i), so it cannot start, or touch the block,
//! until X(i) has made its last release. `tests/loom.rs` checks this.
//!
//! C1. A task with the flag `RECURRING` has a `Recurrence` for its job.

use std::ops::Range;

use crate::arena::Stable;
use crate::data::slot::Use;
use crate::error::BoxError;
use crate::numa::site::Site;
use crate::platform::prefetch_to_write;
use crate::task::block::{Job, TaskPtr, flag};
use crate::task::token::Token;

/// A recorded body with its accesses.
pub(crate) trait Repeatable: Send + Sync {
    /// # Safety
    /// The dependencies of this iteration must be met, and `site` must be where it runs.
    unsafe fn run(&self, site: &Site, iteration: u64) -> Result<(), BoxError>;

    fn each_use(&self, visit: &mut dyn FnMut(Use));
}

/// As many as fill the payload.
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
    pub(super) fn new(
        task: TaskPtr,
        body: Stable<dyn Repeatable + 's>,
        iterations: Range<u64>,
        successors: impl ExactSizeIterator<Item = TaskPtr>,
        successors_within: u32,
        predecessors: u32,
    ) -> Self {
        let (count, mut inline) = (successors.len(), [task; INLINE_SUCCESSORS]);
        if count <= INLINE_SUCCESSORS {
            inline.iter_mut().zip(successors).for_each(|(place, successor)| *place = successor);
        } else {
            let mut list = task.rare().successors.borrow_mut();
            list.clear();
            list.extend(successors);
        }
        let (iteration, last_iteration) = (iterations.start, iterations.end - 1);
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

impl Job for Recurrence<'_> {
    unsafe fn run(self, site: &Site) -> Result<(), BoxError> {
        // SAFETY: the caller's promise.
        unsafe { self.body.run(site, self.iteration) }
    }

    fn each_use(&self, visit: &mut impl FnMut(Use)) {
        self.body.each_use(visit);
    }
}

/// One iteration of a recurring task, owned by the worker that runs it.
pub(crate) struct Iteration {
    task: TaskPtr,
    job: *mut Recurrence<'static>,
}

impl Iteration {
    /// Takes over the token's task if it recurs, and otherwise gives the token back.
    #[inline]
    pub(crate) fn of(token: Token) -> Result<Self, Token> {
        let task = token.task();
        if task.has(flag::RECURRING) {
            // SAFETY: C1.
            Ok(Self { task, job: unsafe { task.job() } })
        } else {
            Err(token)
        }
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
    pub(crate) fn run(&mut self, site: &Site) -> Result<(), BoxError> {
        // SAFETY: T1 and C1; the task is ready, and `&mut self` keeps its views to one set.
        unsafe {
            let job = &*self.job;
            // Entries beyond the last successor name the task itself, so no count is needed.
            job.inline[..4].iter().for_each(|successor| prefetch_to_write(successor.as_ptr()));
            job.body.run(site, job.iteration)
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
            self.task.edges.rearm(job.predecessors);
        }
        let successors = self.successors();
        for index in 0..count as usize {
            // SAFETY: no one else touches the block until the last release, as argued above.
            release(unsafe { successors.add(index).read() });
        }
        last.then_some(self.task)
    }
}

/// Reads from the job of the token's task, or gives zero if it does not recur.
#[inline]
fn ask<R: Default>(token: &Token, read: impl FnOnce(&Recurrence<'_>) -> R) -> R {
    let task = token.task();
    // SAFETY: T1 and C1.
    if task.has(flag::RECURRING) { read(unsafe { &*task.job() }) } else { R::default() }
}

/// How many fixed successors the token's task has.
pub(crate) fn fixed_successors(token: &Token) -> usize {
    ask(token, |job| job.successors as usize)
}

/// Which iteration of the token's task is ready.
#[inline]
pub(crate) fn iteration(token: &Token) -> u64 {
    ask(token, |job| job.iteration)
}
