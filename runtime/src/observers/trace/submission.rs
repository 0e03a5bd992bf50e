//! Tells a trace when a submitter was at work, which costs nothing per task.
#![forbid(unsafe_code)]

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::tracer::{Mark, MarkKind, Tracer};
use crate::kernel::observer::{ScopeEvent, ScopeObserver};
use crate::kernel::scope_state::ScopeState;
use crate::support::arena::Stable;

pub(super) struct SubmissionWriter {
    tracer: Arc<Tracer>,
    scope: Stable<ScopeState>,
    burst: Cell<Burst>,
}

/// Submission since the last wait.
#[derive(Clone, Copy, Default)]
struct Burst {
    start: u64,
    first_serial: u64,
}

impl SubmissionWriter {
    pub(super) fn new(tracer: Arc<Tracer>, scope: Stable<ScopeState>) -> Self {
        Self { tracer, scope, burst: Cell::default() }
    }

    fn is_in_task(&self) -> bool {
        self.scope.is_nested() || self.scope.is_expansion()
    }

    fn begin_burst(&self, first_serial: u64) {
        self.burst.set(Burst { start: self.tracer.now(), first_serial });
    }
}

impl ScopeObserver for SubmissionWriter {
    fn notice(&self, event: &ScopeEvent) {
        let tracer = &self.tracer;
        let scope = self.scope.label.load(Relaxed);
        match *event {
            ScopeEvent::Opened { next_serial } => {
                self.scope.label.store(tracer.number_scope(self.is_in_task()), Relaxed);
                self.begin_burst(next_serial);
            }
            ScopeEvent::WaitEnds { next_serial } => self.begin_burst(next_serial),
            // A nested scope's submitter is a task, and so is in the trace already.
            ScopeEvent::WaitBegins { next_serial, awaited, is_last, in_place_of }
                if !self.is_in_task() =>
            {
                let Burst { start, first_serial } = self.burst.get();
                let kind = MarkKind::Submit { end: tracer.now(), awaited, is_last, in_place_of };
                tracer.mark(Mark { scope, serials: first_serial..next_serial, start, kind });
            }
            ScopeEvent::ReplayMade { ref serials, .. } => {
                let serials = serials.clone();
                tracer.mark(Mark { scope, serials, start: tracer.now(), kind: MarkKind::Replay });
            }
            _ => {}
        }
    }
}
