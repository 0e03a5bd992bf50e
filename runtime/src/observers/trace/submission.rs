//! Tells a trace when a submitter was at work and what it waited for, which costs nothing per task.
#![forbid(unsafe_code)]

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use neardag_topology::WorkerId;

use super::mark::{Mark, MarkKind, Wait};
use super::tracer::Tracer;
use crate::kernel::observer::{ScopeEvent, ScopeObserver};
use crate::kernel::scope_state::ScopeState;
use crate::support::arena::Stable;

pub(super) struct SubmissionWriter {
    tracer: Arc<Tracer>,
    scope: Stable<ScopeState>,
    /// The serial number of the scope's first task.
    scope_start: Cell<u64>,
    burst: Cell<Burst>,
    /// In a nested scope, the wait that is under way, with the row of its worker.
    nested_wait: Cell<Option<(Wait, WorkerId)>>,
}

/// Submission since the last wait.
#[derive(Clone, Copy, Default)]
struct Burst {
    start: u64,
    first_serial: u64,
}

impl SubmissionWriter {
    pub(super) fn new(tracer: Arc<Tracer>, scope: Stable<ScopeState>) -> Self {
        Self {
            tracer,
            scope,
            scope_start: Cell::new(0),
            burst: Cell::default(),
            nested_wait: Cell::new(None),
        }
    }

    fn is_in_task(&self) -> bool {
        self.scope.is_nested() || self.scope.is_expansion()
    }

    fn begin_burst(&self, first_serial: u64) {
        self.burst.set(Burst { start: self.tracer.now(), first_serial });
    }

    fn mark(&self, serials: Range<u64>, start: u64, kind: MarkKind) {
        self.tracer.mark(Mark { scope: self.scope.label.load(Relaxed), serials, start, kind });
    }

    fn mark_burst(&self, next_serial: u64, kind: MarkKind) {
        let Burst { start, first_serial } = self.burst.get();
        self.mark(first_serial..next_serial, start, kind);
    }
}

impl ScopeObserver for SubmissionWriter {
    fn notice(&self, event: &ScopeEvent) {
        let now = || self.tracer.now();
        match *event {
            ScopeEvent::Opened { next_serial } => {
                self.scope.label.store(self.tracer.number_scope(self.is_in_task()), Relaxed);
                self.scope_start.set(next_serial);
                self.begin_burst(next_serial);
            }
            ScopeEvent::WaitBegins { next_serial, awaited, is_last, in_place_of, row } => {
                let wait = Wait { start: now(), awaited, is_last };
                if self.is_in_task() {
                    self.nested_wait.set(row.map(|row| (wait, row)));
                } else {
                    self.mark_burst(next_serial, MarkKind::Submit { wait, in_place_of });
                }
            }
            ScopeEvent::WaitEnds { next_serial } => {
                if let Some((wait, row)) = self.nested_wait.take() {
                    let scope_start = self.scope_start.get();
                    let kind = MarkKind::NestedSubmit { wait, wait_end: now(), scope_start, row };
                    self.mark_burst(next_serial, kind);
                }
                self.begin_burst(next_serial);
            }
            ScopeEvent::ReplayMade { ref serials, .. } => {
                self.mark(serials.clone(), now(), MarkKind::Replay);
            }
            ScopeEvent::Launched { ref serials, is_whole } => {
                self.mark(serials.clone(), now(), MarkKind::Launch { is_whole });
            }
            ScopeEvent::HandedOver { serial, ref uses } => {
                let data = uses.iter().map(|used| (used.slot.address() as u64, used.generation));
                self.mark(serial..serial + 1, now(), MarkKind::HandedOver(data.collect()));
            }
            ScopeEvent::Expanded { outer, ref serials } => {
                let kind = MarkKind::Expansion {
                    outer: outer.label.load(Relaxed),
                    serials: serials.clone(),
                };
                self.mark(self.scope_start.get()..u64::MAX, self.burst.get().start, kind);
            }
            _ => {}
        }
    }
}
