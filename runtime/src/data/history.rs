//! Turns the order of accesses to one datum into edges.
//!
//! A reader waits for the last writer. A writer waits for the readers since then or, if there
//! are none, for that writer. The first few dozen readers are remembered by name: that takes no
//! atomic operation, and in many graphs they are the very tasks that the next writer waits for
//! anyway, so the edges merge. The rest share one counter, a [`Gather`], so that a million readers
//! cost no list.
#![forbid(unsafe_code)]

use std::cell::Cell;

use crate::arena::{Arena, Stable};
use crate::scope::graph::{Gather, Graph};
use crate::task::block::{TaskPtr, TaskRef};

/// As many as the slot's and a page's cache lines hold.
const INLINE_READERS: usize = 3;
const PAGE_READERS: usize = 6;
/// This bounds a datum's list at about 1 KiB.
const NAMED_READERS: usize = INLINE_READERS + 10 * PAGE_READERS;

/// In this order, so that reading a much-read datum touches only the slot's first cache line.
#[derive(Default)]
#[repr(C)]
pub(crate) struct History {
    /// The last writer's block, unless that is known to have been reused; and its serial number.
    writer: Cell<Option<TaskPtr>>,
    last_write: Cell<u64>,
    named: Cell<usize>,
    newest_page: Cell<Option<Stable<Page>>>,
    readers: [Cell<Option<TaskRef>>; INLINE_READERS],
}

/// Further readers of a datum.
#[derive(Default)]
pub(crate) struct Page {
    readers: [Cell<Option<TaskRef>>; PAGE_READERS],
    older: Cell<Option<Stable<Page>>>,
    /// On the last page that a datum can have, the readers that have no name.
    others: Cell<Option<Gather>>,
}

/// A submitter's supply of pages.
#[derive(Default)]
pub(crate) struct Pages {
    all: Arena<Page>,
    free: Cell<Option<Stable<Page>>>,
}

impl Pages {
    fn take(&self) -> Stable<Page> {
        let page = self.free.get().unwrap_or_else(|| self.all.add(Page::default()));
        self.free.set(page.older.get());
        page
    }

    fn put_back(&self, page: Stable<Page>) {
        page.older.set(self.free.replace(Some(page)));
    }

    pub(crate) fn len(&self) -> usize {
        self.all.len()
    }
}

impl History {
    #[inline]
    pub(crate) fn writer(&self) -> Option<TaskRef> {
        Some(TaskRef::in_block(self.writer.get()?, self.last_write.get()))
    }

    /// The serial number of the last writer, or zero.
    pub(crate) fn last_write(&self) -> u64 {
        self.last_write.get()
    }

    pub(crate) fn has_readers(&self) -> bool {
        self.named.get() > 0
    }

    /// Records a reader, and returns how many edges now lead to it.
    #[inline]
    pub(crate) fn read(&self, task: TaskPtr, graph: &Graph) -> u32 {
        // In this order, the link's atomic operation does not wait for a page to be fetched.
        let edges = self.follow_writer(task, graph);
        self.add_reader(task, graph);
        edges
    }

    /// Records a writer, and returns how many edges now lead to it.
    #[inline]
    pub(crate) fn write(&self, task: TaskPtr, graph: &Graph) -> u32 {
        let edges = self.follow_all(task, graph);
        self.set_writer(task);
        edges
    }

    #[inline]
    pub(crate) fn follow_writer(&self, task: TaskPtr, graph: &Graph) -> u32 {
        let Some(writer) = self.writer() else { return 0 };
        let Some(writer) = writer.get() else {
            // Its block is likely to be in no cache, so later readers had better not look again.
            self.writer.set(None);
            return 0;
        };
        writer.precede(task, &graph.pool.chunks)
    }

    /// Makes `task` wait for every access so far, and forgets the readers.
    #[inline]
    pub(crate) fn follow_all(&self, task: TaskPtr, graph: &Graph) -> u32 {
        if self.has_readers() {
            self.follow_readers(task, graph)
        } else {
            self.follow_writer(task, graph)
        }
    }

    #[inline(never)]
    fn follow_readers(&self, task: TaskPtr, graph: &Graph) -> u32 {
        let named = self.named.take();
        let inline = self.readers.iter().take(named);
        let mut edges = inline.map(|reader| graph.link(reader.get(), task)).sum();
        if named > INLINE_READERS {
            self.drain_pages(graph, &mut |reader| edges += graph.link(reader, task));
        }
        edges
    }

    #[inline(never)]
    fn drain_pages(&self, graph: &Graph, visit: &mut impl FnMut(Option<TaskRef>)) {
        while let Some(page) = self.newest_page.get() {
            page.readers.iter().for_each(|reader| visit(reader.take()));
            visit(page.others.take().and_then(|others| graph.close(others)));
            self.newest_page.set(page.older.get());
            graph.pool.pages.put_back(page);
        }
    }

    #[inline]
    pub(crate) fn set_writer(&self, task: TaskPtr) {
        self.writer.set(Some(task));
        self.last_write.set(task.serial.get());
    }

    #[inline]
    pub(crate) fn add_reader(&self, task: TaskPtr, graph: &Graph) {
        let Some(place) = self.readers.get(self.named.get()) else {
            return self.add_to_page(task, graph);
        };
        place.set(Some(TaskRef::new(task)));
        self.named.update(|named| named + 1);
    }

    #[inline(never)]
    fn add_to_page(&self, task: TaskPtr, graph: &Graph) {
        let place = (self.named.get() - INLINE_READERS) % PAGE_READERS;
        let page = match self.newest_page.get() {
            Some(page) if self.named.get() == NAMED_READERS => {
                return graph.gather(&page.others, task);
            }
            Some(page) if place > 0 => page,
            older => {
                let page = graph.pool.pages.take();
                page.older.set(older);
                self.newest_page.set(Some(page));
                page
            }
        };
        page.readers[place].set(Some(TaskRef::new(task)));
        self.named.update(|named| named + 1);
    }

    /// Forgets everything. Nothing will wait for the readers.
    pub(crate) fn clear(&self, graph: &Graph) {
        self.drain_pages(graph, &mut |_| {});
        self.named.set(0);
        self.writer.set(None);
    }
}
