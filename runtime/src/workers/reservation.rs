//! Lets an idle worker wait for one particular task, so that starting it costs one cache miss.
//!
//! In a narrow graph, the worker that finishes a step last makes all of the next step ready. Passing a
//! task to an idle worker through a queue then takes several cache misses in a row. So a worker that
//! has nothing to do reserves one successor of its last task, and watches that task's count.
//! `protocol::edges` has the argument.

use crate::kernel::node::NodePtr;
use crate::kernel::task::TaskPtr;
use crate::kernel::token::Token;
use crate::support::arena::Stable;

/// How many times the count is read between two searches for other work.
const POLLS_PER_SEARCH: u32 = 8;

/// A task that cannot start until this is [ended](Self::end).
#[must_use = "the task would never run"]
pub(super) struct Reservation(TaskPtr);

impl Reservation {
    /// Reserves a successor of `finished`, if two of them wait for just one more release. The worker
    /// that makes that release is then left the other.
    ///
    /// # Safety
    /// The caller must own `finished` (T1), so that its scope cannot end during the call.
    pub(super) unsafe fn among_successors(finished: NodePtr) -> Option<Self> {
        let edges = &finished.edges;
        // SAFETY: A1; each entry is a block of this scope. A block may hold a later task by now, which
        // is as good to reserve.
        let successors =
            edges.first_successors().filter_map(|entry| unsafe { Stable::from_ptr(entry) });
        let mut nearly_ready = successors.filter(|node| node.edges.awaits_last_release());
        let first = nearly_ready.next()?;
        nearly_ready.next()?;
        if !first.edges.reserve() {
            return None;
        }
        let task = first.as_task();
        task.prefetch_job();
        Some(Self(task))
    }

    /// Waits a moment, and returns whether the task is ready but for the reservation.
    #[inline]
    pub(super) fn poll(&self) -> bool {
        for _ in 0..POLLS_PER_SEARCH {
            if self.0.node.edges.is_only_reserved() {
                return true;
            }
            std::hint::spin_loop();
        }
        false
    }

    /// Lets the task start. If it is ready, it is the caller's.
    #[inline]
    pub(super) fn end(self) -> Option<Token> {
        // SAFETY: T1; we found the task ready, and so it has not run.
        self.0.node.edges.end_reservation().then(|| unsafe { Token::new(self.0) })
    }
}
