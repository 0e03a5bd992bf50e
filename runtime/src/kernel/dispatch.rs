//! The one place that decides where a ready task goes: to an executor, a nested scope's queue, a
//! zone's queue of bound tasks, or the policy.

use std::any::Any;
use std::sync::Arc;

use neardag_schedulers::{Inlet, Placed, WorkerId, ZoneId};
use smallvec::SmallVec;

use super::bound::{BoundQueues, steal_or_find_empty};
use super::executor::{Executor, Releaser};
use super::machine::Machine;
use super::protocol::sleep::Sleep;
use super::recurrence::Iteration;
use super::scope_state::ScopeState;
use super::task::{ExecutorId, Flags, TaskPtr, each_successor};
use super::token::Token;
use crate::support::registry::Registry;

pub(crate) struct Dispatcher {
    /// The policy's door for threads that are no workers.
    pub(crate) inlet: Arc<dyn Inlet<Token>>,
    pub(crate) bound: BoundQueues,
    executors: Registry<Arc<dyn Executor>>,
    sleep: Arc<Sleep>,
}

/// The executors that a worker has handed tasks to, and has yet to flush.
#[derive(Clone, Copy, Default)]
pub(crate) struct Unflushed(u64);

impl Unflushed {
    #[inline(always)]
    pub(crate) fn is_empty(self) -> bool {
        self.0 == 0
    }
}

impl Dispatcher {
    pub(crate) fn new(machine: &Machine, inlet: Arc<dyn Inlet<Token>>) -> Self {
        Self {
            inlet,
            bound: BoundQueues::new(&machine.crew),
            executors: Registry::default(),
            sleep: Arc::clone(&machine.sleep),
        }
    }

    /// Installs the executor that `make` gives for its own id.
    pub(crate) fn add_executor<E: Executor + 'static>(
        &self,
        make: impl FnOnce(ExecutorId) -> E,
    ) -> Arc<E> {
        let mut made = None;
        self.executors.add(|index| {
            assert!(index < u64::BITS as usize, "`Unflushed` has a bit for each executor");
            Arc::clone(made.insert(Arc::new(make(ExecutorId(index as u8))))) as Arc<dyn Executor>
        });
        made.expect("the registry has called `make`")
    }

    pub(crate) fn executors(&self) -> impl Iterator<Item = &dyn Executor> {
        self.executors.iter().map(|executor| &**executor)
    }

    /// The first executor of type `E`.
    pub(crate) fn find_executor<E: Executor>(&self) -> Option<&E> {
        self.executors().find_map(|executor| (executor as &dyn Any).downcast_ref())
    }

    /// Whether every executor but the one that asks is idle.
    pub(crate) fn are_others_idle(&self, ExecutorId(own): ExecutorId) -> bool {
        self.executors().zip(0_u8..).all(|(executor, index)| own == index || executor.is_idle())
    }

    fn executor(&self, ExecutorId(index): ExecutorId) -> &dyn Executor {
        self.executors().nth(index.into()).expect("ids come from `add_executor`")
    }

    /// Sends a ready task on from a thread that is no worker, and wakes whoever is to run it. `near`
    /// is the worker nearest to that thread.
    pub(crate) fn dispatch(&self, token: Token, from: Releaser, near: Option<WorkerId>) {
        if let Some(placed) = self.dispatch_quietly(token, from, near) {
            self.announce(placed);
        }
    }

    /// As [`dispatch`](Self::dispatch); but if the task is for the workers, the caller must
    /// [`announce`](Self::announce) the result. Tasks that go to one place can share an announcement.
    #[inline]
    pub(crate) fn dispatch_quietly(
        &self,
        token: Token,
        from: Releaser,
        near: Option<WorkerId>,
    ) -> Option<Placed> {
        debug_assert!(from != Releaser::Worker && !token.task().has(Flags::GATE));
        if let Some(executor) = token.task().executor() {
            self.executor(executor).accept(token, from);
            return None;
        }
        let worker = near.unwrap_or(WorkerId(0));
        Some(self.enqueue(token, from, worker, |token| self.inlet.push(token, near)))
    }

    /// Queues a task for the workers, and returns where to wake one.
    #[inline(always)]
    pub(crate) fn enqueue(
        &self,
        token: Token,
        from: Releaser,
        near: WorkerId,
        push_to_policy: impl FnOnce(Token) -> Placed,
    ) -> Placed {
        if token.task().scope.is_nested() {
            push_nested(token, from);
            Placed::near(near)
        } else if token.task().has(Flags::BOUND) {
            self.bound.push(token, &self.sleep)
        } else {
            push_to_policy(token)
        }
    }

    /// Gives a task that a worker has found ready to its executor.
    pub(crate) fn hand_over(&self, token: Token, unflushed: &mut Unflushed) {
        let executor = token.task().executor().expect("the task is external");
        unflushed.0 |= 1 << executor.0;
        self.executor(executor).accept(token, Releaser::Worker);
    }

    #[cold]
    pub(crate) fn flush(&self, Unflushed(bits): Unflushed, zone: ZoneId) {
        for (index, executor) in self.executors().enumerate() {
            if bits >> index & 1 != 0 {
                executor.flush(zone);
            }
        }
    }

    /// Makes sure that a worker will look for a task that has just been queued.
    #[inline(always)]
    pub(crate) fn announce(&self, Placed { near, confined, insistent, addressed, .. }: Placed) {
        if insistent {
            self.sleep.wake_neighbour(near.0);
        }
        if addressed {
            return self.sleep.notify_worker(near.0, confined);
        }
        if confined { self.sleep.notify_group(near.0) } else { self.sleep.notify(near.0) }
    }
}

#[inline(never)]
fn push_nested(token: Token, from: Releaser) {
    let is_expanded = token.task().scope.is_expansion();
    let scope = token.task().scope.root();
    scope.nested_ready.push(token.task().as_node());
    if (from != Releaser::Submitter || is_expanded) && scope.nap.needs_waking() {
        // A submitter that waits helps with its own scope's tasks.
        scope.wake();
    }
}

/// Takes a ready task of a nested scope.
pub(crate) fn steal_nested(scope: &ScopeState) -> Option<Token> {
    let node = steal_or_find_empty(|| scope.nested_ready.steal())?;
    // SAFETY: T1 and T2; `push_nested` gave a token up for this node.
    Some(unsafe { Token::new(node.as_task()) })
}

/// Finishes a task on a thread that is no worker, and gives `ready` each task that thereby becomes so.
///
/// # Safety
/// The caller must own the task (T1), whose job must be gone.
pub(crate) unsafe fn finish(task: TaskPtr, mut ready: impl FnMut(Token)) -> Finished {
    let mut unfinished = SmallVec::<[_; 4]>::from_elem(task, 1);
    let mut finished = SmallVec::new();
    while let Some(task) = unfinished.pop() {
        let closed = task.node.edges.close();
        each_successor(&closed, |successor| {
            if !successor.node.edges.release() {
                return;
            }
            if successor.has(Flags::GATE) {
                unfinished.push(successor);
            } else {
                // SAFETY: T1; we found the successor ready, and so it has not run.
                ready(unsafe { Token::new(successor) });
            }
        });
        finished.push(FinishedTask { task, is_watched: closed.is_watched() });
    }
    Finished(finished)
}

/// As [`finish`], for one iteration of a recurring task.
///
/// # Safety
/// The caller must own the task (T1), which must be ready and have the flag `RECURRING`.
#[inline]
pub(crate) unsafe fn finish_iteration(task: TaskPtr, mut ready: impl FnMut(Token)) {
    // SAFETY: the caller's promise. A fixed successor is never a gate, and is ours once we find it ready
    // (T1). A recurring job owns nothing, so it need not be dropped.
    unsafe {
        let ended = Iteration::of(task).end(|successor| {
            if successor.node.edges.release() {
                ready(Token::new(successor));
            }
        });
        if let Some(task) = ended {
            drop(finish(task, ready));
        }
    }
}

/// Blocks that go back to their submitter when this is dropped. Until then their scope cannot end.
pub(crate) struct Finished(SmallVec<[FinishedTask; 4]>);

struct FinishedTask {
    task: TaskPtr,
    /// Whether the submitter waits for this very task.
    is_watched: bool,
}

impl Drop for Finished {
    fn drop(&mut self) {
        for FinishedTask { task, is_watched } in self.0.drain(..) {
            let scope = task.scope;
            // SAFETY: T1; we have finished the task.
            let is_awaited = unsafe { scope.give_back(task.as_node(), task.as_node(), 1) };
            if is_awaited || is_watched {
                scope.wake();
            }
        }
    }
}
