//! Keeps, for each vertex of the tree of workers, a ceiling on the values of the queues below it.
//!
//! A queue's *value* is its best priority or, for a plain queue, any constant; an empty one has
//! [`NOTHING`]. Whoever pushes *raises* the ceilings from the queue's leaf to the root. Taking a task
//! changes none. A searcher that meets a ceiling which is too high may *lower* it, to the value of
//! the leaf's queue or the highest ceiling among the children. So a busy queue's ceilings are only
//! read, and stay in every cache.
//!
//! What must never happen: a push has returned, its task is still queued, and a ceiling above it is
//! below its value. A worker's last search would skip that branch, and sleep.
//!
//! - A pusher, at each vertex, has raised what is below. It fences, waits until the vertex is not
//!   claimed, and raises the ceiling if that is too low.
//! - A lowerer claims the vertex, fences, reads what is below, lowers the ceiling to that, and
//!   ends its claim. If the vertex is claimed already, it leaves it alone.
//!
//! The dangerous moment is a push just as a ceiling is lowered. One of the two fences is first. If it
//! is the pusher's, the lowerer reads the new value, and keeps the ceiling above it. If it is the
//! lowerer's, the pusher sees the claim or its end, and so reads the ceiling only once it has been
//! lowered. Where an earlier pusher has raised what is below, this one has read that with a
//! sequentially consistent load, which stands in for the fence.
//!
//! We rejected lowering first and raising again after a second look: a last search in between would
//! miss the task. We rejected exact summaries, which every push and pop would write.

use std::marker::PhantomData;
use std::sync::Arc;

use crossbeam_utils::CachePadded;
use neardag_topology::WorkerId;

use super::tree::{Below, FAN_OUT, Tree, Vertex};
use crate::operation::Observe;
use crate::sync::Ordering::{Relaxed, Release, SeqCst};
use crate::sync::{AtomicBool, AtomicI64, fence, yield_now};

/// The value of an empty queue.
pub(super) const NOTHING: i64 = i64::MIN;

struct Entry {
    ceiling: AtomicI64,
    /// Whether someone is lowering the ceiling.
    is_claimed: AtomicBool,
}

/// The entries of one family of vertices.
type Entries = CachePadded<[Entry; FAN_OUT]>;

fn empty_entries() -> Entries {
    let entry = |_| Entry { ceiling: AtomicI64::new(NOTHING), is_claimed: AtomicBool::new(false) };
    CachePadded::new(std::array::from_fn(entry))
}

/// The best queue that a search has found so far.
#[derive(Clone, Copy)]
pub(super) struct Highest {
    /// The queue's value or, with no queue, the value that one must exceed.
    pub(super) value: i64,
    pub(super) worker: Option<WorkerId>,
}

/// The ceilings on one kind of queue, for tasks of type `T`.
pub(super) struct Summary<T> {
    /// The root's family is kept in place, since nearly every search reads it and no more.
    root: Entries,
    other_families: Vec<Entries>,
    tree: Arc<Tree>,
    task: PhantomData<fn(T)>,
}

impl<T: Observe> Summary<T> {
    pub(super) fn new(tree: &Arc<Tree>) -> Self {
        Self {
            root: empty_entries(),
            other_families: (1..tree.family_count()).map(|_| empty_entries()).collect(),
            tree: Arc::clone(tree),
            task: PhantomData,
        }
    }

    #[inline(always)]
    fn family(&self, family: usize) -> &Entries {
        if family == 0 { &self.root } else { &self.other_families[family - 1] }
    }

    /// No queue below `vertex` has a higher value than this.
    #[inline(always)]
    pub(super) fn ceiling(&self, vertex: Vertex) -> i64 {
        T::reading(self.family(vertex.family))[vertex.place].ceiling.load(SeqCst)
    }

    /// Says that the queue of `worker` has just been given a task of this `value`.
    #[inline]
    pub(super) fn raise(&self, worker: WorkerId, value: i64) {
        // Opposite the fence in `lower`, as is the one below.
        fence(SeqCst);
        for vertex in self.tree.ancestors(self.tree.leaf(worker)) {
            let family = T::reading(self.family(vertex.family));
            let entry = &family[vertex.place];
            // Acquires too: pairs with the Release in `lower`.
            while entry.is_claimed.load(SeqCst) {
                yield_now();
            }
            if entry.ceiling.load(SeqCst) < value {
                T::modifying(family);
                entry.ceiling.fetch_max(value, SeqCst);
                fence(SeqCst);
            }
        }
    }

    /// Lowers the ceiling of `vertex` as far as what is directly below allows. `value_of` gives the
    /// value of a worker's queue.
    pub(super) fn lower(&self, vertex: Vertex, value_of: &impl Fn(WorkerId) -> i64) {
        let value_below = || match self.tree.below(vertex) {
            Below::Worker(worker) => value_of(worker),
            Below::Family(family) => {
                let children = &T::reading(self.family(family))[..self.tree.family_size(family)];
                children.iter().map(|child| child.ceiling.load(SeqCst)).fold(NOTHING, i64::max)
            }
        };
        if value_below() >= self.ceiling(vertex) {
            return;
        }
        let entry = &T::modifying(self.family(vertex.family))[vertex.place];
        if entry.is_claimed.compare_exchange(false, true, SeqCst, Relaxed).is_err() {
            return;
        }
        // Opposite the fences in `raise`.
        fence(SeqCst);
        entry.ceiling.fetch_min(value_below(), Relaxed);
        // Release: pairs with the load in `raise`.
        entry.is_claimed.store(false, Release);
    }

    /// Lowers every ceiling under `top`, that of `top`, and those above it.
    pub(super) fn tidy(&self, top: Vertex, value_of: &impl Fn(WorkerId) -> i64) {
        self.tidy_branch(top, value_of);
        for above in self.tree.ancestors(top).skip(1) {
            self.lower(above, value_of);
        }
    }

    fn tidy_branch(&self, vertex: Vertex, value_of: &impl Fn(WorkerId) -> i64) {
        if self.ceiling(vertex) == NOTHING {
            return;
        }
        if let Below::Family(family) = self.tree.below(vertex) {
            for place in 0..self.tree.family_size(family) {
                self.tidy_branch(Vertex { family, place }, value_of);
            }
        }
        self.lower(vertex, value_of);
    }

    /// Tries `take` on each worker under `top` whose queue may hold a task, from the nearest to
    /// `thief`, until it succeeds.
    #[inline]
    pub(super) fn find<R>(
        &self,
        top: Vertex,
        thief: WorkerId,
        take: &mut impl FnMut(WorkerId) -> Option<R>,
    ) -> Option<R> {
        if self.ceiling(top) == NOTHING { None } else { self.find_below(top, thief, take) }
    }

    fn find_below<R>(
        &self,
        top: Vertex,
        thief: WorkerId,
        take: &mut impl FnMut(WorkerId) -> Option<R>,
    ) -> Option<R> {
        match self.tree.below(top) {
            Below::Worker(worker) => take(worker),
            Below::Family(family) => {
                let entries = T::reading(self.family(family));
                self.tree
                    .in_order(family, thief)
                    .filter(|child| entries[child.place].ceiling.load(SeqCst) != NOTHING)
                    .find_map(|child| self.find_below(child, thief, take))
            }
        }
    }

    /// Makes `best` the queue under `top` with the highest value, if that exceeds the value of `best`.
    /// Of equals, the nearest to `thief` wins. The ceilings that mislead the search are lowered.
    #[inline]
    pub(super) fn improve(
        &self,
        best: &mut Highest,
        top: Vertex,
        thief: WorkerId,
        value_of: &impl Fn(WorkerId) -> i64,
    ) {
        if self.ceiling(top) <= best.value {
            return;
        }
        let before = best.value;
        self.improve_below(best, top, thief, value_of);
        // More workers read the top than any ceiling under it, so it is written only if it has cost
        // this search a vain descent.
        if best.value == before {
            self.lower(top, value_of);
        }
    }

    fn improve_below(
        &self,
        best: &mut Highest,
        top: Vertex,
        thief: WorkerId,
        value_of: &impl Fn(WorkerId) -> i64,
    ) {
        let family = match self.tree.below(top) {
            Below::Family(family) => family,
            Below::Worker(worker) => {
                let value = value_of(worker);
                if value > best.value {
                    *best = Highest { value, worker: Some(worker) };
                }
                return;
            }
        };
        let entries = T::reading(self.family(family));
        let mut is_visited = [false; FAN_OUT];
        loop {
            let mut highest = best.value;
            let mut next = None;
            for child in self.tree.in_order(family, thief) {
                let ceiling = entries[child.place].ceiling.load(SeqCst);
                if ceiling > highest && !is_visited[child.place] {
                    highest = ceiling;
                    next = Some(child);
                }
            }
            let Some(child) = next else { return };
            is_visited[child.place] = true;
            self.improve_below(best, child, thief, value_of);
            if best.value >= highest {
                return;
            }
            self.lower(child, value_of);
        }
    }
}
