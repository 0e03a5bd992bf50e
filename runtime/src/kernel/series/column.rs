//! The columns of a series, and the way from one to its neighbour.

use std::ptr::NonNull;

use super::geometry::Position;
use crate::kernel::protocol::milestone::{Link, Milestone};
use crate::kernel::task::{Task, TaskPtr};
use crate::support::arena::Stable;

#[repr(C)]
pub(super) struct Column {
    pub(super) task: Task,
    pub(super) state: ColumnState,
}

/// One cache line, which the neighbours' workers read.
#[repr(align(64))]
pub(super) struct ColumnState {
    /// How many launches the column has run.
    pub(super) done: Milestone,
    pub(super) link: Link,
    pub(super) share: u16,
    pub(super) home: u16,
    pub(super) position: Position,
}

/// Each of these is made from the pointer to all of a series' columns, and so can reach the others.
pub(super) type ColumnPtr = Stable<Column>;

/// A column for each point, in the order of their indices.
pub(super) struct Columns(NonNull<[Column]>);

// SAFETY: SE3; and a column is `Send`.
unsafe impl Send for Columns {}
// SAFETY: SE3; and a column is `Sync`.
unsafe impl Sync for Columns {}

impl Columns {
    pub(super) fn new(columns: Box<[Column]>) -> Self {
        Self(NonNull::from(Box::leak(columns)))
    }

    /// # Safety
    /// There must be such a column.
    #[inline(always)]
    pub(super) unsafe fn get(&self, index: usize) -> ColumnPtr {
        debug_assert!(index < self.0.len());
        // SAFETY: the caller's promise; A1 by SE2.
        unsafe { Stable::from_ptr(self.0.cast::<Column>().add(index).as_ptr()).unwrap_unchecked() }
    }
}

impl Drop for Columns {
    fn drop(&mut self) {
        // SAFETY: SE3; the pointer came from a box.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

impl Stable<Column> {
    /// # Safety
    /// The series must have a column whose index is greater by `stride`.
    #[inline(always)]
    pub(super) unsafe fn beside(self, stride: isize) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self::from_ptr(self.as_ptr().offset(stride)).unwrap_unchecked() }
    }

    #[inline(always)]
    pub(super) fn as_task(self) -> TaskPtr {
        // SAFETY: SE3; a column starts with its task.
        unsafe { self.cast() }
    }
}
