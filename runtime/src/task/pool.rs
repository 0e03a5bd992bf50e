//! A submitter's supply of task blocks, and of the pieces that link them.

use std::cell::Cell;
use std::sync::Mutex;

use rustc_hash::FxHashSet;

use super::block::{Task, TaskPtr, flag};
use crate::arena::{Arena, Stable};
use crate::data::history::Pages;
use crate::error::Origin;
use crate::protocol::edges::SpareChunks;
use crate::scope::shared::Shared;
use crate::sync::lock;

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
        let mut listed = lock(&scope.blocks.0);
        // SAFETY: workers return only blocks, as `Stable::as_ptr` gave them.
        let returned = unsafe { Stable::from_ptr(scope.returns.take()) };
        returned.unwrap_or_else(|| {
            let block = self.blocks.add(Task::new(scope));
            listed.push(block);
            block
        })
    }
}

/// Lists a pool's blocks, for another thread to look at.
///
/// The submitter takes this lock to get finished blocks back, and before its scope ends. So a task
/// that is seen to wait or to run while the lock is held keeps its block and its name until then.
#[derive(Default)]
pub(crate) struct Blocks(Mutex<Vec<TaskPtr>>);

/// The program's unfinished tasks in one scope, but for those that are queued.
pub(crate) struct Census {
    pub(crate) running: Vec<Origin>,
    pub(crate) oldest_waiting: Vec<Origin>,
    pub(crate) waiting: usize,
}

impl Blocks {
    /// `running` reads the address of each worker's present task. It is lazy, and so does that
    /// under the lock.
    pub(crate) fn census(&self, running: impl Iterator<Item = usize>, most_named: usize) -> Census {
        let blocks = lock(&self.0);
        let running: FxHashSet<_> = running.collect();
        let running = blocks.iter().filter(|block| running.contains(&block.address()));
        let is_programs = |task: &&TaskPtr| {
            !task.has(flag::INTERNAL) && (task.has(flag::DEVICE) || !task.has(flag::BODILESS))
        };
        let mut waiting: Vec<_> =
            blocks.iter().filter(|block| block.edges.is_waiting()).filter(is_programs).collect();
        waiting.sort_by_cached_key(|task| task.serial.get());
        Census {
            running: running.map(|task| task.origin()).collect(),
            oldest_waiting: waiting.iter().take(most_named).map(|task| task.origin()).collect(),
            waiting: waiting.len(),
        }
    }

    /// Waits for a census that may be reading what the scope's tasks borrowed.
    pub(crate) fn wait_for_census(&self) {
        drop(lock(&self.0));
    }

    /// Forgets the blocks, so that their pool can be dropped.
    pub(crate) fn clear(&self) {
        *lock(&self.0) = Vec::new();
    }
}
