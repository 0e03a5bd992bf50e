//! Bounds the tasks that expansions have submitted and that have not finished.
//!
//! An expansion cannot wait for room, since its inputs may not be ready and it holds a worker. So it is
//! held back before it begins, for as long as the root's expansions have a window of unfinished tasks or
//! its budget is full. The oldest unfinished expansion of each scope is never held back. The first
//! unfinished task in the program's order lies only inside such expansions, and so can always run.
#![forbid(unsafe_code)]

use std::collections::{BTreeSet, VecDeque};
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;

use crate::kernel::hold::Hold;
use crate::kernel::scope_state::ScopeState;
use crate::support::arena::Stable;
use crate::support::sync::lock;

/// With more expansions than this under way, their finished tasks are not counted off until each ends.
const MOST_COUNTED: usize = 256;

/// What all the expansions under one root share. `G` is a graph.
pub(crate) struct Expansions<G> {
    root: Stable<ScopeState>,
    window: u64,
    state: Mutex<ExpansionsState<G>>,
}

struct ExpansionsState<G> {
    /// The expansions whose bodies have returned and that have not ended, with their numbers of tasks.
    under_way: FxHashMap<Stable<ScopeState>, u64>,
    /// The sum of those numbers.
    tasks: u64,
    /// The graphs of expansions that have ended, with their sizes in blocks.
    spare: Vec<(Box<G>, u64)>,
    spare_blocks: u64,
}

impl<G> Expansions<G> {
    pub(super) fn new(root: Stable<ScopeState>, window: u64) -> Self {
        let under_way = FxHashMap::default();
        let state = ExpansionsState { under_way, tasks: 0, spare: Vec::new(), spare_blocks: 0 };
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

/// The unfinished expansions of one scope, by their serial numbers there. They are admitted in that order.
#[derive(Default)]
pub(crate) struct Siblings(Mutex<SiblingsState>);

#[derive(Default)]
struct SiblingsState {
    unfinished: BTreeSet<u64>,
    /// Each with the hold on the task that runs its body.
    not_admitted: VecDeque<(u64, Hold)>,
    /// How many have been admitted, and have yet to count their tasks.
    uncounted: usize,
}

impl Siblings {
    pub(super) fn add(&self, serial: u64, beginning: Hold) {
        let mut state = lock(&self.0);
        state.unfinished.insert(serial);
        state.not_admitted.push_back((serial, beginning));
    }

    /// Takes the next expansion's hold, if that may begin. Nobody knows the size of one whose body has not
    /// returned, so only `most_uncounted` of those are admitted at once.
    pub(super) fn admit(
        &self,
        most_uncounted: usize,
        has_room: impl FnOnce() -> bool,
    ) -> Option<Hold> {
        let state = &mut *lock(&self.0);
        let (next, _) = state.not_admitted.front()?;
        if state.unfinished.first() != Some(next)
            && !(state.uncounted < most_uncounted && has_room())
        {
            return None;
        }
        state.uncounted += 1;
        state.not_admitted.pop_front().map(|(_, beginning)| beginning)
    }

    /// An expansion's body has returned, and its tasks have been counted.
    pub(super) fn note_counted(&self) {
        lock(&self.0).uncounted -= 1;
    }

    pub(super) fn remove(&self, serial: u64) {
        lock(&self.0).unfinished.remove(&serial);
    }
}
