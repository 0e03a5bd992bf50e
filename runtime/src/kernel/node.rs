//! A task as a vertex of the graph: the first cache line of its block, which is all that linking needs.
//!
//! The invariants T1 and T4 of `task` cover it.

use std::cell::Cell;
use std::fmt;

use super::protocol::edges::{Edges, SpareChunks};
use crate::support::arena::Stable;

pub(crate) type NodePtr = Stable<Node>;

#[repr(C)]
pub(crate) struct Node {
    pub(crate) edges: Edges<Node>,
    /// Tells this task from the block's earlier and later ones.
    pub(crate) serial: Cell<u64>,
    /// The next block in a list of finished or free ones.
    pub(crate) next: Cell<Option<NodePtr>>,
}

// SAFETY: T1.
unsafe impl Sync for Node {}

impl Node {
    /// Only `Task::new` may call this (T4).
    pub(super) fn new() -> Self {
        Self { edges: Edges::new(), serial: Cell::new(0), next: Cell::new(None) }
    }

    /// Makes `successor` wait for this task, and returns how many edges that took: one or none.
    #[inline(always)]
    pub(crate) fn precede(&self, successor: NodePtr, spare: &SpareChunks<Node>) -> u32 {
        self.edges.add(successor.as_ptr(), spare).into()
    }
}

/// The submitter's memory of a task, which stays meaningful after the task's block is reused.
#[derive(Clone, Copy)]
pub(crate) struct TaskRef {
    node: NodePtr,
    serial: u64,
}

impl TaskRef {
    #[inline]
    pub(crate) fn new(node: NodePtr) -> Self {
        Self { node, serial: node.serial.get() }
    }

    /// The task numbered `serial`, which `node` holds or once held.
    #[inline]
    pub(super) fn in_block(node: NodePtr, serial: u64) -> Self {
        Self { node, serial }
    }

    /// The task, unless it finished so long ago that its block has been reused.
    #[inline]
    pub(crate) fn get(self) -> Option<NodePtr> {
        (self.node.serial.get() == self.serial).then_some(self.node)
    }

    pub(crate) fn serial(self) -> u64 {
        self.serial
    }

    #[inline]
    pub(crate) fn is_finished(self) -> bool {
        self.get().is_none_or(|node| node.edges.is_closed())
    }

    /// As [`Node::precede`], for a task that may be long gone.
    #[inline(always)]
    pub(crate) fn precede(self, successor: NodePtr, spare: &SpareChunks<Node>) -> u32 {
        self.get().map_or(0, |node| node.precede(successor, spare))
    }
}

impl fmt::Debug for TaskRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "task {}", self.serial)
    }
}

/// A task with no body, which finishes when its predecessors have. While it is *open* it is still
/// collecting them, and is outside the window.
#[derive(Clone, Copy)]
pub(crate) struct OpenGate {
    pub(crate) node: NodePtr,
    /// How many edges lead to the gate so far.
    pub(crate) edges: u32,
}
