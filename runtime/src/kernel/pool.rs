//! A submitter's supply of task blocks, and how it links a task into the graph.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

use super::access::{Mode, Use};
use super::history::{Linker, MemberPages};
use super::node::{Node, NodePtr, OpenGate, TaskRef};
use super::protocol::edges::SpareChunks;
use super::scope_state::ScopeState;
use super::spec::Spec;
use super::task::{Flags, Task, TaskPtr, prefetch_to_fill};
use super::token::Token;
use crate::support::arena::{Arena, Stable};
use crate::support::sync::lock;

pub(crate) struct Pool {
    pub(crate) scope: Stable<ScopeState>,
    blocks: Arena<Task>,
    block_count: Cell<usize>,
    free: Cell<Option<NodePtr>>,
    serial: Cell<u64>,
    chunks: SpareChunks<Node>,
    pages: MemberPages,
}

/// A task that the submitter is still linking, and so owns (T1).
pub(crate) struct Unsealed {
    pub(crate) task: TaskPtr,
    pub(crate) reference: TaskRef,
    /// How many edges lead to the task so far.
    pub(crate) edges: u32,
    /// What the task's accesses ask of its worker.
    pub(crate) flags: Flags,
}

impl Pool {
    pub(crate) fn new(scope: Stable<ScopeState>) -> Self {
        Self {
            scope,
            blocks: Arena::default(),
            block_count: Cell::new(0),
            free: Cell::new(None),
            serial: Cell::new(0),
            chunks: SpareChunks::default(),
            pages: MemberPages::default(),
        }
    }

    /// A block with no edges. This never waits: the window is kept elsewhere.
    #[inline(always)]
    pub(crate) fn take(&self) -> Unsealed {
        let node = self.free.get().unwrap_or_else(|| self.restock());
        let next = node.next.get();
        self.free.set(next);
        // Another core may have had the next block last; it can travel while this one is filled.
        prefetch_to_fill(next.map_or(std::ptr::null_mut(), Stable::as_ptr));
        let serial = self.serial.get() + 1;
        self.serial.set(serial);
        node.serial.set(serial);
        // SAFETY: T1; a free block is ours alone.
        unsafe { node.edges.reset(&self.chunks) };
        let reference = TaskRef::in_block(node, serial);
        Unsealed { task: node.as_task(), reference, edges: 0, flags: Flags::empty() }
    }

    #[cold]
    fn restock(&self) -> NodePtr {
        let mut listed = lock(&self.scope.blocks);
        // SAFETY: A1; workers return only nodes, as `Stable::as_ptr` gave them.
        let returned = unsafe { Stable::from_ptr(self.scope.returns.take()) };
        returned.unwrap_or_else(|| {
            let node = self.blocks.add(Task::new(self.scope)).as_node();
            self.block_count.update(|count| count + 1);
            listed.push(node);
            node
        })
    }

    /// Enters one access to an undivided datum in that datum's history. Every kind of access
    /// is linked here, except those of a replay, which links only its borders.
    #[inline(always)]
    pub(crate) fn link(&self, unsealed: &mut Unsealed, Use { slot, mode, .. }: Use) {
        let history = &slot.dependencies.history;
        let node = unsealed.task.as_node();
        // Where the mode is known only at run time, these tests are quicker than a `match`'s table of jumps.
        unsealed.edges += if matches!(mode, Mode::Read | Mode::Reduce) {
            history.read(unsealed.reference, node, self)
        } else if mode == Mode::Commute {
            unsealed.task.rare().commuted.borrow_mut().push(slot);
            unsealed.flags |= Flags::COMMUTES;
            history.commute(node, self)
        } else {
            history.write(node, self)
        };
    }

    /// A block that is linked for accesses to undivided data.
    #[inline(always)]
    pub(crate) fn take_linked(&self, leaves: &[Use]) -> Unsealed {
        let mut unsealed = self.take();
        for &leaf in leaves {
            self.link(&mut unsealed, leaf);
        }
        unsealed
    }

    /// Gives up a task, unless it is ready: then the token says that it is still the caller's.
    ///
    /// # Safety
    /// The task must have been filled.
    #[inline(always)]
    pub(crate) unsafe fn seal(&self, Unsealed { task, edges, .. }: Unsealed) -> Option<Token> {
        self.count_submitted();
        // SAFETY: T1, as we find the task ready; T2 is the caller's promise.
        task.node.edges.seal(edges).then(|| unsafe { Token::new(task) })
    }

    /// A task that finishes once all of `tasks` have; or `None` if they have already.
    pub(crate) fn gate_after(&self, tasks: &[TaskRef]) -> Option<TaskRef> {
        let mut gate = self.open_gate();
        for task in tasks {
            gate.edges += task.precede(gate.node, &self.chunks);
        }
        self.close_gate(gate)
    }

    /// The unfinished tasks that are newer than the one numbered `serial`. This visits every block.
    pub(crate) fn unfinished_after(&self, serial: u64) -> Vec<TaskRef> {
        let blocks = lock(&self.scope.blocks);
        let is_wanted = |node: &&NodePtr| {
            node.serial.get() > serial
                && !node.edges.is_closed()
                && !node.as_task().flags().contains(Flags::GATE | Flags::INTERNAL)
        };
        blocks.iter().filter(is_wanted).map(|&node| TaskRef::new(node)).collect()
    }

    /// Tasks sealed, by this scope and those that its state has served before.
    #[inline(always)]
    pub(crate) fn submitted(&self) -> u64 {
        self.scope.submitted.load(Relaxed)
    }

    #[inline(always)]
    fn count_submitted(&self) {
        self.scope.submitted.store(self.submitted() + 1, Relaxed);
    }

    /// The serial number of the newest task.
    pub(crate) fn serial(&self) -> u64 {
        self.serial.get()
    }

    /// How much the pool has allocated, in blocks; a page is half of one.
    pub(crate) fn size(&self) -> usize {
        self.block_count.get() + self.pages.len() / 2
    }

    /// Frees all that the pool has allocated. Every task must have been returned.
    pub(crate) fn shrink(&mut self) {
        debug_assert!(!self.scope.has_tasks());
        *lock(&self.scope.blocks) = Vec::new();
        self.scope.returns.take();
        *self = Self::new(self.scope);
    }
}

impl Linker for Pool {
    #[inline(always)]
    fn chunks(&self) -> &SpareChunks<Node> {
        &self.chunks
    }

    #[inline(always)]
    fn pages(&self) -> &MemberPages {
        &self.pages
    }

    fn open_gate(&self) -> OpenGate {
        let task = self.take().task;
        // SAFETY: T1, as the task is not sealed; it borrows nothing.
        unsafe { task.fill(Spec::named(""), Flags::GATE | Flags::INTERNAL, ()) };
        OpenGate { node: task.as_node(), edges: 0 }
    }

    fn close_gate(&self, OpenGate { node, edges }: OpenGate) -> Option<TaskRef> {
        let gate = TaskRef::new(node);
        if node.edges.seal(edges) {
            // Nothing follows an open gate, so no other thread has reason to touch its block.
            node.edges.close();
            node.next.set(self.free.replace(Some(node)));
            return None;
        }
        self.count_submitted();
        Some(gate)
    }
}
