//! Says which workers may have tasks in one kind of plain queue.

use std::sync::Arc;

use neardag_topology::WorkerId;

use super::summary::{NOTHING, Summary};
use super::tree::{Tree, Vertex};
use crate::operation::Observe;

/// The value of a queue that holds a task.
const PRESENT: i64 = 0;

/// A thief clears the marks of empty queues once it has visited so many in vain. Such a visit reads
/// lines that are in the thief's cache, and takes about 5 ns; clearing a mark, and setting it at the
/// next push, moves up to eight lines. No measurement is behind the number.
const VAIN_VISITS_PER_TIDYING: u32 = 256;

pub(super) struct Presence<T> {
    /// `None` if the crew is one group, whose queues are as quick to look at as their marks.
    summary: Option<Summary<T>>,
    workers: usize,
}

/// What one thief knows of one kind of queue.
#[derive(Default)]
pub(super) struct Visits {
    vain: u32,
}

/// Who searches, and where.
#[derive(Clone, Copy)]
pub(super) struct Sweep {
    pub(super) thief: WorkerId,
    pub(super) top: Vertex,
    /// Whether the thief is about to sleep, and so has the time to clear marks.
    pub(super) is_last: bool,
}

impl<T: Observe> Presence<T> {
    pub(super) fn new(tree: &Arc<Tree>) -> Self {
        let summary = if tree.groups().len() > 1 { Some(Summary::new(tree)) } else { None };
        Self { summary, workers: tree.groups().iter().map(Vec::len).sum() }
    }

    /// Says that the queue of `worker` has just been given a task.
    #[inline(always)]
    pub(super) fn mark(&self, worker: WorkerId) {
        if let Some(summary) = &self.summary {
            mark_in(summary, worker);
        }
    }

    /// Whether any queue of the crew may hold a task.
    #[inline]
    pub(super) fn may_be_anywhere(&self) -> bool {
        self.summary.as_ref().is_none_or(|summary| summary.ceiling(Tree::ROOT) != NOTHING)
    }

    /// Tries `take` on each worker of the sweep that may have a task, nearest first, until it
    /// succeeds. `holds_task` says whether a worker's queue has one.
    #[inline]
    pub(super) fn find<R>(
        &self,
        Sweep { thief, top, is_last }: Sweep,
        visits: &mut Visits,
        holds_task: impl Fn(WorkerId) -> bool,
        mut take: impl FnMut(WorkerId) -> Option<R>,
    ) -> Option<R> {
        let mut try_one = |worker| if holds_task(worker) { take(worker) } else { None };
        let Some(summary) = &self.summary else {
            return (thief.0 + 1..self.workers).chain(0..thief.0).map(WorkerId).find_map(try_one);
        };
        let mut vain = 0;
        let found = summary.find(top, thief, &mut |worker| {
            let found = try_one(worker);
            vain += u32::from(found.is_none());
            found
        });
        visits.vain = visits.vain.saturating_add(vain);
        if found.is_none() && vain > 0 && (is_last || visits.vain >= VAIN_VISITS_PER_TIDYING) {
            visits.vain = 0;
            summary.tidy(top, &|worker| if holds_task(worker) { PRESENT } else { NOTHING });
        }
        found
    }
}

#[inline(never)]
fn mark_in<T: Observe>(summary: &Summary<T>, worker: WorkerId) {
    summary.raise(worker, PRESENT);
}
