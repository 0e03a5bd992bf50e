//! Bounds the tasks that expansions have submitted and that have not finished.
//!
//! An expansion cannot wait for room, since its inputs may not be ready and it holds a worker. So it is
//! held back before it begins, for as long as the root's expansions have a window of unfinished tasks or
//! its budget is full. The oldest unfinished expansion of each scope is never held back. The first
//! unfinished task in the program's order lies only inside such expansions, and so can always run.
#![forbid(unsafe_code)]

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;

use crate::kernel::scope_state::ScopeState;
use crate::support::arena::Stable;
use crate::support::sync::lock;

/// With more expansions than this under way, their finished tasks are not counted off until each ends.
const MOST_COUNTED: usize = 256;

/// What all the expansions under one root share. `G` is a graph.
pub(crate) struct Nursery<G> {
    root: Stable<ScopeState>,
    window: u64,
    state: Mutex<NurseryState<G>>,
}

struct NurseryState<G> {
    /// The expansions whose bodies have returned and that have not ended, with their numbers of tasks.
    under_way: FxHashMap<Stable<ScopeState>, u64>,
    /// The sum of those numbers.
    tasks: u64,
    /// The graphs of expansions that have ended, with their sizes in blocks.
    spare: Vec<(Box<G>, u64)>,
    spare_blocks: u64,
}

impl<G> Nursery<G> {
    pub(super) fn new(root: Stable<ScopeState>, window: u64) -> Self {
        let under_way = FxHashMap::default();
        let state = NurseryState { under_way, tasks: 0, spare: Vec::new(), spare_blocks: 0 };
        Self { root, window, state: Mutex::new(state) }
    }

    /// Whether an expansion may begin that is not its scope's oldest.
    pub(super) fn has_room(&self) -> bool {
        let state = lock(&self.state);
        let unfinished = |scope: &Stable<ScopeState>| {
            scope.submitted.load(Relaxed).saturating_sub(scope.returns.count())
        };
        let has_few_tasks = state.tasks < self.window
            || state.under_way.len() <= MOST_COUNTED
                && state.under_way.keys().map(unfinished).sum::<u64>() < self.window;
        has_few_tasks && self.root.budget.has_room(1)
    }

    pub(super) fn count(&self, scope: Stable<ScopeState>, tasks: u64) {
        let mut state = lock(&self.state);
        state.under_way.insert(scope, tasks);
        state.tasks += tasks;
    }

    pub(super) fn count_off(&self, scope: Stable<ScopeState>) {
        let mut state = lock(&self.state);
        state.tasks -= state.under_way.remove(&scope).expect("the expansion has been counted");
    }

    pub(super) fn take_graph(&self) -> Option<Box<G>> {
        let mut state = lock(&self.state);
        let (graph, blocks) = state.spare.pop()?;
        state.spare_blocks -= blocks;
        Some(graph)
    }

    /// Whether a spare graph may keep so many blocks.
    pub(super) fn may_keep(&self, blocks: u64) -> bool {
        lock(&self.state).spare_blocks + blocks <= 2 * self.window
    }

    pub(super) fn put_back(&self, graph: Box<G>, blocks: u64) {
        let mut state = lock(&self.state);
        state.spare.push((graph, blocks));
        state.spare_blocks += blocks;
    }
}

/// An expansion that has yet to begin.
pub(super) trait Begin: Send + Sync {
    /// Runs the body, on the calling worker.
    fn begin(self: Arc<Self>);
}

/// The unfinished expansions of one scope, by their serial numbers there.
#[derive(Default)]
pub(crate) struct Siblings(Mutex<SiblingsState>);

#[derive(Default)]
struct SiblingsState {
    unfinished: BTreeSet<u64>,
    held_back: BTreeMap<u64, Arc<dyn Begin>>,
}

impl Siblings {
    pub(super) fn add(&self, serial: u64) {
        lock(&self.0).unfinished.insert(serial);
    }

    /// Begins an expansion now, or else holds it back.
    pub(super) fn request(&self, serial: u64, expansion: Arc<dyn Begin>, has_room: bool) {
        let mut state = lock(&self.0);
        if has_room || state.unfinished.first() == Some(&serial) {
            drop(state);
            expansion.begin();
        } else {
            state.held_back.insert(serial, expansion);
        }
    }

    /// Begins an expansion if it is being held back, and there is room by now.
    pub(super) fn retry(&self, serial: u64, has_room: impl FnOnce() -> bool) {
        let mut state = lock(&self.0);
        if state.held_back.contains_key(&serial) && has_room() {
            let expansion = state.held_back.remove(&serial).expect("it is held back");
            drop(state);
            expansion.begin();
        }
    }

    /// Notes that an expansion has ended, and begins as many of those held back as may now.
    pub(super) fn remove(&self, serial: u64, has_room: impl Fn() -> bool) {
        let mut state = lock(&self.0);
        state.unfinished.remove(&serial);
        loop {
            let oldest = state.unfinished.first().copied();
            let Some(next) = state.held_back.first_entry() else { return };
            if Some(*next.key()) != oldest && !has_room() {
                return;
            }
            let expansion = next.remove();
            drop(state);
            expansion.begin();
            state = lock(&self.0);
        }
    }
}
