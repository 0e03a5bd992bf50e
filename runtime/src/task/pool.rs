//! A submitter's supply of task blocks, and of the pieces that link them.

use std::cell::Cell;

use super::block::{Task, TaskPtr};
use crate::arena::{Arena, Stable};
use crate::data::history::Pages;
use crate::protocol::edges::SpareChunks;
use crate::scope::shared::Shared;

#[derive(Default)]
pub(crate) struct Pool {
    blocks: Arena<Task>,
    free: Cell<Option<TaskPtr>>,
    serial: Cell<u64>,
    pub(crate) chunks: SpareChunks<Task>,
    pub(crate) pages: Pages,
}

impl Pool {
    /// A block that the caller owns, with no edges. It never waits: the window is kept elsewhere.
    #[inline(always)]
    pub(crate) fn take(&self, scope: Stable<Shared>) -> TaskPtr {
        let task = self.free.get().unwrap_or_else(|| self.restock(scope));
        self.free.set(task.next.get());
        // Another core may have had the next block last; it can travel while this one is filled.
        task.next.get().inspect(|next| next.prefetch_to_fill());
        self.serial.set(self.serial.get() + 1);
        task.serial.set(self.serial.get());
        // SAFETY: T1; a free block is ours alone.
        unsafe { task.edges.reset(&self.chunks) };
        task
    }

    /// Takes back a block that no other thread has reason to touch.
    pub(crate) fn put_back(&self, task: TaskPtr) {
        task.next.set(self.free.replace(Some(task)));
    }

    /// The serial number of the newest task.
    pub(crate) fn serial(&self) -> u64 {
        self.serial.get()
    }

    /// How much it has allocated, in blocks; a page is half of one.
    pub(crate) fn size(&self) -> usize {
        self.blocks.len() + self.pages.len() / 2
    }

    #[cold]
    fn restock(&self, scope: Stable<Shared>) -> TaskPtr {
        // SAFETY: workers return only blocks, as `Stable::as_ptr` gave them.
        let returned = unsafe { Stable::from_ptr(scope.returns.take()) };
        returned.unwrap_or_else(|| self.blocks.add(Task::new(scope)))
    }
}
