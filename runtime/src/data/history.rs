//! Turns the order of accesses to one datum into edges.
//!
//! A reader waits for the last writer. A writer waits for the readers since then or, if there
//! are none, for that writer. The first few readers are remembered by name, because in many graphs
//! they are the very tasks that the next writer waits for anyway, and the edges then merge. The
//! rest share one counter, a [`Gather`], so that a million readers cost no list.
#![forbid(unsafe_code)]

use std::cell::Cell;

use crate::scope::graph::{Gather, Graph};
use crate::task::block::{TaskPtr, TaskRef};

const NAMED_READERS: usize = 3;

#[derive(Default)]
pub(crate) struct History {
    writer: Cell<Option<TaskRef>>,
    named: Cell<u32>,
    readers: [Cell<Option<TaskRef>>; NAMED_READERS],
    others: Cell<Option<Gather>>,
}

impl History {
    pub(crate) fn writer(&self) -> Option<TaskRef> {
        self.writer.get()
    }

    pub(crate) fn has_readers(&self) -> bool {
        self.named.get() > 0
    }

    /// Records a reader, and returns how many edges now lead to it.
    #[inline]
    pub(crate) fn read(&self, task: TaskPtr, graph: &Graph) -> u32 {
        self.add_reader(task, graph);
        self.follow_writer(task, graph)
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
        graph.link(self.writer.get(), task)
    }

    /// Makes `task` wait for every access so far, and forgets the readers.
    #[inline(never)]
    pub(crate) fn follow_all(&self, task: TaskPtr, graph: &Graph) -> u32 {
        let named = self.named.replace(0) as usize;
        if named == 0 {
            return self.follow_writer(task, graph);
        }
        let readers = self.readers.iter().take(named);
        let edges: u32 = readers.map(|reader| graph.link(reader.get(), task)).sum();
        edges + self.others.take().map_or(0, |others| graph.link(graph.close(others), task))
    }

    #[inline]
    pub(crate) fn set_writer(&self, task: TaskPtr) {
        self.writer.set(Some(TaskRef::new(task)));
    }

    #[inline]
    pub(crate) fn add_reader(&self, task: TaskPtr, graph: &Graph) {
        match self.readers.get(self.named.get() as usize) {
            Some(place) => {
                place.set(Some(TaskRef::new(task)));
                self.named.set(self.named.get() + 1);
            }
            None => graph.gather(&self.others, task),
        }
    }

    /// Forgets everything. Nothing will wait for the readers that are still counted.
    pub(crate) fn clear(&self, graph: &Graph) {
        self.others.take().and_then(|others| graph.close(others));
        self.named.set(0);
        self.writer.set(None);
    }
}
