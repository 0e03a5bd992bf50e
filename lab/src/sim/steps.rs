//! Charges a thread for the queues, summary words and locks that a policy's push or pop visits.
//!
//! A built-in policy reports each step to its type of task, and so to a function with no receiver.
//! The steps therefore wait in a thread-local list until the call returns.

use std::cell::RefCell;

use neardag::policy::internal::{Operation, OperationKind};
use rustc_hash::FxHashMap;

use super::lines::{Clocks, Line, Thread};
use super::model::Model;

thread_local! {
    static REPORTED: RefCell<Vec<Operation>> = const { RefCell::new(Vec::new()) };
}

pub(super) fn report(step: Operation) {
    REPORTED.with_borrow_mut(|steps| steps.push(step));
}

/// The cache line of each object that a policy has visited.
pub(super) struct PolicyLines<'m> {
    model: &'m Model,
    /// By address. The map is never iterated over, so addresses have no effect on the outcome.
    lines: FxHashMap<usize, Line>,
}

impl<'m> PolicyLines<'m> {
    /// Forgets the steps that were reported so far, as while the policy made its queues.
    pub(super) fn new(model: &'m Model) -> Self {
        REPORTED.with_borrow_mut(Vec::clear);
        Self { model, lines: FxHashMap::default() }
    }

    /// Charges `thread` for the steps since the last charge, one after another. Returns how many
    /// there were.
    pub(super) fn charge(&mut self, clocks: &mut Clocks<'_>, thread: Thread) -> usize {
        REPORTED.with_borrow_mut(|steps| {
            let count = steps.len();
            let [read, modify, lock] = self.model.queue_steps;
            if !self.model.lines_cost() && self.model.queue_steps == [0.0; 3] {
                steps.clear();
            }
            for Operation { object, kind } in steps.drain(..) {
                let line = self.lines.entry(object).or_default();
                let end = match kind {
                    OperationKind::Read => clocks.end_of_read(thread, line) + read,
                    OperationKind::Modify => clocks.end_of_write(thread, line, modify),
                    OperationKind::Lock => clocks.end_of_write(thread, line, lock),
                };
                clocks.wait_until(thread, end);
            }
            count
        })
    }
}
