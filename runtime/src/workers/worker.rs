//! A worker: the right to compute, with its queue. A pool thread has it, or a scope's opener.
//!
//! W1. `CURRENT` is null, or points to the worker that this thread is serving as.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::ops::Range;

use neardag_schedulers::Queue;
use neardag_topology::WorkerId;

use super::look_timer::LookTimer;
use super::nested::Forks;
use super::team::Team;
use crate::kernel::ancestry::Ancestry;
use crate::kernel::context::ExecutionContext;
use crate::kernel::node::NodePtr;
use crate::kernel::observer::ThreadObservers;
use crate::kernel::scope_state::ScopeState;
use crate::kernel::token::Token;
use crate::memory::buffer::Buffer;
use crate::support::arena::Stable;
use crate::support::error::{describe, never_unwind};
use crate::support::float_mode::FloatMode;

thread_local! {
    static CURRENT: Cell<*const Worker> = const { Cell::new(std::ptr::null()) };
}

bitflags::bitflags! {
    /// Who wants to hear of each task that the worker runs.
    #[derive(Clone, Copy)]
    pub(super) struct Listeners: u32 {
        /// The policy wants each task's duration.
        const POLICY = 1;
        const OBSERVERS = 2;
    }
}

#[repr(align(128))]
pub(crate) struct Worker {
    pub(crate) id: WorkerId,
    /// The worker of the crew near which this one's tasks are queued. Only a spare worker's is not itself.
    pub(crate) near: WorkerId,
    /// The worker's row, for the observers.
    pub(crate) row: WorkerId,
    pub(crate) team: Stable<Team>,
    pub(super) queue: RefCell<Box<dyn Queue<Token>>>,
    pub(super) listeners: Listeners,
    pub(super) observers: ThreadObservers,
    pub(crate) context: ExecutionContext,
    pub(super) frame: WorkerContext,
    pub(super) batch: Batch,
    pub(super) looks: LookTimer,
    #[expect(clippy::vec_box, reason = "thieves point to a deque that is in use")]
    pub(super) spare_forks: RefCell<Vec<Box<Forks>>>,
    /// The scratch memory that no body is using.
    pub(crate) scratch: RefCell<Vec<Buffer<u8>>>,
}

/// The numbers that a worker goes by. They differ only for a spare worker.
#[derive(Clone, Copy)]
pub(crate) struct Placing {
    pub(crate) id: WorkerId,
    /// See [`Worker::near`].
    pub(crate) near: WorkerId,
    /// The worker's row, for the observers.
    pub(crate) row: WorkerId,
}

/// What the worker is in the middle of. Helping with other work sets the frame aside.
#[derive(Default)]
pub(super) struct WorkerContext {
    /// The scope for which the thread has been readied. Returning the batch clears this, since the scope
    /// may then end, and its state serve another; a chain that goes on does not set it again.
    pub(super) scope: Cell<Option<Stable<ScopeState>>>,
    pub(super) ancestry: Cell<Option<Stable<Ancestry>>>,
    /// The deque of the running job's joins, while that job is in one.
    pub(super) forks: Cell<*const Forks>,
}

// SAFETY: J3, so `forks` is null except while a thread serves as the worker; the rest is `Send`.
unsafe impl Send for WorkerContext {}

/// Finished blocks of the frame's scope, chained through `next` from the newest to the oldest.
#[derive(Default)]
pub(super) struct Batch {
    pub(super) newest: Cell<Option<NodePtr>>,
    pub(super) oldest: Cell<Option<NodePtr>>,
    pub(super) count: Cell<u32>,
}

impl Worker {
    pub(crate) fn new(
        id: WorkerId,
        team: Stable<Team>,
        queue: Box<dyn Queue<Token>>,
        policy_wants_durations: bool,
    ) -> Self {
        Self::placed(Placing { id, near: id, row: id }, team, queue, policy_wants_durations)
    }

    pub(super) fn placed(
        Placing { id, near, row }: Placing,
        team: Stable<Team>,
        queue: Box<dyn Queue<Token>>,
        policy_wants_durations: bool,
    ) -> Self {
        let observers = ThreadObservers::new(&team.observers, row);
        let mut listeners = Listeners::empty();
        listeners.set(Listeners::POLICY, policy_wants_durations);
        listeners.set(Listeners::OBSERVERS, !observers.is_empty());
        Self {
            id,
            near,
            row,
            team,
            queue: RefCell::new(queue),
            listeners,
            observers,
            context: team.context(id, team.machine.crew.zone(near)),
            frame: WorkerContext::default(),
            batch: Batch::default(),
            looks: LookTimer::new(team.size()),
            spare_forks: RefCell::default(),
            scratch: RefCell::default(),
        }
    }

    /// Calls `code` with the worker of `team` that this thread is serving as, if any.
    #[inline]
    pub(crate) fn with_current<R>(team: &Team, code: impl FnOnce(Option<&Self>) -> R) -> R {
        Self::with_any(|worker| code(worker.filter(|own| std::ptr::eq(own.team.as_ptr(), team))))
    }

    #[inline]
    pub(crate) fn with_any<R>(code: impl FnOnce(Option<&Self>) -> R) -> R {
        // SAFETY: W1; `code` returns before this thread stops serving.
        code(unsafe { CURRENT.get().as_ref() })
    }

    /// Serves as this worker during `code`, which must not unwind.
    #[inline(always)]
    pub(super) fn as_current(&self, code: impl FnOnce()) {
        let outer = CURRENT.replace(self);
        never_unwind(code);
        CURRENT.set(outer);
    }

    /// What the running code descends from.
    #[inline]
    pub(crate) fn ancestry(&self) -> Option<Stable<Ancestry>> {
        self.frame.ancestry.get()
    }

    /// Runs other work, under `ancestry`, in the middle of whatever the worker is doing.
    pub(super) fn aside(&self, ancestry: Option<Stable<Ancestry>>, code: impl FnOnce()) {
        self.return_batch();
        let outer_ancestry = self.frame.ancestry.replace(ancestry);
        let outer_forks = self.frame.forks.take();
        let outer_task = self.context.counters.running();
        let outer_mode = FloatMode::current();
        never_unwind(code);
        self.return_batch();
        self.frame.ancestry.set(outer_ancestry);
        self.frame.forks.set(outer_forks);
        self.context.counters.set_running(outer_task);
        outer_mode.apply();
    }

    /// Whether the finished blocks that the worker has yet to return are those of `scope`.
    #[inline]
    pub(super) fn holds_blocks_of(&self, scope: Stable<ScopeState>) -> bool {
        self.batch.newest.get().is_some_and(|node| node.as_task().scope == scope)
    }

    /// Gives the finished blocks back to their submitter.
    #[inline(never)]
    pub(super) fn return_batch(&self) {
        if let Some(waiting) = self.return_batch_quietly() {
            waiting.wake();
        }
    }

    /// As [`return_batch`](Self::return_batch), but returns the scope whose submitter is to be woken.
    #[inline]
    pub(super) fn return_batch_quietly(&self) -> Option<Stable<ScopeState>> {
        self.frame.scope.set(None);
        let (newest, oldest) = self.batch.newest.take().zip(self.batch.oldest.get())?;
        let scope = newest.as_task().scope;
        // SAFETY: T1; the worker has finished the tasks of its batch.
        unsafe { scope.give_back(newest, oldest, self.batch.count.take().into()) }.then_some(scope)
    }
}

/// Runs `code`, on the stack whose guard has these addresses, so that an overflow is explained.
#[inline]
pub(crate) fn watch_stack(team: &Team, guard: Range<usize>, code: impl FnOnce()) {
    let explain = |out: &mut dyn fmt::Write| {
        out.write_str("neardag: ")?;
        describe_running_task(out)?;
        write!(
            out,
            " has overflowed its stack of {} bytes; raise the option stack_size, or NEARDAG_STACK_SIZE",
            team.stack.bytes
        )
    };
    team.watch_stack(guard, &explain, code);
}

/// Names the task that this thread is in. It neither allocates nor locks.
fn describe_running_task(out: &mut dyn fmt::Write) -> fmt::Result {
    let running = Worker::with_any(|worker| Some(worker?.context.counters.running()));
    // SAFETY: T1; this thread owns the task whose body it is in.
    match running.and_then(|node| unsafe { Stable::from_ptr(node) }).map(NodePtr::as_task) {
        Some(task) => describe(out, task.name(), false, task.location()),
        None => out.write_str("a task"),
    }
}
